"""Interpretation of any decoder's message as a claim: an id, decoded fields and a time."""

import json
from datetime import tzinfo
from enum import Enum, auto
from typing import Any, NamedTuple

from .. import keys
from ..errors import FseiError, require_number, wrap_errors
from ..io.jsonl import format_json_line
from ..io.timestamps import is_uptime
from .messages import MAX_MESSAGE_LENGTH, MODEL_KEY, Decoding, Message, format_device_id, format_id
from .times import parse_time

_MAX_POSITION = 2**63
_ENVELOPE_KEYS = (keys.CLAIMED_ID, keys.RX_TIME, keys.START_SAMPLE, keys.DECIMATION, keys.TIME)


class TimeBase(Enum):
    """The origin of a time. The unit is the second, except for SAMPLE."""

    SAMPLE = auto()  # The index in the stream.
    STREAM = auto()  # The stream's first sample.
    UPTIME = auto()  # The radio's start-up.
    CALENDAR = auto()  # 1970.
    ARRIVAL = auto()  # That of `time.monotonic`.


class ClaimTime(NamedTuple):
    """A time, and the `resolution` in seconds that truncation may have removed from it."""

    base: TimeBase
    value: float
    resolution: float = 0.0


class Claim(NamedTuple):
    """A decoder's message. Its fields are stored as JSON, which is compact and has a known size."""

    claimed_id: str | None
    fields_json: str
    time: ClaimTime
    arrival_time: float

    def to_decoding(self) -> Decoding:
        return Decoding(self.claimed_id, json.loads(self.fields_json))


def find_claimed_id(message: Message, id_key: str = "") -> str | None:
    """Return the value of `id_key` if that is given, and otherwise `claimed_id` or `model/id/channel`."""
    if id_key:
        return format_id(message.get(id_key))
    return format_id(message.get(keys.CLAIMED_ID)) or format_device_id(message)


def parse_claim(message: Message, arrival_time: float, id_key: str = "", time_zone: tzinfo | None = None) -> Claim:
    """Return the claim in `message`, or raise FseiError. Dates are in `time_zone`, by default the local one."""
    claimed_id = find_claimed_id(message, id_key)
    if claimed_id is None and MODEL_KEY not in message:
        expected_keys = id_key or "claimed_id or id"
        raise FseiError(f"it has no valid {expected_keys}; its keys are {list(message)!r:.100}")
    fields = message.get(keys.DECODED)
    if not isinstance(fields, dict):
        fields = {key: value for key, value in message.items() if key not in _ENVELOPE_KEYS}
    fields_json = format_json_line(fields)
    if len(fields_json) > MAX_MESSAGE_LENGTH:
        raise FseiError(f"its fields have more than {MAX_MESSAGE_LENGTH:,} characters")
    time = _parse_claim_time(message, time_zone) or ClaimTime(TimeBase.ARRIVAL, arrival_time)
    return Claim(claimed_id, fields_json, time, arrival_time)


def parse_rx_time(value: Any) -> ClaimTime:
    """Return the time in an `rx_time`: a number of seconds, or a pair of whole and fractional seconds."""
    parts = value if isinstance(value, tuple | list) and len(value) == 2 else [value]
    for part in parts:
        require_number(keys.RX_TIME, part, 0, _MAX_POSITION)
    seconds = float(sum(parts))
    return ClaimTime(TimeBase.UPTIME if is_uptime((int(seconds), 0.0)) else TimeBase.CALENDAR, seconds)


def parse_start_sample(metadata: dict[str, Any]) -> ClaimTime:
    """Return `start_sample` as an index in the stream, also for a channel with a `decimation`."""
    decimation = metadata.get(keys.DECIMATION, 1)
    require_number(keys.START_SAMPLE, metadata[keys.START_SAMPLE], 0, _MAX_POSITION)
    require_number(keys.DECIMATION, decimation, 1, _MAX_POSITION)
    return ClaimTime(TimeBase.SAMPLE, metadata[keys.START_SAMPLE] * decimation)


def _parse_claim_time(message: Message, time_zone: tzinfo | None) -> ClaimTime | None:
    if message.get(keys.RX_TIME) is not None:
        return parse_rx_time(message[keys.RX_TIME])
    if message.get(keys.START_SAMPLE) is not None:
        return parse_start_sample(message)
    if message.get(keys.TIME) is None:
        return None
    text = str(message[keys.TIME]).strip()
    with wrap_errors(f"cannot read the time {text!r:.40}"):
        logged_time = parse_time(text, time_zone)
    base = TimeBase.CALENDAR if logged_time.is_absolute else TimeBase.STREAM
    return ClaimTime(base, logged_time.seconds, logged_time.resolution)
