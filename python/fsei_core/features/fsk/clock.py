"""Recovers the symbol clock from the transitions, and decides the symbols."""

import cmath
import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from ...jit import compile_kernel
from .baseband import Baseband, measure_advance
from .transitions import MIN_TRANSITION_COUNT, Keying, Transitions, cluster_levels

# The symbol rates that are searched, in cycles per short run. They exclude each other's harmonics.
_MIN_RATE = 0.7
_MAX_RATE = 1.35
_BINS_PER_RUN = 8
_ZERO_PADDING_FACTOR = 3
_MAX_SEARCHED_PACKETS = 8
_MAX_SEARCHED_RUNS = 2048
_MAX_TIMING_ERROR = 0.3  # Symbols. A transition that is further from the clock does not refine it.
_REFINEMENT_COUNT = 2
_MIN_COHERENCE = 0.5
_SEPARATION_SPAN_SYMBOLS = 4
# The part of a neighbor's phase advance that Gaussian shaping and the band filter typically spread into a symbol.
_INTERFERENCE_FRACTION = 0.15


@dataclass(frozen=True, eq=False)
class SymbolClock:
    """A clock with one period for the burst and one phase per packet. Times are in baseband samples.

    origins: the time of a symbol boundary in each packet.
    """

    period: float
    period_error: float
    origins: np.ndarray


@dataclass(frozen=True, eq=False)
class Symbols:
    """The symbol decisions of all packets.

    transitions: those between the decided symbols, at the clock's times.
    separation: how well the decisions explain the phase, on the scale of `Levels.separation`.
    """

    transitions: Transitions
    separation: float


def recover_clock(keying: Keying) -> SymbolClock | None:
    """Return the symbol clock, or None if the transitions follow none, as in pulse-width keying."""
    transitions = keying.transitions
    packets = transitions.packet_indices
    start_times = transitions.times[np.searchsorted(packets, np.arange(packets[-1] + 1))]
    times = transitions.times - start_times[packets]
    period = keying.short_run_length / _search_rate(times / keying.short_run_length, packets)
    period, period_error, origins = _fit_clock(times, transitions.directions, packets, period)
    if period < keying.short_run_length / 2:
        return None
    return SymbolClock(period, period_error, origins + start_times)


@compile_kernel()
def _estimate_origins(times: np.ndarray, packets: np.ndarray, period: float) -> tuple[np.ndarray, float]:
    """Return each packet's clock phase as a time, and the transitions' coherence with the clock, 0 to 1."""
    phasor_sums = np.zeros(packets[-1] + 1, np.complex128)
    for n in range(len(times)):
        phasor_sums[packets[n]] += cmath.rect(1.0, math.tau * times[n] / period)
    origins = np.empty(len(phasor_sums))
    coherence = 0.0
    for packet in range(len(origins)):
        origins[packet] = cmath.phase(phasor_sums[packet]) * period / math.tau
        coherence += abs(phasor_sums[packet]) / len(times)
    return origins, coherence


@compile_kernel()
def _accumulate_moments(
    times: np.ndarray, directions: np.ndarray, packets: np.ndarray, period: float, origins: np.ndarray
) -> np.ndarray:
    """Return each packet's Gram matrix of (1, symbol index, direction, timing error), without the outliers."""
    moments = np.zeros((len(origins), 4, 4))
    for n in range(len(times)):
        position = (times[n] - origins[packets[n]]) / period
        symbol_index = np.rint(position)
        if abs(position - symbol_index) < _MAX_TIMING_ERROR:
            terms = (1.0, symbol_index, directions[n], position - symbol_index)
            for row in range(4):
                for column in range(4):
                    moments[packets[n], row, column] += terms[row] * terms[column]
    return moments


@compile_kernel()
def _center_moments(moments: np.ndarray) -> np.ndarray:
    """Return the sum over the packets of the last three terms' Gram matrices about each packet's means."""
    gram = np.zeros((3, 3))
    for moment in moments:
        for row in range(3):
            for column in range(3):
                mean_product = moment[0, row + 1] * moment[0, column + 1] / max(moment[0, 0], 1)
                gram[row, column] += moment[row + 1, column + 1] - mean_product
    return gram


@compile_kernel("Tuple((f8, f8, f8[::1]))(f8[::1], f8[::1], intp[::1], f8)")
def _fit_clock(
    times: np.ndarray, directions: np.ndarray, packets: np.ndarray, period: float
) -> tuple[float, float, np.ndarray]:
    """Return the refined period, its standard error and the packets' origins. The period is 0 without a clock.

    The timing errors are regressed on the symbol index, and on the direction, since the two edges differ in delay.
    """
    origins, coherence = _estimate_origins(times, packets, period)
    if coherence < _MIN_COHERENCE:
        return 0.0, 0.0, origins
    relative_variance = 0.0
    for _ in range(_REFINEMENT_COUNT):
        moments = _accumulate_moments(times, directions, packets, period, origins)
        gram = _center_moments(moments)
        determinant = gram[0, 0] * gram[1, 1] - gram[0, 1] ** 2
        degrees_of_freedom = moments[:, 0, 0].sum() - len(origins) - 2
        if determinant < 1 or degrees_of_freedom < MIN_TRANSITION_COUNT // 2:
            return 0.0, 0.0, origins
        slope = (gram[1, 1] * gram[0, 2] - gram[0, 1] * gram[1, 2]) / determinant
        delay = (gram[0, 0] * gram[1, 2] - gram[0, 1] * gram[0, 2]) / determinant
        jitter_variance = max(gram[2, 2] - slope * gram[0, 2] - delay * gram[1, 2], 0) / degrees_of_freedom
        # An RC oscillator differs between bursts at least as much as between packets, however small its jitter.
        scatter = jitter_variance * (1 - len(origins))
        for packet in range(len(origins)):
            count, index_sum, direction_sum, error_sum = moments[packet, 0]
            origins[packet] += period * (error_sum - slope * index_sum - delay * direction_sum) / max(count, 1)
            own_gram = _center_moments(moments[packet : packet + 1])
            scatter += (own_gram[0, 2] - slope * own_gram[0, 0] - delay * own_gram[0, 1]) ** 2 / max(own_gram[0, 0], 1)
        relative_variance = max(jitter_variance * gram[1, 1] / determinant, scatter / gram[0, 0])
        period *= 1 + slope
    return period, period * math.sqrt(relative_variance), origins


