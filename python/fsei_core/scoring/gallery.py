"""The enrolled bursts of one signal class. Calibration and the summary are computed from these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import keys
from ..burst import validate_emitter_name
from ..errors import FseiError
from ..io.timestamps import get_unix_time
from .conditions import Conditions
from .feature_batch import FeatureBatch

UNNAMED_RECEIVER = ""
# A lone recording is divided into this many segments of time, so that something can be held out.
_SEGMENT_COUNT = 5
_MAX_REFRESH_BURSTS_PER_EMITTER = 24


@dataclass(frozen=True, eq=False)
class Gallery:
    """Every array has one row per burst.

    recording_indices: equal for the bursts of one emitter in one recording; 0, 1, ... in order of enrollment.
    recording_counts: the number of recordings that a row stands for: 1, except for a template of format 1.
    times: in seconds since 1970, or NaN.
    conditions: the fields of `Conditions`.
    validation_distances: bursts × emitters, from encoders that were trained without the burst. Infinite where there
        was none, and NaN where the burst or the emitter was enrolled after training. No columns without an encoder.
    is_refresh: the burst was added by learning, to follow drift, and gives way to later ones.
    """

    emitter_ids: tuple[str, ...]
    receivers: tuple[str, ...]
    features: FeatureBatch
    emitter_indices: np.ndarray
    receiver_indices: np.ndarray
    recording_indices: np.ndarray
    recording_counts: np.ndarray
    times: np.ndarray
    conditions: np.ndarray
    validation_distances: np.ndarray
    is_refresh: np.ndarray

    def __post_init__(self) -> None:
        if len(set(map(validate_emitter_name, self.emitter_ids))) != len(self.emitter_ids):
            raise FseiError("emitter_ids holds a name twice")
        row_count = len(self.features)
        for name, count in (("emitter_indices", len(self.emitter_ids)), ("receiver_indices", len(self.receivers))):
            if not np.array_equal(np.unique(getattr(self, name)), np.arange(count)):
                raise FseiError(f"{name} does not cover 0 to {count - 1}")
        for name in _ROW_ARRAYS:
            if len(getattr(self, name)) != row_count:
                raise FseiError(f"{name} has {len(getattr(self, name))} rows, expected {row_count}")

    @classmethod
    def from_bursts(
        cls,
        labels: Sequence[str],
        recordings: Sequence[str],
        metadata: Sequence[dict[str, Any]],
        conditions: Sequence[Conditions],
        features: FeatureBatch,
    ) -> "Gallery":
        emitter_ids, emitter_indices = _index_values(labels)
        receivers, receiver_indices = _index_values([get_receiver(meta) for meta in metadata])
        return cls(
            emitter_ids,
            receivers,
            features,
            emitter_indices,
            receiver_indices,
            _index_values(list(zip(labels, recordings, receiver_indices.tolist(), strict=True)))[1],
            np.ones(len(labels)),
            np.array([get_unix_time(meta) or np.nan for meta in metadata], float),
            np.array(conditions, float),
            np.zeros((len(labels), 0), np.float32),
            np.zeros(len(labels), bool),
        )

    def concatenate(self, other: "Gallery") -> "Gallery":
        """Return this gallery with the bursts of `other`, which no encoder was trained on."""
        emitter_ids, emitter_map = _index_values([*self.emitter_ids, *other.emitter_ids])
        receivers, receiver_map = _index_values([*self.receivers, *other.receivers])
        added_emitter_count = len(emitter_ids) - len(self.emitter_ids) if self.validation_distances.size else 0
        padding = ((0, len(other.features)), (0, added_emitter_count))
        return Gallery(
            emitter_ids,
            receivers,
            self.features.concatenate(other.features),
            np.append(self.emitter_indices, emitter_map[len(self.emitter_ids) + other.emitter_indices]),
            np.append(self.receiver_indices, receiver_map[len(self.receivers) + other.receiver_indices]),
            np.append(self.recording_indices, other.recording_indices + self.recording_indices.max() + 1),
            np.append(self.recording_counts, other.recording_counts),
            np.append(self.times, other.times),
            np.concatenate((self.conditions, other.conditions)),
            np.pad(self.validation_distances, padding, constant_values=np.nan),
            np.append(self.is_refresh, other.is_refresh),
        )

    def select_rows(self, is_selected: np.ndarray) -> "Gallery":
        """Return the selected bursts, without the emitters and receivers that then have none."""
        arrays = {name: getattr(self, name)[is_selected] for name in _ROW_ARRAYS}
        emitters, arrays["emitter_indices"] = np.unique(arrays["emitter_indices"], return_inverse=True)
        receivers, arrays["receiver_indices"] = np.unique(arrays["receiver_indices"], return_inverse=True)
        arrays["recording_indices"] = np.unique(arrays["recording_indices"], return_inverse=True)[1]
        if self.validation_distances.size:
            arrays["validation_distances"] = arrays["validation_distances"][:, emitters]
        return Gallery(
            tuple(self.emitter_ids[index] for index in emitters),
            tuple(self.receivers[index] for index in receivers),
            self.features[is_selected],
            **arrays,
        )

    def drop_old_refreshes(self) -> "Gallery":
        """Return this gallery with only the latest refresh bursts of each emitter."""
        is_kept = np.ones(len(self.features), bool)
        for rows in split_rows_by_group(self.emitter_indices):
            is_kept[rows[self.is_refresh[rows]][:-_MAX_REFRESH_BURSTS_PER_EMITTER]] = False
        return self if is_kept.all() else self.select_rows(is_kept)

    def rename_emitter(self, old_name: str, new_name: str) -> "Gallery":
        """Return this gallery with the bursts of `old_name` under `new_name`, which it may hold already."""
        emitter_ids, emitter_map = _index_values([new_name if name == old_name else name for name in self.emitter_ids])
        distances = self.validation_distances
        if distances.size:
            distances = distances[:, np.unique(emitter_map, return_index=True)[1]]
        emitter_indices = emitter_map[self.emitter_indices]
        return replace(self, emitter_ids=emitter_ids, emitter_indices=emitter_indices, validation_distances=distances)

    def is_receiver_linked(self, receiver_index: int) -> bool:
        """Return whether a receiver's offset is known: it is the first, or shares an emitter with another."""
        is_own = self.receiver_indices == receiver_index
        return not receiver_index or bool(np.isin(self.emitter_indices[is_own], self.emitter_indices[~is_own]).any())

    def get_validation_groups(self) -> tuple[np.ndarray, bool]:
        """Return `number_validation_groups` of the bursts. Templates of format 1 cannot be held out."""
        groups, is_optimistic = number_validation_groups(self.emitter_indices, self.recording_indices)
        has_template = np.bincount(self.emitter_indices, self.recording_counts > 1) > 0
        return np.where(has_template[self.emitter_indices], 0, groups), is_optimistic


