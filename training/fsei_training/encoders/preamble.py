"""Detection of a periodic preamble in wideband bursts, which selects the encoders' periodic input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from fsei_core.encoders.periodic_input import MIN_PERIOD, MIN_PERIOD_COUNT, find_preamble_start
from fsei_core.features.base import PreprocessedBurst
from fsei_core.sampling import subsample_evenly

from ..data.signal_analysis import compute_mean_spectrum, find_occupied_band, is_analytic
from .channel_augmentation import MAX_DELAY

_MAX_BURST_COUNT = 64
_MAX_PERIOD = 256
_TESTED_PERIOD_COUNT = 6
_WINDOW_PERIOD_COUNT = 12
_MIN_CORRELATION = 0.6
_MIN_PROMINENCE = 0.3  # A tone correlates at every lag, and has no peak.
_MULTIPLE_TOLERANCE = 0.9  # The period is the first lag with this fraction of the highest correlation.


class Preamble(NamedTuple):
    """The period, and the length of the window that covers the preamble, both in samples."""

    period: int
    window_length: int


def find_periodic_preamble(bursts: Sequence[PreprocessedBurst], sample_rate: float) -> Preamble | None:
    """Return the bursts' preamble, or None if there is none or the signal is too narrow for multipath to distort."""
    spectrum = compute_mean_spectrum(bursts)
    low, high = find_occupied_band(spectrum)
    is_narrowband = (high - low) * sample_rate < 1 / MAX_DELAY
    if is_narrowband or is_analytic(spectrum):
        return None
    sampled_bursts = subsample_evenly(bursts, _MAX_BURST_COUNT)
    signals = [burst.iq[find_preamble_start(burst.iq, burst.active_intervals) :] for burst in sampled_bursts]
    length = int(np.median([len(iq) for iq in signals]))
    max_period = min(length // MIN_PERIOD_COUNT, _MAX_PERIOD)
    if max_period < MIN_PERIOD:
        return None
    # The lags on both sides of the range give each peak its prominence.
    lags = np.arange(1, max_period + MIN_PERIOD)
    correlations = np.median([_compute_leading_correlations(iq, lags) for iq in signals], 0)
    min_height = max(_MIN_CORRELATION, _MULTIPLE_TOLERANCE * correlations[MIN_PERIOD - 1 :].max())
    peak_indices, _ = find_peaks(correlations, min_height, prominence=_MIN_PROMINENCE)
    for period in lags[peak_indices].tolist():
        if MIN_PERIOD <= period <= max_period:
            return Preamble(period, min(_WINDOW_PERIOD_COUNT * period, length))
    return None


def _compute_leading_correlations(iq: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return, for each lag, the magnitude of the correlation coefficient over the first few multiples of that lag."""
    correlations = np.zeros(len(lags))
    for index, lag in enumerate(lags):
        leading = iq[: _TESTED_PERIOD_COUNT * max(lag, MIN_PERIOD)]
        norm = np.linalg.norm(leading[lag:]) * np.linalg.norm(leading[:-lag])
        if norm:
            correlations[index] = abs(np.vdot(leading[:-lag], leading[lag:])) / norm
    return correlations
