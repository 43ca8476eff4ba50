"""The objective of HDA-DML (Eq. 5 to 7), and the one for pairs of bursts."""

import torch
from torch import Tensor
from torch.nn import functional

TRIPLET_MARGIN = 5.0
TRIPLET_WEIGHT = 0.01
_MIN_SQUARED_DISTANCE = 1e-12  # Keeps the gradient of the square root finite.
# The similarity (1 + d²) to the minus this power has the heavy tails that scoring assumes.
_SIMILARITY_EXPONENT = 3.0
_MIN_PAIR_PROBABILITY = 0.005  # Bounds the loss of a mislabeled burst.


def compute_triplet_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return Eq. 6 as a mean over anchors, each with its hardest positive and hardest negative in the batch.

    A batch of one class has no negatives, and its loss is zero.
    """
    squared_norms = embeddings.square().sum(1)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * embeddings @ embeddings.T
    distances = squared_distances.clamp_min(_MIN_SQUARED_DISTANCE).sqrt()
    is_same_class = labels[:, None] == labels
    positive_distances = distances.masked_fill(~is_same_class, 0).amax(1)
    negative_distances = distances.masked_fill(is_same_class, torch.finfo(distances.dtype).max).amin(1)
    return (positive_distances - negative_distances + TRIPLET_MARGIN).relu().mean()


def compute_joint_loss(
    embeddings: Tensor,
    logits: Tensor,
    targets: Tensor,
    partner_targets: Tensor,
    mix_weight: float,
    triplet_weight: float,
) -> Tensor:
    """Return Eq. 7, weighted by `mix_weight` for `targets` and by 1 − `mix_weight` for CutMix's `partner_targets`.

    Each target is a probability distribution over the classes.
    """
    loss = functional.cross_entropy(logits.float(), mix_weight * targets + (1 - mix_weight) * partner_targets)
    for term_targets, term_weight in ((targets, mix_weight), (partner_targets, 1 - mix_weight)):
        weight = term_weight * triplet_weight
        if weight:
            loss = loss + weight * compute_triplet_loss(embeddings.float(), term_targets.argmax(1))
    return loss


def compute_pair_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return the log-loss of finding, for each row of either embeddings, the same row of the other."""
    squared_distances = (first[:, None] - second).square().sum(2)
    logits = -_SIMILARITY_EXPONENT * squared_distances.log1p()
    probabilities = torch.stack((logits.softmax(0).diagonal(), logits.softmax(1).diagonal()))
    return -(probabilities + _MIN_PAIR_PROBABILITY).log().mean()
