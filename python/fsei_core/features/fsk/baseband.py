"""Reduces a burst to its own band, at a rate that suits a frequency discriminator."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ...dsp.active_intervals import find_active_intervals
from ...jit import compile_kernel
from ..base import PreprocessedBurst
from ..order_statistics import count_smaller_values, select_by_rank

_MAX_SAMPLES = 2**18
_MIN_SAMPLES = 32
_MARGIN_SAMPLES = 256  # Kept on both sides of the active intervals, for the turn-on ramp.
_PADDING_SAMPLES = 16  # Keeps the circular convolution from wrapping the burst's end into its start.
_MAX_CIRCLE_SAMPLES = 4096
_MIN_DC_EXPLAINED_FRACTION = 0.3  # Of the variance of the power.
_MIN_CIRCLE_VARIANCE_FRACTION = 0.3  # Of the mean power.
_MIN_BINS_PER_CELL = 16
_MAX_CELL_COUNT = 1024
_NOISE_QUANTILE = 0.25
_NOISE_THRESHOLD_FACTOR = 2  # Noise rarely exceeds this multiple of its lower quartile in a cell.
_BAND_POWER_FRACTIONS = (0.015, 0.985)
# The filter's gain is 1 over 1.2 times the occupied band, and 0 outside 2 times.
_PASSBAND_FACTOR = 1.2
_STOPBAND_FACTOR = 2.0
_OVERSAMPLING = 4  # The output rate over the occupied bandwidth.
_MAX_INTERPOLATION = 2


@dataclass(frozen=True, eq=False)
class Baseband:
    """A burst that is centered on its band, filtered and resampled. Times are in its own samples.

    amplitude: the magnitude of each sample.
    phase: the unwrapped phase of each sample, in radians.
    frames: the start and stop time of each interval where the transmitter is on.
    center: the band's center in the input, in cycles per input sample.
    start: the input index of the first sample.
    step: input samples per sample.
    """

    amplitude: np.ndarray
    phase: np.ndarray
    frames: np.ndarray
    center: float
    start: int
    step: float


@compile_kernel()
def _interpolate_sample(values: np.ndarray, time: float) -> float:
    """Return `values` linearly interpolated at `time`, or extrapolated beyond both ends."""
    index = min(max(int(time), 0), len(values) - 2)
    return values[index] + (time - index) * (values[index + 1] - values[index])


@compile_kernel()
def measure_advance(phase: np.ndarray, start: float, stop: float) -> float:
    """Return the change of `phase` between two fractional times."""
    return _interpolate_sample(phase, stop) - _interpolate_sample(phase, start)


def convert_to_baseband(burst: PreprocessedBurst) -> Baseband | None:
    """Return the start of `burst` at baseband, or None if it is too short or has no power."""
    start = max(int(burst.active_intervals[0, 0]) - _MARGIN_SAMPLES, 0)
    stop = min(int(burst.active_intervals[-1, 1]) + _MARGIN_SAMPLES, start + _MAX_SAMPLES)
    iq = burst.iq[start:stop]
    if len(iq) < _MIN_SAMPLES:
        return None
    iq = iq - np.complex64(_estimate_dc_offset(burst.iq, burst.active_intervals))
    input_length = fft.next_fast_len(len(iq) + _PADDING_SAMPLES)
    spectrum = fft.fftshift(fft.fft(iq, input_length, norm="forward"))
    band = _find_occupied_band(spectrum)
    if band is None:
        return None
    center_bin = round((band[0] + band[1]) / 2)
    width = band[1] - band[0]
    output_length = fft.next_fast_len(int(min(_OVERSAMPLING * width, _MAX_INTERPOLATION * input_length)))

    half_count = min(int(_STOPBAND_FACTOR * width), input_length - 1) // 2
    offsets = np.arange(-half_count, half_count + 1)
    relative_widths = np.abs(offsets).astype(np.float32) * np.float32(2 / width)
    gains = np.minimum((_STOPBAND_FACTOR - relative_widths) / (_STOPBAND_FACTOR - _PASSBAND_FACTOR), 1)
    filtered_spectrum = np.zeros(output_length, np.complex64)
    filtered_spectrum[offsets] = spectrum.take(center_bin + offsets, mode="wrap") * gains
    step = input_length / output_length
    samples = fft.ifft(filtered_spectrum, norm="forward")[: int(len(iq) / step)]
    if len(samples) < _MIN_SAMPLES:
        return None

    phase = np.zeros(len(samples))
    np.cumsum(np.angle(samples[1:] * samples[:-1].conj()), dtype=float, out=phase[1:])
    center = (center_bin - input_length // 2) / input_length
    return Baseband(np.abs(samples), phase, find_active_intervals(samples), center, start, step)


@compile_kernel("c16(c8[::1], f8[:, ::1])")
def _estimate_dc_offset(iq: np.ndarray, intervals: np.ndarray) -> complex:
    """Return the center of the circle that the first active samples lie on, or 0 if it is not significant.

    Unlike the mean, it does not depend on the payload or on a tone near zero frequency.
    """
    samples = np.empty(_MAX_CIRCLE_SAMPLES, np.complex128)
    count = 0
    for index in range(len(intervals)):
        for n in range(int(intervals[index, 0]), min(int(intervals[index, 1]), len(iq))):
            if count == _MAX_CIRCLE_SAMPLES:
                break
            samples[count] = iq[n]
            count += 1
    if count < _MIN_SAMPLES:
        return 0j
    mean = 0j
    mean_power = 0.0
    for sample in samples[:count]:
        mean += sample / count
        mean_power += (sample.real**2 + sample.imag**2) / count
    # On a circle around c, |x|² = 2 Re(c* x) + constant, so c follows from a linear regression.
    variance = 0.0
    pseudo_variance = 0j
    covariance = 0j
    power_variance = 0.0
    for sample in samples[:count]:
        centered = sample - mean
        centered_power = sample.real**2 + sample.imag**2 - mean_power
        variance += centered.real**2 + centered.imag**2
        pseudo_variance += centered * centered
        covariance += centered * centered_power
        power_variance += centered_power**2
    determinant = variance**2 - abs(pseudo_variance) ** 2
    if not determinant > 0:
        return 0j
    center = (variance * covariance - pseudo_variance * covariance.conjugate()) / determinant
    explained_variance = 2 * (center.conjugate() * covariance).real
    # A steady tone at zero frequency is a cluster and no circle.
    is_circle = variance > _MIN_CIRCLE_VARIANCE_FRACTION * mean_power * count
    return center if is_circle and explained_variance > _MIN_DC_EXPLAINED_FRACTION * power_variance else 0j


@compile_kernel("(c8[::1],)")
def _find_occupied_band(spectrum: np.ndarray) -> tuple[float, float] | None:
    """Return the first and last bin of the band that holds most of the power above the noise, or None."""
    cell_length = max(_MIN_BINS_PER_CELL, len(spectrum) // _MAX_CELL_COUNT)
    cell_count = len(spectrum) // cell_length
    powers = np.zeros(cell_count)
    for cell in range(cell_count):
        for value in spectrum[cell * cell_length : (cell + 1) * cell_length]:
            powers[cell] += float(value.real) ** 2 + float(value.imag) ** 2
    threshold = _NOISE_THRESHOLD_FACTOR * select_by_rank(powers.copy(), int(_NOISE_QUANTILE * cell_count))
    cumulative_powers = np.empty(cell_count)
    total_power = 0.0
    for cell in range(cell_count):
        total_power += max(powers[cell] - threshold, 0.0)
        cumulative_powers[cell] = total_power
    if not 0 < total_power < np.inf:
        return None
    first_cell = count_smaller_values(cumulative_powers, _BAND_POWER_FRACTIONS[0] * total_power)
    last_cell = count_smaller_values(cumulative_powers, _BAND_POWER_FRACTIONS[1] * total_power)
    return float(first_cell * cell_length), float((last_cell + 1) * cell_length)
