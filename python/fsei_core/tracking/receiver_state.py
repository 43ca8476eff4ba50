"""Matching bursts of one signal class from one receiver, with what has been learned of that receiver."""

from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel
from ..kernel_types import declare_record, make_signature
from ..model.signal_class import SignalClass
from ..scoring.decision import MatchBatch
from ..scoring.feature_batch import FeatureBatch
from ..scoring.likelihood import (
    CONSTANTS,
    GRID,
    NO_EMITTER,
    OffsetGrid,
    ScoringConstants,
    TemplateArrays,
    compute_posteriors,
    compute_squared_distances,
    compute_template_outlier_scores,
    find_maximum,
    score_templates,
)
from .drift import (
    MIN_UPDATE_CONFIDENCE,
    NOT_TRACKED,
    TRACKED,
    TrackedTemplates,
    create_tracked_templates,
    get_used_templates,
    move_template,
)
from .receiver_offset import (
    EVIDENCE,
    OffsetEvidence,
    add_offset_evidence,
    compute_offset_posterior,
    create_evidence,
    create_prior,
    find_likeliest_offset,
    find_settled_change,
    find_transmitter,
)

ANY_EMITTER = -2


class _Queries(NamedTuple):
    """One row per burst, as the arguments of `ReceiverState.match_batch`, and the limits for updating a template."""

    values: np.ndarray
    standard_errors: np.ndarray
    distances: np.ndarray
    chosen_indices: np.ndarray
    adapts: np.ndarray
    updates_offset: bool
    updatable_index: int
    min_confidence: float
    max_outlier_score: float


class _Matches(NamedTuple):
    posteriors: np.ndarray
    best_indices: np.ndarray
    outlier_scores: np.ndarray
    expected_values: np.ndarray
    expected_errors: np.ndarray
    source_rows: np.ndarray


_QUERIES = declare_record(_Queries, "f8[:, ::1], f8[:, ::1], f8[:, ::1], i8[::1], b1[::1], b1, i8, f8, f8")
_MATCHES = declare_record(_Matches, "f8[:, ::1], i8[::1], f8[::1], f8[:, ::1], f8[:, ::1], i8[::1]")


class ReceiverState:
    def __init__(self, signal_class: SignalClass, known_offset: float | None) -> None:
        """`known_offset` is the receiver's at enrollment, in Hz, or None for a receiver that is new to the model."""
        backend = signal_class.backend
        self.signal_class = signal_class
        self.known_offset = known_offset
        self._prior = create_prior(backend.priors, known_offset)
        self._evidence = create_evidence(backend.within_stds)
        self._tracked = create_tracked_templates(backend.templates.arrays, backend.emitter_count)

    def set_signal_class(self, signal_class: SignalClass) -> None:
        """Take the signal class's new emitters and calibration. The offset and the drift stay."""
        backend = signal_class.backend
        tracked = create_tracked_templates(backend.templates.arrays, backend.emitter_count)
        first_rows = np.unique(backend.templates.emitter_indices, return_index=True)[1]
        indices_by_key = {key: index for index, key in enumerate(_list_emitter_keys(signal_class))}
        for key, old_row in zip(_list_emitter_keys(self.signal_class), self._tracked.tracked_rows, strict=True):
            if old_row != NOT_TRACKED and key in indices_by_key:
                values = self._tracked.values[old_row]
                move_template(tracked, first_rows[indices_by_key[key]], values, values)
        self.signal_class = signal_class
        self._tracked = tracked
        self._evidence = self._evidence._replace(within_variances=backend.within_stds**2)

    def find_settled_change(self) -> float | None:
        return find_settled_change(self._evidence, self._prior)

    def match_batch(
        self,
        bursts: FeatureBatch,
        chosen_indices: np.ndarray,
        adapts: np.ndarray,
        updates_offset: bool,
        updatable_index: int,
        min_confidence: float,
        max_outlier_score: float,
    ) -> MatchBatch:
        """Match `bursts` in order. Each of `chosen_indices` overrides the best emitter, unless it is NO_EMITTER.

        A burst whose `adapts` is true updates the offset if `updates_offset`. It updates the template of its best
        match if that is `updatable_index` or that is ANY_EMITTER, and it has `min_confidence` and fits.
        """
        backend = self.signal_class.backend
        constants = backend.get_constants(is_new_receiver=self.known_offset is None)
        distances = compute_squared_distances(bursts.embeddings, backend.templates.features.embeddings)
        limits = (max(float(min_confidence), MIN_UPDATE_CONFIDENCE), float(max_outlier_score))
        queries = _Queries(
            bursts.values,
            bursts.standard_errors,
            distances,
            chosen_indices,
            adapts,
            updates_offset,
            updatable_index,
            *limits,
        )
        count = len(bursts)
        matches = _Matches(
            np.empty((count, backend.emitter_count)),
            np.empty(count, np.int64),
            np.empty(count),
            np.empty(bursts.values.shape),
            np.empty(bursts.values.shape),
            np.empty(count, np.int64),
        )
        grid = _match_bursts(constants, self._prior, self._evidence, self._tracked, queries, matches)
        embeddings = backend.templates.features.embeddings[matches.source_rows]
        return MatchBatch(
            backend,
            constants,
            grid,
            bursts,
            FeatureBatch(matches.expected_values, matches.expected_errors, embeddings),
            matches.posteriors,
            matches.best_indices.tolist(),
            matches.posteriors[np.arange(count), matches.best_indices].tolist(),
            matches.posteriors.sum(1).tolist(),
            matches.outlier_scores.tolist(),
        )


