"""A decision-directed fit of the equalizer, the carrier, the symbol clock and the transmitter's impairments.

One least-squares fit explains each equalized symbol by its decision, the decision's conjugate (I/Q imbalance), a
constant (carrier leakage) and a cubic term (the amplifier). The equalizer removes the channel from all of them.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from ...dsp.filters import shift_frequency
from ...jit import compile_kernel
from ..impairments import Coefficient
from ..least_squares import compute_gram_matrix, compute_parameter_variance, factor_cholesky, solve_normal_equations
from ..planar import compute_phasor
from ..spectrum import compute_periodogram, find_strongest_line
from .constellations import (
    CONSTELLATIONS,
    Constellation,
    compute_quality,
    decide_symbols,
    estimate_gain,
    find_inliers,
    has_random_symbols,
)
from .pulse import apply_matched_filter, compute_cubic_term
from .synchronization import LEADING_SYMBOL_COUNT, PACKET_TYPE, SynchronizedPacket

MIN_DEMODULATION_QUALITY = 0.6

_FIRST_FITTED_SYMBOL = LEADING_SYMBOL_COUNT + 10  # The turn-on is not fitted.
_EQUALIZER_HALF_LENGTH = 5  # Taps, half a symbol apart.
_TAP_COUNT = 2 * _EQUALIZER_HALF_LENGTH + 1
# The complex parameters are these six, then the taps.
_IMAGE, _LEAKAGE, _CUBIC, _DC_OFFSET, _CARRIER, _CLOCK, _FIRST_TAP = range(7)
_PARAMETER_COUNT = _FIRST_TAP + _TAP_COUNT
_RIDGE_PENALTY = 1e-6  # Per symbol.
_MAX_CLOCK_CORRECTION = 0.002  # Relative, per iteration.
# One entry per iteration: the fit ends if the quality before that iteration is lower.
_MIN_QUALITIES = (0.0, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
_CONVERGED_QUALITY = 0.9
_MAX_DC_FREQUENCY = 0.75  # Cycles per symbol. The matched filter removes a DC offset further from the carrier.

_MIN_POWER = 1e-9  # Of the symbols, in a burst of unit power.
# E|x|⁴ / (E|x|²)² is 1 for PSK, under 1.4 for QAM, 2 for Gaussian noise and 1 / duty cycle for OOK.
_MAX_KURTOSIS = 1.7
# A larger coefficient describes another waveform: OOK is BPSK with a leakage of 1.
_MAX_IMPAIRMENT = 0.6
# Squared MSK has a line at half its bit rate on each side of zero, and each holds a quarter of the power.
_MIN_MSK_LINE_FREQUENCY = 0.3  # Cycles per symbol.
_MIN_MSK_LINE_FRACTION = 0.05  # Multipath attenuates one of them.
_MAX_NOISE_LINE_FRACTION = 8  # Divided by the symbol count.

_RAMP_SYMBOL_COUNT = LEADING_SYMBOL_COUNT + 6
_RAMP_DURATION_FACTOR = 6  # The integral of a·(1 - a) over a linear ramp is a sixth of its duration.


class Demodulation(NamedTuple):
    """The result of `demodulate_packet`.

    quality: how well the symbols fit the constellation, from 0 to 1.
    carrier, carrier_error: in cycles per sample of the burst.
    iq_imbalance, leakage, compression: the coefficients of the conjugate, the constant and the cubic term.
    ramp_duration: that of the linear amplitude ramp that is equivalent to the turn-on, in symbols.
    """

    quality: float
    carrier: float
    carrier_error: float
    iq_imbalance: Coefficient
    leakage: Coefficient
    compression: Coefficient
    ramp_duration: float
    symbol_count: int


@compile_kernel()
def _estimate_residual_carrier(samples: np.ndarray, symmetry: int) -> float:
    """Return the carrier in cycles per symbol, or NaN if the symbols have no power or more than _MAX_KURTOSIS."""
    powers = np.empty(len(samples) // 2 - _FIRST_FITTED_SYMBOL, np.complex64)
    mean_power = 0.0
    mean_squared_power = 0.0
    for k in range(len(powers)):
        symbol = samples[2 * (_FIRST_FITTED_SYMBOL + k)]
        power = symbol.real * symbol.real + symbol.imag * symbol.imag
        mean_power += power / len(powers)
        mean_squared_power += power * power / len(powers)
        powers[k] = symbol
        for _ in range(symmetry - 1):
            powers[k] *= symbol
    if not (mean_power > _MIN_POWER and mean_squared_power <= _MAX_KURTOSIS * mean_power * mean_power):
        return np.nan
    return find_strongest_line(powers) / symmetry


@compile_kernel()
def _equalize_samples(samples: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Return the equalizer's output at each symbol, and zero at the outermost. `samples` are half a symbol apart."""
    equalized = np.zeros(len(samples) // 2, np.complex128)
    for k in range(_EQUALIZER_HALF_LENGTH, len(equalized) - _EQUALIZER_HALF_LENGTH):
        total = 0j
        for tap_index in range(_TAP_COUNT):
            total += taps[tap_index] * samples[np.uint64(2 * k + tap_index - _EQUALIZER_HALF_LENGTH)]
        equalized[k] = total
    return equalized


@compile_kernel()
def _compute_correction(regressors: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the terms that cancel the impairments and the DC offset in each fitted symbol."""
    correction = np.zeros(regressors.shape[1], np.complex128)
    for k in range(len(correction)):
        for index in range(_CARRIER):
            correction[k] += parameters[index] * regressors[index, k]
    return correction


@compile_kernel()
def _estimate_gain_from_decisions(equalized: np.ndarray, decisions: np.ndarray, correction: np.ndarray) -> complex:
    correlation = 0j
    energy = 0.0
    for k in range(len(equalized)):
        expected = decisions[k] - correction[k]
        correlation += equalized[k] * expected.conjugate()
        energy += expected.real * expected.real + expected.imag * expected.imag
    return correlation * (1 / energy)


@compile_kernel()
def _detect_symbols(
    constellation: Constellation, equalized: np.ndarray, scale: complex, correction: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply `equalized` by `scale`. Return its decisions, and the error's magnitude at each fitted symbol."""
    corrected = np.empty(len(equalized), np.complex128)
    for k in range(len(equalized)):
        equalized[k] *= scale
        corrected[k] = equalized[k]
    for k in range(len(correction)):
        corrected[_FIRST_FITTED_SYMBOL + k] += correction[k]
    decisions = decide_symbols(constellation, corrected)
    error_magnitudes = np.empty(len(correction))
    for k in range(len(correction)):
        error = corrected[_FIRST_FITTED_SYMBOL + k] - decisions[_FIRST_FITTED_SYMBOL + k]
        error_magnitudes[k] = math.sqrt(error.real * error.real + error.imag * error.imag)
    return decisions, error_magnitudes


@compile_kernel()
def _fill_regressors(
    regressors: np.ndarray, samples: np.ndarray, scale: complex, decisions: np.ndarray, order: int, dc_frequency: float
) -> bool:
    """Write each parameter's regressor, then the decisions, at the fitted symbols. Return whether a decision changed.

    `dc_frequency` is the frequency of a DC offset among the symbols, in cycles per symbol. With 0 it is not fitted.
    """
    cubic_term = compute_cubic_term(decisions)
    # At a lower frequency, the DC offset equals the leakage.
    has_dc_offset = 1 / len(decisions) < abs(dc_frequency) < _MAX_DC_FREQUENCY
    has_changed = False
    for column in range(regressors.shape[1]):
        k = _FIRST_FITTED_SYMBOL + column
        time = column - regressors.shape[1] / 2
        regressors[_IMAGE, column] = -decisions[k].conjugate() if order > 2 else 0j  # BPSK equals its conjugate.
        regressors[_LEAKAGE, column] = -1
        regressors[_CUBIC, column] = -cubic_term[k]
        regressors[_DC_OFFSET, column] = compute_phasor(dc_frequency * time) if has_dc_offset else 0j
        regressors[_CARRIER, column] = -time * decisions[k]
        regressors[_CLOCK, column] = 0.5 * time * (decisions[k + 1] - decisions[k - 1])
        for tap_index in range(_TAP_COUNT):
            regressors[_FIRST_TAP + tap_index, column] = scale * samples[2 * k + tap_index - _EQUALIZER_HALF_LENGTH]
        has_changed |= regressors[_PARAMETER_COUNT, column] != decisions[k]
        regressors[_PARAMETER_COUNT, column] = decisions[k]
    return has_changed


@compile_kernel()
def _solve_least_squares(regressors: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the last row of `regressors` with the others, where `mask` is true.

    Return the parameters, and the standard error of the real or imaginary part of those before _CLOCK.
    Both are empty if the problem is singular.
    """
    gram = compute_gram_matrix(regressors, mask)
    symbol_count = 0
    for is_fitted in mask:
        symbol_count += is_fitted
    penalty = _RIDGE_PENALTY * symbol_count
    factor = gram[:-1]
    projections = np.empty(len(factor), np.complex128)
    for index in range(len(factor)):
        factor[index, index] += penalty
        projections[index] = gram[-1, index].conjugate()
    if not factor_cholesky(factor, len(factor)):
        return projections[:0], np.empty(0)
    parameters = solve_normal_equations(factor, projections, len(factor))
    residual_energy = gram[-1, -1].real
    for index in range(len(factor)):
        residual_energy -= (parameters[index].conjugate() * (projections[index] + penalty * parameters[index])).real
    variance = max(residual_energy, 0.0) / (2 * (symbol_count - len(factor)))
    standard_errors = np.empty(_CLOCK)
    for index in range(_CLOCK):
        standard_errors[index] = math.sqrt(variance * compute_parameter_variance(factor, index, len(factor)))
    return parameters, standard_errors


@compile_kernel()
def _has_msk_lines(packet: SynchronizedPacket) -> bool:
    """Return whether `packet` is MSK or O-QPSK, which an equalizer can map onto the points."""
    start = max(int(packet.first_time + _FIRST_FITTED_SYMBOL / packet.symbol_rate), 0)
    stop = int(packet.first_time + packet.symbol_count / packet.symbol_rate)
    squares = packet.iq[start:stop].copy()
    for n in range(len(squares)):
        squares[n] *= squares[n]
    periodogram = compute_periodogram(squares)
    min_offset = _MIN_MSK_LINE_FREQUENCY * packet.symbol_rate * len(periodogram)
    mean_power = 0.0
    line_power = 0.0
    for k in range(len(periodogram)):
        mean_power += periodogram[k] / len(periodogram)
        if periodogram[k] > line_power and min_offset < k < len(periodogram) - min_offset:
            line_power = periodogram[k]
    min_fraction = max(_MIN_MSK_LINE_FRACTION, _MAX_NOISE_LINE_FRACTION / ((stop - start) * packet.symbol_rate))
    return line_power > min_fraction * len(squares) * mean_power


@compile_kernel()
def _measure_ramp_duration(samples: np.ndarray) -> float:
    """Return Demodulation's `ramp_duration`, from the matched filter's `samples`."""
    symbol_count = len(samples) // 2
    amplitude_sum = 0.0
    for k in range(_FIRST_FITTED_SYMBOL, symbol_count):
        amplitude_sum += math.sqrt((samples[2 * k] * samples[2 * k].conjugate()).real)
    settled_amplitude = amplitude_sum / (symbol_count - _FIRST_FITTED_SYMBOL)
    area = 0.0
    for k in range(_RAMP_SYMBOL_COUNT):
        ramp = min(abs(samples[2 * k]) / settled_amplitude, 1.0)
        area += ramp * (1 - ramp)
    return _RAMP_DURATION_FACTOR * area


@compile_kernel((PACKET_TYPE, numba.typeof(CONSTELLATIONS[2])))
def demodulate_packet(packet: SynchronizedPacket, constellation: Constellation) -> Demodulation | None:
    """Demodulate `packet` without a known symbol. Return None if it does not have `constellation`."""
    iq, decimation, carrier, first_time, symbol_rate, symbol_count = packet
    samples = apply_matched_filter(iq, first_time, symbol_rate, symbol_count)
    residual_carrier = _estimate_residual_carrier(samples, constellation.symmetry) * symbol_rate
    if math.isnan(residual_carrier):
        return None

    fitted_stop = symbol_count - _EQUALIZER_HALF_LENGTH
    center_symbol = (_FIRST_FITTED_SYMBOL + fitted_stop) / 2
    regressors = np.zeros((_PARAMETER_COUNT + 1, fitted_stop - _FIRST_FITTED_SYMBOL), np.complex128)
    fitted_decisions = regressors[_PARAMETER_COUNT]
    parameters = np.zeros(_PARAMETER_COUNT, np.complex128)
    parameters[_FIRST_TAP + _EQUALIZER_HALF_LENGTH] = 1
    for iteration in range(len(_MIN_QUALITIES)):
        if iteration > 0:
            samples = apply_matched_filter(iq, first_time, symbol_rate, symbol_count)
        samples = shift_frequency(samples, -residual_carrier / (2 * symbol_rate))
        equalized = _equalize_samples(samples, parameters[_FIRST_TAP:])
        fitted_symbols = equalized[_FIRST_FITTED_SYMBOL:fitted_stop]
        correction = _compute_correction(regressors, parameters)
        if iteration > 0:  # The carrier update has changed the phase.
            gain = _estimate_gain_from_decisions(fitted_symbols, fitted_decisions, correction)
        else:
            gain = estimate_gain(constellation, fitted_symbols)
        power_gain = gain.real * gain.real + gain.imag * gain.imag
        if not power_gain > _MIN_POWER:
            return None
        scale = gain.conjugate() * (1 / power_gain)
        decisions, error_magnitudes = _detect_symbols(constellation, equalized, scale, correction)
        # After decimation, the front end's margins are too short to measure the DC offset.
        dc_frequency = -(carrier + residual_carrier) / symbol_rate if decimation > 1 else 0.0
        has_changed = _fill_regressors(regressors, samples, scale, decisions, constellation.order, dc_frequency)
        quality = compute_quality(constellation, fitted_symbols, fitted_decisions, error_magnitudes)
        if not quality >= _MIN_QUALITIES[iteration]:
            return None

        parameters, standard_errors = _solve_least_squares(regressors, find_inliers(constellation, error_magnitudes))
        if len(parameters) == 0:
            return None
        residual_carrier += parameters[_CARRIER].imag * symbol_rate / math.tau
        clock_correction = min(max(parameters[_CLOCK].real, -_MAX_CLOCK_CORRECTION), _MAX_CLOCK_CORRECTION)
        first_time -= clock_correction * center_symbol / symbol_rate
        symbol_rate /= 1 + clock_correction
        if iteration > 0 and (quality > _CONVERGED_QUALITY or not has_changed):
            break

    if quality < MIN_DEMODULATION_QUALITY or not has_random_symbols(constellation, fitted_decisions):
        return None
    for index in range(_DC_OFFSET):
        if abs(parameters[index]) > _MAX_IMPAIRMENT:
            return None
    # The search for lines is slow. MSK that fits QPSK this closely has correlated decisions.
    is_clean_qpsk = constellation.order == 4 and quality > _CONVERGED_QUALITY
    if not is_clean_qpsk and _has_msk_lines(packet):
        return None
    return Demodulation(
        quality=quality,
        carrier=(carrier + residual_carrier) / decimation,
        carrier_error=standard_errors[_CARRIER] * symbol_rate / (math.tau * decimation),
        iq_imbalance=Coefficient(parameters[_IMAGE], standard_errors[_IMAGE]),
        leakage=Coefficient(parameters[_LEAKAGE], standard_errors[_LEAKAGE]),
        compression=Coefficient(parameters[_CUBIC], standard_errors[_CUBIC]),
        ramp_duration=_measure_ramp_duration(samples),
        symbol_count=symbol_count,
    )
