"""The compiled likelihoods. Every feature follows Student's t, so that one corrupt value decides nothing."""

from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel
from ..kernel_types import declare_record, make_signature

# A z-score below this adds almost nothing to the outlier score, so many good features cannot hide one bad one.
_OUTLIER_Z_SCORE = 3.0
_MAX_Z_SCORE = 1e6
# A hypothesis this much less probable than the best, before the carrier is counted, gets only the likeliest offset.
_NEGLIGIBLE_WEIGHT = 1e-7
# A carrier this many between-unit deviations from a template is of an unrelated device, and favors no offset.
_UNRELATED_Z_SCORE = 6.0
_TINY = 1e-300
_MAX_PRODUCT = 1e200
GENUINE = 0
IMPOSTOR = 1
NO_EMITTER = -1


class ScoringConstants(NamedTuple):
    """A back end's calibration and priors, for one receiver. `burst_variances` exclude the standard errors."""

    burst_variances: np.ndarray
    between_variances: np.ndarray
    reference_stds: np.ndarray
    feature_weights: np.ndarray
    carrier_index: int
    degrees_of_freedom: int
    missing_log_likelihood: float
    missing_z_score: float
    unenrolled_probability: float
    embedding_weight: float
    genuine_distance: float
    neutral_distance: float
    log_distance_std: float


class TemplateArrays(NamedTuple):
    values: np.ndarray
    standard_errors: np.ndarray
    emitter_indices: np.ndarray
    weights: np.ndarray


class OffsetGrid(NamedTuple):
    """The offsets in Hz that a receiver may add to every carrier. `variances` cover the step of the grid."""

    offsets: np.ndarray
    variances: np.ndarray
    probabilities: np.ndarray


CONSTANTS = declare_record(ScoringConstants, "f8[::1], f8[::1], f8[::1], f8[::1], i8, i8, f8, f8, f8, f8, f8, f8, f8")
TEMPLATES = declare_record(TemplateArrays, "f8[:, ::1], f8[:, ::1], i8[::1], f8[::1]")
GRID = declare_record(OffsetGrid, "f8[::1], f8[::1], f8[::1]")


