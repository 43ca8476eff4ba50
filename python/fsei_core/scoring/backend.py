"""The scoring back end: the likelihood of a burst for each enrolled emitter, and for "not enrolled".

An emitter that is not enrolled is modeled as another unit of the same model as an enrolled one: its features differ
from that one's by the spread between units. That is the hardest case, and it covers a gallery of many models.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..errors import FseiError, require_number
from .feature_batch import FeatureBatch
from .likelihood import (
    NO_EMITTER,
    OffsetGrid,
    ScoringConstants,
    TemplateArrays,
    compute_posteriors,
    compute_squared_distances,
    compute_template_outlier_scores,
    score_templates,
)
from .priors import ScoringPriors

DEFAULT_FALSE_REJECT_RATE = 0.02
MAX_FALSE_REJECT_RATE = 0.5
_NO_OFFSET = OffsetGrid(np.zeros(1), np.zeros(1), np.ones(1))


@dataclass(frozen=True, eq=False)
class Templates:
    """The emitters' expected features. One whose recordings disagree has several, with `weights` that sum to 1."""

    features: FeatureBatch
    emitter_indices: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        if not len(self.features) == len(self.emitter_indices) == len(self.weights) > 0:
            raise FseiError(f"the templates' arrays must all have {len(self.features)} rows, and at least one")

    @cached_property
    def arrays(self) -> TemplateArrays:
        return TemplateArrays(self.features.values, self.features.standard_errors, self.emitter_indices, self.weights)

    @cached_property
    def emitter_count(self) -> int:
        return int(self.emitter_indices.max()) + 1


class TemplateScores(NamedTuple):
    """One burst against each template.

    log_likelihoods: a row for the template's unit and one for another unit of its model, without the embedding.
    distances: squared, between the embeddings.
    """

    log_likelihoods: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True, eq=False)
class ScoringBackend:
    """The result of calibration.

    within_stds: one emitter's variation from burst to burst and recording to recording, beyond the standard errors.
    between_stds: how far another unit of the same model lies from an enrolled one.
    receiver_offsets: for each of the gallery's receivers, the Hz that it adds to the templates' carriers.
    outlier_score_quantiles: the outlier scores that the fractions `false_reject_rates` of genuine bursts exceed.
    is_crowded: several enrolled emitters would get another's name if they were not enrolled.
    """

    priors: ScoringPriors
    templates: Templates
    within_stds: np.ndarray
    between_stds: np.ndarray
    receiver_offsets: np.ndarray
    false_reject_rates: np.ndarray
    outlier_score_quantiles: np.ndarray
    is_crowded: bool = False

    def __post_init__(self) -> None:
        expected_shape = self.priors.within_stds.shape
        for name in ("within_stds", "between_stds"):
            if getattr(self, name).shape != expected_shape or not np.all(getattr(self, name) > 0):
                raise FseiError(f"{name} must be positive and have shape {expected_shape}")
        features = self.templates.features
        if not features.values.shape == features.standard_errors.shape == (len(features), *expected_shape):
            raise FseiError(f"the templates have shape {features.values.shape}, expected {expected_shape[0]} columns")
        if self.outlier_score_quantiles.shape != self.false_reject_rates.shape:
            raise FseiError(f"outlier_score_quantiles must have shape {self.false_reject_rates.shape}")

    @property
    def emitter_count(self) -> int:
        return self.templates.emitter_count

    @property
    def unenrolled_probability(self) -> float:
        return self.priors.crowded_unenrolled_probability if self.is_crowded else self.priors.unenrolled_probability

    def get_threshold(self, false_reject_rate: float) -> float:
        """Return the outlier-score threshold for `false_reject_rate` (0 to 0.5); 0 returns infinity."""
        if not false_reject_rate:
            return np.inf
        log_rates = np.log(self.false_reject_rates)
        return float(np.interp(np.log(false_reject_rate), log_rates, self.outlier_score_quantiles))

    def get_constants(self, is_new_receiver: bool = False) -> ScoringConstants:
        """Through a receiver other than the enrollment's, the features vary by their `receiver_stds` as well."""
        constants = self._constants
        if is_new_receiver:
            return constants._replace(burst_variances=constants.burst_variances + self.priors.receiver_stds**2)
        return constants

    def score_burst(self, burst: FeatureBatch, templates: Templates) -> TemplateScores:
        """Score a batch of one burst, as received by the enrollment's receiver."""
        log_likelihoods, _ = score_templates(
            self._constants,
            templates.arrays,
            _NO_OFFSET,
            burst.values[0],
            burst.standard_errors[0],
            len(templates.weights),
        )
        distances = compute_squared_distances(burst.embeddings, templates.features.embeddings)[0]
        return TemplateScores(log_likelihoods, distances)

    def compute_posteriors(
        self, scores: TemplateScores, templates: Templates, excluded_index: int = NO_EMITTER
    ) -> np.ndarray:
        """Return each emitter's probability, as if `excluded_index` were not enrolled. The rest is "not enrolled"."""
        return compute_posteriors(self._constants, templates.arrays, *scores, templates.emitter_count, excluded_index)[
            0
        ]

    def compute_outlier_scores(
        self, burst: FeatureBatch, expected: FeatureBatch, distances: np.ndarray | None = None
    ) -> np.ndarray:
        """Return how badly a batch of one burst fits each row of `expected`; without `distances`, by its features."""
        if distances is None:
            distances = np.full(len(expected), self._constants.genuine_distance)
        return compute_template_outlier_scores(
            self._constants,
            burst.values[0],
            burst.standard_errors[0],
            expected.values,
            expected.standard_errors,
            distances,
        )

    @cached_property
    def _constants(self) -> ScoringConstants:
        return create_constants(self.priors, self.within_stds, self.between_stds, self.unenrolled_probability)


def create_constants(
    priors: ScoringPriors, within_stds: np.ndarray, between_stds: np.ndarray, unenrolled_probability: float
) -> ScoringConstants:
    embedding = priors.embedding
    return ScoringConstants(
        within_stds**2,
        between_stds**2,
        np.hypot(within_stds, between_stds),
        priors.feature_weights,
        priors.carrier_index,
        priors.degrees_of_freedom,
        float(priors.missing_log_likelihood),
        float(priors.missing_z_score),
        float(unenrolled_probability),
        float(embedding.weight),
        float(embedding.genuine_distance),
        float(embedding.neutral_distance),
        float(embedding.log_distance_std),
    )


def validate_false_reject_rate(false_reject_rate: float) -> None:
    require_number("false_reject", false_reject_rate, 0, MAX_FALSE_REJECT_RATE)
