"""Kernels that evaluate the model that `impairments` describes, and its normal equations.

The parameter vector holds the taps, the latest delay first, and then the parameters that the constants below index.
Signals are planar, and padded with samples of zero weight.
"""

from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel
from .planar import (
    add_filtered_signal,
    compute_inner_product,
    compute_phasor,
    correlate_signals,
    get_padded_length,
    get_sample,
    set_sample,
)

# Four complex parameters, then the real Legendre coefficients of φ from degree 1 up.
IMAGE, CUBIC, LEAKAGE, DC_OFFSET, FIRST_PHASE = range(5)


class FitInput(NamedTuple):
    """The signals that stay constant during a fit.

    samples: y at unit power, without the coarse carrier. dc_tone: a DC offset of 1 without that carrier.
    weights: 1 for a fitted sample, and otherwise 0.
    linear, image, cubic: r, r* and r|r|², the last two orthogonal to r. They have `tap_count - 1` more samples.
    polynomials: one row per Legendre polynomial from degree 1 up.
    """

    samples: np.ndarray
    dc_tone: np.ndarray
    weights: np.ndarray
    linear: np.ndarray
    image: np.ndarray
    cubic: np.ndarray
    polynomials: np.ndarray


class ModelState(NamedTuple):
    """The signals that one parameter vector gives.

    distorted: the input of the taps. model: their output and the leakage.
    phase: φ without the coarse carrier, in radians. derotation: exp(-j phase).
    """

    distorted: np.ndarray
    model: np.ndarray
    phase: np.ndarray
    derotation: np.ndarray


