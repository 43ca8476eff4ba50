"""How the frequency of a pulse depends on the pulses before it."""

import numpy as np

from ...jit import compile_kernel
from ..base import FeatureEstimates
from .common import compute_median
from .pulses import Pulses

_MIN_PULSE_COUNT = 12
# In pulse periods: the time constant of the recent duty cycle, and the time at which the logarithmic drift begins.
_TIME_CONSTANT_PERIODS = 4
_OUTLIER_STDS = 4
_MAD_TO_STD = 1.4826
_RIDGE = 1e-9 * np.eye(3)  # Keeps the fit defined where a regressor is constant.
# The model is approximate, so the payload and the frame length move each estimate by about this fraction.
_RELATIVE_MODEL_ERROR = 0.08
# The relative error of the noise variance, which clipping and filtering add because they color the noise.
_RELATIVE_NOISE_ERROR = 0.3


def measure_frequency_drift(pulses: Pulses, period: float, sample_rate: float) -> FeatureEstimates:
    """Regress the pulses' frequencies on log time (heating) and on the recent duty cycle (supply pulling).

    `period` is in samples. Return both coefficients and the residual's standard deviation beyond the noise, in Hz.
    """
    if len(pulses.starts) < _MIN_PULSE_COUNT:
        return {}
    time_constant = _TIME_CONSTANT_PERIODS * period
    log_times = np.log1p((pulses.starts - pulses.starts[0]) / time_constant)
    duty_cycles = _compute_recent_duty_cycles(pulses.starts, pulses.widths, time_constant)
    regressors = np.column_stack((np.ones(len(log_times)), log_times, duty_cycles))
    frequencies = (pulses.frequencies - pulses.frequencies[0]) * sample_rate

    residuals = frequencies - regressors @ _fit_least_squares(regressors, frequencies)[0]
    deviations = np.abs(residuals - compute_median(residuals))
    is_inlier = deviations <= _OUTLIER_STDS * _MAD_TO_STD * compute_median(deviations)
    coefficients, standard_errors, variance = _fit_least_squares(regressors[is_inlier], frequencies[is_inlier])

    noise_variance = pulses.frequency_noise_variance * sample_rate**2
    jitter = np.sqrt(max(variance - noise_variance, 0))
    variance_error = np.hypot(variance * np.sqrt(2 / is_inlier.sum()), _RELATIVE_NOISE_ERROR * noise_variance)
    jitter_error = np.sqrt(jitter**2 + variance_error) - jitter
    return {
        "warm_up_drift": _add_model_error(coefficients[1], standard_errors[1]),
        "duty_cycle_pulling": _add_model_error(coefficients[2], standard_errors[2]),
        "frequency_jitter": _add_model_error(jitter, jitter_error),
    }


def _fit_least_squares(regressors: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the coefficients, their standard errors and the residual's variance."""
    covariance = np.linalg.inv(regressors.T @ regressors + _RIDGE)
    coefficients = covariance @ (values @ regressors)
    residuals = values - regressors @ coefficients
    variance = float(residuals @ residuals) / (len(values) - len(coefficients))
    return coefficients, np.sqrt(variance * covariance.diagonal()), variance


def _add_model_error(value: float, standard_error: float) -> tuple[float, float]:
    return float(value), float(np.hypot(standard_error, _RELATIVE_MODEL_ERROR * value))


@compile_kernel("f8[::1](f8[::1], f8[::1], f8)")
def _compute_recent_duty_cycles(starts: np.ndarray, widths: np.ndarray, time_constant: float) -> np.ndarray:
    """Return the exponential moving average of the on/off keying at each of `starts`."""
    duty_cycles = np.zeros(len(starts))
    for index in range(len(starts) - 1):
        at_turn_off = 1 - (1 - duty_cycles[index]) * np.exp(-widths[index] / time_constant)
        gap = starts[index + 1] - starts[index] - widths[index]
        duty_cycles[index + 1] = at_turn_off * np.exp(-gap / time_constant)
    return duty_cycles
