"""Finds the times at which a burst changes between two tones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...dsp.active_intervals import cluster_two_means, find_crossings
from ...jit import compile_kernel
from ..order_statistics import select_by_rank
from .baseband import Baseband

MIN_TRANSITION_COUNT = 8

_MAX_TRANSITION_COUNT = 4096
_MAX_FRAME_COUNT = 8
_MIN_FRAME_SAMPLES = 32
_MIN_FRAME_FRACTION = 0.3  # Of the longest frame.
_FRAME_GUARD_SAMPLES = 4
_LAGS = (2, 4, 8, 16, 32, 64)
_MAX_CLUSTERED_SAMPLES = 2048
_EXTREME_QUANTILE = 0.02
# At this separation noise causes no false transitions, so a longer lag would only blur the true ones.
_SUFFICIENT_SEPARATION = 9.0
_HYSTERESIS_FRACTION = 0.12  # Of the distance between the tones.
_SHORT_RUN_QUANTILE = 0.15
_SHORT_RUN_TOLERANCE = 1.5
# After a longer run, in units of the short runs, the symbol clock may restart.
_MAX_RUN_LENGTH = 16


class Levels(NamedTuple):
    """Two clusters of values. `separation` is the distance of their means over their pooled standard deviation."""

    low: float
    high: float
    separation: float


@dataclass(frozen=True, eq=False)
class Transitions:
    """The tone changes of a burst, in order. A run is the interval between two of them.

    times: in baseband samples.
    directions: 1 for a change to the upper tone, -1 to the lower.
    packet_indices: from 0 up. A packet ends with its frame, or at a long run.
    """

    times: np.ndarray
    directions: np.ndarray
    packet_indices: np.ndarray


@dataclass(frozen=True, eq=False)
class Keying:
    """The output of the frequency discriminator.

    tones: in radians per baseband sample.
    short_run_length: the typical length of the shortest runs, in baseband samples.
    frames: the start and stop time of the frames that were analyzed.
    """

    tones: Levels
    transitions: Transitions
    short_run_length: float
    frames: np.ndarray


@compile_kernel("(f8[::1],)")
def cluster_levels(values: np.ndarray) -> Levels:
    """Split `values`, which must not be empty, into two clusters."""
    extreme_index = int(_EXTREME_QUANTILE * len(values))
    reordered_values = values.copy()
    lowest = select_by_rank(reordered_values, extreme_index)
    highest = select_by_rank(reordered_values, len(values) - 1 - extreme_index)
    # Phase slips cause outliers, which must not form a cluster.
    clipped = np.empty(len(values), np.float32)
    for n in range(len(values)):
        clipped[n] = min(max(values[n], lowest), highest)
    low, high, _ = cluster_two_means(clipped, (lowest + highest) / 2)
    if high <= low:
        return Levels(low, high, 0.0)
    squared_error = 0.0
    for value in clipped:
        squared_error += min(abs(value - low), abs(value - high)) ** 2
    return Levels(low, high, (high - low) / np.sqrt(squared_error / len(values) + 1e-20))


@compile_kernel("f8[::1](f4[::1], f8, f8)")
def _find_level_crossings(values: np.ndarray, level: float, hysteresis: float) -> np.ndarray:
    return find_crossings(values, level, hysteresis)


def detect_keying(baseband: Baseband, frames: np.ndarray) -> Keying | None:
    """Return the tones and transitions of `frames`, from `select_frames`, or None if they have too few transitions."""
    frame_phases = [
        baseband.phase[int(start) + _FRAME_GUARD_SAMPLES : int(stop) - _FRAME_GUARD_SAMPLES] for start, stop in frames
    ]
    lag, tones = _select_lag(frame_phases)
    if not tones.separation:
        return None
    frame_times = []
    frame_directions = []
    for (start, _), phase in zip(frames, frame_phases, strict=True):
        times, directions = _find_frame_transitions(phase, lag, tones)
        frame_times.append(times + int(start) + _FRAME_GUARD_SAMPLES)
        frame_directions.append(directions)
    if max(map(len, frame_times)) < MIN_TRANSITION_COUNT:
        return None
    times = np.concatenate(frame_times)[:_MAX_TRANSITION_COUNT]
    directions = np.concatenate(frame_directions)[:_MAX_TRANSITION_COUNT]

    run_lengths = np.diff(times)
    short_run_length = _estimate_short_run_length(run_lengths)
    frame_indices = np.searchsorted(frames[:, 0], times)
    is_packet_start = (run_lengths > _MAX_RUN_LENGTH * short_run_length) | (np.diff(frame_indices) > 0)
    packet_indices = np.concatenate(([0], np.cumsum(is_packet_start)))
    return Keying(tones, Transitions(times, directions, packet_indices), short_run_length, frames)


def select_frames(frames: np.ndarray) -> np.ndarray:
    """Return the first few of the long `frames`. There may be none."""
    lengths = frames[:, 1] - frames[:, 0]
    return frames[lengths >= max(_MIN_FRAME_SAMPLES, _MIN_FRAME_FRACTION * lengths.max())][:_MAX_FRAME_COUNT]


def _select_lag(frame_phases: list[np.ndarray]) -> tuple[int, Levels]:
    """Return the discriminator's lag that best separates two tones, and those tones."""
    # An odd stride does not alias with the common numbers of samples per symbol.
    stride = sum(map(len, frame_phases)) // _MAX_CLUSTERED_SAMPLES | 1
    max_lag = min(map(len, frame_phases)) // MIN_TRANSITION_COUNT
    best_lag = _LAGS[0]
    best_tones = Levels(0.0, 0.0, 0.0)
    for lag in _LAGS:
        if lag > max_lag:
            break
        advances = np.concatenate([phase[lag::stride] - phase[:-lag:stride] for phase in frame_phases])
        tones = cluster_levels(advances / lag)
        if tones.separation <= best_tones.separation:
            break
        best_lag = lag
        best_tones = tones
        if tones.separation > _SUFFICIENT_SEPARATION:
            break
    return best_lag, best_tones


def _find_frame_transitions(phase: np.ndarray, lag: int, tones: Levels) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and directions of the transitions in one frame's `phase`."""
    frequency = ((phase[lag:] - phase[:-lag]) / lag).astype(np.float32)
    hysteresis = _HYSTERESIS_FRACTION * (tones.high - tones.low)
    crossings = _find_level_crossings(frequency, (tones.low + tones.high) / 2, hysteresis)
    directions = np.ones(len(crossings))
    directions[1::2] = -1
    is_transition = crossings > 0  # A frame that starts on the upper tone has a crossing at 0.
    return crossings[is_transition] + lag / 2, directions[is_transition]


def _estimate_short_run_length(run_lengths: np.ndarray) -> float:
    """Return the median of the shortest cluster of `run_lengths`."""
    sorted_lengths = np.sort(run_lengths)
    length = sorted_lengths[int(_SHORT_RUN_QUANTILE * len(sorted_lengths))]
    short_count = np.searchsorted(sorted_lengths, _SHORT_RUN_TOLERANCE * length)
    return max(float(sorted_lengths[short_count // 2]), 1.0)
