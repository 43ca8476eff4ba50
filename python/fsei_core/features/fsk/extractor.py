"""The feature extractor of the `fsk` signal class."""

import math
from collections.abc import Sequence
from typing import Any

from ...sampling import subsample_evenly
from ..base import (
    CARRIER_OFFSET,
    MIN_MODULATION_QUALITY,
    MODULATION_QUALITY,
    FeatureEstimates,
    FeatureExtractor,
    FeatureSpec,
    PreprocessedBurst,
    get_common_specs,
)
from .baseband import Baseband, convert_to_baseband
from .demodulator import Demodulation, demodulate_fsk
from .modulator import fit_modulator, get_modulator_features, get_modulator_specs
from .tones import fit_tones
from .turn_on import measure_rise_time, measure_settling_phase

_MAX_FITTED_BURSTS = 9
_MIN_MEASURED_QUALITY = 0.1  # A burst of lower quality gets only the common features.
_QUALITY_ERROR = 0.02
_BAND_CENTER_ERROR = 0.1  # Of the baseband's sample rate.
_RUN_LENGTH_RELATIVE_ERROR = 0.05  # Of a symbol period that was measured without a clock.


class FskExtractor(FeatureExtractor):
    """Two-tone frequency modulation at any symbol rate and deviation. It has no fitted parameters."""

    name = "fsk"

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "FskExtractor | None":
        selected_bursts = subsample_evenly(bursts, _MAX_FITTED_BURSTS)
        match_count = 0
        for burst in selected_bursts:
            baseband = convert_to_baseband(burst)
            demodulation = demodulate_fsk(baseband) if baseband else None
            if demodulation and demodulation.quality >= MIN_MODULATION_QUALITY:
                match_count += 1
        return cls() if match_count > len(selected_bursts) / 2 else None

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        ppm = 1e-6 * carrier_frequency
        # The logarithms are scaled so that a difference reads as a relative one, in the unit's ppm or percent.
        specs = {
            CARRIER_OFFSET: FeatureSpec("Hz", within_std=1.2 * ppm, between_std=10 * ppm),
            "log_symbol_rate": FeatureSpec("ppm", within_std=15, between_std=400, receiver_std=10),
            "log_deviation": FeatureSpec("%", within_std=0.08, between_std=1.5, receiver_std=0.05),
            "carrier_drift": FeatureSpec("Hz", within_std=0.01 * ppm, between_std=0.015 * ppm),
            "settling_phase": FeatureSpec("rad", within_std=0.1, between_std=0.35, receiver_std=0.1),
            "log_rise_time": FeatureSpec("%", within_std=12, between_std=55, receiver_std=10),
        }
        return get_common_specs(carrier_frequency) | specs | get_modulator_specs()

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        features = {CARRIER_OFFSET: (0.0, burst.sample_rate / 2), MODULATION_QUALITY: (0.0, _QUALITY_ERROR)}
        baseband = convert_to_baseband(burst)
        if baseband is None:
            return features
        carrier_error = _BAND_CENTER_ERROR * burst.sample_rate / baseband.step
        features[CARRIER_OFFSET] = (baseband.center * burst.sample_rate, carrier_error)
        demodulation = demodulate_fsk(baseband)
        if demodulation is None:
            return features
        features[MODULATION_QUALITY] = (demodulation.quality, _QUALITY_ERROR)
        if demodulation.quality >= _MIN_MEASURED_QUALITY:
            features |= _estimate_features(burst, baseband, demodulation)
        return features

    def to_state(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FskExtractor":
        return cls()


def _estimate_features(burst: PreprocessedBurst, baseband: Baseband, demodulation: Demodulation) -> FeatureEstimates:
    baseband_rate = burst.sample_rate / baseband.step
    period = demodulation.period
    clock = demodulation.clock
    period_error = clock.period_error / period if clock else _RUN_LENGTH_RELATIVE_ERROR
    features = {"log_symbol_rate": (1e6 * math.log(baseband_rate / period), 1e6 * period_error)}

    first_frame = demodulation.keying.frames[0]
    tones = fit_tones(baseband, demodulation.transitions, period, demodulation.keying.tones, first_frame[0])
    if tones is None or tones.deviation[0] <= 0:
        return features
    hertz = baseband_rate / math.tau  # Per radian per baseband sample.
    carrier, carrier_error = tones.carrier
    deviation, deviation_error = tones.deviation
    drift, drift_error = tones.drift
    features[CARRIER_OFFSET] = (baseband.center * burst.sample_rate + carrier * hertz, carrier_error * hertz)
    features["log_deviation"] = (100 * math.log(deviation * hertz), 100 * deviation_error / deviation)
    if not demodulation.is_narrowband:
        # Wideband FSK comes from a keyed synthesizer, which has no I/Q modulator and no shaped amplitude ramp.
        features["carrier_drift"] = (drift * hertz, drift_error * hertz)
        if settling_phase := measure_settling_phase(baseband, demodulation.keying, tones, period):
            features["settling_phase"] = settling_phase
        return features

    if fit := fit_modulator(burst.iq, baseband, demodulation.transitions, period, deviation):
        features |= get_modulator_features(fit)
        # This fit models multipath, which biases the tones of a narrowband signal.
        features[CARRIER_OFFSET] = (fit.carrier * burst.sample_rate, fit.carrier_error * burst.sample_rate)
    if rise_time := measure_rise_time(baseband, first_frame, period):
        duration, relative_error = rise_time
        features["log_rise_time"] = (100 * math.log(duration / baseband_rate), 100 * relative_error)
    return features