@compile_kernel()
def compute_density(difference: float, variance: float, degrees_of_freedom: int) -> float:
    """Return Student's t density up to a constant factor. `degrees_of_freedom` is odd."""
    inverse_kernel = degrees_of_freedom * variance / (degrees_of_freedom * variance + difference**2)
    density = 1 / np.sqrt(variance)
    for _ in range((degrees_of_freedom + 1) // 2):
        density *= inverse_kernel
    return density


@compile_kernel()
def compute_feature_log_likelihood(
    constants: ScoringConstants, feature: int, value: float, mean: float, variance: float
) -> float:
    """Return one feature's log-density, in units of its reference deviation."""
    if np.isnan(value) or np.isnan(mean):
        return 0.0 if np.isnan(value) and np.isnan(mean) else constants.missing_log_likelihood
    density = constants.reference_stds[feature] * compute_density(value - mean, variance, constants.degrees_of_freedom)
    return np.log(density if density > _TINY else _TINY)


@compile_kernel(make_signature(CONSTANTS, "f8[::1], f8[::1], f8[:, ::1], f8[:, ::1]"))
def compute_feature_log_likelihoods(
    constants: ScoringConstants, values: np.ndarray, variances: np.ndarray, means: np.ndarray, mean_errors: np.ndarray
) -> np.ndarray:
    """Return templates × features log-densities of one burst."""
    log_likelihoods = np.empty(means.shape)
    for row in range(len(means)):
        for feature in range(len(values)):
            variance = variances[feature] + mean_errors[row, feature] ** 2
            log_likelihoods[row, feature] = compute_feature_log_likelihood(
                constants, feature, values[feature], means[row, feature], variance
            )
    return log_likelihoods


@compile_kernel()
def _average_over_offsets(
    grid: OffsetGrid, difference: float, variance: float, degrees_of_freedom: int, densities: np.ndarray
) -> float:
    """Fill `densities` as `compute_density` does for each offset, in loops that vectorize. Return their average."""
    offsets, offset_variances, probabilities = grid
    inverse_kernels = np.empty(len(offsets))
    for index in range(len(offsets)):
        total_variance = variance + offset_variances[index]
        reciprocal = 1 / (degrees_of_freedom * total_variance + (difference - offsets[index]) ** 2)
        inverse_kernels[index] = degrees_of_freedom * total_variance * reciprocal
        densities[index] = degrees_of_freedom * np.sqrt(total_variance) * reciprocal
    for _ in range((degrees_of_freedom - 1) // 2):
        for index in range(len(offsets)):
            densities[index] *= inverse_kernels[index]
    average = 0.0
    for index in range(len(offsets)):
        average += probabilities[index] * densities[index]
    return average


@compile_kernel()
def _add_carrier_log_likelihoods(
    constants: ScoringConstants,
    templates: TemplateArrays,
    grid: OffsetGrid,
    value: float,
    burst_variance: float,
    offset_template_count: int,
    scores: np.ndarray,
) -> np.ndarray:
    """Add the carrier's log-density to `scores`, and return the likelihood of each of the grid's offsets."""
    carrier = constants.carrier_index
    degrees_of_freedom = constants.degrees_of_freedom
    offset_likelihoods = np.zeros(len(grid.offsets))
    densities = np.empty(len(grid.offsets))
    likeliest_offset = grid.offsets[find_maximum(grid.probabilities)]
    between_variance = constants.between_variances[carrier]
    unrelated_density = compute_density(
        _UNRELATED_Z_SCORE * np.sqrt(between_variance), between_variance, degrees_of_freedom
    )
    peak = -np.inf
    for row in range(offset_template_count):
        peak = max(peak, scores[GENUINE, row], scores[IMPOSTOR, row])
    for hypothesis in (GENUINE, IMPOSTOR):
        is_impostor = hypothesis == IMPOSTOR
        prior = constants.unenrolled_probability if is_impostor else 1 - constants.unenrolled_probability
        added_variance = between_variance if is_impostor else 0.0
        min_density = unrelated_density if is_impostor else 0.0
        for row in range(len(templates.weights)):
            difference = value - templates.values[row, carrier]
            variance = burst_variance + added_variance + templates.standard_errors[row, carrier] ** 2
            weight = prior * templates.weights[row] * np.exp(scores[hypothesis, row] - peak)
            if row >= offset_template_count:
                density = compute_density(difference, variance, degrees_of_freedom)
            elif weight < _NEGLIGIBLE_WEIGHT:
                density = compute_density(difference - likeliest_offset, variance, degrees_of_freedom)
            else:
                density = _average_over_offsets(grid, difference, variance, degrees_of_freedom, densities)
                for index in range(len(densities)):
                    offset_likelihoods[index] += weight * (densities[index] + min_density)
            scores[hypothesis, row] += np.log(density if density > _TINY else _TINY)
    return offset_likelihoods


@compile_kernel(make_signature(CONSTANTS, TEMPLATES, GRID, "f8[::1], f8[::1], i8"))
def score_templates(
    constants: ScoringConstants,
    templates: TemplateArrays,
    grid: OffsetGrid,
    values: np.ndarray,
    standard_errors: np.ndarray,
    offset_template_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return one burst's log-likelihoods, (GENUINE, IMPOSTOR) × templates, and the likelihood of each offset.

    The receiver's offset applies to the first `offset_template_count` templates.
    """
    carrier = constants.carrier_index
    scores = np.zeros((2, len(templates.weights)))
    for feature in range(len(values)):
        weight = constants.feature_weights[feature]
        if feature == carrier or weight == 0:
            continue
        value = values[feature]
        burst_variance = constants.burst_variances[feature] + standard_errors[feature] ** 2
        for row in range(len(templates.weights)):
            mean = templates.values[row, feature]
            variance = burst_variance + templates.standard_errors[row, feature] ** 2
            scores[GENUINE, row] += weight * compute_feature_log_likelihood(constants, feature, value, mean, variance)
            variance += constants.between_variances[feature]
            scores[IMPOSTOR, row] += weight * compute_feature_log_likelihood(constants, feature, value, mean, variance)
    if constants.feature_weights[carrier] == 0:
        return scores, np.ones(len(grid.offsets))
    burst_variance = constants.burst_variances[carrier] + standard_errors[carrier] ** 2
    return scores, _add_carrier_log_likelihoods(
        constants, templates, grid, values[carrier], burst_variance, offset_template_count, scores
    )


@compile_kernel(make_signature(CONSTANTS, "f8"))
def compute_embedding_log_ratio(constants: ScoringConstants, distance: float) -> float:
    """Return the evidence of a squared `distance` between embeddings for the same emitter."""
    if constants.embedding_weight == 0:
        return 0.0
    genuine_distance = constants.genuine_distance
    return constants.embedding_weight * np.log(
        (genuine_distance + constants.neutral_distance) / (genuine_distance + distance)
    )


@compile_kernel(make_signature(CONSTANTS, TEMPLATES, "f8[:, ::1], f8[::1], i8, i8"))
def compute_posteriors(
    constants: ScoringConstants,
    templates: TemplateArrays,
    scores: np.ndarray,
    distances: np.ndarray,
    emitter_count: int,
    excluded_index: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each emitter's probability, and each template's log-likelihood with the embedding's evidence.

    The remainder of the probabilities is "not enrolled". The emitter `excluded_index` is taken to be not enrolled.
    """
    log_likelihoods = np.full(len(distances), -np.inf)
    peak = -np.inf
    for row in range(len(distances)):
        if templates.emitter_indices[row] != excluded_index:
            log_likelihoods[row] = scores[GENUINE, row] + compute_embedding_log_ratio(constants, distances[row])
            peak = max(peak, log_likelihoods[row], scores[IMPOSTOR, row])
    unenrolled_probability = constants.unenrolled_probability
    posteriors = np.zeros(emitter_count)
    total = _TINY
    for row in range(len(distances)):
        if templates.emitter_indices[row] != excluded_index:
            joint = (1 - unenrolled_probability) * templates.weights[row] * np.exp(log_likelihoods[row] - peak)
            posteriors[templates.emitter_indices[row]] += joint
            total += joint + unenrolled_probability * templates.weights[row] * np.exp(scores[IMPOSTOR, row] - peak)
    for index in range(emitter_count):
        posteriors[index] /= total
    return posteriors, log_likelihoods


@compile_kernel()
def find_maximum(values: np.ndarray) -> int:
    """Return the index of the first maximum. It compiles much faster than `argmax`."""
    best_index = 0
    for index in range(len(values)):
        if values[index] > values[best_index]:
            best_index = index
    return best_index


@compile_kernel("f8[::1](f8[:, :])")
def compute_outlier_scores(z_scores: np.ndarray) -> np.ndarray:
    """Return how badly each row of `z_scores` fits, from 0. NaN counts as 0."""
    scores = np.zeros(len(z_scores))
    for row in range(len(z_scores)):
        product = 1.0  # One logarithm of a product is several times as fast as a sum of logarithms.
        for z_score in z_scores[row]:
            if not np.isnan(z_score):
                product *= 1 + (min(abs(z_score), _MAX_Z_SCORE) / _OUTLIER_Z_SCORE) ** 4
            if product > _MAX_PRODUCT:
                scores[row] += np.log(product)
                product = 1.0
        scores[row] += np.log(product)
    return scores


@compile_kernel(make_signature(CONSTANTS, "f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[::1]"))
def compute_template_outlier_scores(
    constants: ScoringConstants,
    values: np.ndarray,
    standard_errors: np.ndarray,
    means: np.ndarray,
    mean_errors: np.ndarray,
    distances: np.ndarray,
) -> np.ndarray:
    """Return one burst's outlier score against each row of `means`, with the embedding's squared `distances`.

    A feature that the burst lacks counts against it. Otherwise a signal without measurable features would fit all.
    """
    z_scores = np.zeros((len(means), len(values) + 1))
    for row in range(len(means)):
        for feature in range(len(values)):
            if constants.feature_weights[feature] == 0 or np.isnan(means[row, feature]):
                continue
            variance = constants.burst_variances[feature] + standard_errors[feature] ** 2
            z_score = (values[feature] - means[row, feature]) / np.sqrt(variance + mean_errors[row, feature] ** 2)
            z_scores[row, feature] = constants.missing_z_score if np.isnan(values[feature]) else z_score
        if constants.embedding_weight != 0:
            log_ratio = np.log(distances[row] / constants.genuine_distance)
            z_scores[row, -1] = max(log_ratio, 0.0) / constants.log_distance_std
    return compute_outlier_scores(z_scores)


def compute_squared_distances(embeddings: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    if not embeddings.size:
        return np.full((len(embeddings), len(prototypes)), 1e-9)
    squared_norms = (embeddings**2).sum(1)[:, None] + np.einsum("td,td->t", prototypes, prototypes)
    return np.maximum(squared_norms - 2 * embeddings @ prototypes.T, 1e-9).astype(float)
