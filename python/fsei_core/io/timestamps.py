"""Timestamps: their validation, the two meanings of `rx_time`, and their text form."""

from datetime import datetime, timezone
from typing import Any

from .. import keys
from ..burst import Timestamp

_MIN_CALENDAR_SECONDS = 315_532_800  # 1980-01-01, which would be an uptime of ten years.
_MAX_CALENDAR_SECONDS = 2**37


def is_timestamp(value: Any) -> bool:
    """Return whether `value` is a valid tuple of whole seconds and a fraction of a second."""
    if not isinstance(value, tuple) or tuple(map(type, value)) != (int, float):
        return False
    seconds, fraction = value
    return 0 <= seconds < _MAX_CALENDAR_SECONDS and 0 <= fraction < 1


def subtract_times(first: Timestamp, second: Timestamp) -> float:
    """Return `first` minus `second`, in seconds."""
    return first[0] - second[0] + first[1] - second[1]


def is_uptime(time: Timestamp) -> bool:
    """Return whether `time` counts from a radio's start-up, and not from 1970."""
    return time[0] < _MIN_CALENDAR_SECONDS


def get_unix_time(meta: dict[str, Any]) -> float | None:
    """Return a burst's time in seconds since 1970: its `rx_time` unless that is an uptime, or else its `time`."""
    for value in (meta.get(keys.RX_TIME), meta.get(keys.TIME)):
        seconds = sum(value) if isinstance(value, tuple) else value
        if isinstance(seconds, int | float) and _MIN_CALENDAR_SECONDS <= seconds < _MAX_CALENDAR_SECONDS:
            return float(seconds)
    return None


def format_utc_time(unix_seconds: float) -> str:
    """Return the time in ISO 8601, in UTC and to the millisecond."""
    return datetime.fromtimestamp(unix_seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
