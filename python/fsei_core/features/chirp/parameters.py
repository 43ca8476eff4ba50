"""The bandwidths and spreading factors that could have produced a burst."""

import numpy as np

from .demodulation import compute_second_differences, normalize_amplitudes

MIN_SPREADING_FACTOR = 5
MAX_SPREADING_FACTOR = 12
MAX_OVERSAMPLING = 1024

# In Hz: those of the sub-gigahertz transceivers, then those of the 2.4 GHz ones.
_STANDARD_BANDWIDTHS = (
    *(500e3 / divisor for divisor in (1, 2, 4, 8, 12, 16, 24, 32, 48, 64)),
    *(1625e3 / divisor for divisor in (1, 2, 4, 8)),
)
_INTEGER_OVERSAMPLINGS = range(1, 17)
_LAGS = np.unique(np.rint(2 ** np.arange(1, 14, 0.25)).astype(int)).tolist()
_MAX_PRODUCT_COUNT = 2048
_MIN_COHERENCE = 0.08
_CHIRP_RATE_TOLERANCE = 1.6  # A ratio.


def estimate_chirp_rate(iq: np.ndarray) -> float | None:
    """Return the magnitude of the chirp rate in cycles per sample², to about 30%, or None if `iq` shows none.

    The phase's second difference reaches ±π at the lag where rate · lag² is 1/2.
    """
    phasors = normalize_amplitudes(iq)
    stride = len(iq) // _MAX_PRODUCT_COUNT + 1
    best_lag = None
    min_cosine = -_MIN_COHERENCE
    for lag in _LAGS:
        if 4 * lag > len(iq):
            break
        cosine = compute_second_differences(phasors, lag, stride).real.mean()
        if cosine < min_cosine:
            best_lag = lag
            min_cosine = cosine
        elif best_lag:
            break
    return 0.5 / best_lag**2 if best_lag else None


def list_candidate_parameters(chirp_rate: float, sample_rate: float) -> list[tuple[int, float]]:
    """Return each spreading factor and bandwidth in Hz whose chirp rate is near `chirp_rate`, in cycles per sample²."""
    bandwidths = {*_STANDARD_BANDWIDTHS, *(sample_rate / oversampling for oversampling in _INTEGER_OVERSAMPLINGS)}
    parameters = []
    for bandwidth in sorted(bandwidths):
        # The rounding allows for the receiver's oscillator error.
        oversampling = round(sample_rate / bandwidth, 3)
        if not 1 <= oversampling <= MAX_OVERSAMPLING:
            continue
        for spreading_factor in range(MIN_SPREADING_FACTOR, MAX_SPREADING_FACTOR + 1):
            ratio = chirp_rate * oversampling**2 * 2**spreading_factor
            if 1 / _CHIRP_RATE_TOLERANCE < ratio < _CHIRP_RATE_TOLERANCE:
                parameters.append((spreading_factor, bandwidth))
    return parameters
