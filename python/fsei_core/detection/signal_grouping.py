"""Assignment of a burst's spectral peaks to transmitters. Frequencies are in cycles per sample.

One transmitter can cause many peaks: FSK tones, which alternate; sidelobes, which adjoin it; and images, harmonics
and spurs, which are phase-locked to it. All but the tones are present only while it is on.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import scipy.fft

from ..dsp.filters import Band, shift_frequency
from ..jit import compile_kernel
from .channelizer import Channelizer, choose_decimation
from .envelope import compute_moving_average, compute_power, estimate_on_power

_MAX_PEAK_COUNT = 32
# A peak's filter extends this many of its widths to each side, unless another peak is nearer.
_FILTER_MARGIN_WIDTHS = 2
# Thresholds, as fractions of the power while on.
_ON_THRESHOLD = 0.4
_PRESENCE_THRESHOLD = 0.1
_BACKGROUND_THRESHOLD = 0.25
_MARGIN_LENGTH = 32  # The samples at each end of a burst that precede its turn-on and follow its turn-off.

_MIN_TONE_CHANGE_COUNT = 6
# FSK tones are on together for less than this fraction of the time that independent signals would be.
_MAX_TONE_COINCIDENCE = 0.3
# A peak with less than this fraction of its duration outside a signal may be a product of that signal.
_MAX_OUTSIDE_FRACTION = 0.05
# The greatest distance of a sidelobe from its signal, in widths of the wider band.
_MAX_SIDELOBE_GAP_WIDTHS = 2
_MIN_SHARED_EDGE_COUNT = 8
_MIN_NESTED_POWER_RATIO = 10 ** (-25 / 10)
# A spur copies a signal's phase, an I/Q image negates it, and compression multiplies it by an odd number.
_PHASE_MULTIPLES = (1, -1, -3, 3, 5)
_MIN_PRODUCT_COHERENCE = 0.5
# A subsampled carrier is still a carrier, so a test on this many samples rules out most pairs of peaks.
_SCREENING_SAMPLE_COUNT = 128
_MIN_SCREENING_COHERENCE = 0.25


class _Peak:
    """A spectral peak over time. `is_on` resolves single symbols; `smoothed_power` and `is_present` do not."""

    def __init__(self, band: Band, baseband: np.ndarray, smoothing_length: int) -> None:
        power = compute_power(baseband)
        self.band = band
        self.baseband = baseband
        self.energy = power.sum()
        self.on_power = estimate_on_power(power)
        self.is_on = power > _ON_THRESHOLD * self.on_power
        self.smoothed_power = compute_moving_average(power, smoothing_length)
        self.is_present = self.smoothed_power > _ON_THRESHOLD * estimate_on_power(self.smoothed_power)


class _Signal:
    """One transmitter. `tones` holds its strongest peak and those that alternate with it."""

    def __init__(self, peak: _Peak) -> None:
        self.band = peak.band
        self.tones: list[_Peak] = []
        self.is_on = np.zeros_like(peak.is_on)
        self._smoothed_power = np.zeros_like(peak.smoothed_power)
        self.add_tone(peak)

    def add_tone(self, peak: _Peak) -> None:
        self.tones.append(peak)
        self.extend_band(peak.band)
        self.is_on |= peak.is_on
        self._smoothed_power += peak.smoothed_power
        self.is_present = self._smoothed_power > _PRESENCE_THRESHOLD * estimate_on_power(self._smoothed_power)

    def extend_band(self, band: Band) -> None:
        self.band = (min(self.band[0], band[0]), max(self.band[1], band[1]))


def find_signal_bands(
    iq: np.ndarray, channelizer: Channelizer, peak_bands: Sequence[Band], fft_size: int
) -> list[Band]:
    """Return each transmitter's band in ascending order, or an empty list unless two are on at the same time."""
    peaks, smoothing_length = _filter_peaks(channelizer, peak_bands, fft_size)
    signals: list[_Signal] = []
    for peak in sorted(peaks, key=lambda peak: -peak.energy)[:_MAX_PEAK_COUNT]:
        if not _is_background(iq, peak) and not _assign_peak(peak, signals):
            signals.append(_Signal(peak))
    signals = _merge_overlapping_signals(signals)
    for first, second in combinations(signals, 2):
        if np.count_nonzero(first.is_on & second.is_on) >= smoothing_length:
            return [signal.band for signal in signals]
    return []


