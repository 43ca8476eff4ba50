"""Kernels for planar signals: float32 arrays with a row of real parts and a row of imaginary parts.

Loops over them vectorize, unlike those over complex arrays. These functions are for other kernels to call.
"""

import math

import numpy as np

from ..jit import compile_kernel

_VECTOR_LOOP_LENGTH = 32  # The samples that one pass of an unrolled vector loop takes.
_LAGS_PER_PASS = 4  # Each load of the template then serves several products.
# Taylor coefficients in x², the highest order first. They reach single precision from -π/2 to π/2.
_SINE_COEFFICIENTS = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(6, -1, -1)], np.float32)
_COSINE_COEFFICIENTS = np.array([(-1) ** k / math.factorial(2 * k) for k in range(6, -1, -1)], np.float32)


@compile_kernel()
def get_padded_length(sample_count: int) -> int:
    """Round `sample_count` up to a length that leaves vector loops no scalar remainder."""
    return sample_count + -sample_count % _VECTOR_LOOP_LENGTH


@compile_kernel()
def get_sample(signal: np.ndarray, index: int) -> complex:
    return complex(signal[0, index], signal[1, index])


@compile_kernel()
def set_sample(signal: np.ndarray, index: int, value: complex) -> None:
    signal[0, index] = value.real
    signal[1, index] = value.imag


@compile_kernel()
def convert_to_planar(iq: np.ndarray, start: int, length: int) -> np.ndarray:
    """Return `length` samples of `iq` from index `start`, with zeros where that range exceeds `iq`."""
    signal = np.zeros((2, length), np.float32)
    for n in range(max(-start, 0), min(length, len(iq) - start)):
        set_sample(signal, n, iq[start + n])
    return signal


@compile_kernel()
def compute_phasor(cycles: float) -> complex:
    """Return exp(2πj `cycles`) in single precision. Unlike a call of the math library, this vectorizes."""
    half_angle = np.float32(np.pi) * np.float32(cycles - np.rint(cycles))
    square = half_angle * half_angle
    sine = np.float32(0)
    cosine = np.float32(0)
    for k in range(len(_SINE_COEFFICIENTS)):
        sine = sine * square + _SINE_COEFFICIENTS[k]
        cosine = cosine * square + _COSINE_COEFFICIENTS[k]
    half_phasor = complex(cosine, sine * half_angle)
    return half_phasor * half_phasor


@compile_kernel()
def compute_inner_product(signal: np.ndarray, template: np.ndarray) -> complex:
    """Return Σ signal[n]·template*[n]."""
    total = np.complex64(0)
    for n in range(template.shape[1]):
        total += get_sample(signal, n) * get_sample(template, n).conjugate()
    return complex(total.real, total.imag)


@compile_kernel()
def correlate_signals(signal: np.ndarray, template: np.ndarray, output: np.ndarray) -> None:
    """Set each `output[lag]` to Σ signal[n + lag]·template*[n]. `signal` must be long enough for every lag."""
    last_lag = len(output) - 1
    for first_lag in range(0, len(output), _LAGS_PER_PASS):
        # An unsigned index needs no test for wraparound, which would prevent vectorization.
        lag0 = np.uint64(first_lag)
        lag1 = np.uint64(min(first_lag + 1, last_lag))
        lag2 = np.uint64(min(first_lag + 2, last_lag))
        lag3 = np.uint64(min(first_lag + 3, last_lag))
        sum0 = np.complex64(0)
        sum1 = np.complex64(0)
        sum2 = np.complex64(0)
        sum3 = np.complex64(0)
        for n in range(template.shape[1]):
            factor = get_sample(template, n).conjugate()
            sum0 += get_sample(signal, np.uint64(n) + lag0) * factor
            sum1 += get_sample(signal, np.uint64(n) + lag1) * factor
            sum2 += get_sample(signal, np.uint64(n) + lag2) * factor
            sum3 += get_sample(signal, np.uint64(n) + lag3) * factor
        output[lag0] = sum0
        output[lag1] = sum1
        output[lag2] = sum2
        output[lag3] = sum3


@compile_kernel()
def add_filtered_signal(signal: np.ndarray, taps: np.ndarray, output: np.ndarray) -> None:
    """Add Σ taps[lag]·signal[n + lag] to each sample n of `output`. `signal` must be long enough for every lag."""
    for lag in range(len(taps)):
        tap = np.complex64(taps[lag])
        if tap == 0:
            continue
        for n in range(output.shape[1]):
            set_sample(output, n, get_sample(output, n) + tap * get_sample(signal, np.uint64(n + lag)))
