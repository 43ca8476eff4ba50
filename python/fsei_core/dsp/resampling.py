"""Sample rate conversion by a rational factor."""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from ..errors import FseiError
from ..jit import compile_kernel
from ..limits import MAX_BURST_SAMPLES
from .filters import (
    MIN_FIRST_STAGE_DECIMATION,
    MIN_SECOND_STAGE_DECIMATION,
    apply_centered_filter,
    apply_decimating_filter,
    design_anti_alias_taps,
    pad_samples,
)

# The interpolation filter is a Kaiser-windowed sinc, as in `scipy.signal.resample_poly`.
_KAISER_BETA = 5.0
_HALF_LENGTH = 10  # In periods of the lower sample rate.
_STOPBAND_EDGE = 0.58  # As a fraction of the lower sample rate.


def resample_burst(iq: np.ndarray, ratio: Fraction) -> np.ndarray:
    """Return `iq` at `ratio` times its sample rate, with zero delay."""
    interpolation = ratio.numerator
    decimation = ratio.denominator
    if len(iq) * interpolation > MAX_BURST_SAMPLES * decimation:
        raise FseiError(f"at the model's sample rate the burst would exceed {MAX_BURST_SAMPLES:,} samples")
    iq = np.require(iq, np.complex64, ("C", "W"))
    first_decimation = _choose_first_decimation(interpolation, decimation)
    if first_decimation > 1:
        edge = _STOPBAND_EDGE * interpolation / decimation
        iq = apply_centered_filter(iq, design_anti_alias_taps(-edge, edge, first_decimation), first_decimation)
        decimation //= first_decimation
    return _apply_polyphase_filter(iq, _design_polyphase_taps(interpolation, decimation), decimation)


@lru_cache(maxsize=64)
def _choose_first_decimation(interpolation: int, decimation: int) -> int:
    """Return the factor of `decimation` that a short filter applies first, or 1 if none would save time."""
    max_factor = decimation // (interpolation * MIN_SECOND_STAGE_DECIMATION)
    factors = range(MIN_FIRST_STAGE_DECIMATION, max_factor + 1)
    return max((factor for factor in factors if decimation % factor == 0), default=1)


@lru_cache(maxsize=64)
def _design_polyphase_taps(interpolation: int, decimation: int) -> np.ndarray:
    """Return an odd number of taps in each row p, for an output p / `interpolation` samples after the center tap."""
    period = max(interpolation, decimation)
    half_length = _HALF_LENGTH * period
    lowpass = np.sinc(np.arange(-half_length, half_length + 1) / period) * np.kaiser(2 * half_length + 1, _KAISER_BETA)
    lowpass *= interpolation / lowpass.sum()
    max_offset = (half_length + interpolation - 1) // interpolation
    lags = interpolation * np.arange(-max_offset, max_offset + 1) - np.arange(interpolation)[:, None]
    taps = lowpass.take(lags + half_length, mode="clip")
    return np.where(np.abs(lags) <= half_length, taps, 0).astype(np.complex64)


@compile_kernel("c8[::1](c8[::1], c8[:, ::1], i8)")
def _apply_polyphase_filter(iq: np.ndarray, taps: np.ndarray, decimation: int) -> np.ndarray:
    """Return `iq` interpolated by the number of rows of `taps`, and decimated."""
    interpolation, tap_count = taps.shape
    padded = pad_samples(iq, tap_count // 2, tap_count // 2)
    output = np.empty((len(iq) * interpolation + decimation - 1) // decimation, np.complex64)
    # Outputs that are `interpolation` apart share a row of taps, and their inputs are `decimation` apart.
    for first_output in range(min(interpolation, len(output))):
        first_input, phase = divmod(first_output * decimation, interpolation)
        samples = apply_decimating_filter(padded[first_input:], taps[phase], decimation)
        for n in range(len(samples)):
            output[first_output + n * interpolation] = samples[n]
    return output
