"""Agglomerative clustering of unlabeled bursts by their physical features."""

from collections.abc import Collection, Sequence
from itertools import count

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import fcluster

from fsei_core import keys
from fsei_core.errors import FseiError
from fsei_core.features.base import CARRIER_OFFSET, FeatureSpec
from fsei_core.model.analyzer import AnalyzedBurst
from fsei_core.scoring.feature_batch import FeatureBatch, compute_finite_median

from ..figures import create_figure, escape_label
from .generated_names import make_generated_name
from .linkage import compute_linkage

MAX_BURST_COUNT = 10_000  # The distance matrix is quadratic in the burst count.

_MIN_MAD = 1e-12  # Prevents division by zero.

# Clusters whose mean pairwise outlier score exceeds this are different emitters.
_MAX_LINKAGE_DISTANCE = 1.0
# A cluster is an emitter if it has at least this many bursts, and at least 1 in _MIN_CLUSTER_SIZE_DIVISOR of all.
_MIN_CLUSTER_SIZE = 2
_MIN_CLUSTER_SIZE_DIVISOR = 200
# Outliers form small clusters of their own, so a known emitter count may need more clusters than emitters.
_MAX_CLUSTERS_PER_EMITTER = 4
_MAX_EXTRA_CLUSTER_COUNT = 20

_FIGURE_SIZE_INCHES = (10, 4.5)
_MARKERS = "os^"
_COLOR_CYCLE_LENGTH = 10  # Matplotlib's default. The marker changes each time the colors repeat.


def cluster_unlabeled_bursts(
    bursts: Sequence[AnalyzedBurst],
    labels: Sequence[str],
    specs: dict[str, FeatureSpec],
    emitter_count: int | None,
    reserved_names: Collection[str],
) -> list[str]:
    """Return `labels` with the `unknown` ones replaced by clusters, whose names are none of `reserved_names`."""
    indices = [index for index, label in enumerate(labels) if label == keys.UNKNOWN]
    if len(indices) < _MIN_CLUSTER_SIZE and reserved_names:
        return list(labels)
    cluster_labels = cluster_bursts([bursts[index] for index in indices], specs, emitter_count)
    free_names = (name for name in map(make_generated_name, count(1)) if name not in reserved_names)
    generated_names = sorted(set(cluster_labels) - {keys.UNKNOWN}, key=lambda name: (len(name), name))
    new_names = dict(zip(generated_names, free_names, strict=False))
    merged_labels = list(labels)
    for index, label in zip(indices, cluster_labels, strict=True):
        merged_labels[index] = new_names.get(label, label)
    return merged_labels


