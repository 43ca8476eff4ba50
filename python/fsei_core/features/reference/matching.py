"""Finds a reference waveform near the start of a burst, at any carrier, and fits the burst to it.

Indices are into a burst's head, and frequencies are in cycles per sample of the head.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from ...dsp.aliasing import wrap_frequency
from ...dsp.filters import apply_decimating_filter, design_bandpass_taps, shift_frequency
from ..base import PreprocessedBurst
from ..impairments import ImpairmentFit, fit_impairments

MAX_DELAY = 64  # The tolerance of the turn-on time.
MAX_REFERENCE_STOP = MAX_DELAY + 1024
HEAD_LENGTH = MAX_REFERENCE_STOP + MAX_DELAY
PHASE_DEGREE = 2
MIN_POWER = 1e-12

_PASSBAND_EDGE = 0.38
_DELAY_CANDIDATE_COUNT = 12
_FFT_OVERSAMPLING = 2
# A periodic waveform in a fading channel also matches at its harmonics, so distant carriers are penalized.
_NEAR_CARRIER_RADIUS = 0.02
_DISTANT_CARRIER_WEIGHT = 0.4
_MIN_FITTED_COHERENCE = 0.08
_SAMPLES_PER_TAP = 12
_HALF_TAP_COUNT_RANGE = (3, 7)
# The explained fractions that map to a modulation quality of 0 and 1. Unrelated signals reach the first by chance.
_QUALITY_RANGE = (0.35, 0.9)


class Head(NamedTuple):
    """The first samples of a burst, decimated, with the turn-on at MAX_DELAY and zeros outside the burst.

    stop: the index of the turn-off, or MAX_REFERENCE_STOP if that is earlier.
    center: the frequency that was shifted to zero before decimation, in cycles per sample of the burst.
    """

    iq: np.ndarray
    stop: int
    center: float


class Reference(NamedTuple):
    """A waveform at zero carrier, with its typical start index and carrier in a head."""

    waveform: np.ndarray
    start: int
    carrier: float = 0.0

    @property
    def tap_count(self) -> int:
        low, high = _HALF_TAP_COUNT_RANGE
        return 2 * min(max(len(self.waveform) // (2 * _SAMPLES_PER_TAP), low), high) + 1


class Alignment(NamedTuple):
    """The start index and carrier of a reference in a head, and their squared correlation coefficient."""

    start: int
    carrier: float
    coherence: float


def estimate_center_frequency(iq: np.ndarray) -> float:
    """Return the circular mean of the power spectrum of `iq`, in cycles per sample."""
    return float(np.angle(np.vdot(iq[:-1], iq[1:])) / (2 * np.pi))


def extract_head(burst: PreprocessedBurst, decimation: int) -> Head:
    """Return the head of `burst` at 1 / `decimation` of its rate."""
    turn_on = int(burst.active_intervals[0, 0])
    stop = min(MAX_DELAY + int(burst.active_intervals[-1, 1] - turn_on) // decimation, MAX_REFERENCE_STOP)
    first = turn_on - MAX_DELAY * decimation
    if decimation == 1:
        return Head(_slice_with_padding(burst.iq, first, HEAD_LENGTH), stop, 0.0)
    taps = design_bandpass_taps(-_PASSBAND_EDGE / decimation, _PASSBAND_EDGE / decimation)
    iq = _slice_with_padding(burst.iq, first - len(taps) // 2, (HEAD_LENGTH - 1) * decimation + len(taps))
    center = estimate_center_frequency(iq)
    return Head(apply_decimating_filter(shift_frequency(iq, -center), taps, decimation), stop, center)


def _slice_with_padding(iq: np.ndarray, first: int, length: int) -> np.ndarray:
    output = np.zeros(length, np.complex64)
    padding = max(-first, 0)
    samples = iq[first + padding : first + length]
    output[padding : padding + len(samples)] = samples
    return output


def align_reference(iq: np.ndarray, reference: Reference) -> Alignment:
    """Return the best match of `reference` within MAX_DELAY of its typical start in the head samples `iq`.

    Products of adjacent samples do not depend on the carrier, so their correlation selects a few delays.
    One FFT per selected delay then searches all carriers.
    """
    waveform = reference.waveform
    first = reference.start - MAX_DELAY
    region = iq[first : reference.start + len(waveform) + MAX_DELAY]
    waveform_products = waveform[1:] * waveform[:-1].conj()
    waveform_products -= waveform_products.mean()
    delay_scores = np.abs(np.correlate(region[1:] * region[:-1].conj(), waveform_products))
    delays = np.argpartition(delay_scores, -_DELAY_CANDIDATE_COUNT)[-_DELAY_CANDIDATE_COUNT:]
    segments = region[delays[:, None] + np.arange(len(waveform))]
    size = scipy.fft.next_fast_len(_FFT_OVERSAMPLING * len(waveform))
    magnitudes = np.abs(scipy.fft.fft(segments * waveform.conj(), size))
    is_near = np.abs(wrap_frequency(np.arange(size) / size - reference.carrier)) < _NEAR_CARRIER_RADIUS
    peak = int(np.argmax(magnitudes.max(axis=0) * np.where(is_near, 1, _DISTANT_CARRIER_WEIGHT)))
    row = int(magnitudes[:, peak].argmax())
    offset, height = interpolate_peak(magnitudes[row], peak)
    energies = float(np.vdot(segments[row], segments[row]).real) * float(np.vdot(waveform, waveform).real)
    carrier = wrap_frequency((peak + offset) / size)
    return Alignment(first + int(delays[row]), carrier, min(height**2 / max(energies, MIN_POWER), 1.0))


def interpolate_peak(values: np.ndarray, index: int) -> tuple[float, float]:
    """Return the offset from `index` and the height of the parabola through a local maximum of periodic `values`."""
    left = float(values[index - 1])
    middle = float(values[index])
    right = float(values[(index + 1) % len(values)])
    curvature = left - 2 * middle + right
    if curvature >= 0 or max(left, right) > middle:
        return 0.0, middle
    offset = (left - right) / (2 * curvature)
    return offset, middle - (left - right) * offset / 4


def fit_reference(iq: np.ndarray, reference: Reference, alignment: Alignment) -> ImpairmentFit | None:
    """Return the fit of the head samples `iq` to `reference`, or None if they overlap or correlate too little."""
    segment = iq[alignment.start : alignment.start + len(reference.waveform)]
    is_recorded = segment != 0
    if alignment.coherence < _MIN_FITTED_COHERENCE or 2 * np.count_nonzero(is_recorded) < len(segment):
        return None
    return fit_impairments(
        segment,
        reference.waveform,
        alignment.carrier,
        tap_count=reference.tap_count,
        phase_degree=PHASE_DEGREE,
        mask=is_recorded,
    )


def compute_quality(fit: ImpairmentFit | None) -> float:
    """Return the modulation quality of `fit`, from 0 to 1."""
    return float(np.interp(fit.explained_fraction, _QUALITY_RANGE, (0, 1))) if fit else 0.0
