"""What scoring assumes before it sees the enrolled bursts. A model stores all of it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import FseiError, require_integer, require_number
from ..features.base import CARRIER_OFFSET, FeatureSpec

# Features are scored as independent, which they are not. This factor on their log-likelihoods makes up for that.
FEATURE_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class EmbeddingPriors:
    """How the squared distance between embeddings becomes evidence. Training fits these on held-out bursts.

    weight: the factor on the log-likelihood ratio; 0 without an encoder.
    genuine_distance, log_distance_std: the median and the log-spread of a burst's distance from its own emitter.
    neutral_distance: the distance that is evidence neither for an emitter nor against it.
    """

    weight: float = 0.0
    genuine_distance: float = 1.0
    log_distance_std: float = 1.0
    neutral_distance: float = 1.0

    def __post_init__(self) -> None:
        require_number("the embedding's weight", self.weight, 0, 1e6)
        for name in ("genuine_distance", "log_distance_std", "neutral_distance"):
            require_number(name, getattr(self, name), 1e-12, 1e30)


@dataclass(frozen=True, eq=False)
class TransferPriors:
    """An encoder's priors for emitters that it was not trained on, beside the features and without them."""

    with_features: EmbeddingPriors
    without_features: EmbeddingPriors


@dataclass(frozen=True, eq=False)
class ScoringPriors:
    """The arrays hold the fields of each feature's `FeatureSpec`.

    feature_weights: the factor on each feature's log-likelihood; 0 for one that is measured but not scored.
    carrier_frequency: converts a receiver's oscillator error from ppm to Hz.
    degrees_of_freedom: of Student's t, which every feature follows. It is odd, so that the density is rational.
    unenrolled_probability: the prior probability that a burst is from an emitter that is not enrolled.
    crowded_unenrolled_probability: the same, where enrolled emitters pass for each other, as strangers then do too.
    missing_log_likelihood: of a feature that either the burst or the template lacks.
    missing_z_score: of a feature that the template has and the burst lacks.
    same_receiver_offsets, other_receiver_offsets: a receiver's oscillator error relative to the enrollment, as a
        mixture of zero-mean normal distributions, with one row of probability and ppm for each.
    """

    feature_names: tuple[str, ...]
    units: tuple[str, ...]
    within_stds: np.ndarray
    between_stds: np.ndarray
    receiver_stds: np.ndarray
    feature_weights: np.ndarray
    carrier_frequency: float
    embedding: EmbeddingPriors = EmbeddingPriors()
    degrees_of_freedom: int = 7
    unenrolled_probability: float = 0.15
    crowded_unenrolled_probability: float = 0.5
    missing_log_likelihood: float = -2.0
    missing_z_score: float = 3.0
    same_receiver_offsets: tuple[tuple[float, float], ...] = ((0.9, 0.003), (0.05, 3.0), (0.05, 35.0))
    other_receiver_offsets: tuple[tuple[float, float], ...] = ((0.6, 2.0), (0.4, 30.0))

    def __post_init__(self) -> None:
        expected_shape = (len(self.feature_names),)
        for name in ("units", "within_stds", "between_stds", "receiver_stds", "feature_weights"):
            if np.shape(getattr(self, name)) != expected_shape:
                raise FseiError(f"{name} has shape {np.shape(getattr(self, name))}, expected {expected_shape}")
        if CARRIER_OFFSET not in self.feature_names or not all(isinstance(name, str) for name in self.feature_names):
            raise FseiError(f"feature_names must be text and include {CARRIER_OFFSET}: {self.feature_names!r:.60}")
        require_number("carrier_frequency", self.carrier_frequency, 1e-3, 1e16)
        require_integer("degrees_of_freedom", self.degrees_of_freedom, 1, 99)
        for name in ("unenrolled_probability", "crowded_unenrolled_probability"):
            require_number(name, getattr(self, name), 1e-6, 0.999)
        require_number("missing_log_likelihood", self.missing_log_likelihood, -100, 0)
        require_number("missing_z_score", self.missing_z_score, 0, 100)
        for mixture in (self.same_receiver_offsets, self.other_receiver_offsets):
            require_integer("the number of receiver offset components", len(mixture), 1, 16)
            for probability, std_ppm in mixture:
                require_number("a receiver offset's probability", probability, 1e-9, 1)
                require_number("a receiver offset in ppm", std_ppm, 1e-6, 1e3)

    @classmethod
    def from_specs(
        cls, specs: dict[str, FeatureSpec], scored_names: Collection[str], carrier_frequency: float
    ) -> "ScoringPriors":
        weights = dict.fromkeys(specs, FEATURE_WEIGHT) | {CARRIER_OFFSET: 1.0}
        return cls(
            tuple(specs),
            tuple(spec.unit for spec in specs.values()),
            np.array([spec.within_std for spec in specs.values()], float),
            np.array([spec.between_std for spec in specs.values()], float),
            np.array([spec.receiver_std for spec in specs.values()], float),
            np.array([weights[name] if name in scored_names else 0.0 for name in specs]),
            float(carrier_frequency),
        )

    @cached_property
    def carrier_index(self) -> int:
        return self.feature_names.index(CARRIER_OFFSET)

    @cached_property
    def is_scored(self) -> np.ndarray:
        return self.feature_weights > 0
