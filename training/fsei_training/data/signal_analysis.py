"""The band that a set of bursts occupies, and the passband that suits it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.fft

from fsei_core.dsp.filters import Band
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.dsp.windows import compute_window_starts, extract_windows
from fsei_core.features.base import PreprocessedBurst
from fsei_core.sampling import subsample_evenly

_BIN_COUNT = 256
_MAX_BURST_COUNT = 32
_NOISE_QUANTILE = 0.25
_ANALYTIC_POWER_RATIO = 1e-3
# With less than this fraction of the power above the noise, the signal is taken to fill the band.
_MIN_SIGNAL_FRACTION = 0.2
_FULL_BAND = (-0.45, 0.45)
_EDGE_QUANTILES = (0.005, 0.995)
# The passband's margin for drift: in ppm or, where the center frequency is unknown, as a fraction of the sample rate.
_DRIFT_PPM = 60
_DRIFT_FRACTION = 0.1
_MAX_PASSBAND_FRACTION = 0.8


def compute_mean_spectrum(bursts: Sequence[PreprocessedBurst]) -> np.ndarray:
    """Return the mean power spectrum of the bursts' active intervals, from −½ to ½ cycle per sample."""
    total = np.zeros(_BIN_COUNT)
    for burst in subsample_evenly(bursts, _MAX_BURST_COUNT):
        starts = compute_window_starts(burst.active_intervals, _BIN_COUNT, 0)
        windows = extract_windows(burst.iq[None], starts, _BIN_COUNT)[:, 0]
        total += np.mean(np.abs(scipy.fft.fft(windows * np.hanning(_BIN_COUNT))) ** 2, 0)
    return scipy.fft.fftshift(total)


def is_analytic(power: np.ndarray) -> bool:
    """Return whether a spectrum is of real samples, which leave not even noise at negative frequencies."""
    return bool(np.median(power[: len(power) // 2]) < _ANALYTIC_POWER_RATIO * np.median(power[len(power) // 2 :]))


def find_occupied_band(power: np.ndarray) -> Band:
    """Return the band that holds 99% of the power above the noise, in cycles per sample."""
    noise_floor = np.quantile(power[len(power) // 2 :] if is_analytic(power) else power, _NOISE_QUANTILE)
    cumulative_power = np.cumsum(np.maximum(power - 2 * noise_floor, 0))
    if cumulative_power[-1] <= _MIN_SIGNAL_FRACTION * power.sum():
        return _FULL_BAND
    low, high = np.searchsorted(cumulative_power / cumulative_power[-1], _EDGE_QUANTILES)
    return max(float((low - 0.5) / len(power) - 0.5), -0.5), min(float((high + 0.5) / len(power) - 0.5), 0.5)


def fit_passband(front_end: FrontEnd, spectra: Sequence[np.ndarray]) -> FrontEnd:
    """Add the band that the emitters' `spectra` occupy and, unless one was given, a passband with a margin."""
    rate = front_end.sample_rate
    bands = np.array([find_occupied_band(power) for power in spectra]) * rate
    low = float(bands[:, 0].min())
    high = float(bands[:, 1].max())
    center = front_end.center_frequency
    margin = max(float(np.diff(bands).max()) / 4, _DRIFT_PPM * 1e-6 * abs(center) if center else _DRIFT_FRACTION * rate)
    passband = (max(low - margin, -rate / 2), min(high + margin, rate / 2))
    # Real samples keep an amplifier's harmonics, which are part of the fingerprint however weak they are.
    is_wide = passband[1] - passband[0] > _MAX_PASSBAND_FRACTION * rate or is_analytic(np.sum(spectra, 0))
    is_unfiltered = is_wide or front_end.ignore_carrier or front_end.keep_gain
    return replace(front_end, occupied_band=(low, high), band=front_end.band or (None if is_unfiltered else passband))
