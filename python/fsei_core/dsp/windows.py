"""Extraction of fixed-length encoder windows from a burst's active intervals."""

import numpy as np

from ..jit import compile_kernel

MAX_WINDOWS = 48
_MAX_TOTAL_SAMPLES = MAX_WINDOWS * 256
# An interval's first window includes a pre-roll before the rising edge: length / divisor samples, up to a maximum.
_PRE_ROLL_DIVISOR = 16
_MAX_PRE_ROLL = 8


@compile_kernel("i8[::1](f8[:, ::1], i8, i8)")
def compute_window_starts(active_intervals: np.ndarray, length: int, shift: int) -> np.ndarray:
    """Return the start indices, plus `shift`, of non-overlapping windows of `length` samples that tile the intervals.

    Where there are too many windows, return an evenly spaced subset.
    """
    pre_roll = min(length // _PRE_ROLL_DIVISOR, _MAX_PRE_ROLL)
    previous_stop = -length
    starts = np.empty(int(active_intervals[-1, 1]) // length + len(active_intervals) + 2, np.int64)
    window_count = 0
    for interval_index in range(len(active_intervals)):
        interval_start = active_intervals[interval_index, 0]
        interval_stop = active_intervals[interval_index, 1]
        start = max(int(round(interval_start)) - pre_roll, previous_stop, 0)
        # A window must be at least half active, unless it is the only window of a short interval.
        while start + length // 2 < interval_stop or start <= interval_start:
            starts[window_count] = start + shift
            window_count += 1
            start += length
        previous_stop = start
    selected_count = min(window_count, MAX_WINDOWS, max(_MAX_TOTAL_SAMPLES // length, 1))
    return starts[(np.arange(selected_count) * window_count) // selected_count]


@compile_kernel("c8[:, :, ::1](c8[:, ::1], i8[::1], i8)")
def extract_windows(components: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """Return windows × components × `length` samples, zero-padded where the burst is shorter than `length`.

    Gain and phase do not identify an emitter, so each window is normalized: the sum of its components has unit
    power, and zero phase at the center sample (or the nearest nonzero sample before it).
    """
    windows = np.zeros((len(starts), len(components), length), np.complex64)
    for window_index in range(len(starts)):
        start = max(min(starts[window_index], components.shape[1] - length), 0)
        sample_count = min(length, components.shape[1] - start)

        # The loops run on interleaved floats, so that they vectorize.
        interleaved_sum = np.zeros(2 * sample_count, np.float32)
        energy = 0.0
        for component_index in range(len(components)):
            source = components[component_index, start:].view(np.float32)
            for n in range(len(interleaved_sum)):
                interleaved_sum[n] += source[n]
        for n in range(len(interleaved_sum)):
            energy += float(np.float64(interleaved_sum[n]) ** 2)

        complex_sum = interleaved_sum.view(np.complex64)
        reference_index = sample_count // 2
        while reference_index and complex_sum[reference_index] == 0:
            reference_index -= 1
        reference = complex(complex_sum[reference_index])

        if energy > 0:
            rotation = np.conj(reference) / abs(reference) if reference != 0 else 1 + 0j
            gain = np.complex64(rotation * np.sqrt(sample_count / energy))
            for component_index in range(len(components)):
                source = components[component_index, start:].view(np.float32)
                window = windows[window_index, component_index].view(np.float32)
                for n in range(sample_count):
                    window[2 * n] = source[2 * n] * gain.real - source[2 * n + 1] * gain.imag
                    window[2 * n + 1] = source[2 * n] * gain.imag + source[2 * n + 1] * gain.real
    return windows
