"""Extraction of many bands from one FFT of a burst. Frequencies are in cycles per sample."""

import math

import numpy as np
import scipy.fft

from ..jit import compile_kernel

# The FFT's length and its first stream index are multiples of this, so each divisor is a possible decimation.
_ALIGNMENT = 720
_DECIMATIONS = tuple(factor for factor in range(1, _ALIGNMENT + 1) if _ALIGNMENT % factor == 0)


def choose_decimation(bandwidth: float) -> int:
    """Return the largest decimation of a `Channelizer` at which `bandwidth` does not alias."""
    return max((factor for factor in _DECIMATIONS if factor * bandwidth <= 1), default=1)


class Channelizer:
    """Holds the spectrum of `iq`, whose first sample has the stream index `start`.

    At least `padding_length` zeros separate the two ends of `iq` in the circular convolution.
    """

    def __init__(self, iq: np.ndarray, start: int, padding_length: int) -> None:
        self._start = start % _ALIGNMENT
        self._stop = self._start + len(iq)
        block_count = scipy.fft.next_fast_len(math.ceil((self._stop + padding_length) / _ALIGNMENT), real=True)
        padded = np.zeros(block_count * _ALIGNMENT, np.complex64)
        padded[self._start : self._stop] = iq
        self._spectrum = scipy.fft.fft(padded, norm="forward", overwrite_x=True)

    def round_frequency(self, frequency: float) -> float:
        """Return the frequency of the nearest bin, which a band can be centered on exactly."""
        return round(frequency * len(self._spectrum)) / len(self._spectrum)

    def extract_bands(self, corners: np.ndarray, decimation: int) -> np.ndarray:
        """Return one row of samples per row of `corners`, at the stream indices that are multiples of `decimation`.

        A row of `corners` has the edges of the lower stopband, of the passband and of the upper stopband. The
        frequency midway between the stopbands is shifted to zero. `decimation` is from `choose_decimation`.
        """
        bins = _select_bins(self._spectrum, corners * len(self._spectrum), len(self._spectrum) // decimation)
        samples = scipy.fft.ifft(bins, norm="forward", overwrite_x=True)
        return samples[:, math.ceil(self._start / decimation) : math.ceil(self._stop / decimation)]


@compile_kernel("c8[:, ::1](c8[::1], f8[:, ::1], i8)")
def _select_bins(spectrum: np.ndarray, corner_bins: np.ndarray, output_length: int) -> np.ndarray:
    """Return the filtered bins of each band, in the order of an FFT of `output_length`."""
    output = np.zeros((len(corner_bins), output_length), np.complex64)
    for row in range(len(corner_bins)):
        lower_stop, lower_pass, upper_pass, upper_stop = corner_bins[row]
        center = round((lower_stop + upper_stop) / 2)
        first_offset = max(math.floor(lower_stop) + 1 - center, -(output_length // 2))
        stop_offset = min(math.ceil(upper_stop) - center, (output_length + 1) // 2)
        source_index = (center + first_offset) % len(spectrum)
        for offset in range(first_offset, stop_offset):
            index = center + offset
            ramp = 1.0
            if index < lower_pass:
                ramp = (index - lower_stop) / (lower_pass - lower_stop)
            elif index > upper_pass:
                ramp = (upper_stop - index) / (upper_stop - upper_pass)
            gain = ramp * ramp * (3 - 2 * ramp)  # Its slope is continuous, so the impulse response decays quickly.
            output[row, offset] = spectrum[source_index] * np.float32(gain)
            source_index = source_index + 1 if source_index + 1 < len(spectrum) else 0
    return output
