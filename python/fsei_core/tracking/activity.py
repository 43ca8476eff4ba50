"""A summary of the verdicts and events so far, and its plain-text form for the monitor and the terminal."""

import math
import threading
import time
from collections import OrderedDict, deque
from datetime import datetime
from enum import IntEnum
from typing import Any, NamedTuple

from .. import keys
from ..limits import MAX_EMITTERS, MAX_NAME_LENGTH

COLUMN_TITLES = ("Emitter", "Bursts", "Last seen", "Confidence", "SNR, dB", "ID", "Readings")
MAX_UNKNOWN_ROW_COUNT = 200  # Of clusters, and of reasons.
MAX_EVENT_COUNT = 100

_EMPTY_CELL = "–"
# A decoder's fields that repeat other columns, or describe the reception and not the sensor's state.
_HIDDEN_FIELDS = frozenset(
    ("time", "model", "id", "channel", "protocol", "mic", "mod", "freq", "freq1", "freq2", "rssi", "snr", "noise")
)


class RowKind(IntEnum):
    """In the order of the table."""

    EMITTER = 0
    CLUSTER = 1
    REASON = 2


class ActivityRow(NamedTuple):
    """`name` is an emitter's name, a cluster's id or a reason. `last_seen_time` is in Unix seconds."""

    kind: RowKind
    name: str
    burst_count: int = 0
    last_seen_time: float = 0.0
    confidence: float | None = None
    snr_db: float | None = None
    claimed_id: str | None = None
    readings: dict[str, Any] | None = None


class _Promotion(NamedTuple):
    """The emitter that was made from a cluster, and the Unix time of that event."""

    emitter_id: str
    event_time: float


_MAX_ROW_COUNTS = {
    RowKind.EMITTER: MAX_EMITTERS,
    RowKind.CLUSTER: MAX_UNKNOWN_ROW_COUNT,
    RowKind.REASON: MAX_UNKNOWN_ROW_COUNT,
}


class ActivityTable:
    """One row per emitter, per cluster, and per reason of the unknown bursts outside clusters; and the last events.

    Every method is thread-safe. A full table discards the least recently updated row of the same kind. `time` may be
    Unix seconds or ISO 8601 text, and defaults to the present. `revision` increases with each change.
    """

    def __init__(self) -> None:
        self.revision = 0
        self._lock = threading.Lock()
        self._rows: dict[RowKind, OrderedDict[str, ActivityRow]] = {kind: OrderedDict() for kind in RowKind}
        self._events: deque[dict[str, Any]] = deque(maxlen=MAX_EVENT_COUNT)
        self._promotions: OrderedDict[str, _Promotion] = OrderedDict()
        self._previous_names: OrderedDict[str, str] = OrderedDict()

    def add_verdict(self, verdict: dict[str, Any]) -> None:
        """Count the burst in its row. Its id and readings also go to the row of `claimed_emitter`."""
        burst_time = _get_unix_time(verdict)
        claimed_id = _get_text(verdict, keys.CLAIMED_ID)
        owner = _get_text(verdict, "claimed_emitter")
        with self._lock:
            row = self._find_verdict_row(verdict, burst_time)
            row = row._replace(
                burst_count=row.burst_count + 1,
                last_seen_time=burst_time,
                confidence=_get_number(verdict, "confidence") if verdict["known"] else None,
                snr_db=_get_number(verdict, keys.SNR_DB),
            )
            # An emitter that sends another's id keeps its own id and readings.
            is_own_id = row.kind == RowKind.EMITTER and owner is None and row.claimed_id in (None, claimed_id)
            if is_own_id or row.kind == RowKind.CLUSTER:
                row = _apply_claim(row, verdict)
            self._store_row(row)
            if owner is not None:
                owner_row = self._get_row(RowKind.EMITTER, owner)._replace(last_seen_time=burst_time)
                self._store_row(_apply_claim(owner_row, verdict))

    def add_event(self, event: dict[str, Any]) -> None:
        """Store the event. `new_emitter` and `id_changed` update the emitter's row, which replaces its cluster's."""
        event_name = event["event"]
        emitter_id = str(event["emitter_id"])
        event_time = _get_unix_time(event)
        cluster_id = _get_text(event, "cluster_id")
        with self._lock:
            self._events.append(dict(event) if keys.TIME in event else event | {keys.TIME: event_time})
            self.revision += 1
            if event_name not in ("new_emitter", "id_changed"):
                return
            row = self._get_row(RowKind.EMITTER, emitter_id)
            if cluster_id is not None:
                _store_bounded(self._promotions, cluster_id, _Promotion(emitter_id, event_time), MAX_UNKNOWN_ROW_COUNT)
                if cluster_row := self._rows[RowKind.CLUSTER].pop(cluster_id, None):
                    row = _merge_rows(row, cluster_row)
            row = row._replace(last_seen_time=row.last_seen_time or event_time)
            self._store_row(_apply_claim(row, event))

    def expect_rename(self, name: str, new_name: str) -> None:
        """Move the row of the emitter `name` to `new_name` when a message first has that name.

        Renaming an emitter causes no event, and the request may be rejected.
        """
        with self._lock:
            _store_bounded(self._previous_names, new_name, name, MAX_EVENT_COUNT)

    def get_rows(self) -> list[ActivityRow]:
        """Return the emitters by name, then the clusters by number, then the reasons by name."""
        with self._lock:
            rows = [row for rows_by_name in self._rows.values() for row in rows_by_name.values()]
        return sorted(rows, key=_get_sort_key)

    def get_events(self) -> list[dict[str, Any]]:
        """Return the last `MAX_EVENT_COUNT` events, oldest first."""
        with self._lock:
            return list(self._events)

    def _find_verdict_row(self, verdict: dict[str, Any], burst_time: float) -> ActivityRow:
        if verdict["known"]:
            return self._get_row(RowKind.EMITTER, str(verdict["emitter_id"]))
        cluster_id = _get_text(verdict, "cluster_id")
        if cluster_id is None:
            return self._get_row(RowKind.REASON, _get_text(verdict, "reason") or "")
        # An event has its own port, so it can arrive before the verdicts that preceded it.
        promotion = self._promotions.get(cluster_id)
        if promotion and burst_time <= promotion.event_time:
            return self._get_row(RowKind.EMITTER, promotion.emitter_id)
        return self._get_row(RowKind.CLUSTER, cluster_id)

    def _get_row(self, kind: RowKind, name: str) -> ActivityRow:
        """Return the row, or an empty one. The caller must store it, since this completes an expected rename."""
        rows = self._rows[kind]
        previous_name = self._previous_names.pop(name, None) if kind == RowKind.EMITTER else None
        if name in rows:
            return rows[name]
        if previous_name is not None and previous_name in rows:
            return rows.pop(previous_name)._replace(name=name)
        return ActivityRow(kind, name)

    def _store_row(self, row: ActivityRow) -> None:
        _store_bounded(self._rows[row.kind], row.name, row, _MAX_ROW_COUNTS[row.kind])
        self.revision += 1


