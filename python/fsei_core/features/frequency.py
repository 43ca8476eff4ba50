"""The mean frequency of a burst, and the two tones of wide-deviation FSK. Frequencies are in cycles per sample."""

import numpy as np

from ..dsp.active_intervals import cluster_two_means, find_crossings
from ..jit import compile_kernel

_LAGS = (1, 2, 4, 8, 16, 32, 64)
_BLOCK_COUNT = 4
# The normalized autocorrelation that defines the coherence time.
_MIN_COHERENCE = 0.7
_DISCRIMINATOR_LENGTH = 8
_MAX_FSK_SAMPLES = 2**16
_MIN_TONE_FRACTION = 0.15
# Of a Gaussian distribution, this fraction lies near the two means that it is split into.
_GAUSSIAN_NEAR_FRACTION = 0.55


@compile_kernel()
def _sum_lag_products(iq: np.ndarray, intervals: np.ndarray, lag: int) -> tuple[np.ndarray, int]:
    """Return the sum of x[n + lag]·x*[n] inside `intervals` for each block of the burst, and the term count."""
    sums = np.zeros(_BLOCK_COUNT, np.complex128)
    term_count = 0
    floats = iq.view(np.float32)
    burst_start = int(intervals[0, 0])
    block_length = int(intervals[-1, 1] - intervals[0, 0]) // _BLOCK_COUNT + 1
    for index in range(len(intervals)):
        start = int(intervals[index, 0])
        stop = int(intervals[index, 1]) - lag
        while start < stop:
            block = min((start - burst_start) // block_length, _BLOCK_COUNT - 1)
            end = stop if block == _BLOCK_COUNT - 1 else min(stop, burst_start + (block + 1) * block_length)
            early = floats[2 * start : 2 * end]
            late = floats[2 * (start + lag) :]
            real = np.float32(0)
            imag = np.float32(0)
            for n in range(end - start):
                real += late[2 * n] * early[2 * n] + late[2 * n + 1] * early[2 * n + 1]
                imag += late[2 * n + 1] * early[2 * n] - late[2 * n] * early[2 * n + 1]
            sums[block] += complex(real, imag)
            term_count += end - start
            start = end
    return sums, term_count


@compile_kernel("UniTuple(f8, 4)(c8[::1], f8[:, ::1])")
def estimate_mean_frequency(iq: np.ndarray, intervals: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean frequency, its standard error, its change between the halves, and the coherence time.

    Longer lags, which noise does not bias, refine the estimate while the signal stays coherent. The coherence time
    is in samples, and NaN if `intervals` are too short to measure it.
    """
    frequency = 0.0
    standard_error = 0.5
    drift = 0.0
    signal_power = 1.0
    previous_coherence = 1.0
    for lag in _LAGS:
        sums, term_count = _sum_lag_products(iq, intervals, lag)
        total = sums.sum()
        if term_count < 3 * lag or total == 0:
            return frequency, standard_error, drift, np.nan
        if lag == 1:
            signal_power = abs(total) / term_count
        coherence = abs(total) / term_count / signal_power
        if coherence < _MIN_COHERENCE:
            coherence_time = lag * 0.5 ** ((_MIN_COHERENCE - coherence) / (previous_coherence - coherence))
            return frequency, standard_error, drift, coherence_time
        previous_coherence = coherence
        phase_scale = 2 * np.pi * lag
        frequency += np.angle(total * np.exp(-1j * phase_scale * frequency)) / phase_scale
        weighted_residuals = np.abs(sums) * np.angle(sums * np.conj(total)) / phase_scale
        standard_error = np.sqrt(np.sum(weighted_residuals**2) * _BLOCK_COUNT / (_BLOCK_COUNT - 1)) / np.abs(sums).sum()
        drift = np.angle(sums[_BLOCK_COUNT // 2 :].sum() * np.conj(sums[: _BLOCK_COUNT // 2].sum())) / phase_scale
    return frequency, standard_error, drift, float(_LAGS[-1])


@compile_kernel()
def _smooth_phase_increments(iq: np.ndarray, center: float, count: int) -> np.ndarray:
    """Return moving sums of x[n + 1]·x*[n] relative to `center`, as a real and an imaginary row, which vectorize."""
    increments = np.empty((2, count + _DISCRIMINATOR_LENGTH), np.float32)
    derotation = np.complex64(np.exp(-2j * np.pi * center))
    next_samples = iq[1:]
    for n in range(increments.shape[1]):
        increment = next_samples[n] * np.conj(iq[n]) * derotation
        increments[0, n] = increment.real
        increments[1, n] = increment.imag
    sums = np.zeros((2, count), np.float32)
    for row, delay in np.ndindex(2, _DISCRIMINATOR_LENGTH):
        total = sums[row]
        delayed = increments[row, delay:]
        for n in range(count):
            total[n] += delayed[n]
    return sums


@compile_kernel("Tuple((f8, f8, f8, f8, f8[::1]))(c8[::1], f8)")
def estimate_fsk_tones(iq: np.ndarray, center: float) -> tuple[float, float, float, float, np.ndarray]:
    """Return the lower and upper tone, their standard error, their separation (0 to 1) and the transition times."""
    count = min(len(iq), _MAX_FSK_SAMPLES) - _DISCRIMINATOR_LENGTH - 1
    if count < 4 * _DISCRIMINATOR_LENGTH:
        return center, center, 0.5, 0.0, np.empty(0)
    increments = _smooth_phase_increments(iq, center, count)
    real = increments[0]
    imag = increments[1]
    # The sine of the phase increment orders the tones as the angle does, and is faster.
    sine = imag / np.sqrt(real * real + imag * imag + np.float32(1e-20))
    low, high, high_fraction = cluster_two_means(sine, sine.mean())
    if not _MIN_TONE_FRACTION < high_fraction < 1 - _MIN_TONE_FRACTION:
        return center, center, 0.5, 0.0, np.empty(0)
    tone_sums = np.zeros(2, np.complex128)
    near_count = 0
    tolerance = (high - low) / 4
    for n in range(count):
        if abs(sine[n] - low) < tolerance:
            tone_sums[0] += complex(real[n], imag[n])
            near_count += 1
        elif abs(sine[n] - high) < tolerance:
            tone_sums[1] += complex(real[n], imag[n])
            near_count += 1
    separation = max(near_count / count - _GAUSSIAN_NEAR_FRACTION, 0) / (1 - _GAUSSIAN_NEAR_FRACTION)
    standard_error = tolerance / np.sqrt(count / _DISCRIMINATOR_LENGTH) / np.pi
    tones = center + np.angle(tone_sums) / (2 * np.pi)
    return tones[0], tones[1], standard_error, separation, find_crossings(sine, (low + high) / 2, tolerance)
