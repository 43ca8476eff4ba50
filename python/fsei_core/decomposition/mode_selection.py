"""Initialization of the modes' center frequencies, and selection of the modes of the signal component.

Spectra are ordered from −0.5 to 0.5 cycles per sample.
"""

import numpy as np

from ..jit import compile_kernel

# The lower bound of a float32 divisor.
MIN_MAGNITUDE = 1e-37
# The smoothing kernel is a moving average, applied twice. Its half-width is the spectrum length over this divisor.
_SMOOTHING_DIVISOR = 100
_MIN_SMOOTHING_HALF_WIDTH = 2
_MAX_PEAK_SEARCH_BINS = 512
_MAX_NOISE_ESTIMATE_BINS = 256
# A spectrum is one-sided if the ratio of its two halves' median densities is below this value.
_ONE_SIDED_DENSITY_RATIO = 1e-3
_MIN_PEAK_TO_NOISE_RATIO = 3
# A spectral lobe ends where the density falls to a multiple of the noise density or a fraction of the peak density,
# or at a local minimum after which the density rises by _LOBE_SEPARATION_RATIO.
_LOBE_EDGE_TO_NOISE_RATIO = 1.5
_LOBE_EDGE_TO_PEAK_RATIO = 0.02
_LOBE_SEPARATION_RATIO = 2.5


@compile_kernel()
def _smooth_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Return the circular convolution with a triangular kernel whose half-maximum width is about 2% of the bins."""
    bin_count = len(spectrum)
    half_width = min(max(bin_count // _SMOOTHING_DIVISOR, _MIN_SMOOTHING_HALF_WIDTH), (bin_count - 1) // 2)
    width = 2 * half_width + 1
    smoothed = spectrum.astype(np.float64)
    for _ in range(2):
        padded = np.concatenate((smoothed[bin_count - half_width :], smoothed, smoothed[: half_width + 1]))
        window_sum = padded[:width].sum()
        for n in range(bin_count):
            smoothed[n] = max(window_sum, 0.0) / width
            window_sum += padded[n + width] - padded[n]
    return smoothed.astype(np.float32)


@compile_kernel("f4[::1](f4[::1])")
def estimate_spectral_density(magnitudes: np.ndarray) -> np.ndarray:
    """Return the smoothed power spectrum, relative to the power of the strongest bin."""
    return _smooth_spectrum((magnitudes / max(magnitudes.max(), np.float32(MIN_MAGNITUDE))) ** 2)


@compile_kernel("f8[::1](f4[::1], f8, f8, i8, f8)")
def select_initial_frequencies(
    density: np.ndarray, first_frequency: float, bin_spacing: float, n_modes: int, alpha: float
) -> np.ndarray:
    """Return `n_modes` ascending center frequencies, in cycles per sample, selected greedily at the density's peaks.

    With this initialization, similar bursts converge to similar modes.
    """
    stride = 1 + len(density) // _MAX_PEAK_SEARCH_BINS
    residual_density = density[::stride].copy()
    center_frequencies = np.zeros(n_modes)
    if len(residual_density) == 0:
        return center_frequencies
    for k in range(n_modes):
        peak_index = residual_density.argmax()
        center_frequencies[k] = first_frequency + bin_spacing * stride * peak_index
        # Remove the power that this mode's filter passes.
        for n in range(len(residual_density)):
            penalty = alpha * (bin_spacing * stride * (n - peak_index)) ** 2
            residual_density[n] *= (penalty / (1 + penalty)) ** 2
    return np.sort(center_frequencies)


@compile_kernel()
def _estimate_noise_density(density: np.ndarray) -> float:
    """Return the median density. For a one-sided (analytic) signal, use only the occupied half of the spectrum."""
    bin_count = len(density)
    stride = 1 + bin_count // _MAX_NOISE_ESTIMATE_BINS
    negative_median = np.median(density[: bin_count // 2 + 1 : stride])
    positive_median = np.median(density[bin_count // 2 :: stride])
    larger_median = max(negative_median, positive_median)
    if min(negative_median, positive_median) < _ONE_SIDED_DENSITY_RATIO * larger_median:
        return larger_median
    return np.median(density[::stride])


@compile_kernel()
def _find_lobe_edge(density: np.ndarray, seed_bin: int, direction: int, edge_density: float) -> int:
    """Return the last bin of the lobe around `seed_bin` in `direction` (1 or -1), not wrapped to the spectrum."""
    bin_count = len(density)
    n = seed_bin
    minimum_bin = seed_bin
    while abs(n - seed_bin) < bin_count:
        minimum_density = density[minimum_bin % bin_count]
        if not edge_density < density[n % bin_count] < _LOBE_SEPARATION_RATIO * minimum_density:
            break
        if density[n % bin_count] < minimum_density:
            minimum_bin = n
        n += direction
    return minimum_bin


@compile_kernel("f4[::1](f4[::1], f8[::1], f8)")
def compute_signal_gain(density: np.ndarray, center_frequencies: np.ndarray, screen_db: float) -> np.ndarray:
    """Return a Wiener gain per bin, over the spectral lobes that contain a mode within `screen_db` of the peak.

    A lobe is selected as a whole, so the gain is insensitive to the number of modes in it.
    """
    bin_count = len(density)
    peak_density = density.max()
    noise_density = _estimate_noise_density(density)
    gain = np.zeros(bin_count, np.float32)
    if peak_density <= _MIN_PEAK_TO_NOISE_RATIO * noise_density:  # The signal occupies the full band, or is absent.
        gain[:] = 1 if peak_density > 0 else 0
        return gain
    edge_density = max(_LOBE_EDGE_TO_NOISE_RATIO * noise_density, _LOBE_EDGE_TO_PEAK_RATIO * peak_density)
    min_seed_density = max(peak_density * 10 ** (-screen_db / 10), _MIN_PEAK_TO_NOISE_RATIO * noise_density)
    center_bins = np.rint(center_frequencies * bin_count).astype(np.int64) + bin_count // 2
    for seed_bin in np.append(center_bins, density.argmax()) % bin_count:
        if density[seed_bin] >= min_seed_density:
            for direction in (1, -1):
                edge_bin = _find_lobe_edge(density, seed_bin, direction, edge_density)
                for n in range(seed_bin, edge_bin + direction, direction):
                    gain[n % bin_count] = 1 - noise_density / density[n % bin_count]
    # A smooth gain has a short impulse response, so a phase discontinuity affects only nearby samples.
    return _smooth_spectrum(gain)