def _list_emitter_keys(signal_class: SignalClass) -> list[bytes]:
    """Return the features of each emitter's first enrolled burst, which outlast a change of its name."""
    gallery = signal_class.gallery
    first_rows = np.unique(gallery.emitter_indices, return_index=True)[1]
    return [values.tobytes() for values in gallery.features.values[first_rows]]


@compile_kernel()
def _find_best_row(templates: TemplateArrays, log_likelihoods: np.ndarray, emitter_index: int) -> int:
    best_row = -1
    for row in range(len(log_likelihoods)):
        is_better = best_row < 0 or log_likelihoods[row] > log_likelihoods[best_row]
        if templates.emitter_indices[row] == emitter_index and is_better:
            best_row = row
    return best_row


@compile_kernel()
def _record_match(
    constants: ScoringConstants,
    grid: OffsetGrid,
    tracked: TrackedTemplates,
    queries: _Queries,
    matches: _Matches,
    index: int,
    row: int,
) -> None:
    """Store the template in `row` as this receiver would measure it, and how burst `index` fits it."""
    values = queries.values[index]
    standard_errors = queries.standard_errors[index]
    expected = matches.expected_values[index : index + 1]
    expected_errors = matches.expected_errors[index : index + 1]
    for feature in range(len(values)):
        expected[0, feature] = tracked.values[row, feature]
        expected_errors[0, feature] = tracked.standard_errors[row, feature]
    source_row = tracked.source_rows[row]
    if row == source_row:  # A tracked template was measured through this receiver, and holds its offset already.
        carrier = constants.carrier_index
        variance = constants.burst_variances[carrier] + standard_errors[carrier] ** 2 + expected_errors[0, carrier] ** 2
        difference = values[carrier] - expected[0, carrier]
        expected[0, carrier] += find_likeliest_offset(grid, difference, variance, constants.degrees_of_freedom)
    distance = queries.distances[index][source_row : source_row + 1]
    matches.outlier_scores[index] = compute_template_outlier_scores(
        constants, values, standard_errors, expected, expected_errors, distance
    )[0]
    matches.source_rows[index] = source_row


@compile_kernel(make_signature(CONSTANTS, GRID, EVIDENCE, TRACKED, _QUERIES, _MATCHES))
def _match_bursts(
    constants: ScoringConstants,
    prior: OffsetGrid,
    evidence: OffsetEvidence,
    tracked: TrackedTemplates,
    queries: _Queries,
    matches: _Matches,
) -> OffsetGrid:
    """Fill `matches`, and return the receiver's offsets as they were for the last burst."""
    grid = prior
    enrolled_count = queries.distances.shape[1]
    emitter_count = len(tracked.tracked_rows)
    for index in range(len(queries.values)):
        values = queries.values[index]
        standard_errors = queries.standard_errors[index]
        transmitter = find_transmitter(evidence, constants, values, standard_errors)
        grid = compute_offset_posterior(evidence, prior, transmitter)
        templates = get_used_templates(tracked)
        scores, offset_likelihoods = score_templates(
            constants, templates, grid, values, standard_errors, enrolled_count
        )
        distances = np.empty(len(templates.weights))
        for row in range(len(distances)):
            distances[row] = queries.distances[index, tracked.source_rows[row]]
        posteriors, log_likelihoods = compute_posteriors(
            constants, templates, scores, distances, emitter_count, NO_EMITTER
        )
        for emitter_index in range(emitter_count):
            matches.posteriors[index, emitter_index] = posteriors[emitter_index]

        best_index = queries.chosen_indices[index]
        if best_index == NO_EMITTER:
            best_index = find_maximum(posteriors)
            if posteriors[best_index] == 0:  # Where every posterior underflows, the log-likelihoods still rank them.
                best_index = templates.emitter_indices[find_maximum(log_likelihoods)]
        matches.best_indices[index] = best_index
        best_row = _find_best_row(templates, log_likelihoods, best_index)
        _record_match(constants, grid, tracked, queries, matches, index, best_row)

        if queries.adapts[index]:
            if queries.updates_offset:
                add_offset_evidence(evidence, transmitter, values, offset_likelihoods)
            is_updatable = queries.updatable_index in (ANY_EMITTER, best_index)
            is_fit = matches.outlier_scores[index] <= queries.max_outlier_score
            if is_updatable and is_fit and posteriors[best_index] >= queries.min_confidence:
                move_template(tracked, best_row, matches.expected_values[index], values)
    return grid
