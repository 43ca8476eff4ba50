"""Detection of the intervals within a burst in which the transmitter is on."""

import numpy as np

from ..jit import compile_kernel

ENVELOPE_LENGTH = 16  # Samples in the envelope's moving average.
# Below this ratio of on to off amplitude, the entire burst is one active interval.
_MIN_ON_OFF_RATIO = 1.8
_TWO_MEANS_ITERATIONS = 6
_MAX_CLUSTERED_SAMPLES = 2**14
_INITIAL_THRESHOLD_FACTORS = (1.0, 0.5)  # Multiples of the mean amplitude, tried in order.
_HYSTERESIS_DIVISOR = 5  # Of the difference between the on and off amplitudes.

_MAX_KURTOSIS_SAMPLES = 2**16
_GAUSSIAN_KURTOSIS = 2  # E|x|⁴ / (E|x|²)² of circular Gaussian noise.
_KURTOSIS_TOLERANCE = 0.05
_KURTOSIS_SAMPLING_TOLERANCE = 8  # Divided by the square root of the sample count.


@compile_kernel("f4[::1](c8[::1])")
def _compute_envelope(iq: np.ndarray) -> np.ndarray:
    """Return the centered moving average of the amplitude, padded with its edge values to the length of `iq`."""
    interleaved = iq.view(np.float32)
    width = min(ENVELOPE_LENGTH, len(iq))
    scaled_amplitude = np.empty(len(iq), np.float32)
    envelope = np.zeros(len(iq), np.float32)
    for n in range(len(iq)):
        scaled_amplitude[n] = np.sqrt(interleaved[2 * n] ** 2 + interleaved[2 * n + 1] ** 2) / np.float32(width)
    interior = envelope[width // 2 : len(iq) - width + 1 + width // 2]
    for lag in range(width):
        shifted_amplitude = scaled_amplitude[lag:]
        for n in range(len(interior)):
            interior[n] += shifted_amplitude[n]
    envelope[: width // 2] = interior[0]
    envelope[width // 2 + len(interior) :] = interior[-1]
    return envelope


@compile_kernel()
def cluster_two_means(values: np.ndarray, threshold: float) -> tuple[float, float, float]:
    """Run k-means with k = 2 from an initial `threshold`.

    Return the low mean, the high mean and the fraction of `values` in the high cluster.
    If a cluster is empty, both means are the current threshold and the fraction is 1.
    """
    low_mean = 0.0
    high_mean = 0.0
    high_fraction = 0.0
    total = values.sum()
    for _ in range(_TWO_MEANS_ITERATIONS):
        high_count = np.float32(0)
        high_sum = np.float32(0)
        boundary = np.float32(threshold)
        for n in range(len(values)):
            high_count += np.float32(values[n] > boundary)
            high_sum += values[n] if values[n] > boundary else np.float32(0)
        if high_count == 0 or high_count == len(values):
            return threshold, threshold, 1.0
        low_mean = float(total - high_sum) / float(len(values) - high_count)
        high_mean = float(high_sum) / float(high_count)
        high_fraction = float(high_count) / len(values)
        threshold = (low_mean + high_mean) / 2
    return low_mean, high_mean, high_fraction


@compile_kernel()
def find_crossings(values: np.ndarray, level: float, hysteresis: float) -> np.ndarray:
    """Return the interpolated indices at which `values` cross `level`, alternately rising and falling.

    The first crossing is a rising one. A crossing counts once `values` are more than `hysteresis` past `level`.
    """
    crossings = np.empty(len(values) + 1)
    crossing_count = 0
    is_high = False
    latest_crossing = 0.0
    for n in range(len(values)):
        if n > 0 and (values[n] > level) != (values[n - 1] > level):
            latest_crossing = n - (values[n] - level) / (values[n] - values[n - 1])
        if (values[n] < level - hysteresis) if is_high else (values[n] > level + hysteresis):
            crossings[crossing_count] = latest_crossing
            crossing_count += 1
            is_high = not is_high
    return crossings[:crossing_count]


@compile_kernel("f8[:, ::1](c8[::1])")
def find_active_intervals(iq: np.ndarray) -> np.ndarray:
    """Return one (start, stop) row per active interval, in samples, measured at half amplitude. Never empty."""
    envelope = _compute_envelope(iq)
    decimated = envelope[:: 1 + len(envelope) // _MAX_CLUSTERED_SAMPLES].copy()
    for threshold_factor in _INITIAL_THRESHOLD_FACTORS:
        off_level, on_level, _ = cluster_two_means(decimated, threshold_factor * decimated.mean())
        if on_level > _MIN_ON_OFF_RATIO * off_level:
            hysteresis = (on_level - off_level) / _HYSTERESIS_DIVISOR
            edges = find_crossings(envelope, (off_level + on_level) / 2, hysteresis)
            if len(edges) % 2:
                edges = np.append(edges, float(len(iq)))
            if len(edges):
                return edges.copy().reshape(-1, 2)
    return np.array([[0.0, float(len(iq))]])


def is_gaussian_noise(iq: np.ndarray, active_intervals: np.ndarray) -> bool:
    """Return whether `iq` has no on/off transition, and is all zeros or has the kurtosis of Gaussian noise."""
    if active_intervals[0, 1] - active_intervals[0, 0] < len(iq):
        return False
    power = np.abs(iq[:_MAX_KURTOSIS_SAMPLES]).astype(float) ** 2
    if not power.any():
        return True
    kurtosis = np.mean(power**2) / power.mean() ** 2
    tolerance = _KURTOSIS_TOLERANCE + _KURTOSIS_SAMPLING_TOLERANCE / np.sqrt(len(power))
    return abs(kurtosis - _GAUSSIAN_KURTOSIS) < tolerance
