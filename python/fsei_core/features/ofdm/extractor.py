"""The OFDM feature extractor, which selects the estimator that suits the enrolled bursts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...errors import require_choice, require_integer, require_number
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
from .correlation import estimate_band
from .legacy_preamble import NATIVE_PERIOD
from .preamble_estimator import MAX_PERIOD, MIN_PERIOD, PreambleEstimator
from .repetition import MAX_LAG, RepetitionEstimator, get_active_samples

_MAX_FIT_BURSTS = 7
_CHANNEL_WIDTHS = (20e6, 10e6, 5e6)  # Hz. The legacy preamble is defined for these.
_PERIODS_PER_SYMBOL = 4
_MIN_LAG = 2
_BAND_BIN_COUNT = 64


@dataclass(frozen=True)
class OfdmExtractor(FeatureExtractor):
    """Fits the IEEE 802.11 legacy preamble where the bursts have one, and otherwise uses their repetitions."""

    name: ClassVar[str] = "ofdm"

    estimator: PreambleEstimator | RepetitionEstimator

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "OfdmExtractor | None":
        bursts = subsample_evenly(bursts, _MAX_FIT_BURSTS)
        for extractor in map(cls, filter(None, _create_estimators(bursts))):
            qualities = [features[MODULATION_QUALITY][0] for features in extractor.extract_batch(bursts)]
            if np.median(qualities) >= MIN_MODULATION_QUALITY:
                return extractor
        return None

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        ppm = 1e-6 * carrier_frequency
        # OFDM standards require accurate crystals, and the receivers that are wide enough for them have TCXOs.
        carrier_spec = FeatureSpec("Hz", within_std=0.3 * ppm, between_std=6.5 * ppm, receiver_std=0.5 * ppm)
        return get_common_specs(carrier_frequency) | {CARRIER_OFFSET: carrier_spec} | self.estimator.get_feature_specs()

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        return self.extract_batch([burst])[0]

    def extract_batch(self, bursts: Sequence[PreprocessedBurst]) -> list[FeatureEstimates]:
        return [
            features or self._get_default_features(burst)
            for burst, features in zip(bursts, self.estimator.extract_batch(bursts), strict=True)
        ]

    def _get_default_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        """Return the estimates for a burst in which the estimator finds nothing."""
        return {
            CARRIER_OFFSET: (self.estimator.center * burst.sample_rate, burst.sample_rate / 2),
            MODULATION_QUALITY: (0.0, 0.0),
        }

    def to_state(self) -> dict[str, Any]:
        estimator = self.estimator
        if isinstance(estimator, PreambleEstimator):
            return {"estimator": "legacy_preamble", "center": estimator.center, "period": estimator.period}
        return {
            "estimator": "repetition",
            "center": estimator.center,
            "lag": estimator.lag,
            "window_length": estimator.window_length,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "OfdmExtractor":
        require_choice("estimator", state["estimator"], ("legacy_preamble", "repetition"))
        require_number("center", state["center"], -0.5, 0.5)
        if state["estimator"] == "legacy_preamble":
            require_number("period", state["period"], MIN_PERIOD, MAX_PERIOD)
            return cls(PreambleEstimator(state["period"], state["center"]))
        require_integer("lag", state["lag"], _MIN_LAG, MAX_LAG)
        require_integer("window_length", state["window_length"], 1, MAX_LAG)
        return cls(RepetitionEstimator(state["lag"], state["window_length"], state["center"]))


def _create_estimators(bursts: Sequence[PreprocessedBurst]) -> Iterator[PreambleEstimator | RepetitionEstimator | None]:
    """Yield the candidates, the most informative first."""
    band_center, _ = estimate_band([get_active_samples(burst) for burst in bursts], _BAND_BIN_COUNT)
    for width in _CHANNEL_WIDTHS:
        yield PreambleEstimator.create(bursts, NATIVE_PERIOD * bursts[0].sample_rate / width, band_center)
    if repetition := RepetitionEstimator.create(bursts):
        # At any other clock rate, the strongest repetition is the symbol length or the STF's period.
        for period in (repetition.lag / _PERIODS_PER_SYMBOL, float(repetition.lag)):
            yield PreambleEstimator.create(bursts, period, band_center)
        yield repetition