def _filter_peaks(channelizer: Channelizer, bands: Sequence[Band], fft_size: int) -> tuple[list[_Peak], int]:
    """Return the peaks at one common, reduced sample rate, and the number of those samples in two FFT frames."""
    lows, highs = np.array(bands).T
    gaps_above = np.append(lows[1:], lows[0] + 1) - highs
    max_margins = _FILTER_MARGIN_WIDTHS * (highs - lows)
    filter_lows = lows - np.minimum(np.roll(gaps_above, 1) / 2, max_margins)
    filter_highs = highs + np.minimum(gaps_above / 2, max_margins)
    corners = np.column_stack((filter_lows, lows, highs, filter_highs))
    decimation = choose_decimation(float(np.max(filter_highs - filter_lows)))
    smoothing_length = max(2 * fft_size // decimation, 1)
    basebands = channelizer.extract_bands(corners, decimation)
    peaks = [_Peak(band, baseband, smoothing_length) for band, baseband in zip(bands, basebands, strict=True)]
    return peaks, smoothing_length


def _is_background(iq: np.ndarray, peak: _Peak) -> bool:
    """Return whether `peak` is a carrier that is on before and after the burst too, such as a DC offset."""
    center = sum(peak.band) / 2
    margins = (iq[:_MARGIN_LENGTH], iq[-_MARGIN_LENGTH:])
    margin_amplitude = min(abs(shift_frequency(margin, -center).sum()) for margin in margins) / _MARGIN_LENGTH
    return bool(margin_amplitude**2 > _BACKGROUND_THRESHOLD * peak.on_power and np.median(peak.is_present))


def _assign_peak(peak: _Peak, signals: Sequence[_Signal]) -> bool:
    """Return whether one of the stronger `signals` explains `peak`, and add a tone or a sidelobe to its band."""
    for signal in sorted(signals, key=lambda signal: _measure_band_gap(signal.band, peak.band)):
        if _is_alternating(peak.is_on, peak.is_present, signal.is_on, signal.is_present):
            signal.add_tone(peak)
            return True
        if _measure_outside_fraction(peak.is_present, signal.is_present) > _MAX_OUTSIDE_FRACTION:
            continue
        width = max(high - low for low, high in (signal.band, peak.band))
        if _measure_band_gap(signal.band, peak.band) < _MAX_SIDELOBE_GAP_WIDTHS * width:
            signal.extend_band(peak.band)
            return True
        if peak.on_power < _MIN_NESTED_POWER_RATIO * signal.tones[0].on_power:
            return True
        if _follows_keying(peak.is_present, signal.is_present):
            return True
        if any(_is_phase_locked(peak, tone) for tone in signal.tones):
            return True
    return False


def _measure_band_gap(first: Band, second: Band) -> float:
    return max(first[0] - second[1], second[0] - first[1])


@compile_kernel()
def _find_span(is_present: np.ndarray) -> tuple[int, int]:
    """Return the first and the last index at which `is_present` is true. The first is greater if there is none."""
    first = 0
    while first < len(is_present) and not is_present[first]:
        first += 1
    last = len(is_present) - 1
    while last >= first and not is_present[last]:
        last -= 1
    return first, last


@compile_kernel("b1(b1[::1], b1[::1], b1[::1], b1[::1])")
def _is_alternating(
    is_peak_on: np.ndarray, is_peak_present: np.ndarray, is_signal_on: np.ndarray, is_signal_present: np.ndarray
) -> bool:
    """Return whether a peak and a signal replace each other repeatedly, and are seldom on together."""
    peak_first, peak_last = _find_span(is_peak_present)
    signal_first, signal_last = _find_span(is_signal_present)
    common_span = range(max(peak_first, signal_first), min(peak_last, signal_last))
    peak_count = 0
    signal_count = 0
    coincidence_count = 0
    for n in common_span:
        peak_count += is_peak_on[n]
        signal_count += is_signal_on[n]
        coincidence_count += is_peak_on[n] & is_signal_on[n]
    if coincidence_count * len(common_span) >= _MAX_TONE_COINCIDENCE * peak_count * signal_count:
        return False
    change_count = 0
    previous = -1  # The latest index at which exactly one of the two was on.
    for n in common_span:
        if is_peak_on[n] != is_signal_on[n]:
            if previous >= 0 and is_peak_on[n] != is_peak_on[previous]:
                change_count += 1
            previous = n
    return change_count >= _MIN_TONE_CHANGE_COUNT


def _measure_outside_fraction(is_peak_present: np.ndarray, is_signal_present: np.ndarray) -> float:
    """Return the fraction of a peak's duration in which a signal is absent."""
    return np.count_nonzero(is_peak_present & ~is_signal_present) / max(np.count_nonzero(is_peak_present), 1)


@compile_kernel("b1(b1[::1], b1[::1])")
def _follows_keying(is_peak_present: np.ndarray, is_signal_present: np.ndarray) -> bool:
    """Return whether a peak, which is off whenever a signal is, spans several of that signal's pulses."""
    first, last = _find_span(is_peak_present)
    edge_count = 0
    for n in range(first + 1, last):
        edge_count += is_signal_present[n] != is_signal_present[n - 1]
    return edge_count >= _MIN_SHARED_EDGE_COUNT


def _is_phase_locked(peak: _Peak, source: _Peak) -> bool:
    """Return whether removing a multiple of the phase of `source` from `peak` leaves an unmodulated carrier."""
    stride = np.count_nonzero(peak.is_on) // _SCREENING_SAMPLE_COUNT
    if stride > 1 and _measure_product_coherence(peak, source, stride) < _MIN_SCREENING_COHERENCE:
        return False
    return _measure_product_coherence(peak, source, 1) > _MIN_PRODUCT_COHERENCE


def _measure_product_coherence(peak: _Peak, source: _Peak, stride: int) -> float:
    """Return the power of the strongest carrier in the products, from every `stride`-th sample; 1 is a pure one."""
    products = _remove_phase_multiples(peak.baseband[::stride], peak.is_on[::stride], source.baseband[::stride])
    spectra = scipy.fft.fft(products, scipy.fft.next_fast_len(2 * products.shape[1], real=True))
    return float(compute_power(spectra.ravel()).max())


@compile_kernel("c8[:, ::1](c8[:], b1[:], c8[:])")
def _remove_phase_multiples(iq: np.ndarray, is_on: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return `iq` where it is on, less each multiple of the phase of `source`. Each row's magnitudes sum to 1."""
    products = np.zeros((len(_PHASE_MULTIPLES), len(iq)), np.complex64)
    magnitude_sum = 0.0
    for n in range(len(iq)):
        if is_on[n]:
            magnitude_sum += abs(iq[n])
    for n in range(len(iq)):
        if not is_on[n] or source[n] == 0:
            continue
        phasor = source[n] / abs(source[n])
        for row, multiple in enumerate(_PHASE_MULTIPLES):
            product = iq[n] / magnitude_sum
            for _ in range(abs(multiple)):
                product *= phasor.conjugate() if multiple > 0 else phasor
            products[row, n] = product
    return products


def _merge_overlapping_signals(signals: Sequence[_Signal]) -> list[_Signal]:
    """Return `signals` in ascending order of frequency, with those that no filter can separate merged."""
    merged: list[_Signal] = []
    for signal in sorted(signals, key=lambda signal: signal.band):
        if merged and signal.band[0] <= merged[-1].band[1]:
            for tone in signal.tones:
                merged[-1].add_tone(tone)
            merged[-1].extend_band(signal.band)
        else:
            merged.append(signal)
    return merged
