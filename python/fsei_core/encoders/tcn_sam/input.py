"""The input transform of TCN-SAM: the ICVMD components, relative to the phase of the signal component.

The result is invariant to the carrier phase. An amplifier's harmonics become constants, which a network can learn
from few bursts.
"""

import numpy as np

from ...jit import compile_kernel
from .. import periodic_input

# The channels vary slowly, so averaging over this many samples reduces noise and computation.
POOL_SIZE = 8

# Channels come in pairs, mostly the real and imaginary part of one quantity. These are each pair's first index.
_ENVELOPE_CHANNEL = 0  # The amplitude, and the variation of the long phase increment.
_SHORT_INCREMENT_CHANNEL = 2  # The phase increment over 1 sample.
_LONG_INCREMENT_CHANNEL = 4  # The phase increment over POOL_SIZE samples.
_DISTORTION_CHANNEL = 6
_THIRD_HARMONIC_CHANNEL = 8
_FIFTH_HARMONIC_CHANNEL = 10
_FIRST_SPECIAL_BAND_CHANNEL = 12
# The leading channels depend only on the signal component.
SIGNAL_CHANNEL_COUNT = _DISTORTION_CHANNEL

# The components are the signal, the distortion, any special bands and the residual, in that order.
_FIRST_SPECIAL_BAND_COMPONENT = 2
_FIXED_COMPONENT_COUNT = 3

_VARIATION_GAIN = 4
_AMPLITUDE_EPSILON = 1e-6
_SUM_EPSILON = 1e-9


@compile_kernel("i8(i8)")
def count_input_channels(component_count: int) -> int:
    return _FIRST_SPECIAL_BAND_CHANNEL + 2 * (component_count - _FIXED_COMPONENT_COUNT)


@compile_kernel()
def _write_pooled_pair(channels: np.ndarray, first_channel: int, values: np.ndarray) -> None:
    """Average-pool the complex `values` into two adjacent columns of `channels`."""
    for t in range(len(channels)):
        total = np.complex64(0)
        for n in range(POOL_SIZE):
            total += values[t * POOL_SIZE + n]
        channels[t, first_channel] = total.real / POOL_SIZE
        channels[t, first_channel + 1] = total.imag / POOL_SIZE


@compile_kernel()
def _compute_lag_product(signal: np.ndarray, reference: np.ndarray, lag: int) -> np.ndarray:
    """Return signal[n] * reference[n - lag], with the first valid value repeated for n < lag."""
    product = np.empty_like(signal)
    product[lag:] = signal[lag:] * reference[:-lag]
    product[:lag] = product[lag]
    return product


def compute_input_channels(windows: np.ndarray, isolate_harmonics: bool = False) -> np.ndarray:
    """Map (window, component, sample) to (window, sample // POOL_SIZE, channel).

    `isolate_harmonics` removes the fundamental from both harmonics' channels, and the third harmonic from the fifth's.
    Pooling only attenuates those stronger terms, and what remains does not average out across phase discontinuities.
    """
    return _compute_pooled_channels(windows, isolate_harmonics)


@compile_kernel("f4[:, :, ::1](c8[:, :, ::1], b1)")
def _compute_pooled_channels(windows: np.ndarray, isolate_harmonics: bool) -> np.ndarray:
    window_count, component_count, length = windows.shape
    channels = np.zeros((window_count, length // POOL_SIZE, count_input_channels(component_count)), np.float32)
    derotator = np.empty(length, np.complex64)
    envelope = np.empty(length, np.complex64)
    for w in range(window_count):
        signal = windows[w, 0]
        distortion = windows[w, 1] + windows[w, -1]
        amplitude = np.sqrt(signal.real**2 + signal.imag**2)
        for n in range(length):
            derotator[n] = np.conj(signal[n]) * (np.float32(1) / (amplitude[n] + np.float32(_AMPLITUDE_EPSILON)))
        long_increments = _compute_lag_product(signal, derotator, POOL_SIZE)
        for n in range(length):
            variation = long_increments[min(n + POOL_SIZE, length - 1)] - long_increments[n]
            envelope[n] = complex(amplitude[n], _VARIATION_GAIN * np.sqrt(variation.real**2 + variation.imag**2))
        harmonics = distortion if isolate_harmonics else signal + distortion
        third_harmonic = harmonics * derotator * derotator * derotator
        remainder = third_harmonic - np.complex64(third_harmonic.mean()) if isolate_harmonics else third_harmonic
        # A receiver phase offset φ rotates the derotated third harmonic by 2φ, and the fifth by 4φ.
        alignment = np.complex64(np.conj(third_harmonic.sum()) / (abs(third_harmonic.sum()) + _SUM_EPSILON))
        aligned_fifth_harmonic = remainder * derotator * derotator * (alignment * alignment)
        _write_pooled_pair(channels[w], _ENVELOPE_CHANNEL, envelope)
        _write_pooled_pair(channels[w], _SHORT_INCREMENT_CHANNEL, _compute_lag_product(signal, derotator, 1))
        _write_pooled_pair(channels[w], _LONG_INCREMENT_CHANNEL, long_increments)
        _write_pooled_pair(channels[w], _DISTORTION_CHANNEL, distortion * derotator)
        _write_pooled_pair(channels[w], _THIRD_HARMONIC_CHANNEL, third_harmonic * alignment)
        _write_pooled_pair(channels[w], _FIFTH_HARMONIC_CHANNEL, aligned_fifth_harmonic)
        for band_index in range(component_count - _FIXED_COMPONENT_COUNT):
            band = windows[w, _FIRST_SPECIAL_BAND_COMPONENT + band_index]
            increments = _compute_lag_product(band, np.conj(band), 1)
            _write_pooled_pair(channels[w], _FIRST_SPECIAL_BAND_CHANNEL + 2 * band_index, increments)
    return channels


def count_periodic_input_channels(component_count: int) -> int:
    special_band_count = component_count - _FIXED_COMPONENT_COUNT
    return SIGNAL_CHANNEL_COUNT + (1 + special_band_count) * periodic_input.CHANNEL_COUNT


def compute_periodic_input_channels(windows: np.ndarray, period: int) -> np.ndarray:
    """Map (window, component, sample) to (window, time, channel) for a preamble with `period` samples.

    The signal component's leading channels are followed by those of the components' sum and of each special band.
    """
    special_bands = windows[:, _FIRST_SPECIAL_BAND_COMPONENT:-1].transpose(1, 0, 2)
    channels = [periodic_input.compute_periodic_channels(windows[:, 0], period)[..., :SIGNAL_CHANNEL_COUNT]]
    channels += [periodic_input.compute_periodic_channels(iq, period) for iq in (windows.sum(1), *special_bands)]
    return np.concatenate(channels, 2)
