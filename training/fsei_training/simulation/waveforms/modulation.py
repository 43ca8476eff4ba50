"""Modulators in continuous time, so that a clock error and a timing offset need no resampling.

Time is in symbols. Symbol k starts at time k, or for linear modulation has its center there.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

_GAUSSIAN_HALF_SPAN_SYMBOLS = 2


def shape_pulses(
    symbols: np.ndarray, time: np.ndarray, evaluate_pulse: Callable[[np.ndarray], np.ndarray], half_span: int
) -> np.ndarray:
    """Return the linear modulation of `symbols`, extended cyclically, with a pulse of ±`half_span` symbols."""
    symbol_indices = time.astype(int)[:, None] + np.arange(-half_span, half_span + 1)
    pulses = evaluate_pulse(time[:, None] - symbol_indices)
    return (symbols[symbol_indices % len(symbols)] * pulses).sum(axis=1)


def get_symbol_indices(time: np.ndarray, symbol_count: int) -> np.ndarray:
    """Return the index of the symbol at each `time`. The last symbol continues beyond the end."""
    return np.minimum(time.astype(int), symbol_count - 1)


def integrate_symbols(symbols: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the integral, from 0 to each `time`, of the step function that holds each symbol for one period."""
    indices = get_symbol_indices(time, len(symbols))
    start_values = np.cumsum(symbols) - symbols
    return start_values[indices] + symbols[indices] * (time - indices)


def modulate_gfsk(levels: np.ndarray, time: np.ndarray, modulation_index: float, bandwidth_time: float) -> np.ndarray:
    """Return continuous-phase FSK of `levels` (±1), filtered by a Gaussian with the product `bandwidth_time`."""
    std = np.sqrt(np.log(2)) / (2 * np.pi * bandwidth_time)
    steps = np.diff(levels, prepend=levels[0], append=levels[-1])
    offsets = np.arange(1 - _GAUSSIAN_HALF_SPAN_SYMBOLS, _GAUSSIAN_HALF_SPAN_SYMBOLS + 1)
    boundaries = np.clip(time.astype(int)[:, None] + offsets, 0, len(levels))
    distances = np.abs(time[:, None] - boundaries) / std
    # The integral of a filtered unit step minus that of the unfiltered step.
    corrections = std * (np.exp(-(distances**2) / 2) / np.sqrt(2 * np.pi) - distances * ndtr(-distances))
    integral = integrate_symbols(levels, time) + (steps[boundaries] * corrections).sum(axis=1)
    return np.exp(1j * np.pi * modulation_index * integral)


def modulate_ook(
    chips: np.ndarray, time: np.ndarray, rise_time: float, fall_time: float, width_error: float = 0.0
) -> np.ndarray:
    """Return trapezoidal pulses for `chips` (0 or 1), whose edges cross half amplitude at the chip boundaries.

    `rise_time` and `fall_time` span the whole edge. `width_error` delays the falling edges. All are in chips.
    """
    steps = np.diff(chips.astype(int), prepend=0, append=0)
    starts = np.flatnonzero(steps > 0)
    stops = np.flatnonzero(steps < 0) + width_error
    corners = np.column_stack(
        (starts - rise_time / 2, starts + rise_time / 2, stops - fall_time / 2, stops + fall_time / 2)
    )
    return np.interp(time, corners.ravel(), np.tile((0, 1, 1, 0), len(starts))).astype(complex)
