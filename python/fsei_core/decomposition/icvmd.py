"""Integrated complex variational mode decomposition (ICVMD-SAT, Eq. 9 to 15)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from ..burst import has_valid_samples
from ..errors import FseiError
from ..jit import compile_kernel
from ..limits import MAX_MAGNITUDE
from .admm import check_signals, run_admm
from .config import IcvmdConfig
from .mode_selection import MIN_MAGNITUDE, compute_signal_gain, estimate_spectral_density, select_initial_frequencies

# Row indices of the components, in the order of `IcvmdConfig.part_names`.
_SIGNAL_ROW = 0
_FEATURE_ROW = 1
_FIRST_SPECIAL_ROW = 2
_RESIDUAL_ROW = -1


@dataclass(frozen=True)
class Decomposition:
    """The result of ICVMD. `dc + signal + feature + special.sum(-2) + residual` equals the input.

    Modes are sorted by `center_freqs`, in cycles per sample. A batch adds a leading axis to each array.
    The inverse FFTs are computed on first access.
    """

    center_freqs: np.ndarray
    dc: np.ndarray
    _spectrum: np.ndarray
    _mode_gains: np.ndarray
    _component_gains: np.ndarray

    @cached_property
    def modes(self) -> np.ndarray:
        """The time-domain modes, one per row."""
        return self._apply_gains(self._mode_gains)

    @cached_property
    def parts(self) -> np.ndarray:
        """The time-domain signal, feature, special and residual components, one per row."""
        return self._apply_gains(self._component_gains)

    @property
    def signal(self) -> np.ndarray:
        """The denoised signal: the spectral lobes that contain a strong mode."""
        return self.parts[..., _SIGNAL_ROW, :]

    @property
    def feature(self) -> np.ndarray:
        """The content of the modes outside the signal component."""
        return self.parts[..., _FEATURE_ROW, :]

    @property
    def special(self) -> np.ndarray:
        """The content of each of `special_bands`, one per row."""
        return self.parts[..., _FIRST_SPECIAL_ROW:_RESIDUAL_ROW, :]

    @property
    def residual(self) -> np.ndarray:
        """The input minus all other components."""
        return self.parts[..., _RESIDUAL_ROW, :]

    def _apply_gains(self, gains: np.ndarray) -> np.ndarray:
        """Return the input filtered by each row of the frequency responses `gains`."""
        return scipy.fft.ifft(gains * self._spectrum[..., None, :], overwrite_x=True)


def icvmd(iq: ArrayLike, n_modes: Any = 5, alpha: Any = 2000.0, **options: Any) -> Decomposition:
    """Decompose the complex signal `iq`, or each row of a batch.

    `n_modes` and `alpha` are each one value, or a pair for the negative and the positive frequencies.
    `options` are the other fields of `IcvmdConfig`.
    """
    signals = np.asarray(iq)
    config = IcvmdConfig(expand_to_both_sides(n_modes), expand_to_both_sides(alpha), **options)
    return decompose_signal(signals, config)


def expand_to_both_sides(value: Any) -> Any:
    """Return `value` as a tuple for the negative and the positive frequencies; a scalar applies to both."""
    return tuple(value) if np.ndim(value) else (value, value)


def decompose_signal(iq: np.ndarray, config: IcvmdConfig) -> Decomposition:
    """Return the ICVMD of the complex signal `iq`, or of each row of a batch."""
    mode_count = sum(config.n_modes)
    check_signals(iq, mode_count)
    length = iq.shape[-1]
    signals = iq.astype(np.complex64, order="C")
    if not has_valid_samples(signals.reshape(-1)):
        raise FseiError(f"iq contains NaN or infinite samples, or values beyond ±{MAX_MAGNITUDE:g}")
    spectra = scipy.fft.fft(signals.reshape(-1, length), overwrite_x=True)
    if config.plain:
        dc = np.zeros_like(spectra[:, :1])
    else:
        dc = spectra[:, :1] * np.float32(1 / length)
        spectra[:, 0] = 0
    center_frequencies = np.empty((len(spectra), mode_count))
    mode_gains = np.zeros((len(spectra), mode_count, length), np.float32)
    component_gains = np.zeros((len(spectra), len(config.part_names), length), np.float32)
    special_bands = np.array(config.special_bands, float).reshape(-1, 2)
    n_modes = np.array(config.n_modes)
    alpha = np.array(config.alpha, float)
    for row, spectrum in enumerate(spectra):
        _compute_gains(
            spectrum,
            center_frequencies[row],
            mode_gains[row],
            component_gains[row],
            special_bands,
            n_modes,
            alpha,
            config.tau,
            config.tol,
            config.max_iter,
            config.screen_db,
            config.plain,
        )
    if iq.ndim == 1:
        return Decomposition(center_frequencies[0], dc[0], spectra[0], mode_gains[0], component_gains[0])
    return Decomposition(center_frequencies, dc, spectra, mode_gains, component_gains)


@compile_kernel()
def _roll_array(values: np.ndarray, shift: int) -> np.ndarray:
    """Return `np.roll(values, shift)`. Numba's implementation is slower: it computes a modulo per element."""
    return np.concatenate((values[len(values) - shift :], values[: len(values) - shift]))


