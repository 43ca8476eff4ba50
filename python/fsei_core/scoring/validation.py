"""Scoring the enrolled bursts without their own recordings, and without their own emitters."""

from dataclasses import dataclass

import numpy as np

from ..sampling import subsample_evenly
from .backend import ScoringBackend, Templates, TemplateScores
from .calibration import fit_variance_components, get_held_out_distances, iterate_folds, remove_receiver_offsets
from .feature_batch import compute_group_medians
from .gallery import Gallery

_MAX_BURSTS_PER_FOLD = 400
# Bounds the bursts × templates that are scored, so that validation stays linear in the number of emitters.
_MAX_SCORES_PER_FOLD = 200_000


@dataclass(frozen=True, eq=False)
class HeldOutBurst:
    """An enrolled burst, scored against `templates` that were built without its recording.

    outlier_scores: against each of the templates.
    nearest_carrier_index: the emitter that the carrier baseline chooses.
    """

    row: int
    emitter_index: int
    templates: Templates
    scores: TemplateScores
    outlier_scores: np.ndarray
    nearest_carrier_index: int

    def compute_posteriors(self, backend: ScoringBackend) -> tuple[np.ndarray, np.ndarray]:
        """Return the emitters' probabilities, and the same as if the burst's own emitter were not enrolled."""
        return (
            backend.compute_posteriors(self.scores, self.templates),
            backend.compute_posteriors(self.scores, self.templates, self.emitter_index),
        )

    def get_outlier_score(self, emitter_index: int) -> float:
        return float(self.outlier_scores[self.templates.emitter_indices == emitter_index].min())


def score_held_out_bursts(gallery: Gallery, backend: ScoringBackend) -> list[HeldOutBurst]:
    priors = backend.priors
    gallery, _ = remove_receiver_offsets(gallery, priors)
    carriers = gallery.features.values[:, priors.carrier_index]
    held_out = []
    for rows, templates in iterate_folds(gallery, priors, fit_variance_components(gallery, priors)):
        other_rows = np.setdiff1d(np.arange(len(carriers)), rows)
        max_count = min(_MAX_BURSTS_PER_FOLD, _MAX_SCORES_PER_FOLD // len(templates.weights) + 1)
        rows = np.array(subsample_evenly(rows, max_count))
        baseline = classify_by_carrier(carriers[other_rows], gallery.emitter_indices[other_rows], carriers[rows])
        for row, nearest_carrier_index in zip(rows.tolist(), baseline.tolist(), strict=True):
            burst = gallery.features[row : row + 1]
            distances = get_held_out_distances(gallery, row, templates, priors)
            scores = backend.score_burst(burst, templates)._replace(distances=distances)
            outlier_scores = backend.compute_outlier_scores(burst, templates.features, distances)
            emitter_index = int(gallery.emitter_indices[row])
            held_out.append(HeldOutBurst(row, emitter_index, templates, scores, outlier_scores, nearest_carrier_index))
    return held_out


def compute_accuracy(held_out: list[HeldOutBurst], backend: ScoringBackend) -> float:
    """Return the fraction of `held_out` whose best match is correct."""
    return float(np.mean([burst.compute_posteriors(backend)[0].argmax() == burst.emitter_index for burst in held_out]))


def classify_by_carrier(enrolled_carriers: np.ndarray, labels: np.ndarray, carriers: np.ndarray) -> np.ndarray:
    """The baseline: return for each of `carriers` the label (0, 1, ...) whose median carrier is nearest."""
    medians = compute_group_medians(enrolled_carriers[:, None], labels)[:, 0]
    return np.nan_to_num(np.abs(carriers[:, None] - medians), nan=np.inf).argmin(1)
