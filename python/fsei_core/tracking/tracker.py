"""Verdicts for a sequence of bursts."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import keys
from ..burst import Burst, convert_to_bursts, normalize_name
from ..features.base import CARRIER_OFFSET
from ..model.analyzer import AnalyzedBurst
from ..model.signal_class import NO_CLASS_INDEX, EncodedBatch, PreparedBurst, SignalClass
from ..scoring.conditions import ConditionLimits
from ..scoring.decision import Match, Verdict, find_rejection_reason, get_emitter_id
from ..scoring.explanation import explain_match
from ..scoring.gallery import UNNAMED_RECEIVER, get_receiver
from ..scoring.likelihood import NO_EMITTER
from .claims import MIN_CLAIM_SUPPORT, ClaimPool, compute_claim_support
from .events import Event
from .identity_tracker import IdentityTracker, Result
from .observation import Observation
from .receiver_state import ANY_EMITTER, ReceiverState

if TYPE_CHECKING:
    from ..model.model import Model

BATCH_SIZE = 64
# Receivers' names come with the bursts, so the state of the one that has been silent for longest is dropped.
_MAX_RECEIVER_STATES = 256
_MAX_EVENT_COUNT = 1000


class Tracker:
    """Runs a model. With `adapt`, it follows receiver offsets and drift, pools claims and clusters unknown bursts.

    follow_ids: it also follows changes of the claimed IDs, and appends what they show to `events`.
    is_persistent: as in `IdentityTracker`.
    """

    def __init__(
        self, model: "Model", adapt: bool = True, follow_ids: bool = True, is_persistent: bool = False
    ) -> None:
        self.model = model
        self.events: deque[Event] = deque(maxlen=_MAX_EVENT_COUNT)
        self.identities = IdentityTracker(model, is_persistent, restores_clusters=adapt)
        self._adapt = adapt
        self._follow_ids = follow_ids
        self._receiver_states: dict[tuple[str, str, bool], ReceiverState] = {}
        self._claims = ClaimPool()
        self._is_decoding = False

    def set_model(self, model: "Model") -> None:
        """Continue with a later version of the model."""
        self.model = model
        self.identities.model = model

    def identify(
        self,
        bursts: Iterable[Any],
        sample_rate: float | None = None,
        center_frequency: float | None = None,
        explain: bool = False,
    ) -> list[Verdict]:
        """As `Model.identify`, for bursts in order of time."""
        return list(self.identify_stream(convert_to_bursts(bursts, sample_rate, center_frequency), explain))

    def identify_stream(self, bursts: Iterable[Burst], explain: bool = False) -> Iterator[Verdict]:
        return (result.verdict for result in self.match_stream(bursts, explain))

    def match_stream(self, bursts: Iterable[Burst], explain: bool = False) -> Iterator[Result]:
        """Yield results in bounded memory. Each batch is prepared while a GPU encodes the one before."""
        prepared = self.model.prepare_stream(bursts)
        wait_for_results: Callable[[], Iterable[Result]] = list
        while batch := list(islice(prepared, BATCH_SIZE)):
            wait_for_previous = wait_for_results
            wait_for_results = self.start_batch(batch, explain)
            yield from wait_for_previous()
        yield from wait_for_results()

    def start_batch(
        self, batch: Sequence[PreparedBurst], explain: bool = False, is_stepwise: bool = False
    ) -> Callable[[], Iterator[Result]]:
        """Start the encoders. The function returned waits for them, and yields the results in order.

        The model may be changed after a burst with a claim or, with `is_stepwise`, after any: no later burst has been
        matched by then.
        """
        wait_for_features = self.model.start_encoding(batch)
        return lambda: self._classify_batch(batch, wait_for_features(), explain, is_stepwise or explain)

    def remove_receiver_offset(self, observation: Observation) -> Observation:
        """Return the burst as the enrollment's receiver would have measured it, if its own has a settled offset."""
        class_index = self.model.find_signal_class(observation.space.analyzer)
        if class_index is None or observation.is_corrected:
            return observation
        signal_class = self.model.signal_classes[class_index]
        offset = self._get_receiver_state(signal_class, observation.meta).find_settled_change()
        if offset is None:
            return observation
        features = observation.features.copy()
        features.values[0, observation.space.priors.carrier_index] -= offset
        meta = observation.meta | {keys.RECEIVER: signal_class.gallery.receivers[0]}
        return observation._replace(features=features, meta=meta, is_corrected=True)

    def _classify_batch(
        self, batch: Sequence[PreparedBurst], encoded: dict[int, EncodedBatch], explain: bool, is_stepwise: bool
    ) -> Iterator[Result]:
        row_counters: dict[int, Iterator[int]] = defaultdict(count)
        rows = [next(row_counters[burst.class_index]) for burst in batch]
        for indices, claimed_id in _split_at_claims(batch, is_stepwise):
            # Each signal class and receiver has its own state, so the order matters only within these groups.
            groups = defaultdict(list)
            for index in indices:
                groups[batch[index].class_index, _get_receiver_key(batch[index].analyzed_burst.meta)].append(index)
            results: dict[int, Result] = {}
            for (class_index, _), group in groups.items():
                bursts = [batch[index] for index in group]
                if class_index == NO_CLASS_INDEX:
                    group_results = [Result(_create_unmatched_verdict(burst, claimed_id), None) for burst in bursts]
                else:
                    features, chosen_indices = encoded[class_index]
                    group_rows = np.array([rows[index] for index in group])
                    selection = EncodedBatch(features[group_rows], chosen_indices[group_rows])
                    group_results = self._match_bursts(bursts, selection, claimed_id)
                results.update(zip(group, group_results, strict=True))
            for index in indices:
                yield self._complete_result(batch[index], results[index], claimed_id, explain)

    def _complete_result(self, burst: PreparedBurst, result: Result, claimed_id: str | None, explain: bool) -> Result:
        if explain and result.match:
            result = result._replace(verdict=replace(result.verdict, explanation=explain_match(result.match)))
        if self._adapt and (claimed_id is not None or not result.verdict.known):
            result = self.identities.track_burst(burst, result, claimed_id, self._follow_ids)
            self.events += result.events
        return result

    def _match_bursts(self, bursts: list[PreparedBurst], encoded: EncodedBatch, claimed_id: str | None) -> list[Result]:
        """Match bursts of one signal class and receiver. Only a single burst may have a `claimed_id`."""
        model = self.model
        signal_class = model.signal_classes[bursts[0].class_index]
        limits = signal_class.condition_limits
        analyses = [burst.analyzed_burst for burst in bursts]
        reasons = [_find_unusable_reason(analysis, limits) for analysis in analyses]
        owner = None if claimed_id is None else self.identities.find_owner(claimed_id)
        # A burst whose claim fails moves no template.
        updatable_index = (
            ANY_EMITTER if claimed_id is None else signal_class.emitter_indices.get(owner or "", NO_EMITTER)
        )
        threshold = signal_class.backend.get_threshold(model.false_reject)
        adapts = np.array([self._adapt and reason is None for reason in reasons])
        # Where IDs show which bursts are from enrolled emitters, strangers cannot line up with those by chance.
        self._is_decoding = self._is_decoding or (claimed_id is not None and bool(model.id_records))
        updates_offset = owner is not None or not self._is_decoding
        state = self._get_receiver_state(signal_class, analyses[0].meta)
        matches = state.match_batch(*encoded, adapts, updates_offset, updatable_index, model.min_confidence, threshold)
        emitter_ids = signal_class.gallery.emitter_ids
        class_name = signal_class.name
        class_frequency = signal_class.analyzer.front_end.center_frequency
        results = []
        for row, (analysis, reason) in enumerate(zip(analyses, reasons, strict=True)):
            match = Match(matches, row, is_scored=not (reason and (model.min_confidence or analysis.is_noise)))
            if match.is_scored:
                reason = find_rejection_reason(match, threshold, model.min_confidence, analysis.conditions, limits)
            best_match = emitter_ids[matches.best_indices[row]]
            verdict = Verdict(
                get_emitter_id(best_match, reason),
                reason is None,
                best_match,
                round(match.confidence, 4),
                reason,
                class_name,
                _get_carrier_frequency(analysis, class_frequency),
                analysis.meta,
            )
            has_claim = claimed_id is not None
            results.append(
                self._verify_claim(verdict, match, signal_class, owner) if has_claim else Result(verdict, match)
            )
        return results

    def _verify_claim(self, verdict: Verdict, match: Match, signal_class: SignalClass, owner: str | None) -> Result:
        owner_index = signal_class.emitter_indices.get(owner or "")
        confidence = 0.0
        if owner and owner_index is not None and match.is_scored:
            confidence = float(match.posteriors[owner_index])
            confidence = self._claims.add_burst(owner, confidence) if self._adapt else confidence
        is_fit = match.outlier_score <= signal_class.backend.get_threshold(self.model.false_reject)
        is_supported = verdict.best_match == owner and is_fit and verdict.reason != "noise"
        is_of_class = verdict.reason not in ("noise", "other_signal_class")
        support = compute_claim_support(match, owner_index) if is_of_class else 0.0
        verdict = replace(
            verdict,
            verified=is_supported and confidence >= self.model.min_confidence,
            claim_confidence=round(confidence, 4),
            claimed_emitter=owner if is_fit and support >= MIN_CLAIM_SUPPORT else None,
        )
        # Bad reception can leave a claim standing, but is no evidence against it.
        is_evidence = owner and (match.is_scored or verdict.reason == "other_signal_class")
        return Result(verdict, match, support if is_evidence else None)

    def _get_receiver_state(self, signal_class: SignalClass, meta: dict[str, Any]) -> ReceiverState:
        name, is_tuned = _get_receiver_key(meta)
        # A class without a center frequency cannot relate a stated one to its own, which is like a new receiver.
        is_unrelated = is_tuned and not signal_class.analyzer.front_end.center_frequency
        key = (signal_class.analyzer.digest, name, is_unrelated)
        state = self._receiver_states.pop(key, None)
        if state is None or state.signal_class is not signal_class:
            known_offset = None if is_unrelated else _get_known_offset(signal_class, name)
            if state and state.known_offset == known_offset:
                state.set_signal_class(signal_class)
            else:
                state = ReceiverState(signal_class, known_offset)
        self._receiver_states[key] = state
        if len(self._receiver_states) > _MAX_RECEIVER_STATES:
            del self._receiver_states[next(iter(self._receiver_states))]
        return state


