"""Separation of transmissions that are closer in time than `max_gap`, by a step in their carrier or level.

A fragment is a run of active cells: one pulse, or one packet.
"""

import numpy as np

from ..jit import compile_kernel
from .segmentation import (
    ACTIVE_CELL_COUNT,
    ACTIVE_POWER_SUM,
    BURST_DC_OFFSET_I,
    BURST_DC_OFFSET_Q,
    BURST_THRESHOLD,
    IS_CONTINUATION,
    IS_TRUNCATED,
    MARGIN_CELLS,
    START_CELL,
    STOP_CELL,
)

# Columns of a fragment table. Cell indices count from the burst's first cell.
_START = 0
_STOP = 1
_ACTIVE_COUNT = 2
_POWER_SUM = 3
_PEAK_POWER = 4
_LAG_SUM_I = 5
_LAG_SUM_Q = 6
_COLUMN_COUNT = 7

_MIN_LEVEL_STEP_DB = 6.0
_MIN_PACKET_CELLS = 32
_MIN_TRAIN_PULSES = 8
_MAX_COMPARED_PULSES = 16
# A linear drift across the compared pulses gives a step of 3.5 standard deviations.
_MIN_STEP_TO_STD_RATIO = 6.0
_MIN_GAP_TO_MEAN_GAP_RATIO = 1.25


@compile_kernel()
def _measure_cell(iq: np.ndarray, dc_i: float, dc_q: float) -> tuple[float, float, float]:
    """Return the mean power, and the real and imaginary part of the lag-1 autocovariance, about a DC offset."""
    interleaved = iq.view(np.float32)
    offset_i = np.float32(dc_i)
    offset_q = np.float32(dc_q)
    power_sum = np.float32(0)
    lag_sum_i = np.float32(0)
    lag_sum_q = np.float32(0)
    pair_count = len(iq) - 1
    for n in range(pair_count):
        i = interleaved[2 * n] - offset_i
        q = interleaved[2 * n + 1] - offset_q
        next_i = interleaved[2 * n + 2] - offset_i
        next_q = interleaved[2 * n + 3] - offset_q
        power_sum += i * i + q * q
        lag_sum_i += next_i * i + next_q * q
        lag_sum_q += next_q * i - next_i * q
    return float(power_sum) / pair_count, float(lag_sum_i) / pair_count, float(lag_sum_q) / pair_count


