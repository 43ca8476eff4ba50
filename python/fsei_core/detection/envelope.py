"""The power of a channel over time, and its level while the signal is on."""

import numpy as np

from ..jit import compile_kernel


@compile_kernel("f8[::1](c8[::1])")
def compute_power(iq: np.ndarray) -> np.ndarray:
    power = np.empty(len(iq))
    for n in range(len(iq)):
        power[n] = np.float64(iq[n].real) ** 2 + np.float64(iq[n].imag) ** 2
    return power


@compile_kernel("f8(f8[::1])")
def estimate_on_power(power: np.ndarray) -> float:
    """Return the power-weighted mean of `power`, on which the intervals without a signal have little effect."""
    total = 0.0
    weighted_total = 0.0
    for n in range(len(power)):
        total += power[n]
        weighted_total += power[n] ** 2
    return weighted_total / total if total else 0.0


@compile_kernel("f8[::1](f8[::1], i8)")
def compute_moving_average(values: np.ndarray, length: int) -> np.ndarray:
    """Return the centered mean over `length` values, with zeros beyond both ends."""
    sums = np.zeros(len(values) + 1)
    total = 0.0
    for n in range(len(values)):
        total += values[n]
        sums[n + 1] = total
    means = np.empty(len(values))
    for n in range(len(values)):
        start = n - length // 2
        means[n] = (sums[min(start + length, len(values))] - sums[max(start, 0)]) / length
    return means
