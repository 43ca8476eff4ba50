"""Writers that store labeled bursts, and their augmentations, as a SigMF dataset."""

import hashlib
import os
import uuid
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import keys
from ..burst import Burst, validate_emitter_name
from ..dsp.augmentation import apply_cutmix, make_rotations
from ..errors import require_integer
from .formats.sigmf_writer import BurstWriter

_HASH_LENGTH = 16  # Hexadecimal digits.
_ROTATION_STEP_DEGREES = 90
_MAX_COPIES = 100
_MAX_SEED = 2**63 - 1
_MAX_HISTORY_BURSTS = 64
_MAX_HISTORY_SAMPLES = 2**25
_MIN_STD = 1e-30  # Avoids division by zero for a constant burst.

AugmentedBurst = tuple[Burst, dict[str, Any]]
"""A burst, and the annotation fields that describe its augmentation."""


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_LENGTH]


def _compute_source_id(burst: Burst) -> str:
    return _compute_hash(burst.iq.tobytes())


class DatasetWriter:
    """Stores each burst unmodified. Subclasses add augmented bursts, whose `sources` field lists their inputs."""

    def __init__(self, directory: Path) -> None:
        self._writer = BurstWriter(directory)
        self._session_id = uuid.uuid4().hex  # Live bursts count as one recording, even across output files.

    def add(self, burst: Burst, label: str | None, extra_fields: dict[str, Any] | None = None) -> None:
        """Write `burst` and, if `label` names an emitter, its augmentations. Each gets `extra_fields`."""
        burst = burst.validate()
        emitter_id = None if label in (None, "", keys.UNKNOWN) else validate_emitter_name(label)
        # The hash groups bursts by recording without disclosing the user's paths.
        origin = os.path.abspath(str(burst.meta[keys.FILE])) if keys.FILE in burst.meta else self._session_id
        recording_id = _compute_hash(ascii(origin).encode())
        fields = {"sources": [_compute_source_id(burst)], "recording": recording_id, **(extra_fields or {})}
        if keys.RECEIVER in burst.meta:
            fields[keys.RECEIVER] = str(burst.meta[keys.RECEIVER])
        self._writer.write(burst, emitter_id, fields)
        if emitter_id:
            for augmented_burst, augmentation_fields in self._augment_burst(burst, emitter_id):
                self._writer.write(augmented_burst, emitter_id, fields | augmentation_fields)

    def close(self) -> None:
        self._writer.close()

    def _augment_burst(self, burst: Burst, label: str) -> Iterator[AugmentedBurst]:
        return iter(())


class RotationDatasetWriter(DatasetWriter):
    """Adds each labeled burst rotated by 90, 180 and 270 degrees."""

    def _augment_burst(self, burst: Burst, label: str) -> Iterator[AugmentedBurst]:
        for step_count, rotated_iq in enumerate(make_rotations(burst.iq)[1:], 1):
            fields = {"augmentation": "rotation", "degrees": _ROTATION_STEP_DEGREES * step_count}
            yield Burst(rotated_iq, burst.meta), fields


class CutMixDatasetWriter(DatasetWriter):
    """Adds mixtures of each labeled burst with up to `copies` earlier bursts of the same tuning."""

    def __init__(self, directory: Path, copies: int = 1, seed: int = 0) -> None:
        require_integer("copies", copies, 1, _MAX_COPIES)
        require_integer("seed", seed, 0, _MAX_SEED)
        super().__init__(directory)
        self._copy_count = copies
        self._rng = np.random.default_rng(seed)
        self._history: deque[tuple[Burst, str]] = deque(maxlen=_MAX_HISTORY_BURSTS)

    def _augment_burst(self, burst: Burst, label: str) -> Iterator[AugmentedBurst]:
        candidates = [
            (other_burst, other_label)
            for other_burst, other_label in self._history
            if other_burst.sample_rate == burst.sample_rate and other_burst.center_frequency == burst.center_frequency
        ]
        for index in self._rng.permutation(len(candidates))[: self._copy_count]:
            other_burst, other_label = candidates[index]
            # Equalize the powers, so that each burst contributes in proportion to its label weight.
            gain = np.float32(burst.iq.std() / max(other_burst.iq.std(), _MIN_STD))
            mixed_iq, weight = apply_cutmix(burst.iq, other_burst.iq * gain, self._rng)
            fields = {
                "augmentation": "cutmix",
                "other_label": other_label,
                "weight": weight,
                "sources": [_compute_source_id(burst), _compute_source_id(other_burst)],
            }
            yield Burst(mixed_iq, burst.meta), fields
        self._history.append((burst, label))
        while sum(len(other_burst.iq) for other_burst, _ in self._history) > _MAX_HISTORY_SAMPLES:
            self._history.popleft()
