"""Grouping of a burst's active intervals into packets. Times are in samples."""

import numpy as np

from ..jit import compile_kernel


@compile_kernel("UniTuple(f8, 2)(f8[:, ::1], f8)")
def find_longest_packet(active_intervals: np.ndarray, max_gap: float) -> tuple[float, float]:
    """Return the start and stop of the longest run of `active_intervals` that are at most `max_gap` apart."""
    start = active_intervals[0, 0]
    longest_packet = (start, start)
    for index in range(len(active_intervals)):
        if index > 0 and active_intervals[index, 0] - active_intervals[index - 1, 1] > max_gap:
            start = active_intervals[index, 0]
        if active_intervals[index, 1] - start > longest_packet[1] - longest_packet[0]:
            longest_packet = (start, active_intervals[index, 1])
    return longest_packet
