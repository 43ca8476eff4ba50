"""Conversion of a burst to the sample rate, level and format that rtl_433 expects."""

from fractions import Fraction

import numpy as np

from ..dsp.filters import shift_frequency
from ..dsp.resampling import resample_burst
from ..errors import FseiError
from ..limits import MAX_BURST_SAMPLES

DEFAULT_SAMPLE_RATE = 250_000
CU8_ZERO = 128

_MAX_SAMPLE_RATE = 3_200_000
_MAX_RESAMPLING_DENOMINATOR = 256
_MAX_RESAMPLING_RATIO = 256
_CELL_SECONDS = 64e-6
_MAX_GAP_POWER_FRACTION = 0.25
# Powers in squared cu8 steps. After silence, rtl_433 starts a pulse at a power of about 500.
_NOISE_POWER = 100.0
_MIN_SIGNAL_POWER = 1500.0
_MAX_SIGNAL_POWER = 8000.0


def choose_decoding_rate(stream_sample_rate: float) -> int:
    """Return the sample rate in Hz at which rtl_433 decodes the bursts and the channels of a stream."""
    return round(min(max(stream_sample_rate, DEFAULT_SAMPLE_RATE), _MAX_SAMPLE_RATE))


def convert_burst(iq: np.ndarray, sample_rate: float, decoding_rate: int) -> bytes:
    """Return `iq` as cu8 at `decoding_rate` (Hz), at a level that does not depend on the receiver's gain."""
    peak = np.abs(iq.view(np.float32)).max()
    if peak < np.finfo(np.float32).tiny:
        return b""
    iq = _convert_sample_rate(iq / peak, sample_rate, decoding_rate)  # Without the division, the power could underflow.
    values = iq.view(np.float32) * np.float32(_compute_gain(iq, round(_CELL_SECONDS * decoding_rate)))
    return np.clip(np.rint(values + CU8_ZERO), 0, np.iinfo(np.uint8).max).astype(np.uint8).tobytes()


def _convert_sample_rate(iq: np.ndarray, sample_rate: float, output_rate: int) -> np.ndarray:
    """Return `iq` at about `output_rate`. Before a decimation, its mean frequency is shifted to 0."""
    exact_ratio = output_rate / sample_rate
    is_in_range = 1 / _MAX_RESAMPLING_RATIO <= exact_ratio <= _MAX_RESAMPLING_RATIO
    if not is_in_range or len(iq) * exact_ratio > MAX_BURST_SAMPLES:
        raise FseiError(f"cannot resample {len(iq):,} samples from {sample_rate:g} to {output_rate:g} S/s")
    ratio = Fraction(exact_ratio).limit_denominator(_MAX_RESAMPLING_DENOMINATOR)
    if ratio == 1:
        return iq
    if ratio < 1:
        mean_frequency = float(np.angle(np.vdot(iq[:-1], iq[1:]))) / (2 * np.pi)
        iq = shift_frequency(iq, -mean_frequency)
    return resample_burst(iq, ratio)


def _compute_gain(iq: np.ndarray, cell_length: int) -> float:
    """Return the gain that puts rtl_433's initial threshold between the noise and the signal.

    A burst has too little noise before it for rtl_433 to adapt that threshold itself.
    """
    cell_length = min(cell_length, len(iq))
    cells = iq[: len(iq) - len(iq) % cell_length].view(np.float32).reshape(-1, 2 * cell_length)
    powers = np.sort(np.einsum("ij,ij->i", cells, cells)) / cell_length
    # The median by energy lies within the pulses at any duty cycle.
    energies = np.cumsum(powers, dtype=float)
    signal_power = float(powers[np.searchsorted(energies, energies[-1] / 2)])
    if signal_power == 0:
        return 1.0
    gap_cell_count = np.searchsorted(powers, _MAX_GAP_POWER_FRACTION * signal_power)
    noise_power = float(powers[gap_cell_count // 2])
    target_power = _NOISE_POWER * signal_power / noise_power if noise_power else _MAX_SIGNAL_POWER
    return float(np.sqrt(np.clip(target_power, _MIN_SIGNAL_POWER, _MAX_SIGNAL_POWER) / signal_power))
