"""Several bursts in one array, so that a kernel handles them all in one call without the GIL."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np


class PackedArrays(NamedTuple):
    """Array `index` is `data[offsets[index] : offsets[index + 1]]`."""

    data: np.ndarray
    offsets: np.ndarray

    def unpack(self) -> list[np.ndarray]:
        return [self.data[start:stop] for start, stop in pairwise(self.offsets.tolist())]


def pack_samples(arrays: Sequence[np.ndarray]) -> PackedArrays:
    offsets = np.array([0, *accumulate(map(len, arrays))], np.int64)
    return PackedArrays(np.concatenate(arrays, dtype=np.complex64), offsets)
