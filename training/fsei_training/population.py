"""What a model of many emitters shows about other emitters of its signal class: their spreads, and what to trust.

The weights are fitted by logistic regression on simulated one-shot trials, as score fusion is in speaker recognition.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from fsei_core.model.analyzer import BurstAnalyzer
from fsei_core.scoring.backend import create_constants
from fsei_core.scoring.calibration import fit_backend, fit_variance_components, remove_receiver_offsets
from fsei_core.scoring.gallery import Gallery, split_rows_by_group
from fsei_core.scoring.likelihood import compute_feature_log_likelihoods
from fsei_core.scoring.priors import ScoringPriors

from .data.dataset import Dataset

# A population has at least this many emitters with this many bursts each. Less is a few-shot set.
MIN_POPULATION_SIZE = 32
_MIN_POPULATION_BURST_COUNT = 6

_TRIAL_COUNT = 3000
_MAX_WAY_COUNT = 10
_MIN_TRIAL_EMITTER_COUNT = 3
_CANDIDATE_COUNT = 8  # Each template is the best of this many random bursts of its emitter.
_MIN_CROSS_RECORDING_FRACTION = 0.5
_LOG_WEIGHT_STD = 0.7
_LOG_WEIGHT_BOUNDS = (-4.0, 1.0)
# A mislabeled burst fits no emitter. This floor on a trial's probability keeps it from flattening the weights.
_MIN_PROBABILITY = 0.003
_MIN_LINKED_RECEIVER_COUNT = 3
_PRIOR_RECEIVER_COUNT = 2  # The default distribution of a receiver's offset counts as this many receivers.
_MIN_OFFSET_STD_PPM = 0.1
_MAX_OFFSET_STD_PPM = 100.0


def is_population(dataset: Dataset) -> bool:
    return int(np.sum(np.bincount(dataset.emitter_indices) >= _MIN_POPULATION_BURST_COUNT)) >= MIN_POPULATION_SIZE


@dataclass(frozen=True, eq=False)
class OneShotTrials:
    """Each trial compares one burst of a gallery with single bursts of several emitters, the first of them its own.

    query_rows: (trial). template_rows: (trial, emitter).
    genuine, impostor: the log-likelihoods, (trial, emitter, feature), of the template's unit and of another unit.
    independent_count: the number of recordings that the trials stand for.
    is_optimistic: most emitters have one recording, so that a query shares its template's channel.
    """

    query_rows: np.ndarray
    template_rows: np.ndarray
    genuine: np.ndarray
    impostor: np.ndarray
    unenrolled_probability: float
    independent_count: int
    is_optimistic: bool

    def compute_loss(self, feature_weights: np.ndarray, log_ratios: np.ndarray | float = 0.0) -> float:
        """Return the summed log-loss, with each query's emitter enrolled and not. `log_ratios` are an embedding's."""
        unenrolled = self.unenrolled_probability
        genuine = self.genuine @ feature_weights + log_ratios + np.log(1 - unenrolled)
        impostor = self.impostor @ feature_weights + np.log(unenrolled)
        unknown_score = logsumexp(impostor[:, 1:], 1)
        other_score = np.logaddexp(logsumexp(genuine[:, 1:], 1), unknown_score)
        total_score = np.logaddexp(other_score, np.logaddexp(genuine[:, 0], impostor[:, 0]))
        probabilities = np.exp((genuine[:, 0] - total_score, unknown_score - other_score))
        losses = -np.log(probabilities + _MIN_PROBABILITY).mean(1)
        return self.independent_count * float(losses @ (1 - unenrolled, unenrolled))


@dataclass(frozen=True, eq=False)
class Population:
    """The bursts of a signal class's emitters, as a sample of all such emitters."""

    analyzer: BurstAnalyzer
    gallery: Gallery

    def fit_priors(self, uses_features: bool) -> ScoringPriors:
        """Return the analyzer's priors with this population's spreads and feature weights, without an embedding."""
        if not uses_features:
            return self.analyzer.create_priors(uses_features=False)
        priors = self._spread_priors
        trials = self.draw_trials(np.zeros(len(self.gallery.emitter_ids), int))
        if trials is None:
            return priors
        is_fitted = self._is_unit_feature & priors.is_scored
        is_fitted[priors.carrier_index] = False  # Scoring takes the carrier's likelihood as it is.

        def scale_weights(log_factors: np.ndarray) -> np.ndarray:
            weights = priors.feature_weights.copy()
            weights[is_fitted] *= np.exp(log_factors)
            return weights

        def compute_cost(log_factors: np.ndarray) -> float:
            return trials.compute_loss(scale_weights(log_factors)) + np.sum((log_factors / _LOG_WEIGHT_STD) ** 2) / 2

        # Segments of one recording share a channel, and cannot raise a weight.
        bounds = (_LOG_WEIGHT_BOUNDS[0], 0.0) if trials.is_optimistic else _LOG_WEIGHT_BOUNDS
        log_factors = minimize_cost(compute_cost, [bounds] * int(is_fitted.sum()))
        return replace(priors, feature_weights=scale_weights(log_factors))

    def draw_trials(self, emitter_folds: np.ndarray) -> OneShotTrials | None:
        """Return trials among emitters with equal `emitter_folds`, or None if the bursts allow none."""
        gallery = self.gallery
        query_rows, template_rows = _draw_rows(gallery, emitter_folds)
        if not len(query_rows):
            return None
        is_cross_recording = gallery.recording_indices[query_rows] != gallery.recording_indices[template_rows[:, 0]]
        is_optimistic = bool(is_cross_recording.mean() < _MIN_CROSS_RECORDING_FRACTION)
        if not is_optimistic:
            query_rows = query_rows[is_cross_recording]
            template_rows = template_rows[is_cross_recording]
        priors = self._spread_priors
        features = remove_receiver_offsets(gallery, priors)[0].features
        constants = create_constants(priors, priors.within_stds, priors.between_stds, priors.unenrolled_probability)
        is_cross_receiver = len(gallery.receivers) > 1
        burst_variances = priors.within_stds**2 + (priors.receiver_stds**2 if is_cross_receiver else 0)
        template_errors = np.hypot(features.standard_errors, priors.within_stds)
        log_likelihoods = np.empty((2, *template_rows.shape, len(priors.feature_names)))
        for trial, (row, rows) in enumerate(zip(query_rows, template_rows, strict=True)):
            variances = burst_variances + features.standard_errors[row] ** 2
            for hypothesis, total_variances in enumerate((variances, variances + priors.between_stds**2)):
                log_likelihoods[hypothesis, trial] = compute_feature_log_likelihoods(
                    constants, features.values[row], total_variances, features.values[rows], template_errors[rows]
                )
        genuine, impostor = log_likelihoods
        return OneShotTrials(
            query_rows,
            template_rows,
            genuine,
            impostor,
            priors.unenrolled_probability,
            len(np.unique(gallery.recording_indices[query_rows])),
            is_optimistic,
        )

    @cached_property
    def _is_unit_feature(self) -> np.ndarray:
        """The others describe the signal class. They keep their priors, which tolerate worse reception."""
        return np.array([not spec.is_signal_class_feature for spec in self.analyzer.get_feature_specs().values()])

    @cached_property
    def _spread_priors(self) -> ScoringPriors:
        priors = self.analyzer.create_priors()
        backend = fit_backend(self.gallery, priors)
        within_stds = backend.within_stds
        receiver_stds = priors.receiver_stds
        corrected, offsets = remove_receiver_offsets(self.gallery, priors)
        per_receiver = _split_emitters_by_receiver(corrected)
        if len(per_receiver.emitter_ids) > len(corrected.emitter_ids):
            components = fit_variance_components(per_receiver, priors)
            within_stds = np.minimum(np.hypot(components.burst_stds, components.recording_stds), within_stds)
            receiver_stds = np.sqrt(backend.within_stds**2 - within_stds**2)
        is_linked = [self.gallery.is_receiver_linked(index) for index in range(len(offsets))]
        return replace(
            priors,
            within_stds=np.where(self._is_unit_feature, within_stds, priors.within_stds),
            between_stds=np.where(self._is_unit_feature, backend.between_stds, priors.between_stds),
            receiver_stds=np.where(self._is_unit_feature, receiver_stds, priors.receiver_stds),
            other_receiver_offsets=_fit_offset_mixture(offsets[is_linked], priors),
        )


