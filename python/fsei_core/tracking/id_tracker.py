"""Deciding whose a new ID is: a known emitter's that has changed its ID, a new emitter's, or nobody's."""

from collections import defaultdict, deque
from typing import NamedTuple

from ..errors import FseiError
from ..model.cluster_gallery import validate_new_name
from ..model.id_record import IdRecord, map_ids_to_emitters
from .claims import pool_probabilities
from .events import IdAssignment
from .id_history import IdHistory
from .observation import Observation

# False decodes each make a pending ID, so the one that has been silent for longest is dropped.
MAX_PENDING_COUNT = 2048
_MIN_BURST_COUNT = 3
# The number of bursts that a new emitter needs if it resembles an enrolled one.
_LOOKALIKE_BURST_COUNT = 5
# An ID that an emitter's bursts carry less often than once for this many of its own is a decoding error.
_MAX_CLAIMS_PER_LOOKALIKE_BURST = 4
_MIN_SAME_EMITTER_PROBABILITY = 0.999
_MAX_NEW_EMITTER_PROBABILITY = 0.5
# Stands for the probability of an emitter that was not a burst's best match.
_RUNNER_UP_PROBABILITY = 0.05


class PendingBurst(NamedTuple):
    """A burst with an ID that nobody owns. `probability` is that of `best_match`, unless its reception was bad."""

    time: float
    observation: Observation
    best_match: str | None
    probability: float
    is_badly_received: bool


class IdTracker:
    """`owners` maps each ID to its emitter."""

    def __init__(self) -> None:
        self.owners: dict[str, str] = {}
        self.histories: dict[str, IdHistory] = defaultdict(IdHistory)
        self._records: dict[str, IdRecord] = {}
        self._pending: dict[str, deque[PendingBurst]] = {}

    def set_emitters(self, emitter_ids: tuple[str, ...], id_records: tuple[IdRecord, ...]) -> None:
        previous_owners = self.owners
        self.owners = map_ids_to_emitters(emitter_ids, id_records)
        self._records = {record.emitter_id: record for record in id_records}
        for claimed_id in self.histories.keys() - self.owners.keys():
            del self.histories[claimed_id]
        for claimed_id in self._pending.keys() & self.owners.keys():
            for burst in self._pending.pop(claimed_id):
                self.histories[claimed_id].add_claim(burst.time)
        names = set(emitter_ids)
        # The pending bursts name their best matches, which a rename or a removal outdates.
        if any(name not in names or self.owners.get(key, name) != name for key, name in previous_owners.items()):
            self._pending.clear()

    def get_current_id(self, emitter_id: str) -> str | None:
        """Return the emitter's stored ID, or else its name if that has been claimed, or else None."""
        if record := self._records.get(emitter_id):
            return record.current_id
        return emitter_id if emitter_id in self.histories else None

    def get_report_interval(self, emitter_id: str) -> float:
        """Return the emitter's usual seconds between transmissions, as heard or else as stored; 0 if unknown."""
        history = self.histories.get(self.get_current_id(emitter_id) or "")
        record = self._records.get(emitter_id)
        return (history.estimate_report_interval() if history else 0) or (record.report_interval if record else 0)

    def is_other_unit(self, claimed_id: str, emitter_id: str) -> bool:
        """Return whether the IDs alone show that a pending `claimed_id` is not from `emitter_id`."""
        current_id = self.get_current_id(emitter_id)
        if current_id is None:
            return False
        record = self._records.get(emitter_id)
        # An ID that returns after the emitter has given it up was another unit's all along.
        if _are_other_device_models(claimed_id, current_id) or (record and claimed_id in record.claimed_ids[:-1]):
            return True
        bursts = list(self._pending.get(claimed_id, ()))[-_MIN_BURST_COUNT:]
        return len(bursts) > 1 and self.histories[current_id].count_claims_since(bursts[0].time) > 0

    def add_pending_burst(self, claimed_id: str, latest: PendingBurst) -> IdAssignment | None:
        """Take a burst whose ID nobody owns. Return whose the ID is, once its bursts show that."""
        if not _is_valid_id(claimed_id):
            return None
        pending = self._pending.pop(claimed_id, None) or deque(maxlen=_LOOKALIKE_BURST_COUNT + 1)
        bursts = [burst for burst in pending if latest.observation.agrees_with(burst.observation)] + [latest]
        pending.append(latest)
        self._pending[claimed_id] = pending
        if len(self._pending) > MAX_PENDING_COUNT:
            del self._pending[next(iter(self._pending))]
        if len(bursts) < _MIN_BURST_COUNT or 2 * len(bursts) <= len(pending):
            return None
        return self._assign_id(claimed_id, bursts)

    def _assign_id(self, claimed_id: str, bursts: list[PendingBurst]) -> IdAssignment | None:
        # Bad reception hides a known fingerprint, so it shows a new emitter only where the IDs rule out the best match.
        bursts = [
            burst
            for burst in bursts
            if not burst.is_badly_received or self.is_other_unit(claimed_id, burst.best_match or "")
        ]
        if len(bursts) < _MIN_BURST_COUNT:
            return None
        observations = [burst.observation for burst in bursts]
        new_emitter = IdAssignment(claimed_id, None, None, observations)
        emitter_id, probability = _find_likeliest_emitter(bursts)
        if emitter_id is None or probability < _MAX_NEW_EMITTER_PROBABILITY:
            return new_emitter
        current_id = self.get_current_id(emitter_id)
        history = self.histories[current_id] if current_id else IdHistory()
        if probability >= _MIN_SAME_EMITTER_PROBABILITY and not self.is_other_unit(claimed_id, emitter_id):
            assignment = IdAssignment(claimed_id, emitter_id, current_id, observations)
            if current_id is None:
                return assignment
            if report_interval := self.get_report_interval(emitter_id):
                return assignment if history.is_silent(bursts[-1].time, report_interval) else None
        is_frequent = history.count_claims_since(bursts[0].time) <= _MAX_CLAIMS_PER_LOOKALIKE_BURST * len(bursts)
        return new_emitter if len(bursts) >= _LOOKALIKE_BURST_COUNT and is_frequent else None


def _find_likeliest_emitter(bursts: list[PendingBurst]) -> tuple[str | None, float]:
    """Return the emitter that `bursts` match best, and the pooled probability that they are from it."""
    totals: dict[str, float] = defaultdict(float)
    for burst in bursts:
        if burst.best_match:
            totals[burst.best_match] += burst.probability
    if not totals:
        return None, 0.0
    emitter_id = max(totals, key=totals.__getitem__)
    probabilities = [
        max(burst.probability, _RUNNER_UP_PROBABILITY) if burst.best_match == emitter_id else _RUNNER_UP_PROBABILITY
        for burst in bursts
    ]
    return emitter_id, pool_probabilities(probabilities)


def _are_other_device_models(first_id: str, second_id: str) -> bool:
    """Return whether both IDs have the form model/id, with different models. A new battery changes only the id."""
    return "/" in first_id and "/" in second_id and first_id.partition("/")[0] != second_id.partition("/")[0]


def _is_valid_id(claimed_id: str) -> bool:
    try:
        validate_new_name(claimed_id)
    except FseiError:
        return False
    return True
