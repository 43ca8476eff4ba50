"""Fitting the scoring back end to a gallery. Every estimate starts from a prior, which stands alone at one shot."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..sampling import subsample_evenly
from .backend import MAX_FALSE_REJECT_RATE, ScoringBackend, Templates
from .decision import DEFAULT_MIN_CONFIDENCE
from .feature_batch import FeatureBatch, compute_group_medians
from .gallery import Gallery, make_folds, split_rows_by_group
from .likelihood import compute_outlier_scores, compute_squared_distances
from .priors import ScoringPriors
from .templates import RecordingTable, VarianceComponents, aggregate_recordings, build_templates

_FALSE_REJECT_RATES = np.geomspace(1e-4, MAX_FALSE_REJECT_RATE, 32)
_FOLD_COUNT = 5
_MAX_PAIR_COUNT = 512
_LOG_RATIO_GRID = np.linspace(-4, 12, 81)
# How far a standard deviation is expected to lie below and above its prior, as natural logarithms.
# Enrollment seldom lasts long enough to show all of an emitter's drift, so a small one needs more evidence.
_BURST_LOG_STDS = (1.0, 1.5)
_RECORDING_LOG_STDS = (0.3, 1.0)
_EMITTER_LOG_STDS = (0.7, 1.5)
# The prior variation within a recording, relative to that between recordings.
_BURST_STD_RATIO = 0.3
# A wider spread than this multiple of the prior means that the emitters are of several models.
_MAX_SAME_MODEL_RATIO = 3.0
# Hardware with wider tolerances also drifts more: the prior drift grows with this power of the spread between units.
_DRIFT_EXPONENT = 0.5
_MAX_LOOKALIKE_FRACTION = 0.1
_MAX_LOOKALIKE_TEST_COUNT = 100
_RECEIVER_ITERATION_COUNT = 10
_SIMULATED_BURST_COUNT = 40_000
# Real features have more gross errors than the likelihoods assume, so spreads and the test of fit use heavier tails.
_ROBUST_DEGREES_OF_FREEDOM = 3
# The theoretical quantile's weight falls by a factor of e for every this many held-out recordings that exceed it.
_QUANTILE_PRIOR_COUNT = 3


def fit_backend(gallery: Gallery, priors: ScoringPriors) -> ScoringBackend:
    gallery, receiver_offsets = remove_receiver_offsets(gallery, priors)
    components = fit_variance_components(gallery, priors)
    same_model_stds = np.minimum(components.emitter_stds, _MAX_SAME_MODEL_RATIO * priors.between_stds)
    backend = ScoringBackend(
        priors,
        build_templates(aggregate_recordings(gallery, components.burst_stds), components, priors.is_scored),
        np.hypot(components.burst_stds, components.recording_stds),
        same_model_stds,
        receiver_offsets,
        _FALSE_REJECT_RATES,
        np.zeros(len(_FALSE_REJECT_RATES)),
    )
    quantiles = _fit_outlier_score_quantiles(gallery, backend, components)
    is_crowded = _compute_lookalike_fraction(backend) > _MAX_LOOKALIKE_FRACTION
    return replace(backend, outlier_score_quantiles=quantiles, is_crowded=is_crowded)


def remove_receiver_offsets(gallery: Gallery, priors: ScoringPriors) -> tuple[Gallery, np.ndarray]:
    """Return the gallery as its first receiver would have measured it, and each receiver's carrier offset in Hz.

    The offsets come from the emitters that were enrolled through more than one receiver.
    """
    offsets = np.zeros(len(gallery.receivers))
    emitters = gallery.emitter_indices
    receivers = gallery.receiver_indices
    is_other_receiver = receivers != receivers[np.unique(emitters, return_index=True)[1]][emitters]
    is_shared = np.bincount(emitters, is_other_receiver)[emitters] > 0
    if not is_shared.any():
        return gallery, offsets
    carriers = np.where(is_shared, gallery.features.values[:, priors.carrier_index], np.nan)[:, None]
    for _ in range(_RECEIVER_ITERATION_COUNT):
        emitter_carriers = compute_group_medians(carriers - offsets[receivers, None], emitters)
        offsets = np.nan_to_num(compute_group_medians(carriers - emitter_carriers[emitters], receivers)[:, 0])
    offsets -= offsets[0]
    values = gallery.features.values.copy()
    values[:, priors.carrier_index] -= offsets[receivers]
    return replace(gallery, features=replace(gallery.features, values=values)), offsets


def fit_variance_components(gallery: Gallery, priors: ScoringPriors) -> VarianceComponents:
    def fit_emitter_stds(recording_stds: np.ndarray) -> np.ndarray:
        emitters = recordings.aggregate_groups(recordings.emitter_indices, recording_stds)
        return _fit_stds(emitters, np.zeros(len(emitters), int), priors.between_stds, _EMITTER_LOG_STDS)

    burst_priors = _BURST_STD_RATIO * priors.within_stds
    burst_stds = _fit_stds(gallery.features, gallery.recording_indices, burst_priors, _BURST_LOG_STDS)
    recordings: RecordingTable = aggregate_recordings(gallery, burst_stds)
    spread_ratios = fit_emitter_stds(priors.within_stds) / priors.between_stds
    spread_ratios = spread_ratios.clip(1 / _MAX_SAME_MODEL_RATIO, _MAX_SAME_MODEL_RATIO)
    recording_priors = priors.within_stds * spread_ratios**_DRIFT_EXPONENT
    recording_stds = _fit_stds(recordings.features, recordings.emitter_indices, recording_priors, _RECORDING_LOG_STDS)
    return VarianceComponents(burst_stds, recording_stds, fit_emitter_stds(recording_stds))


def iterate_folds(
    gallery: Gallery, priors: ScoringPriors, components: VarianceComponents
) -> Iterator[tuple[np.ndarray, Templates]]:
    """Yield the rows of each fold, and the templates of the bursts outside it."""
    for is_held_out in make_folds(gallery.emitter_indices, gallery.get_validation_groups()[0], _FOLD_COUNT):
        recordings = aggregate_recordings(gallery.select_rows(~is_held_out), components.burst_stds)
        yield np.flatnonzero(is_held_out), build_templates(recordings, components, priors.is_scored)


def get_held_out_distances(gallery: Gallery, row: int, templates: Templates, priors: ScoringPriors) -> np.ndarray:
    """Return the squared distances of one enrolled burst from `templates`, by an encoder not trained on it."""
    distances = compute_squared_distances(gallery.features.embeddings[row : row + 1], templates.features.embeddings)[0]
    if not gallery.validation_distances.size:
        return distances
    stored = gallery.validation_distances[row, templates.emitter_indices]
    return np.where(np.isinf(stored), priors.embedding.neutral_distance, np.where(np.isnan(stored), distances, stored))


def _compute_lookalike_fraction(backend: ScoringBackend) -> float:
    """Return the fraction of the emitters that would get another's name if they were not enrolled."""
    templates = backend.templates
    rows = list(subsample_evenly(range(len(templates.weights)), _MAX_LOOKALIKE_TEST_COUNT))
    is_named = []
    for row in rows:
        scores = backend.score_burst(templates.features[row : row + 1], templates)
        posteriors = backend.compute_posteriors(scores, templates, templates.emitter_indices[row])
        is_named.append(posteriors.max() >= DEFAULT_MIN_CONFIDENCE)
    return float(np.average(is_named, weights=templates.weights[rows]))


