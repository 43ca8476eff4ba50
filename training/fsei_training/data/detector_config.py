"""Estimation of the detector's timing parameters from recordings."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fsei_core import keys
from fsei_core.detection.config import DetectorConfig
from fsei_core.io.recording import Recording
from fsei_core.model.analyzer import AnalyzedBurst
from fsei_core.sampling import subsample_evenly

from .fragments import Fragment, detect_fragments

_MAX_RECORDINGS = 12
_MAX_TESTED_FRAGMENTS = 64
# The detector's margins on two adjacent fragments shorten the gap between them by this many cells.
_GAP_MARGIN_CELLS = 4

_MIN_CONTINUOUS_DUTY_CYCLE = 0.98
_MIN_CONTINUOUS_SAMPLES = 2**17
_CONTINUOUS_BURST_SAMPLES = 2**15

# Short cells resolve frames that are three cells apart. They need a higher SNR, so they are used only in dense traffic.
_SHORT_CELL_SECONDS = 2e-6
_MIN_CELL_LENGTH = 4
_MIN_SHORT_CELL_SNR_DB = 18
_MIN_RESOLVED_FRAGMENT_RATIO = 1.5

# A longer fragment is a pulse only if it is unmodulated, and not much shorter than the gaps.
_MAX_COHERENT_PULSE_SECONDS = 0.005
_MAX_GAP_TO_LONG_PULSE_RATIO = 4
_MIN_PULSE_GAPS_PER_RECORDING = 8
_MAX_PULSE_GAP_SECONDS = 0.25
# The gaps between transmissions start at the first sorted gap that exceeds its predecessor or the median by a ratio.
_MAX_GAP_TO_PREVIOUS_RATIO = 3
_MAX_GAP_TO_MEDIAN_RATIO = 20

_GAP_SAFETY_FACTOR = 1.5
# The range of `max_gap` for packets, as fractions of their duration.
_MIN_PACKET_GAP_FRACTION = 1 / 32
_MAX_PACKET_GAP_FRACTION = 1 / 4
_ANNOTATION_GAP_QUANTILE = 0.05
_PRESEGMENTED_GAP_QUANTILE = 0.75
_PRESEGMENTED_DURATION_TO_GAP_RATIO = 20
_MAX_DURATION_FACTOR = 4
_MAX_DURATION_FLOOR_SAMPLES = 4096
_MIN_DURATION_FRACTION = 0.05


def compute_weighted_median(lengths: np.ndarray) -> float:
    """Return the median of `lengths`, each weighted by its own value, so that short intervals have little effect."""
    sorted_lengths = np.sort(lengths)
    return float(sorted_lengths[np.searchsorted(np.cumsum(sorted_lengths), sorted_lengths.sum() / 2)])


def estimate_detector_config(recordings: Sequence[Recording], base_config: DetectorConfig) -> DetectorConfig:
    """Return `base_config` with `max_gap` fitted to the pulse trains or packets in a subset of `recordings`.

    For continuous signals, `max_gap` is 0 and `max_duration` is set too. For dense traffic, `max_gap` is 0 and
    `cell_length` is shorter. Without any signal, nothing changes.
    """
    stream_recordings = [recording for recording in recordings if not recording.is_presegmented]
    selected_recordings = subsample_evenly(stream_recordings, _MAX_RECORDINGS)
    fragments = []
    gaps = []
    annotation_gaps = []
    continuous_sample_rates = []
    for recording in selected_recordings:
        recording_fragments = detect_fragments(recording, base_config)
        fragments += recording_fragments
        gaps += _measure_fragment_gaps(recording_fragments, base_config.cell_length)
        annotation_gaps += _measure_annotation_gaps(recording)
        if _is_continuous(recording, recording_fragments):
            continuous_sample_rates.append(recording.require_sample_rate())
    if not fragments:
        return base_config

    median_duration = compute_weighted_median(np.array([fragment.duration for fragment in fragments]))
    long_fragments = [fragment for fragment in fragments if fragment.duration >= median_duration / 2]
    typical_fragments = subsample_evenly(long_fragments, _MAX_TESTED_FRAGMENTS)
    has_fast_envelope = _is_majority([fragment.has_fast_envelope for fragment in typical_fragments])
    if has_fast_envelope and (dense_config := _fit_dense_traffic(selected_recordings, fragments, base_config)):
        return dense_config
    if len(continuous_sample_rates) == len(selected_recordings):
        return replace(base_config, max_gap=0, max_duration=_CONTINUOUS_BURST_SAMPLES / min(continuous_sample_rates))

    has_many_gaps = len(gaps) >= _MIN_PULSE_GAPS_PER_RECORDING * len(selected_recordings)
    if has_many_gaps and not has_fast_envelope and _are_pulses(typical_fragments, median_duration, gaps):
        max_gap = min(_GAP_SAFETY_FACTOR * _find_max_intra_burst_gap(gaps), _MAX_PULSE_GAP_SECONDS)
    else:
        max_gap = min(_fit_packet_gap(median_duration, len(long_fragments), gaps), base_config.max_gap)
    if annotation_gaps:  # Separately annotated transmissions must not be merged.
        max_gap = min(max_gap, float(np.quantile(annotation_gaps, _ANNOTATION_GAP_QUANTILE)) / 2)
    return replace(base_config, max_gap=float(max_gap))


def create_slicing_config(recordings: Sequence[Recording], slice_length: int) -> DetectorConfig:
    """Return the configuration that slices a whole stream every `slice_length` samples of the lowest sample rate."""
    sample_rate = min(recording.require_sample_rate() for recording in recordings)
    # A burst is a whole number of cells.
    cell_lengths = range(DetectorConfig.cell_length, _MIN_CELL_LENGTH - 1, -1)
    cell_length = min(cell_lengths, key=lambda length: slice_length % length)
    return DetectorConfig(
        max_gap=0, max_duration=slice_length / sample_rate, cell_length=cell_length, is_continuous=True
    )


def refine_detector_config(
    initial_config: DetectorConfig | None, bursts: Sequence[AnalyzedBurst], sample_rate: float
) -> DetectorConfig:
    """Return `initial_config` with `min_duration` and `max_duration` fitted to `bursts`.

    `initial_config` is None for presegmented bursts; `max_gap` is then estimated from them too.
    """
    lengths = [burst.active_intervals[-1, 1] - burst.active_intervals[0, 0] for burst in bursts]
    durations = np.array(lengths) / sample_rate
    if initial_config is None:
        longest_gaps = [_measure_longest_gap(burst.active_intervals) / sample_rate for burst in bursts]
        max_gap = max(
            _GAP_SAFETY_FACTOR * np.quantile(longest_gaps, _PRESEGMENTED_GAP_QUANTILE),
            statistics.median(durations) / _PRESEGMENTED_DURATION_TO_GAP_RATIO,
        )
        initial_config = DetectorConfig(max_gap=float(max_gap))
    truncated_fraction = statistics.fmean(bool(burst.meta.get(keys.CUT_SHORT)) for burst in bursts)
    if initial_config.is_continuous or truncated_fraction > 0.5:  # A continuous signal keeps its burst duration.
        max_duration = initial_config.max_duration
    else:
        max_duration = float(max(_MAX_DURATION_FACTOR * durations.max(), _MAX_DURATION_FLOOR_SAMPLES / sample_rate))
    median_active_samples = statistics.median(burst.active_sample_count for burst in bursts)
    min_duration = _MIN_DURATION_FRACTION * median_active_samples / sample_rate
    return replace(initial_config, min_duration=min(min_duration, max_duration), max_duration=max_duration)


def _is_majority(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _are_pulses(fragments: Sequence[Fragment], median_duration: float, gaps: list[float]) -> bool:
    """Return whether most of `fragments` are single pulses rather than packets. Times are in seconds."""
    if median_duration < _MAX_COHERENT_PULSE_SECONDS:
        return _is_majority([fragment.is_coherent or fragment.is_unmodulated for fragment in fragments])
    has_short_gaps = bool(np.median(gaps) < _MAX_GAP_TO_LONG_PULSE_RATIO * median_duration)
    return has_short_gaps and _is_majority([fragment.is_unmodulated for fragment in fragments])


def _fit_packet_gap(packet_duration: float, packet_count: int, gaps: list[float]) -> float:
    """Return a `max_gap` that bridges the short `gaps` within packets, and little more. Times are in seconds."""
    upper_limit = _MAX_PACKET_GAP_FRACTION * packet_duration
    short_gaps = [gap for gap in gaps if gap < upper_limit]
    # A gap that few packets have leads to interference, not to another part of the packet.
    longest_gap = max(short_gaps) if 2 * len(short_gaps) > packet_count else 0
    return float(np.clip(_GAP_SAFETY_FACTOR * longest_gap, _MIN_PACKET_GAP_FRACTION * packet_duration, upper_limit))


def _fit_dense_traffic(
    recordings: Sequence[Recording], fragments: list[Fragment], base_config: DetectorConfig
) -> DetectorConfig | None:
    """Return a configuration with short cells if it resolves `fragments` into many more strong ones, else None."""
    sample_rate = min(fragment.sample_rate for fragment in fragments)
    cell_length = max(round(_SHORT_CELL_SECONDS * sample_rate), _MIN_CELL_LENGTH)
    if cell_length >= base_config.cell_length:
        return None
    config = replace(base_config, max_gap=0, cell_length=cell_length)
    resolved_fragments = [fragment for recording in recordings for fragment in detect_fragments(recording, config)]
    strong_count = sum(fragment.snr_db >= _MIN_SHORT_CELL_SNR_DB for fragment in resolved_fragments)
    return config if strong_count > _MIN_RESOLVED_FRAGMENT_RATIO * len(fragments) else None


def _is_continuous(recording: Recording, fragments: list[Fragment]) -> bool:
    """Return whether `fragments` cover almost all of `recording` and are too long to be a single packet."""
    sample_count = sum(fragment.length for fragment in fragments)
    return sample_count > max(_MIN_CONTINUOUS_DUTY_CYCLE * len(recording), _MIN_CONTINUOUS_SAMPLES)


def _measure_fragment_gaps(fragments: list[Fragment], cell_length: int) -> list[float]:
    """Return the gaps between consecutive fragments in seconds, corrected for the detector's margins."""
    margin_length = _GAP_MARGIN_CELLS * cell_length
    return [
        (max(current.start - previous.start - previous.length, cell_length) + margin_length) / current.sample_rate
        for previous, current in pairwise(fragments)
    ]


