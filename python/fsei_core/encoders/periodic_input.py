"""The input for bursts that start with a periodic preamble, invariant to the phase and insensitive to multipath.

A multipath channel changes the shape of one period, but not how one period relates to the next, and it leaves the
preamble's empty spectral lines empty. The lag products thus hold the oscillator's frequency and drift, and the mean
over a period holds the carrier leakage.
"""

import numpy as np

MIN_PERIOD = 8
LAG_MULTIPLES = (1, 2, 4)
MIN_PERIOD_COUNT = 8  # In one window.
STEPS_PER_PERIOD = 4

# The amplitude and, for each lag, the normalized lag product's real and imaginary parts and the DC line's level.
CHANNEL_COUNT = 1 + 3 * len(LAG_MULTIPLES)

# Each channel is weighted by this power of the correlation, which suppresses time steps beyond the preamble.
_COHERENCE_EXPONENT = 4
_POWER_FLOOR = 1e-4  # Above the rounding error of a moving mean in float32.
_DC_FLOOR = 0.005  # Relative to the RMS amplitude. A lower level is noise, which the logarithm would amplify.
# A noise margin has less than this fraction of the power of the samples that follow the turn-on.
_ONSET_POWER_RATIO = 0.25
_ONSET_LENGTH = 64


def find_preamble_start(iq: np.ndarray, active_intervals: np.ndarray) -> int:
    """Return the index of the turn-on, or 0 if `iq` was cut without a noise margin."""
    start = int(active_intervals[0, 0])
    power = np.abs(iq[: start + _ONSET_LENGTH]) ** 2
    # Without a margin, the active intervals follow the modulation's own envelope.
    has_margin = 0 < start < len(power) and power[:start].mean() < _ONSET_POWER_RATIO * power[start:].mean()
    return start if has_margin else 0


def count_time_steps(window_length: int, period: int) -> int:
    return len(_get_step_starts(window_length, period))


def compute_periodic_channels(windows: np.ndarray, period: int) -> np.ndarray:
    """Map complex (window, sample) to float32 (window, time, CHANNEL_COUNT). `period` is in samples.

    The windows have at most unit power, and hold at least MIN_PERIOD_COUNT periods.
    """
    starts = _get_step_starts(windows.shape[1], period)
    amplitude = np.sqrt(_compute_moving_mean(np.abs(windows) ** 2, period) + _POWER_FLOOR)
    channels = [amplitude[:, starts]]
    correlations = []
    weights = []
    for multiple in LAG_MULTIPLES:
        lag = multiple * period
        products = _compute_moving_mean(windows[:, lag:] * windows[:, :-lag].conj(), period)
        correlation = products[:, starts] / (amplitude[:, starts] * amplitude[:, starts + lag])
        weight = np.abs(correlation) ** _COHERENCE_EXPONENT
        correlations.append(correlation)
        weights.append(weight)
        channels += [weight * correlation.real, weight * correlation.imag]

    # A carrier offset would move the occupied lines off the nulls of the mean over a period, so it is removed.
    phase_increment = np.angle((correlations[0] * weights[0] ** 2).sum(1, keepdims=True)) / period
    phase = phase_increment * np.arange(windows.shape[1], dtype=np.float32)
    dc_line = _compute_moving_mean(windows * (np.cos(phase) - 1j * np.sin(phase)), period)
    for multiple, weight in zip(LAG_MULTIPLES, weights, strict=True):
        level = np.abs(_compute_moving_mean(dc_line, multiple * period)[:, starts]) / amplitude[:, starts]
        channels.append(weight * np.log1p(level / _DC_FLOOR))
    return np.stack(channels, 2).astype(np.float32)


def _get_step_starts(window_length: int, period: int) -> np.ndarray:
    return np.arange(0, window_length - (max(LAG_MULTIPLES) + 1) * period + 1, period // STEPS_PER_PERIOD)


def _compute_moving_mean(values: np.ndarray, length: int) -> np.ndarray:
    """Return the mean of every `length` consecutive values of each row."""
    sums = np.cumsum(values, 1)
    means = sums[:, length - 1 :].copy()
    means[:, 1:] -= sums[:, :-length]
    return means / length
