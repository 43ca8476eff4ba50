"""Reception conditions that make a burst's features unreliable: clipping, a collision, a weak signal."""

from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel

# The fraction of a burst's I and Q values at full scale above which the burst counts as clipped.
MIN_CLIPPED_FRACTION = 0.002
# Clipping distorts the features measurably above this fraction.
_HARMFUL_CLIPPED_FRACTION = 0.03
_NEAR_FULL_SCALE = 0.98
_LEVEL_BLOCK_COUNT = 8
_MIN_LEVEL_BLOCK_LENGTH = 128
# A second transmitter of equal power adds 3 dB to part of a burst.
_COLLISION_STEP_DB = 2.2
# A signal that a stronger one interrupts is at most this far below it, and this far above the noise.
_MAX_INTERRUPTED_DEFICIT_DB = 18.0
_MIN_INTERRUPTED_SNR_DB = 6.0
_MIN_SNR_DB = 6.0
_WEAK_SIGNAL_DEFICIT_DB = 10.0


class Conditions(NamedTuple):
    """snr_db: NaN if unknown. level_step_db: the largest change of power between adjacent parts of the burst."""

    snr_db: float
    clipped_fraction: float
    level_step_db: float


class ConditionLimits(NamedTuple):
    """What the enrolled bursts of a signal class make acceptable. A comparison with NaN is false, and so passes."""

    typical_snr_db: float
    max_clipped_fraction: float
    max_level_step_db: float

    @classmethod
    def from_enrollment(cls, conditions: np.ndarray) -> "ConditionLimits":
        """`conditions` has one row of `Conditions` for each enrolled burst."""
        snrs_db, clipped_fractions, level_steps_db = conditions.T
        known_snrs_db = snrs_db[np.isfinite(snrs_db)]
        return cls(
            float(np.median(known_snrs_db)) if len(known_snrs_db) else np.nan,
            1.0 if clipped_fractions.max() > MIN_CLIPPED_FRACTION else _HARMFUL_CLIPPED_FRACTION,
            float(np.quantile(level_steps_db, 0.9)) + _COLLISION_STEP_DB,
        )

    def find_violation(self, conditions: Conditions) -> str | None:
        """Return the verdict's reason if `conditions` rule out a name."""
        if conditions.clipped_fraction > self.max_clipped_fraction:
            return "clipped"
        if conditions.snr_db < _MIN_SNR_DB and self.is_weak(conditions):
            return "low_snr"
        if conditions.level_step_db > self.max_level_step_db:
            return "collision"
        return None

    def is_weak(self, conditions: Conditions) -> bool:
        return conditions.snr_db < self.typical_snr_db - _WEAK_SIGNAL_DEFICIT_DB


@compile_kernel("f8(c8[::1])")
def measure_clipped_fraction(iq: np.ndarray) -> float:
    """Return the fraction of I and Q values at full scale, weighted to the samples that hold the signal.

    A converter that overflows repeats its extreme value more often than it gives the values just below.
    """
    values = iq.view(np.float32)
    peak = np.float32(0)
    for n in range(len(values)):
        peak = max(peak, abs(values[n]))
    peak_count = 0
    near_count = 0
    energy = 0.0
    for n in range(len(values)):
        peak_count += abs(values[n]) == peak
        near_count += abs(values[n]) > np.float32(_NEAR_FULL_SCALE) * peak
        energy += float(np.float64(values[n]) ** 2)
    if peak == 0 or peak_count <= max(4, near_count - peak_count):
        return 0.0
    # At full scale a carrier has this many values, whatever silence surrounds it.
    signal_value_count = min(float(2 * energy / np.float64(peak) ** 2), len(values))
    return peak_count / signal_value_count


@compile_kernel()
def _sum_energy(iq: np.ndarray, start: int, stop: int) -> float:
    values = iq[start:stop].view(np.float32)
    energy = np.float32(0)
    for n in range(len(values)):
        energy += values[n] * values[n]
    return float(energy)


@compile_kernel()
def _measure_level_db(iq: np.ndarray, start: int, length: int) -> float:
    return 10 * np.log10(_sum_energy(iq, start, start + length) / length + 1e-30)


@compile_kernel("f8(c8[::1], f8[:, ::1], f8)")
def measure_interruption_step(iq: np.ndarray, active_intervals: np.ndarray, snr_db: float) -> float:
    """Return the step in dB from a steady, weaker signal directly before or after the active samples, or 0.

    A much stronger second transmitter is all that the active intervals contain, so they show no level step.
    """
    start = int(active_intervals[0, 0])
    stop = int(active_intervals[-1, 1])
    length = max((stop - start) // (2 * _LEVEL_BLOCK_COUNT), _MIN_LEVEL_BLOCK_LENGTH)
    if stop - start < length or np.isnan(snr_db):
        return 0.0
    max_step_db = min(snr_db - _MIN_INTERRUPTED_SNR_DB, _MAX_INTERRUPTED_DEFICIT_DB)
    # The outer block next to each edge holds the transient, so the two beyond it are compared.
    for inner_start, outer_start in ((start, start - 3 * length), (stop - length, stop + length)):
        if outer_start < 0 or outer_start + 2 * length > len(iq):
            continue
        first_db = _measure_level_db(iq, outer_start, length)
        second_db = _measure_level_db(iq, outer_start + length, length)
        step_db = _measure_level_db(iq, inner_start, length) - min(first_db, second_db)
        if 0 < step_db < max_step_db and abs(first_db - second_db) < _COLLISION_STEP_DB:
            return step_db
    return 0.0


@compile_kernel("f8(c8[::1], f8[:, ::1])")
def measure_level_step(iq: np.ndarray, active_intervals: np.ndarray) -> float:
    """Return the largest change of power, in dB, over two of the equal blocks that the active samples form.

    The first and last block, which hold the transients, are left out.
    """
    bounds = active_intervals.astype(np.int64)
    block_length = np.sum(bounds[:, 1] - bounds[:, 0]) // (_LEVEL_BLOCK_COUNT + 2)
    if block_length < _MIN_LEVEL_BLOCK_LENGTH:
        return 0.0
    energies = np.full(_LEVEL_BLOCK_COUNT + 3, 1e-30)
    position = 0
    for index in range(len(bounds)):
        start = bounds[index, 0]
        while start < bounds[index, 1]:
            stop = min(bounds[index, 1], start + block_length - position % block_length)
            energies[position // block_length] += _sum_energy(iq, start, stop)
            position += stop - start
            start = stop
    levels_db = 10 * np.log10(energies[1 : _LEVEL_BLOCK_COUNT + 1])
    return np.abs(levels_db[2:] - levels_db[:-2]).max()
