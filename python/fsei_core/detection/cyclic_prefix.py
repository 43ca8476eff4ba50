"""Recognition of OFDM, which has the amplitude distribution of noise, by its cyclic prefix."""

import numpy as np
from scipy import fft

MAX_TEST_SAMPLES = 2**15
_MIN_SYMBOL_LENGTH = 32
_MIN_SYMBOL_COUNT = 4
# The magnitude of noise's autocorrelation exceeds this multiple of its median at about one lag in 10¹⁰.
_MIN_PEAK_TO_MEDIAN_RATIO = 6
_MIN_PEAK_CORRELATION = 0.02
_MAX_SECOND_PEAK_RATIO = 0.5
_LAG_TO_PEAK_WIDTH_RATIO = 16
_MAX_KURTOSIS = 2.5  # OFDM has 2. Impulsive noise has more, and any two impulses correlate.


def has_cyclic_prefix(iq: np.ndarray) -> bool:
    """Return whether the autocorrelation of the zero-mean samples `iq` has one isolated peak at a long lag."""
    max_lag = len(iq) // _MIN_SYMBOL_COUNT
    if max_lag <= _MIN_SYMBOL_LENGTH or not iq.any():
        return False
    iq = iq / np.abs(iq).max()
    powers = iq.real**2 + iq.imag**2
    if np.count_nonzero(powers) * np.sum(powers**2) > _MAX_KURTOSIS * powers.sum() ** 2:
        return False
    spectrum = fft.fft(iq)
    correlation = np.abs(fft.rfft(spectrum.real**2 + spectrum.imag**2))
    lag = _MIN_SYMBOL_LENGTH + int(correlation[_MIN_SYMBOL_LENGTH:max_lag].argmax())
    peak = correlation[lag]
    if peak < _MIN_PEAK_CORRELATION * correlation[0]:
        return False
    # Periodic interference, such as a clock's harmonics, correlates at other lags too.
    peak_width = min(lag // _LAG_TO_PEAK_WIDTH_RATIO, _MIN_SYMBOL_LENGTH)
    other_lags = np.r_[_MIN_SYMBOL_LENGTH : lag - peak_width, lag + peak_width : len(correlation)]
    if correlation[other_lags].max() > _MAX_SECOND_PEAK_RATIO * peak:
        return False
    return bool(peak > _MIN_PEAK_TO_MEDIAN_RATIO * np.median(correlation[lag // 2 : lag + lag // 2]))
