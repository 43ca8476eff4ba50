"""Estimating a receiver's oscillator error from unlabeled traffic.

The error adds one offset to every carrier. Its posterior is kept on a grid, and every score is averaged over it, so
that verdicts abstain until it has settled. Each transmitter counts once, however many bursts it sends, so that no
single stranger can move the estimate. The bursts are therefore grouped by transmitter, without labels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..jit import compile_kernel
from ..kernel_types import declare_record, make_signature
from ..scoring.likelihood import (
    GRID,
    OffsetGrid,
    ScoringConstants,
    compute_density,
    compute_outlier_scores,
    find_maximum,
)
from ..scoring.priors import ScoringPriors
from .drift import interpolate_values

MAX_TRANSMITTER_COUNT = 64
NO_TRANSMITTER = -1

# To ±100 ppm, in steps that grow from 0.007 ppm at zero to 3.5% of the offset.
_GRID_PPM = 0.2 * np.sinh(np.linspace(-6.9, 6.9, 401))
_GRID_STEPS_PPM = np.gradient(_GRID_PPM)
# No transmitter can make one offset more probable than another by more than this factor.
_MIN_RELATIVE_LIKELIHOOD = 1e-3
# A transmitter's evidence halves when it has been silent for this many bursts of others, so that a change is followed.
_HALF_LIFE = 200
# The offset has settled when it lies within this distance of its mode with this probability.
_SETTLED_TOLERANCE_PPM = 2.0
_SETTLED_PROBABILITY = 0.8
# A burst joins a transmitter up to this outlier score: one feature at a z-score of 3.4, or several at less.
_MAX_MEMBER_SCORE = 1.0
# A transmitter's mean and evidence follow about this many recent bursts.
_MEMORY_LENGTH = 8


class OffsetEvidence(NamedTuple):
    """One row per transmitter. When all are in use, the one that has been silent longest is replaced.

    within_variances: of each feature, between the bursts of one transmitter.
    update_rates: the weight of each transmitter's latest burst in its row; 1 for a new one.
    last_indices: the number of each transmitter's latest burst, from 1; 0 for an unused row.
    """

    within_variances: np.ndarray
    means: np.ndarray
    log_likelihoods: np.ndarray
    update_rates: np.ndarray
    last_indices: np.ndarray


EVIDENCE = declare_record(OffsetEvidence, "f8[::1], f8[:, ::1], f8[:, ::1], f8[::1], i8[::1]")


def create_evidence(within_stds: np.ndarray) -> OffsetEvidence:
    return OffsetEvidence(
        within_stds**2,
        np.zeros((MAX_TRANSMITTER_COUNT, len(within_stds))),
        np.zeros((MAX_TRANSMITTER_COUNT, len(_GRID_PPM))),
        np.ones(MAX_TRANSMITTER_COUNT),
        np.zeros(MAX_TRANSMITTER_COUNT, np.int64),
    )


def create_prior(priors: ScoringPriors, known_offset: float | None) -> OffsetGrid:
    """`known_offset` is the receiver's at enrollment, in Hz, or None for a receiver that is new to the model."""
    hz_per_ppm = 1e-6 * priors.carrier_frequency
    mixture = priors.other_receiver_offsets if known_offset is None else priors.same_receiver_offsets
    offsets = (known_offset or 0) + hz_per_ppm * _GRID_PPM
    return OffsetGrid(offsets, (hz_per_ppm * _GRID_STEPS_PPM) ** 2 / 12, _discretize_mixture(mixture))


def find_settled_change(evidence: OffsetEvidence, prior: OffsetGrid) -> float | None:
    """Return the offset in Hz if it has settled away from the one that was assumed, and otherwise None."""
    probabilities = compute_offset_posterior(evidence, prior, NO_TRANSMITTER).probabilities
    mode = (probabilities / _GRID_STEPS_PPM).argmax()
    is_near = np.abs(_GRID_PPM - _GRID_PPM[mode]) <= _SETTLED_TOLERANCE_PPM + _GRID_STEPS_PPM[mode]
    if not _GRID_PPM[mode].round(2) or probabilities[is_near].sum() < _SETTLED_PROBABILITY:
        return None
    return float(np.average(prior.offsets[is_near], weights=probabilities[is_near]))


@compile_kernel()
def _count_transmitters(evidence: OffsetEvidence) -> int:
    count = 0
    while count < MAX_TRANSMITTER_COUNT and evidence.last_indices[count]:
        count += 1
    return count


