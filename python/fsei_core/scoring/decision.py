"""From a burst's best match to its verdict."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import keys
from ..errors import require_number
from ..io.timestamps import format_utc_time, get_unix_time
from .backend import ScoringBackend
from .conditions import ConditionLimits, Conditions
from .feature_batch import FeatureBatch
from .likelihood import OffsetGrid, ScoringConstants

DEFAULT_MIN_CONFIDENCE = 0.9
# The keys of a verdict that only some bursts get. A sender's own values for them are removed.
OPTIONAL_VERDICT_KEYS = ("reason", "verified", "claim_confidence", "claimed_emitter", "cluster_id", "explanation")
# Below this probability of any enrolled emitter, the reason is `no_match` and not `ambiguous`.
_MIN_ENROLLED_PROBABILITY = 0.5


@dataclass(frozen=True)
class Verdict:
    """The field names are the keys of the messages. Keys of `meta` can be read as attributes too.

    `reason` is None for a known burst; `verified` and `claim_confidence` without a `claimed_id`; and `explanation`
    unless it was requested. docs/blocks.md says when a burst has a `claimed_emitter` or a `cluster_id`.
    """

    emitter_id: str
    known: bool
    best_match: str
    confidence: float
    reason: str | None
    signal_class: str
    carrier_frequency: float
    meta: dict[str, Any]
    verified: bool | None = None
    claim_confidence: float | None = None
    claimed_emitter: str | None = None
    cluster_id: str | None = None
    explanation: list[dict[str, Any]] | None = None

    @property
    def time(self) -> str | None:
        """The burst's time in ISO 8601, if it is known."""
        unix_time = get_unix_time(self.meta)
        return None if unix_time is None else format_utc_time(unix_time)

    def __getattr__(self, key: str) -> Any:
        try:
            return self.__dict__["meta"][key]
        except KeyError:
            raise AttributeError(key) from None

    def get_result_fields(self) -> dict[str, Any]:
        """Return the keys that the verdict adds to its burst's metadata."""
        return {key: value for key, value in vars(self).items() if key != "meta" and value is not None}

    def to_dict(self) -> dict[str, Any]:
        metadata = {key: value for key, value in self.meta.items() if key not in OPTIONAL_VERDICT_KEYS}
        if time := self.time:
            metadata[keys.TIME] = time
        return metadata | self.get_result_fields()


class MatchBatch(NamedTuple):
    """Bursts against the emitters of their signal class, through one receiver.

    last_grid: the receiver's offsets, as they were for the last burst.
    features, expected: each burst's row, and its best emitter's as this receiver would measure it.
    posteriors: bursts × emitters. A row sums to its `enrolled_probabilities`; the remainder is "not enrolled".
    """

    backend: ScoringBackend
    constants: ScoringConstants
    last_grid: OffsetGrid
    features: FeatureBatch
    expected: FeatureBatch
    posteriors: np.ndarray
    best_indices: list[int]
    confidences: list[float]
    enrolled_probabilities: list[float]
    outlier_scores: list[float]


class Match(NamedTuple):
    """One `row` of a batch. `is_scored` is false if the burst's reception or waveform rules out a name."""

    batch: MatchBatch
    row: int
    is_scored: bool

    @property
    def backend(self) -> ScoringBackend:
        return self.batch.backend

    @property
    def features(self) -> FeatureBatch:
        return self.batch.features[self.row : self.row + 1]

    @property
    def expected(self) -> FeatureBatch:
        return self.batch.expected[self.row : self.row + 1]

    @property
    def posteriors(self) -> np.ndarray:
        return self.batch.posteriors[self.row]

    @property
    def outlier_score(self) -> float:
        return self.batch.outlier_scores[self.row]

    @property
    def confidence(self) -> float:
        return self.batch.confidences[self.row] if self.is_scored else 0.0


def find_rejection_reason(
    match: Match, threshold: float, min_confidence: float, conditions: Conditions, limits: ConditionLimits
) -> str | None:
    """Return why a usable burst gets no name, or None if it gets one."""
    is_fit = match.outlier_score <= threshold
    if is_fit and match.confidence >= min_confidence:
        return None
    if limits.is_weak(conditions):
        return "low_snr"
    is_enrolled = match.batch.enrolled_probabilities[match.row] >= _MIN_ENROLLED_PROBABILITY
    return "ambiguous" if is_fit and is_enrolled else "no_match"


def get_emitter_id(best_match: str, reason: str | None) -> str:
    return keys.UNKNOWN if reason else best_match


def reject_verdict(verdict: Verdict, reason: str) -> Verdict:
    return replace(verdict, emitter_id=keys.UNKNOWN, known=False, reason=reason)


def validate_min_confidence(min_confidence: float) -> None:
    require_number("min_confidence", min_confidence, 0, 1)
