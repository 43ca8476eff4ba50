"""Turning the tracker's findings into changes of the model."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from ..errors import FseiError
from ..limits import MAX_NAME_LENGTH
from ..model.id_record import assign_id, map_ids_to_emitters
from ..model.model import Model
from ..model.shared_file import SharedModelFile
from ..model.signal_class import PreparedBurst
from ..scoring.decision import Match, Verdict
from .events import NEW_EMITTER, Event, IdAssignment
from .identity_tracker import Result, get_event_time
from .observation import Observation, create_gallery
from .template_refresh import TemplateRefresh
from .tracker import Tracker

log = logging.getLogger(__name__)

# Anyone can transmit an ID, so learning stops at this many emitters.
MAX_LEARNED_EMITTERS = 1000
_SUFFIX_LENGTH = 8


class Learner:
    """Stores each emitter's IDs. With `enrolls_ids`, it also enrolls new IDs and refreshes the templates."""

    def __init__(self, file: SharedModelFile, tracker: Tracker, enrolls_ids: bool) -> None:
        self._file = file
        self._tracker = tracker
        self._enrolls_ids = enrolls_ids
        self._refresh = TemplateRefresh()
        self._has_logged_failure = False

    def learn_from_burst(self, burst: PreparedBurst, result: Result) -> Result:
        """Change the model as `result` suggests, and return it with the events of that change."""
        verdict = result.verdict
        if assignment := result.assignment:
            if assignment.emitter_id:
                self._file.apply_change(partial(_store_id, assignment=assignment))
            elif self._enrolls_ids:
                return self._enroll_new_id(result, assignment)
        elif self._enrolls_ids and result.match and verdict.verified:
            self._keep_verified_burst(burst, verdict, result.match)
        return result

    def refresh_templates(self) -> None:
        if observations := self._refresh.take_observations():
            self._file.apply_change(partial(_add_refresh_bursts, observations=observations))

    def _keep_verified_burst(self, burst: PreparedBurst, verdict: Verdict, match: Match) -> None:
        if not self._refresh.count_verified_burst(verdict.best_match):
            return
        observation = self._tracker.remove_receiver_offset(self._tracker.identities.observe_in_class(burst, match))
        self._refresh.observations.append((verdict.claimed_id, observation))
        if self._refresh.is_due(len(self._file.model.emitters)):
            self.refresh_templates()

    def _enroll_new_id(self, result: Result, assignment: IdAssignment) -> Result:
        model = self._file.model
        name = _choose_name(assignment.claimed_id, model.emitters)
        observations = [self._tracker.remove_receiver_offset(item) for item in assignment.observations]
        try:
            if len(model.emitters) >= MAX_LEARNED_EMITTERS:
                raise FseiError(f"the model has {MAX_LEARNED_EMITTERS:,} emitters; remove some with `fsei forget`")
            enroll = partial(enroll_observations, name=name, observations=observations)
            self._file.apply_change(partial(enroll, claimed_id=assignment.claimed_id))
        except FseiError as error:
            if not self._has_logged_failure:
                log.error("new IDs are not enrolled: %s", error)
            self._has_logged_failure = True
            return result
        clusters = self._tracker.identities.clusters
        if cluster_id := clusters.find_cluster_id(assignment.observations[-1]):
            clusters.remove_cluster(cluster_id)
        event = Event(NEW_EMITTER, get_event_time(result.verdict), name, assignment.claimed_id, cluster_id=cluster_id)
        return result._replace(verdict=replace(result.verdict, claimed_emitter=name), events=(event,))


def enroll_observations(
    model: Model, name: str, observations: list[Observation], claimed_id: str | None = None
) -> None:
    model.add_bursts(observations[0].space.analyzer, create_gallery([name] * len(observations), observations))
    if claimed_id:
        model.id_records = assign_id(model.id_records, name, claimed_id, None)


def _store_id(model: Model, assignment: IdAssignment) -> None:
    if assignment.emitter_id not in model.emitters:
        raise FseiError(f"{assignment.emitter_id!r}, which has the ID {assignment.claimed_id!r}, is not enrolled")
    model.id_records = assign_id(model.id_records, assignment.emitter_id, assignment.claimed_id, assignment.previous_id)
    model.has_later_enrollments = True


def _add_refresh_bursts(model: Model, observations: list[tuple[str, Observation]]) -> None:
    """Add each burst as a recording of its own, unless its ID has lost its owner."""
    owners = map_ids_to_emitters(model.emitters, model.id_records)
    by_analyzer = defaultdict(list)
    for claimed_id, observation in observations:
        if claimed_id in owners and model.find_signal_class(observation.space.analyzer) is not None:
            by_analyzer[observation.space.analyzer.digest].append((owners[claimed_id], observation))
    for pairs in by_analyzer.values():
        gallery = create_gallery([name for name, _ in pairs], [observation for _, observation in pairs])
        gallery = replace(gallery, recording_indices=np.arange(len(pairs)), is_refresh=np.ones(len(pairs), bool))
        model.add_bursts(pairs[0][1].space.analyzer, gallery)


def _choose_name(claimed_id: str, emitter_ids: tuple[str, ...]) -> str:
    """Return `claimed_id`, with a number if an emitter that has had that ID still bears it as its name."""
    numbered_names = (f"{claimed_id[: MAX_NAME_LENGTH - _SUFFIX_LENGTH]} ({number})" for number in count(2))
    return claimed_id if claimed_id not in emitter_ids else next(n for n in numbered_names if n not in emitter_ids)
