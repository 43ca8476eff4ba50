"""Variational mode decomposition of real signals."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from ..errors import FseiError
from .admm import check_admm_parameters, check_signals, run_admm


@dataclass(frozen=True)
class VmdResult:
    """`modes` is K × N, and `center_freqs` is in cycles per sample. A batch adds a leading axis to each field."""

    modes: np.ndarray
    center_freqs: np.ndarray
    iterations: np.ndarray


def vmd(
    x: ArrayLike, n_modes: int, alpha: float, tau: float = 0.0, tol: float = 1e-7, max_iter: int = 500
) -> VmdResult:
    """Decompose the real signal `x`, or each row of a batch, into `n_modes` band-limited modes.

    Each mode's filter is 1 / (1 + alpha (f − f_k)²), as in vmdpy. `tau` is the dual ascent step size; 0 disables the
    reconstruction constraint, so that the modes can exclude noise. Iteration stops when the modes' relative change
    is below `tol`, or after `max_iter` iterations.
    """
    check_admm_parameters(n_modes, alpha, tau, tol, max_iter)
    x = np.asarray(x)
    check_signals(x, n_modes)
    if x.dtype.kind == "c":
        raise FseiError(f"x must be real, not {x.dtype}; use icvmd for complex signals")
    length = x.shape[-1]
    # The spectrum of the mirror-extended signal is its discrete cosine transform.
    spectra = scipy.fft.dct(x.astype(np.float32).reshape(-1, length), overwrite_x=True)
    if not np.isfinite(spectra).all():
        raise FseiError("x contains NaN or infinite samples, or its spectrum overflows float32")
    bin_spacing = 0.5 / length
    mode_spectra = np.empty((len(spectra), n_modes, length), np.float32)
    center_frequencies = np.empty((len(spectra), n_modes))
    center_frequencies[:] = np.arange(n_modes) / (2 * n_modes)
    iteration_counts = [
        run_admm(spectrum, 0, bin_spacing, mode_spectra[row], center_frequencies[row], alpha, tau, tol, max_iter)
        for row, spectrum in enumerate(spectra)
    ]
    modes = scipy.fft.idct(mode_spectra, overwrite_x=True)
    if x.ndim == 1:
        return VmdResult(modes[0], center_frequencies[0], np.array(iteration_counts[0]))
    return VmdResult(modes, center_frequencies, np.array(iteration_counts))
