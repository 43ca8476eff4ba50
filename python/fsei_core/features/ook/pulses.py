"""Cutting a pulse train into pulses, each with its own frequency and shape. Times are in samples."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ...dsp.aliasing import wrap_frequency
from ...jit import compile_kernel
from .common import compute_median, find_peak_frequencies

MIN_PULSE_COUNT = 6
# Every pulse is examined over the width of the shortest kind, because the mix of short and long pulses is payload.
# That width is divided into this many bins, and further bins precede and follow it.
PULSE_BIN_COUNT = 16
MARGIN_BIN_COUNT = 3
TURN_ON_BIN = MARGIN_BIN_COUNT
TURN_OFF_BIN = MARGIN_BIN_COUNT + PULSE_BIN_COUNT
PLATEAU_BINS = slice(TURN_ON_BIN + 2, TURN_OFF_BIN - 1)
PLATEAU_BIN_COUNT = PLATEAU_BINS.stop - PLATEAU_BINS.start
_BIN_COUNT = PULSE_BIN_COUNT + 2 * MARGIN_BIN_COUNT

# Active intervals do not resolve pulses under the minimum width.
_MIN_WIDTH = 18
_MAX_WIDTH = 2**15
_MAX_PULSE_COUNT = 256
_MAX_TOTAL_WIDTH = 2**18
_WIDTH_TOLERANCE = 0.12
_MIN_CLUSTER_SIZE = 3
_MIN_CLUSTER_FRACTION = 0.08
# The first pulses do not set the timing: a preamble can have its own, and the detector may or may not include it.
_PREAMBLE_FRACTION = 0.2
# The relative positions within an interval at which its amplitude is sampled.
_AMPLITUDE_POSITIONS = np.linspace(0.15, 0.85, 16)
# A pulse is another transmitter's if its amplitude or its frequency is this far from the median.
_MAX_AMPLITUDE_RATIO = 1.5
_MAX_FREQUENCY_DEVIATION_RATIO = 8  # Relative to the median deviation.
_FREQUENCY_TOLERANCE_CYCLES = 0.5  # Per pulse; added to the above.

# The bins' centers, scaled so that the plateau spans -1 to 1, and the least-squares fit of its phase.
_BIN_POSITIONS = (np.arange(_BIN_COUNT) + 0.5 - PLATEAU_BINS.start) * 2 / PLATEAU_BIN_COUNT - 1
_PHASE_DEGREE = 4
_PHASE_BASIS = legendre.legvander(_BIN_POSITIONS[PLATEAU_BINS], _PHASE_DEGREE)
_SLOPE_WEIGHTS = np.linalg.pinv(_PHASE_BASIS[:, :2])[1]
_CURVATURE_WEIGHTS = np.linalg.pinv(_PHASE_BASIS[:, :3])[2]
_RESIDUAL_PROJECTION = np.eye(PLATEAU_BIN_COUNT) - _PHASE_BASIS @ np.linalg.pinv(_PHASE_BASIS)


class Pulses(NamedTuple):
    """One transmitter's pulses, with one row for each.

    short_width: the width of the shortest kind of pulse. `is_short` marks the pulses of that kind.
    frequencies: in cycles per sample, continuous across the edge of the band.
    frequency_noise_variance: the variance that the receiver's noise adds to `frequencies`.
    curvatures: the second Legendre coefficient of the plateau's phase, in radians.
    shapes: each bin's complex mean, without the pulse's frequency and relative to the plateau.
    powers: each bin's mean power, on the scale of `shapes`.
    """

    starts: np.ndarray
    widths: np.ndarray
    short_width: float
    is_short: np.ndarray
    frequencies: np.ndarray
    frequency_noise_variance: float
    curvatures: np.ndarray
    shapes: np.ndarray
    powers: np.ndarray


def find_shortest_cluster(durations: np.ndarray, tolerance: float) -> float | None:
    """Return the shortest duration that recurs in `durations` within the relative `tolerance`, or None."""
    ordered = np.sort(durations[int(_PREAMBLE_FRACTION * len(durations)) :])
    stops = np.searchsorted(ordered, ordered * (1 + tolerance))
    is_cluster = stops - np.arange(len(ordered)) >= max(_MIN_CLUSTER_SIZE, _MIN_CLUSTER_FRACTION * len(ordered))
    if not is_cluster.any():
        return None
    first = is_cluster.argmax()
    # The first cluster may be the lower tail of a larger one, so it is centered again.
    center = ordered[(first + stops[first]) // 2]
    low, high = np.searchsorted(ordered, (center * (1 - tolerance), center * (1 + tolerance)))
    return float(ordered[low:high].mean())


def measure_pulses(iq: np.ndarray, active_intervals: np.ndarray) -> Pulses | None:
    """Return the first pulses of the prevailing transmitter, or None if the intervals are no pulse train."""
    intervals = _select_intervals(iq, active_intervals)
    starts = intervals[:, 0]
    widths = intervals[:, 1] - starts
    short_width = find_shortest_cluster(widths, _WIDTH_TOLERANCE)
    if short_width is None or not _MIN_WIDTH <= short_width <= _MAX_WIDTH:
        return None
    indices = np.flatnonzero(widths > short_width * (1 - _WIDTH_TOLERANCE))[: int(_MAX_TOTAL_WIDTH / short_width)]

    bin_width = short_width / PULSE_BIN_COUNT
    plateau_width = PLATEAU_BIN_COUNT * bin_width
    plateau_starts = (starts[indices] + (PLATEAU_BINS.start - TURN_ON_BIN) * bin_width).astype(int)
    plateaus = iq.take(plateau_starts[:, None] + np.arange(int(plateau_width)), mode="clip")
    frequencies = _unwrap_frequencies(find_peak_frequencies(plateaus))
    deviations = np.abs(frequencies - compute_median(frequencies))
    max_deviation = (
        _MAX_FREQUENCY_DEVIATION_RATIO * compute_median(deviations) + _FREQUENCY_TOLERANCE_CYCLES / plateau_width
    )
    means, powers = _integrate_bins(iq, starts[indices] - MARGIN_BIN_COUNT * bin_width, frequencies, bin_width)
    is_valid = (deviations <= max_deviation) & (means[:, PLATEAU_BINS].sum(1) != 0)
    indices = indices[is_valid]
    is_short = widths[indices] < short_width * (1 + _WIDTH_TOLERANCE)
    if len(indices) < MIN_PULSE_COUNT or is_short.sum() < _MIN_CLUSTER_SIZE:
        return None

    means = means[is_valid]
    phases = np.angle(means[:, PLATEAU_BINS] * means[:, PLATEAU_BINS].sum(1, keepdims=True).conj())
    slopes = phases @ _SLOPE_WEIGHTS
    slope_to_frequency = 1 / (np.pi * plateau_width)
    shapes = means * np.exp(-1j * slopes[:, None] * _BIN_POSITIONS)
    gains = shapes[:, PLATEAU_BINS].mean(1, keepdims=True)
    return Pulses(
        starts[indices],
        widths[indices],
        short_width,
        is_short,
        frequencies[is_valid] + slopes * slope_to_frequency,
        _estimate_phase_noise_variance(phases) * float(_SLOPE_WEIGHTS @ _SLOPE_WEIGHTS) * slope_to_frequency**2,
        phases @ _CURVATURE_WEIGHTS,
        shapes / gains,
        powers[is_valid] / np.abs(gains) ** 2,
    )


def _select_intervals(iq: np.ndarray, active_intervals: np.ndarray) -> np.ndarray:
    """Return the first intervals that the burst's ends do not truncate and that have the prevailing amplitude."""
    intervals = active_intervals[:_MAX_PULSE_COUNT]
    intervals = intervals[(intervals[:, 0] > 0) & (intervals[:, 1] < len(iq))]
    if len(intervals) < MIN_PULSE_COUNT:
        return intervals[:0]
    widths = intervals[:, 1:] - intervals[:, :1]
    amplitudes = np.abs(iq[(intervals[:, :1] + widths * _AMPLITUDE_POSITIONS).astype(int)]).mean(1)
    median = compute_median(amplitudes)
    return intervals[(amplitudes * _MAX_AMPLITUDE_RATIO > median) & (amplitudes < median * _MAX_AMPLITUDE_RATIO)]


