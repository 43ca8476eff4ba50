"""Giving the bursts of each unknown transmitter one ID, in bounded memory."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .. import keys
from ..model.cluster_gallery import ClusterGallery, format_cluster_id
from ..scoring.conditions import Conditions
from ..scoring.feature_batch import FeatureBatch
from ..scoring.gallery import split_rows_by_group
from .drift import interpolate_values
from .observation import FeatureSpace, Observation, create_gallery

MAX_CLUSTER_COUNT = 512
# Interference makes clusters of one burst. They have a limit of their own, so that they cannot displace the others.
MAX_SINGLETON_COUNT = 256
ESTABLISHED_BURST_COUNT = 3
_KEPT_BURST_COUNT = 5
# A centroid follows about this many recent bursts.
_MEMORY_LENGTH = 4


@dataclass(eq=False)
class _Cluster:
    number: int
    digest: str
    burst_count: int = 0
    observations: deque[Observation] = field(default_factory=lambda: deque(maxlen=_KEPT_BURST_COUNT))


@dataclass(eq=False)
class _CentroidTable:
    """The clusters of one analyzer, with one row of `centroids` each.

    prior_log_odds: as in a Dirichlet process, a larger cluster is the more probable source of a burst.
    """

    clusters: list[_Cluster]
    centroids: FeatureBatch
    prior_log_odds: np.ndarray


class UnknownClusters:
    """`last_number` is the highest number that a cluster has had. `established_count` grows with each new one.

    The number of a cluster that is dropped after a single burst is used again; no other is.
    """

    def __init__(self, last_number: int = 0) -> None:
        self.last_number = last_number
        self.established_count = 0
        self._tables: dict[str, _CentroidTable] = {}
        # Both are in order of their latest bursts.
        self._singletons: dict[str, _Cluster] = {}
        self._clusters: dict[str, _Cluster] = {}

    def __len__(self) -> int:
        return len(self._singletons) + len(self._clusters)

    def __contains__(self, cluster_id: str) -> bool:
        return cluster_id in self._singletons or cluster_id in self._clusters

    def add_observation(self, observation: Observation, may_start_cluster: bool = True) -> str | None:
        """Return the ID of the cluster that `observation` joins or starts, if it does either."""
        if found := self._find_row(observation):
            table, row = found
            cluster = table.clusters[row]
            rate = 1 / min(cluster.burst_count + 1, _MEMORY_LENGTH)
            table.prior_log_odds[row] = math.log(min(cluster.burst_count + 1, _KEPT_BURST_COUNT))
            centroids = table.centroids
            added = observation.to_centroid()
            interpolate_values(centroids.values[row], added.values[0], rate)
            centroids.standard_errors[row] = np.hypot(
                (1 - rate) * centroids.standard_errors[row], rate * added.standard_errors[0]
            )
        elif may_start_cluster:
            cluster = self._create_cluster(self._take_number(), observation.space, observation.to_centroid())
        else:
            return None
        cluster_id = self._append_observation(cluster, observation)
        if cluster.burst_count == ESTABLISHED_BURST_COUNT:
            self.established_count += 1
        return cluster_id

    def find_cluster_id(self, observation: Observation) -> str | None:
        if found := self._find_row(observation):
            table, row = found
            return format_cluster_id(table.clusters[row].number)
        return None

    def get_observations(self, cluster_id: str) -> list[Observation]:
        """Return a cluster's latest bursts."""
        return list((self._singletons.get(cluster_id) or self._clusters[cluster_id]).observations)

    def remove_cluster(self, cluster_id: str) -> None:
        cluster = self._singletons.pop(cluster_id, None) or self._clusters.pop(cluster_id)
        table = self._tables[cluster.digest]
        row = table.clusters.index(cluster)
        table.centroids = table.centroids[np.arange(len(table.clusters)) != row]
        table.prior_log_odds = np.delete(table.prior_log_odds, row)
        del table.clusters[row]
        if not table.clusters:
            del self._tables[cluster.digest]

    def restore_clusters(self, stored: ClusterGallery, space: FeatureSpace) -> None:
        gallery = stored.gallery
        for index, rows in enumerate(split_rows_by_group(gallery.emitter_indices)):
            number = int(gallery.emitter_ids[index].rpartition("-")[2])
            cluster = self._create_cluster(number, space, stored.centroids[np.array([index])], len(rows))
            for row in rows:
                meta = {keys.RECEIVER: gallery.receivers[gallery.receiver_indices[row]], keys.TIME: gallery.times[row]}
                conditions = Conditions(*gallery.conditions[row])
                observation = Observation(space, gallery.features[row : row + 1], conditions, meta, is_corrected=True)
                self._append_observation(cluster, observation)

    def export_clusters(self, correct_offset: Callable[[Observation], Observation]) -> Iterator[ClusterGallery]:
        """Yield the clusters of more than one burst."""
        for table in self._tables.values():
            is_kept = np.array([cluster.burst_count > 1 for cluster in table.clusters])
            clusters = [table.clusters[row] for row in np.flatnonzero(is_kept)]
            labels = [format_cluster_id(cluster.number) for cluster in clusters for _ in cluster.observations]
            observations = [correct_offset(item) for cluster in clusters for item in cluster.observations]
            if observations:
                gallery = create_gallery(labels, observations)
                yield ClusterGallery(observations[0].space.analyzer, gallery, table.centroids[is_kept])

    def _find_row(self, observation: Observation) -> tuple[_CentroidTable, int] | None:
        table = self._tables.get(observation.space.analyzer.digest)
        if table is None:
            return None
        row = observation.find_same_unit(table.centroids, table.prior_log_odds)
        return None if row is None else (table, row)

    def _take_number(self) -> int:
        if len(self._singletons) >= MAX_SINGLETON_COUNT:
            cluster_id, oldest = next(iter(self._singletons.items()))
            self.remove_cluster(cluster_id)
            return oldest.number
        self.last_number += 1
        return self.last_number

    def _create_cluster(
        self, number: int, space: FeatureSpace, centroid: FeatureBatch, burst_count: int = 1
    ) -> _Cluster:
        cluster = _Cluster(number, space.analyzer.digest)
        centroid = FeatureBatch(centroid.values, centroid.standard_errors, np.zeros((1, 0), np.float32))
        table = self._tables.setdefault(cluster.digest, _CentroidTable([], centroid[:0], np.zeros(0)))
        table.clusters.append(cluster)
        table.centroids = table.centroids.concatenate(centroid)
        table.prior_log_odds = np.append(table.prior_log_odds, math.log(burst_count))
        return cluster

    def _append_observation(self, cluster: _Cluster, observation: Observation) -> str:
        cluster_id = format_cluster_id(cluster.number)
        cluster.burst_count += 1
        cluster.observations.append(observation)
        self._singletons.pop(cluster_id, None)
        self._clusters.pop(cluster_id, None)
        (self._singletons if cluster.burst_count == 1 else self._clusters)[cluster_id] = cluster
        if len(self._clusters) > MAX_CLUSTER_COUNT:
            self.remove_cluster(next(iter(self._clusters)))
        return cluster_id
