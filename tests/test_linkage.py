"""Average linkage, against SciPy's."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import is_valid_linkage, linkage

from fsei_core.scoring.likelihood import compute_outlier_scores
from fsei_training.labeling.linkage import compute_linkage

FEATURE_COUNT = 4


@pytest.mark.parametrize("burst_count", [2, 3, 300])
def test_the_linkage_equals_that_of_scipy(burst_count):
    rng = np.random.default_rng(burst_count)
    values = rng.normal(0, 5, (burst_count, FEATURE_COUNT))
    values[::7, 1] = np.nan
    variances = rng.uniform(0.5, 2, values.shape)
    first, second = np.triu_indices(burst_count, 1)
    z_scores = (values[first] - values[second]) / np.sqrt(variances[first] + variances[second])
    expected = linkage(compute_outlier_scores(z_scores), "average")
    np.testing.assert_allclose(compute_linkage(values, variances), expected, rtol=1e-5)


def test_identical_bursts_merge_first():
    values = np.repeat([[0.0], [10.0]], 5, axis=0)
    linkage_matrix = compute_linkage(values, np.ones_like(values))
    assert is_valid_linkage(linkage_matrix)
    assert np.flatnonzero(linkage_matrix[:, 2]).tolist() == [len(linkage_matrix) - 1]