def _measure_annotation_gaps(recording: Recording) -> list[float]:
    """Return the positive gaps between consecutive labeled annotations, in seconds."""
    annotations = [annotation for annotation in recording.annotations if annotation.label]
    lengths = [current.start - recording.get_annotation_stop(previous) for previous, current in pairwise(annotations)]
    return [length / recording.require_sample_rate() for length in lengths if length > 0]


def _measure_longest_gap(active_intervals: np.ndarray) -> int:
    """Return the longest gap between consecutive (start, stop) rows in samples; 0 for a single row."""
    return int(np.max(active_intervals[1:, 0] - active_intervals[:-1, 1], initial=0))


def _find_max_intra_burst_gap(gaps: list[float]) -> float:
    """Return the longest of `gaps` below the first discontinuity above their median."""
    upper_half = np.sort(gaps)[len(gaps) // 2 :]
    exceeds_previous = upper_half[1:] > _MAX_GAP_TO_PREVIOUS_RATIO * upper_half[:-1]
    exceeds_median = upper_half[1:] > _MAX_GAP_TO_MEDIAN_RATIO * upper_half[0]
    discontinuities = np.flatnonzero(exceeds_previous | exceeds_median)
    return float(upper_half[discontinuities[0]] if len(discontinuities) else upper_half[-1])
