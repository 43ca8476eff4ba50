"""Random channels and receivers for the training windows, so that an encoder cannot identify an emitter by them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from fsei_core.dsp.windows import extract_windows
from fsei_core.model.analyzer import AnalyzedBurst, BurstAnalyzer

from ..data.signal_analysis import compute_mean_spectrum, is_analytic

# The longest delay of a path, in seconds, and the range of the power delay profile's time constant: indoor channels.
MAX_DELAY = 480e-9
_DELAY_SPREAD_RANGE = (10e-9, 150e-9)
_PATH_COUNT = 12
_FILTER_PADDING = 32  # Samples, for the tails of the fractional delays.
FREQUENCY_STD_PPM = 0.5
_IMAGE_STD = 0.01  # Amplitudes, relative to the signal's.
_DC_STD = 0.003
_SNR_RANGE_DB = (15, 40)


@dataclass(frozen=True)
class ChannelAugmentation:
    """Both frequencies are in Hz. They scale the impairments: multipath hardly changes a narrowband signal."""

    sample_rate: float
    carrier_frequency: float
    frequency_std_ppm: float = FREQUENCY_STD_PPM

    def augment_windows(self, windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pass each of the unit-power (window, component, sample) through a channel and a receiver of its own.

        The last component is the residual, and takes the receiver's DC offset and noise.
        """
        window_count, _, length = windows.shape
        received = _normalize_windows(self._apply_multipath(windows, rng))
        frequency_std = self.frequency_std_ppm * 1e-6 * self.carrier_frequency / self.sample_rate
        frequencies = rng.normal(0, frequency_std, (window_count, 1, 1))
        phase = (2 * np.pi * (frequencies * np.arange(length) + rng.random((window_count, 1, 1)))).astype(np.float32)
        received *= np.cos(phase) + 1j * np.sin(phase)
        received += _IMAGE_STD * _draw_complex_normal((window_count, 1, 1), rng) * received.conj()
        noise_std = 10 ** (-rng.uniform(*_SNR_RANGE_DB, (window_count, 1)).astype(np.float32) / 20)
        received[:, -1] += noise_std * _draw_complex_normal((window_count, length), rng)
        received[:, -1] += _DC_STD * _draw_complex_normal((window_count, 1), rng)
        return _normalize_windows(received)

    def _apply_multipath(self, windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Filter each window with Rayleigh-fading paths that have an exponential power delay profile."""
        window_count, _, length = windows.shape
        delays = np.linspace(0, MAX_DELAY, _PATH_COUNT)
        delay_spreads = rng.uniform(*_DELAY_SPREAD_RANGE, (window_count, 1))
        gains = _draw_complex_normal((window_count, _PATH_COUNT), rng) * np.exp(-delays / delay_spreads / 2)
        fft_length = scipy.fft.next_fast_len(
            length + min(round(MAX_DELAY * self.sample_rate), length) + _FILTER_PADDING
        )
        frequencies = scipy.fft.fftfreq(fft_length, 1 / self.sample_rate)
        responses = (gains @ np.exp(-2j * np.pi * np.outer(delays, frequencies))).astype(np.complex64)
        return scipy.fft.ifft(scipy.fft.fft(windows, fft_length) * responses[:, None])[..., :length]


def choose_augmentation(bursts: Sequence[AnalyzedBurst], analyzer: BurstAnalyzer) -> ChannelAugmentation | None:
    """Return the augmentation for `bursts`, or None if they come from real-valued samples.

    These have no I/Q receiver, and their fingerprint is the level of the harmonics, which a channel would randomize.
    """
    if is_analytic(compute_mean_spectrum(bursts)):
        return None
    return ChannelAugmentation(analyzer.front_end.sample_rate, analyzer.carrier_frequency)


def _draw_complex_normal(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return complex64 values with unit variance."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * np.float32(0.5**0.5)


def _normalize_windows(windows: np.ndarray) -> np.ndarray:
    """Restore the power and phase that windows have in inference."""
    window_count, component_count, length = windows.shape
    components = np.ascontiguousarray(windows.transpose(1, 0, 2)).reshape(component_count, -1)
    return extract_windows(components, np.arange(window_count) * length, length)