@compile_kernel()
def _find_fragments(iq: np.ndarray, cell_length: int, record: np.ndarray) -> np.ndarray:
    """Return the fragment table of the burst `record`, whose samples from its first cell on are `iq`."""
    cell_count = len(iq) // cell_length
    fragments = np.empty((cell_count // (MARGIN_CELLS + 1) + 1, _COLUMN_COUNT))
    row = -1
    for cell in range(cell_count):
        cell_iq = iq[cell * cell_length : (cell + 1) * cell_length]
        power, lag_i, lag_q = _measure_cell(cell_iq, record[BURST_DC_OFFSET_I], record[BURST_DC_OFFSET_Q])
        if power <= record[BURST_THRESHOLD]:
            continue
        if row < 0 or cell - fragments[row, _STOP] > MARGIN_CELLS:
            row += 1
            fragments[row] = 0
            fragments[row, _START] = cell
        fragments[row, _STOP] = cell + 1
        fragments[row, _ACTIVE_COUNT] += 1
        fragments[row, _POWER_SUM] += power
        fragments[row, _PEAK_POWER] = max(fragments[row, _PEAK_POWER], power)
        fragments[row, _LAG_SUM_I] += lag_i
        fragments[row, _LAG_SUM_Q] += lag_q
    return fragments[: row + 1]


@compile_kernel()
def _are_different_packets(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two long fragments differ in level, or in carrier by more than their RMS bandwidths."""
    if min(first[_ACTIVE_COUNT], second[_ACTIVE_COUNT]) < _MIN_PACKET_CELLS:
        return False
    power_ratio = (first[_POWER_SUM] / first[_ACTIVE_COUNT]) / (second[_POWER_SUM] / second[_ACTIVE_COUNT])
    if abs(10 * np.log10(power_ratio)) > _MIN_LEVEL_STEP_DB:
        return True
    first_correlation = complex(first[_LAG_SUM_I], first[_LAG_SUM_Q]) / first[_POWER_SUM]
    second_correlation = complex(second[_LAG_SUM_I], second[_LAG_SUM_Q]) / second[_POWER_SUM]
    # Carriers and bandwidths are in radians per sample.
    first_bandwidth = np.sqrt(2 * abs(1 - abs(first_correlation)))
    second_bandwidth = np.sqrt(2 * abs(1 - abs(second_correlation)))
    carrier_step = abs(np.angle(second_correlation * first_correlation.conjugate()))
    return bool(carrier_step > first_bandwidth + second_bandwidth)


@compile_kernel()
def _has_step(values: np.ndarray, index: int, min_step: float) -> bool:
    """Return whether the means of `values` before and from `index` differ by much more than their spreads."""
    step = abs(values[:index].mean() - values[index:].mean())
    return bool(step > max(min_step, _MIN_STEP_TO_STD_RATIO * max(values[:index].std(), values[index:].std())))


@compile_kernel()
def _are_different_trains(pulses: np.ndarray, index: int, min_carrier_step: float) -> bool:
    """Return whether the fragments `pulses` before and from `index` are pulse trains of two transmitters."""
    if min(index, len(pulses) - index) < _MIN_TRAIN_PULSES:
        return False
    # A pulse's mean carrier depends on its width, so a step at one of a train's regular gaps may be its payload.
    gaps = pulses[1:, _START] - pulses[:-1, _STOP]
    if gaps[index - 1] < _MIN_GAP_TO_MEAN_GAP_RATIO * max(gaps[: index - 1].mean(), gaps[index:].mean()):
        return False
    if _has_step(10 * np.log10(pulses[:, _PEAK_POWER]), index, _MIN_LEVEL_STEP_DB):
        return True
    lag_sums = pulses[:, _LAG_SUM_I] + 1j * pulses[:, _LAG_SUM_Q]
    return _has_step(np.angle(lag_sums * lag_sums[index].conjugate()), index, min_carrier_step)


@compile_kernel("f8[:, ::1](c8[::1], i8, f8[::1], f8)")
def split_neighbors(iq: np.ndarray, cell_length: int, record: np.ndarray, min_carrier_step: float) -> np.ndarray:
    """Return one burst record per transmission in `record`, whose samples from its first cell on are `iq`.

    Pulse trains whose carriers differ by less than `min_carrier_step`, in radians per sample, are not separated by it.
    """
    fragments = _find_fragments(iq, cell_length, record)
    boundaries = [0]
    for index in range(1, len(fragments)):
        first_index = max(index - _MAX_COMPARED_PULSES, boundaries[-1])
        pulses = fragments[first_index : index + _MAX_COMPARED_PULSES]
        is_new_packet = _are_different_packets(fragments[index - 1], fragments[index])
        if is_new_packet or _are_different_trains(pulses, index - first_index, min_carrier_step):
            boundaries.append(index)
    boundaries.append(len(fragments))

    records = np.empty((len(boundaries) - 1, len(record)))
    for row in range(len(records)):
        records[row] = record
        members = fragments[boundaries[row] : boundaries[row + 1]]
        if len(records) > 1:
            records[row, ACTIVE_CELL_COUNT] = members[:, _ACTIVE_COUNT].sum()
            records[row, ACTIVE_POWER_SUM] = members[:, _POWER_SUM].sum()
        if row > 0:
            records[row, START_CELL] = record[START_CELL] + members[0, _START]
            records[row, IS_CONTINUATION] = False
        if row < len(records) - 1:
            records[row, STOP_CELL] = record[START_CELL] + members[-1, _STOP]
            records[row, IS_TRUNCATED] = False
    return records
