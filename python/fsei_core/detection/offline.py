"""Burst detection in recordings."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

from .. import keys
from ..burst import Burst
from ..dsp.aliasing import wrap_frequency
from ..errors import wrap_errors
from ..io.recording import Annotation, Recording
from .channel_splitting import TimeFrequencyDetector
from .config import DetectorConfig
from .spectral_peaks import choose_fft_size, estimate_power_spectrum

log = logging.getLogger(__name__)

DetectorConfigFactory = Callable[[float, float | None], DetectorConfig]
"""Returns the detector configuration for a sample rate and a center frequency, both in Hz."""


def override_detector_config(
    config: DetectorConfig, max_gap: float | None, threshold_db: float | None
) -> DetectorConfig:
    """Return `config` with each value that is not None. An explicit `max_gap` applies to every signal class."""
    if max_gap is not None:
        config = replace(config, max_gap=max_gap, subdivisions=())
    if threshold_db is not None:
        subdivisions = tuple((replace(inner, threshold_db=threshold_db), test) for inner, test in config.subdivisions)
        config = replace(config, threshold_db=threshold_db, subdivisions=subdivisions)
    return config


def override_config_factory(
    factory: DetectorConfigFactory, max_gap: float | None, threshold_db: float | None
) -> DetectorConfigFactory:
    """Return a factory that applies `override_detector_config` to the results of `factory`."""
    override_detector_config(DetectorConfig(), max_gap, threshold_db)  # Reports an invalid value before any file.
    return lambda rate, frequency: override_detector_config(factory(rate, frequency), max_gap, threshold_db)


def check_tunings(recordings: list[Recording], config_factory: DetectorConfigFactory) -> None:
    """Raise FseiError if `config_factory` rejects a recording's sample rate or center frequency. Reads no samples."""
    for recording in recordings:
        sample_rate = recording.require_sample_rate()
        with wrap_errors(f"cannot use {recording.path}"):
            for center_frequency in {segment.center_frequency for segment in recording.segments}:
                config_factory(sample_rate, center_frequency)


def detect_bursts(
    recording: Recording,
    config: DetectorConfig | DetectorConfigFactory,
    on_progress: Callable[[int], object] = lambda sample_count: None,
) -> Iterator[Burst]:
    """Yield the bursts of `recording` in bounded memory. A presegmented recording yields its stored bursts.

    `on_progress` receives the number of samples processed since its previous call.
    """
    if recording.is_presegmented:
        for burst in recording.read_bursts():
            yield burst
            on_progress(len(burst.iq))
        return
    sample_rate = recording.require_sample_rate()
    invalid_value_count = 0
    for segment in recording.segments:
        segment_config = config(sample_rate, segment.center_frequency) if callable(config) else config
        detector = TimeFrequencyDetector(
            segment_config, sample_rate, segment.center_frequency, segment.start, segment.time
        )
        for chunk in segment.read_chunks():
            yield from _add_file_metadata(recording, detector.push_samples(chunk))
            on_progress(len(chunk))
        yield from _add_file_metadata(recording, detector.flush())
        invalid_value_count += detector.invalid_value_count
    if invalid_value_count:
        log.warning(
            "%s contains %s NaN or infinite values; they were read as zero", recording.path, f"{invalid_value_count:,}"
        )


def match_annotations(
    recording: Recording, config: DetectorConfig | DetectorConfigFactory
) -> Iterator[tuple[Annotation, Burst]]:
    """Yield each labeled annotation with every detected burst that matches it, or else with its own samples.

    A burst matches if it overlaps exactly one annotation, by more than half of its length, and lies between that
    annotation's frequency edges. Detected bursts are preferred because their boundaries are the same as at inference.
    """
    annotations = [annotation for annotation in recording.annotations if annotation.is_labeled]
    if recording.is_presegmented:
        for annotation in annotations:
            yield annotation, recording.read_burst(annotation)
        return
    annotation_starts = [annotation.start for annotation in annotations]
    running_max_stops = list(accumulate(map(recording.get_annotation_stop, annotations), max))
    unmatched_indices = set(range(len(annotations)))
    for burst in detect_bursts(recording, config):
        start, stop = burst.stream_range
        first_index = bisect_right(running_max_stops, start)
        overlap_lengths = {}
        for index in range(first_index, bisect_left(annotation_starts, stop)):
            overlap_start = max(annotation_starts[index], start)
            overlap_stop = min(recording.get_annotation_stop(annotations[index]), stop)
            if overlap_stop > overlap_start and (not burst.is_channel or _is_in_band(burst, annotations[index])):
                overlap_lengths[index] = overlap_stop - overlap_start
        if len(overlap_lengths) != 1:
            continue
        index, overlap_length = overlap_lengths.popitem()
        if overlap_length > (stop - start) / 2 and _is_in_band(burst, annotations[index]):
            unmatched_indices.discard(index)
            yield annotations[index], burst
    for index in sorted(unmatched_indices):
        yield annotations[index], recording.read_burst(annotations[index])


def _is_in_band(burst: Burst, annotation: Annotation) -> bool:
    """Return whether the spectral peak of `burst` is between the frequency edges of `annotation`, if it has any."""
    sample_rate = burst.meta[keys.SAMPLE_RATE]
    band = annotation.get_baseband_edges(burst.stream_center_frequency, burst.stream_sample_rate)
    if band is None:
        return True
    spectrum = estimate_power_spectrum(burst.iq, choose_fft_size(len(burst.iq), sample_rate))
    frequency = burst.relative_frequency + wrap_frequency(int(spectrum.argmax()) / len(spectrum)) * sample_rate
    bin_width = sample_rate / len(spectrum)
    return bool(band[0] - bin_width <= frequency <= band[1] + bin_width)


def _add_file_metadata(recording: Recording, bursts: list[Burst]) -> Iterator[Burst]:
    """Yield each burst with the path of `recording` in its metadata."""
    for burst in bursts:
        yield Burst(burst.iq, {keys.FILE: str(recording.path), **burst.meta})
