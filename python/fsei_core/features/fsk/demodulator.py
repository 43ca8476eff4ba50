"""Demodulates a burst as two-tone frequency modulation, and scores how well it fits."""

from dataclasses import dataclass

import numpy as np

from ...jit import compile_kernel
from ..order_statistics import select_by_rank
from .baseband import Baseband, measure_advance
from .clock import SymbolClock, decide_symbols, recover_clock
from .transitions import MIN_TRANSITION_COUNT, Keying, Transitions, detect_keying, select_frames

# A burst passes either by its two steady tones or by its symbol decisions. Each limit gives a quality of 0.5.
# The amplitude's standard deviation over its mean. Gaussian noise has 0.52, and a WiFi preamble as little as 0.31.
_MAX_AMPLITUDE_VARIATION = 0.38
_MAX_AMPLITUDE_VARIATION_BY_SYMBOLS = 0.3
# A frequency that is Gaussian has a separation of 2.7, a sweep 3.5, four tones 4.0, and a sinusoidal ripple 4.1.
_MIN_TONE_SEPARATION = 5.0
_MIN_SYMBOL_SEPARATION = 5.5
# In radians. The phase of a tone with a spur or with clipping ripples, but by at most π/2.
_MIN_PHASE_SWING = 1.75
_PHASE_SWING_QUANTILE = 0.9
_QUALITY_EXPONENT = 8
_MAX_DEMODULATED_VARIATION = 0.48
_MIN_AMPLITUDE = 1e-12

# Up to this index, tones that never settle are judged by their symbols. Above it, repeated chirps would pass.
_MAX_SYMBOL_DECISION_INDEX = 4.0
_MIN_SAMPLES_PER_SYMBOL = 1.9  # Of the input.
# Up to this index, the clock gives more accurate transition times than the discriminator.
_MAX_NARROWBAND_INDEX = 0.75


@dataclass(frozen=True, eq=False)
class Demodulation:
    """The result of `demodulate_fsk`.

    period: the symbol period in baseband samples. Without a clock, it is the length of the short runs.
    transitions: the most accurate ones.
    is_narrowband: the burst is MSK or close to it, and `transitions` lie on the clock.
    quality: 0 to 1.
    """

    keying: Keying
    clock: SymbolClock | None
    period: float
    transitions: Transitions
    is_narrowband: bool
    quality: float


def demodulate_fsk(baseband: Baseband) -> Demodulation | None:
    """Return the transitions and the clock, or None for too few transitions or a noise-like envelope."""
    frames = select_frames(baseband.frames)
    if not len(frames):
        return None
    amplitudes = baseband.amplitude[int(frames[0, 0]) : int(frames[0, 1])]
    amplitude_variation = max(float(amplitudes.std()), _MIN_AMPLITUDE) / max(float(amplitudes.mean()), _MIN_AMPLITUDE)
    if amplitude_variation > _MAX_DEMODULATED_VARIATION:
        return None
    keying = detect_keying(baseband, frames)
    if keying is None:
        return None
    clock = recover_clock(keying)
    period = clock.period if clock else keying.short_run_length
    modulation_index = (keying.tones.high - keying.tones.low) * period / (2 * np.pi)
    margin = min(keying.tones.separation / _MIN_TONE_SEPARATION, _MAX_AMPLITUDE_VARIATION / amplitude_variation)
    transitions = keying.transitions
    is_narrowband = False
    if clock and modulation_index < _MAX_SYMBOL_DECISION_INDEX and period * baseband.step > _MIN_SAMPLES_PER_SYMBOL:
        symbols = decide_symbols(baseband, transitions, clock)
        if len(symbols.transitions.times) >= MIN_TRANSITION_COUNT:
            envelope_margin = _MAX_AMPLITUDE_VARIATION_BY_SYMBOLS / amplitude_variation
            margin = max(margin, min(symbols.separation / _MIN_SYMBOL_SEPARATION, envelope_margin))
            is_narrowband = modulation_index < _MAX_NARROWBAND_INDEX
        if is_narrowband:
            transitions = symbols.transitions
    phase_swing = _measure_phase_swing(baseband.phase, keying.transitions.times, keying.transitions.packet_indices)
    margin = min(margin, phase_swing / _MIN_PHASE_SWING)
    quality = 1 - 1 / (1 + margin**_QUALITY_EXPONENT)
    return Demodulation(keying, clock, period, transitions, is_narrowband, float(quality))


@compile_kernel("f8(f8[::1], f8[::1], intp[::1])")
def _measure_phase_swing(phase: np.ndarray, times: np.ndarray, packets: np.ndarray) -> float:
    """Return the phase that the longer runs gain or lose against the mean frequency, in radians."""
    lengths = np.empty(len(times))
    advances = np.empty(len(times))
    run_count = 0
    for n in range(1, len(times)):
        if packets[n] == packets[n - 1]:
            lengths[run_count] = times[n] - times[n - 1]
            advances[run_count] = measure_advance(phase, times[n - 1], times[n])
            run_count += 1
    if run_count < MIN_TRANSITION_COUNT - 1:
        return 0.0
    mean_frequency = advances[:run_count].sum() / lengths[:run_count].sum()
    swings = np.empty(run_count)
    for n in range(run_count):
        swings[n] = abs(advances[n] - lengths[n] * mean_frequency)
    return select_by_rank(swings, int(_PHASE_SWING_QUANTILE * run_count))
