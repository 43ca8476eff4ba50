"""Noise floor estimation.

Samples are grouped into cells, cells into frames, and frames into epochs. Each epoch's lowest-power noise frames
give a noise estimate. In dense traffic, where every frame holds pulses, the gaps between the pulses give it.
"""

import numpy as np

from ..jit import compile_kernel

# Indices into a noise floor, which is a complex array so that the kernels can return it.
NOISE_POWER = 0  # NaN until there is an estimate.
DC_OFFSET = 1
LAG1_AUTOCORRELATION = 2
CANDIDATE_DC_OFFSET = 3
CANDIDATE_EPOCH_COUNT = 4
UNKNOWN_NOISE_FLOOR = np.array([np.nan, 0, 0, 0, 0], np.complex128)

_MIN_CELLS_PER_FRAME = 4
_MIN_FRAME_LENGTH = 128
# Gaussian noise has a kurtosis of 2; carriers, FSK and PSK stay below this value down to an SNR of 3 dB.
_MAX_SIGNAL_KURTOSIS = 1.6
# A frame whose variance is at most this fraction of its DC power is constant to within rounding error.
_MAX_CONSTANT_FRAME_VARIANCE = 1e-5
_MAX_AUTOCORRELATION_FRAMES = 12
_MAX_DC_FRAMES = 128
_GAP_WINDOW_LENGTH = 16
# White noise is below this fraction of its mean power in about one window in 10¹³.
_MAX_GAP_POWER_FRACTION = 1 / 16
_MIN_GAP_WINDOW_COUNT = 2
_MAX_GAP_POWER_TO_MEDIAN_RATIO = 3
# Narrowband noise fades as deeply as a gap does, but it remains correlated.
_MAX_GAP_AUTOCORRELATION = 0.5
# Coefficients of an approximate upper bound on the gamma distribution's 1 - 1e-9 quantile.
_TAIL_EXPONENT = 20
_TAIL_DEVIATION_WEIGHT = 0.8


