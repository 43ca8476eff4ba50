"""Everything that is done to one burst before it is scored."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .. import keys
from ..burst import Burst, group_by_tuning, pack_bursts
from ..decomposition.config import IcvmdConfig
from ..decomposition.icvmd import decompose_signal
from ..dsp.active_intervals import find_active_intervals, is_gaussian_noise
from ..dsp.filters import shift_frequency
from ..dsp.front_end import FrontEnd
from ..dsp.packing import PackedArrays
from ..errors import FseiError
from ..features.base import (
    CARRIER_OFFSET,
    DEFAULT_CARRIER_TO_RATE_RATIO,
    MIN_MODULATION_QUALITY,
    MODULATION_QUALITY,
    FeatureEstimates,
    FeatureExtractor,
    FeatureSpec,
    PreprocessedBurst,
)
from ..features.generic import GenericExtractor
from ..scoring.conditions import Conditions
from ..scoring.priors import ScoringPriors
from .batch_measurement import measure_clipped_fractions, measure_envelopes

_NO_SAMPLES = np.empty(0, np.complex64)


@dataclass(frozen=True, eq=False)
class AnalyzedBurst(PreprocessedBurst):
    """A preprocessed burst with its features. `meta` is the received burst's."""

    features: FeatureEstimates
    conditions: Conditions
    is_noise: bool
    meta: dict[str, Any]

    @property
    def modulation_quality(self) -> float:
        return self.features[MODULATION_QUALITY][0]

    @property
    def fits_signal_class(self) -> bool:
        return not self.is_noise and self.modulation_quality >= MIN_MODULATION_QUALITY

    def drop_samples(self) -> "AnalyzedBurst":
        """Return this analysis without its samples, which only an encoder needs."""
        intervals = self.active_intervals
        return AnalyzedBurst(
            _NO_SAMPLES, intervals, self.sample_rate, self.features, self.conditions, self.is_noise, self.meta
        )


@dataclass(frozen=True, eq=False)
class BurstAnalyzer:
    """`rejects_noise` is false only where the enrolled signals themselves look like Gaussian noise."""

    front_end: FrontEnd
    extractor: FeatureExtractor = field(default_factory=GenericExtractor)
    rejects_noise: bool = True

    @property
    def carrier_frequency(self) -> float:
        """The frequency that an oscillator's ppm refer to, in Hz."""
        return abs(self.front_end.center_frequency or DEFAULT_CARRIER_TO_RATE_RATIO * self.front_end.sample_rate)

    @cached_property
    def digest(self) -> str:
        """Equal for analyzers that give a burst the same features."""
        state = (astuple(self.front_end), self.extractor.name, self.extractor.to_state())
        return hashlib.sha256(json.dumps(state, default=lambda array: array.tolist()).encode()).hexdigest()

    def create_priors(self, uses_features: bool = True) -> ScoringPriors:
        """Without `uses_features`, only the features that describe the signal class are scored."""
        specs = self.get_feature_specs()
        scored_names = {name for name, spec in specs.items() if uses_features or spec.is_signal_class_feature}
        if self.front_end.ignore_carrier:
            scored_names.discard(CARRIER_OFFSET)
        return ScoringPriors.from_specs(specs, scored_names, self.carrier_frequency)

    def get_feature_specs(self) -> dict[str, FeatureSpec]:
        return self.extractor.get_feature_specs(self.front_end.sample_rate, self.carrier_frequency)

    def preprocess_burst(self, burst: Burst, ppm: float = 0.0) -> PreprocessedBurst:
        iq = self.front_end.preprocess_burst(burst, ppm)
        return PreprocessedBurst(
            iq, find_active_intervals(iq), self.front_end.get_true_sample_rate(burst.sample_rate, ppm)
        )

    def analyze_burst(self, burst: Burst, ppm: float = 0.0) -> AnalyzedBurst:
        return self.analyze_batch([burst], ppm)[0]

    def analyze_batch(self, bursts: Sequence[Burst], ppm: float = 0.0) -> list[AnalyzedBurst]:
        """Analyze `bursts`, with a few calls of compiled code for all those that have one tuning."""
        analyses: dict[int, AnalyzedBurst] = {}
        for indices in group_by_tuning(bursts):
            group = [bursts[index] for index in indices]
            received = pack_bursts(group)
            preprocessed = self.front_end.preprocess_batch(received, group[0], ppm)
            clipped_fractions = measure_clipped_fractions(*received).tolist()
            results = self.analyze_samples(preprocessed, [burst.meta for burst in group], clipped_fractions, ppm)
            analyses.update(zip(indices, results, strict=True))
        return [analyses[index] for index in range(len(bursts))]

    def analyze_samples(
        self, samples: PackedArrays, metadata: Sequence[dict[str, Any]], clipped_fractions: Sequence[float], ppm: float
    ) -> list[AnalyzedBurst]:
        """Analyze bursts of one tuning that the front end has preprocessed already."""
        rate = self.front_end.get_true_sample_rate(metadata[0].get(keys.SAMPLE_RATE), ppm)
        snrs_db = [_get_snr_db(meta) for meta in metadata]
        intervals, level_steps_db, is_silent = measure_envelopes(*samples, np.array(snrs_db, float))
        bursts = [PreprocessedBurst(*pair, rate) for pair in zip(samples.unpack(), intervals, strict=True)]
        all_conditions = map(Conditions, snrs_db, clipped_fractions, level_steps_db.tolist())
        all_features = self.extractor.extract_batch(bursts)
        return list(map(self._complete_analysis, bursts, all_features, all_conditions, is_silent.tolist(), metadata))

    def _complete_analysis(
        self,
        burst: PreprocessedBurst,
        features: FeatureEstimates,
        conditions: Conditions,
        is_silent: bool,
        meta: dict[str, Any],
    ) -> AnalyzedBurst:
        iq = burst.iq
        # OFDM is Gaussian too, so a burst that a specific extractor recognizes is no noise.
        is_recognized = not self.extractor.is_fallback and features[MODULATION_QUALITY][0] >= MIN_MODULATION_QUALITY
        is_tested = self.rejects_noise and not is_recognized
        is_noise = is_silent or (is_tested and is_gaussian_noise(iq, burst.active_intervals))
        if self.front_end.ignore_carrier:
            iq = shift_frequency(iq, -np.nan_to_num(features[CARRIER_OFFSET][0]) / burst.sample_rate)
        return AnalyzedBurst(iq, burst.active_intervals, burst.sample_rate, features, conditions, is_noise, meta)


def _get_snr_db(meta: dict[str, Any]) -> float:
    snr_db = meta.get(keys.SNR_DB)
    return snr_db if isinstance(snr_db, (int, float)) else np.nan


def create_generic_analyzer(
    sample_rate: float | None, center_frequency: float | None, ignore_carrier: bool = False
) -> BurstAnalyzer:
    """Return an analyzer for any waveform in the whole band of a stream."""
    if not sample_rate:
        raise FseiError("the burst has no sample_rate, and the model has no emitters to take one from")
    tuning = (float(sample_rate), float(center_frequency) if center_frequency else None)
    return BurstAnalyzer(FrontEnd(*tuning, ignore_carrier=ignore_carrier))


def compute_components(iq: np.ndarray, icvmd: IcvmdConfig | None) -> np.ndarray:
    """Return the rows that an encoder takes: ICVMD's parts, with DC in the residual, or the samples alone."""
    if icvmd is None:
        return iq[None]
    decomposition = decompose_signal(iq, icvmd)
    decomposition.parts[-1] += decomposition.dc
    return decomposition.parts
