"""The IDs that a decoder has read from an emitter."""

from dataclasses import dataclass, replace

from ..burst import validate_emitter_name
from ..errors import require_integer, require_number

MAX_IDS_PER_EMITTER = 16


@dataclass(frozen=True)
class IdRecord:
    """claimed_ids: oldest first. Only the last belongs to the emitter, because other units may draw the others again.

    report_interval: the emitter's typical time between transmissions, in seconds; 0 if unknown.
    """

    emitter_id: str
    claimed_ids: tuple[str, ...]
    report_interval: float = 0.0

    def __post_init__(self) -> None:
        require_integer("the number of claimed_ids", len(self.claimed_ids), 1, MAX_IDS_PER_EMITTER)
        require_number("report_interval", self.report_interval, 0, 1e12)
        for name in (self.emitter_id, *self.claimed_ids):
            validate_emitter_name(name)

    @property
    def current_id(self) -> str:
        return self.claimed_ids[-1]

    def append_id(self, claimed_id: str) -> "IdRecord":
        earlier_ids = [other for other in self.claimed_ids if other != claimed_id]
        return replace(self, claimed_ids=(*earlier_ids, claimed_id)[-MAX_IDS_PER_EMITTER:])


def assign_id(
    id_records: tuple[IdRecord, ...], emitter_id: str, claimed_id: str, previous_id: str | None
) -> tuple[IdRecord, ...]:
    """Return `id_records` with `claimed_id` as the emitter's current ID. `previous_id` may be its name."""
    first_record = IdRecord(emitter_id, (previous_id or claimed_id,))
    record = next((record for record in id_records if record.emitter_id == emitter_id), first_record)
    return (*(other for other in id_records if other is not record), record.append_id(claimed_id))


def merge_ids(id_records: tuple[IdRecord, ...], source_id: str, target_id: str) -> tuple[IdRecord, ...]:
    """Return `id_records` with the IDs of the emitter `source_id` as the latest of the emitter `target_id`."""
    merged = tuple(record for record in id_records if record.emitter_id != source_id)
    for record in id_records:
        for claimed_id in record.claimed_ids if record.emitter_id == source_id else ():
            merged = assign_id(merged, target_id, claimed_id, None)
    return merged


def map_ids_to_emitters(emitter_ids: tuple[str, ...], id_records: tuple[IdRecord, ...]) -> dict[str, str]:
    """Return the owner of each ID. An emitter's name is an ID of it too, unless it is one that it has given up."""
    former_ids = {record.emitter_id for record in id_records if record.emitter_id in record.claimed_ids}
    owners = {name: name for name in emitter_ids if name not in former_ids}
    return owners | {record.current_id: record.emitter_id for record in id_records}
