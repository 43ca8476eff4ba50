"""Average linkage of bursts. SciPy's holds two float64 copies of the distances, which is four times the memory."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fsei_core.jit import compile_kernel
from fsei_core.scoring.likelihood import compute_outlier_scores

# The z-scores of this many pairs stay in the CPU cache.
_PAIRS_PER_BLOCK = 256


def compute_linkage(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return SciPy's linkage matrix of bursts × features `values`. A pair's distance is its outlier score."""
    burst_count = len(values)
    pairs, heights = _merge_nearest_neighbors(_compute_distances(values, variances), burst_count)
    clusters = DisjointSet(range(burst_count))
    node_by_root = list(range(burst_count))
    sizes = [1] * burst_count
    rows = []
    for index in np.argsort(heights, kind="stable"):
        first, second = pairs[index].tolist()
        nodes = sorted((node_by_root[clusters[first]], node_by_root[clusters[second]]))
        clusters.merge(first, second)
        node_by_root[clusters[first]] = len(sizes)
        sizes.append(sizes[nodes[0]] + sizes[nodes[1]])
        rows.append((*nodes, heights[index], sizes[-1]))
    return np.array(rows, float)


@compile_kernel()
def _get_pair_index(first: int, second: int, burst_count: int) -> int:
    """Return the index of a pair of different bursts in the condensed distance matrix."""
    row = min(first, second)
    return row * burst_count - row * (row + 1) // 2 + max(first, second) - row - 1


@compile_kernel("f4[::1](f8[:, ::1], f8[:, ::1])")
def _compute_distances(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the condensed distance matrix: the upper triangle, row by row."""
    burst_count, feature_count = values.shape
    distances = np.empty(burst_count * (burst_count - 1) // 2, np.float32)
    z_scores = np.empty((_PAIRS_PER_BLOCK, feature_count))
    pair_index = 0
    for first in range(burst_count):
        for block_start in range(first + 1, burst_count, _PAIRS_PER_BLOCK):
            pair_count = min(_PAIRS_PER_BLOCK, burst_count - block_start)
            for row in range(pair_count):
                second = block_start + row
                for feature in range(feature_count):
                    std = np.sqrt(variances[first, feature] + variances[second, feature])
                    z_scores[row, feature] = (values[second, feature] - values[first, feature]) / std
            for score in compute_outlier_scores(z_scores[:pair_count]):
                distances[pair_index] = score
                pair_index += 1
    return distances


@compile_kernel("Tuple((i8[:, ::1], f8[::1]))(f4[::1], i8)")
def _merge_nearest_neighbors(distances: np.ndarray, burst_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Run the nearest-neighbor chain algorithm, which overwrites `distances`.

    Return a burst of each of the two clusters of every merge, and their distance. The merges are not sorted.
    """
    pairs = np.empty((burst_count - 1, 2), np.int64)
    heights = np.empty(burst_count - 1)
    sizes = np.ones(burst_count)  # A cluster has the index of its last burst, and the other bursts have size 0.
    chain = np.empty(burst_count, np.int64)
    chain_length = 0
    first_cluster = 0
    for merge_index in range(burst_count - 1):
        if chain_length == 0:
            while sizes[first_cluster] == 0:
                first_cluster += 1
            chain[0] = first_cluster
            chain_length = 1
        while True:
            current = chain[chain_length - 1]
            previous = chain[chain_length - 2] if chain_length > 1 else -1
            nearest = _find_nearest_cluster(distances, sizes, current, previous)
            if nearest == previous:
                break
            chain[chain_length] = nearest
            chain_length += 1
        chain_length -= 2

        removed = min(current, nearest)
        kept = max(current, nearest)
        pairs[merge_index, 0] = removed
        pairs[merge_index, 1] = kept
        heights[merge_index] = distances[_get_pair_index(removed, kept, burst_count)]
        removed_fraction = sizes[removed] / (sizes[removed] + sizes[kept])
        sizes[kept] += sizes[removed]
        sizes[removed] = 0
        for other in range(burst_count):
            if sizes[other] > 0 and other != kept:
                pair_index = _get_pair_index(kept, other, burst_count)
                removed_distance = distances[_get_pair_index(removed, other, burst_count)]
                distances[pair_index] += removed_fraction * (removed_distance - distances[pair_index])
    return pairs, heights


@compile_kernel()
def _find_nearest_cluster(distances: np.ndarray, sizes: np.ndarray, cluster: int, preferred: int) -> int:
    """Return the cluster nearest to `cluster`. A tie goes to `preferred`, unless that is -1, so that a chain ends."""
    burst_count = len(sizes)
    nearest = preferred
    min_distance = distances[_get_pair_index(cluster, preferred, burst_count)] if preferred >= 0 else np.inf
    for other in range(burst_count):
        if sizes[other] > 0 and other != cluster:
            distance = distances[_get_pair_index(cluster, other, burst_count)]
            if distance < min_distance:
                nearest = other
                min_distance = distance
    return nearest
