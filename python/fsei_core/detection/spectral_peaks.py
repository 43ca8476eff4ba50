"""The prominent peaks of a burst's mean power spectrum. Frequencies are in cycles per sample."""

import math
from functools import cache

import numpy as np
import scipy.fft

from ..dsp.filters import Band
from ..jit import compile_kernel

MIN_FFT_SIZE = 64
MIN_FRAME_COUNT = 8
_MAX_FFT_SIZE = 1024
# A finer resolution would only resolve the line spectrum of a pulse train or a preamble.
_MIN_BIN_WIDTH_HZ = 3000
# A long burst is subsampled to this many frames, but to no fewer than one frame in `_MAX_HOP_FRAMES`.
_TARGET_FRAME_COUNT = 32
_MAX_HOP_FRAMES = 4
_MIN_PROMINENCE = 10 ** (8 / 10)
_DYNAMIC_RANGE = 10 ** (35 / 10)
_NOISE_MARGIN = 3  # Noise bins stay below this multiple of the weakest bin.
_EDGE_QUANTILES = (0.01, 0.99)


def choose_fft_size(sample_count: int, sample_rate: float) -> int:
    """Return the power of two that resolves the signals in a burst of `sample_count` samples."""
    limit = min(sample_count / (2 * MIN_FRAME_COUNT), sample_rate / _MIN_BIN_WIDTH_HZ, _MAX_FFT_SIZE)
    return 2 ** int(math.log2(max(limit, MIN_FFT_SIZE)))


def estimate_power_spectrum(iq: np.ndarray, fft_size: int) -> np.ndarray:
    """Return the smoothed Welch spectrum in FFT order, scaled so that its mean is the power of `iq`."""
    if len(iq) < fft_size:
        iq = np.pad(iq, (0, fft_size - len(iq)))
    hop = min(max(len(iq) // _TARGET_FRAME_COUNT, fft_size // 2), _MAX_HOP_FRAMES * fft_size)
    frames = _extract_frames(np.require(iq, np.complex64, ("C", "W")), _design_window(fft_size), hop)
    return _average_spectra(scipy.fft.fft(frames, overwrite_x=True))


def find_peak_bands(spectrum: np.ndarray) -> list[Band]:
    """Return the band of each prominent peak, in ascending order.

    The frequencies start at the spectrum's minimum and may exceed ½, so that no band is divided at the Nyquist limit.
    """
    first_bin = int(spectrum.argmin())
    bin_ranges = _find_peak_bins(np.concatenate((spectrum[first_bin:], spectrum[: first_bin + 1])))
    return [(low, high) for low, high in ((bin_ranges + first_bin - 0.5) / len(spectrum)).tolist()]


def estimate_occupied_band(iq: np.ndarray, sample_rate: float) -> Band:
    """Return the band in Hz that holds 98% of the power above the noise, or the full band if nothing stands out."""
    spectrum = scipy.fft.fftshift(estimate_power_spectrum(iq, choose_fft_size(len(iq), sample_rate)))
    cumulative_power = np.cumsum(np.maximum(spectrum - _NOISE_MARGIN * spectrum.min(), 0))
    if not cumulative_power[-1] > 0:
        return -sample_rate / 2, sample_rate / 2
    low, high = np.searchsorted(cumulative_power / cumulative_power[-1], _EDGE_QUANTILES) - len(spectrum) // 2
    bin_width = sample_rate / len(spectrum)
    return float((low - 0.5) * bin_width), float((high + 0.5) * bin_width)


@cache
def _design_window(length: int) -> np.ndarray:
    """Return a window of unit energy, with each value repeated for I and Q."""
    window = np.blackman(length)
    return np.repeat(window / np.linalg.norm(window), 2).astype(np.float32)


@compile_kernel("c8[:, ::1](c8[::1], f4[::1], i8)")
def _extract_frames(iq: np.ndarray, window: np.ndarray, hop: int) -> np.ndarray:
    """Return a row for every `hop` samples, multiplied by the interleaved `window`."""
    frame_length = len(window) // 2
    frames = np.empty(((len(iq) - frame_length) // hop + 1, frame_length), np.complex64)
    for row in range(len(frames)):
        source = iq[row * hop :].view(np.float32)
        destination = frames[row].view(np.float32)
        for n in range(len(window)):
            destination[n] = source[n] * window[n]
    return frames


@compile_kernel("f8[::1](c8[:, ::1])")
def _average_spectra(spectra: np.ndarray) -> np.ndarray:
    """Return the mean power of the rows, smoothed circularly over three bins."""
    frame_count, bin_count = spectra.shape
    power = np.zeros(bin_count)
    for row in range(frame_count):
        for n in range(bin_count):
            power[n] += np.float64(spectra[row, n].real) ** 2 + np.float64(spectra[row, n].imag) ** 2
    smoothed = np.empty(bin_count)
    for n in range(bin_count):
        smoothed[n] = (power[n - 1] + 2 * power[n] + power[n + 1 - bin_count]) / (4 * frame_count)
    return smoothed


@compile_kernel("i8[:, ::1](f8[::1])")
def _find_peak_bins(spectrum: np.ndarray) -> np.ndarray:
    """Return (start, stop) for each peak that falls by `_MIN_PROMINENCE` on both sides before any higher bin."""
    bin_ranges = np.empty((len(spectrum), 2), np.int64)
    peak_count = 0
    min_peak_power = spectrum.max() / _DYNAMIC_RANGE
    for peak in range(1, len(spectrum) - 1):
        edge_power = spectrum[peak] / _MIN_PROMINENCE
        if spectrum[peak] <= min_peak_power or edge_power < spectrum[0]:
            continue
        below = peak - 1
        while below > 0 and edge_power < spectrum[below] < spectrum[peak]:
            below -= 1
        above = peak + 1
        while above < len(spectrum) - 1 and edge_power < spectrum[above] <= spectrum[peak]:
            above += 1
        if spectrum[below] <= edge_power and spectrum[above] <= edge_power:
            bin_ranges[peak_count, 0] = below + 1
            bin_ranges[peak_count, 1] = above
            peak_count += 1
    return bin_ranges[:peak_count]
