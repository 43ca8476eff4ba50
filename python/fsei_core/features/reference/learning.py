"""Learns reference waveforms from bursts: finds the part that they share, and averages it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft

from ...dsp.filters import shift_frequency
from ...sampling import subsample_evenly
from ..base import MIN_MODULATION_QUALITY, PreprocessedBurst
from ..impairments import ImpairmentFit
from .matching import (
    HEAD_LENGTH,
    MAX_DELAY,
    MIN_POWER,
    Alignment,
    Head,
    Reference,
    align_reference,
    compute_quality,
    estimate_center_frequency,
    fit_reference,
)

MIN_REFERENCE_LENGTH = 64
MAX_DECIMATION = 64

_SPECTRUM_SIZE = 256
_MAX_SPECTRUM_SEGMENTS = 64
_OCCUPIED_POWER_FRACTION = 0.9
_MAX_DECIMATED_BANDWIDTH = 0.5

_WINDOW_LENGTHS = (MIN_REFERENCE_LENGTH, 128, 256, 512)
_SEED_COUNT = 3
_MIN_PERIOD = 8
_MAX_SEARCH_HEAD_COUNT = 8
_MAX_COHERENCE = 0.8  # Above this, a longer window is better evidence than a higher coherence.
_MIN_EVIDENCE = 10.0
_MIN_SPECTRAL_BIN_COUNT = 4  # A tone matches any other tone.
_AMBIGUITY_DELAYS = range(1, 9)
_MAX_AMBIGUITY = 0.6
_LOCAL_LENGTH = 24
_MAX_GAP = 32
_MIN_RELATIVE_COHERENCE = 0.75
_AVERAGING_ITERATIONS = 2
_DELAY_GRID = np.linspace(-1, 1, 17)


class Member(NamedTuple):
    """A head that contains a reference."""

    head: Head
    alignment: Alignment
    fit: ImpairmentFit


def choose_decimation(bursts: Sequence[PreprocessedBurst]) -> int:
    """Return the decimation that leaves the bursts' median bandwidth at most half of the sample rate."""
    bandwidth = np.median([_estimate_bandwidth(burst) for burst in bursts])
    return int(np.clip(_MAX_DECIMATED_BANDWIDTH / bandwidth, 1, MAX_DECIMATION))


