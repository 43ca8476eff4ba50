"""Within-class whitening of a trained encoder's embeddings."""

from dataclasses import replace

import numpy as np
from sklearn.covariance import empirical_covariance
from sklearn.decomposition import PCA

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.runner import EncoderRunner

from .windowing import TrainingWindows

MAX_DIMENSION_COUNT = 48
# The fit uses a random subset of about this many samples, but no fewer than this many windows.
_SUBSET_SAMPLE_COUNT = 2**20
_MIN_SUBSET_WINDOW_COUNT = 1024
# The ridge is a sum of these fractions of the mean within-class and total variance. The second term keeps it
# positive where each class has one window.
_WITHIN_CLASS_RIDGE_FRACTION = 0.05
_TOTAL_RIDGE_FRACTION = 1e-3
_MIN_RIDGE = 1e-12


def fit_whitening(
    checkpoint: EncoderCheckpoint, windows: TrainingWindows, device: str, rng: np.random.Generator
) -> EncoderCheckpoint:
    """Return `checkpoint` with `embedding_mean` and `whitening_matrix` fitted to `windows`."""
    subset_size = max(_SUBSET_SAMPLE_COUNT // checkpoint.window_length, _MIN_SUBSET_WINDOW_COUNT)
    indices = rng.permutation(len(windows.inputs))[:subset_size]
    embeddings, _ = EncoderRunner(checkpoint, device).encode_batch(list(windows.inputs[indices, None]))
    mean, matrix = compute_whitening(embeddings.astype(float), windows.targets[indices].argmax(1))
    return replace(checkpoint, embedding_mean=mean.astype(np.float32), whitening_matrix=matrix.astype(np.float32))


def compute_whitening(embeddings: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the matrix that make the regularized within-class covariance isotropic, with trace 1.

    The matrix projects onto at most MAX_DIMENSION_COUNT principal components.
    """
    dimension_count = min(MAX_DIMENSION_COUNT, *embeddings.shape)
    pca = PCA(dimension_count, svd_solver="full")
    with np.errstate(invalid="ignore"):  # The explained variance ratio, unused here, is 0 / 0 for constant input.
        scores = pca.fit_transform(embeddings)
    residuals = scores.copy()
    for label in np.unique(labels):
        residuals[labels == label] -= scores[labels == label].mean(0)
    variances, directions = np.linalg.eigh(empirical_covariance(residuals, assume_centered=True))
    ridge = _WITHIN_CLASS_RIDGE_FRACTION * variances.mean() + _TOTAL_RIDGE_FRACTION * scores.var() + _MIN_RIDGE
    return pca.mean_, pca.components_.T @ directions / np.sqrt((variances + ridge) * dimension_count)