@compile_kernel("i8(i8)")
def get_cells_per_frame(cell_length: int) -> int:
    return max(_MIN_FRAME_LENGTH // cell_length, _MIN_CELLS_PER_FRAME)


@compile_kernel()
def compute_false_alarm_ratio(cell_length: int, autocorrelation: complex) -> float:
    """Return the ratio of cell power to noise power that noise exceeds in about one cell in 10⁹.

    A higher lag-1 `autocorrelation` means fewer independent samples per cell, and therefore a higher ratio.
    """
    independent_sample_count = max(cell_length * np.sqrt(6 * max(1 - abs(autocorrelation), 0)) / np.pi, 1)
    excess = _TAIL_EXPONENT / independent_sample_count
    return 1 + excess + _TAIL_DEVIATION_WEIGHT * np.sqrt(2 * excess)


@compile_kernel()
def _classify_frame(iq: np.ndarray, mean: complex, variance: float) -> tuple[bool, complex]:
    """Return whether the frame's kurtosis is consistent with noise, and its lag-1 autocorrelation."""
    if variance <= _MAX_CONSTANT_FRAME_VARIANCE * abs(mean) ** 2:
        return True, 0j
    scale = np.float32(variance**-0.5)
    interleaved = iq.view(np.float32)
    mean_i = np.float32(mean.real)
    mean_q = np.float32(mean.imag)
    fourth_power_sum = np.float32(0)
    lag_sum_i = np.float32(0)
    lag_sum_q = np.float32(0)
    pair_count = len(iq) - 1
    for n in range(pair_count):
        i = (interleaved[2 * n] - mean_i) * scale
        q = (interleaved[2 * n + 1] - mean_q) * scale
        next_i = (interleaved[2 * n + 2] - mean_i) * scale
        next_q = (interleaved[2 * n + 3] - mean_q) * scale
        fourth_power_sum += (i * i + q * q) ** 2
        lag_sum_i += next_i * i + next_q * q
        lag_sum_q += next_q * i - next_i * q
    is_noise = float(fourth_power_sum) > _MAX_SIGNAL_KURTOSIS * pair_count
    return is_noise, complex(lag_sum_i, lag_sum_q) / pair_count


@compile_kernel()
def _compute_cell_moments(iq: np.ndarray) -> tuple[complex, float]:
    """Return the mean and the variance of one cell's samples."""
    interleaved = iq.view(np.float32)
    sum_i = np.float32(0)
    sum_q = np.float32(0)
    sum_of_squares = np.float32(0)
    for n in range(len(iq)):
        # Subtracting the first sample prevents precision loss with a large DC offset.
        i = interleaved[2 * n] - interleaved[0]
        q = interleaved[2 * n + 1] - interleaved[1]
        sum_i += i
        sum_q += q
        sum_of_squares = sum_of_squares + i * i + q * q
    mean_i = sum_i / len(iq)
    mean_q = sum_q / len(iq)
    variance = float(sum_of_squares / len(iq) - mean_i**2 - mean_q**2)
    return complex(mean_i + interleaved[0], mean_q + interleaved[1]), max(variance, 0.0)


@compile_kernel()
def _compute_frame_moments(
    cell_means: np.ndarray, cell_variances: np.ndarray, frame_count: int, cells_per_frame: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each frame, pooled from those of its cells."""
    means = np.zeros(frame_count, np.complex128)
    variances = np.zeros(frame_count)
    for frame in range(frame_count):
        power = 0.0
        for cell in range(frame * cells_per_frame, (frame + 1) * cells_per_frame):
            means[frame] += cell_means[cell] / cells_per_frame
            power += (cell_variances[cell] + cell_means[cell].real ** 2 + cell_means[cell].imag ** 2) / cells_per_frame
        variances[frame] = max(power - means[frame].real ** 2 - means[frame].imag ** 2, 0.0)
    return means, variances


@compile_kernel()
def _smooth_frame_powers(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the AC power of each frame together with its two neighbors; infinity for the first and last frame."""
    powers = np.full(len(variances), np.inf)
    for frame in range(1, len(variances) - 1):
        mean_variance = (variances[frame - 1] + variances[frame] + variances[frame + 1]) / 3
        dc_change = means[frame - 1] - means[frame + 1]
        powers[frame] = mean_variance + (dc_change.real**2 + dc_change.imag**2) / 4
    return powers


@compile_kernel()
def _measure_windows(iq: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each window. A constant window, a dropout, has infinite variance."""
    means = np.empty(len(iq) // length, np.complex128)
    variances = np.empty(len(means))
    for window in range(len(means)):
        mean, variance = _compute_cell_moments(iq[window * length : (window + 1) * length])
        means[window] = mean
        variances[window] = variance if variance > 0 else np.inf
    return means, variances


@compile_kernel()
def _estimate_gap_noise(iq: np.ndarray, max_power: float) -> np.ndarray:
    """Return the noise floor of the windows below `max_power`. Its power is infinite unless they are white noise."""
    means, variances = _measure_windows(iq, _GAP_WINDOW_LENGTH)
    gap_variances = variances[variances < max_power]
    if len(gap_variances) >= _MIN_GAP_WINDOW_COUNT:
        windows = np.flatnonzero(variances <= _MAX_GAP_POWER_TO_MEDIAN_RATIO * np.median(gap_variances))
        dc_windows = windows[:: 1 + len(windows) // _MAX_DC_FRAMES]
        dc_offset = complex(np.median(means[dc_windows].real), np.median(means[dc_windows].imag))
        autocorrelation = 0j
        for window in dc_windows:
            window_iq = iq[window * _GAP_WINDOW_LENGTH : (window + 1) * _GAP_WINDOW_LENGTH]
            autocorrelation += _classify_frame(window_iq, means[window], variances[window])[1] / len(dc_windows)
        if abs(autocorrelation) < _MAX_GAP_AUTOCORRELATION:
            return np.array([variances[windows].mean(), dc_offset, autocorrelation, dc_offset, 0j])
    return np.array([np.inf, 0, 0, 0, 0], np.complex128)


@compile_kernel()
def _estimate_epoch_noise(
    iq: np.ndarray, cell_length: int, cell_means: np.ndarray, cell_variances: np.ndarray
) -> np.ndarray:
    """Return the noise floor of one epoch. Its power is infinite if the epoch has no noise frames."""
    cells_per_frame = get_cells_per_frame(cell_length)
    frame_length = cell_length * cells_per_frame
    means, variances = _compute_frame_moments(cell_means, cell_variances, len(iq) // frame_length, cells_per_frame)
    powers = _smooth_frame_powers(means, variances)

    def classify_frame_at(frame: int) -> tuple[bool, complex]:
        return _classify_frame(iq[frame * frame_length : (frame + 1) * frame_length], means[frame], variances[frame])

    # The lowest-power frame is usually noise, so the other frames are sorted only if it is not.
    attempt_count = 2 if len(powers) > 2 else 0
    for attempt in range(attempt_count):
        candidate_frames = np.array([powers.argmin()]) if attempt == 0 else np.argsort(powers)[1:-2]
        for candidate in candidate_frames:
            is_noise, autocorrelation = classify_frame_at(candidate)
            # A frame that contains a signal edge can be misclassified as noise, but not with both its neighbors.
            if not (is_noise and classify_frame_at(candidate - 1)[0] and classify_frame_at(candidate + 1)[0]):
                continue
            # Short pulses pass the kurtosis test too, but there are gaps between them.
            max_gap_power = _MAX_GAP_POWER_FRACTION * powers[candidate]
            candidate_iq = iq[(candidate - 1) * frame_length : (candidate + 2) * frame_length]
            # A gap of one window's length holds a half window at any alignment.
            _, window_variances = _measure_windows(candidate_iq, _GAP_WINDOW_LENGTH // 2)
            if window_variances.min() < max_gap_power:
                gap_floor = _estimate_gap_noise(iq, max_gap_power)
                if gap_floor[NOISE_POWER].real < np.inf:
                    return gap_floor
            max_ratio = compute_false_alarm_ratio(frame_length // _MIN_CELLS_PER_FRAME, autocorrelation)
            max_power = powers[candidate] * max_ratio
            noise_frames = np.flatnonzero((powers >= powers[candidate]) & (powers <= max_power))
            autocorrelation_frames = noise_frames[:: 1 + len(noise_frames) // _MAX_AUTOCORRELATION_FRAMES]
            mean_autocorrelation = 0j
            for frame in autocorrelation_frames:
                mean_autocorrelation += classify_frame_at(frame)[1] / len(autocorrelation_frames)
            dc_frames = noise_frames[:: 1 + len(noise_frames) // _MAX_DC_FRAMES]
            dc_offset = complex(np.median(means[dc_frames].real), np.median(means[dc_frames].imag))
            return np.array([variances[noise_frames].mean(), dc_offset, mean_autocorrelation, dc_offset, 0j])
    return np.array([np.inf, 0, 0, 0, 0], np.complex128)


@compile_kernel("Tuple((c16[::1], f8[::1], c16[:, ::1]))(c8[::1], i8, i8)")
def estimate_epoch_noise_floors(
    iq: np.ndarray, cell_length: int, epoch_length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's mean, each cell's variance, and each epoch's own noise floor. Lengths are in samples."""
    cell_count = (len(iq) + cell_length - 1) // cell_length
    epoch_count = (len(iq) + epoch_length - 1) // epoch_length
    means = np.empty(cell_count, np.complex128)
    variances = np.empty(cell_count)
    floors = np.empty((epoch_count, len(UNKNOWN_NOISE_FLOOR)), np.complex128)
    for epoch in range(epoch_count):
        start_cell = epoch * epoch_length // cell_length
        stop_cell = min((epoch + 1) * epoch_length // cell_length, cell_count)
        for cell in range(start_cell, stop_cell):
            means[cell], variances[cell] = _compute_cell_moments(iq[cell * cell_length : (cell + 1) * cell_length])
        epoch_iq = iq[epoch * epoch_length : (epoch + 1) * epoch_length]
        floors[epoch] = _estimate_epoch_noise(
            epoch_iq, cell_length, means[start_cell:stop_cell], variances[start_cell:stop_cell]
        )
    return means, variances, floors
