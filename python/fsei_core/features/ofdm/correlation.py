"""Autocorrelations and spectra, which locate a burst's repetitions and band without knowledge of its protocol."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft

from ...jit import compile_kernel

MIN_ENERGY = 1e-9

# The spectrum is clipped at this fraction of its in-band level, so that the channel does not move the band's center.
_SPECTRUM_CLIP_FRACTION = 0.25


@compile_kernel("c16[::1](c8[::1], i8, i8)")
def compute_coherence(iq: np.ndarray, lag: int, window_length: int) -> np.ndarray:
    """Return the normalized correlation of each window of `iq` with the one `lag` samples later, by start index."""
    coherence = np.empty(max(len(iq) - lag - window_length + 1, 0), np.complex128)
    product_sum = np.complex128(0)
    energy = np.float64(0)
    for n in range(len(iq) - lag):
        early = np.complex128(iq[n])
        late = np.complex128(iq[n + lag])
        product_sum += late * early.conjugate()
        energy += early.real**2 + early.imag**2 + late.real**2 + late.imag**2
        start = n - window_length + 1
        if start >= 0:
            coherence[start] = product_sum * (2 / max(float(energy), MIN_ENERGY))
            early = np.complex128(iq[start])
            late = np.complex128(iq[start + lag])
            product_sum -= late * early.conjugate()
            energy -= early.real**2 + early.imag**2 + late.real**2 + late.imag**2
    return coherence


@compile_kernel("f8(c8[::1])")
def compute_energy(iq: np.ndarray) -> float:
    """Return the sum of squared magnitudes, at least MIN_ENERGY."""
    energy = 0.0
    for n in range(len(iq)):
        energy += iq[n].real * iq[n].real + iq[n].imag * iq[n].imag
    return max(energy, MIN_ENERGY)


@compile_kernel("f8(c8[::1], i8)")
def compute_correlation_magnitude(iq: np.ndarray, lag: int) -> float:
    """Return the magnitude of the autocorrelation coefficient at `lag`, which is at least 1."""
    late = iq[lag:]
    product_sum = 0j
    for n in range(len(late)):
        product_sum += late[n] * iq[n].conjugate()
    return abs(product_sum) / compute_energy(late)


def find_repetition_lag(segments: Sequence[np.ndarray], min_lag: int, max_lag: int) -> int:
    """Return the lag from `min_lag` to `max_lag` at which the autocorrelation of `segments` is largest."""
    total = np.zeros(max_lag + 1)
    for segment in segments:
        spectrum = fft.fft(segment, fft.next_fast_len(len(segment) + max_lag))
        total += np.abs(fft.ifft(np.abs(spectrum) ** 2)[: max_lag + 1]) / compute_energy(segment)
    return min_lag + int(total[min_lag:].argmax())


def estimate_band(segments: Sequence[np.ndarray], bin_count: int) -> tuple[float, float]:
    """Return the center and the equivalent width of the band that `segments` occupy, in cycles per sample."""
    spectrum = np.full(bin_count, MIN_ENERGY)
    for segment in segments:
        frames = np.pad(segment, (0, -len(segment) % bin_count)).reshape(-1, bin_count)
        spectrum += np.sum(np.abs(fft.fft(frames * np.hanning(bin_count))) ** 2, axis=0) / compute_energy(segment)
    in_band_level = np.sum(spectrum**2) / spectrum.sum()
    clipped_spectrum = np.minimum(spectrum, _SPECTRUM_CLIP_FRACTION * in_band_level)
    # White noise cancels in a circular mean.
    center = convert_to_frequency(clipped_spectrum @ np.exp(2j * np.pi * fft.fftfreq(bin_count)), 1)
    return center, float(spectrum.mean() / in_band_level)


@compile_kernel("f8(c16, i8)")
def convert_to_frequency(correlation: complex, lag: int) -> float:
    """Return the frequency within ±0.5 / `lag` cycles per sample that gives `correlation` its angle."""
    return math.atan2(correlation.imag, correlation.real) / (2 * np.pi * lag)
