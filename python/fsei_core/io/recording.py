"""The format-independent representation of a recording."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import keys
from ..burst import Burst, Timestamp, add_seconds
from ..dsp.filters import apply_bandpass
from ..errors import FseiError
from ..limits import MAX_BURST_SAMPLES
from .samples import Samples, join_adjacent_samples

_DEFAULT_CHUNK_LENGTH = 2**18
_READ_AHEAD_LENGTH = 2**16


@dataclass(frozen=True)
class Segment:
    """Contiguous samples at one center frequency. `start` is the first sample's index in the recording."""

    start: int
    samples: Samples
    center_frequency: float | None = None
    time: Timestamp | None = None

    def read_chunks(self, chunk_length: int = _DEFAULT_CHUNK_LENGTH) -> Iterator[np.ndarray]:
        """Yield the samples as complex64 arrays of at most `chunk_length` samples."""
        for start in range(0, len(self.samples), chunk_length):
            yield self.samples.read(start, start + chunk_length)


@dataclass(frozen=True)
class Annotation:
    """`count` samples from index `start`; None extends to the end of the segment.

    `fields` contains the `fsei:` extension fields, without the prefix.
    `frequency_edges` is the signal's lower and upper edge in Hz, at RF or at baseband.
    """

    start: int
    count: int | None
    label: str | None
    fields: dict[str, Any] = field(default_factory=dict)
    frequency_edges: tuple[float, float] | None = None

    @property
    def is_labeled(self) -> bool:
        return self.label is not None and self.label.lower() != keys.UNKNOWN

    @property
    def is_augmented(self) -> bool:
        return "augmentation" in self.fields

    def get_baseband_edges(
        self, center_frequency: float | None, sample_rate: float | None
    ) -> tuple[float, float] | None:
        """Return the frequency edges in Hz from the center, or None if they select no part of the recorded band."""
        if self.frequency_edges is None or sample_rate is None:
            return None
        for origin in (center_frequency or 0.0, 0.0):
            low = max(self.frequency_edges[0] - origin, -sample_rate / 2)
            high = min(self.frequency_edges[1] - origin, sample_rate / 2)
            if 0 < high - low < sample_rate:
                return low, high
        return None


@dataclass(frozen=True)
class Recording:
    """An open recording. If `is_presegmented`, each annotation is one burst and no detector is needed."""

    path: Path
    segments: list[Segment]
    sample_rate: float | None = None
    annotations: list[Annotation] = field(default_factory=list)
    is_presegmented: bool = False

    def __len__(self) -> int:
        return self.segments[-1].start + len(self.segments[-1].samples)

    @property
    def labels(self) -> set[str | None]:
        """The annotations' labels, including None if a presegmented burst is unlabeled."""
        return {
            annotation.label if annotation.is_labeled else None
            for annotation in self.annotations
            if annotation.is_labeled or self.is_presegmented
        }

    @property
    def has_emitter_labels(self) -> bool:
        """Whether the labels take precedence over the directory name.

        A continuous capture needs two distinct labels, since a single one may be a modulation or a comment.
        """
        min_label_count = 1 if self.is_presegmented else 2
        return len(self.labels - {None}) >= min_label_count

    @cached_property
    def _segment_starts(self) -> list[int]:
        return [segment.start for segment in self.segments]

    @cached_property
    def _joined_segments(self) -> list[Segment]:
        """The samples in as few segments as they can be read in, without their tuning and time."""
        segments = []
        start = self.segments[0].start
        for samples in join_adjacent_samples([segment.samples for segment in self.segments]):
            segments.append(Segment(start, samples))
            start += len(samples)
        return segments

    def read_chunks(self) -> Iterator[np.ndarray]:
        """Yield all samples as complex64 arrays, each of which may span several segments."""
        for segment in self._joined_segments:
            yield from segment.read_chunks()

    def get_segment(self, sample_index: int) -> Segment:
        """Return the segment that contains `sample_index`."""
        return self.segments[max(bisect_right(self._segment_starts, sample_index) - 1, 0)]

    def require_sample_rate(self) -> float:
        """Return the sample rate in Hz. Raise FseiError if it is unknown."""
        if self.sample_rate is None:
            raise FseiError(f"{self.path} does not state its sample rate; specify it with --sample-rate")
        return self.sample_rate

    def get_annotation_stop(self, annotation: Annotation) -> int:
        """Return the annotation's exclusive end index, clipped to the end of its segment as in SigMF."""
        return _find_stop(annotation, self.get_segment(annotation.start))

    def read_burst(self, annotation: Annotation) -> Burst:
        """Return the annotated samples as a burst, with its position, tuning, time and label as metadata."""
        segment = self.get_segment(annotation.start)
        offset = annotation.start - segment.start
        iq = segment.samples.read(offset, offset + self._count_burst_samples(annotation, segment))
        return self._make_burst(iq, annotation, segment)

    def read_bursts(self) -> Iterator[Burst]:
        """Yield `read_burst` of each annotation. Adjacent bursts are read at once, and are views of one array."""
        joined_starts = [segment.start for segment in self._joined_segments]
        chunk = np.empty(0, np.complex64)
        chunk_start = 0
        for annotation in self.annotations:
            segment = self.get_segment(annotation.start)
            sample_count = self._count_burst_samples(annotation, segment)
            if not 0 <= annotation.start - chunk_start <= len(chunk) - sample_count:
                joined = self._joined_segments[bisect_right(joined_starts, annotation.start) - 1]
                offset = annotation.start - joined.start
                chunk = joined.samples.read(offset, offset + max(sample_count, _READ_AHEAD_LENGTH))
                chunk_start = annotation.start
            offset = annotation.start - chunk_start
            yield self._make_burst(chunk[offset : offset + sample_count], annotation, segment)

    def _count_burst_samples(self, annotation: Annotation, segment: Segment) -> int:
        sample_count = _find_stop(annotation, segment) - annotation.start
        if sample_count > MAX_BURST_SAMPLES:
            raise FseiError(
                f"{self.path}: the burst at sample {annotation.start:,} has {sample_count:,} samples; "
                f"the maximum is {MAX_BURST_SAMPLES:,}"
            )
        return sample_count

    def _make_burst(self, iq: np.ndarray, annotation: Annotation, segment: Segment) -> Burst:
        band = annotation.get_baseband_edges(segment.center_frequency, self.sample_rate)
        if band and self.sample_rate:
            iq = apply_bandpass(iq, band[0] / self.sample_rate, band[1] / self.sample_rate)
        rx_time = None
        if segment.time and self.sample_rate:
            rx_time = add_seconds(segment.time, (annotation.start - segment.start) / self.sample_rate)
        meta = {
            keys.FILE: str(self.path),
            keys.START_SAMPLE: annotation.start,
            keys.SAMPLE_COUNT: len(iq),
            keys.SAMPLE_RATE: self.sample_rate,
            keys.CENTER_FREQUENCY: segment.center_frequency,
            keys.RX_TIME: rx_time,
            keys.LABEL: annotation.label,
            keys.RECEIVER: annotation.fields.get(keys.RECEIVER),
            keys.DAY: annotation.fields.get(keys.DAY),
        }
        return Burst(iq, {key: value for key, value in meta.items() if value is not None})


def _find_stop(annotation: Annotation, segment: Segment) -> int:
    segment_stop = segment.start + len(segment.samples)
    return segment_stop if annotation.count is None else min(annotation.start + annotation.count, segment_stop)
