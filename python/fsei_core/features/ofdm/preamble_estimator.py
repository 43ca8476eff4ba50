"""Brings the start of a burst to the tuning and sample rate at which the 802.11 legacy preamble is fitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

import numpy as np

from ...dsp.filters import shift_frequency
from ...jit import compile_kernel
from ..base import CARRIER_OFFSET, MODULATION_QUALITY, FeatureEstimates, FeatureSpec, PreprocessedBurst
from ..impairments import DEFAULT_DC_OFFSET_STD, solve_impairments
from .correlation import convert_to_frequency
from .legacy_preamble import FIELD_PERIOD_COUNT, NATIVE_PERIOD, NO_PREAMBLE, generate_preamble, synchronize_preamble
from .preamble_fit import FEATURE_NAMES, PREAMBLE_SPECS, compute_preamble_features, create_fit_mask, create_layout
from .resampling import design_resampling_taps, resample_signal

MIN_PERIOD = 12
MAX_PERIOD = 1024

# A burst is resampled to _RESAMPLED_PERIOD unless its period is one of these, within the tolerance.
_DIRECT_PERIODS = range(NATIVE_PERIOD, 25)
_PERIOD_TOLERANCE = 2e-4
_RESAMPLED_PERIOD = 20
_MAX_RESAMPLING_DENOMINATOR = 512
_MAX_ALIAS_INDEX = 8  # The carrier is searched this many STF lines to each side of the band's center.
_MIN_SEARCH_QUALITY = 0.7  # Above the class threshold, because the best of many hypotheses can reach that by chance.
_SEARCH_RANGE = (-6, 28)  # In periods from the turn-on. It ends before the second STF of an 802.11n frame.
_ESTIMATE_DTYPE = np.dtype([("value", float), ("standard_error", float)])  # `tolist` converts it to a tuple.


@dataclass(frozen=True)
class PreambleEstimator:
    """period: the STF's period in samples. center: the typical carrier, in cycles per sample."""

    period: float
    center: float

    @classmethod
    def create(
        cls, bursts: Sequence[PreprocessedBurst], period: float, band_center: float
    ) -> "PreambleEstimator | None":
        """Return the estimator for preambles with this `period`, or None if no burst has one."""
        if not MIN_PERIOD <= period <= MAX_PERIOD:
            return None
        carriers = []
        for burst in bursts:
            carrier = cls(period, band_center)._search_carrier(burst)
            if carrier is not None:
                carriers.append(convert_to_frequency(np.exp(2j * np.pi * carrier), 1))
        return cls(period, sorted(carriers)[len(carriers) // 2]) if carriers else None

    def get_feature_specs(self) -> dict[str, FeatureSpec]:
        return PREAMBLE_SPECS

    def extract_batch(self, bursts: Sequence[PreprocessedBurst]) -> list[FeatureEstimates]:
        """Return each burst's estimates, which are empty if it has no preamble."""
        if not bursts:
            return []
        estimates = np.full((len(bursts), len(FEATURE_NAMES), 2), np.nan)
        _estimate_batch(
            estimates,
            *_concatenate_arrays([burst.iq for burst in bursts]),
            *_concatenate_arrays([burst.active_intervals for burst in bursts]),
            np.array([burst.sample_rate for burst in bursts], float),
            self.period,
            self.center,
            *_prepare_fit(self.period),
        )
        return [
            {name: estimate for name, estimate in zip(FEATURE_NAMES, row, strict=True) if not math.isnan(estimate[0])}
            for row in estimates.view(_ESTIMATE_DTYPE)[:, :, 0].tolist()
        ]

    def _search_carrier(self, burst: PreprocessedBurst) -> float | None:
        """Return the carrier in cycles per sample. The STF gives it modulo its line spacing, and the LTF the rest."""
        if not self.extract_batch([burst])[0]:
            return None
        indices = range(-_MAX_ALIAS_INDEX, _MAX_ALIAS_INDEX + 1)
        estimators = [PreambleEstimator(self.period, self.center + index / self.period) for index in indices]
        candidates = filter(None, [estimator.extract_batch([burst])[0] for estimator in estimators])
        best = max(candidates, key=lambda features: features[MODULATION_QUALITY][0])
        if best[MODULATION_QUALITY][0] < _MIN_SEARCH_QUALITY:
            return None
        return best[CARRIER_OFFSET][0] / burst.sample_rate


@lru_cache
def _prepare_fit(period: float) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return the preamble at the integer period of the fit, and the taps, interpolation and decimation that give it."""
    fit_period = round(period)
    ratio = Fraction(1)
    if fit_period not in _DIRECT_PERIODS or not math.isclose(fit_period, period, rel_tol=_PERIOD_TOLERANCE):
        fit_period = _RESAMPLED_PERIOD
        ratio = Fraction(fit_period / period).limit_denominator(_MAX_RESAMPLING_DENOMINATOR)
    taps = design_resampling_taps(ratio.numerator, ratio.denominator)
    return generate_preamble(fit_period), taps, ratio.numerator, ratio.denominator


def _concatenate_arrays(arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenation, and the offsets in it of each array's start and of the end."""
    return np.concatenate(arrays), np.array([0, *accumulate(map(len, arrays))], np.int64)


@compile_kernel()
def _find_turn_ons(active_intervals: np.ndarray) -> np.ndarray:
    """Return the starts of the first and of the longest active interval. The first may be interference."""
    longest_index = 0
    max_length = 0.0
    for index in range(len(active_intervals)):
        length = active_intervals[index, 1] - active_intervals[index, 0]
        if length > max_length:
            longest_index = index
            max_length = length
    turn_ons = np.empty(1 if longest_index == 0 else 2)
    turn_ons[0] = active_intervals[0, 0]
    turn_ons[-1] = active_intervals[longest_index, 0]
    return turn_ons


@compile_kernel("void(f8[:, :, ::1], c8[::1], i8[::1], f8[:, ::1], i8[::1], f8[::1], f8, f8, c8[::1], f4[::1], i8, i8)")
def _estimate_batch(
    estimates: np.ndarray,
    samples: np.ndarray,
    sample_offsets: np.ndarray,
    intervals: np.ndarray,
    interval_offsets: np.ndarray,
    sample_rates: np.ndarray,
    period: float,
    center: float,
    preamble: np.ndarray,
    resampling_taps: np.ndarray,
    interpolation: int,
    decimation: int,
) -> None:
    """Write the value and standard error of each of FEATURE_NAMES to `estimates`, for each burst with a preamble.

    This kernel calls the solver directly, because every kernel in between would compile the solver's code again.
    """
    fit_period = len(preamble) // (2 * FIELD_PERIOD_COUNT)
    for index in range(len(estimates)):
        burst_iq = samples[sample_offsets[index] : sample_offsets[index + 1]]
        for turn_on in _find_turn_ons(intervals[interval_offsets[index] : interval_offsets[index + 1]]):
            start = max(round(turn_on + _SEARCH_RANGE[0] * period), 0)
            stop = max(round(turn_on + _SEARCH_RANGE[1] * period), 0)
            iq = shift_frequency(burst_iq[start:stop], -center)
            if interpolation != decimation:
                iq = resample_signal(iq, resampling_taps, interpolation, decimation)
            ltf_start, carrier = synchronize_preamble(iq, preamble, fit_period)
            if ltf_start == NO_PREAMBLE:
                continue
            layout = create_layout(len(iq), fit_period, ltf_start)
            mask, phase_degree = create_fit_mask(layout, fit_period)
            if len(mask) == 0:
                continue
            iq = iq[layout.start : layout.stop]
            waveform = preamble[layout.waveform_start : layout.waveform_stop]
            fit = solve_impairments(iq, waveform, mask, carrier, phase_degree, DEFAULT_DC_OFFSET_STD)
            if fit is None:
                continue
            for feature_index, (value, error) in enumerate(compute_preamble_features(fit, layout, fit_period)):
                estimates[index, feature_index, 0] = value
                estimates[index, feature_index, 1] = error
            carrier_estimate = estimates[index, 0]
            fit_rate = sample_rates[index] * interpolation / decimation
            carrier_estimate[0] = carrier_estimate[0] * fit_rate + center * sample_rates[index]
            carrier_estimate[1] *= fit_rate
            break
