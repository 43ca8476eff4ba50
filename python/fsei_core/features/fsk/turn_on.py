"""Measures the start of a frame: the amplitude ramp, and the phase that the synthesizer gains while it settles."""

import math
import statistics

import numpy as np

from ...jit import compile_kernel
from .baseband import Baseband, measure_advance
from .tones import ToneFit
from .transitions import Keying

_MIN_WINDOW_SAMPLES = 24
_RAMP_WINDOW_SYMBOLS = 10  # On each side of the half-amplitude time.
# The ramp is measured between these fractions of the full amplitude, which noise alone does not reach.
_RAMP_LOW = 0.25
_RAMP_HIGH = 0.8
_RAMP_AREA = 1 / 6  # The integral of x (1 - x) from 0 to 1.

_SETTLING_SYMBOLS = 4
_REFERENCE_WINDOW_COUNT = 8  # Later windows of the same length, whose scatter is the standard error.
_GUARD_SYMBOLS = 0.25  # Skipped after the turn-on and around each transition.
_MIN_WINDOW_COUNT = 3
_SETTLING_RELATIVE_ERROR = 0.08  # The received level moves the turn-on time along the transient.
# After an abrupt turn-on, an earlier transition is part of the transient. During a ramp, it is part of the data.
_MIN_FIRST_RUN_SYMBOLS = 0.6
_MIN_RAMP_AMPLITUDE_RATIO = 0.5  # Of the amplitudes one guard before the turn-on time and at it.


def measure_rise_time(baseband: Baseband, frame: np.ndarray, period: float) -> tuple[float, float] | None:
    """Return the duration of the equivalent linear ramp in baseband samples, and its relative standard error.

    Return None if the burst starts after the ramp.
    """
    window_length = max(int(_RAMP_WINDOW_SYMBOLS * period), _MIN_WINDOW_SAMPLES)
    window_length = min(window_length, int(frame[1] - frame[0]) // 2)
    start = max(int(frame[0]) - window_length, 0)
    stop = int(frame[0]) + window_length
    plateau = baseband.amplitude[stop : stop + window_length]
    full_amplitude = float(plateau.mean())
    if frame[0] < 1 or not full_amplitude > 0:
        return None
    amplitudes = baseband.amplitude[start:stop] / full_amplitude
    # Only the samples from the last one below the ramp to the first one above it count.
    half_index = int(frame[0]) - start
    low_indices = np.flatnonzero(amplitudes[:half_index] < _RAMP_LOW)
    high_indices = half_index + np.flatnonzero(amplitudes[half_index:] > _RAMP_HIGH)
    if not len(low_indices) or not len(high_indices):
        return None
    progress = np.clip((amplitudes[low_indices[-1] : high_indices[0]] - _RAMP_LOW) / (_RAMP_HIGH - _RAMP_LOW), 0, 1)
    duration = max(float(progress @ (1 - progress)) / _RAMP_AREA / (_RAMP_HIGH - _RAMP_LOW), 1.0)
    relative_noise = float(plateau.std()) / full_amplitude
    return duration, relative_noise / (_RAMP_HIGH - _RAMP_LOW)


def measure_settling_phase(
    baseband: Baseband, keying: Keying, tones: ToneFit, period: float
) -> tuple[float, float] | None:
    """Return the phase that the frames' first symbols gain over their tones, and its standard error, in radians.

    Return None if no frame has both a turn-on and enough symbols.
    """
    window_length = max(int(_SETTLING_SYMBOLS * period), 1)
    guard = _GUARD_SYMBOLS * period
    transitions = keying.transitions
    frame_phases = []
    for start, stop in keying.frames.tolist():
        earlier_amplitude = baseband.amplitude[max(int(start - guard), 0)]
        is_ramped = earlier_amplitude > _MIN_RAMP_AMPLITUDE_RATIO * baseband.amplitude[int(start)]
        transient_stop = start if is_ramped else start + _MIN_FIRST_RUN_SYMBOLS * period
        first, last = transitions.times.searchsorted((transient_stop, stop)).tolist()
        window_count = min(int(stop - start - 2) // window_length, 1 + _REFERENCE_WINDOW_COUNT)
        if start < 1 or first >= last or window_count < _MIN_WINDOW_COUNT:
            continue
        run_limits = np.concatenate(([start], transitions.times[first:last], [stop]))
        levels = np.concatenate(([-transitions.directions[first]], transitions.directions[first:last]))
        frequencies = tones.carrier[0] + tones.deviation[0] * levels
        frame_phases.append(
            _sum_excess_phases(baseband.phase, run_limits, frequencies, guard, window_length, window_count)
        )
    if not frame_phases:
        return None
    reference_phases = np.concatenate([phases[1:] for phases in frame_phases])
    # The later windows' mean is the bias that the receiver's clipping and filter give every window.
    reference_mean = reference_phases.sum() / len(reference_phases)
    settling_phase = statistics.median(phases[0] for phases in frame_phases) - reference_mean
    deviations = reference_phases - reference_mean
    noise_error = math.sqrt(deviations @ deviations / (len(deviations) - 1) / len(frame_phases))
    return float(settling_phase), math.hypot(noise_error, _SETTLING_RELATIVE_ERROR * settling_phase)


@compile_kernel("f8[::1](f8[::1], f8[::1], f8[::1], f8, i8, i8)")
def _sum_excess_phases(
    phase: np.ndarray,
    run_limits: np.ndarray,
    frequencies: np.ndarray,
    guard: float,
    window_length: int,
    window_count: int,
) -> np.ndarray:
    """Return the phase that the runs gain over their `frequencies` in each window from `run_limits[0]` on."""
    excess_phases = np.zeros(window_count)
    for window in range(window_count):
        window_start = run_limits[0] + window * window_length
        for run in range(len(frequencies)):
            start = max(run_limits[run] + guard, window_start)
            stop = min(run_limits[run + 1] - guard, window_start + window_length)
            if start < stop:
                excess_phases[window] += measure_advance(phase, start, stop) - frequencies[run] * (stop - start)
    return excess_phases
