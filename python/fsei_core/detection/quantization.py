"""Estimation of the converter's step size, where the noise is too weak to exceed one step regularly."""

import numpy as np

from ..jit import compile_kernel

_PROBE_STRIDE = 61
_MIN_REPEATED_FRACTION = 0.125
_NOISE_POWER_PER_SQUARED_STEP = 1 / 6  # 1/12 each for I and Q.


@compile_kernel()
def _has_repeated_samples(iq: np.ndarray) -> bool:
    """Return whether many samples of a sparse subset equal their successor."""
    repeated_count = 0
    for n in range(0, len(iq) - 1, _PROBE_STRIDE):
        if iq[n] == iq[n + 1]:
            repeated_count += 1
    return repeated_count * _PROBE_STRIDE > _MIN_REPEATED_FRACTION * len(iq)


@compile_kernel()
def _find_min_impulse(values: np.ndarray) -> float:
    """Return the smallest deviation of one value from two equal values on each side; infinity if there is none."""
    min_deviation = np.inf
    for n in range(2, len(values) - 2):
        level = values[n - 1]
        if values[n] != level and values[n - 2] == level and values[n + 1] == level and values[n + 2] == level:
            min_deviation = min(min_deviation, abs(values[n] - level))
    return min_deviation


@compile_kernel("f8[::1](c8[::1], i8)")
def estimate_quantization_noise(iq: np.ndarray, epoch_length: int) -> np.ndarray:
    """Return the quantization noise power of each `epoch_length` samples; 0 where the step size is not evident."""
    powers = np.zeros((len(iq) + epoch_length - 1) // epoch_length)
    for epoch in range(len(powers)):
        epoch_iq = iq[epoch * epoch_length : (epoch + 1) * epoch_length]
        if _has_repeated_samples(epoch_iq):
            step_size = min(_find_min_impulse(epoch_iq.real), _find_min_impulse(epoch_iq.imag))
            if step_size < np.inf:
                powers[epoch] = _NOISE_POWER_PER_SQUARED_STEP * step_size**2
    return powers
