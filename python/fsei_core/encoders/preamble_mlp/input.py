"""The input transform of the preamble MLP: the carrier, the spectral lines, and each period's deviation from the mean.

docs/research.md gives the formulas, which an exported encoder's users reimplement.
"""

import numpy as np

STEPS_PER_PERIOD = 4
MIN_REPEAT_COUNT = 4
_POWER_FLOOR = 1e-12
_LINE_POWER_FLOOR = 2.5e-5  # Relative to the mean period's. A weaker line is noise.
_RESIDUAL_POWER_FLOOR = 1e-4
_GAIN_SCALE = 50  # A gain error of 2% is where the compression starts.
# The lines (a, b, c, d) of the products a b conj(c d). Each has a + b = c + d, so that phase and delay cancel, and
# holds the DC line, whose phase is that of the carrier leakage.
_LINE_QUADRUPLES = ((0, 2, 1, 1), (0, -2, -1, -1), (0, 1, 2, -1), (0, -1, -2, 1), (1, -1, 0, 0))


def count_channels(window_length: int, period: int) -> int:
    return 1 + period + 2 * len(_LINE_QUADRUPLES) + (2 + STEPS_PER_PERIOD) * (window_length // period)


def estimate_phase_increments(windows: np.ndarray, period: int, repeat_count: int) -> np.ndarray:
    """Return the carrier of each of the complex (window, sample), in radians per sample."""
    steady = windows[:, period : (repeat_count - 1) * period]

    def correlate_at_lag(lag: int) -> np.ndarray:
        return (steady[:, lag:] * steady[:, :-lag].conj()).sum(1)

    coarse = np.angle(correlate_at_lag(period)) / period
    long_lag = (repeat_count - 2) // 2 * period
    return coarse + np.angle(correlate_at_lag(long_lag) * np.exp(-1j * long_lag * coarse)) / long_lag


def compute_preamble_channels(windows: np.ndarray, period: int, repeat_count: int) -> np.ndarray:
    """Map complex (window, sample) to float32 (window, 1, channel). The first `repeat_count` periods are the preamble.

    The mean period omits the first, which holds the turn-on, and the last, which a timing error moves past the end.
    """
    increments = estimate_phase_increments(windows, period, repeat_count)[:, None]
    length = windows.shape[1] // period * period
    phase = increments * np.arange(length, dtype=np.float32)
    periods = (windows[:, :length] * (np.cos(phase) - 1j * np.sin(phase))).reshape(len(windows), -1, period)
    mean_period = periods[:, 1 : repeat_count - 1].mean(1, keepdims=True)
    power = np.mean(np.abs(mean_period) ** 2, 2) + _POWER_FLOOR

    lines = np.fft.fft(mean_period[:, 0]) / (period * np.sqrt(power))
    line_powers = np.abs(lines) ** 2 + _LINE_POWER_FLOOR
    phasors = lines / np.sqrt(line_powers)
    a, b, c, d = (phasors[:, indices] for indices in np.transpose(_LINE_QUADRUPLES))
    products = a * b * (c * d).conj()

    gain_errors = np.mean(periods * mean_period.conj(), 2) / power - 1
    step_starts = np.arange(STEPS_PER_PERIOD) * period // STEPS_PER_PERIOD
    step_energies = np.add.reduceat(np.abs(periods - mean_period) ** 2, step_starts, 2)
    residual_powers = (step_energies / np.diff(step_starts, append=period)).reshape(len(windows), -1) / power
    channels = (
        increments * period,
        np.log(line_powers),
        products.real,
        products.imag,
        np.arcsinh(_GAIN_SCALE * gain_errors.real),
        np.arcsinh(_GAIN_SCALE * gain_errors.imag),
        np.log(residual_powers + _RESIDUAL_POWER_FLOOR),
    )
    return np.concatenate(channels, 1, dtype=np.float32)[:, None]
