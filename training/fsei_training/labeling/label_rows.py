"""Interpretation of a label table's records as transmissions, each with a time and an emitter name."""

import logging
import re
import time
import unicodedata
from collections import defaultdict
from datetime import timezone, tzinfo
from typing import NamedTuple

from fsei_core import keys
from fsei_core.burst import validate_emitter_name
from fsei_core.decoding.times import LoggedTime, parse_time
from fsei_core.errors import FseiError, wrap_errors

from .table_reader import Record, Table

log = logging.getLogger(__name__)

_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_ROUNDED_ID_PATTERN = re.compile(r"\d[.,]\d+E\+\d+")


class LabelRow(NamedTuple):
    """A logged transmission. `name` is None if its emitter is not identified, and `file` is empty if not stated."""

    location: str
    time: LoggedTime
    name: str | None
    file: str


def parse_rows(table: Table, file_column: str, time_zone: tzinfo | None) -> list[LabelRow]:
    """Return the transmissions in `table`. Dates without an offset are in `time_zone`, or in UTC if it is None."""
    shared_ids = _find_shared_ids(table.records)
    rows = []
    for record in table.records:
        values = record.values
        if "id" not in values and "model" not in values:
            continue
        with wrap_errors(record.location):
            name = _make_name(values, include_model=table.is_rtl_433_log or values.get("id") in shared_ids)
            logged_time = _parse_record_time(values, table, time_zone)
        rows.append(LabelRow(record.location, logged_time, name, values.get(file_column, "")))
    names = {row.name for row in rows if row.name}
    if not names:
        raise FseiError("no row has an `id`")
    _warn_about_similar_names(names)
    return _apply_finest_resolution(rows)


def _find_shared_ids(records: list[Record]) -> set[str]:
    """Return the ids that occur with several device models, or on several channels of one model."""
    devices_by_id = defaultdict(set)
    for _, values in records:
        if "id" in values and "model" in values:
            devices_by_id[values["id"]].add((values["model"], values.get("channel")))
    return {device_id for device_id, devices in devices_by_id.items() if len(devices) > 1}


def _make_name(values: dict[str, str], include_model: bool) -> str | None:
    """Return ID or, with `include_model`, MODEL-ID or MODEL-ID-chCHANNEL. Return None if there is no id."""
    device_id = values.get("id")
    if device_id is None or device_id.lower() == keys.UNKNOWN:
        return None
    if _ROUNDED_ID_PATTERN.fullmatch(device_id):
        raise FseiError(f"a spreadsheet has rounded the id {device_id!r:.40}; format the `id` column as text")
    if not include_model or "model" not in values:
        return validate_emitter_name(device_id)
    channel_suffix = f"-ch{values['channel']}" if "channel" in values else ""
    return validate_emitter_name(f"{values['model']}-{device_id}{channel_suffix}")


def _parse_record_time(values: dict[str, str], table: Table, time_zone: tzinfo | None) -> LoggedTime:
    if "time" not in values:
        raise FseiError("it has no `time`")
    text = values["time"]
    with wrap_errors(f"cannot read the time {text!r:.40}"):
        if table.delimiter == "," and _THOUSANDS_PATTERN.fullmatch(text):
            raise FseiError("its comma may separate thousands or decimals; use a decimal point only")
        logged_time = parse_time(text, time_zone or timezone.utc)
    may_be_local = table.is_rtl_433_log and logged_time.lacks_time_zone and time_zone is None
    if may_be_local and time.localtime(logged_time.seconds).tm_gmtoff:
        raise FseiError(f"rtl_433's time {text!r:.40} may be local time or UTC; specify which with --time-zone")
    return logged_time


def _apply_finest_resolution(rows: list[LabelRow]) -> list[LabelRow]:
    """Return `rows` with the resolution of the table's times from the start, since a spreadsheet writes 2.0 as 2.

    Dates and Unix times keep their own, because a log may join runs with different settings.
    """
    relative_times = [row.time for row in rows if not row.time.is_absolute]
    has_fractions = any(logged_time.resolution == 0 for logged_time in relative_times)
    names_only_starts = all(logged_time.seconds == 0 for logged_time in relative_times)
    if not (has_fractions or names_only_starts):
        return rows
    return [row if row.time.is_absolute else row._replace(time=row.time._replace(resolution=0.0)) for row in rows]


def _warn_about_similar_names(names: set[str]) -> None:
    """Warn about names that differ only in letter case, character width, spacing or a final period."""
    names_by_key = defaultdict(list)
    for name in sorted(names):
        words = unicodedata.normalize("NFKC", name).casefold().rstrip(".").split()
        names_by_key[tuple(words)].append(name)
    for similar_names in names_by_key.values():
        if len(similar_names) > 1:
            log.warning("the ids %s are spelled differently, so they are different emitters", similar_names)
