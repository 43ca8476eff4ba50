"""The extractor that fits each burst to the learned references."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...dsp.aliasing import wrap_frequency
from ...dsp.filters import shift_frequency
from ...errors import FseiError, require_integer, require_number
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
from ..impairments import COMPRESSION_SPECS, ImpairmentFit, get_impairment_features, get_impairment_specs
from .carrier import locate_carriers
from .learning import (
    MAX_DECIMATION,
    MIN_REFERENCE_LENGTH,
    Member,
    choose_decimation,
    find_members,
    find_repeated_part,
    is_carrier_ambiguous,
    learn_reference,
)
from .matching import (
    MAX_DELAY,
    MAX_REFERENCE_STOP,
    Head,
    Reference,
    align_reference,
    compute_quality,
    estimate_center_frequency,
    extract_head,
    fit_reference,
)

_MAX_FIT_BURST_COUNT = 24
_MAX_CONTENT_COUNT = 3
# A part that nearly all bursts share is tried first, because it cannot hold an emitter's address.
_SHARED_FRACTIONS = (0.85, 0.3)
_MIN_COVERED_FRACTION = 0.6
_MIN_PREFIX_LENGTH = 128
_MAX_TEMPLATE_COUNT = 16
_MAX_AMPLITUDE = 1e3
_COMPRESSION_WITHIN_STD = 0.8  # Percent. A learned reference holds some of its bursts' channels.
_MIN_POWER_VARIATION = 0.45  # The standard deviation of the power over its mean.
_UNMATCHED_CARRIER_ERROR = 0.1  # Of the decimated rate.


@dataclass(frozen=True, eq=False)
class Template:
    """A reference, and what a fit to it measures.

    carrier_error: the standard error of its carrier scale against the first template's, in cycles per head sample.
    has_impairments: its carrier is exact, as the image and leakage terms require. The impairments are relative to
        the mean of the reference's own bursts, so at most one template has them.
    """

    reference: Reference
    carrier_error: float = 0.0
    has_impairments: bool = False


@dataclass(frozen=True, eq=False)
class ReferenceExtractor(FeatureExtractor):
    """Measures a burst against the first of `templates` that fits it, at 1 / `decimation` of the sample rate."""

    name = "reference"
    is_fallback = True
    decimation: int
    templates: tuple[Template, ...]

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "ReferenceExtractor | None":
        bursts = subsample_evenly(bursts, _MAX_FIT_BURST_COUNT)
        decimation = choose_decimation(bursts)
        heads = [extract_head(burst, decimation) for burst in bursts]
        contents = list(_learn_contents(heads))
        if sum(len(members) for _, members in contents) < _MIN_COVERED_FRACTION * len(heads):
            return None
        templates = _build_templates(contents)
        return cls(decimation, (*templates, *_cut_prefixes(templates[0])))

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        specs = get_common_specs(carrier_frequency)
        if self.templates[0].has_impairments:
            specs |= self._impairment_specs
        return specs

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        head = extract_head(burst, self.decimation)
        head_rate = burst.sample_rate / self.decimation
        center = head.center * burst.sample_rate
        best_quality = 0.0
        for template in self.templates:
            fit = fit_reference(head.iq, template.reference, align_reference(head.iq, template.reference))
            quality = compute_quality(fit)
            if fit and quality >= MIN_MODULATION_QUALITY:
                features = self._select_impairments(fit) if template.has_impairments else {}
                carrier_error = float(np.hypot(fit.carrier_error, template.carrier_error))
                features[CARRIER_OFFSET] = (center + fit.carrier * head_rate, carrier_error * head_rate)
                features[MODULATION_QUALITY] = (quality, 0)
                return features
            best_quality = max(best_quality, quality)
        mean_frequency = center + estimate_center_frequency(head.iq) * head_rate
        return {
            CARRIER_OFFSET: (mean_frequency, _UNMATCHED_CARRIER_ERROR * head_rate),
            MODULATION_QUALITY: (best_quality, 0),
        }

    def to_state(self) -> dict[str, Any]:
        references = [template.reference for template in self.templates]
        return {
            "decimation": self.decimation,
            "interleaved_samples": np.concatenate([reference.waveform for reference in references]).view(np.float32),
            "lengths": [len(reference.waveform) for reference in references],
            "starts": [reference.start for reference in references],
            "carriers": [reference.carrier for reference in references],
            "carrier_errors": [template.carrier_error for template in self.templates],
            "has_impairments": self.templates[0].has_impairments,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ReferenceExtractor":
        require_integer("decimation", state["decimation"], 1, MAX_DECIMATION)
        require_integer("the number of references", len(state["lengths"]), 1, _MAX_TEMPLATE_COUNT)
        for length in state["lengths"]:
            require_integer("a reference's length", length, MIN_REFERENCE_LENGTH, MAX_REFERENCE_STOP - MAX_DELAY)
        samples = np.ascontiguousarray(state["interleaved_samples"], np.float32)
        expected_shape = (2 * sum(state["lengths"]),)
        if samples.shape != expected_shape:
            raise FseiError(f"interleaved_samples has shape {samples.shape}, expected {expected_shape}")
        require_number("the largest of interleaved_samples", float(np.abs(samples).max()), 0, _MAX_AMPLITUDE)
        waveforms = np.split(samples.view(np.complex64), np.cumsum(state["lengths"])[:-1])
        templates = []
        columns = zip(waveforms, state["starts"], state["carriers"], state["carrier_errors"], strict=True)
        for waveform, start, carrier, carrier_error in columns:
            require_integer("a reference's start", start, MAX_DELAY, MAX_REFERENCE_STOP - len(waveform))
            require_number("a reference's carrier", carrier, -0.5, 0.5)
            require_number("a reference's carrier error", carrier_error, 0, 1)
            templates.append(Template(Reference(waveform, start, carrier), carrier_error))
        templates[0] = replace(templates[0], has_impairments=bool(state["has_impairments"]))
        return cls(state["decimation"], tuple(templates))

    @cached_property
    def _impairment_specs(self) -> dict[str, FeatureSpec]:
        specs = get_impairment_specs(is_phase_known=True)
        powers = np.abs(self.templates[0].reference.waveform) ** 2
        if powers.std() > _MIN_POWER_VARIATION * powers.mean():
            return specs | {"compression": specs["compression"]._replace(within_std=_COMPRESSION_WITHIN_STD)}
        # The ripple of a constant envelope comes from the channel and the receiver, after the amplifier.
        return {name: spec for name, spec in specs.items() if name not in COMPRESSION_SPECS}

    def _select_impairments(self, fit: ImpairmentFit) -> FeatureEstimates:
        features = get_impairment_features(fit, is_phase_known=True)
        return {name: estimate for name, estimate in features.items() if name in self._impairment_specs}


def _learn_contents(heads: Sequence[Head]) -> Iterator[tuple[Reference, list[Member]]]:
    """Yield a reference and its members for each content, such as a header, that several of `heads` have."""
    if len(heads) == 1:
        reference = find_repeated_part(heads[0])
        if reference:
            yield reference, find_members(heads, reference)
        return
    remaining = list(heads)
    for _ in range(_MAX_CONTENT_COUNT):
        reference = next(filter(None, (learn_reference(remaining, fraction) for fraction in _SHARED_FRACTIONS)), None)
        members = find_members(remaining, reference) if reference else []
        if not reference or not members:
            return
        yield reference, members
        member_ids = {id(member.head) for member in members}
        remaining = [head for head in remaining if id(head) not in member_ids]
        if len(remaining) <= (1 - _SHARED_FRACTIONS[0]) * len(heads):
            return


def _build_templates(contents: list[tuple[Reference, list[Member]]]) -> list[Template]:
    """Return one template per content, the most frequent first, each shifted to zero carrier."""
    contents = sorted(contents, key=lambda content: -len(content[1]))
    locations = locate_carriers(contents)
    templates: list[Template] = []
    for (reference, _), location in zip(contents, locations, strict=True):
        waveform = shift_frequency(reference.waveform, -location.frequency)
        centered = Reference(waveform, reference.start, wrap_frequency(reference.carrier + location.frequency))
        if templates:
            templates.append(Template(centered, float(np.hypot(location.standard_error, locations[0].standard_error))))
        else:
            templates.append(Template(centered, has_impairments=location.is_coherent))
    return templates


def _cut_prefixes(template: Template) -> Iterator[Template]:
    """Yield the first half, quarter and so on of `template`, for emitters that share less than the enrolled ones."""
    waveform = template.reference.waveform
    while len(waveform) >= 2 * _MIN_PREFIX_LENGTH:
        waveform = waveform[: len(waveform) // 2]
        if not is_carrier_ambiguous(waveform):
            yield Template(template.reference._replace(waveform=waveform))
