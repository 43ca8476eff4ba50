"""The ADMM iteration of VMD (ICVMD-SAT, Algorithm 1), on a real spectrum.

Every update multiplies by a real filter, so the phase of a spectrum is unchanged and can be omitted.
"""

import numpy as np

from ..errors import FseiError, require_integer, require_number
from ..jit import compile_kernel

MAX_MODES = 64
_MAX_OUTPUT_SAMPLES = 2**30
# All modes are updated on one tile of bins before the next, so that the tile stays in the CPU cache.
_TILE_LENGTH = 2048
# Spectra are scaled to this peak magnitude, at which float32 neither overflows nor underflows.
_NORMALIZED_PEAK = 1e6


def check_admm_parameters(n_modes: int, alpha: float, tau: float, tol: float, max_iter: int) -> None:
    """Raise FseiError if a parameter has the wrong type or is out of range."""
    require_integer("n_modes", n_modes, 1, MAX_MODES)
    require_number("alpha", alpha, 1e-6, 1e12)
    require_number("tau", tau, 0, 2)
    require_number("tol", tol, 0, 1e6)
    require_integer("max_iter", max_iter, 1, 100_000)


def check_signals(signals: np.ndarray, n_modes: int) -> None:
    """Raise FseiError unless `signals` is a nonempty numeric signal or batch whose modes are within the size limit."""
    if signals.ndim not in (1, 2) or signals.size == 0 or signals.dtype.kind not in "iufc":
        raise FseiError(f"expected one signal or a batch of signals, not {signals.dtype} of shape {signals.shape}")
    if signals.size * n_modes > _MAX_OUTPUT_SAMPLES:
        raise FseiError(
            f"{n_modes} modes of {signals.size:,} samples exceed the limit of {_MAX_OUTPUT_SAMPLES:,} output samples; "
            "reduce n_modes or the input size"
        )


@compile_kernel()
def _update_mode(
    mode: np.ndarray, residual: np.ndarray, frequencies: np.ndarray, center_frequency: float, alpha: float
) -> tuple:
    """Apply Eq. 7 to one tile of `mode` and `residual`, in place.

    Return the mode's energy, its first moment about `center_frequency` (for Eq. 8), and the energy of the update.
    """
    energy = np.float32(0)
    moment = np.float32(0)
    update_energy = np.float32(0)
    for n in range(len(mode)):
        frequency_offset = frequencies[n] - center_frequency
        updated = (residual[n] + mode[n]) / (np.float32(1) + alpha * frequency_offset * frequency_offset)
        difference = updated - mode[n]
        mode[n] = updated
        residual[n] -= difference
        energy += updated * updated
        moment += updated * updated * frequency_offset
        update_energy += difference * difference
    return energy, moment, update_energy


@compile_kernel("i8(f4[::1], f8, f8, f4[:, ::1], f8[::1], f8, f8, f8, i8)")
def run_admm(
    spectrum: np.ndarray,
    first_frequency: float,
    bin_spacing: float,
    modes: np.ndarray,
    center_frequencies: np.ndarray,
    alpha: float,
    tau: float,
    tol: float,
    max_iter: int,
) -> int:
    """Write the mode spectra to `modes`, update `center_frequencies` in place, and return the iteration count.

    Bin n is at `first_frequency + n * bin_spacing`, in cycles per sample.
    """
    modes.fill(0)
    peak = np.float32(0)
    for value in spectrum:
        peak = max(peak, abs(value))
    if peak == 0:
        return 0
    # The residual includes half the Lagrange multiplier.
    residual = spectrum / peak * np.float32(_NORMALIZED_PEAK)
    half_multiplier = np.zeros(len(spectrum) if tau else 0, np.float32)
    frequencies = (first_frequency + bin_spacing * np.arange(len(spectrum))).astype(np.float32)
    energies = np.zeros(len(modes))
    moments = np.zeros(len(modes))
    update_energies = np.zeros(len(modes))
    previous_energies = np.zeros(len(modes))
    iteration_count = 0
    while iteration_count < max_iter:
        iteration_count += 1
        energies[:] = 0
        moments[:] = 0
        update_energies[:] = 0
        for start in range(0, len(spectrum), _TILE_LENGTH):
            tile = slice(start, start + _TILE_LENGTH)
            tile_residual = residual[tile]
            tile_frequencies = frequencies[tile]
            for k in range(len(modes)):
                center_frequency = np.float32(center_frequencies[k])
                energy, moment, update_energy = _update_mode(
                    modes[k, tile], tile_residual, tile_frequencies, center_frequency, np.float32(alpha)
                )
                energies[k] += energy
                moments[k] += moment
                update_energies[k] += update_energy
        for n in range(len(half_multiplier)):
            ascent_step = np.float32(tau / 2) * (residual[n] - half_multiplier[n])
            half_multiplier[n] += ascent_step
            residual[n] += ascent_step
        relative_change = 0.0
        for k in range(len(modes)):
            if energies[k] > 0:
                center_frequencies[k] += moments[k] / energies[k]
                relative_change += update_energies[k] / previous_energies[k] if previous_energies[k] > 0 else np.inf
            previous_energies[k] = energies[k]
        if relative_change < tol:
            break
    flattened_modes = modes.reshape(-1)
    scale = peak / np.float32(_NORMALIZED_PEAK)
    for n in range(len(flattened_modes)):
        flattened_modes[n] *= scale
    return iteration_count
