"""Grouping of the cells above the detection threshold into bursts."""

import numpy as np

from ..jit import compile_kernel
from .noise_floor import DC_OFFSET, LAG1_AUTOCORRELATION, NOISE_POWER, compute_false_alarm_ratio

# Indices into a burst record, which is a float array so that the kernel can update it in place.
START_CELL = 0  # Negative while no burst is open.
STOP_CELL = 1
ACTIVE_CELL_COUNT = 2
ACTIVE_POWER_SUM = 3
BURST_NOISE_POWER = 4
IS_CONTINUATION = 5  # The preceding burst was truncated where this one starts.
IS_TRUNCATED = 6
BURST_THRESHOLD = 7
BURST_DC_OFFSET_I = 8
BURST_DC_OFFSET_Q = 9
EMPTY_BURST_RECORD = np.array([-1.0, 0, 0, 0, 0, 0, 0, 0, 0, 0])

# Cells included on each side of a burst. They contain the turn-on transient and a noise reference.
MARGIN_CELLS = 2

# The threshold is at least this fraction of the DC power, so that rounding error is not detected as a burst.
_MIN_THRESHOLD_TO_DC_RATIO = 1e-10


@compile_kernel()
def _compute_squared_distance(first: complex, second: complex) -> float:
    return (first.real - second.real) ** 2 + (first.imag - second.imag) ** 2


@compile_kernel("f8[:, ::1](c16[::1], f8[::1], c16[:, ::1], i8, i8, i8, f8, i8, i8, f8[::1])")
def segment_cells(
    means: np.ndarray,
    variances: np.ndarray,
    floors: np.ndarray,
    first_cell: int,
    cell_length: int,
    cells_per_epoch: int,
    threshold_ratio: float,
    max_gap_cells: int,
    max_burst_cells: int,
    open_record: np.ndarray,
) -> np.ndarray:
    """Update `open_record` over the cells from index `first_cell`, and return one record per completed burst.

    `floors` includes the epoch before these cells and the epoch after them. Each epoch's threshold uses the maximum
    of three consecutive floors, and the nearest of their DC offsets, so that a gain step in either direction causes no
    detection.
    """
    records = np.empty((len(means) // min(max_gap_cells + 1, max_burst_cells) + 2, len(open_record)))
    record_count = 0
    for epoch in range(len(floors) - 2):
        noise_power = 0.0
        dc_offset = 0j
        threshold = 0.0
        # The epoch's own floor is last, so that its DC offset and autocorrelation take precedence.
        for row in (epoch, epoch + 2, epoch + 1):
            if not np.isnan(floors[row, NOISE_POWER].real):
                noise_power = max(noise_power, floors[row, NOISE_POWER].real)
                dc_offset = floors[row, DC_OFFSET]
                false_alarm_ratio = compute_false_alarm_ratio(cell_length, floors[row, LAG1_AUTOCORRELATION])
                threshold = noise_power * max(threshold_ratio, false_alarm_ratio)
        threshold = max(threshold, _MIN_THRESHOLD_TO_DC_RATIO * abs(dc_offset) ** 2)
        is_previous_unknown = np.isnan(floors[epoch, NOISE_POWER].real)
        previous_dc_offset = dc_offset if is_previous_unknown else floors[epoch, DC_OFFSET]
        next_dc_offset = floors[epoch + 2, DC_OFFSET]

        for index in range(epoch * cells_per_epoch, min((epoch + 1) * cells_per_epoch, len(means))):
            cell = first_cell + index
            power = variances[index] + min(
                _compute_squared_distance(means[index], previous_dc_offset),
                _compute_squared_distance(means[index], dc_offset),
                _compute_squared_distance(means[index], next_dc_offset),
            )
            is_active = power > threshold
            if open_record[START_CELL] >= 0:
                is_truncated = is_active and cell - open_record[START_CELL] >= max_burst_cells
                if is_truncated or (not is_active and cell - open_record[STOP_CELL] >= max_gap_cells):
                    open_record[IS_TRUNCATED] = is_truncated
                    records[record_count] = open_record
                    record_count += 1
                    open_record[:] = EMPTY_BURST_RECORD
                    open_record[IS_CONTINUATION] = is_truncated
            if is_active:
                if open_record[START_CELL] < 0:
                    open_record[START_CELL] = cell
                open_record[STOP_CELL] = cell + 1
                open_record[BURST_NOISE_POWER] = noise_power
                open_record[BURST_THRESHOLD] = threshold
                open_record[BURST_DC_OFFSET_I] = dc_offset.real
                open_record[BURST_DC_OFFSET_Q] = dc_offset.imag
                open_record[ACTIVE_CELL_COUNT] += 1
                open_record[ACTIVE_POWER_SUM] += power
    return records[:record_count]