def _search_rate(times: np.ndarray, packets: np.ndarray) -> float:
    """Return the strongest frequency in the packets' summed periodograms. `times` are in short runs."""
    is_searched = (packets < _MAX_SEARCHED_PACKETS) & (times < _MAX_SEARCHED_RUNS)
    bins = np.rint(times[is_searched] * _BINS_PER_RUN).astype(np.intp)
    length = fft.next_fast_len(_ZERO_PADDING_FACTOR * (int(bins.max()) + _BINS_PER_RUN), real=True)
    impulses = np.zeros((min(packets[-1] + 1, _MAX_SEARCHED_PACKETS), length), np.float32)
    impulses[packets[is_searched], bins] = 1
    bins_per_rate = length / _BINS_PER_RUN
    first_bin = int(_MIN_RATE * bins_per_rate)
    spectra = fft.rfft(impulses)[:, first_bin : int(_MAX_RATE * bins_per_rate) + 1]
    return float(first_bin + np.abs(spectra).sum(axis=0).argmax()) / bins_per_rate


def decide_symbols(baseband: Baseband, transitions: Transitions, clock: SymbolClock) -> Symbols:
    """Decide each symbol by its phase advance, from one before each packet's first transition to one after its last."""
    start_times, packets, advances = _measure_symbols(
        baseband.phase, transitions.times, transitions.packet_indices, clock.origins, clock.period
    )
    levels = cluster_levels(advances)
    values = _decide_values(advances, levels.low, levels.high)
    changes = np.flatnonzero((values[1:] != values[:-1]) & (packets[1:] == packets[:-1])) + 1
    decided = Transitions(start_times[changes], values[changes], packets[changes])
    return Symbols(decided, _measure_separation(advances, values))


@compile_kernel("Tuple((f8[::1], intp[::1], f8[::1]))(f8[::1], f8[::1], intp[::1], f8[::1], f8)")
def _measure_symbols(
    phase: np.ndarray, times: np.ndarray, packets: np.ndarray, origins: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each symbol's start time, packet index and phase advance. `times` and `packets` are the transitions'."""
    first_indices = np.empty(len(origins), np.intp)
    symbol_counts = np.empty(len(origins), np.intp)
    for n in range(len(times)):
        packet = packets[n]
        symbol_index = round((times[n] - origins[packet]) / period)
        if n == 0 or packet != packets[n - 1]:
            first_indices[packet] = symbol_index - 1
        symbol_counts[packet] = symbol_index - first_indices[packet] + 1
    start_times = np.empty(symbol_counts.sum())
    symbol_packets = np.empty(len(start_times), np.intp)
    advances = np.empty(len(start_times))
    k = 0
    for packet in range(len(origins)):
        for offset in range(symbol_counts[packet]):
            start_times[k] = origins[packet] + period * (first_indices[packet] + offset)
            symbol_packets[k] = packet
            advances[k] = measure_advance(phase, start_times[k], start_times[k] + period)
            k += 1
    return start_times, symbol_packets, advances


@compile_kernel("f8[::1](f8[::1], f8, f8)")
def _decide_values(advances: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return 1 or -1 for each symbol, given the two levels of `advances`. Its neighbors move the threshold."""
    midpoint = (low + high) / 2
    interference = _INTERFERENCE_FRACTION * (high - low) / 2
    values = np.empty(len(advances))
    for k in range(len(advances)):
        threshold = midpoint
        for neighbor in (k - 1, k + 1):
            if 0 <= neighbor < len(advances):
                threshold += math.copysign(interference, advances[neighbor] - midpoint)
        values[k] = 1.0 if advances[k] > threshold else -1.0
    return values


@compile_kernel()
def _compute_centered_sums(values: np.ndarray) -> np.ndarray:
    """Return the moving sums of _SEPARATION_SPAN_SYMBOLS `values`, minus their mean."""
    sums = np.empty(max(len(values) - _SEPARATION_SPAN_SYMBOLS + 1, 0))
    for k in range(len(sums)):
        sums[k] = values[k : k + _SEPARATION_SPAN_SYMBOLS].sum()
    mean = sums.sum() / len(sums)
    for k in range(len(sums)):
        sums[k] -= mean
    return sums


@compile_kernel("f8(f8[::1], f8[::1])")
def _measure_separation(advances: np.ndarray, values: np.ndarray) -> float:
    """Return twice the ratio of the explained to the unexplained RMS phase advance over several symbols.

    Noise and intersymbol interference do not accumulate over symbols, but the phase of another modulation does.
    """
    value_sums = _compute_centered_sums(values)
    advance_sums = _compute_centered_sums(advances)
    value_energy = 0.0
    advance_energy = 0.0
    correlation = 0.0
    for k in range(len(value_sums)):
        value_energy += value_sums[k] ** 2
        advance_energy += advance_sums[k] ** 2
        correlation += value_sums[k] * advance_sums[k]
    return 2 * math.sqrt(correlation**2 / max(value_energy * advance_energy - correlation**2, 1e-9))
