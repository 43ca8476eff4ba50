"""What is kept of a burst that may be enrolled later, and whether two such bursts are of one transmitter."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..jit import compile_kernel
from ..kernel_types import make_signature
from ..model.analyzer import BurstAnalyzer
from ..scoring.backend import create_constants
from ..scoring.conditions import Conditions
from ..scoring.feature_batch import FeatureBatch
from ..scoring.gallery import Gallery
from ..scoring.likelihood import CONSTANTS, ScoringConstants, compute_feature_log_likelihood, compute_outlier_scores
from ..scoring.priors import ScoringPriors

# Beyond this outlier score two bursts differ, even if a second unit of the same model would explain them no better.
_MAX_MEMBER_SCORE = 6.0


class FeatureSpace(NamedTuple):
    """An analyzer, with the variation of its features within one unit and between units of one model."""

    analyzer: BurstAnalyzer
    priors: ScoringPriors
    within_stds: np.ndarray
    constants: ScoringConstants

    @classmethod
    def from_analyzer(cls, analyzer: BurstAnalyzer) -> "FeatureSpace":
        """Return the space of an analyzer through which nothing is enrolled yet."""
        priors = analyzer.create_priors()
        constants = create_constants(priors, priors.within_stds, priors.between_stds, priors.unenrolled_probability)
        return cls(analyzer, priors, priors.within_stds, constants)


@compile_kernel(make_signature(CONSTANTS, "f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1]"))
def _find_same_unit(
    constants: ScoringConstants,
    values: np.ndarray,
    standard_errors: np.ndarray,
    means: np.ndarray,
    mean_errors: np.ndarray,
    prior_log_odds: np.ndarray,
) -> int:
    """Return the row of `means` that is most probably the unit of a batch of one burst, and not a second; or -1."""
    z_scores = np.zeros(means.shape)
    variances = np.empty(means.shape)
    for row in range(len(means)):
        for feature in range(means.shape[1]):
            burst_variance = constants.burst_variances[feature] + standard_errors[0, feature] ** 2
            variances[row, feature] = burst_variance + mean_errors[row, feature] ** 2
            if constants.feature_weights[feature] != 0:
                z_scores[row, feature] = (values[0, feature] - means[row, feature]) / np.sqrt(variances[row, feature])
    outlier_scores = compute_outlier_scores(z_scores)
    best_row = -1
    best_log_odds = 0.0
    for row in range(len(means)):
        if outlier_scores[row] > _MAX_MEMBER_SCORE:
            continue
        log_odds = prior_log_odds[row]
        for feature in range(means.shape[1]):
            value = values[0, feature]
            mean = means[row, feature]
            variance = variances[row, feature]
            same_unit = compute_feature_log_likelihood(constants, feature, value, mean, variance)
            variance += constants.between_variances[feature]
            other_unit = compute_feature_log_likelihood(constants, feature, value, mean, variance)
            log_odds += constants.feature_weights[feature] * (same_unit - other_unit)
        if log_odds > best_log_odds:
            best_row = row
            best_log_odds = log_odds
    return best_row


class Observation(NamedTuple):
    """`features` is a batch of one burst, and `meta` holds its receiver and time.

    is_corrected: the receiver's offset has been removed from the carrier.
    """

    space: FeatureSpace
    features: FeatureBatch
    conditions: Conditions
    meta: dict[str, Any]
    is_corrected: bool = False

    def to_centroid(self) -> FeatureBatch:
        """Return the features as an estimate of the unit's own, whose errors include the variation within a unit."""
        features = self.features
        errors = np.hypot(features.standard_errors, self.space.within_stds)
        return FeatureBatch(features.values, errors, features.embeddings)

    def agrees_with(self, other: "Observation") -> bool:
        if self.space.analyzer.digest != other.space.analyzer.digest:
            return False
        return self.find_same_unit(other.to_centroid(), np.zeros(1)) == 0

    def find_same_unit(self, centroids: FeatureBatch, prior_log_odds: np.ndarray) -> int | None:
        features = self.features
        if centroids.values.shape[1] != features.values.shape[1]:  # Stored by a release with other features.
            return None
        row = _find_same_unit(
            self.space.constants,
            features.values,
            features.standard_errors,
            centroids.values,
            centroids.standard_errors,
            prior_log_odds,
        )
        return None if row < 0 else row


def create_gallery(labels: Sequence[str], observations: Sequence[Observation]) -> Gallery:
    """Return the observations, all of one analyzer, with one recording for each distinct label."""
    return Gallery.from_bursts(
        labels,
        labels,
        [observation.meta for observation in observations],
        [observation.conditions for observation in observations],
        reduce(FeatureBatch.concatenate, (observation.features for observation in observations)),
    )
