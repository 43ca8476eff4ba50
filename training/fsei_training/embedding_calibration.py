"""Learning from held-out bursts how much an encoder's distances can be trusted beside the features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.model.signal_class import SignalClass
from fsei_core.sampling import subsample_evenly
from fsei_core.scoring.backend import ScoringBackend
from fsei_core.scoring.calibration import fit_backend
from fsei_core.scoring.gallery import Gallery, make_folds
from fsei_core.scoring.likelihood import compute_squared_distances
from fsei_core.scoring.priors import EmbeddingPriors, TransferPriors
from fsei_core.scoring.validation import HeldOutBurst, score_held_out_bursts

from .methods import Method
from .population import OneShotTrials, Population, minimize_cost

FOLD_COUNT = 2
_MAX_PROTOTYPE_COUNT = 1000
_MAX_HELD_OUT_COUNT = 200
# Without held-out bursts: a genuine burst's distance over that between neighboring emitters, and its log-spread.
_GENUINE_DISTANCE_RATIO = 0.35
_LOG_DISTANCE_STD = 0.7
_PRIOR_COUNT = 3
_UPPER_QUANTILE = 0.9
# The neutral distance starts this many log-spreads beyond the genuine distance.
_NEUTRAL_Z_SCORE = 2
# Bursts of one recording share its channel and drift, so together they count as at most this many.
_MAX_BURSTS_PER_RECORDING = 2
# How far the weight is expected to lie below and above its prior, as natural logarithms.
_LOG_WEIGHT_STDS = (2.0, 0.7)
_LOG_WEIGHT_BOUNDS = (-6.0, 3.0)
_LOG_DISTANCE_BOUNDS = (-3.0, 3.0)
_MIN_PROBABILITY = 1e-6
_MIN_DISTANCE = 1e-6
_TRANSFER_WEIGHT = 1.0  # The prior weight on a population, whose many trials outweigh it.


class UnseenEmbeddings(NamedTuple):
    """Each burst's embedding by the encoder that was trained without its emitter's fold, and each emitter's fold."""

    embeddings: np.ndarray
    emitter_folds: np.ndarray


