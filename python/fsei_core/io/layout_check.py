"""Statistics that show how real values form samples. Each function returns False if the values do not show it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MIN_LENGTH = 16
_MIN_CORRELATION = 0.2
_MAX_STATIONARY_DIFFERENCE = 0.15
_MIN_QUADRATURE_CORRELATION = 0.4
_MAX_ENVELOPE_CORRELATION = -0.5
_PREDICTOR_ORDER = 6
_PREDICTOR_FIT_LENGTH = 64
_MAX_RESIDUAL_FRACTION = 0.5


def is_real_signal(rows: np.ndarray) -> bool:
    """Return whether each row is a real signal rather than interleaved I and Q.

    A real signal has the same statistics at even and odd indices. So has white I/Q, so it must be correlated too.
    """
    if rows.shape[1] < _MIN_LENGTH:
        return False
    even, odd = _split_pairs(rows)
    within_pairs = _correlate(even, odd)
    between_pairs = _correlate(odd[:, :-1], even[:, 1:])
    even_power = np.mean(even**2)
    odd_power = np.mean(odd**2)
    is_stationary = abs(within_pairs - between_pairs) < _MAX_STATIONARY_DIFFERENCE and abs(
        even_power - odd_power
    ) < _MAX_STATIONARY_DIFFERENCE * (even_power + odd_power)
    # Neighbors are uncorrelated at a quarter of the sample rate, where the correlation at lag 2 is negative.
    is_correlated = abs(within_pairs) > _MIN_CORRELATION or _correlate(even[:, :-1], even[:, 1:]) < -_MIN_CORRELATION
    return bool(is_stationary and is_correlated)


def is_in_quadrature(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the rows of `first` and `second` are I and Q: their phasor rotates, or has a constant length."""
    if first.shape[1] < _MIN_LENGTH:
        return False
    first = _subtract_row_means(first)
    second = _subtract_row_means(second)
    if abs(_correlate(first, second)) > _MIN_CORRELATION:
        return False
    rotation = (_correlate(first[:, :-1], second[:, 1:]) - _correlate(second[:, :-1], first[:, 1:])) / 2
    envelope_correlation = _correlate(_subtract_row_means(first**2), _subtract_row_means(second**2))
    return abs(rotation) > _MIN_QUADRATURE_CORRELATION or envelope_correlation < _MAX_ENVELOPE_CORRELATION


def is_continuous_at_midpoint(rows: np.ndarray) -> bool:
    """Return whether the first half of each row predicts the value after it, which I does not do for Q."""
    midpoint = rows.shape[1] // 2
    if midpoint < _MIN_LENGTH:
        return False
    values = _subtract_row_means(rows[:, max(midpoint - _PREDICTOR_FIT_LENGTH, 0) : midpoint + _PREDICTOR_ORDER])
    windows = sliding_window_view(values, _PREDICTOR_ORDER + 1, axis=1)
    fit_windows = windows[:, :-_PREDICTOR_ORDER].reshape(-1, _PREDICTOR_ORDER + 1)
    coefficients = np.linalg.lstsq(fit_windows[:, :-1], fit_windows[:, -1], rcond=None)[0]
    midpoint_windows = windows[:, -_PREDICTOR_ORDER]
    residuals = midpoint_windows[:, -1] - midpoint_windows[:, :-1] @ coefficients
    return bool(np.mean(residuals**2) < _MAX_RESIDUAL_FRACTION * np.mean(windows[:, -1] ** 2))


def measure_row_coherence(rows: np.ndarray) -> float:
    """Return the mean magnitude, from 0 to 1, of the correlation between neighbors in each real or complex row."""
    rows = np.nan_to_num(rows.astype(complex), posinf=0, neginf=0)
    power = float(np.sum(np.abs(rows) ** 2))
    return float(np.sum(np.abs(np.sum(rows[:, 1:] * rows[:, :-1].conj(), axis=1))) / power) if power else 0.0


def _split_pairs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    length = rows.shape[1] // 2 * 2
    return _subtract_row_means(rows[:, 0:length:2]), _subtract_row_means(rows[:, 1:length:2])


def _subtract_row_means(rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        rows = np.nan_to_num(rows.astype(float), posinf=0, neginf=0)
    return rows - rows.mean(axis=1, keepdims=True)


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    norm = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.sum(first * second) / norm) if norm else 0.0
