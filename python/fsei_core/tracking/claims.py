"""Weighing a claimed identity against all other transmitters, over that claim's recent bursts."""

import math
from collections import defaultdict, deque
from collections.abc import Collection

import numpy as np

from ..scoring.decision import Match

# A fingerprint contradicts a claim below this probability of the claim against its strongest rival.
MIN_CLAIM_SUPPORT = 0.05
_HISTORY_LENGTH = 5
# Bursts close in time share their drift and channel, so n of them count as n to this power.
_POOLING_EXPONENT = 0.5
_MIN_PROBABILITY = 1e-6


def pool_probabilities(probabilities: Collection[float]) -> float:
    """Return the probability of a hypothesis from its probability for each of one transmitter's recent bursts."""
    clipped = [min(max(probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY) for probability in probabilities]
    mean_log_odds = sum(math.log(probability / (1 - probability)) for probability in clipped) / len(clipped)
    return 1 / (1 + math.exp(-mean_log_odds * len(clipped) ** _POOLING_EXPONENT))


def compute_claim_support(match: Match, owner_index: int | None) -> float:
    """Return the probability of the claimed emitter against its strongest rival, enrolled or not.

    Unlike the posterior, it stays high among many emitters that cannot be told apart, and for a false reject.
    """
    posteriors = match.posteriors
    if owner_index is None or not posteriors[owner_index]:
        return 0.0
    total = posteriors.sum()
    unenrolled_rival = (1 - total) * posteriors.max() / total
    rival = max(np.delete(posteriors, owner_index).max(initial=0), unenrolled_rival)
    return float(posteriors[owner_index] / (posteriors[owner_index] + rival))


class ClaimPool:
    """Only claims on enrolled emitters are kept, so its size is bounded by the model's."""

    def __init__(self) -> None:
        self._probabilities: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_HISTORY_LENGTH))

    def add_burst(self, emitter_id: str, probability: float) -> float:
        """Take the probability that one burst is from `emitter_id`, and return the pooled probability.

        Earlier bursts only reinforce this one, so that a forger can neither hide among them nor lock the owner out.
        """
        history = self._probabilities[emitter_id]
        history.append(probability)
        pooled = pool_probabilities(history)
        return max(pooled, probability) if probability > 0.5 else min(pooled, probability)
