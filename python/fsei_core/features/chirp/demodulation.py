"""Synchronization and demodulation of LoRa symbols, from any position in a packet.

Time is in chips, and frequency in bins of 1 / N cycles per chip, where N is the number of chips per symbol. Dechirping
turns an up-chirp into a tone at (shift + carrier - delay) bins. These terms are separated in four steps:

1. The fraction of the delay is the sampling phase at which the frequency wrap causes no phase jump in the tone.
2. The fraction of the carrier is then that of the tones.
3. The integer delay is the one that makes the phase continuous between symbols.
4. The integer carrier follows from the down-chirps, whose tone is at (carrier + delay), or else from the frequency
   at which the up-chirps wrap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft

from ...jit import compile_kernel

# With fewer samples per chip, the band's edges alias, so the frequency of the wrap is not observable.
MIN_OVERSAMPLING = 1.2
MIN_SYMBOL_COUNT = 2

_DELIMITER_SYMBOLS = 2.25  # The down-chirps between the sync word and the header.
_MIN_DELIMITER_SCORE = 0.125  # In symbols of noiseless down-chirp.
_SYNC_WORD_SYMBOL_COUNT = 2
# The header's shifts are 1 modulo 4, as are those of a payload with low data rate optimization.
_HEADER_SYMBOL_COUNT = 8
_HEADER_SHIFT_STEP = 4
_HEADER_SHIFT_OFFSET = 1
_MIN_DISTINCT_HEADER_SHIFTS = 5
_MIN_PREAMBLE_SYMBOL_COUNT = 3
_REPEAT_TOLERANCE_BINS = 2
_BOUNDARY_LAGS = (1, 3, 7)
_MAX_DELAY_SYMBOLS = 1 / 16  # Phase continuity at the sync word repeats with a period of 1/8 symbol.
_MIN_DELAY_RANGE = 3
_DELAY_PENALTY = 0.01  # At the end of the range. It breaks ties.
_SAMPLING_PHASES = np.arange(3) / 3
_FFT_PADDING = 4
_INTERPOLATION_HALF_LENGTH = 5
_EPSILON = 1e-20


@dataclass(frozen=True, eq=False)
class Demodulation:
    """The result of `demodulate_chirps`.

    correlation: of the symbols with ideal chirps, 0 to 1, less what noise reaches.
    carrier: in bins.
    integer_carrier_error: the standard error of the carrier's integer part, in bins.
    alias_period: the carrier is known only modulo this many bins; 0 if it is absolute.
    starts, lengths, shifts, directions: each symbol's start and length in chips, its cyclic shift, and 1 for an
        up-chirp or -1 for a down-chirp.
    """

    chip_count: int
    correlation: float
    carrier: float
    integer_carrier_error: float
    alias_period: int
    starts: np.ndarray
    lengths: np.ndarray
    shifts: np.ndarray
    directions: np.ndarray

    def build_waveform(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ideal samples at `times`, in chips, and a mask of those within a demodulated symbol."""
        indices = np.maximum(np.searchsorted(self.starts, times, "right") - 1, 0)
        symbol_times = times - self.starts[indices]
        shifts = self.shifts[indices]
        cycles = _compute_chirp_phase((symbol_times + shifts) % self.chip_count, self.chip_count)
        # Each symbol starts at phase 0. A single repeated shift is a preamble, whose symbols start at the wrap.
        if np.ptp(self.shifts):
            cycles -= _compute_chirp_phase(self.shifts, self.chip_count)[indices]
        waveform = _compute_phasors(cycles * self.directions[indices])
        return waveform, (symbol_times >= 0) & (symbol_times < self.lengths[indices])


