"""What the tracker reports about IDs."""

from dataclasses import dataclass
from typing import Any

from .observation import Observation

NEW_EMITTER = "new_emitter"
ID_CHANGED = "id_changed"
SPOOF_SUSPECTED = "spoof_suspected"


@dataclass(frozen=True)
class Event:
    """The field names are the keys of the messages; docs/learning.md has their meanings. `time` is in Unix seconds."""

    event: str
    time: float
    emitter_id: str
    claimed_id: str | None = None
    previous_id: str | None = None
    suspect: str | None = None
    cluster_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class IdAssignment:
    """The finding that `claimed_id` belongs to the emitter `emitter_id` or, if that is None, to a new one.

    previous_id: the ID that the emitter had, if it had one.
    observations: the bursts that show it.
    """

    claimed_id: str
    emitter_id: str | None
    previous_id: str | None
    observations: list[Observation]