def format_cells(row: ActivityRow) -> tuple[str, ...]:
    """Return the printable text of each column in `COLUMN_TITLES`."""
    name = row.name
    if row.kind == RowKind.REASON:
        name = f"{keys.UNKNOWN} ({row.name})" if row.name else keys.UNKNOWN
    return (
        escape_text(name),
        str(row.burst_count),
        _format_local_time(row.last_seen_time),
        _EMPTY_CELL if row.confidence is None else f"{row.confidence:.2f}",
        _EMPTY_CELL if row.snr_db is None else f"{row.snr_db:.1f}",
        escape_text(row.claimed_id or _EMPTY_CELL),
        escape_text(_format_readings(row.readings or {}) or _EMPTY_CELL),
    )


def format_event(event: dict[str, Any]) -> str:
    """Return the local time and a description of `event`, as one line of printable text."""
    fields = {key: escape_text(str(value)) for key, value in event.items()}
    text = f"{_format_local_time(_get_unix_time(event))} {fields['event']}: {fields['emitter_id']}"
    for key, template in (
        (keys.CLAIMED_ID, ", ID {}"),
        ("previous_id", ", previously {}"),
        ("suspect", ", sent by {}"),
        ("cluster_id", ", from {}"),
    ):
        if key in fields:
            text += template.format(fields[key])
    return text


def escape_text(text: str) -> str:
    """Return `text` with its unprintable characters as escape sequences, truncated after `MAX_NAME_LENGTH`."""
    if len(text) > MAX_NAME_LENGTH:
        text = text[:MAX_NAME_LENGTH] + "…"
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _format_readings(readings: dict[str, Any]) -> str:
    return ", ".join(
        f"{field} {value:.8g}" if isinstance(value, float) else f"{field} {value}"
        for field, value in readings.items()
        if field not in _HIDDEN_FIELDS
    )


def _format_local_time(unix_seconds: float) -> str:
    try:
        return time.strftime("%H:%M:%S", time.localtime(unix_seconds))
    except (OverflowError, OSError):
        return _EMPTY_CELL


def _apply_claim(row: ActivityRow, message: dict[str, Any]) -> ActivityRow:
    """Return `row` with the id and the readings of `message`, where it has them."""
    readings = message.get(keys.DECODED)
    return row._replace(
        claimed_id=_get_text(message, keys.CLAIMED_ID) or row.claimed_id,
        readings=dict(readings) if isinstance(readings, dict) else row.readings,
    )


def _merge_rows(emitter_row: ActivityRow, cluster_row: ActivityRow) -> ActivityRow:
    """Return the more recent row under the emitter's name, with the bursts of both."""
    latest_row = max(emitter_row, cluster_row, key=lambda row: row.last_seen_time)
    burst_count = emitter_row.burst_count + cluster_row.burst_count
    return latest_row._replace(kind=RowKind.EMITTER, name=emitter_row.name, burst_count=burst_count)


def _get_sort_key(row: ActivityRow) -> tuple[RowKind, int, str]:
    """Comparing the lengths first puts unknown-9 before unknown-10."""
    return row.kind, len(row.name) if row.kind == RowKind.CLUSTER else 0, row.name


def _store_bounded(entries: OrderedDict[str, Any], key: str, value: Any, max_count: int) -> None:
    entries[key] = value
    entries.move_to_end(key)
    if len(entries) > max_count:
        entries.popitem(last=False)


def _get_text(message: dict[str, Any], key: str) -> str | None:
    value = message.get(key)
    return None if value is None else str(value)


def _get_number(message: dict[str, Any], key: str) -> float | None:
    value = message.get(key)
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _get_unix_time(message: dict[str, Any]) -> float:
    value = message.get(keys.TIME)
    if isinstance(value, str):
        try:
            return datetime.fromisoformat(value.replace("Z", "+00:00")).timestamp()  # Python 3.10 rejects the Z.
        except ValueError:
            return time.time()
    unix_seconds = _get_number(message, keys.TIME)
    return time.time() if unix_seconds is None else unix_seconds
