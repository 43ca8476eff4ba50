"""The IEEE 802.11 legacy preamble: its waveform, and synchronization to it.

It is 20 periods long: ten of the short training field (STF), then ten of the long training field (LTF).
`period` is the STF's period in samples, which is 16 at a sample rate that equals the channel width.
"""

from functools import lru_cache

import numpy as np

from ...dsp.filters import shift_frequency
from ...jit import compile_kernel
from ..planar import convert_to_planar, correlate_signals, get_padded_length
from ..spectrum import find_peak_index
from .correlation import compute_coherence, compute_correlation_magnitude, convert_to_frequency

NATIVE_PERIOD = 16
FIELD_PERIOD_COUNT = 10
NO_PREAMBLE = -1

_FFT_LENGTH = 64
_FIELD_LENGTH = FIELD_PERIOD_COUNT * NATIVE_PERIOD
_LTF_GUARD_LENGTH = 32
_STF_SUBCARRIERS = np.arange(-24, 25, 4)
_STF_VALUES = (1 + 1j) * np.array([1, -1, 1, -1, -1, 1, 0, -1, -1, 1, 1, 1, 1])
_LTF_SUBCARRIERS = np.arange(-26, 27)
_LTF_VALUES = np.concatenate(
    (
        [1, 1, -1, -1, 1, 1, -1, 1, -1, 1, 1, 1, 1, 1, 1, -1, -1, 1, 1, -1, 1, -1, 1, 1, 1, 1],
        [0],
        [1, -1, -1, 1, 1, -1, 1, -1, 1, -1, -1, -1, -1, -1, 1, 1, -1, -1, 1, -1, 1, -1, 1, 1, 1, 1],
    )
)
_INTERPOLATION_WIDTH = 8.0  # Of the Gaussian window on the sinc, in native samples.

_COHERENCE_PERIOD_COUNT = 4
_MIN_COHERENCE = 0.5
# A tone or another narrowband signal is coherent at every short lag, and the STF only at its period.
_SHORT_LAG_DIVISOR = 8
_MAX_SHORT_LAG_RATIO = 0.9
# The template that is correlated with the burst spans this many periods on each side of the LTF's start.
_TEMPLATE_PERIOD_COUNT = 5
_MIN_LTF_PERIOD_COUNT = 1.5


def _synthesize_field(subcarriers: np.ndarray, values: np.ndarray, guard_length: int) -> np.ndarray:
    """Return a unit-power field and one more sample. The standard halves both ends, which overlap other fields."""
    time = np.arange(_FIELD_LENGTH + 1) - guard_length
    samples = np.exp(2j * np.pi * np.outer(time, subcarriers) / _FFT_LENGTH) @ values / np.linalg.norm(values)
    samples[[0, -1]] /= 2
    return samples


@lru_cache
def generate_preamble(period: int) -> np.ndarray:
    """Return the preamble's 20 × `period` samples at unit power. Do not modify them."""
    native_samples = np.zeros(2 * _FIELD_LENGTH + 1, complex)
    native_samples[: _FIELD_LENGTH + 1] += _synthesize_field(_STF_SUBCARRIERS, _STF_VALUES, 0)
    native_samples[_FIELD_LENGTH:] += _synthesize_field(_LTF_SUBCARRIERS, _LTF_VALUES, _LTF_GUARD_LENGTH)
    time = np.arange(2 * FIELD_PERIOD_COUNT * period) * NATIVE_PERIOD / period
    offsets = np.subtract.outer(time, np.arange(len(native_samples)))
    pulses = np.sinc(offsets) * np.exp(-((offsets / _INTERPOLATION_WIDTH) ** 2))
    return (pulses @ native_samples).astype(np.complex64)


@compile_kernel()
def synchronize_preamble(iq: np.ndarray, preamble: np.ndarray, period: int) -> tuple[int, float]:
    """Locate the first `preamble` in `iq`, whose carrier is within ±0.5 / `period`.

    Return the LTF's first sample on the strongest path, or NO_PREAMBLE, and the carrier in cycles per sample.
    """
    window_length = _COHERENCE_PERIOD_COUNT * period
    coherence = compute_coherence(iq, period, window_length)
    if len(coherence) == 0:
        return NO_PREAMBLE, 0.0
    plateau_index = find_peak_index(coherence)
    magnitude = abs(coherence[plateau_index])
    plateau = iq[plateau_index : plateau_index + window_length + period]
    short_lag_correlation = compute_correlation_magnitude(plateau, period // _SHORT_LAG_DIVISOR)
    if magnitude < _MIN_COHERENCE or short_lag_correlation > _MAX_SHORT_LAG_RATIO * magnitude:
        return NO_PREAMBLE, 0.0
    carrier = convert_to_frequency(coherence[plateau_index], period)

    # The coherence window and its delayed copy lie within the STF, give or take a period.
    first_candidate = plateau_index + window_length
    last_candidate = plateau_index + (FIELD_PERIOD_COUNT + 1) * period
    last_candidate = min(last_candidate, len(iq) - round(_MIN_LTF_PERIOD_COUNT * period))
    if last_candidate < first_candidate:
        return NO_PREAMBLE, 0.0
    half_length = _TEMPLATE_PERIOD_COUNT * period
    center = FIELD_PERIOD_COUNT * period
    padded_length = get_padded_length(2 * half_length)
    shifted_template = shift_frequency(preamble[center - half_length : center + half_length], carrier)
    template = convert_to_planar(shifted_template, np.int64(0), padded_length)
    correlation = np.empty(last_candidate - first_candidate + 1, np.complex128)
    segment = convert_to_planar(iq, first_candidate - half_length, padded_length + len(correlation))
    correlate_signals(segment, template, correlation)
    return first_candidate + find_peak_index(correlation), carrier