_ROW_ARRAYS = (
    "emitter_indices",
    "receiver_indices",
    "recording_indices",
    "recording_counts",
    "times",
    "conditions",
    "validation_distances",
    "is_refresh",
)


def get_receiver(meta: dict[str, Any]) -> str:
    return str(meta.get(keys.RECEIVER, UNNAMED_RECEIVER))


def split_rows_by_group(groups: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each of `groups` (0, 1, ...)."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def number_validation_groups(emitter_indices: np.ndarray, recordings: np.ndarray) -> tuple[np.ndarray, bool]:
    """Number each emitter's recordings from 0, or segments of time where it has one. The flag says that any has."""
    groups = np.zeros(len(recordings), int)
    is_optimistic = False
    for rows in split_rows_by_group(emitter_indices):
        groups[rows] = np.unique(recordings[rows], return_inverse=True)[1]
        if groups[rows].max() == 0 and len(rows) > 1:
            groups[rows] = np.arange(len(rows)) * min(len(rows), _SEGMENT_COUNT) // len(rows)
            is_optimistic = True
    return groups, is_optimistic


def make_folds(emitter_indices: np.ndarray, groups: np.ndarray, fold_count: int) -> list[np.ndarray]:
    """Return masks of the bursts to hold out. An emitter with one group is never held out."""
    has_several_groups = np.bincount(emitter_indices, groups > 0)[emitter_indices] > 0
    masks = (has_several_groups & (groups % fold_count == fold) for fold in range(fold_count))
    return [mask for mask in masks if mask.any()]


def _index_values(values: Sequence) -> tuple[tuple, np.ndarray]:
    """Return the distinct values in order of appearance, and the index of each value among them."""
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return tuple(indices), np.array([indices[value] for value in values])
