"""Signal-class features of any burst, from its envelope and its coherence time."""

import math

import numpy as np

from ..jit import compile_kernel
from .base import FeatureEstimates, FeatureSpec

# The length of a packet depends on its payload, so longer active intervals count as this many samples.
_MAX_RUN_LENGTH = 512

# The within-emitter priors are wide, so that a payload cannot move these features by a significant amount.
ENVELOPE_SPECS = {
    "duty_cycle": FeatureSpec("dB", within_std=1.0, between_std=0.1, is_signal_class_feature=True),
    "run_length": FeatureSpec("dB", within_std=1.5, between_std=0.1, is_signal_class_feature=True),
    "coherence_time": FeatureSpec("dB", within_std=1.2, between_std=0.1, is_signal_class_feature=True),
}


def measure_envelope(active_intervals: np.ndarray, coherence_time: float) -> FeatureEstimates:
    """Return the features of ENVELOPE_SPECS. `coherence_time` is in samples."""
    coherence_db, duty_cycle_db, run_length_db = _compute_decibels(active_intervals, coherence_time)
    return {"coherence_time": (coherence_db, 0), "duty_cycle": (duty_cycle_db, 0), "run_length": (run_length_db, 0)}


@compile_kernel("UniTuple(f8, 3)(f8[:, ::1], f8)")
def _compute_decibels(active_intervals: np.ndarray, coherence_time: float) -> tuple[float, float, float]:
    """Return the coherence time, the duty cycle and the length-weighted mean length of the intervals, in dB."""
    length_sum = 0.0
    square_sum = 0.0
    for index in range(len(active_intervals)):
        length = active_intervals[index, 1] - active_intervals[index, 0]
        length_sum += length
        square_sum += length * length
    duty_cycle = length_sum / (active_intervals[-1, 1] - active_intervals[0, 0])
    run_length = min(square_sum / length_sum, _MAX_RUN_LENGTH)
    return 10 * math.log10(coherence_time), 10 * math.log10(duty_cycle), 10 * math.log10(run_length)
