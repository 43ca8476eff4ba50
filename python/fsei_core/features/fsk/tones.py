"""Estimates the carrier, the deviation and the drift by generalized least squares on the phase.

The phase is sampled a quarter of a symbol before and after every transition. Its advances then alternate between
those across a transition and those along a run. The runs' advances grow with their length at the tone's frequency,
whatever the pulse shape, which only adds a constant. Noise in a phase sample enters two adjacent advances with
opposite signs, so the covariance is tridiagonal. It is estimated from the residuals: the fit is fully coherent on a
stable transmitter, and relies on the runs alone where the transitions jitter.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv, dptsv

from ...jit import compile_kernel
from .baseband import Baseband, measure_advance
from .transitions import Levels, Transitions

# The indices of the coefficients. The last four describe the transitions' shape, which the channel and the
# receiver's clipping change more than the transmitter does, so they are only nuisance parameters.
_CARRIER = 0
_DEVIATION = 1
_DRIFT = 2
_PHASE_LAG = 3  # The phase that a run loses at its two ends.
_RUN_OFFSET = 4  # The phase that runs of both tones gain, when rising and falling transitions differ in shape.
_TRANSITION_OFFSET = 5  # The phase that transitions of both directions gain, when one direction is late.
_TRANSITION_DRIFT = 6  # A drifting carrier moves the measured transition times, which hides part of its drift.
_COEFFICIENT_COUNT = 7

_GUARD_SYMBOLS = 0.25
_SMOOTHING_SYMBOLS = 0.25
_PASS_COUNT = 2
_OUTLIER_Z_SCORE = 3
# A smaller residual is no outlier: this many radians, plus this fraction of the deviation's phase advance.
_MIN_OUTLIER_PHASE = 1.5
_TONE_TOLERANCE = 0.05
_TRIMMING_COUNT = 4
_MAX_CORRELATION = 0.495  # Under 0.5, the covariance is positive definite.
_MIN_VARIANCE = 1e-6
_EXCLUDED_VARIANCE = 1e12
# Where all runs have one length, the offsets are collinear with the tones, and this prior decides. In symbols' phase.
_OFFSET_PRIOR_STD = 0.1


@dataclass(frozen=True)
class ToneFit:
    """Estimates and their standard errors, in radians per baseband sample.

    carrier: the midpoint of the tones.
    deviation: half their distance.
    drift: the change of the carrier per unit of ln(time since turn-on).
    """

    carrier: tuple[float, float]
    deviation: tuple[float, float]
    drift: tuple[float, float]


def fit_tones(
    baseband: Baseband, transitions: Transitions, period: float, coarse_tones: Levels, turn_on_time: float
) -> ToneFit | None:
    """Return the fit, or None if it is singular. Times are in baseband samples, and tones in radians per sample."""
    rows, is_valid = _build_regressors(
        baseband.phase, transitions.times, transitions.directions, transitions.packet_indices, period, turn_on_time
    )
    if not is_valid[1::2].any():
        return None
    coarse_deviation = (coarse_tones.high - coarse_tones.low) / 2
    prior_precisions = np.full(_COEFFICIENT_COUNT, 1 / _EXCLUDED_VARIANCE)
    prior_precisions[_PHASE_LAG:] = (_OFFSET_PRIOR_STD * coarse_deviation * period) ** -2

    coarse_carrier = coarse_tones.low + coarse_deviation
    residuals = rows[-1] - coarse_carrier * rows[_CARRIER] - coarse_deviation * rows[_DEVIATION]
    tolerances = _MIN_OUTLIER_PHASE + _TONE_TOLERANCE * coarse_deviation * rows[_CARRIER]
    for _ in range(_PASS_COUNT):
        variances, covariances = _estimate_covariance(residuals, is_valid, tolerances)
        *_, weighted_rows, status = dptsv(variances, covariances, rows.T)
        if status:
            return None
        gram = rows @ weighted_rows
        _, covariance, status = dposv(gram[:-1, :-1] + np.diag(prior_precisions), np.eye(_COEFFICIENT_COUNT))
        if status:
            return None
        coefficients = covariance @ gram[:-1, -1]
        residuals = rows[-1] - coefficients @ rows[:-1]
    estimates = list(zip(coefficients.tolist(), np.sqrt(np.abs(covariance.diagonal())).tolist(), strict=True))
    return ToneFit(estimates[_CARRIER], estimates[_DEVIATION], estimates[_DRIFT])


@compile_kernel()
def _sample_smoothed_phase(phase: np.ndarray, times: np.ndarray, width: float) -> np.ndarray:
    """Return the mean of `phase` over `width` samples around each of `times`."""
    integral = phase.copy()  # Element n becomes the integral up to time n + 0.5.
    for n in range(1, len(integral)):
        integral[n] += integral[n - 1]
    means = np.empty(len(times))
    for n in range(len(times)):
        start = times[n] - (width + 1) / 2
        means[n] = measure_advance(integral, start, start + width) / width
    return means


@compile_kernel("Tuple((f8[:, ::1], b1[::1]))(f8[::1], f8[::1], f8[::1], intp[::1], f8, f8)")
def _build_regressors(
    phase: np.ndarray,
    transition_times: np.ndarray,
    directions: np.ndarray,
    packets: np.ndarray,
    period: float,
    turn_on_time: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return one row per coefficient and then the phase advances, and a mask of the advances within a packet."""
    times = np.empty(2 * len(transition_times))
    for n in range(len(transition_times)):
        times[2 * n] = transition_times[n] - _GUARD_SYMBOLS * period
        times[2 * n + 1] = transition_times[n] + _GUARD_SYMBOLS * period
    phases = _sample_smoothed_phase(phase, times, _SMOOTHING_SYMBOLS * period)
    log_times = np.empty(len(times) - 1)
    for n in range(len(log_times)):
        log_times[n] = math.log(max((times[n] + times[n + 1]) / 2 - turn_on_time, period))
    mean_log_time = log_times.sum() / len(log_times)

    rows = np.zeros((_COEFFICIENT_COUNT + 1, len(log_times)))
    is_valid = np.empty(len(log_times), np.bool_)
    for n in range(len(log_times)):
        duration = times[n + 1] - times[n]
        rows[_CARRIER, n] = duration
        rows[_DRIFT, n] = duration * (log_times[n] - mean_log_time)
        rows[-1, n] = phases[n + 1] - phases[n]
        if n % 2 == 0:  # Across a transition.
            rows[_TRANSITION_OFFSET, n] = 1
            rows[_TRANSITION_DRIFT, n] = rows[_DRIFT, n] / period
            is_valid[n] = True
        else:
            rows[_DEVIATION, n] = directions[n // 2] * duration
            rows[_PHASE_LAG, n] = -directions[n // 2]
            rows[_RUN_OFFSET, n] = 1
            is_valid[n] = packets[n // 2] == packets[n // 2 + 1] and duration > 0
    return rows, is_valid


@compile_kernel("UniTuple(f8[::1], 2)(f8[::1], b1[::1], f8[::1])")
def _estimate_covariance(
    residuals: np.ndarray, is_valid: np.ndarray, tolerances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the diagonal and the first off-diagonal of the advances' covariance. Phase slips get no weight."""
    count = len(residuals)
    variances = np.empty(count)
    smallest_variance = _EXCLUDED_VARIANCE
    for parity in range(2):  # Transitions, then runs.
        variance = _EXCLUDED_VARIANCE
        for _ in range(_TRIMMING_COUNT):
            squared_sum = 0.0
            inlier_count = 0
            for n in range(parity, count, 2):
                is_inlier = abs(residuals[n]) < tolerances[n] or residuals[n] ** 2 < _OUTLIER_Z_SCORE**2 * variance
                variances[n] = _EXCLUDED_VARIANCE
                if is_valid[n] and is_inlier:
                    variances[n] = 0
                    squared_sum += residuals[n] ** 2
                    inlier_count += 1
            variance = squared_sum / max(inlier_count, 1) + _MIN_VARIANCE
        for n in range(parity, count, 2):
            variances[n] += variance
        smallest_variance = min(smallest_variance, variance)
    product_sum = 0.0
    pair_count = 0
    for n in range(1, count):
        if max(variances[n - 1], variances[n]) < _EXCLUDED_VARIANCE:
            product_sum += residuals[n - 1] * residuals[n]
            pair_count += 1
    noise_variance = min(max(-product_sum / max(pair_count, 1), 0.0), _MAX_CORRELATION * smallest_variance)
    return variances, np.full(count - 1, -noise_variance)
