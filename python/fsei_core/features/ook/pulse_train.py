"""The extractor for pulse trains, such as those of 433 MHz sensors: it estimates per pulse, then regresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dsp.aliasing import wrap_frequency
from ...sampling import subsample_evenly
from ..base import (
    CARRIER_OFFSET,
    MIN_MODULATION_QUALITY,
    MODULATION_QUALITY,
    FeatureEstimates,
    FeatureExtractor,
    FeatureSpec,
    PreprocessedBurst,
    estimate_trimmed_mean,
    get_common_specs,
)
from .common import compute_median, find_peak_frequencies, get_active_samples, score_criterion
from .frequency_drift import measure_frequency_drift
from .pulses import (
    MARGIN_BIN_COUNT,
    PLATEAU_BINS,
    PULSE_BIN_COUNT,
    TURN_OFF_BIN,
    TURN_ON_BIN,
    Pulses,
    find_shortest_cluster,
    measure_pulses,
)

_MAX_FIT_BURST_COUNT = 15
_PERIOD_TOLERANCE = 0.04
_RISE_BINS = slice(0, TURN_ON_BIN + MARGIN_BIN_COUNT)
# The values at which each criterion of the modulation quality scores 0 and 1.
_COHERENCE_LIMITS = (0.45, 0.75)
_CONTRAST_LIMITS = (0.45, 0.7)
_FLATNESS_LIMITS = (0.25, 0.55)
# The oscillator's transients vary with its temperature and supply in proportion to their size.
_TRANSIENT_FEATURES = {"turn_on_phase", "phase_curvature", "warm_up_drift", "duty_cycle_pulling", "frequency_jitter"}
_TRANSIENT_RELATIVE_ERROR = 0.1


@dataclass(frozen=True)
class OokExtractor(FeatureExtractor):
    """It has no fitted parameters, so that one signal class holds devices of any pulse code and rate."""

    name = "ook"

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "OokExtractor | None":
        qualities = []
        for burst in subsample_evenly(bursts, _MAX_FIT_BURST_COUNT):
            pulses = measure_pulses(burst.iq, burst.active_intervals)
            qualities.append(_score_modulation(pulses) if pulses else 0.0)
        return cls() if np.median(qualities) >= MIN_MODULATION_QUALITY else None

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        ppm = 1e-6 * carrier_frequency
        return {
            **get_common_specs(carrier_frequency),
            # Most of these transmitters have a SAW resonator, whose tolerance and drift far exceed a crystal's.
            CARRIER_OFFSET: FeatureSpec("Hz", 2.5 * ppm, 60 * ppm),
            "pulse_period": FeatureSpec("ln s", 4e-4, 5e-4),
            "pulse_width": FeatureSpec("ln s", 2.5e-3, 0.015, 5e-3),
            "turn_on_time": FeatureSpec("pulse widths", 0.004, 0.015, 0.01),
            "turn_on_phase": FeatureSpec("deg", 1.0, 4.0, 2.0),
            "phase_curvature": FeatureSpec("deg", 0.12, 0.6),
            "warm_up_drift": FeatureSpec("Hz", 0.014 * ppm, 0.08 * ppm),
            "duty_cycle_pulling": FeatureSpec("Hz", 0.1 * ppm, 1.2 * ppm),
            "frequency_jitter": FeatureSpec("Hz", 0.008 * ppm, 0.06 * ppm),
        }

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        rate = burst.sample_rate
        pulses = measure_pulses(burst.iq, burst.active_intervals)
        if pulses is None:
            samples = get_active_samples(burst.iq, burst.active_intervals)
            carrier = float(find_peak_frequencies(samples))
            return {CARRIER_OFFSET: (carrier * rate, rate / len(samples)), MODULATION_QUALITY: (0.0, 0.0)}
        carrier, carrier_error = estimate_trimmed_mean(pulses.frequencies)
        period, period_error = _measure_period(pulses)
        features = {
            CARRIER_OFFSET: (float(wrap_frequency(np.array(carrier))) * rate, carrier_error * rate),
            MODULATION_QUALITY: (_score_modulation(pulses), 0.0),
            "pulse_period": (float(np.log(period / rate)), period_error / period),
            **_measure_shape(pulses, rate),
            **measure_frequency_drift(pulses, period, rate),
        }
        for name in _TRANSIENT_FEATURES & features.keys():
            value, standard_error = features[name]
            features[name] = (value, float(np.hypot(standard_error, _TRANSIENT_RELATIVE_ERROR * value)))
        return features

    def to_state(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "OokExtractor":
        return cls()


def _score_modulation(pulses: Pulses) -> float:
    """Score from 0 to 1 whether each pulse is one steady tone, unlike a packet, with a steep edge, unlike a fade."""
    magnitudes = compute_median(np.abs(pulses.shapes[pulses.is_short]))
    powers = compute_median(pulses.powers[pulses.is_short])
    rise_contrast = magnitudes[TURN_ON_BIN + 1] - magnitudes[TURN_ON_BIN - 2]
    fall_contrast = magnitudes[TURN_OFF_BIN - 2] - magnitudes[TURN_OFF_BIN + 1]
    # The tone has unit power, so it explains all of the power that a pure pulse adds to the noise.
    added_power = powers[PLATEAU_BINS].mean() - powers[0]
    if added_power <= 0:
        return 0.0
    return min(
        score_criterion(min(added_power, 1 / added_power), _COHERENCE_LIMITS),
        score_criterion(max(rise_contrast, fall_contrast), _CONTRAST_LIMITS),
        # This uses the power, because some oscillators leave their frequency before the amplitude falls.
        score_criterion(powers[PLATEAU_BINS].min() / powers[PLATEAU_BINS].mean(), _FLATNESS_LIMITS),
    )


def _measure_period(pulses: Pulses) -> tuple[float, float]:
    """Return the shortest recurring time from one turn-on to the next, and its standard error, in samples."""
    periods = np.diff(pulses.starts)
    shortest = find_shortest_cluster(periods, _PERIOD_TOLERANCE)
    if shortest is not None:
        periods = periods[np.abs(periods / shortest - 1) < _PERIOD_TOLERANCE]
    return estimate_trimmed_mean(periods)


def _measure_shape(pulses: Pulses, sample_rate: float) -> FeatureEstimates:
    # The in-phase area of a pulse, unlike the time between threshold crossings, is not biased by noise.
    areas = np.abs(pulses.shapes[pulses.is_short].sum(1))
    area, area_error = estimate_trimmed_mean(areas)
    width = max(area, 1.0) / PULSE_BIN_COUNT * pulses.short_width
    gains = pulses.shapes[:, _RISE_BINS]
    mean_gains = np.abs(gains.mean(0))
    rise = 6 * float(np.sum(mean_gains * (1 - mean_gains))) / PULSE_BIN_COUNT
    rise_error = 6 * float(np.sqrt(gains.real.var(0).sum() / len(gains))) / PULSE_BIN_COUNT
    return {
        "pulse_width": (float(np.log(width / sample_rate)), area_error / max(area, 1.0)),
        "turn_on_time": (rise, rise_error),
        "turn_on_phase": _estimate_mean_phase(pulses.shapes[:, TURN_ON_BIN]),
        "phase_curvature": estimate_trimmed_mean(np.degrees(pulses.curvatures)),
    }


def _estimate_mean_phase(phasors: np.ndarray) -> tuple[float, float]:
    """Return the circular mean and its standard error in degrees. The error nears 90 if the phases are random."""
    total = complex(phasors.sum())
    phase = np.angle(total)
    quadrature = (phasors * np.exp(-1j * phase)).imag
    error = np.sqrt(quadrature @ quadrature)
    unbiased_magnitude = np.sqrt(max(abs(total) ** 2 - 2 * error**2, 0))
    return float(np.degrees(phase)), float(np.degrees(np.arctan2(error, unbiased_magnitude)))
