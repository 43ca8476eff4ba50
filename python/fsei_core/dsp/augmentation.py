"""Rotation and CutMix augmentation (HDA-DML, Eq. 3 to 5), for training and for the sinks.

Both accept complex NumPy arrays or PyTorch tensors, with time on the last axis.
"""

from typing import Any

import numpy as np

ROTATION_FACTORS = (1 + 0j, 1j, -1 + 0j, -1j)


def make_rotations(iq: Any) -> list[Any]:
    """Return `iq` rotated in phase by 0, 90, 180 and 270 degrees."""
    return [iq * factor for factor in ROTATION_FACTORS]


def apply_cutmix(first: Any, second: Any, rng: np.random.Generator) -> tuple[Any, float]:
    """Return a copy of `first` with a random span replaced from `second`, and the weight of `first`'s label.

    The span's relative length is Beta(1, 1) and its center is uniform, so it may be clipped at either end.
    The weight is the fraction of `first` that remains, measured after that clipping.
    """
    length = min(first.shape[-1], second.shape[-1])
    half_width = round(length * rng.beta(1, 1) / 2)
    center = int(rng.integers(length))
    start = max(center - half_width, 0)
    stop = min(center + half_width, length)
    mixed = first * 1  # Copies both an array and a tensor.
    mixed[..., start:stop] = second[..., start:stop]
    return mixed, 1 - (stop - start) / first.shape[-1]
