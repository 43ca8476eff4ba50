"""A model's features and embeddings of bursts, as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import keys
from ..burst import Burst
from ..errors import FseiError
from ..scoring.feature_batch import FeatureBatch
from ..tracking.tracker import BATCH_SIZE
from .signal_class import PreparedBurst, SignalClass

if TYPE_CHECKING:
    from .model import Model

# The metadata that becomes arrays, and the value for a burst without it.
_METADATA_DEFAULTS: dict[str, Any] = {
    keys.FILE: "",
    keys.START_SAMPLE: -1,
    keys.SAMPLE_COUNT: -1,
    keys.LABEL: "",
    keys.RECEIVER: "",
}


@dataclass(frozen=True, eq=False)
class EmbeddedBursts:
    """One row per burst. docs/research.md describes the arrays.

    The columns are those of all the model's signal classes, and NaN where a burst's class or the burst lacks one.
    inputs: if requested, each burst's encoder input, (window, time, channel), or None if its class has no encoder.
    """

    feature_names: np.ndarray
    feature_units: np.ndarray
    features: np.ndarray
    standard_errors: np.ndarray
    embeddings: np.ndarray
    signal_class: np.ndarray
    signal_class_index: np.ndarray
    fits_signal_class: np.ndarray
    file: np.ndarray
    start_sample: np.ndarray
    sample_count: np.ndarray
    label: np.ndarray
    receiver: np.ndarray
    inputs: list[np.ndarray | None] | None

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return every field but `inputs`. None needs pickling."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "inputs"}


def embed_bursts(model: "Model", bursts: Iterable[Burst], include_inputs: bool) -> EmbeddedBursts:
    signal_classes = model.signal_classes
    if not signal_classes:
        raise FseiError("the model has no signal class, and so no features; enroll an emitter first")
    columns = list(dict.fromkeys(column for item in signal_classes for column in _list_columns(item)))
    tables = [_encode_batch(model, [], columns)]
    records = []
    inputs = []
    prepared_bursts = model.prepare_stream(bursts)
    while batch := list(islice(prepared_bursts, BATCH_SIZE)):
        tables.append(_encode_batch(model, batch, columns))
        records += [
            (item.class_index, item.analyzed_burst.fits_signal_class, item.analyzed_burst.meta) for item in batch
        ]
        if include_inputs:
            inputs += [item.inputs for item in batch]
    class_indices = np.array([class_index for class_index, _, _ in records], int)
    metadata = {
        key: np.array([meta.get(key, default) for _, _, meta in records], type(default))
        for key, default in _METADATA_DEFAULTS.items()
    }
    return EmbeddedBursts(
        feature_names=np.array([name for name, _ in columns]),
        feature_units=np.array([unit for _, unit in columns]),
        features=np.concatenate([table.values for table in tables]),
        standard_errors=np.concatenate([table.standard_errors for table in tables]),
        embeddings=np.concatenate([table.embeddings for table in tables]),
        signal_class=np.array([item.name for item in signal_classes])[class_indices],
        signal_class_index=class_indices,
        fits_signal_class=np.array([fits for _, fits, _ in records], bool),
        inputs=inputs if include_inputs else None,
        **metadata,
    )


def _list_columns(signal_class: SignalClass) -> list[tuple[str, str]]:
    """Return each feature's name and unit. Classes share a column only if both agree."""
    priors = signal_class.backend.priors
    return list(zip(priors.feature_names, priors.units, strict=True))


def _encode_batch(model: "Model", batch: Sequence[PreparedBurst], columns: list[tuple[str, str]]) -> FeatureBatch:
    """Return the batch's features in `columns`, and its embeddings padded to the longest of any signal class."""
    embedding_size = max(item.gallery.features.embeddings.shape[1] for item in model.signal_classes)
    values = np.full((len(batch), len(columns)), np.nan)
    standard_errors = values.copy()
    embeddings = np.full((len(batch), embedding_size), np.nan, np.float32)
    for class_index, (features, _) in model.start_encoding(batch)().items():
        rows = [row for row, item in enumerate(batch) if item.class_index == class_index]
        cells = np.ix_(rows, [columns.index(column) for column in _list_columns(model.signal_classes[class_index])])
        values[cells] = features.values
        standard_errors[cells] = np.where(np.isnan(features.values), np.nan, features.standard_errors)
        embeddings[rows, : features.embeddings.shape[1]] = features.embeddings
    return FeatureBatch(values, standard_errors, embeddings)
