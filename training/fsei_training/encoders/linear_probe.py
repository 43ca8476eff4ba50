"""A closed-form classifier for new emitters, on a frozen TCN-SAM."""

import numpy as np
import torch
from scipy.stats import median_abs_deviation

from fsei_core.encoders.tcn_sam.model import TcnSam

from .windowing import TrainingWindows

_DIMENSION_COUNT = 4
_RIDGE_FRACTION = 1e-5  # Of the total variance. It makes the covariance invertible with one window per class.
_MIN_RIDGE = 1e-12
_MAX_RESIDUAL_Z_SCORE = 4
_BATCH_SIZE = 64
_HEAD_PREFIXES = ("segment_classifier", "classifier")


def can_fit_linear_probe(module: TcnSam, pretrained_weights: dict[str, np.ndarray]) -> bool:
    """Return whether `module` is affine after pooling, and differs from the pretrained one only in its classes."""
    shapes = {name: value.shape for name, value in module.state_dict().items() if not name.startswith(_HEAD_PREFIXES)}
    is_compatible = all(
        name in pretrained_weights and pretrained_weights[name].shape == shapes[name] for name in shapes
    )
    return is_compatible and not module.hard_voting


@torch.no_grad()
def fit_linear_probe(
    module: TcnSam, pretrained_weights: dict[str, np.ndarray], windows: TrainingWindows, device: torch.device
) -> None:
    """Load the pretrained encoder, and set the classifier by linear discriminant analysis of `windows`.

    The analysis uses the principal components of the pretrained head's outputs. They hold what separated the auxiliary
    emitters, and few bursts suffice to estimate so few dimensions. `module` is left on `device` in evaluation mode.
    """
    encoder_weights = {
        name: torch.tensor(value) for name, value in pretrained_weights.items() if not name.startswith(_HEAD_PREFIXES)
    }
    module.load_state_dict(encoder_weights, strict=False)
    module.to(device).eval()
    batches = torch.from_numpy(windows.inputs).split(_BATCH_SIZE)
    features = torch.cat([module.norm(module(batch.to(device))[0]).cpu() for batch in batches]).double().numpy()

    head = pretrained_weights["classifier.weight"] @ pretrained_weights["segment_classifier.weight"]
    _, _, components = np.linalg.svd((features - features.mean(0)) @ head.T, full_matrices=False)
    projection = components[:_DIMENSION_COUNT] @ head
    scores = _clip_outliers(features @ projection.T, windows.targets.argmax(1))
    weight, bias = _compute_discriminants(scores, windows.targets)

    module.segment_classifier.weight.copy_(torch.from_numpy(weight @ projection))
    module.segment_classifier.bias.copy_(torch.from_numpy(bias))
    torch.nn.init.eye_(module.classifier.weight)
    torch.nn.init.zeros_(module.classifier.bias)


def _clip_outliers(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `scores`, limited to a range around their class's median. One outlier can dominate the covariance."""
    medians = np.empty_like(scores)
    for label in np.unique(labels):
        medians[labels == label] = np.median(scores[labels == label], axis=0)
    limit = _MAX_RESIDUAL_Z_SCORE * median_abs_deviation(scores - medians, scale="normal")
    return np.clip(scores, medians - limit, medians + limit)


def _compute_discriminants(scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits' weight, (class, dimension), and bias, for equally likely classes with one covariance."""
    means = targets.T @ scores / targets.sum(0)[:, None]
    residuals = scores - targets @ means
    ridge = _RIDGE_FRACTION * scores.var(0).sum() + _MIN_RIDGE
    covariance = residuals.T @ residuals / len(residuals) + ridge * np.eye(scores.shape[1])
    weight = np.linalg.solve(covariance, means.T).T
    return weight, -(weight * means).sum(1) / 2