def _split_at_claims(batch: Sequence[PreparedBurst], is_stepwise: bool) -> Iterator[tuple[range, str | None]]:
    """Yield each run of bursts without claims, and each other burst alone with its claimed ID."""
    start = 0
    for index, burst in enumerate(batch):
        claim = burst.analyzed_burst.meta.get(keys.CLAIMED_ID)
        if claim is not None or is_stepwise:
            yield range(start, index), None
            yield range(index, index + 1), None if claim is None else normalize_name(str(claim))
            start = index + 1
    yield range(start, len(batch)), None


def _get_receiver_key(meta: dict[str, Any]) -> tuple[str, bool]:
    """Return the receiver's name, and whether the burst states a center frequency."""
    return get_receiver(meta), bool(meta.get(keys.CENTER_FREQUENCY))


def _find_unusable_reason(burst: AnalyzedBurst, limits: ConditionLimits) -> str | None:
    if burst.is_noise:
        return "noise"
    return limits.find_violation(burst.conditions) or (None if burst.fits_signal_class else "other_signal_class")


def _create_unmatched_verdict(prepared: PreparedBurst, claimed_id: str | None) -> Verdict:
    """Return the verdict of a model that has no emitters yet."""
    burst = prepared.analyzed_burst
    reason = "noise" if burst.is_noise else "other_signal_class"
    carrier_frequency = _get_carrier_frequency(burst, None)
    verdict = Verdict(keys.UNKNOWN, False, keys.UNKNOWN, 0.0, reason, "generic", carrier_frequency, burst.meta)
    return verdict if claimed_id is None else replace(verdict, verified=False, claim_confidence=0.0)


def _get_carrier_frequency(burst: AnalyzedBurst, class_frequency: float | None) -> float:
    center_frequency = class_frequency or Burst(burst.iq, burst.meta).stream_center_frequency or 0
    return round(float(center_frequency + burst.features[CARRIER_OFFSET][0]), 1)


def _get_known_offset(signal_class: SignalClass, receiver: str) -> float | None:
    """Return a receiver's offset at enrollment, or None if that is unknown. An unnamed one is taken for the first."""
    gallery = signal_class.gallery
    if receiver in gallery.receivers and gallery.is_receiver_linked(index := gallery.receivers.index(receiver)):
        return float(signal_class.backend.receiver_offsets[index])
    return 0.0 if receiver == UNNAMED_RECEIVER else None
