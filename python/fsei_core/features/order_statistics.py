"""Order statistics for kernels. Numba takes seconds to compile `np.sort`, `np.partition` or `np.median`."""

import numpy as np

from ..jit import compile_kernel


@compile_kernel()
def select_by_rank(values: np.ndarray, rank: int) -> float:
    """Return the value at index `rank` of the sorted `values`, by quickselect. This reorders `values`."""
    first = 0
    last = len(values) - 1
    while first < last:
        pivot = values[rank]
        left = first
        right = last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < rank:
            first = left
        if left > rank:
            last = right
    return float(values[rank])


@compile_kernel()
def count_smaller_values(values: np.ndarray, limit: float) -> int:
    """Return how many of `values` are below `limit`. For sorted `values`, this equals `np.searchsorted`."""
    count = 0
    for index in range(len(values)):
        if values[index] < limit:
            count += 1
    return count


@compile_kernel()
def compute_median(values: np.ndarray) -> float:
    """Return the median of `values`, which must not be empty. This reorders `values`."""
    return (select_by_rank(values, (len(values) - 1) // 2) + select_by_rank(values, len(values) // 2)) / 2
