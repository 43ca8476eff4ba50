"""Clusters of unknown bursts as a model stores them, so that they keep their IDs and can be named later."""

import re
from dataclasses import dataclass

import numpy as np

from .. import keys
from ..burst import validate_emitter_name
from ..errors import FseiError
from ..scoring.feature_batch import FeatureBatch
from ..scoring.gallery import Gallery
from .analyzer import BurstAnalyzer

_CLUSTER_ID_PATTERN = re.compile(rf"{keys.UNKNOWN}-[1-9]\d{{0,15}}")


@dataclass(frozen=True, eq=False)
class ClusterGallery:
    """The clusters that one analyzer measured.

    gallery: each cluster's latest bursts under its ID, ready to enroll: without the receiver's offset.
    centroids: one row for each of the gallery's `emitter_ids`, as the receiver measures it.
    """

    analyzer: BurstAnalyzer
    gallery: Gallery
    centroids: FeatureBatch

    def __post_init__(self) -> None:
        if not all(map(is_cluster_id, self.gallery.emitter_ids)):
            raise FseiError(f"cluster IDs must look like unknown-1, not {self.gallery.emitter_ids!r:.60}")
        expected_shape = (len(self.gallery.emitter_ids), len(self.analyzer.get_feature_specs()))
        if not self.centroids.values.shape == self.centroids.standard_errors.shape == expected_shape:
            raise FseiError(f"centroids have shape {self.centroids.values.shape}, expected {expected_shape}")
        features = self.gallery.features
        if not features.values.shape == features.standard_errors.shape == (len(features), expected_shape[1]):
            raise FseiError(
                f"the clusters' bursts have shape {features.values.shape}, expected {expected_shape[1]} columns"
            )

    def split_off_cluster(self, cluster_id: str) -> tuple[Gallery, "ClusterGallery | None"]:
        """Return the bursts of one cluster, and the other clusters if there are any."""
        index = self.gallery.emitter_ids.index(cluster_id)
        is_own = self.gallery.emitter_indices == index
        if is_own.all():
            return self.gallery, None
        centroids = self.centroids[np.arange(len(self.centroids)) != index]
        others = ClusterGallery(self.analyzer, self.gallery.select_rows(~is_own), centroids)
        return self.gallery.select_rows(is_own), others


def format_cluster_id(number: int) -> str:
    return f"{keys.UNKNOWN}-{number}"


def validate_new_name(text: object) -> str:
    """As `validate_emitter_name`, for a name that an emitter is about to get."""
    name = validate_emitter_name(text)
    if is_cluster_id(name):
        raise FseiError(f"the name {name!r} is reserved for clusters of unknown bursts; choose another")
    return name


def is_cluster_id(name: str) -> bool:
    return _CLUSTER_ID_PATTERN.fullmatch(name) is not None
