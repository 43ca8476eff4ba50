"""Sorting a dataset's emitters into signal classes, and fitting the analyzer of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from fsei_core.burst import Burst
from fsei_core.dsp.active_intervals import is_gaussian_noise
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.errors import FseiError
from fsei_core.features.base import MIN_MODULATION_QUALITY, MODULATION_QUALITY, PreprocessedBurst
from fsei_core.features.generic import GenericExtractor
from fsei_core.features.registry import fit_feature_extractor, fit_specific_extractor
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_core.parallel import map_chunks
from fsei_core.sampling import subsample_evenly

from .data.dataset import Dataset, find_common_tuning
from .data.signal_analysis import compute_mean_spectrum, fit_passband
from .recipe import Recipe

UNASSIGNED = -1
_MAX_BURSTS_PER_GROUP = 12
_MAX_TESTED_BURST_COUNT = 3
_MAX_FIT_BURST_COUNT = 48
_MAX_SPECTRUM_COUNT = 200
# Recordings can share a front end if each covers this fraction of the other's signal.
_MIN_SHARED_COVERAGE = 0.75
_MAX_NOISE_FRACTION = 0.1
# An emitter leaves a generic class if a specific extractor fits this fraction of its bursts.
_MIN_SPECIFIC_FRACTION = 0.75


@dataclass(frozen=True, eq=False)
class _Group:
    """The bursts of one emitter at one tuning: their indices, and a sample of them."""

    indices: np.ndarray
    bursts: list[Burst]
    recipe: Recipe

    @property
    def tested_bursts(self) -> list[Burst]:
        return subsample_evenly(self.bursts, _MAX_TESTED_BURST_COUNT)

    @cached_property
    def tuning(self) -> tuple[float, float | None]:
        return find_common_tuning(self.bursts[:1])

    @cached_property
    def front_end(self) -> FrontEnd:
        """A front end for these bursts alone."""
        return _fit_front_end([self.bursts], self.recipe)

    @cached_property
    def fits_specific_extractor(self) -> bool:
        # The group's own front end decides, because a narrower shared one can make its waveform unrecognizable.
        if not fit_specific_extractor(_preprocess_bursts(self.tested_bursts, self.front_end, self.recipe)):
            return False
        # An emitter that sends many modulations can fit by chance, and its class would take the others' bursts.
        analyzer = fit_analyzer([self.bursts], self.recipe)
        is_fit = np.array(_measure_qualities(analyzer, self.recipe, self.bursts)) >= MIN_MODULATION_QUALITY
        return not analyzer.extractor.is_fallback and bool(is_fit.mean() >= _MIN_SPECIFIC_FRACTION)

    def can_share_front_end(self, other: "_Group") -> bool:
        return self.tuning == other.tuning or _cover_each_other(self.front_end, other.front_end)

    def fits_front_end(self, front_end: FrontEnd) -> bool:
        """Return whether an existing `front_end` can take these bursts, and its passband holds their signal."""
        own = self.front_end
        if not _cover_each_other(own, front_end):
            return False
        if front_end.band is None or own.occupied_band is None:
            return True
        low, high = np.add(own.occupied_band, front_end.get_frequency_offset(own.center_frequency, 0))
        return min(high, front_end.band[1]) - max(low, front_end.band[0]) >= _MIN_SHARED_COVERAGE * (high - low)


def find_signal_classes(dataset: Dataset, recipe: Recipe) -> Iterator[tuple[Dataset, BurstAnalyzer]]:
    """Yield the examples and the analyzer of each signal class."""
    remaining = _make_groups(dataset, recipe)
    while remaining:
        candidates = [group for group in remaining if group.can_share_front_end(remaining[0])]
        members, analyzer = _select_members(candidates, recipe)
        yield dataset.select_examples(np.sort(np.concatenate([group.indices for group in members]))), analyzer
        member_ids = set(map(id, members))
        remaining = [group for group in remaining if id(group) not in member_ids]


def assign_to_analyzers(dataset: Dataset, analyzers: Sequence[BurstAnalyzer], recipe: Recipe) -> np.ndarray:
    """Return for each example the index of the analyzer whose tuning and waveform it has, or UNASSIGNED."""
    assignments = np.full(len(dataset.examples), UNASSIGNED)
    groups = _make_groups(dataset, recipe)
    for index in sorted(range(len(analyzers)), key=lambda index: analyzers[index].extractor.is_fallback):
        unassigned = [group for group in groups if assignments[group.indices[0]] == UNASSIGNED]
        candidates = [group for group in unassigned if group.fits_front_end(analyzers[index].front_end)]
        for group in _find_members(candidates, analyzers[index], recipe):
            assignments[group.indices] = index
    return assignments


def fit_analyzer(burst_groups: Sequence[Sequence[Burst]], recipe: Recipe) -> BurstAnalyzer:
    """Return the analyzer that suits most of the bursts. The passband holds every group of them."""
    front_end = _fit_front_end(burst_groups, recipe)
    all_bursts = [burst for bursts in burst_groups for burst in bursts]
    # The stride would otherwise take the same burst of each emitter, or too few of some.
    order = np.random.default_rng(0).permutation(len(all_bursts))[:_MAX_FIT_BURST_COUNT]
    sample = _preprocess_bursts([all_bursts[index] for index in order], front_end, recipe)
    if recipe.span and np.mean([burst.iq.any() for burst in sample]) < 0.5:
        raise FseiError(f"the span starts at {recipe.span[0]:g} s, after most of the bursts have ended")
    noise_fraction = np.mean([is_gaussian_noise(burst.iq, burst.active_intervals) for burst in sample])
    return BurstAnalyzer(front_end, fit_feature_extractor(sample), bool(noise_fraction < _MAX_NOISE_FRACTION))


def _cover_each_other(first: FrontEnd, second: FrontEnd) -> bool:
    return all(
        own.compute_coverage(tuning.sample_rate, tuning.center_frequency) >= _MIN_SHARED_COVERAGE
        for own, tuning in ((first, second), (second, first))
    )


def _make_groups(dataset: Dataset, recipe: Recipe) -> list[_Group]:
    groups = []
    for indices in dataset.get_indices_by_tuning():
        bursts = [dataset.examples[index].burst for index in subsample_evenly(indices, _MAX_BURSTS_PER_GROUP)]
        groups.append(_Group(indices, bursts, recipe))
    return groups


def _select_members(candidates: list[_Group], recipe: Recipe) -> tuple[list[_Group], BurstAnalyzer]:
    """Return the groups of one kind among `candidates`: the prevailing kind, or else that of the first."""
    analyzer = fit_analyzer([group.bursts for group in candidates], recipe)
    members = _find_members(candidates, analyzer, recipe)
    is_split = 0 < len(members) < len(candidates) and not analyzer.extractor.is_fallback
    if is_split and not any(group.fits_specific_extractor for group in members):
        analyzer = replace(analyzer, extractor=GenericExtractor())
        members = _find_members(candidates, analyzer, recipe)
    if not members:
        analyzer = fit_analyzer([candidates[0].bursts], recipe)
        analyzer = replace(analyzer, front_end=_fit_front_end([group.bursts for group in candidates], recipe))
        members = [candidates[0], *_find_members(candidates[1:], analyzer, recipe)]
    if len(members) == len(candidates) and not analyzer.extractor.is_fallback:
        return members, analyzer
    refitted = fit_analyzer([group.bursts for group in members], recipe)
    is_same_kind = refitted.extractor.name == analyzer.extractor.name
    return members, refitted if is_same_kind else replace(refitted, extractor=analyzer.extractor)


def _measure_qualities(analyzer: BurstAnalyzer, recipe: Recipe, bursts: list[Burst]) -> list[float]:
    all_features = analyzer.extractor.extract_batch(_preprocess_bursts(bursts, analyzer.front_end, recipe))
    return [features[MODULATION_QUALITY][0] for features in all_features]


def _find_members(groups: list[_Group], analyzer: BurstAnalyzer, recipe: Recipe) -> list[_Group]:
    measure_qualities = partial(_measure_qualities, analyzer, recipe)
    if analyzer.extractor.is_fallback:
        groups = [group for group in groups if not group.fits_specific_extractor]
    qualities = map_chunks(measure_qualities, chain.from_iterable(group.tested_bursts for group in groups))
    medians = [np.median(list(islice(qualities, len(group.tested_bursts)))) for group in groups]
    return [group for group, median in zip(groups, medians, strict=True) if median >= MIN_MODULATION_QUALITY]


def _fit_front_end(burst_groups: Sequence[Sequence[Burst]], recipe: Recipe) -> FrontEnd:
    sample_rate, center_frequency = find_common_tuning([bursts[0] for bursts in burst_groups])
    front_end = FrontEnd(
        sample_rate,
        center_frequency,
        band=recipe.band,
        ignore_carrier=recipe.ignore_carrier,
        keep_gain=recipe.is_hda_dml_paper_preset,
    )
    spectra = [
        compute_mean_spectrum(_preprocess_bursts(bursts, front_end, recipe))
        for bursts in subsample_evenly(burst_groups, _MAX_SPECTRUM_COUNT)
    ]
    return replace(fit_passband(front_end, spectra), span=recipe.span)


def _preprocess_bursts(bursts: Sequence[Burst], front_end: FrontEnd, recipe: Recipe) -> list[PreprocessedBurst]:
    # The bursts were grouped by what they cover already, so none is rejected here.
    analyzer = BurstAnalyzer(replace(front_end, occupied_band=None))
    return [analyzer.preprocess_burst(burst, recipe.ppm) for burst in bursts]
