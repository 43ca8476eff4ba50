"""The shape of a turn-on, and the clock that times a signal's edges. Times are in samples."""

from collections.abc import Sequence

import numpy as np
import scipy.fft

from ..jit import compile_kernel
from ..sampling import subsample_evenly

MIN_EDGE_COUNT = 8
# The relative distance from the nominal clock within which an emitter's own clock is searched.
CLOCK_TOLERANCE = 0.015
_LEAD_LENGTH = 12
_MAX_SETTLING_LENGTH = 64
_MAX_TURN_ON_COUNT = 128
_MAX_EDGE_COUNT = 400
_MAX_EDGE_SPAN = 2**19
_MAX_GRID_SIZE = 2**14
_MAX_EDGE_PHASE = 1.2
_MIN_CLOCK_COHERENCE = 0.7
_MIN_JITTER = 0.05


@compile_kernel("f8[:, ::1](c8[::1], f8[:, ::1], f8, b1)")
def measure_rise_times(iq: np.ndarray, intervals: np.ndarray, carrier: float, is_tone: bool) -> np.ndarray:
    """Return the rise time, its standard error and the initial phase in radians of each interval that has a lead-in.

    With g the envelope over its settled value, 6∫g(1 − g) is the length of a linear ramp, wherever it starts.
    """
    results = np.empty((min(len(intervals), _MAX_TURN_ON_COUNT), 3))
    count = 0
    for index in range(len(results)):
        start = int(round(intervals[index, 0]))
        settling_length = min(int(intervals[index, 1] - intervals[index, 0]) // 3, _MAX_SETTLING_LENGTH)
        follows_closely = index > 0 and start - intervals[index - 1, 1] < 2 * _LEAD_LENGTH
        if settling_length < _LEAD_LENGTH or start < _LEAD_LENGTH or follows_closely:
            continue
        pulse = np.empty(_LEAD_LENGTH + 3 * settling_length - settling_length // 4, np.complex128)
        phasor_step = np.exp(-2j * np.pi * carrier)
        phasor = 1 + 0j
        for n in range(len(pulse)):
            sample = iq[start - _LEAD_LENGTH + n]
            pulse[n] = sample * phasor if is_tone else np.sqrt(sample.real**2 + sample.imag**2)
            phasor *= phasor_step
        ramp_stop = _LEAD_LENGTH + settling_length // 2
        settled = pulse[_LEAD_LENGTH + settling_length :]
        settled_mean = settled.mean()
        initial_mean = pulse[_LEAD_LENGTH:ramp_stop].mean()
        if settled_mean != 0 and initial_mean != 0:
            gain = (pulse[:ramp_stop] * np.conj(initial_mean) / abs(initial_mean * settled_mean)).real
            # Taking g(1 − g) across adjacent samples excludes the noise power, and adds a constant 3 samples.
            results[count, 0] = 6 * np.sum(gain[1:] * (1 - gain[:-1]))
            results[count, 1] = 6 * np.std(settled) / abs(settled_mean) * np.sqrt(len(gain))
            results[count, 2] = np.angle(initial_mean / settled_mean)
            count += 1
    return results[:count]


@compile_kernel("UniTuple(f8, 3)(f8[::1], f8, f8)")
def estimate_symbol_clock(edges: np.ndarray, low: float, high: float) -> tuple[float, float, float]:
    """Return the rate from `low` to `high` that fits `edges` best, its standard error, and the coherence (0 to 1)."""
    times = edges[:_MAX_EDGE_COUNT] - edges[:_MAX_EDGE_COUNT].mean()
    grid_size = min(int(4 * (times[-1] - times[0]) * (high - low)) + 2, _MAX_GRID_SIZE)
    grid_step = (high - low) / (grid_size - 1)
    phasors = np.exp(2j * np.pi * low * times)
    phasor_steps = np.exp(2j * np.pi * grid_step * times)
    rate = low
    peak = 0.0
    for index in range(grid_size):
        total = 0j
        for n in range(len(times)):
            total += phasors[n]
            phasors[n] *= phasor_steps[n]
        if abs(total) > peak:
            rate = low + index * grid_step
            peak = abs(total)
    standard_error = 0.0
    coherence = 0.0
    for _ in range(2):  # Regress the edges' phases on time, without the edges that are far from the clock.
        phasors = np.exp(2j * np.pi * rate * times)
        phases = np.angle(phasors * np.conj(phasors.sum()))
        weights = (np.abs(phases) < _MAX_EDGE_PHASE) + 1e-9
        leverage = np.sum(weights * times**2)
        rate -= np.sum(weights * times * phases) / leverage / (2 * np.pi)
        standard_error = np.sqrt(np.sum(weights * phases**2) / weights.sum() / leverage) / (2 * np.pi)
        coherence = abs(phasors.mean())
    return rate, standard_error, coherence


def find_nominal_clock(edge_trains: Sequence[np.ndarray]) -> float:
    """Return the lowest rate that fits the edges of most bursts about as well as any, or 0 if there is none."""
    candidates = [rate for edges in subsample_evenly(edge_trains, 4) for rate in _list_candidate_rates(edges)]
    jitters = {}
    for rate in candidates:
        low = rate * (1 - CLOCK_TOLERANCE)
        high = rate * (1 + CLOCK_TOLERANCE)
        coherence = np.median(
            [estimate_symbol_clock(edges, low, high)[2] for edges in subsample_evenly(edge_trains, 9)]
        )
        if coherence > _MIN_CLOCK_COHERENCE:
            # In samples: a rate that only nearly divides the intervals fits well in phase, but not in time.
            jitters[rate] = np.sqrt(max(-2 * np.log(coherence), 0)) / (2 * np.pi * rate) + _MIN_JITTER
    return min((rate for rate in jitters if jitters[rate] < 2 * min(jitters.values())), default=0.0)


def _list_candidate_rates(edges: np.ndarray) -> list[float]:
    """Return the lowest rate that one burst's edges fit, and the three that they fit best."""
    times = (edges[:_MAX_EDGE_COUNT] - edges[0]).round().astype(int)
    times = times[times < _MAX_EDGE_SPAN]
    if len(times) < MIN_EDGE_COUNT:
        return []
    size = scipy.fft.next_fast_len(4 * times[-1], real=True)
    coherences = np.abs(scipy.fft.rfft(np.bincount(times).astype(np.float32), size))[: size // 8] / len(times)
    is_rising = coherences[1:-1] > np.maximum(coherences[:-2], _MIN_CLOCK_COHERENCE)
    peaks = np.flatnonzero(is_rising & (coherences[1:-1] >= coherences[2:])) + 1
    peaks = peaks[peaks > 0.7 * size / max(np.median(np.diff(times)), 1)]
    strongest_peaks = peaks[np.argsort(-coherences[peaks])[:3]]
    return [float(peak / size) for peak in (*peaks[:1], *strongest_peaks)]
