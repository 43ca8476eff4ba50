"""Why a burst got its score, feature by feature."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from .decision import Match
from .likelihood import compute_embedding_log_ratio, compute_feature_log_likelihoods, compute_squared_distances


def explain_match(match: Match) -> list[dict[str, Any]]:
    """Return one entry for each scored feature and for the embedding, the most influential first.

    `match` must be the last of its batch. `log_odds` is the feature's evidence, taken alone, for the best
    match against an emitter that is not enrolled.
    `share` is that over the sum of all magnitudes, so it is negative for evidence against the match.
    """
    backend = match.backend
    priors = backend.priors
    values = match.features.values[0]
    constants = match.batch.constants
    grid = match.batch.last_grid
    templates = backend.templates
    expected = match.expected
    variances = constants.burst_variances + match.features.standard_errors[0] ** 2
    genuine = compute_feature_log_likelihoods(constants, values, variances, expected.values, expected.standard_errors)[
        0
    ]
    population_values = values.copy()
    population_values[priors.carrier_index] -= grid.offsets[grid.probabilities.argmax()]
    impostors = compute_feature_log_likelihoods(
        constants,
        population_values,
        variances + constants.between_variances,
        templates.features.values,
        templates.features.standard_errors,
    )
    log_odds = genuine - logsumexp(impostors, axis=0, b=templates.weights[:, None] / backend.emitter_count)
    log_odds *= priors.feature_weights
    stds = np.sqrt(variances + expected.standard_errors[0] ** 2)
    rows = [
        (priors.feature_names[index], priors.units[index], values[index], mean, stds[index], log_odds[index])
        for index, mean in enumerate(expected.values[0])
        if priors.is_scored[index] and not (np.isnan(values[index]) and np.isnan(mean))
    ]
    embedding = priors.embedding
    if embedding.weight:
        distance = compute_squared_distances(match.features.embeddings, expected.embeddings)[0, 0]
        std = embedding.genuine_distance * embedding.log_distance_std
        log_ratio = compute_embedding_log_ratio(constants, distance)
        rows.append(("embedding", "distance", distance, embedding.genuine_distance, std, log_ratio))
    total = sum(abs(row[-1]) for row in rows) or 1.0
    return [
        {
            "feature": name,
            "unit": unit,
            "measured": float(measured),
            "expected": float(mean),
            "std": float(std),
            "log_odds": round(float(evidence), 3),
            "share": round(float(evidence / total), 3),
        }
        for name, unit, measured, mean, std, evidence in sorted(rows, key=lambda row: -abs(row[-1]))
    ]
