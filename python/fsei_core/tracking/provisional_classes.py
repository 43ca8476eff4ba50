"""Measuring bursts that are of none of a model's signal classes, so that they can be clustered and enrolled."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ..burst import Burst
from ..features.registry import fit_specific_extractor
from ..model.analyzer import AnalyzedBurst, BurstAnalyzer, create_generic_analyzer
from .observation import FeatureSpace

if TYPE_CHECKING:
    from ..model.model import Model

# A foreign burst is analyzed once for each, so the one that has been unused for longest is dropped.
_MAX_SPECIFIC_SPACE_COUNT = 16
_MAX_GENERIC_SPACE_COUNT = 16
# Fitting is slow, and fails on interference. Each failure doubles the number of bursts to skip, up to this.
_MAX_SKIPPED_COUNT = 32


class ProvisionalClasses:
    """With `fits_extractors`, each new kind of waveform gets its own extractor; otherwise all get the generic one."""

    def __init__(self, fits_extractors: bool) -> None:
        self._fits_extractors = fits_extractors
        self._specific_spaces: list[FeatureSpace] = []
        self._generic_spaces: dict[tuple, FeatureSpace] = {}
        self._backoff_count = 0
        self._skipped_count = 0

    def add_analyzer(self, analyzer: BurstAnalyzer) -> None:
        is_new = all(space.analyzer.digest != analyzer.digest for space in self._specific_spaces)
        if is_new and not analyzer.extractor.is_fallback:
            self._mark_used(FeatureSpace.from_analyzer(analyzer))

    def find_specific_space(
        self, burst: Burst, model: "Model", is_decoded: bool
    ) -> tuple[FeatureSpace, AnalyzedBurst] | None:
        """Return a space whose extractor recognizes `burst`, with its analysis. A decoded burst is never skipped."""
        generic_analyzer = self._get_generic_space(burst, model).analyzer
        for space in self._specific_spaces:
            if space.analyzer.front_end == generic_analyzer.front_end:
                analysis = space.analyzer.analyze_burst(burst, model.ppm)
                if analysis.fits_signal_class:
                    return self._mark_used(space), analysis
        self._skipped_count += 1
        if not self._fits_extractors or (self._skipped_count <= self._backoff_count and not is_decoded):
            return None
        self._skipped_count = 0
        if extractor := fit_specific_extractor([generic_analyzer.preprocess_burst(burst, model.ppm)]):
            analyzer = replace(generic_analyzer, extractor=extractor)
            analysis = analyzer.analyze_burst(burst, model.ppm)
            if analysis.fits_signal_class:
                self._backoff_count = 0
                return self._mark_used(FeatureSpace.from_analyzer(analyzer)), analysis
        self._backoff_count = min(2 * self._backoff_count + 1, _MAX_SKIPPED_COUNT)
        return None

    def analyze_generically(self, burst: Burst, model: "Model") -> tuple[FeatureSpace, AnalyzedBurst]:
        space = self._get_generic_space(burst, model)
        return space, space.analyzer.analyze_burst(burst, model.ppm)

    def _get_generic_space(self, burst: Burst, model: "Model") -> FeatureSpace:
        tuning = (
            burst.stream_sample_rate or model.sample_rate,
            burst.stream_center_frequency or model.center_frequency,
        )
        if tuning not in self._generic_spaces:
            if len(self._generic_spaces) >= _MAX_GENERIC_SPACE_COUNT:
                del self._generic_spaces[next(iter(self._generic_spaces))]
            analyzer = create_generic_analyzer(*tuning, model.ignores_carrier)
            self._generic_spaces[tuning] = FeatureSpace.from_analyzer(analyzer)
        return self._generic_spaces[tuning]

    def _mark_used(self, space: FeatureSpace) -> FeatureSpace:
        others = [other for other in self._specific_spaces if other is not space]
        self._specific_spaces = [space, *others][:_MAX_SPECIFIC_SPACE_COUNT]
        return space
