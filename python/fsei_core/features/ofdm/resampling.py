"""Resampling by a rational ratio, for use inside kernels."""

import numpy as np

from ...jit import compile_kernel

_ZERO_CROSSING_COUNT = 10  # Of the sinc, on each side.
_KAISER_BETA = 5.0


def design_resampling_taps(interpolation: int, decimation: int) -> np.ndarray:
    """Return the float32 taps of the anti-aliasing filter, at `interpolation` times the input rate."""
    factor = max(interpolation, decimation)
    times = np.arange(-_ZERO_CROSSING_COUNT * factor, _ZERO_CROSSING_COUNT * factor + 1) / factor
    taps = np.sinc(times) * np.kaiser(len(times), _KAISER_BETA)
    return (taps * interpolation / taps.sum()).astype(np.float32)


@compile_kernel()
def resample_signal(iq: np.ndarray, taps: np.ndarray, interpolation: int, decimation: int) -> np.ndarray:
    """Return `iq` at `interpolation / decimation` times its sample rate, with zero delay."""
    output = np.empty((len(iq) * interpolation + decimation - 1) // decimation, np.complex64)
    for output_index in range(len(output)):
        first_tap_index = output_index * decimation + len(taps) // 2  # The tap that meets the first input sample.
        start = max((first_tap_index - len(taps)) // interpolation + 1, 0)
        stop = min(first_tap_index // interpolation + 1, len(iq))
        real = np.float32(0)
        imag = np.float32(0)
        for n in range(start, stop):
            tap = taps[first_tap_index - n * interpolation]
            real += tap * iq[n].real
            imag += tap * iq[n].imag
        output[output_index] = complex(real, imag)
    return output
