"""What follows a burst's match: the cluster of an unknown burst, and what its claimed ID shows."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import keys
from ..io.timestamps import get_unix_time
from ..model.analyzer import AnalyzedBurst
from ..model.id_record import IdRecord, assign_id
from ..model.signal_class import PreparedBurst
from ..scoring.decision import Match, Verdict, reject_verdict
from ..scoring.feature_batch import FeatureBatch
from .events import ID_CHANGED, SPOOF_SUSPECTED, Event, IdAssignment
from .id_tracker import IdTracker, PendingBurst
from .observation import FeatureSpace, Observation
from .provisional_classes import ProvisionalClasses
from .stream_clock import StreamClock
from .unknown_clusters import UnknownClusters

if TYPE_CHECKING:
    from ..model.model import Model

# A burst counts toward a spoof below this support of its claim.
_MAX_FOREIGN_SUPPORT = 0.2
# The probability that is counted for a best match that fails the test of fit.
_MAX_OUTLIER_PROBABILITY = 0.5
_OBSERVED_KEYS = (keys.RECEIVER, keys.CENTER_FREQUENCY, keys.TIME, keys.RX_TIME)


class Result(NamedTuple):
    """`match` is None if the model is empty. `claim_support` is None without a claim that could be scored."""

    verdict: Verdict
    match: Match | None
    claim_support: float | None = None
    events: tuple[Event, ...] = ()
    assignment: IdAssignment | None = None


class IdentityTracker:
    """With `is_persistent`, what it finds will be stored: an emitter without an ID gets the one that it sends."""

    def __init__(self, model: "Model", is_persistent: bool, restores_clusters: bool) -> None:
        self.model = model
        self.clusters = UnknownClusters(model.last_cluster_number)
        self.ids = IdTracker()
        self._is_persistent = is_persistent
        self._clock = StreamClock()
        self._provisional_classes = ProvisionalClasses(fits_extractors=is_persistent)
        self._synchronized_state: tuple[object, object] = (None, None)
        self._id_records: tuple[IdRecord, ...] = ()
        for stored in model.clusters if restores_clusters else ():
            if model.find_signal_class(stored.analyzer) is None:
                self._provisional_classes.add_analyzer(stored.analyzer)
            self.clusters.restore_clusters(stored, FeatureSpace.from_analyzer(stored.analyzer))

    def find_owner(self, claimed_id: str) -> str | None:
        self._follow_emitters()
        return self.ids.owners.get(claimed_id)

    def estimate_report_interval(self, record: IdRecord) -> float:
        self._follow_emitters()
        return self.ids.get_report_interval(record.emitter_id)

    def observe_in_class(self, prepared: PreparedBurst, match: Match) -> Observation:
        """Return the burst as its signal class measured it."""
        analysis = prepared.analyzed_burst
        backend = match.backend
        analyzer = self.model.signal_classes[prepared.class_index].analyzer
        space = FeatureSpace(analyzer, backend.priors, backend.within_stds, backend.get_constants())
        return Observation(space, match.features.copy(), analysis.conditions, _select_metadata(analysis))

    def track_burst(self, prepared: PreparedBurst, result: Result, claimed_id: str | None, follow_ids: bool) -> Result:
        """Return `result` with its cluster, and with the events that its claim causes."""
        verdict = result.verdict
        clock_time = self._clock.advance(verdict.meta) if claimed_id is not None else 0.0
        owner = None if claimed_id is None else self.find_owner(claimed_id)
        if claimed_id is not None and owner:
            self.ids.histories[claimed_id].add_claim(clock_time)
        is_pending = follow_ids and claimed_id is not None and not owner
        is_foreign = result.claim_support is not None and result.claim_support < _MAX_FOREIGN_SUPPORT
        if not (is_pending or is_foreign or _is_clusterable(result)):
            return result
        observation = self._observe_burst(prepared, result.match, claimed_id is not None)
        if observation is None:
            return result
        if is_pending and claimed_id is not None:
            result = self._track_pending_id(result, observation, claimed_id, clock_time)
        if _is_clusterable(result):
            # An ambiguous burst is probably an enrolled emitter's, so it starts no cluster.
            cluster_id = self.clusters.add_observation(observation, result.verdict.reason != "ambiguous")
            result = result._replace(verdict=replace(result.verdict, cluster_id=cluster_id))
        if is_foreign and follow_ids and claimed_id is not None and owner:
            result = self._track_foreign_claim(result, observation, claimed_id, clock_time)
        return result

    def _observe_burst(self, prepared: PreparedBurst, match: Match | None, is_decoded: bool) -> Observation | None:
        """Return the burst as measured by the most specific signal class, enrolled or provisional, that it fits."""
        burst = prepared.unrecognized_burst
        if prepared.analyzed_burst.is_noise and not is_decoded:
            return None
        found = burst and self._provisional_classes.find_specific_space(burst, self.model, is_decoded)
        if not found and match and prepared.analyzed_burst.fits_signal_class:
            return self.observe_in_class(prepared, match)
        if burst is None:
            return None
        space, analysis = found or self._provisional_classes.analyze_generically(burst, self.model)
        if analysis.is_noise:
            return None
        features = FeatureBatch.from_estimates([analysis.features], space.priors.feature_names)
        return Observation(space, features, analysis.conditions, _select_metadata(analysis))

    def _track_pending_id(self, result: Result, observation: Observation, claimed_id: str, clock_time: float) -> Result:
        verdict = result.verdict
        is_of_class = result.match is not None and verdict.reason not in ("noise", "other_signal_class")
        is_badly_received = is_of_class and result.match is not None and not result.match.is_scored
        probability = result.match.confidence if result.match else 0.0
        if verdict.reason in ("no_match", "low_snr"):
            probability = min(probability, _MAX_OUTLIER_PROBABILITY)
        burst = PendingBurst(
            clock_time, observation, verdict.best_match if is_of_class else None, probability, is_badly_received
        )
        assignment = self.ids.add_pending_burst(claimed_id, burst)
        if assignment and assignment.emitter_id and (assignment.previous_id or self._is_persistent):
            return self._accept_id(result, assignment, assignment.emitter_id)
        if verdict.known and self.ids.is_other_unit(claimed_id, verdict.best_match):
            result = result._replace(verdict=reject_verdict(verdict, "ambiguous"))
        return result if assignment is None or assignment.emitter_id else result._replace(assignment=assignment)

    def _accept_id(self, result: Result, assignment: IdAssignment, emitter_id: str) -> Result:
        claimed_id = assignment.claimed_id
        previous_id = assignment.previous_id
        self._set_id_records(assign_id(self._id_records, emitter_id, claimed_id, previous_id))
        event = Event(ID_CHANGED, get_event_time(result.verdict), emitter_id, claimed_id, previous_id)
        verdict = replace(result.verdict, claimed_emitter=emitter_id)
        return result._replace(verdict=verdict, events=(event,) if previous_id else (), assignment=assignment)

    def _track_foreign_claim(
        self, result: Result, observation: Observation, claimed_id: str, clock_time: float
    ) -> Result:
        verdict = result.verdict
        owner = self.ids.owners[claimed_id]
        # A genuine burst that is damaged fits no signal class, and so shows nothing.
        if verdict.reason == "other_signal_class" and observation.space.analyzer.extractor.is_fallback:
            return result
        other_emitter = verdict.emitter_id if verdict.known else None
        history = self.ids.histories[claimed_id]
        if not history.add_foreign_burst(clock_time, observation, result.claim_support or 0.0, other_emitter):
            return result
        suspect = other_emitter or verdict.cluster_id
        event = Event(SPOOF_SUSPECTED, get_event_time(verdict), owner, claimed_id, suspect=suspect)
        return result._replace(events=(event,))

    def _follow_emitters(self) -> None:
        model = self.model
        signal_classes, id_records = self._synchronized_state
        if signal_classes is not model.signal_classes or id_records is not model.id_records:
            self._synchronized_state = (model.signal_classes, model.id_records)
            self._set_id_records(model.id_records)

    def _set_id_records(self, id_records: tuple[IdRecord, ...]) -> None:
        self._id_records = id_records
        self.ids.set_emitters(self.model.emitters, id_records)


def get_event_time(verdict: Verdict) -> float:
    return get_unix_time(verdict.meta) or time.time()


def _is_clusterable(result: Result) -> bool:
    """Return whether the burst is unknown although it was received well enough to be scored."""
    reason = result.verdict.reason
    is_weak_but_scored = reason == "low_snr" and result.match is not None and result.match.is_scored
    return is_weak_but_scored or reason in ("no_match", "ambiguous", "other_signal_class")


def _select_metadata(analysis: AnalyzedBurst) -> dict[str, Any]:
    return {key: analysis.meta[key] for key in _OBSERVED_KEYS if key in analysis.meta}
