"""Blind estimation of the symbol rate of a linear modulation, at any oversampling."""

import numpy as np
import scipy.fft

from ..base import PreprocessedBurst

_MIN_SAMPLE_COUNT = 128
_MAX_SAMPLE_COUNT = 2**18
_BLOCK_LENGTH = 16  # Bins that are averaged to find the band.
_MIN_BANDWIDTH = 3 * _BLOCK_LENGTH  # Bins. A packet's bandwidth is about one bin per symbol.
# The in-band level is the one above which this fraction of the power lies, so that a DC offset does not set it.
_LEVEL_POWER_FRACTION = 0.4
_BAND_EDGE_LEVEL = 0.2  # Relative to the in-band level.
_SEARCH_RANGE = (0.6, 1.4)  # Relative to the bandwidth.
_OVERSAMPLING = 4  # Of the decimated signal, relative to the bandwidth.
_ZERO_PADDING = 8
# The background of a line is the mean of the bins on both sides, between these two distances.
_GUARD_BINS = 2
_BACKGROUND_BINS = 24
_MIN_PROMINENCE = 8.0


def estimate_symbol_rate(burst: PreprocessedBurst) -> float:
    """Return the frequency of the line in the spectrum of the power, in cycles per sample, or 0 if there is none."""
    iq = burst.iq[int(burst.active_intervals[0, 0]) : int(burst.active_intervals[-1, 1])][:_MAX_SAMPLE_COUNT]
    if len(iq) < _MIN_SAMPLE_COUNT or not iq.any():
        return 0.0
    spectrum = scipy.fft.fft(iq.astype(complex), scipy.fft.next_fast_len(len(iq)))
    center_bin, bandwidth = _find_band(np.abs(spectrum) ** 2)
    if bandwidth < _MIN_BANDWIDTH:
        return 0.0
    # The inverse transform of the band alone decimates, and keeps the noise outside it from being squared.
    half_width = min(bandwidth, len(spectrum) // 2)
    band_spectrum = spectrum.take(np.arange(center_bin - half_width, center_bin + half_width), mode="wrap")
    decimated = scipy.fft.ifft(band_spectrum, scipy.fft.next_fast_len(_OVERSAMPLING * bandwidth))
    power = np.abs(decimated[: len(decimated) * len(iq) // len(spectrum)]) ** 2
    periodogram = np.abs(scipy.fft.rfft(power - power.mean(), _ZERO_PADDING * len(decimated))) ** 2

    prominences = _compute_prominences(periodogram)
    first_index, last_index = (int(limit * bandwidth * _ZERO_PADDING) for limit in _SEARCH_RANGE)
    peak_index = first_index + int(np.argmax(prominences[first_index:last_index]))
    if prominences[peak_index] < _MIN_PROMINENCE:
        return 0.0
    return peak_index / (_ZERO_PADDING * len(spectrum))


def _find_band(periodogram: np.ndarray) -> tuple[int, int]:
    """Return the center and the width of the occupied band, in bins."""
    block_count = len(periodogram) // _BLOCK_LENGTH
    levels = periodogram[: block_count * _BLOCK_LENGTH].reshape(block_count, _BLOCK_LENGTH).mean(axis=1)
    descending_levels = np.sort(levels)[::-1]
    level_index = np.searchsorted(np.cumsum(descending_levels), _LEVEL_POWER_FRACTION * levels.sum())
    occupied_blocks = np.flatnonzero(levels >= _BAND_EDGE_LEVEL * descending_levels[level_index])
    # The mean is circular, because the band can wrap around the Nyquist frequency.
    phasors = np.exp(2j * np.pi * (occupied_blocks + 0.5) * _BLOCK_LENGTH / len(periodogram))
    center_bin = round(float(np.angle(phasors.sum())) / (2 * np.pi) * len(periodogram))
    return center_bin, len(occupied_blocks) * _BLOCK_LENGTH


def _compute_prominences(periodogram: np.ndarray) -> np.ndarray:
    """Return each value of the zero-padded `periodogram` divided by its background."""
    distances = np.abs(np.arange(-_BACKGROUND_BINS * _ZERO_PADDING, _BACKGROUND_BINS * _ZERO_PADDING + 1))
    weights = np.where(distances >= _GUARD_BINS * _ZERO_PADDING, 1.0, 0.0)
    background = np.convolve(periodogram, weights / weights.sum(), "same")
    return periodogram / (background + np.finfo(float).tiny)