def _fit_stds(
    features: FeatureBatch, groups: np.ndarray, prior_stds: np.ndarray, log_stds: tuple[float, float]
) -> np.ndarray:
    """Return each feature's most probable standard deviation within `groups`, beyond the rows' standard errors.

    Each row is paired with the one half a group away, so that slow drift shows.
    """
    pairs = [
        (row, rows[(index + len(rows) // 2) % len(rows)], (len(rows) - 1) / len(rows))
        for rows in split_rows_by_group(groups)
        for index, row in enumerate(rows)
        if len(rows) > 1
    ]
    if not pairs:
        return prior_stds
    first, second, weights = map(np.array, zip(*subsample_evenly(pairs, _MAX_PAIR_COUNT), strict=True))
    candidates = prior_stds * np.exp(_LOG_RATIO_GRID)[:, None]
    known_variances = features.standard_errors[first] ** 2 + features.standard_errors[second] ** 2
    variances = 2 * candidates[:, None] ** 2 + known_variances
    normalized_squares = (features.values[first] - features.values[second]) ** 2 / variances
    dof = _ROBUST_DEGREES_OF_FREEDOM
    losses = np.log(variances) + (dof + 1) * np.log1p(normalized_squares / dof)
    prior_z_scores = _LOG_RATIO_GRID / np.where(_LOG_RATIO_GRID < 0, *log_stds)
    costs = weights @ np.nan_to_num(losses) + prior_z_scores[:, None] ** 2
    return candidates[costs.argmin(0), np.arange(len(prior_stds))]


def _fit_outlier_score_quantiles(
    gallery: Gallery, backend: ScoringBackend, components: VarianceComponents
) -> np.ndarray:
    """Blend theory, where the held-out bursts are too few to show a tail, with their own quantiles."""
    priors = backend.priors
    is_present = np.isfinite(gallery.features.values).mean(0) > 0.5
    expected = _simulate_quantiles(int(np.sum(is_present & priors.is_scored)))
    scores = []
    recordings = set()
    for rows, templates in iterate_folds(gallery, priors, components):
        for row in subsample_evenly(rows, _MAX_PAIR_COUNT):
            is_own = templates.emitter_indices == gallery.emitter_indices[row]
            distances = get_held_out_distances(gallery, row, templates, priors)[is_own]
            scores.append(
                backend.compute_outlier_scores(
                    gallery.features[row : row + 1], templates.features[is_own], distances
                ).min()
            )
            recordings.add(gallery.recording_indices[row])
    # Segments of one recording say nothing of the next recording.
    independent_count = max(len(recordings) - len(gallery.emitter_ids), 0)
    if not independent_count:
        return expected
    tail_counts = independent_count * _FALSE_REJECT_RATES
    shrinkage = np.exp(-tail_counts / _QUANTILE_PRIOR_COUNT)
    blended = shrinkage * expected + (1 - shrinkage) * np.quantile(scores, 1 - _FALSE_REJECT_RATES)
    return np.maximum.accumulate(blended[::-1])[::-1]


@lru_cache
def _simulate_quantiles(feature_count: int) -> np.ndarray:
    shape = (_SIMULATED_BURST_COUNT, max(feature_count, 1))
    z_scores = np.random.default_rng(0).standard_t(_ROBUST_DEGREES_OF_FREEDOM, shape)
    return np.quantile(compute_outlier_scores(z_scores), 1 - _FALSE_REJECT_RATES)
