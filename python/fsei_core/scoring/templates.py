"""From an emitter's recordings to the templates that bursts are scored against."""

from typing import NamedTuple

import numpy as np

from .backend import Templates
from .feature_batch import FeatureBatch, compute_finite_median
from .gallery import Gallery, split_rows_by_group
from .likelihood import compute_outlier_scores

MAX_TEMPLATES_PER_EMITTER = 8
# Recordings whose outlier score against each other exceeds this, at a z-score of about 8, form separate templates.
_SEPARATE_TEMPLATE_SCORE = 4.0


class VarianceComponents(NamedTuple):
    """Each feature's standard deviation between the bursts of a recording, an emitter's recordings, and emitters."""

    burst_stds: np.ndarray
    recording_stds: np.ndarray
    emitter_stds: np.ndarray


class RecordingTable(NamedTuple):
    """One row for each recording of each emitter."""

    features: FeatureBatch
    emitter_indices: np.ndarray
    receiver_indices: np.ndarray
    counts: np.ndarray

    def aggregate_groups(self, groups: np.ndarray, recording_stds: np.ndarray) -> FeatureBatch:
        return self.features.aggregate_groups(groups, recording_stds**2, self.counts)


def aggregate_recordings(gallery: Gallery, burst_stds: np.ndarray) -> RecordingTable:
    first_rows = np.unique(gallery.recording_indices, return_index=True)[1]
    return RecordingTable(
        gallery.features.aggregate_groups(gallery.recording_indices, burst_stds**2, np.ones(len(gallery.features))),
        gallery.emitter_indices[first_rows],
        gallery.receiver_indices[first_rows],
        gallery.recording_counts[first_rows],
    )


def build_templates(recordings: RecordingTable, components: VarianceComponents, is_scored: np.ndarray) -> Templates:
    groups = _group_recordings(recordings, components.recording_stds, is_scored)
    medians = recordings.aggregate_groups(groups, components.recording_stds)
    emitter_indices = recordings.emitter_indices[np.unique(groups, return_index=True)[1]]
    counts = np.bincount(groups, recordings.counts)
    # Where emitters differ by less than their templates' errors, most of the difference is noise.
    reliabilities = components.emitter_stds**2 / (components.emitter_stds**2 + medians.standard_errors**2)
    population_mean = compute_finite_median(medians.values)
    features = FeatureBatch(
        population_mean + reliabilities * (medians.values - population_mean),
        medians.standard_errors * np.sqrt(reliabilities + (1 - reliabilities) / len(counts)),
        medians.embeddings,
    )
    return Templates(features, emitter_indices, counts / np.bincount(emitter_indices, counts)[emitter_indices])


def _group_recordings(recordings: RecordingTable, recording_stds: np.ndarray, is_scored: np.ndarray) -> np.ndarray:
    """Return each recording's template index. An emitter's most typical recordings start its templates."""
    values = recordings.features.values[:, is_scored]
    stds = np.sqrt(recordings.features.standard_errors**2 + recording_stds**2)[:, is_scored]
    medians = recordings.aggregate_groups(recordings.emitter_indices, recording_stds).values[:, is_scored]
    median_scores = compute_outlier_scores((values - medians[recordings.emitter_indices]) / stds)
    groups = recordings.emitter_indices * MAX_TEMPLATES_PER_EMITTER
    for rows in split_rows_by_group(recordings.emitter_indices):
        if median_scores[rows].max() < _SEPARATE_TEMPLATE_SCORE / 4:
            continue
        first_row, *other_rows = rows[np.argsort(median_scores[rows], kind="stable")]
        leaders = [first_row]
        for row in other_rows:
            scores = compute_outlier_scores((values[row] - values[leaders]) / np.hypot(stds[row], stds[leaders]))
            if scores.min() > _SEPARATE_TEMPLATE_SCORE and len(leaders) < MAX_TEMPLATES_PER_EMITTER:
                groups[row] += len(leaders)
                leaders.append(row)
            else:
                groups[row] += scores.argmin()
    return np.unique(groups, return_inverse=True)[1]