def minimize_cost(compute_cost: Callable[[np.ndarray], float], bounds: list[tuple[float, float]]) -> np.ndarray:
    """Return the parameters within `bounds` that minimize `compute_cost`, searched from zero."""
    from scipy.optimize import minimize  # Slow to import, and most training runs do not need it.

    initial = np.zeros(len(bounds))
    return minimize(compute_cost, initial, bounds=bounds, options={"ftol": 1e-4}).x if bounds else initial


def _split_emitters_by_receiver(gallery: Gallery) -> Gallery:
    """Return `gallery` with one emitter for each pair of an emitter and a receiver."""
    pair_keys = gallery.emitter_indices * len(gallery.receivers) + gallery.receiver_indices
    pairs, pair_indices = np.unique(pair_keys, return_inverse=True)
    return replace(gallery, emitter_ids=tuple(map(str, pairs)), emitter_indices=pair_indices)


def _fit_offset_mixture(offsets: np.ndarray, priors: ScoringPriors) -> tuple[tuple[float, float], ...]:
    """Return `other_receiver_offsets`, with a component for the difference of two receivers with `offsets`, in Hz."""
    if len(offsets) < _MIN_LINKED_RECEIVER_COUNT:
        return priors.other_receiver_offsets
    std_ppm = 1e6 * np.sqrt(2 * np.var(offsets, ddof=1)) / priors.carrier_frequency
    prior_weight = _PRIOR_RECEIVER_COUNT / (_PRIOR_RECEIVER_COUNT + len(offsets) - 1)
    defaults = [(prior_weight * probability, ppm) for probability, ppm in priors.other_receiver_offsets]
    return ((1 - prior_weight, float(np.clip(std_ppm, _MIN_OFFSET_STD_PPM, _MAX_OFFSET_STD_PPM))), *defaults)


