"""Finding a packet, decimating it, and estimating its symbol clock and carrier without decisions.

Times are in samples, and frequencies in cycles per sample.
"""

import cmath
from typing import NamedTuple

import numpy as np
from numba import types

from ...dsp.active_intervals import find_active_intervals
from ...dsp.filters import apply_decimating_filter, design_bandpass_taps, shift_frequency
from ...jit import compile_kernel
from ..packets import find_longest_packet
from ..planar import compute_phasor
from ..spectrum import find_line_between

LEADING_SYMBOL_COUNT = 8  # Symbols that are read before the packet reaches half amplitude.
_MIN_SYMBOL_COUNT = 64
_MAX_SYMBOL_COUNT = 1024
# The envelope dips at zero crossings and inner points. A longer gap, in symbols, separates two packets.
_MAX_GAP_SYMBOLS = 16
_MARGIN_SYMBOLS = 24
_MAX_UNDECIMATED_OVERSAMPLING = 16
_DECIMATED_OVERSAMPLING = 4
_SYMBOL_RATE_TOLERANCE = 0.002


class SynchronizedPacket(NamedTuple):
    """A packet near zero frequency, with its symbol times.

    iq: every `decimation`-th sample of the burst. The other fields refer to this rate.
    carrier: the frequency that was removed from `iq`.
    first_time: the center of the first symbol, which precedes the turn-on by LEADING_SYMBOL_COUNT.
    """

    iq: np.ndarray
    decimation: int
    carrier: float
    first_time: float
    symbol_rate: float
    symbol_count: int


PACKET_TYPE = types.NamedTuple(
    (types.complex64[::1], types.int64, types.float64, types.float64, types.float64, types.int64), SynchronizedPacket
)


def synchronize_packet(
    iq: np.ndarray, active_intervals: np.ndarray, center: float, symbol_rate: float
) -> SynchronizedPacket | None:
    """Return the longest packet in `iq`, near `center` and `symbol_rate`, or None if it has too few symbols."""
    if symbol_rate * _MAX_UNDECIMATED_OVERSAMPLING >= 1:
        return _synchronize_samples(iq, active_intervals, center, symbol_rate, 1)
    baseband, _, _, symbol_count = _cut_packet(iq, active_intervals, center, symbol_rate)
    if symbol_count < _MIN_SYMBOL_COUNT:
        return None
    decimation = int(1 / (symbol_rate * _DECIMATED_OVERSAMPLING))
    baseband = _decimate_to_band(baseband, symbol_rate, decimation)
    # The edges are more accurate without the noise outside the band.
    packet = _synchronize_samples(baseband, find_active_intervals(baseband), 0, symbol_rate * decimation, decimation)
    return packet and packet._replace(carrier=packet.carrier + center * decimation)


def _decimate_to_band(baseband: np.ndarray, symbol_rate: float, decimation: int) -> np.ndarray:
    """Return `baseband` limited to ±`symbol_rate`, which holds any roll-off, and decimated with zero delay."""
    taps = design_bandpass_taps(-symbol_rate, symbol_rate)
    padding = np.zeros(len(taps) // 2, np.complex64)
    return apply_decimating_filter(np.concatenate((padding, baseband, padding)), taps, decimation)


@compile_kernel("Tuple((c8[::1], i8, i8, i8))(c8[::1], f8[:, ::1], f8, f8)")
def _cut_packet(
    iq: np.ndarray, active_intervals: np.ndarray, center: float, symbol_rate: float
) -> tuple[np.ndarray, int, int, int]:
    """Return the longest packet and its margins without `center`, its start and stop there, and its symbol count."""
    start, stop = find_longest_packet(active_intervals, _MAX_GAP_SYMBOLS / symbol_rate)
    symbol_count = min(int((stop - start) * symbol_rate) + LEADING_SYMBOL_COUNT - 1, _MAX_SYMBOL_COUNT)
    stop = min(stop, start + _MAX_SYMBOL_COUNT / symbol_rate)
    margin = _MARGIN_SYMBOLS / symbol_rate
    first_index = max(int(start - margin), 0)
    baseband = shift_frequency(iq[first_index : int(stop + margin)], -center)
    return baseband, int(start) - first_index, int(stop) - first_index, symbol_count


@compile_kernel()
def _compute_power_ripple(iq: np.ndarray) -> np.ndarray:
    """Return the instantaneous power minus its mean."""
    ripple = np.empty(len(iq), np.complex64)
    mean_power = 0.0
    for n in range(len(iq)):
        mean_power += (iq[n].real ** 2 + iq[n].imag ** 2) / len(iq)
    for n in range(len(iq)):
        ripple[n] = iq[n].real ** 2 + iq[n].imag ** 2 - mean_power
    return ripple


@compile_kernel()
def _estimate_clock_and_carrier(iq: np.ndarray, symbol_rate: float) -> tuple[float, float]:
    """Return the time of a symbol's center, in symbols, and the carrier, from the cyclic autocorrelation.

    The line at `symbol_rate` is the product of the two band edges, so its phase change with lag gives their
    midpoint. Unlike the mean frequency, that does not depend on the channel's tilt.
    """
    lag = max(int(0.5 / symbol_rate), 1)
    late_iq = iq[lag:]
    zero_lag_line = np.complex64(0)
    for n in range(len(iq)):
        zero_lag_line += compute_phasor(-symbol_rate * np.int32(n)) * (iq[n] * iq[n].conjugate())
    positive_lag_line = np.complex64(0)
    negative_lag_line = np.complex64(0)
    for n in range(len(late_iq)):
        phasor = compute_phasor(-symbol_rate * np.int32(n))
        product = late_iq[n] * iq[n].conjugate()
        positive_lag_line += phasor * product
        negative_lag_line += phasor * product.conjugate()
    clock_phase = -cmath.phase(zero_lag_line) / (2 * np.pi)
    return clock_phase, cmath.phase(positive_lag_line * negative_lag_line.conjugate()) / (4 * np.pi * lag)


@compile_kernel("(c8[::1], f8[:, ::1], f8, f8, i8)")
def _synchronize_samples(
    iq: np.ndarray, active_intervals: np.ndarray, center: float, symbol_rate: float, decimation: int
) -> SynchronizedPacket | None:
    """Return `synchronize_packet`'s result for samples that need no further decimation."""
    baseband, start, stop, symbol_count = _cut_packet(iq, active_intervals, center, symbol_rate)
    if symbol_count < _MIN_SYMBOL_COUNT:
        return None
    active_iq = baseband[start:stop]
    tolerance = _SYMBOL_RATE_TOLERANCE * symbol_rate
    rate = find_line_between(_compute_power_ripple(active_iq), symbol_rate - tolerance, symbol_rate + tolerance)
    clock_phase, residual_carrier = _estimate_clock_and_carrier(active_iq, rate)
    first_time = start + (clock_phase % 1 - LEADING_SYMBOL_COUNT) / rate
    baseband = shift_frequency(baseband, -residual_carrier)
    return SynchronizedPacket(baseband, decimation, center + residual_carrier, first_time, rate, symbol_count)