def compute_fold_distances(embeddings: np.ndarray, labels: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
    """Return the squared distances, (held-out burst, emitter), from the means of the other bursts."""
    prototypes = np.array([embeddings[~is_held_out & (labels == label)].mean(0) for label in range(labels.max() + 1)])
    return compute_squared_distances(embeddings[is_held_out], prototypes)


def compute_held_out_distances(embeddings: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `compute_fold_distances` for every burst whose recording, in `groups`, can be held out, and else NaN."""
    distances = np.full((len(labels), labels.max() + 1), np.nan)
    for is_held_out in make_folds(labels, groups, FOLD_COUNT):
        distances[is_held_out] = compute_fold_distances(embeddings, labels, is_held_out)
    return distances


def attach_encoder(
    signal_class: SignalClass,
    encoder: EncoderCheckpoint,
    embeddings: np.ndarray,
    distances: np.ndarray,
    method: Method,
    embedding_priors: EmbeddingPriors | None = None,
) -> SignalClass:
    """Return `signal_class` with `encoder`, calibrated by `embedding_priors` or else on the held-out `distances`."""
    gallery = replace(
        signal_class.gallery,
        features=replace(signal_class.gallery.features, embeddings=embeddings.astype(np.float32)),
        validation_distances=np.where(np.isnan(distances), np.inf, distances).astype(np.float32),
    )
    is_validated = bool(np.isfinite(distances).any())
    weight = method.embedding_weight if is_validated else method.unvalidated_embedding_weight
    initial = embedding_priors or estimate_distance_scale(gallery, weight)
    backend = fit_backend(gallery, replace(signal_class.backend.priors, embedding=initial))
    if is_validated and not embedding_priors:
        fitted = fit_embedding_weight(gallery, backend, score_held_out_bursts(gallery, backend))
        backend = replace(backend, priors=replace(backend.priors, embedding=fitted))
    return replace(signal_class, encoder=encoder, gallery=gallery, backend=backend)


def fit_transfer_priors(population: Population, unseen: UnseenEmbeddings) -> tuple[TransferPriors | None, float]:
    """Return the priors for other emitters, and the fraction of the features' log-loss that the embedding removes."""
    trials = population.draw_trials(unseen.emitter_folds)
    if trials is None:
        return None, 0.0
    differences = unseen.embeddings[trials.query_rows, None] - unseen.embeddings[trials.template_rows]
    distances = np.maximum(np.sum(differences**2, 2, dtype=float), _MIN_DISTANCE)
    feature_weights = population.fit_priors(uses_features=True).feature_weights
    with_features, fused_loss = _fit_on_trials(trials, distances, feature_weights)
    without_features, _ = _fit_on_trials(trials, distances, population.fit_priors(uses_features=False).feature_weights)
    feature_loss = trials.compute_loss(feature_weights)
    return TransferPriors(with_features, without_features), 1 - fused_loss / feature_loss if feature_loss > 0 else 0.0


def _fit_on_trials(
    trials: OneShotTrials, distances: np.ndarray, feature_weights: np.ndarray
) -> tuple[EmbeddingPriors, float]:
    """Return the priors that best predict `trials` beside features with `feature_weights`, and their loss."""
    initial = _fit_distance_distribution(np.log(distances[:, 0]), _TRANSFER_WEIGHT)

    def compute_loss(log_factors: np.ndarray) -> float:
        priors = _scale_priors(initial, log_factors)
        ratios = (priors.genuine_distance + priors.neutral_distance) / (priors.genuine_distance + distances)
        return trials.compute_loss(feature_weights, priors.weight * np.log(ratios))

    def compute_cost(log_factors: np.ndarray) -> float:
        return compute_loss(log_factors) + log_factors @ log_factors / 2

    log_factors = minimize_cost(compute_cost, _get_bounds(trials.is_optimistic))
    return _scale_priors(initial, log_factors), compute_loss(log_factors)


def _scale_priors(priors: EmbeddingPriors, log_factors: np.ndarray) -> EmbeddingPriors:
    weight_factor, distance_factor = np.exp(log_factors).tolist()
    return replace(
        priors, weight=priors.weight * weight_factor, neutral_distance=priors.neutral_distance * distance_factor
    )


def _get_bounds(is_optimistic: bool) -> list[tuple[float, float]]:
    # Segments of one recording share a channel, which an encoder can learn. They cannot raise its weight.
    max_log_weight = 0 if is_optimistic else _LOG_WEIGHT_BOUNDS[1]
    return [(_LOG_WEIGHT_BOUNDS[0], max_log_weight), _LOG_DISTANCE_BOUNDS]


def estimate_distance_scale(gallery: Gallery, weight: float) -> EmbeddingPriors:
    """Return the priors with `weight`, and the scale of a held-out burst's distance from its own emitter."""
    emitters = gallery.features.aggregate_groups(gallery.emitter_indices, np.zeros(1), gallery.recording_counts)
    prototypes = np.array(subsample_evenly(emitters.embeddings, _MAX_PROTOTYPE_COUNT))
    separations = compute_squared_distances(prototypes, prototypes) + np.diag(np.full(len(prototypes), np.inf))
    prior_distance = max(_GENUINE_DISTANCE_RATIO * np.median(separations.min(1)), 1e-6) if len(prototypes) > 1 else 1.0
    genuine = gallery.validation_distances[np.arange(len(gallery.features)), gallery.emitter_indices]
    return _fit_distance_distribution(np.log(np.append(genuine[np.isfinite(genuine)], prior_distance)), weight)


def _fit_distance_distribution(log_distances: np.ndarray, weight: float) -> EmbeddingPriors:
    median, upper = np.quantile(log_distances, (0.5, _UPPER_QUANTILE))
    count = len(log_distances) - 1
    squares = count * ((upper - median) / ndtri(_UPPER_QUANTILE)) ** 2 + _PRIOR_COUNT * _LOG_DISTANCE_STD**2
    log_std = float(np.sqrt(squares / (count + _PRIOR_COUNT)))
    return EmbeddingPriors(weight, float(np.exp(median)), log_std, float(np.exp(median + _NEUTRAL_Z_SCORE * log_std)))


def fit_embedding_weight(gallery: Gallery, backend: ScoringBackend, held_out: list[HeldOutBurst]) -> EmbeddingPriors:
    """Return the weight and neutral distance that best predict each held-out burst's emitter, and its absence."""
    initial = backend.priors.embedding
    held_out = subsample_evenly(held_out, _MAX_HELD_OUT_COUNT)
    recordings = gallery.recording_indices[[burst.row for burst in held_out]]
    weights = np.minimum(_MAX_BURSTS_PER_RECORDING / np.bincount(recordings)[recordings], 1)

    def compute_cost(log_factors: np.ndarray) -> float:
        scaled = replace(backend, priors=replace(backend.priors, embedding=_scale_priors(initial, log_factors)))
        probabilities = []
        for burst in held_out:
            enrolled, left_out = burst.compute_posteriors(scaled)
            probabilities.append((enrolled[burst.emitter_index], 1 - left_out.sum()))
        unenrolled = backend.unenrolled_probability
        losses = -np.log(np.maximum(probabilities, _MIN_PROBABILITY)) @ (1 - unenrolled, unenrolled)
        weight_std = _LOG_WEIGHT_STDS[int(log_factors[0] > 0)]
        return weights @ losses + ((log_factors[0] / weight_std) ** 2 + log_factors[1] ** 2) / 2

    return _scale_priors(initial, minimize_cost(compute_cost, _get_bounds(gallery.get_validation_groups()[1])))