@compile_kernel()
def _compute_magnitudes(spectrum: np.ndarray) -> np.ndarray:
    """Return each bin's magnitude as float32. The squares use float64, which cannot overflow."""
    magnitudes = np.empty(len(spectrum), np.float32)
    interleaved = spectrum.view(np.float32)
    for n in range(len(spectrum)):
        magnitudes[n] = np.sqrt(np.float64(interleaved[2 * n]) ** 2 + np.float64(interleaved[2 * n + 1]) ** 2)
    return magnitudes


@compile_kernel()
def _assign_special_bands(component_gains: np.ndarray, special_bands: np.ndarray) -> None:
    """Assign the bins of each special band exclusively to that band's row of `component_gains`."""
    bin_count = component_gains.shape[1]
    for band_index in range(len(special_bands)):
        first_bin = max(int(np.ceil(special_bands[band_index, 0] * bin_count)), -(bin_count // 2))
        last_bin = int(np.floor(special_bands[band_index, 1] * bin_count))
        for n in range(first_bin, last_bin + 1):
            component_gains[:, n % bin_count] = 0
            component_gains[_FIRST_SPECIAL_ROW + band_index, n % bin_count] = 1


@compile_kernel("void(c8[::1], f8[::1], f4[:, ::1], f4[:, ::1], f8[:, ::1], i8[::1], f8[::1], f8, f8, i8, f8, b1)")
def _compute_gains(
    spectrum: np.ndarray,
    center_frequencies: np.ndarray,
    mode_gains: np.ndarray,
    component_gains: np.ndarray,
    special_bands: np.ndarray,
    n_modes: np.ndarray,
    alpha: np.ndarray,
    tau: float,
    tol: float,
    max_iter: int,
    screen_db: float,
    use_cvmd: bool,
) -> None:
    """Run VMD on each side of `spectrum`, and write `center_frequencies`, `mode_gains` and `component_gains`.

    The gains are real frequency responses in FFT bin order, and must be zero on entry.
    """
    bin_count = len(spectrum)
    dc_bin = bin_count // 2
    bin_spacing = 1 / bin_count
    magnitudes = _roll_array(_compute_magnitudes(spectrum), dc_bin)  # In ascending order of frequency.
    density = estimate_spectral_density(magnitudes)
    total_mode_gain = np.zeros(bin_count, np.float32)
    row = 0
    for side, (start, stop) in enumerate(((0, dc_bin), (dc_bin, bin_count))):
        mode_count = n_modes[side]
        first_frequency = (start - dc_bin) / bin_count
        side_magnitudes = magnitudes[start:stop]
        if use_cvmd:
            sign = -1 if side == 0 else 1
            side_centers = np.arange(mode_count) / (2 * mode_count) * sign
        else:
            side_centers = select_initial_frequencies(
                density[start:stop], first_frequency, bin_spacing, mode_count, alpha[side]
            )
        mode_spectra = np.empty((mode_count, len(side_magnitudes)), np.float32)
        run_admm(
            side_magnitudes, first_frequency, bin_spacing, mode_spectra, side_centers, alpha[side], tau, tol, max_iter
        )
        inverse_magnitudes = np.float32(1) / np.maximum(side_magnitudes, np.float32(MIN_MAGNITUDE))
        first_fft_bin = (start - dc_bin) % bin_count
        side_total_gain = total_mode_gain[first_fft_bin:]
        for k in np.argsort(side_centers):
            center_frequencies[row] = side_centers[k]
            mode_gain = mode_gains[row, first_fft_bin:]
            mode_spectrum = mode_spectra[k]
            for n in range(len(side_magnitudes)):
                mode_gain[n] = mode_spectrum[n] * inverse_magnitudes[n]
                side_total_gain[n] += mode_gain[n]
            row += 1

    if use_cvmd:
        selection_gain = total_mode_gain
    else:
        selection_gain = _roll_array(compute_signal_gain(density, center_frequencies, screen_db), bin_count - dc_bin)
    signal_gain = component_gains[_SIGNAL_ROW]
    feature_gain = component_gains[_FEATURE_ROW]
    residual_gain = component_gains[_RESIDUAL_ROW]
    for n in range(bin_count):
        signal_gain[n] = selection_gain[n]
        feature_gain[n] = np.float32(0) if use_cvmd else total_mode_gain[n] * (np.float32(1) - selection_gain[n])
        residual_gain[n] = np.float32(1) - signal_gain[n] - feature_gain[n]
    _assign_special_bands(component_gains, special_bands)