@compile_kernel()
def find_transmitter(
    evidence: OffsetEvidence, constants: ScoringConstants, values: np.ndarray, standard_errors: np.ndarray
) -> int:
    """Return the row of the transmitter that a burst belongs to, or NO_TRANSMITTER."""
    z_scores = np.zeros((_count_transmitters(evidence), len(values)))
    for feature in range(len(values)):
        if constants.feature_weights[feature] != 0:
            variance = evidence.within_variances[feature] + standard_errors[feature] ** 2
            for row in range(len(z_scores)):
                std = np.sqrt(variance * (1 + evidence.update_rates[row]))
                z_scores[row, feature] = (values[feature] - evidence.means[row, feature]) / std
    scores = compute_outlier_scores(z_scores)
    best_row = NO_TRANSMITTER
    for row in range(len(scores)):
        if scores[row] <= _MAX_MEMBER_SCORE and (best_row == NO_TRANSMITTER or scores[row] < scores[best_row]):
            best_row = row
    return best_row


@compile_kernel(make_signature(EVIDENCE, GRID, "i8"))
def compute_offset_posterior(evidence: OffsetEvidence, prior: OffsetGrid, excluded_row: int) -> OffsetGrid:
    """Return the offsets as all transmitters but one show them. A burst's own must not confirm it."""
    transmitter_count = _count_transmitters(evidence)
    if not transmitter_count:
        return prior
    burst_count = evidence.last_indices[find_maximum(evidence.last_indices)]
    probabilities = np.zeros(len(prior.offsets))
    for row in range(transmitter_count):
        if row != excluded_row:
            weight = np.exp2((evidence.last_indices[row] - burst_count) / _HALF_LIFE)
            log_likelihoods = evidence.log_likelihoods[row]
            for index in range(len(probabilities)):
                probabilities[index] += weight * log_likelihoods[index]
    peak = probabilities[find_maximum(probabilities)]
    total = 0.0
    for index in range(len(probabilities)):
        probabilities[index] = prior.probabilities[index] * np.exp(probabilities[index] - peak)
        total += probabilities[index]
    for index in range(len(probabilities)):
        probabilities[index] /= total
    return OffsetGrid(prior.offsets, prior.variances, probabilities)


@compile_kernel()
def add_offset_evidence(evidence: OffsetEvidence, row: int, values: np.ndarray, likelihoods: np.ndarray) -> None:
    """Add a burst of the transmitter in `row`, or of a new one, with its likelihood of each offset."""
    burst_count = evidence.last_indices[find_maximum(evidence.last_indices)]
    if row == NO_TRANSMITTER:
        row = 0
        for other_row in range(MAX_TRANSMITTER_COUNT):
            if evidence.last_indices[other_row] < evidence.last_indices[row]:
                row = other_row
        rate = 1.0
        for feature in range(len(values)):
            evidence.means[row, feature] = values[feature]
    else:
        rate = max(1 / (1 / evidence.update_rates[row] + 1), 1 / _MEMORY_LENGTH)
        interpolate_values(evidence.means[row], values, rate)
    evidence.update_rates[row] = rate
    evidence.last_indices[row] = burst_count + 1
    scale = 1 / (likelihoods[find_maximum(likelihoods)] + 1e-300)
    log_likelihoods = evidence.log_likelihoods[row]
    min_log_likelihood = np.log(_MIN_RELATIVE_LIKELIHOOD)
    for index in range(len(likelihoods)):
        likelihood = scale * likelihoods[index]
        log_likelihood = np.log(likelihood) if likelihood > _MIN_RELATIVE_LIKELIHOOD else min_log_likelihood
        log_likelihoods[index] += rate * (log_likelihood - log_likelihoods[index])


@compile_kernel()
def find_likeliest_offset(grid: OffsetGrid, difference: float, variance: float, degrees_of_freedom: int) -> float:
    """Return the receiver's most probable offset, given that a burst `difference` from a template is of it."""
    best_index = find_maximum(grid.probabilities)
    best_probability = 0.0
    for index in range(len(grid.offsets)):
        density = compute_density(difference - grid.offsets[index], variance, degrees_of_freedom)
        if grid.probabilities[index] * density > best_probability:
            best_index = index
            best_probability = grid.probabilities[index] * density
    return grid.offsets[best_index]


@lru_cache
def _discretize_mixture(mixture: tuple[tuple[float, float], ...]) -> np.ndarray:
    """Return the probability of each grid cell under zero-mean normal distributions of (probability, ppm)."""
    edges = np.concatenate(([-np.inf], (_GRID_PPM[1:] + _GRID_PPM[:-1]) / 2, [np.inf]))
    probabilities = sum(weight * np.diff(ndtr(edges / std_ppm)) for weight, std_ppm in mixture) + 1e-12
    return probabilities / np.sum(probabilities)