def cluster_bursts(
    bursts: Sequence[AnalyzedBurst],
    specs: dict[str, FeatureSpec],
    emitter_count: int | None = None,
) -> list[str]:
    """Return a label per burst: emitter01 for the largest cluster, and so on, or `unknown` for undersized clusters.

    Without `emitter_count`, a distance threshold determines the number of clusters.
    """
    if not 2 <= len(bursts) <= MAX_BURST_COUNT:
        raise FseiError(f"clustering requires 2 to {MAX_BURST_COUNT:,} bursts, and {len(bursts):,} were found")
    features = _collect_features(bursts, specs)
    variances = np.array([spec.within_std for spec in specs.values()]) ** 2 + features.standard_errors**2
    linkage_matrix = compute_linkage(features.values, variances)
    min_cluster_size = max(_MIN_CLUSTER_SIZE, len(bursts) // _MIN_CLUSTER_SIZE_DIVISOR)
    cluster_ids = _cut_dendrogram(linkage_matrix, emitter_count, min_cluster_size)

    cluster_sizes = np.bincount(cluster_ids)
    size_ranks = np.argsort(np.argsort(-cluster_sizes, kind="stable"))
    return [
        make_generated_name(size_ranks[cluster_id] + 1)
        if cluster_sizes[cluster_id] >= min_cluster_size
        else keys.UNKNOWN
        for cluster_id in cluster_ids
    ]


def plot_clusters(bursts: Sequence[AnalyzedBurst], specs: dict[str, FeatureSpec], labels: Sequence[str]) -> Figure:
    """Plot the carrier offset against the most discriminative other feature, and against the burst index."""
    values = _collect_features(bursts, specs).values
    carrier_index = list(specs).index(CARRIER_OFFSET)
    label_array = np.array(labels)
    feature_index = _select_discriminative_feature(values, label_array, carrier_index)

    figure = create_figure(*_FIGURE_SIZE_INCHES)
    feature_axes, sequence_axes = figure.subplots(1, 2, sharey=True)
    for label_index, label in enumerate(sorted(set(labels))):
        burst_indices = np.flatnonzero(label_array == label)
        carrier_offsets = values[burst_indices, carrier_index]
        style = _get_marker_style(label, label_index)
        feature_axes.scatter(values[burst_indices, feature_index], carrier_offsets, **style)
        sequence_axes.scatter(burst_indices, carrier_offsets, label=escape_label(label), **style)
    feature_name = list(specs)[feature_index]
    axis_label = f"{feature_name.replace('_', ' ')}, {specs[feature_name].unit}"
    feature_axes.set(xlabel=axis_label, ylabel="carrier offset, Hz")
    sequence_axes.set(xlabel="burst, in order of recording")
    figure.legend(loc="outside right upper")
    return figure


def _collect_features(bursts: Sequence[AnalyzedBurst], specs: dict[str, FeatureSpec]) -> FeatureBatch:
    return FeatureBatch.from_estimates([burst.features for burst in bursts], list(specs))


def _subtract_median(values: np.ndarray) -> np.ndarray:
    return values - compute_finite_median(values)


def _compute_mad(values: np.ndarray) -> np.ndarray:
    """Return the median absolute deviation of each column."""
    return compute_finite_median(np.abs(_subtract_median(values)))


def _cut_dendrogram(linkage_matrix: np.ndarray, emitter_count: int | None, min_cluster_size: int) -> np.ndarray:
    """Return each burst's cluster id.

    With `emitter_count`, this is the coarsest partition that has that many clusters of `min_cluster_size` or more,
    or the finest one tried. The distance threshold applies if `emitter_count` is None or exceeds the burst count.
    """
    cluster_ids = fcluster(linkage_matrix, _MAX_LINKAGE_DISTANCE, "distance")
    if not emitter_count:
        return cluster_ids
    if emitter_count == 1:  # Some releases of SciPy never merge the only two observations.
        return np.ones_like(cluster_ids)
    max_cluster_count = min(len(cluster_ids), _MAX_CLUSTERS_PER_EMITTER * emitter_count + _MAX_EXTRA_CLUSTER_COUNT)
    for cluster_count in range(emitter_count, max_cluster_count + 1):
        cluster_ids = fcluster(linkage_matrix, cluster_count, "maxclust")
        if np.count_nonzero(np.bincount(cluster_ids) >= min_cluster_size) >= emitter_count:
            break
    return cluster_ids


def _select_discriminative_feature(values: np.ndarray, labels: np.ndarray, carrier_index: int) -> int:
    """Return the column, other than the carrier offset, with the highest ratio of total to within-cluster MAD."""
    residuals = np.vstack([_subtract_median(values[labels == label]) for label in np.unique(labels)])
    within_cluster_mad = compute_finite_median(np.abs(residuals))
    ratios = np.nan_to_num(_compute_mad(values) / (within_cluster_mad + _MIN_MAD))
    ratios[carrier_index] = -np.inf
    return int(ratios.argmax())


def _get_marker_style(label: str, label_index: int) -> dict[str, str]:
    if label == keys.UNKNOWN:
        return {"marker": "x", "c": "grey"}
    return {"marker": _MARKERS[label_index // _COLOR_CYCLE_LENGTH % len(_MARKERS)]}