@compile_kernel()
def remove_carrier(iq: np.ndarray, carrier: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `scale` × `iq` and a constant of 1, both shifted down by `carrier` with zero phase at their center."""
    samples = np.zeros((2, get_padded_length(len(iq))), np.float32)
    dc_tone = np.zeros((2, samples.shape[1]), np.float32)
    for n in range(len(iq)):
        phasor = compute_phasor(carrier * ((len(iq) - 1) / 2 - np.int32(n)))
        set_sample(dc_tone, n, phasor)
        set_sample(samples, n, iq[n] * phasor * np.float32(scale))
    return samples, dc_tone


@compile_kernel()
def compute_waveform_terms(
    waveform: np.ndarray, weights: np.ndarray, tap_count: int, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return FitInput's `linear`, `image` and `cubic`. `scale` brings the fitted part of `waveform` to unit power."""
    shape = (2, len(weights) + tap_count - 1)
    linear = np.zeros(shape, np.float32)
    image = np.zeros(shape, np.float32)
    cubic = np.zeros(shape, np.float32)
    fitted_waveform = waveform[(tap_count - 1) // 2 :]
    square_sum = np.complex64(0)
    fourth_power_sum = np.float32(0)
    sample_count = np.float32(0)
    for n in range(len(waveform) - tap_count + 1):
        sample = fitted_waveform[n] * (np.float32(scale) * weights[n])
        power = sample.real * sample.real + sample.imag * sample.imag
        square_sum += sample * sample
        fourth_power_sum += power * power
        sample_count += weights[n]
    image_projection = square_sum.conjugate() * (np.float32(1) / sample_count)
    kurtosis = fourth_power_sum / sample_count
    for n in range(len(waveform)):
        sample = waveform[n] * np.float32(scale)
        set_sample(linear, n, sample)
        set_sample(image, n, sample.conjugate() - image_projection * sample)
        set_sample(cubic, n, sample * (sample.real * sample.real + sample.imag * sample.imag - kurtosis))
    return linear, image, cubic


@compile_kernel()
def evaluate_legendre(sample_count: int, max_degree: int) -> np.ndarray:
    """Return the Legendre polynomials of degree 1 to `max_degree` at `sample_count` times from -1 to 1."""
    polynomials = np.zeros((max_degree + 1, get_padded_length(sample_count)), np.float32)
    for n in range(sample_count):
        polynomials[0, n] = 1
        polynomials[1, n] = np.int32(n) * (2 / (sample_count - 1)) - 1
    for degree in range(2, max_degree + 1):
        first_weight = np.float32((2 * degree - 1) / degree)
        second_weight = np.float32((degree - 1) / degree)
        for n in range(polynomials.shape[1]):
            first_term = first_weight * polynomials[1, n] * polynomials[degree - 1, n]
            polynomials[degree, n] = first_term - second_weight * polynomials[degree - 2, n]
    return polynomials[1:]


@compile_kernel()
def evaluate_model(fit_input: FitInput, taps: np.ndarray, coefficients: np.ndarray) -> ModelState:
    """`coefficients` are the parameters after the taps."""
    _, _, weights, linear, image, cubic, polynomials = fit_input
    image_gain = np.complex64(coefficients[IMAGE])
    cubic_gain = np.complex64(coefficients[CUBIC])
    distorted = np.zeros((2, linear.shape[1]), np.float32)
    for n in range(linear.shape[1]):
        distortion = image_gain * get_sample(image, n) + cubic_gain * get_sample(cubic, n)
        set_sample(distorted, n, get_sample(linear, n) + distortion)

    leakage = np.complex64(coefficients[LEAKAGE])
    model = np.zeros((2, len(weights)), np.float32)
    for n in range(len(weights)):
        set_sample(model, n, leakage)
    add_filtered_signal(distorted, taps, model)

    phase = np.zeros(len(weights), np.float32)
    for index in range(len(polynomials)):
        coefficient = np.float32(coefficients[FIRST_PHASE + index].real)
        for n in range(len(weights)):
            phase[n] += coefficient * polynomials[index, n]
    derotation = np.zeros((2, len(weights)), np.float32)
    for n in range(len(weights)):
        set_sample(derotation, n, compute_phasor(phase[n] * np.float32(-0.5 / np.pi)))
    return ModelState(distorted, model, phase, derotation)


@compile_kernel()
def compute_jacobian(fit_input: FitInput, state: ModelState, taps: np.ndarray, dc_offset: complex) -> np.ndarray:
    """Return the model's derivative by each parameter after the taps, then the residual: weighted, and without φ."""
    samples, dc_tone, weights, _, image, cubic, polynomials = fit_input
    _, model, _, derotation = state
    rows = np.zeros((FIRST_PHASE + len(polynomials) + 1, 2, len(weights)), np.float32)
    add_filtered_signal(image, taps, rows[IMAGE])
    add_filtered_signal(cubic, taps, rows[CUBIC])
    dc_row = rows[DC_OFFSET]
    for n in range(len(weights)):
        rows[LEAKAGE, 0, n] = 1
        set_sample(dc_row, n, get_sample(dc_tone, n) * get_sample(derotation, n))
    for index in range(len(polynomials)):
        phase_row = rows[FIRST_PHASE + index]
        for n in range(len(weights)):
            phase_row[0, n] = -model[1, n] * polynomials[index, n]
            phase_row[1, n] = model[0, n] * polynomials[index, n]
    residual = rows[-1]
    for n in range(len(weights)):
        sample = get_sample(samples, n) - np.complex64(dc_offset) * get_sample(dc_tone, n)
        set_sample(residual, n, sample * get_sample(derotation, n) - get_sample(model, n))
    for index in range(len(rows)):
        for n in range(len(weights)):
            rows[index, 0, n] *= weights[n]
            rows[index, 1, n] *= weights[n]
    return rows


@compile_kernel()
def _fill_tap_gram(gram: np.ndarray, distorted: np.ndarray, weights: np.ndarray, tap_count: int) -> None:
    """Write the taps' block. An entry differs from the previous one on its diagonal only where `weights` change."""
    weighted = np.zeros((2, len(weights)), np.float32)
    for n in range(len(weights)):
        weighted[0, n] = distorted[0, n] * weights[n]
        weighted[1, n] = distorted[1, n] * weights[n]
    window = np.zeros(tap_count, np.complex128)
    correlate_signals(distorted, weighted, window)
    for row in range(tap_count):
        gram[row, 0] = window[row].conjugate()

    previous_weight = np.float32(0)
    for n in range(len(weights) + 1):
        weight = weights[n] if n < len(weights) else np.float32(0)
        if weight != previous_weight:
            for row in range(tap_count - 1):
                window[row] = get_sample(distorted, n + row)
                factor = window[row].conjugate() * (previous_weight - weight)
                differences = gram[row + 1, 1:]
                for column in range(row + 1):
                    differences[column] += factor * window[column]
        previous_weight = weight
    for row in range(1, tap_count):
        for column in range(row):
            gram[row, column + 1] += gram[row - 1, column]


@compile_kernel()
def compute_gram(rows: np.ndarray, distorted: np.ndarray, weights: np.ndarray, tap_count: int) -> np.ndarray:
    """Return the lower triangle of the Gram matrix of the taps' derivatives and the `rows` of `compute_jacobian`."""
    size = tap_count + len(rows)
    gram = np.zeros((size, size), np.complex128)
    _fill_tap_gram(gram, distorted, weights, tap_count)
    for index in range(len(rows)):
        row = rows[index]
        products = gram[tap_count + index]
        products[tap_count + index] = compute_inner_product(row, row)
        if products[tap_count + index] == 0:  # Most rows are zero until the first iteration has found the taps.
            continue
        correlate_signals(distorted, row, products[:tap_count])
        for other_index in range(index):
            products[tap_count + other_index] = compute_inner_product(rows[other_index], row)
    return gram