def _draw_rows(gallery: Gallery, emitter_folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `OneShotTrials.query_rows` and `template_rows`. Templates are from other receivers where possible."""
    rng = np.random.default_rng(0)
    emitters_by_fold = split_rows_by_group(emitter_folds)
    way_count = min(_MAX_WAY_COUNT, *map(len, emitters_by_fold))
    if way_count < _MIN_TRIAL_EMITTER_COUNT:
        return np.zeros(0, int), np.zeros((0, way_count), int)
    folds = rng.integers(len(emitters_by_fold), size=_TRIAL_COUNT)
    emitters = np.array([rng.choice(emitters_by_fold[fold], way_count, replace=False) for fold in folds])

    sorted_rows = np.argsort(gallery.emitter_indices, kind="stable")
    row_counts = np.bincount(gallery.emitter_indices)
    first_positions = np.cumsum(row_counts) - row_counts

    def draw_bursts(emitter_indices: np.ndarray) -> np.ndarray:
        return sorted_rows[first_positions[emitter_indices] + rng.integers(row_counts[emitter_indices])]

    query_rows = draw_bursts(emitters[:, 0])
    candidates = draw_bursts(np.repeat(emitters[..., None], _CANDIDATE_COUNT, 2))
    groups, _ = gallery.get_validation_groups()
    queries = query_rows[:, None, None]
    is_held_out = groups[candidates] != groups[queries]
    is_held_out[:, 1:] = True
    is_other_receiver = gallery.receiver_indices[candidates] != gallery.receiver_indices[queries]
    ranks = np.select([is_held_out & is_other_receiver, is_held_out], [2, 1])
    template_rows = np.take_along_axis(candidates, ranks.argmax(2)[..., None], 2)[..., 0]
    is_valid = is_held_out[:, 0].any(1)
    return query_rows[is_valid], template_rows[is_valid]