def _unwrap_frequencies(frequencies: np.ndarray) -> np.ndarray:
    """Return the aliases of `frequencies` that are nearest to their circular mean."""
    center = np.angle(np.exp(2j * np.pi * frequencies).sum()) / (2 * np.pi)
    return center + wrap_frequency(frequencies - center)


def _estimate_phase_noise_variance(phases: np.ndarray) -> float:
    """Return the variance of one bin's phase, from what is neither smooth nor common to all pulses."""
    residuals = (phases - phases.mean(0)) @ _RESIDUAL_PROJECTION
    return float(compute_median((residuals**2).sum(1))) / (PLATEAU_BIN_COUNT - _PHASE_DEGREE - 1)


@compile_kernel("Tuple((c16[:, ::1], f8[:, ::1]))(c8[::1], f8[::1], f8[::1], f8)")
def _integrate_bins(
    iq: np.ndarray, starts: np.ndarray, frequencies: np.ndarray, bin_width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the mean power of the bins from each start, after a shift by minus its frequency.

    A sample on a boundary is divided between both bins. Samples outside `iq` count as 0.
    """
    means = np.zeros((len(starts), _BIN_COUNT), np.complex128)
    powers = np.zeros((len(starts), _BIN_COUNT))
    for row in range(len(starts)):
        angle = -2 * np.pi * frequencies[row]
        phasor_step = complex(np.cos(angle), np.sin(angle))
        phasor = 1 + 0j
        position = starts[row]
        n = int(np.floor(position))
        for column in range(_BIN_COUNT):
            bin_stop = starts[row] + (column + 1) * bin_width
            while position < bin_stop:
                stop = min(n + 1.0, bin_stop)
                if 0 <= n < len(iq):
                    sample = iq[n] * phasor
                    weight = (stop - position) / bin_width
                    means[row, column] += weight * sample
                    powers[row, column] += weight * (sample.real**2 + sample.imag**2)
                position = stop
                if position >= n + 1:
                    n += 1
                    phasor *= phasor_step
    return means, powers
