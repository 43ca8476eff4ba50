"""What both on-off keying extractors need: a tone's frequency, a median and a quality score."""

import numpy as np
import scipy.fft

from ...dsp.aliasing import wrap_frequency

_MAX_CARRIER_SAMPLES = 2**14


def find_peak_frequencies(rows: np.ndarray) -> np.ndarray:
    """Return the strongest frequency of each row in cycles per sample, to within a quarter cycle per row."""
    size = scipy.fft.next_fast_len(2 * rows.shape[-1])
    return wrap_frequency(np.abs(scipy.fft.fft(rows, size)).argmax(-1) / size)


def get_active_samples(iq: np.ndarray, active_intervals: np.ndarray) -> np.ndarray:
    """Return the samples from the first turn-on to the last turn-off: at least one, and a bounded number."""
    start = min(int(active_intervals[0, 0]), len(iq) - 1)
    stop = max(int(active_intervals[-1, 1]), start + 1)
    return iq[start : min(stop, start + _MAX_CARRIER_SAMPLES)]


def compute_median(values: np.ndarray) -> np.ndarray:
    """Return the upper median along the first axis. On short arrays this is several times faster than `np.median`."""
    return np.sort(values, axis=0)[len(values) // 2]


def score_criterion(value: float, limits: tuple[float, float]) -> float:
    """Map `value` linearly to a quality that is 0 at `limits[0]` and below, and 1 at `limits[1]` and above."""
    low, high = limits
    return min(max((float(value) - low) / (high - low), 0.0), 1.0)
