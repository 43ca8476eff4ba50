"""Finding the interference among the bursts that were recorded for one emitter."""

from collections.abc import Sequence

import numpy as np

from ..features.base import CARRIER_OFFSET, FeatureEstimates, FeatureSpec
from ..sampling import subsample_evenly
from .feature_batch import FeatureBatch

_MAX_REFERENCE_COUNT = 256
_MIN_RELATIVE_DENSITY = 0.3
# Bursts are of one kind if they differ by less than these: within-emitter priors, a fraction of the sample rate, and
# a ratio of active durations.
_SIGNAL_CLASS_TOLERANCE = 4
_CARRIER_TOLERANCE = 0.12
_DURATION_TOLERANCE = 4


def find_outlier_bursts(
    estimates: Sequence[FeatureEstimates],
    active_sample_counts: Sequence[float],
    recordings: Sequence[object],
    specs: dict[str, FeatureSpec],
    sample_rate: float,
) -> np.ndarray:
    """Return a mask of the bursts whose kind has little of the active time, with every recording weighted equally."""
    tolerances = {
        name: _SIGNAL_CLASS_TOLERANCE * spec.within_std for name, spec in specs.items() if spec.is_signal_class_feature
    }
    tolerances[CARRIER_OFFSET] = _CARRIER_TOLERANCE * sample_rate
    durations = np.array(active_sample_counts)
    normalized_features = np.column_stack(
        (
            FeatureBatch.from_estimates(estimates, list(tolerances)).values / list(tolerances.values()),
            np.log(durations) / np.log(_DURATION_TOLERANCE),
        )
    )
    recording_indices = np.unique([str(recording) for recording in recordings], return_inverse=True)[1]
    weights = durations / np.bincount(recording_indices, durations)[recording_indices]
    density = np.zeros(len(durations))
    for index in subsample_evenly(np.argsort(-weights, kind="stable"), _MAX_REFERENCE_COUNT):
        is_distant = (np.abs(normalized_features - normalized_features[index]) > 1).any(axis=1)
        density += weights[index] * ~is_distant
    return density < _MIN_RELATIVE_DENSITY * density.max()
