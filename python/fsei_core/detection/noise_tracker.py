"""Tracking of the noise floor from one epoch's estimate to the next.

A power increase that lasts a whole epoch, has the autocorrelation of the preceding noise and has no cyclic prefix is
treated as a gain step. Any other increase is treated as a signal, regardless of its duration.
"""

import numpy as np

from ..jit import compile_kernel
from .cyclic_prefix import MAX_TEST_SAMPLES, has_cyclic_prefix
from .noise_floor import (
    CANDIDATE_DC_OFFSET,
    CANDIDATE_EPOCH_COUNT,
    DC_OFFSET,
    LAG1_AUTOCORRELATION,
    NOISE_POWER,
    UNKNOWN_NOISE_FLOOR,
    estimate_epoch_noise_floors,
)

_AUTOCORRELATION_TOLERANCE = 0.2
_MIN_DC_CONFIRMATION_EPOCHS = 12


@compile_kernel("b1(c16[::1], c16[::1], f8)")
def _is_gain_increase(floor: np.ndarray, estimate: np.ndarray, threshold_ratio: float) -> bool:
    """Return whether `estimate` is the first floor, or is well above `floor` and has the same autocorrelation."""
    if estimate[NOISE_POWER].real == np.inf:
        return False
    power = floor[NOISE_POWER].real
    if np.isnan(power):
        return True
    is_same_spectrum = abs(estimate[LAG1_AUTOCORRELATION] - floor[LAG1_AUTOCORRELATION]) < _AUTOCORRELATION_TOLERANCE
    return estimate[NOISE_POWER].real > power * threshold_ratio / 2 and (is_same_spectrum or power == 0)


@compile_kernel("void(c16[::1], c16[::1], f8, i8)")
def _update_noise_floor(
    floor: np.ndarray, estimate: np.ndarray, threshold_ratio: float, dc_confirmation_epochs: int
) -> None:
    """Update `floor` in place with one epoch's `estimate`."""
    estimated_power = estimate[NOISE_POWER].real
    if estimated_power == np.inf:
        return
    power = floor[NOISE_POWER].real
    if np.isnan(power):
        floor[:] = estimate
        return
    expected_dc_offset = floor[DC_OFFSET]
    is_gain_increase = _is_gain_increase(floor, estimate, threshold_ratio)
    if is_gain_increase and power > 0:
        expected_dc_offset *= np.sqrt(estimated_power / power)
    if is_gain_increase or estimated_power <= power * threshold_ratio / 2:
        floor[NOISE_POWER] = estimated_power
        floor[LAG1_AUTOCORRELATION] = estimate[LAG1_AUTOCORRELATION]

    # A DC step may be a carrier at the center frequency, so it is accepted only after it outlasts any burst.
    squared_dc_tolerance = floor[NOISE_POWER].real * threshold_ratio / 2
    if abs(estimate[DC_OFFSET] - floor[CANDIDATE_DC_OFFSET]) ** 2 <= squared_dc_tolerance:
        floor[CANDIDATE_EPOCH_COUNT] += 1
    else:
        floor[CANDIDATE_DC_OFFSET] = estimate[DC_OFFSET]
        floor[CANDIDATE_EPOCH_COUNT] = 0
    is_decrease = abs(estimate[DC_OFFSET]) < abs(expected_dc_offset)
    is_within_tolerance = abs(estimate[DC_OFFSET] - expected_dc_offset) ** 2 < squared_dc_tolerance
    is_confirmed = floor[CANDIDATE_EPOCH_COUNT].real >= dc_confirmation_epochs
    if is_decrease or is_within_tolerance or is_confirmed:
        floor[DC_OFFSET] = estimate[DC_OFFSET]


class NoiseFloorTracker:
    """Measures consecutive epochs of a stream. Lengths are in samples, and `threshold_ratio` is a power ratio."""

    def __init__(self, cell_length: int, epoch_length: int, max_burst_length: int, threshold_ratio: float) -> None:
        self._cell_length = cell_length
        self._epoch_length = epoch_length
        self._threshold_ratio = threshold_ratio
        self._dc_confirmation_epochs = max(max_burst_length // epoch_length - 1, _MIN_DC_CONFIRMATION_EPOCHS)
        self._floor = UNKNOWN_NOISE_FLOOR.copy()
        self._quantization_noise_power = 0.0
        self._is_ofdm_present = False

    def measure_epochs(
        self, iq: np.ndarray, quantization_noise_powers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each cell's mean, each cell's variance, and the noise floor after each epoch of `iq`.

        `quantization_noise_powers` has the lower bound of each epoch's noise power, or 0 to keep the previous bound.
        """
        means, variances, estimates = estimate_epoch_noise_floors(iq, self._cell_length, self._epoch_length)
        floors = np.empty_like(estimates)
        for epoch, estimate in enumerate(estimates):
            self._quantization_noise_power = quantization_noise_powers[epoch] or self._quantization_noise_power
            is_quantization_limited = estimate[NOISE_POWER].real < self._quantization_noise_power
            if is_quantization_limited:
                estimate[NOISE_POWER] = self._quantization_noise_power
            # Sparse one-step impulses have isolated autocorrelation peaks too.
            if not is_quantization_limited and _is_gain_increase(self._floor, estimate, self._threshold_ratio):
                self._is_ofdm_present = self._detect_ofdm(iq, variances, epoch, estimate)
            else:
                self._is_ofdm_present = False
            if not self._is_ofdm_present:
                _update_noise_floor(self._floor, estimate, self._threshold_ratio, self._dc_confirmation_epochs)
            floors[epoch] = self._floor
        return means, variances, floors

    def _detect_ofdm(self, iq: np.ndarray, variances: np.ndarray, epoch: int, estimate: np.ndarray) -> bool:
        """Return whether the cells of `epoch` that `estimate` would take for noise are OFDM."""
        start = epoch * self._epoch_length
        epoch_iq = iq[start : start + self._epoch_length]
        if self._is_ofdm_present and len(epoch_iq) < self._epoch_length:
            return True  # A stream's last epoch can be too short for the test.
        cell_count = min(len(epoch_iq), MAX_TEST_SAMPLES) // self._cell_length
        cells = epoch_iq[: cell_count * self._cell_length].reshape(cell_count, self._cell_length)
        cells = cells - np.complex64(estimate[DC_OFFSET])
        cell_variances = variances[start // self._cell_length :][:cell_count]
        cells[cell_variances > self._threshold_ratio * estimate[NOISE_POWER].real] = 0
        return has_cyclic_prefix(cells.ravel())
