"""A least-squares fit of a burst y to its ideal waveform r, which estimates the transmitter's impairments.

    y[n] = exp(jφ[n]) Σ h[d] (r + a r* + c + b r (|r|² - m))[n - d] + DC offset + noise

The taps h absorb the channel, gain, phase and fractional timing, and the slope of the polynomial φ is the carrier.
a is the I/Q imbalance, c the carrier leakage and b the compression. r is scaled to unit power and m is its kurtosis,
so a, b and c are relative to the amplifier's average gain.

Weak Gaussian priors regularize the fit. A coefficient that r does not determine, such as b for a constant envelope,
gets a large standard error, and `get_impairment_features` omits it.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel
from .base import Estimate, FeatureEstimates, FeatureSpec
from .impairment_model import (
    CUBIC,
    DC_OFFSET,
    FIRST_PHASE,
    IMAGE,
    LEAKAGE,
    FitInput,
    ModelState,
    compute_gram,
    compute_jacobian,
    compute_waveform_terms,
    evaluate_legendre,
    evaluate_model,
    remove_carrier,
)
from .least_squares import (
    compute_combination_variance,
    compute_parameter_variance,
    factor_cholesky,
    solve_normal_equations,
)
from .planar import get_padded_length, get_sample

# A coefficient with a larger standard error is mostly determined by its prior.
MAX_STANDARD_ERROR = 0.07
DEFAULT_DC_OFFSET_STD = 0.003

_COEFFICIENT_PRIOR_STD = 0.2
_TAP_PRIOR_STD = 1.0
_PHASE_PRIOR_STD = 10.0  # Radians.
_INITIAL_NOISE_POWER = 0.1
_MAX_ITERATIONS = 8
_CONVERGENCE_TOLERANCE = 0.02  # The relative decrease of the residual energy at which the iteration stops.
_MIN_NOISE_POWER = 1e-5  # Relative to the burst.
# Per sample. The taps of a band-limited waveform are collinear to within single-precision rounding errors.
_MIN_TAP_PENALTY = 1e-5
_MIN_POWER = 1e-20
_MIN_SAMPLES_PER_PARAMETER = 2
# White noise that is limited to a fraction of the sample rate has a lag-1 autocorrelation of sinc(fraction).
_NOISE_BANDWIDTHS = np.linspace(1, 0.02, 50)
_NOISE_AUTOCORRELATIONS = np.sinc(_NOISE_BANDWIDTHS)


class Coefficient(NamedTuple):
    """A complex estimate, and the standard error of each of its real and imaginary parts."""

    value: complex
    standard_error: float


class ImpairmentFit(NamedTuple):
    """The result of `fit_impairments`.

    carrier, carrier_error: the mean slope of φ and its standard error, in cycles per sample.
    explained_fraction: the fraction of the fitted samples' power that the filtered waveform explains, 0 to 1.
    iq_imbalance, leakage, compression: a, c and b.
    taps: h, for delays from -(tap_count // 2) up, with the burst and the waveform at unit power.
    phase_coefficients: the Legendre coefficients of φ from degree 2 up, in radians.
    model, residual, phase: from the first to the last fitted sample: the filtered waveform with its impairments,
        what remains of y without φ, and φ without the coarse carrier.
    """

    carrier: float
    carrier_error: float
    explained_fraction: float
    iq_imbalance: Coefficient
    leakage: Coefficient
    compression: Coefficient
    taps: np.ndarray
    phase_coefficients: np.ndarray
    model: np.ndarray
    residual: np.ndarray
    phase: np.ndarray


def fit_impairments(
    iq: np.ndarray,
    waveform: np.ndarray,
    coarse_carrier: float = 0.0,
    *,
    tap_count: int = 9,
    phase_degree: int = 3,
    mask: np.ndarray | None = None,
    dc_offset_std: float = DEFAULT_DC_OFFSET_STD,
) -> ImpairmentFit | None:
    """Fit `iq` to `waveform` by Gauss-Newton iteration. Return None if there are too few samples or no power.

    waveform: r at zero carrier, at any scale, as long as `iq` and aligned with it to well within the taps.
    coarse_carrier: in cycles per sample, accurate to about half a cycle over the fitted samples.
    phase_degree: the degree of φ, at least 1.
    mask: True for the samples of `iq` to fit. The `tap_count // 2` samples at each end are never fitted.
    dc_offset_std: the receiver's expected DC offset, relative to the RMS amplitude. A larger one is removed too if
        the carrier separates it from the leakage. Otherwise this value adds to the leakage's standard error.
    """
    half_length = tap_count // 2
    is_fitted = np.zeros(len(iq), bool)
    interior = slice(half_length, max(len(iq) - half_length, 0))
    is_fitted[interior] = True if mask is None else mask[interior]
    if not is_fitted.any():
        return None
    start = is_fitted.argmax()
    stop = len(iq) - is_fitted[::-1].argmax()
    return solve_impairments(
        iq[start:stop].astype(np.complex64),
        waveform[start - (tap_count - 1) // 2 : stop + half_length].astype(np.complex64),
        is_fitted[start:stop],
        coarse_carrier,
        phase_degree,
        dc_offset_std,
    )


@compile_kernel()
def _compute_masked_energy(iq: np.ndarray, mask: np.ndarray) -> float:
    energy = np.float32(0)
    for n in range(len(mask)):
        power = iq[n].real * iq[n].real + iq[n].imag * iq[n].imag
        energy += power if mask[n] else np.float32(0)
    return float(energy)


@compile_kernel()
def _compute_penalties(
    coefficients: np.ndarray, tap_count: int, fitted_count: int, noise_power: float, dc_offset_std: float
) -> np.ndarray:
    """Return what the priors add to the normal matrix's diagonal. `coefficients` are the parameters after the taps."""
    penalties = np.empty(tap_count + len(coefficients))
    variance = noise_power / 2
    for index in range(tap_count):
        penalties[index] = variance / _TAP_PRIOR_STD**2 + _MIN_TAP_PENALTY * fitted_count
    for index in range(len(coefficients)):
        prior_std = _COEFFICIENT_PRIOR_STD if index < FIRST_PHASE else _PHASE_PRIOR_STD
        penalties[tap_count + index] = variance / prior_std**2
    # This prior is heavy-tailed: it widens to the current estimate.
    dc_variance = max(dc_offset_std**2, abs(coefficients[DC_OFFSET]) ** 2, _MIN_POWER)
    penalties[tap_count + DC_OFFSET] = variance / dc_variance
    return penalties


@compile_kernel()
def _update_parameters(parameters: np.ndarray, gram: np.ndarray, penalties: np.ndarray, complex_count: int) -> float:
    """Take a Gauss-Newton step. Return the decrease of the residual energy, or NaN if the problem is singular.

    `gram` becomes the Cholesky factor of the normal matrix, apart from its last row, which is the residual's.
    """
    gradient = np.empty(len(parameters), np.complex128)
    for index in range(len(parameters)):
        gram[index, index] += penalties[index]
        gradient[index] = gram[-1, index].conjugate() - penalties[index] * parameters[index]
    if not factor_cholesky(gram[:-1], complex_count):
        return np.nan
    step = solve_normal_equations(gram[:-1], gradient, complex_count)
    decrease = 0.0
    for index in range(len(parameters)):
        parameters[index] += step[index]
        decrease += (
            step[index].conjugate() * (gram[-1, index].conjugate() + penalties[index] * parameters[index])
        ).real
    return decrease


@compile_kernel()
def _estimate_noise_bandwidth(residual: np.ndarray, energy: float) -> float:
    """Return the fraction of the sample rate that the planar `residual` occupies: independent samples per sample."""
    product_sum = np.complex64(0)
    for n in range(residual.shape[1] - 1):
        product_sum += get_sample(residual, n + 1) * get_sample(residual, n).conjugate()
    autocorrelation = abs(product_sum) / max(energy, _MIN_POWER)
    # Linear interpolation. np.interp takes seconds to compile.
    for index in range(1, len(_NOISE_BANDWIDTHS)):
        excess = _NOISE_AUTOCORRELATIONS[index] - autocorrelation
        if excess > 0:
            fraction = excess / (_NOISE_AUTOCORRELATIONS[index] - _NOISE_AUTOCORRELATIONS[index - 1])
            return _NOISE_BANDWIDTHS[index] + fraction * (_NOISE_BANDWIDTHS[index - 1] - _NOISE_BANDWIDTHS[index])
    return _NOISE_BANDWIDTHS[-1]


@compile_kernel()
def _divide_by_dc_gain(parameters: np.ndarray, factor: np.ndarray, tap_count: int, variance: float) -> Coefficient:
    """Return c. The fitted parameter is c Σh, in which the model is linear. `variance` is that of the noise."""
    gain = 0j
    for index in range(tap_count):
        gain += parameters[index]
    if abs(gain) ** 2 < _MIN_POWER:
        return Coefficient(0j, np.inf)
    leakage = parameters[tap_count + LEAKAGE] / gain
    weights = np.zeros(len(parameters), np.complex128)
    variance_sum = 0.0
    for direction in (1 + 0j, 1j):
        for index in range(tap_count):
            weights[index] = -direction * leakage.conjugate()
        weights[tap_count + LEAKAGE] = direction
        variance_sum += compute_combination_variance(factor, weights, tap_count + FIRST_PHASE)
    return Coefficient(leakage, math.sqrt(variance * variance_sum / 2) / abs(gain))


@compile_kernel()
def _split_samples(samples: np.ndarray, state: ModelState, sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ImpairmentFit's `model` and `residual`."""
    _, planar_model, _, derotation = state
    model = np.empty(sample_count, np.complex64)
    residual = np.empty(sample_count, np.complex64)
    for n in range(sample_count):
        model[n] = get_sample(planar_model, n)
        residual[n] = get_sample(samples, n) * get_sample(derotation, n) - model[n]
    return model, residual


@compile_kernel()
def _compute_explained_fraction(coefficients: np.ndarray, noise_power: float) -> float:
    # A tone is no evidence of the waveform, so the leakage counts as unexplained.
    unexplained_power = noise_power + abs(coefficients[LEAKAGE]) ** 2
    total_power = max(1 - abs(coefficients[DC_OFFSET]) ** 2, unexplained_power)
    return 1 - unexplained_power / total_power


@compile_kernel("(c8[::1], c8[::1], b1[::1], f8, i8, f8)")
def solve_impairments(
    iq: np.ndarray,
    waveform: np.ndarray,
    mask: np.ndarray,
    coarse_carrier: float,
    phase_degree: int,
    dc_offset_std: float,
) -> ImpairmentFit | None:
    """The kernel of `fit_impairments`. `mask` is true at both ends, and `waveform` has `tap_count - 1` more samples."""
    tap_count = len(waveform) - len(iq) + 1
    complex_count = tap_count + FIRST_PHASE
    weights = np.zeros(get_padded_length(len(iq)), np.float32)
    fitted_count = np.int64(0)  # A literal would compile the callees twice.
    for n in range(len(iq)):
        weights[n] = mask[n]
        fitted_count += mask[n]
    if fitted_count < _MIN_SAMPLES_PER_PARAMETER * (complex_count + phase_degree):
        return None
    sample_power = _compute_masked_energy(iq, mask) / fitted_count
    waveform_power = _compute_masked_energy(waveform[(tap_count - 1) // 2 :], mask) / fitted_count
    if not (_MIN_POWER < sample_power < np.inf and _MIN_POWER < waveform_power < np.inf):
        return None
    samples, dc_tone = remove_carrier(iq, coarse_carrier, 1 / math.sqrt(sample_power))
    linear, image, cubic = compute_waveform_terms(waveform, weights, tap_count, 1 / math.sqrt(waveform_power))
    fit_input = FitInput(samples, dc_tone, weights, linear, image, cubic, evaluate_legendre(len(iq), phase_degree))

    degrees_of_freedom = float(fitted_count - complex_count - phase_degree / 2)
    parameters = np.zeros(complex_count + phase_degree, np.complex128)
    taps = parameters[:tap_count]
    coefficients = parameters[tap_count:]
    state = evaluate_model(fit_input, taps, coefficients)
    noise_power = _INITIAL_NOISE_POWER
    for iteration in range(_MAX_ITERATIONS):
        rows = compute_jacobian(fit_input, state, taps, coefficients[DC_OFFSET])
        gram = compute_gram(rows, state.distorted, weights, tap_count)
        penalties = _compute_penalties(coefficients, tap_count, fitted_count, noise_power, dc_offset_std)
        decrease = _update_parameters(parameters, gram, penalties, complex_count)
        if math.isnan(decrease):
            return None
        state = evaluate_model(fit_input, taps, coefficients)
        residual_energy = max(gram[-1, -1].real - decrease, _MIN_NOISE_POWER * degrees_of_freedom)
        previous_noise_power = noise_power
        noise_power = residual_energy / degrees_of_freedom
        has_converged = decrease < _CONVERGENCE_TOLERANCE * residual_energy and previous_noise_power < 2 * noise_power
        if iteration > 0 and has_converged:
            break

    factor = gram[:-1]
    variance = noise_power / (2 * _estimate_noise_bandwidth(rows[-1], gram[-1, -1].real))
    image_error = math.sqrt(variance * compute_parameter_variance(factor, tap_count + IMAGE, complex_count))
    cubic_error = math.sqrt(variance * compute_parameter_variance(factor, tap_count + CUBIC, complex_count))
    slope_error = math.sqrt(variance * compute_parameter_variance(factor, complex_count, complex_count))
    radians_per_carrier = np.pi * (len(iq) - 1)  # The degree-1 coefficient of a carrier of 1 cycle per sample.
    model, residual = _split_samples(samples, state, len(iq))
    return ImpairmentFit(
        carrier=coarse_carrier + coefficients[FIRST_PHASE].real / radians_per_carrier,
        carrier_error=slope_error / radians_per_carrier,
        explained_fraction=_compute_explained_fraction(coefficients, noise_power),
        iq_imbalance=Coefficient(coefficients[IMAGE], image_error),
        leakage=_divide_by_dc_gain(parameters, factor, tap_count, variance),
        compression=Coefficient(coefficients[CUBIC], cubic_error),
        taps=taps[::-1],
        phase_coefficients=coefficients[FIRST_PHASE + 1 :].real,
        model=model,
        residual=residual,
        phase=state.phase[: len(iq)],
    )


COMPRESSION_SPECS = {
    "compression": FeatureSpec("%", within_std=0.4, between_std=1.2, receiver_std=0.5),
    "am_to_pm": FeatureSpec("%", within_std=0.4, between_std=1.0, receiver_std=0.5),
}
_KNOWN_PHASE_SPECS = {
    "iq_imbalance_cos": FeatureSpec("%", within_std=0.2, between_std=1.2, receiver_std=0.3),
    "iq_imbalance_sin": FeatureSpec("%", within_std=0.2, between_std=1.2, receiver_std=0.3),
    "carrier_leakage_cos": FeatureSpec("%", within_std=0.3, between_std=1.7, receiver_std=0.2),
    "carrier_leakage_sin": FeatureSpec("%", within_std=0.3, between_std=1.7, receiver_std=0.2),
}
_ARBITRARY_PHASE_SPECS = {
    "iq_imbalance": FeatureSpec("%", within_std=0.2, between_std=0.8, receiver_std=0.3),
    "carrier_leakage": FeatureSpec("%", within_std=0.3, between_std=1.5, receiver_std=0.2),
    "leakage_angle_cos": FeatureSpec("ratio", within_std=0.15, between_std=0.7, receiver_std=0.1),
    "leakage_angle_sin": FeatureSpec("ratio", within_std=0.15, between_std=0.7, receiver_std=0.1),
}


def get_impairment_specs(*, is_phase_known: bool) -> dict[str, FeatureSpec]:
    """Return the spec of every feature that `get_impairment_features` can return."""
    return COMPRESSION_SPECS | (_KNOWN_PHASE_SPECS if is_phase_known else _ARBITRARY_PHASE_SPECS)


@compile_kernel("UniTuple(UniTuple(f8, 2), 2)(c16, f8)")
def convert_to_percent(value: complex, standard_error: float) -> tuple[Estimate, Estimate]:
    """Return the estimates of a coefficient's real and imaginary part, in percent."""
    return (100 * value.real, 100 * standard_error), (100 * value.imag, 100 * standard_error)


@compile_kernel("UniTuple(UniTuple(f8, 2), 2)(c16, f8)")
def get_compression_estimates(value: complex, standard_error: float) -> tuple[Estimate, Estimate]:
    """Return the features "compression" and "am_to_pm" of the cubic coefficient `value`."""
    return convert_to_percent(-value.conjugate(), standard_error)


def get_impairment_features(fit: ImpairmentFit, *, is_phase_known: bool) -> FeatureEstimates:
    """Return the features of a, b and c, without those that `fit` does not determine. The carrier is not included.

    is_phase_known: the waveform had the phase that it has in the transmitter's modulator. Otherwise a rotation by θ
        multiplies c by exp(jθ) and a by exp(2jθ), which leaves |a|, |c| and the angle of c²/a.
    """
    features: FeatureEstimates = {}
    if fit.compression.standard_error < MAX_STANDARD_ERROR:
        features["compression"], features["am_to_pm"] = get_compression_estimates(*fit.compression)
    coefficients = {"iq_imbalance": fit.iq_imbalance, "carrier_leakage": fit.leakage}
    for name, (value, error) in coefficients.items():
        if error >= MAX_STANDARD_ERROR:
            continue
        if is_phase_known:
            features[f"{name}_cos"], features[f"{name}_sin"] = convert_to_percent(value, error)
        else:
            features[name] = (100 * abs(value), 100 * error)
    if coefficients.keys() <= features.keys() and fit.iq_imbalance.value and fit.leakage.value:
        angle = np.angle(fit.leakage.value**2 / fit.iq_imbalance.value)
        leakage_angle_error = fit.leakage.standard_error / abs(fit.leakage.value)
        imbalance_angle_error = fit.iq_imbalance.standard_error / abs(fit.iq_imbalance.value)
        # The cosine and the sine share the angle's variance.
        error = float(np.hypot(2 * leakage_angle_error, imbalance_angle_error) / np.sqrt(2))
        features["leakage_angle_cos"] = (float(np.cos(angle)), error)
        features["leakage_angle_sin"] = (float(np.sin(angle)), error)
    return features
