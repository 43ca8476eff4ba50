"""The feature extractor for PSK and QAM."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import FseiError, require_integer, require_number
from ...limits import MAX_FREQUENCY
from ...sampling import subsample_evenly
from ..base import (
    CARRIER_OFFSET,
    MODULATION_QUALITY,
    FeatureEstimates,
    FeatureExtractor,
    FeatureSpec,
    PreprocessedBurst,
    get_common_specs,
)
from ..envelope import ENVELOPE_SPECS, measure_envelope
from ..frequency import estimate_mean_frequency
from ..impairments import Coefficient, get_compression_estimates
from .constellations import CONSTELLATIONS
from .demodulator import Demodulation, demodulate_packet
from .symbol_rate import estimate_symbol_rate
from .synchronization import synchronize_packet

_MAX_FIT_BURST_COUNT = 12
_RATE_AGREEMENT_TOLERANCE = 0.005
_MIN_FIT_QUALITY = 0.7
_SYMBOL_RATE_LIMITS = (1e-4, 0.5)  # Symbols per sample.
_MIN_SYMBOL_RATE = 1e-7  # Hz.
_MEAN_FREQUENCY_ERROR = 0.05  # Of the symbol rate. The mean frequency depends on the channel's tilt.

# The standard error of the turn-on time, in symbols: a constant, and a multiple of the noise's standard deviation.
_MIN_TURN_ON_ERROR = 0.2
_TURN_ON_NOISE_GAIN = 20

_IMPAIRMENT_SPECS = {
    "iq_imbalance": FeatureSpec("%", within_std=0.15, between_std=0.8, receiver_std=0.3),
    "iq_imbalance_cos": FeatureSpec("%", within_std=0.2, between_std=1.5, receiver_std=0.4),
    "iq_imbalance_sin": FeatureSpec("%", within_std=0.2, between_std=1.5, receiver_std=0.4),
    "carrier_leakage": FeatureSpec("%", within_std=0.2, between_std=1.4, receiver_std=0.1),
    "carrier_leakage_cos": FeatureSpec("%", within_std=0.3, between_std=1.7, receiver_std=0.2),
    "carrier_leakage_sin": FeatureSpec("%", within_std=0.3, between_std=1.7, receiver_std=0.2),
    "compression": FeatureSpec("%", within_std=0.5, between_std=4.0, receiver_std=0.5),
    "am_to_pm": FeatureSpec("%", within_std=0.5, between_std=3.0, receiver_std=0.5),
}


@dataclass(frozen=True)
class PskExtractor(FeatureExtractor):
    """`order` is 2, 4 or 8 for PSK, and 16 or 64 for square QAM. `symbol_rate` is in Hz."""

    name = "psk"
    order: int
    symbol_rate: float

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "PskExtractor | None":
        sample = subsample_evenly(bursts, _MAX_FIT_BURST_COUNT)
        rates = np.array([estimate_symbol_rate(burst) * burst.sample_rate for burst in sample])
        if not rates.any():
            return None
        median_rate = np.quantile(rates[rates > 0], 0.5, method="lower")
        agreeing_rates = rates[np.abs(rates / median_rate - 1) < _RATE_AGREEMENT_TOLERANCE]
        if 2 * len(agreeing_rates) < len(rates):
            return None
        for order in CONSTELLATIONS:
            extractor = cls(order, float(np.median(agreeing_rates)))
            qualities = [extractor.extract_features(burst)[MODULATION_QUALITY][0] for burst in sample]
            if np.median(qualities) > _MIN_FIT_QUALITY:
                return extractor
        return None

    @property
    def _has_constant_modulus(self) -> bool:
        """Otherwise the envelope depends on the payload, and is no feature."""
        return not CONSTELLATIONS[self.order].is_qam

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        specs = get_common_specs(carrier_frequency) | _IMPAIRMENT_SPECS
        if self._has_constant_modulus:
            specs |= ENVELOPE_SPECS
            specs["turn_on_time"] = FeatureSpec("s", 0.4 / self.symbol_rate, 2.5 / self.symbol_rate)
        return specs

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        center, _, _, coherence_time = estimate_mean_frequency(burst.iq, burst.active_intervals)
        features: FeatureEstimates = {
            MODULATION_QUALITY: (0.0, 0.0),
            CARRIER_OFFSET: (center * burst.sample_rate, _MEAN_FREQUENCY_ERROR * self.symbol_rate),
        }
        if self._has_constant_modulus:
            envelope_features = measure_envelope(burst.active_intervals, coherence_time)
            features |= {name: estimate for name, estimate in envelope_features.items() if math.isfinite(estimate[0])}
        demodulation = self._demodulate_burst(burst, center)
        if demodulation is None:
            return features
        features[MODULATION_QUALITY] = (demodulation.quality, 0.0)
        features[CARRIER_OFFSET] = (
            demodulation.carrier * burst.sample_rate,
            demodulation.carrier_error * burst.sample_rate,
        )
        if self._has_constant_modulus:
            features["turn_on_time"] = self._estimate_turn_on_time(demodulation)
        return features | self._get_impairment_features(demodulation)

    def to_state(self) -> dict[str, Any]:
        return {"order": self.order, "symbol_rate": self.symbol_rate}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PskExtractor":
        require_integer("order", state["order"], min(CONSTELLATIONS), max(CONSTELLATIONS))
        if state["order"] not in CONSTELLATIONS:
            raise FseiError(f"order must be one of {', '.join(map(str, CONSTELLATIONS))}, not {state['order']}")
        require_number("symbol_rate", state["symbol_rate"], _MIN_SYMBOL_RATE, MAX_FREQUENCY)
        return cls(state["order"], state["symbol_rate"])

    def _demodulate_burst(self, burst: PreprocessedBurst, center: float) -> Demodulation | None:
        min_rate, max_rate = _SYMBOL_RATE_LIMITS
        symbol_rate = min(max(self.symbol_rate / burst.sample_rate, min_rate), max_rate)
        packet = synchronize_packet(burst.iq, burst.active_intervals, center, symbol_rate)
        return None if packet is None else demodulate_packet(packet, CONSTELLATIONS[self.order])

    def _estimate_turn_on_time(self, demodulation: Demodulation) -> tuple[float, float]:
        """Return the duration of the equivalent linear amplitude ramp and its standard error, in seconds."""
        noise_std = demodulation.leakage.standard_error * demodulation.symbol_count**0.5
        standard_error = _MIN_TURN_ON_ERROR + _TURN_ON_NOISE_GAIN * noise_std
        return demodulation.ramp_duration / self.symbol_rate, standard_error / self.symbol_rate

    def _get_impairment_features(self, demodulation: Demodulation) -> FeatureEstimates:
        symmetry = CONSTELLATIONS[self.order].symmetry
        features = _remove_phase_ambiguity("carrier_leakage", demodulation.leakage, symmetry)
        if self.order > 2:  # BPSK equals its conjugate.
            features |= _remove_phase_ambiguity("iq_imbalance", demodulation.iq_imbalance, symmetry // 2)
        features["compression"], features["am_to_pm"] = get_compression_estimates(*demodulation.compression)
        return features


def _remove_phase_ambiguity(name: str, coefficient: Coefficient, ambiguity: int) -> FeatureEstimates:
    """Return the features, in percent, of a coefficient whose angle is known only modulo 2π / `ambiguity`."""
    magnitude = 100 * abs(coefficient.value)
    standard_error = 100 * coefficient.standard_error
    angle = ambiguity * cmath.phase(coefficient.value)
    return {
        name: (magnitude, standard_error),
        f"{name}_cos": (magnitude * math.cos(angle), ambiguity * standard_error),
        f"{name}_sin": (magnitude * math.sin(angle), ambiguity * standard_error),
    }
