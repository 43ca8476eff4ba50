"""Lazy access to the bursts of each emitter and recording, and the cap on how many of them are read."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fsei_core import keys
from fsei_core.burst import Burst, validate_burst_length, validate_emitter_name
from fsei_core.errors import FseiError, wrap_errors
from fsei_core.io.options import ReadOptions
from fsei_core.io.samples import Samples
from fsei_core.limits import MAX_TRAINING_SAMPLES

from ..examples import Example

log = logging.getLogger(__name__)

TARGET_BURST_COUNT = 10_000
TARGET_SAMPLE_COUNT = 2**26


@dataclass(frozen=True, eq=False)
class BurstGroup:
    """The bursts of one emitter in one recording, none of which has been read.

    recording: the id by which datasets are split.
    indices: the argument of `read_burst` for each burst.
    burst_length: in samples.
    meta: added to the metadata of each burst.
    """

    label: str
    recording: str
    indices: range | np.ndarray
    burst_length: int
    read_burst: Callable[[int], Burst]
    meta: dict[str, Any] = field(default_factory=dict)


def read_iq_row(array: Any, index: int) -> Burst:
    """Return the burst at `index` of an array or HDF5 dataset of shape bursts × samples × (I, Q)."""
    samples = Samples(array[index], is_complex=True)
    return Burst(samples.read(0, len(samples)))


def build_metadata(
    path: Path, options: ReadOptions, sample_rate: float, center_frequency: float | None = None
) -> dict[str, Any]:
    """Return the metadata of the bursts in `path`. `options` take precedence over the published tuning, in Hz."""
    meta = {keys.FILE: str(path), keys.SAMPLE_RATE: sample_rate if options.sample_rate is None else options.sample_rate}
    if frequency := options.center_frequency or center_frequency:
        meta[keys.CENTER_FREQUENCY] = frequency
    return meta


def find_indices_by_value(values: np.ndarray) -> dict[Any, np.ndarray]:
    """Return the ascending indices of each distinct element of the vector `values`."""
    order = np.argsort(values, kind="stable")
    distinct_values, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct_values.tolist(), np.split(order, starts)[1:], strict=True))


def read_capped_examples(groups: Sequence[BurstGroup], dataset_name: str) -> list[Example]:
    """Return evenly spaced bursts of each group, up to a common cap. Log how many were used."""
    burst_counts = np.array([len(group.indices) for group in groups], int)
    if not burst_counts.any():
        raise FseiError(f"the {dataset_name} dataset holds no bursts")
    cap = _choose_cap(burst_counts, np.array([group.burst_length for group in groups]))
    examples = []
    for group in groups:
        with wrap_errors(f"cannot use {group.recording}"):
            examples += _read_group(group, cap)
    message = f"reading the {dataset_name} layout: using {len(examples):,} of {burst_counts.sum():,} bursts"
    if cap < burst_counts.max():
        message += f", at most {cap:,} per emitter and recording, evenly spaced"
    log.warning("%s", message)
    return examples


def _choose_cap(burst_counts: np.ndarray, burst_lengths: np.ndarray) -> int:
    """Return the largest burst count per group whose totals are within both targets, and at least 1."""
    validate_burst_length(int(burst_lengths.max()))
    if burst_lengths.sum() > MAX_TRAINING_SAMPLES:
        raise FseiError(f"one burst per emitter and recording exceeds {MAX_TRAINING_SAMPLES:,} samples; use fewer")

    def exceeds_target(cap: int) -> bool:
        counts = np.minimum(burst_counts, cap)
        return bool(counts.sum() > TARGET_BURST_COUNT or counts @ burst_lengths > TARGET_SAMPLE_COUNT)

    return max(bisect_right(range(1, burst_counts.max() + 1), False, key=exceeds_target), 1)


def _read_group(group: BurstGroup, cap: int) -> list[Example]:
    label = validate_emitter_name(group.label)
    count = min(len(group.indices), cap)
    examples = []
    for rank in range(count):
        # The center of each of `count` equal parts, since a recording may start and end without a signal.
        position = (2 * rank + 1) * len(group.indices) // (2 * count)
        burst = group.read_burst(int(group.indices[position]))
        meta = {**burst.meta, **group.meta, keys.LABEL: label}
        examples.append(Example(Burst(burst.iq, meta).validate(), label, group.recording))
    return examples
