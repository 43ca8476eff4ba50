"""The supported constellations, each with unit mean power."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from ...jit import compile_kernel
from ..order_statistics import compute_median

_MIN_ENERGY = 1e-30
# Of the median error magnitude. Gaussian noise exceeds it with a probability of 0.2%.
_OUTLIER_FACTOR = 3.0
# The perplexity of the decisions, as a fraction of the order. That of the next smaller square QAM is 0.25.
_MIN_RELATIVE_PERPLEXITY = 0.4

_BLOCK_LENGTH = 64  # Symbols.
# Limits of the lag-1 autocorrelation. It is 0.4 to 0.5 where an equalizer builds points from two adjacent symbols.
_MAX_SYMBOL_CORRELATION = 0.3
# For binary symbols, which Manchester coding correlates by 0.5, and for powers of symbols. A tone's is 1.
_MAX_LINE_CORRELATION = 0.7


class Constellation(NamedTuple):
    """PSK has its points on the unit circle, the first of them at 1. QAM has a square grid along the axes.

    order: the number of points. symmetry: the number of rotations that map the points onto themselves.
    """

    order: int
    symmetry: int
    is_qam: bool


CONSTELLATIONS = {
    2: Constellation(order=2, symmetry=2, is_qam=False),
    4: Constellation(order=4, symmetry=4, is_qam=False),
    8: Constellation(order=8, symmetry=8, is_qam=False),
    16: Constellation(order=16, symmetry=4, is_qam=True),
    64: Constellation(order=64, symmetry=4, is_qam=True),
}


@compile_kernel()
def _compute_moment(symbols: np.ndarray, exponent: int) -> tuple[complex, float, float]:
    """Return Σxⁿ / Σ|x|ⁿ for an even `exponent` n, and the means of |x| and |x|²."""
    moment = 0j
    absolute_moment = _MIN_ENERGY
    amplitude_sum = 0.0
    power_sum = 0.0
    for symbol in symbols:
        symbol_power = symbol.real**2 + symbol.imag**2
        term = 1 + 0j
        absolute_term = 1.0
        for _ in range(exponent // 2):
            term *= symbol * symbol
            absolute_term *= symbol_power
        moment += term
        absolute_moment += absolute_term
        amplitude_sum += math.sqrt(symbol_power)
        power_sum += symbol_power
    return moment * (1 / absolute_moment), amplitude_sum / len(symbols), power_sum / len(symbols)


@compile_kernel()
def estimate_gain(constellation: Constellation, symbols: np.ndarray) -> complex:
    """Return the complex gain of `symbols`, up to the symmetry, without decisions."""
    moment, amplitude, power = _compute_moment(symbols, constellation.symmetry)
    if constellation.is_qam:
        moment = -moment  # The corners dominate the fourth moment, which is therefore negative.
        amplitude = math.sqrt(power)
    angle = cmath.phase(moment) / constellation.symmetry
    return complex(amplitude * math.cos(angle), amplitude * math.sin(angle))


@compile_kernel()
def _get_qam_grid(order: int) -> tuple[int, float]:
    """Return the number of levels per axis, and the distance between adjacent ones."""
    return round(math.sqrt(order)), math.sqrt(6 / (order - 1))


@compile_kernel()
def _find_level_index(value: float, level_count: int, spacing: float) -> int:
    """Return the index of the QAM level that is nearest to `value`."""
    return min(max(math.floor(value / spacing + level_count / 2), 0), level_count - 1)


@compile_kernel()
def _decide_qam_symbols(symbols: np.ndarray, order: int) -> np.ndarray:
    level_count, spacing = _get_qam_grid(order)
    decisions = np.empty(len(symbols), np.complex128)
    for k in range(len(symbols)):
        real_level = _find_level_index(symbols[k].real, level_count, spacing) - (level_count - 1) / 2
        imag_level = _find_level_index(symbols[k].imag, level_count, spacing) - (level_count - 1) / 2
        decisions[k] = complex(real_level * spacing, imag_level * spacing)
    return decisions


@compile_kernel()
def _decide_psk_symbols(symbols: np.ndarray, order: int) -> np.ndarray:
    decisions = np.zeros(len(symbols), np.complex128)
    projections = np.empty(len(symbols))
    for point_index in range(order):
        angle = math.tau * point_index / order
        point = complex(math.cos(angle), math.sin(angle))
        for k in range(len(symbols)):
            projection = symbols[k].real * point.real + symbols[k].imag * point.imag
            if point_index == 0 or projection > projections[k]:
                projections[k] = projection
                decisions[k] = point
    return decisions


@compile_kernel()
def decide_symbols(constellation: Constellation, symbols: np.ndarray) -> np.ndarray:
    """Return the nearest point to each of `symbols`."""
    if constellation.is_qam:
        return _decide_qam_symbols(symbols, constellation.order)
    return _decide_psk_symbols(symbols, constellation.order)


@compile_kernel()
def _compute_qam_perplexity(decisions: np.ndarray, order: int) -> float:
    level_count, spacing = _get_qam_grid(order)
    probabilities = np.zeros(order)
    for decision in decisions:
        row = _find_level_index(decision.real, level_count, spacing)
        column = _find_level_index(decision.imag, level_count, spacing)
        probabilities[row * level_count + column] += 1 / len(decisions)
    entropy = 0.0
    for probability in probabilities:
        if probability > 0:
            entropy -= probability * math.log(probability)
    return math.exp(entropy)


@compile_kernel()
def compute_quality(
    constellation: Constellation, equalized: np.ndarray, decisions: np.ndarray, error_magnitudes: np.ndarray
) -> float:
    """Return 1 for noiseless symbols and about 0 for noise. `error_magnitudes` exclude the fitted impairments."""
    if not constellation.is_qam:
        return abs(_compute_moment(equalized, constellation.order)[0])
    if _compute_qam_perplexity(decisions, constellation.order) < _MIN_RELATIVE_PERPLEXITY * constellation.order:
        return 0.0
    _, spacing = _get_qam_grid(constellation.order)
    error_energy = 0.0
    for magnitude in error_magnitudes:
        error_energy += min(magnitude * magnitude, spacing * spacing / 2)
    uniform_error_power = spacing * spacing / 6
    return max(1 - error_energy / (len(error_magnitudes) * uniform_error_power), 0.0)


@compile_kernel()
def find_inliers(constellation: Constellation, error_magnitudes: np.ndarray) -> np.ndarray:
    """Return a mask that is false for the symbols of another constellation, such as a preamble's."""
    limit = np.inf  # The points of a lower PSK order are points of this one.
    if constellation.is_qam:
        limit = _OUTLIER_FACTOR * compute_median(error_magnitudes.copy())
    is_inlier = np.empty(len(error_magnitudes), np.bool_)
    for k in range(len(error_magnitudes)):
        is_inlier[k] = error_magnitudes[k] <= limit
    return is_inlier


