"""Slicing of continuous recordings without reading them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from fsei_core.burst import Burst
from fsei_core.errors import FseiError
from fsei_core.io.recording import Annotation, Recording

from .groups import BurstGroup


@dataclass(frozen=True)
class Capture:
    """A continuous recording of one emitter. `meta` holds its day and receiver, if they are known."""

    recording: Recording
    label: str
    meta: dict[str, str] = field(default_factory=dict)


def slice_captures(captures: Sequence[Capture], slice_length: int) -> list[BurstGroup]:
    """Return each capture's slices. All last as long as `slice_length` samples at the lowest sample rate."""
    min_sample_rate = min(capture.recording.require_sample_rate() for capture in captures)
    groups = []
    for capture in captures:
        recording = capture.recording
        length = round(slice_length * recording.require_sample_rate() / min_sample_rate)
        if len(recording) < length:
            raise FseiError(f"{recording.path} has {len(recording):,} samples, but a slice {length:,}; lower --slice")
        starts = range(0, len(recording) - length + 1, length)
        read_burst = partial(_read_slice, recording, length)
        groups.append(BurstGroup(capture.label, str(recording.path), starts, length, read_burst, capture.meta))
    return groups


def _read_slice(recording: Recording, length: int, start: int) -> Burst:
    return recording.read_burst(Annotation(start, length, None))