def _estimate_bandwidth(burst: PreprocessedBurst) -> float:
    """Return the width of the band about the mean frequency that holds most of the power above the noise floor."""
    iq = burst.iq[int(burst.active_intervals[0, 0]) : int(burst.active_intervals[-1, 1])]
    segment_count = min(len(iq) // _SPECTRUM_SIZE, _MAX_SPECTRUM_SEGMENTS)
    if segment_count < 2:
        return 1.0
    iq = iq[: segment_count * _SPECTRUM_SIZE]
    segments = shift_frequency(iq, -estimate_center_frequency(iq)).reshape(segment_count, -1)
    spectrum = np.mean(np.abs(scipy.fft.fft(segments * np.hanning(_SPECTRUM_SIZE))) ** 2, axis=0)
    distances = np.abs(scipy.fft.fftfreq(_SPECTRUM_SIZE))
    order = np.argsort(distances)
    noise_floor = spectrum[order[-_SPECTRUM_SIZE // 4 :]].mean()
    cumulative_power = np.cumsum(spectrum[order] - noise_floor)
    if cumulative_power[-1] <= spectrum.sum() / 2:
        return 1.0
    bin_count = np.argmax(cumulative_power >= _OCCUPIED_POWER_FRACTION * cumulative_power[-1]) + 1
    return float(bin_count / _SPECTRUM_SIZE)


def find_members(heads: Sequence[Head], reference: Reference) -> list[Member]:
    """Return the heads that contain `reference`, with their fits."""
    members = []
    for head in heads:
        alignment = align_reference(head.iq, reference)
        fit = fit_reference(head.iq, reference, alignment)
        if fit and compute_quality(fit) >= MIN_MODULATION_QUALITY:
            members.append(Member(head, alignment, fit))
    return members


def learn_reference(heads: Sequence[Head], shared_fraction: float) -> Reference | None:
    """Return the mean of a part that about `shared_fraction` of `heads` share, or None if there is no such part."""
    if len(heads) < 2:
        return None
    candidates = []
    for seed in subsample_evenly(heads, _SEED_COUNT):
        others = subsample_evenly([head for head in heads if head is not seed], _MAX_SEARCH_HEAD_COUNT)
        candidates += [(score_window(window, others, shared_fraction), seed, window) for window in cut_windows(seed)]
    if not candidates:
        return None
    score, seed, window = max(candidates, key=lambda candidate: candidate[0])
    if not score:
        return None
    members = find_members([head for head in heads if head is not seed], window)
    if not members:
        return None
    reference = _resize_window(seed, window, members, shared_fraction)
    if reference is None:
        return None
    members = find_members([head for head in heads if head is not seed], reference)
    if not members:
        return None
    # This precedes the averaging, after which each head would match its own contribution to the mean.
    explained_fraction = float(np.median([member.fit.explained_fraction for member in members]))
    if compute_evidence(reference.waveform, explained_fraction) < _MIN_EVIDENCE:
        return None
    for _ in range(_AVERAGING_ITERATIONS):
        members = find_members(heads, reference)
        if not members:
            return None
        reference = _average_members(reference, members)
    return reference


def find_repeated_part(head: Head) -> Reference | None:
    """Return the part of one head that repeats itself, such as a periodic preamble, or None if there is none."""
    best_reference = None
    best_evidence = _MIN_EVIDENCE
    for window in cut_windows(head):
        waveform = window.waveform
        correlations = np.abs(np.correlate(waveform, waveform, "full")[len(waveform) - 1 :])
        period = _MIN_PERIOD + int(correlations[_MIN_PERIOD : len(waveform) // 2 + 1].argmax())
        first = waveform[:-period]
        second = waveform[period:]
        energies = np.sum(np.abs(first) ** 2) * np.sum(np.abs(second) ** 2)
        coherence = float(correlations[period] ** 2 / max(energies, MIN_POWER))
        evidence = compute_evidence(first, min(coherence, _MAX_COHERENCE))
        if coherence > _MIN_RELATIVE_COHERENCE and evidence > best_evidence and not is_carrier_ambiguous(waveform):
            best_reference = window
            best_evidence = evidence
    return best_reference


def cut_windows(head: Head) -> Iterator[Reference]:
    """Yield the active part of `head`, and half-overlapping windows of several lengths from it."""
    if head.stop - MAX_DELAY >= MIN_REFERENCE_LENGTH:
        yield Reference(head.iq[MAX_DELAY : head.stop], MAX_DELAY)
    for length in _WINDOW_LENGTHS:
        for start in range(MAX_DELAY, head.stop - length + 1, length // 2):
            yield Reference(head.iq[start : start + length], start)


def score_window(window: Reference, heads: Sequence[Head], shared_fraction: float) -> float:
    """Return the evidence that `shared_fraction` of `heads` contain `window`."""
    if is_carrier_ambiguous(window.waveform):
        return 0.0
    coherences = [align_reference(head.iq, window).coherence for head in heads]
    coherence = float(_get_level_reached(coherences, shared_fraction))
    return compute_evidence(window.waveform, min(coherence, _MAX_COHERENCE))


def _get_level_reached(values: Sequence[float] | Sequence[np.ndarray], fraction: float) -> np.ndarray:
    """Return the level that `fraction` of `values`, and at least one, reach along the first axis."""
    return np.sort(values, axis=0)[-max(round(fraction * len(values)), 1)]


def compute_evidence(waveform: np.ndarray, coherence: float) -> float:
    """Return about -log of the probability that a random signal with the spectrum of `waveform` has `coherence`."""
    spectrum = np.abs(scipy.fft.fft(waveform)).astype(float) ** 2
    bin_count = spectrum.sum() ** 2 / max(np.sum(spectrum**2), MIN_POWER)
    return float(-bin_count * np.log1p(-coherence)) if bin_count >= _MIN_SPECTRAL_BIN_COUNT else 0.0


def is_carrier_ambiguous(waveform: np.ndarray) -> bool:
    """Return whether a delay of `waveform` resembles a frequency shift, as it does for a linear chirp."""
    products = [np.roll(waveform, delay) * waveform.conj() for delay in _AMBIGUITY_DELAYS]
    magnitudes = np.abs(scipy.fft.fft(products, 4 * len(waveform)))[:, 4:-3]  # Without the main lobe at zero.
    return bool(magnitudes.max() ** 2 > _MAX_AMBIGUITY * np.sum(np.abs(waveform) ** 2) ** 2)


def _resize_window(seed: Head, window: Reference, members: Sequence[Member], fraction: float) -> Reference | None:
    """Return the interval of `seed` around `window` that `fraction` of `members` share, or None if it is short."""
    profiles = []
    for head, alignment, fit in members:
        actual = shift_frequency(np.roll(head.iq, window.start - alignment.start), -fit.carrier)
        expected = np.convolve(seed.iq, fit.taps, "same")
        energies = _sum_locally(np.abs(actual) ** 2) * _sum_locally(np.abs(expected) ** 2)
        coherences = np.abs(_sum_locally(actual * expected.conj())) ** 2 / np.maximum(energies, MIN_POWER)
        profiles.append(coherences / fit.explained_fraction)
    is_shared = _get_level_reached(profiles, fraction) >= _MIN_RELATIVE_COHERENCE
    return _cut_shared_interval(seed, is_shared, window.start, window.start + len(window.waveform))


def _cut_shared_interval(head: Head, is_shared: np.ndarray, start: int, stop: int) -> Reference | None:
    """Return the run of `is_shared` with the most samples from `start` to `stop`, or None if it is unusable."""
    indices = MAX_DELAY + np.flatnonzero(is_shared[MAX_DELAY : head.stop])
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > _MAX_GAP) + 1)
    run = max(runs, key=lambda run: np.count_nonzero((run >= start) & (run < stop)))
    if len(run) < MIN_REFERENCE_LENGTH:
        return None
    waveform = head.iq[run[0] : run[-1] + 1]
    return None if is_carrier_ambiguous(waveform) else Reference(waveform, int(run[0]))


def _sum_locally(values: np.ndarray) -> np.ndarray:
    return np.convolve(values, np.ones(_LOCAL_LENGTH), "same")


def _average_members(reference: Reference, members: Sequence[Member]) -> Reference:
    """Return the mean of `members` after removing the carrier, fractional delay, phase and gain of each."""
    length = len(reference.waveform)
    advances = np.exp(2j * np.pi * np.outer(_DELAY_GRID, scipy.fft.fftfreq(HEAD_LENGTH)))
    total = np.zeros(length, complex)
    for head, alignment, fit in members:
        spectrum = scipy.fft.fft(shift_frequency(head.iq, -fit.carrier))
        segments = scipy.fft.ifft(spectrum * advances)[:, alignment.start : alignment.start + length]
        correlations = segments @ reference.waveform.conj()
        best = np.abs(correlations).argmax()
        total += segments[best] * correlations[best].conj() / max(np.sum(np.abs(segments[best]) ** 2), MIN_POWER)
    waveform = total / np.sqrt(max(np.mean(np.abs(total) ** 2), MIN_POWER))
    carrier = float(np.median([member.fit.carrier for member in members]))
    return Reference(waveform.astype(np.complex64), reference.start, carrier)
