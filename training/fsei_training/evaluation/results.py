"""Aggregation of trial results by method and shot count. docs/formats.md lists the output keys."""

from collections import defaultdict
from typing import Any

import numpy as np

from .metrics import compute_calibration_error, compute_open_set_metrics, compute_summary_statistics

_MISSING_VALUE = "–"


def pool_trials(trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one aggregate result per method and shot count, in order of first appearance in `trials`."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial["method"], trial["shots"]].append(trial)
    results = []
    for (method, shots), group in groups.items():
        result = {"method": method, "shots": shots, "trials": len(group)} | _pool_accuracy_metrics(group)
        if "confidence" in group[0]:  # The baseline outputs labels only.
            result |= _pool_confidence_metrics(group) | _pool_rejection_metrics(group)
        results.append(result)
    return results


def compute_trial_accuracy(trial: dict[str, Any]) -> float:
    """Return the fraction of the trial's genuine test bursts whose best match is the true emitter."""
    return float(np.mean(np.equal(trial["predicted_labels"], trial["true_labels"])))


def _pool_accuracy_metrics(trials: list[dict[str, Any]]) -> dict[str, Any]:
    emitter_ids = sorted({emitter_id for trial in trials for emitter_id in trial["emitters"]})
    confusion_matrix = np.zeros((len(emitter_ids), len(emitter_ids)), int)
    for trial in trials:
        # A trial's labels index its own emitters, which may be a subset.
        indices = np.searchsorted(emitter_ids, trial["emitters"])
        np.add.at(confusion_matrix, (indices[trial["true_labels"]], indices[trial["predicted_labels"]]), 1)
    mean_snr_accuracies = np.mean([trial["snr_accuracies"] for trial in trials], axis=0)
    return {
        "accuracy": compute_summary_statistics([compute_trial_accuracy(trial) for trial in trials]),
        "accuracy_by_snr": list(zip(trials[0]["snrs_db"], mean_snr_accuracies, strict=True)),
        "emitters": emitter_ids,
        "confusion": confusion_matrix.tolist(),
    }


def _pool_confidence_metrics(trials: list[dict[str, Any]]) -> dict[str, Any]:
    confidences = _concatenate_values(trials, "confidence")
    is_correct = _concatenate_values(trials, "predicted_labels") == _concatenate_values(trials, "true_labels")
    silhouettes = [trial["silhouette"] for trial in trials if trial["silhouette"] is not None]
    return {
        "confidence": float(confidences.mean()),
        "calibration_error": compute_calibration_error(confidences, is_correct),
        "silhouette": compute_summary_statistics(silhouettes),
    }


def _pool_rejection_metrics(trials: list[dict[str, Any]]) -> dict[str, Any]:
    is_named = _concatenate_values(trials, "is_named")
    is_correct = _concatenate_values(trials, "predicted_labels") == _concatenate_values(trials, "true_labels")
    metrics: dict[str, Any] = {
        "genuine_rejected": float(np.mean(~is_named)),
        "named_correctly": float(np.mean(is_named & is_correct)),
        "named_wrongly": float(np.mean(is_named & ~is_correct)),
    }
    unknown_confidences = _concatenate_values(trials, "unknown_confidence")
    if len(unknown_confidences):
        metrics |= compute_open_set_metrics(1 - _concatenate_values(trials, "confidence"), 1 - unknown_confidences)
        metrics["strangers_accepted"] = float(np.mean(_concatenate_values(trials, "unknown_is_named")))
    return metrics


def _concatenate_values(trials: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.concatenate([trial[key] for trial in trials])


def format_result_table(results: list[dict[str, Any]]) -> list[list[str]]:
    """Return the main metrics as rows of text. The first row holds the column headings."""
    rows = [["method", "shots", "accuracy, %", "± 95%", "correct, %", "wrong, %", "strangers named, %"]]
    rows[0] += ["silhouette", "calibration error", "AUROC", "EER, %"]
    for result in results:
        row = [
            result["method"],
            str(result["shots"]),
            _format_percentage(result["accuracy"]["mean"]),
            _format_percentage(result["accuracy"]["ci95"]),
            _format_percentage(result.get("named_correctly")),
            _format_percentage(result.get("named_wrongly")),
            _format_percentage(result.get("strangers_accepted")),
            _format_decimal(result.get("silhouette", {}).get("mean")),
            _format_decimal(result.get("calibration_error")),
            _format_decimal(result.get("auroc")),
            _format_percentage(result.get("eer")),
        ]
        rows.append(row)
    return rows


def _format_percentage(fraction: float | None) -> str:
    return _MISSING_VALUE if fraction is None else f"{100 * fraction:.1f}"


def _format_decimal(value: float | None) -> str:
    return _MISSING_VALUE if value is None else f"{value:.3f}"
