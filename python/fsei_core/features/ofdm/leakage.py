"""Carrier leakage in polar form. It spans 40 dB between radios, and its errors grow with its magnitude."""

import math

from ...jit import compile_kernel
from ..base import Estimate, FeatureSpec
from ..impairments import Coefficient

LEAKAGE_LEVEL = "leakage_level"
LEAKAGE_SPECS = {
    LEAKAGE_LEVEL: FeatureSpec("dB", within_std=0.8, between_std=8.0, receiver_std=0.5),
    "leakage_phase_cos": FeatureSpec("ratio", within_std=0.06, between_std=0.6, receiver_std=0.05),
    "leakage_phase_sin": FeatureSpec("ratio", within_std=0.06, between_std=0.6, receiver_std=0.05),
}

_MIN_AMPLITUDE = 0.005  # Added in quadrature, so that the level and the phase are stable where there is no leakage.
_DB_PER_NEPER = 20 / math.log(10)
# The leakages of several transmit chains add with the phases of their channels.
_MULTI_CHAIN_LEVEL_ERROR_DB = 2.5
_MULTI_CHAIN_PHASE_ERROR = 0.5


@compile_kernel("UniTuple(f8, 2)(f8, f8)")
def estimate_leakage_level(amplitude: float, standard_error: float) -> Estimate:
    """Return the level and its standard error in dB, from an `amplitude` relative to the burst's RMS amplitude."""
    floored_amplitude = math.hypot(amplitude, _MIN_AMPLITUDE)
    relative_error = standard_error / max(floored_amplitude, standard_error)
    return _DB_PER_NEPER * math.log(floored_amplitude), _DB_PER_NEPER * relative_error


@compile_kernel()
def get_leakage_estimates(leakage: Coefficient, multi_chain_weight: float) -> tuple[Estimate, Estimate, Estimate]:
    """Return the features of LEAKAGE_SPECS. `multi_chain_weight` is 0 for one transmit chain and 1 for several."""
    level, level_error = estimate_leakage_level(abs(leakage.value), leakage.standard_error)
    floored_amplitude = math.exp(level / _DB_PER_NEPER)
    phasor = leakage.value * (1 / floored_amplitude)
    phase_error = math.hypot(level_error / _DB_PER_NEPER, multi_chain_weight * _MULTI_CHAIN_PHASE_ERROR)
    level_error = math.hypot(level_error, multi_chain_weight * _MULTI_CHAIN_LEVEL_ERROR_DB)
    return (level, level_error), (phasor.real, phase_error), (phasor.imag, phase_error)
