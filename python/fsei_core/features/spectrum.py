"""Periodograms and their peaks, for kernels, which cannot call `scipy.fft`. Frequencies are in cycles per sample."""

import math

import numpy as np

from ..jit import compile_kernel
from .planar import compute_phasor

_ZERO_PADDING_FACTOR = 2
_FAST_RADICES = (2, 3, 5, 7, 11)


@compile_kernel()
def compute_periodogram(values: np.ndarray) -> np.ndarray:
    """Return the squared magnitude of the DFT of complex64 `values`, zero-padded to at least twice their length."""
    size = 2
    while size < _ZERO_PADDING_FACTOR * len(values):
        size *= 2
    source = np.zeros(size, np.complex64)
    target = np.zeros(size, np.complex64)
    for n in range(len(values)):
        source[n] = values[n]
    twiddle_factors = np.empty(size // 2, np.complex64)
    for k in range(size // 2):
        twiddle_factors[k] = compute_phasor(-k / size)
    # Stockham's radix-2 FFT. Its indices are unsigned, which spares the test for wraparound.
    stride = 1
    while stride < size:
        for start in range(0, size // 2, stride):
            twiddle_factor = twiddle_factors[start]
            for k in range(start, start + stride):
                first = source[np.uint64(k)]
                second = source[np.uint64(k + size // 2)]
                target[np.uint64(start + k)] = first + second
                target[np.uint64(start + k + stride)] = (first - second) * twiddle_factor
        source, target = target, source
        stride *= 2
    periodogram = np.empty(size)
    for k in range(size):
        periodogram[k] = source[k].real * source[k].real + source[k].imag * source[k].imag
    return periodogram


@compile_kernel()
def find_peak_index(values: np.ndarray) -> int:
    """Return the index of the largest magnitude among real or complex `values`."""
    peak_index = 0
    peak_power = 0.0
    for index in range(len(values)):
        power = values[index].real * values[index].real + values[index].imag * values[index].imag
        if power > peak_power:
            peak_index = index
            peak_power = power
    return peak_index


@compile_kernel()
def _find_fast_length(min_length: int) -> int:
    """Return `scipy.fft.next_fast_len(min_length)`, which gives a kernel the frequency bins that SciPy would use."""
    length = max(min_length, 1)
    while True:
        remainder = length
        for radix in _FAST_RADICES:
            while remainder % radix == 0:
                remainder //= radix
        if remainder == 1:
            return length
        length += 1


@compile_kernel()
def find_line_between(values: np.ndarray, low: float, high: float) -> float:
    """Return the frequency of the strongest line of complex64 `values` between `low` and `high`, a few bins apart."""
    size = _find_fast_length(_ZERO_PADDING_FACTOR * len(values))
    first_bin = math.floor(low * size) - 1
    magnitudes = np.empty(math.ceil(high * size) + 2 - first_bin)
    for index in range(len(magnitudes)):
        frequency = (first_bin + index) / size
        total = np.complex64(0)
        for n in range(len(values)):
            total += values[n] * compute_phasor(-frequency * np.int32(n))
        magnitudes[index] = abs(total)
    peak_index = 1 + find_peak_index(magnitudes[1:-1])
    left = magnitudes[peak_index - 1]
    right = magnitudes[peak_index + 1]
    curvature = left - 2 * magnitudes[peak_index] + right
    offset = min(max((left - right) / (2 * curvature), -0.5), 0.5) if curvature < 0 else 0.0
    return (first_bin + peak_index + offset) / size


@compile_kernel()
def find_strongest_line(values: np.ndarray) -> float:
    """Return the frequency of the strongest line of complex64 `values`, from -0.5 to 0.5."""
    periodogram = compute_periodogram(values)
    peak_bin = find_peak_index(periodogram)
    frequency = find_line_between(values, (peak_bin - 1) / len(periodogram), (peak_bin + 1) / len(periodogram))
    return frequency - np.rint(frequency)
