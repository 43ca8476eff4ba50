"""The features and embeddings of several bursts, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..features.base import FeatureEstimates

_MISSING_ESTIMATE = (np.nan, 0.0)


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    """One row per burst. A missing value is NaN. Without an encoder, `embeddings` has no columns."""

    values: np.ndarray
    standard_errors: np.ndarray
    embeddings: np.ndarray

    @classmethod
    def from_estimates(
        cls, estimates: Sequence[FeatureEstimates], names: Sequence[str], embeddings: np.ndarray | None = None
    ) -> "FeatureBatch":
        pairs = [features.get(name, _MISSING_ESTIMATE) for features in estimates for name in names]
        table = np.fromiter(chain.from_iterable(pairs), float, 2 * len(pairs))
        table = table.reshape(len(estimates), len(names), 2)
        table[~np.isfinite(table).all(2)] = np.nan, 0
        if embeddings is None:
            embeddings = np.zeros((len(table), 0), np.float32)
        return cls(table[..., 0].copy(), table[..., 1].copy(), embeddings)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> "FeatureBatch":
        return FeatureBatch(self.values[rows], self.standard_errors[rows], self.embeddings[rows])

    def copy(self) -> "FeatureBatch":
        return FeatureBatch(self.values.copy(), self.standard_errors.copy(), self.embeddings.copy())

    def concatenate(self, other: "FeatureBatch") -> "FeatureBatch":
        return FeatureBatch(
            np.concatenate((self.values, other.values)),
            np.concatenate((self.standard_errors, other.standard_errors)),
            np.concatenate((self.embeddings, other.embeddings)),
        )

    def aggregate_groups(self, groups: np.ndarray, added_variances: np.ndarray, weights: np.ndarray) -> "FeatureBatch":
        """Return one row for each of `groups` (0, 1, ...): median features, their standard errors, mean embeddings.

        Each row varies by `added_variances` beyond its standard errors, and counts as `weights` observations.
        A feature that most of a group's rows lack is missing.
        """
        is_present = np.isfinite(self.values)
        row_counts = np.bincount(groups)[:, None]
        has_feature = 2 * _sum_groups(is_present, groups) >= row_counts
        values = np.where(has_feature, compute_group_medians(self.values, groups), np.nan)
        variances = np.where(is_present, self.standard_errors**2 + added_variances, np.nan)
        observation_counts = np.maximum(_sum_groups(is_present * weights[:, None], groups), 1)
        standard_errors = np.sqrt(np.nan_to_num(compute_group_medians(variances, groups)) / observation_counts)
        embeddings = _sum_groups(self.embeddings, groups) / row_counts
        return FeatureBatch(values, standard_errors, embeddings.astype(np.float32))


def compute_group_medians(table: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each column's median, without its NaNs, for each of `groups` (0, 1, ...)."""
    order = np.lexsort((table, np.broadcast_to(groups[:, None], table.shape)), axis=0)
    ordered = np.take_along_axis(table, order, 0)
    row_counts = np.bincount(groups)
    starts = (np.cumsum(row_counts) - row_counts)[:, None]
    finite_counts = _sum_groups(np.isfinite(table), groups).astype(int)
    lower = np.take_along_axis(ordered, starts + np.maximum(finite_counts - 1, 0) // 2, 0)
    upper = np.take_along_axis(ordered, starts + finite_counts // 2, 0)
    return (lower + upper) / 2


def compute_finite_median(table: np.ndarray) -> np.ndarray:
    """Return each column's median without its NaNs. Unlike NumPy's, it does not warn of an empty column."""
    return compute_group_medians(table, np.zeros(len(table), int))[0]


def _sum_groups(table: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, table.shape[1]))
    np.add.at(sums, groups, table.astype(float))
    return sums
