"""The measurements that every burst gets, whatever its waveform, for a whole batch in one call."""

import numpy as np

from ..dsp.active_intervals import find_active_intervals
from ..jit import compile_kernel
from ..scoring.conditions import measure_clipped_fraction, measure_interruption_step, measure_level_step


@compile_kernel("f8[::1](c8[::1], i8[::1])")
def measure_clipped_fractions(iq: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    fractions = np.empty(len(offsets) - 1)
    for index in range(len(fractions)):
        fractions[index] = measure_clipped_fraction(iq[offsets[index] : offsets[index + 1]])
    return fractions


@compile_kernel("(c8[::1], i8[::1], f8[::1])")
def measure_envelopes(
    iq: np.ndarray, offsets: np.ndarray, snrs_db: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return each packed burst's active intervals, its level step in dB, and whether it is all zeros."""
    all_intervals = []
    level_steps_db = np.empty(len(snrs_db))
    is_silent = np.ones(len(snrs_db), np.bool_)
    for index in range(len(snrs_db)):
        burst = iq[offsets[index] : offsets[index + 1]]
        intervals = find_active_intervals(burst)
        all_intervals.append(intervals)
        interruption_step_db = measure_interruption_step(burst, intervals, snrs_db[index])
        level_steps_db[index] = max(measure_level_step(burst, intervals), interruption_step_db)
        for sample in burst:
            if sample != 0:
                is_silent[index] = False
                break
    return all_intervals, level_steps_db, is_silent
