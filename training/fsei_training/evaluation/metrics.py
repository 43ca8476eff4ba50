"""Summary statistics and classification metrics."""

from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.metrics import roc_auc_score, roc_curve

_CI95_UPPER_QUANTILE = 0.975
_CONFIDENCE_BIN_COUNT = 10


def compute_summary_statistics(values: list[float]) -> dict[str, float | None]:
    """Return the mean, the standard deviation and the half-width of the mean's 95% confidence interval.

    A statistic is None if there are too few `values` to estimate it.
    """
    if len(values) < 2:
        return {"mean": float(values[0]) if values else None, "sd": None, "ci95": None}
    std = float(np.std(values, ddof=1))
    half_width = stdtrit(len(values) - 1, _CI95_UPPER_QUANTILE) * std / np.sqrt(len(values))
    return {"mean": float(np.mean(values)), "sd": std, "ci95": float(half_width)}


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error (0 to 1), over confidence bins of equal width."""
    bin_indices = np.minimum((confidences * _CONFIDENCE_BIN_COUNT).astype(int), _CONFIDENCE_BIN_COUNT - 1)
    bin_errors = np.bincount(bin_indices, weights=confidences - is_correct)
    return float(np.abs(bin_errors).sum() / len(is_correct))


def compute_open_set_metrics(genuine_outlier_scores: np.ndarray, unknown_outlier_scores: np.ndarray) -> dict[str, Any]:
    """Return the AUROC, the equal error rate and the ROC curve, as [false accept rates, true accept rates].

    The arguments are the scores of the bursts of enrolled emitters and of unknown emitters.
    """
    acceptance_scores = -np.append(genuine_outlier_scores, unknown_outlier_scores)
    is_genuine = np.arange(len(acceptance_scores)) < len(genuine_outlier_scores)
    false_accept_rates, true_accept_rates, _ = roc_curve(is_genuine, acceptance_scores)
    # The false accept rate equals the false reject rate where the two accept rates sum to 1.
    equal_error_rate = np.interp(1, false_accept_rates + true_accept_rates, false_accept_rates)
    return {
        "auroc": float(roc_auc_score(is_genuine, acceptance_scores)),
        "eer": float(equal_error_rate),
        "roc": [false_accept_rates.tolist(), true_accept_rates.tolist()],
    }