@compile_kernel()
def _compute_lag_correlation(values: np.ndarray, exponent: int) -> float:
    """Return the magnitude of the normalized lag-1 autocorrelation of `values` to the power of `exponent`."""
    correlation = 0j
    energy = _MIN_ENERGY
    for k in range(1, len(values)):
        product = 1 + 0j
        power = 1.0
        for _ in range(exponent):
            product *= values[k] * values[k - 1].conjugate()
            power *= values[k].real ** 2 + values[k].imag ** 2
        correlation += product
        energy += power
    return abs(correlation) / energy


@compile_kernel()
def has_random_symbols(constellation: Constellation, decisions: np.ndarray) -> bool:
    """Return whether any block of `decisions` is uncorrelated. The others may be a preamble or padding.

    Other waveforms can be equalized to the points too, but not to independent ones: MSK to QPSK whose I and Q
    change in turn, and a lower order to a subset, some power of which is a tone.
    """
    max_correlation = _MAX_SYMBOL_CORRELATION if constellation.order > 2 else _MAX_LINE_CORRELATION
    block_length = len(decisions) // max(len(decisions) // _BLOCK_LENGTH, 1)
    for start in range(0, len(decisions) - block_length + 1, block_length):
        block = decisions[start : start + block_length]
        is_uncorrelated = _compute_lag_correlation(block, np.int64(1)) < max_correlation
        for exponent in range(2, constellation.symmetry, 2):
            is_uncorrelated &= _compute_lag_correlation(block, exponent) < _MAX_LINE_CORRELATION
        if is_uncorrelated:
            return True
    return False
