"""Locates the transmitters' carrier within a learned reference, which has the unknown offset of its seed burst."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft

from ...dsp.aliasing import wrap_frequency
from .learning import Member
from .matching import MAX_DELAY, MIN_POWER, PHASE_DEGREE, Reference, interpolate_peak

_FFT_OVERSAMPLING = 16
_SEARCH_RADIUS = 0.24  # The line at twice the carrier repeats every 0.5 cycles per sample.
_MAIN_LOBE_BINS = 2 * _FFT_OVERSAMPLING
_MIN_PEAK_RATIO = 2.5
_AGREEMENT_TOLERANCE = 0.005
# The error of a line, in cycles over the reference. Removing the receiver's DC offset displaces a line beside it.
_LINE_ERROR_CYCLES = 0.05
_DC_NOTCH_CYCLES = 1.5
_SPECTRUM_EXPONENT = 0.5
_TAP_RCOND = 1e-3


class CarrierLocation(NamedTuple):
    """A frequency and its standard error, in cycles per sample. `is_coherent` if a spectral line gave it."""

    frequency: float
    standard_error: float
    is_coherent: bool


class _Line(NamedTuple):
    """A candidate for the carrier, its height over the next highest peak, and the members' carrier that it implies."""

    frequency: float
    peak_ratio: float
    member_carrier: float


def locate_carriers(contents: Sequence[tuple[Reference, Sequence[Member]]]) -> list[CarrierLocation]:
    """Return the carrier in each reference: from the impairments of its members, or else their mean frequency.

    A weak line counts if another reference's line implies nearly the same carrier, which is unlikely by chance.
    """
    centers = [_estimate_spectral_center(members) for _, members in contents]
    lines = [_find_line(*content, center.frequency) for content, center in zip(contents, centers, strict=True)]
    locations = []
    for (reference, members), center, line in zip(contents, centers, lines, strict=True):
        distances = [abs(other.member_carrier - line.member_carrier) for other in lines if other is not line]
        is_confirmed = line.peak_ratio > _MIN_PEAK_RATIO or min(distances, default=1) < _AGREEMENT_TOLERANCE
        if is_confirmed and len(members) > 1:
            length = len(reference.waveform)
            is_beside_dc = abs(line.member_carrier) * length < _DC_NOTCH_CYCLES
            error_cycles = _DC_NOTCH_CYCLES / 2 if is_beside_dc else _LINE_ERROR_CYCLES
            locations.append(CarrierLocation(line.frequency, error_cycles / length, True))
        else:
            locations.append(center)
    return locations


def _estimate_spectral_center(members: Sequence[Member]) -> CarrierLocation:
    """Return the circular mean of the members' spectra, compressed so that the channel's tilt matters little."""
    moments = []
    variances = []
    for head, _, fit in members:
        levels = np.abs(scipy.fft.fft(head.iq[MAX_DELAY : head.stop])) ** _SPECTRUM_EXPONENT
        levels /= max(levels.sum(), MIN_POWER)
        moments.append(levels @ np.exp(2j * np.pi * (scipy.fft.fftfreq(len(levels)) - fit.carrier)))
        variances.append(np.sum(np.diff(levels) ** 2) / 2)
    moment = np.mean(moments)
    # The content biases the mean frequency, and the members share it, so the error does not fall with their number.
    angle_error = np.arctan2(np.sqrt(np.mean(variances)), abs(moment))
    return CarrierLocation(float(np.angle(moment) / (2 * np.pi)), float(angle_error / (2 * np.pi)), False)


def _find_line(reference: Reference, members: Sequence[Member], center: float) -> _Line:
    """Return the carrier near `center` that best explains the residuals of `members`.

    A member's leakage differs from the reference's by a line at the carrier. Its I/Q imbalance differs by an image,
    whose product with the signal is a line at twice the carrier.
    """
    size = scipy.fft.next_fast_len(_FFT_OVERSAMPLING * len(reference.waveform))
    radius = int(_SEARCH_RADIUS * size)
    bins = round(center * size) + np.arange(-radius, radius + 1)
    scores = np.zeros(len(bins))
    for member in members:
        model, residual = _split_member(reference, member)
        for harmonic, values in ((1, residual), (2, residual * model)):
            powers = np.abs(scipy.fft.fft(values, size)[harmonic * bins % size]) ** 2
            scores += powers / max(powers.mean(), MIN_POWER)
    scores -= np.median(scores)
    peak = int(scores.argmax())
    frequency = wrap_frequency(float(bins[peak] + interpolate_peak(scores, peak)[0]) / size)
    next_peak = max(scores[np.abs(bins - bins[peak]) > _MAIN_LOBE_BINS].max(), MIN_POWER)
    return _Line(frequency, float(scores[peak] / next_peak), wrap_frequency(reference.carrier + frequency))


def _split_member(reference: Reference, member: Member) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of a member that the channel and phase explain, and the residual, both at zero carrier."""
    delayed_waveforms = np.lib.stride_tricks.sliding_window_view(reference.waveform, reference.tap_count)
    start = member.alignment.start + reference.tap_count // 2
    segment = member.head.iq[start : start + len(delayed_waveforms)]
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(segment)), PHASE_DEGREE)
    phase = (
        2 * np.pi * member.fit.carrier * np.arange(len(segment)) + polynomials[:, 2:] @ member.fit.phase_coefficients
    )
    derotation = np.exp(-1j * phase)
    # The last column is the receiver's DC offset, which would otherwise pass for leakage.
    columns = np.column_stack((delayed_waveforms, derotation))
    coefficients = np.linalg.lstsq(columns, segment * derotation, rcond=_TAP_RCOND)[0]
    return delayed_waveforms @ coefficients[:-1], segment * derotation - columns @ coefficients