def demodulate_chirps(
    iq: np.ndarray, oversampling: float, chip_count: int, expected_carrier: float = 0.0
) -> Demodulation | None:
    """Demodulate `iq`, which has `oversampling` samples per chip. Return None if it has too few up-chirps.

    expected_carrier: in bins. If the carrier is ambiguous, the alias nearest to this value is returned.
    """
    if len(iq) < MIN_SYMBOL_COUNT * chip_count * oversampling:
        return None
    chips = _interpolate_samples(iq, np.arange(int(len(iq) / oversampling)) * oversampling)
    up_starts, down_starts = _find_symbol_starts(chips, chip_count)
    if len(up_starts) < MIN_SYMBOL_COUNT:
        return None
    chirp = _get_base_chirp(chip_count)

    def sample_symbols(starts: np.ndarray) -> np.ndarray:
        positions = np.add.outer(starts, np.arange(chip_count)) * oversampling
        return _interpolate_samples(iq, positions.ravel()).reshape(-1, chip_count)

    sampling_phase = _estimate_sampling_phase(sample_symbols, up_starts, chip_count)
    up_chirps = sample_symbols(up_starts + sampling_phase)
    bins, carrier_fraction, amplitudes = _measure_tones(up_chirps * chirp.conj())
    is_adjacent = np.diff(up_starts) == chip_count
    delay, carrier_fraction = _estimate_delay(bins, amplitudes, is_adjacent, carrier_fraction, chip_count)

    integer_carrier_error = 0.0
    alias_period = 0
    is_complete = (down_starts[:2] >= 0) & (down_starts[:2] <= len(chips) - chip_count)
    if is_complete.any():
        peak_bins, peak_powers = _find_tones(sample_symbols(down_starts[:2] + sampling_phase) * chirp)
        down_bin = round(peak_bins[np.argmax(peak_powers)] - carrier_fraction)
        preamble_bins = bins[up_starts < down_starts[0]][:-_SYNC_WORD_SYMBOL_COUNT]
        if len(preamble_bins):
            delay = _wrap_centered(down_bin - preamble_bins[-1], chip_count) // 2
        integer_carrier = _wrap_centered(down_bin - delay, chip_count)
    else:
        candidates, step = _list_integer_carriers(bins + delay, chip_count)
        if oversampling >= MIN_OVERSAMPLING:
            neighbors = [sample_symbols(up_starts + sampling_phase + offset) for offset in (0.5, 1)]
            log_likelihoods = _score_wrap_frequencies([up_chirps, *neighbors], bins, carrier_fraction)
            integer_carrier, integer_carrier_error = _select_candidate(
                candidates, log_likelihoods[candidates + chip_count // 2]
            )
        else:
            integer_carrier = candidates[np.argmin(np.abs(candidates + carrier_fraction - expected_carrier))]
            alias_period = step

    starts = np.concatenate((up_starts, down_starts))
    order = np.argsort(starts)
    shifts = np.concatenate(((bins + delay - integer_carrier) % chip_count, np.zeros_like(down_starts)))
    lengths = np.full(len(starts), float(chip_count))
    if len(down_starts):
        lengths[-1] *= _DELIMITER_SYMBOLS % 1
    directions = np.repeat([1, -1], [len(up_starts), len(down_starts)])
    return Demodulation(
        chip_count=chip_count,
        correlation=_compute_correlation(up_chirps, amplitudes),
        carrier=float(integer_carrier + carrier_fraction),
        integer_carrier_error=integer_carrier_error,
        alias_period=alias_period,
        starts=starts[order] + sampling_phase + delay,
        lengths=lengths[order],
        shifts=shifts[order],
        directions=directions[order],
    )


def compute_second_differences(phasors: np.ndarray, lag: int, stride: int = 1) -> np.ndarray:
    """Return phasors of the phase's second difference: 2π · rate · lag² for a chirp, at any carrier."""
    return phasors[2 * lag :: stride] * phasors[lag:-lag:stride].conj() ** 2 * phasors[: -2 * lag : stride]


def normalize_amplitudes(iq: np.ndarray) -> np.ndarray:
    """Return `iq` with each nonzero sample scaled to magnitude 1."""
    return iq * (1 / (np.abs(iq) + _EPSILON))


def _find_symbol_starts(chips: np.ndarray, chip_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts of the up-chirps and of the down-chirps (three or none), to within a few chips."""
    phasors = normalize_amplitudes(chips)
    delimiter_start = _find_delimiter(phasors, chip_count)
    if delimiter_start is None:
        return _list_symbol_starts(_find_boundary(phasors, chip_count), len(chips), chip_count), np.zeros(0, int)
    delimiter_length = round(_DELIMITER_SYMBOLS * chip_count)
    # One edge locates a truncated delimiter poorly, so it is aligned with the up-chirps' boundaries.
    if delimiter_start < 0:
        boundary = _find_boundary(phasors[max(delimiter_start + delimiter_length, 0) :], chip_count)
        delimiter_start += _wrap_centered(boundary, chip_count)
    elif delimiter_start + chip_count > len(chips):
        boundary = _find_boundary(phasors[:delimiter_start], chip_count)
        delimiter_start += _wrap_centered(boundary - delimiter_start, chip_count)
    delimiter_stop = delimiter_start + delimiter_length
    starts_before = _list_symbol_starts(delimiter_start, len(chips), chip_count)
    starts_after = _list_symbol_starts(delimiter_stop, len(chips), chip_count)
    up_starts = np.append(starts_before[starts_before < delimiter_start], starts_after[starts_after >= delimiter_stop])
    return up_starts, np.arange(delimiter_start, delimiter_stop, chip_count)


def _list_symbol_starts(boundary: int, length: int, chip_count: int) -> np.ndarray:
    """Return the starts, whole symbols away from `boundary`, of the symbols that lie mostly within `length` chips."""
    return np.arange(_wrap_centered(boundary, chip_count), length - chip_count // 2, chip_count)


def _find_delimiter(phasors: np.ndarray, chip_count: int) -> int | None:
    """Return the start of the down-chirps, which may extend past either end, or None if there are none."""
    lag = round(chip_count**0.5 / 2)  # The second difference is then ±π/2.
    length = round(_DELIMITER_SYMBOLS * chip_count)
    padding = np.zeros(length, np.float32)
    totals = np.cumsum(np.concatenate((padding, -compute_second_differences(phasors, lag).imag, padding)))
    scores = totals[length:] - totals[:-length]
    index = int(np.argmax(scores))
    return index + 1 + lag - length if scores[index] > _MIN_DELIMITER_SCORE * chip_count else None


def _find_boundary(phasors: np.ndarray, chip_count: int) -> int:
    """Return the offset of the windows, one symbol long, within which the dechirped frequency is most constant."""
    tones = phasors * np.resize(_get_base_chirp(chip_count).conj(), len(phasors))
    row_count = len(tones) // chip_count + 3
    scores = np.zeros(chip_count)
    for lag in _BOUNDARY_LAGS:
        products = np.zeros(row_count * chip_count, np.complex64)
        first = chip_count + (lag + 1) // 2
        products[first : first + len(tones[lag:])] = tones[lag:] * tones[:-lag].conj()
        totals = np.cumsum(products).reshape(row_count, chip_count)
        scores += np.abs(np.diff(totals, axis=0)).sum(axis=0)
    return int(np.argmax(scores))


def _estimate_sampling_phase(
    sample_symbols: Callable[[np.ndarray], np.ndarray], starts: np.ndarray, chip_count: int
) -> float:
    """Return the fraction of a chip that, added to the up-chirps' `starts`, maximizes the power of their tones."""
    down_chirp = _get_base_chirp(chip_count).conj()
    peak_bins, _ = _find_tones(sample_symbols(starts) * down_chirp)
    is_repeat = np.abs(_wrap_centered(peak_bins - peak_bins[0], chip_count)) < _REPEAT_TOLERANCE_BINS
    repeat_count = int(np.cumprod(is_repeat).sum())
    if repeat_count >= min(_MIN_PREAMBLE_SYMBOL_COUNT, len(starts)):
        # The symbols of a preamble wrap at their boundaries, but only a wrap inside the window affects the power.
        starts = starts[: repeat_count - 1] + (chip_count // 2 - round(peak_bins[0])) % chip_count
    powers = [_find_tones(sample_symbols(starts + phase) * down_chirp)[1].sum() for phase in _SAMPLING_PHASES]
    return float(np.angle(np.exp(2j * np.pi * _SAMPLING_PHASES) @ powers)) / (2 * np.pi)


def _find_tones(tones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequency, in bins, and the power of each row's spectral peak."""
    magnitudes = np.abs(scipy.fft.fft(tones, _FFT_PADDING * tones.shape[1]))
    return magnitudes.argmax(axis=1) / _FFT_PADDING, magnitudes.max(axis=1).astype(float) ** 2


def _measure_tones(tones: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Return each row's integer bin, the fraction of a bin that all rows share, and each row's complex amplitude."""
    symbol_count, chip_count = tones.shape
    peak_bins, powers = _find_tones(tones)
    fraction = np.angle(np.exp(2j * np.pi * peak_bins) @ powers) / (2 * np.pi)
    bins = np.rint(peak_bins - fraction).astype(int)
    baseband = tones * _compute_phasors(np.outer(bins + fraction, np.arange(chip_count) / -chip_count))
    first_halves, second_halves = baseband.reshape(symbol_count, 2, -1).sum(axis=2).astype(complex).T
    fraction += np.angle(np.vdot(first_halves, second_halves)) / np.pi
    return bins, float(fraction), first_halves + second_halves


def _estimate_delay(
    bins: np.ndarray, amplitudes: np.ndarray, is_adjacent: np.ndarray, carrier_fraction: float, chip_count: int
) -> tuple[int, float]:
    """Return the integer delay of the symbols from their windows, and a more precise `carrier_fraction`.

    From one symbol to the next, the phase advances by (carrier_fraction - delay · bin difference / N) cycles.
    """
    max_delay = max(round(_MAX_DELAY_SYMBOLS * chip_count), _MIN_DELAY_RANGE)
    delays = np.arange(-max_delay, max_delay + 1)
    advances = (amplitudes[1:] * amplitudes[:-1].conj())[is_adjacent]
    cycles = np.outer(delays / chip_count, np.diff(bins)[is_adjacent]) - carrier_fraction
    sums = _compute_phasors(cycles) @ advances
    scores = sums.real / (np.abs(advances).sum() + _EPSILON) - _DELAY_PENALTY * (delays / max_delay) ** 2
    index = np.argmax(scores)
    return int(delays[index]), carrier_fraction + float(np.angle(sums[index])) / (2 * np.pi)


def _list_integer_carriers(bins: np.ndarray, chip_count: int) -> tuple[np.ndarray, int]:
    """Return the integer carriers that fit `bins`, each the sum of a shift and that carrier, and their spacing."""
    candidates = np.arange(-chip_count // 2, chip_count // 2)
    leading_bins = np.unique(bins[:_HEADER_SYMBOL_COUNT] % chip_count)
    if len(leading_bins) < _MIN_DISTINCT_HEADER_SHIFTS or np.ptp(leading_bins % _HEADER_SHIFT_STEP):
        return candidates, 1
    return candidates[(bins[0] - candidates) % _HEADER_SHIFT_STEP == _HEADER_SHIFT_OFFSET], _HEADER_SHIFT_STEP


def _score_wrap_frequencies(samples: list[np.ndarray], bins: np.ndarray, carrier_fraction: float) -> np.ndarray:
    """Return the log-likelihood that the up-chirps wrap at each integer frequency from 0 to N - 1 bins.

    The wrap lowers the frequency by one cycle per chip, which inverts the samples midway between the chips.
    `samples` holds the up-chirps sampled at each chip, half a chip later and one chip later.
    """
    up_chirps, midpoints, next_chips = samples
    chip_count = up_chirps.shape[1]
    frequency_indices = np.add.outer(bins + chip_count // 2, np.arange(chip_count)) % chip_count
    rotations = _compute_phasors((np.arange(chip_count) + carrier_fraction + 0.5) / (2 * chip_count))[frequency_indices]
    predictions = up_chirps * rotations + next_chips * rotations.conj()
    agreements = (midpoints * predictions.conj()).real
    sums = np.bincount(frequency_indices.ravel(), agreements.ravel(), chip_count)
    magnitudes = np.abs(sums) / len(bins)
    variance = np.mean(np.diff(magnitudes) ** 2) / 2 * len(bins)
    return (np.cumsum(sums) - sums) * (2 * magnitudes.mean() / (variance + _EPSILON))


def _select_candidate(candidates: np.ndarray, log_likelihoods: np.ndarray) -> tuple[int, float]:
    """Return the most likely of `candidates` and its posterior RMS error."""
    best = int(candidates[np.argmax(log_likelihoods)])
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max())
    return best, float(np.sqrt(np.average((candidates - best) ** 2, weights=likelihoods)))


def _compute_correlation(up_chirps: np.ndarray, amplitudes: np.ndarray) -> float:
    chip_count = up_chirps.shape[1]
    energy = np.count_nonzero(up_chirps, axis=1) @ np.sum(np.abs(up_chirps) ** 2, axis=1, dtype=float)
    explained_fraction = np.sum(np.abs(amplitudes) ** 2) / (energy + _EPSILON)
    noise_fraction = 2 * np.log(chip_count) / chip_count  # A bound on the largest of N bins of noise.
    return float(np.sqrt(np.clip((explained_fraction - noise_fraction) / (1 - noise_fraction), 0, 1)))


@lru_cache
def _get_base_chirp(chip_count: int) -> np.ndarray:
    return _compute_phasors(_compute_chirp_phase(np.arange(chip_count), chip_count))


def _compute_chirp_phase(times: np.ndarray, chip_count: int) -> np.ndarray:
    """Return the phase of the unshifted up-chirp, in cycles, at `times` from 0 to `chip_count`."""
    return times * (times / chip_count - 1) / 2


def _compute_phasors(cycles: np.ndarray) -> np.ndarray:
    """Return exp(2πj · cycles). Single-precision sines vectorize, and a complex exponential does not."""
    radians = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    phasors = np.empty(radians.shape, np.complex64)
    phasors.real = np.cos(radians)
    phasors.imag = np.sin(radians)
    return phasors


def _wrap_centered(value: Any, period: int) -> Any:
    return (value + period // 2) % period - period // 2


@compile_kernel("c8[::1](c8[::1], f8[::1])")
def _interpolate_samples(iq: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return `iq` at fractional `positions` by windowed-sinc interpolation, and 0 outside it."""
    half_length = _INTERPOLATION_HALF_LENGTH
    output = np.zeros(len(positions), np.complex64)
    weights = np.zeros(2 * half_length, np.float32)
    weights_fraction = -1.0
    for index in range(len(positions)):
        position = positions[index]
        if position < -0.5 or position > len(iq) - 0.5:
            continue
        first = int(position + 1) - half_length
        fraction = position - (first + half_length - 1)
        if abs(fraction - weights_fraction) > 1e-6:  # At an integer oversampling, the weights never change.
            weights_fraction = fraction
            sine = np.sin(np.pi * fraction) / np.pi
            for tap in range(len(weights)):
                offset = tap + 1 - half_length
                distance = fraction - offset
                sinc = 1.0 if abs(distance) < 1e-6 else (-sine if offset % 2 else sine) / distance
                weights[tap] = sinc * (1 - (distance / half_length) ** 2) ** 2
        total = np.complex64(0)
        for tap in range(max(-first, 0), min(len(weights), len(iq) - first)):
            total += weights[tap] * iq[first + tap]
        output[index] = total
    return output
