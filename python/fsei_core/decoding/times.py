"""Parsing of the times in a decoder's messages and in a label table."""

import re
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ..errors import FseiError

_MIN_UNIX_TIME = 1e9  # September 2001. No recording lasts this many seconds.
_MAX_UNIX_TIME = 1e11  # Larger values are in milliseconds or a finer unit.
_SECONDS_PER_MINUTE = 60.0
_SECONDS_PATTERN = re.compile(r"@?((?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?) ?s?", re.IGNORECASE)
_DAY_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y")
_DATE_PATTERN = re.compile(
    r"(\d+[-/. ]\w+[-/. ]\d+)[T ]+(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)


class LoggedTime(NamedTuple):
    """A time as a message or a table states it.

    seconds: from the Unix epoch if `is_absolute`, and otherwise from the start of the recording.
    resolution: the seconds that truncation may have removed: 60 or 1, or 0 for a time with a fraction.
    lacks_time_zone: whether it is a date without a UTC offset.
    """

    seconds: float
    resolution: float
    is_absolute: bool
    lacks_time_zone: bool = False


def parse_time_zone(text: str) -> tzinfo:
    """Return the time zone for an IANA name (Europe/Berlin), `UTC`, or a UTC offset (+01:00)."""
    if text.upper() in ("Z", "UTC"):
        return timezone.utc
    try:
        if not text.startswith(("+", "-")):
            return ZoneInfo(text)
        offset = text.replace(":", "").ljust(len("+hhmm"), "0")
        return datetime.strptime(offset, "%z").tzinfo or timezone.utc
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise FseiError(f"the time zone {text!r:.40} is neither a name such as Europe/Berlin nor +HH:MM") from None


def parse_time(text: str, time_zone: tzinfo | None) -> LoggedTime:
    """Parse seconds (1.25, 1,25 or @1.25s), a Unix time, or a date, by default in `time_zone` or local."""
    if match := _SECONDS_PATTERN.fullmatch(text):
        return _parse_seconds(match[1].replace(",", "."))
    if match := _DATE_PATTERN.fullmatch(text):
        return _parse_date(match, time_zone)
    raise FseiError("expected seconds such as 12.5, or a date such as 2024-05-31 12:00:00.5")


def _parse_seconds(number: str) -> LoggedTime:
    seconds = float(number)
    if seconds > _MAX_UNIX_TIME:
        raise FseiError("it is too large; give a Unix time in seconds, not milliseconds")
    is_absolute = seconds >= _MIN_UNIX_TIME
    # A column of whole Unix times gains the suffix .0 when a program converts it to floating point.
    is_whole = seconds.is_integer() and ("." not in number or (is_absolute and number.endswith(".0")))
    return LoggedTime(seconds, 1.0 if is_whole else 0.0, is_absolute)


@lru_cache
def _parse_day(text: str) -> datetime:
    """Return the start of the day that `text` names. Raise FseiError unless it has exactly one reading."""
    days = set()
    for day_format in _DAY_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(text, day_format))
    if len(days) > 1:
        raise FseiError("either the day or the month may come first; write dates as YYYY-MM-DD")
    if not days:
        raise FseiError("expected a valid date in the form YYYY-MM-DD")
    return days.pop()


def _parse_date(match: re.Match[str], time_zone: tzinfo | None) -> LoggedTime:
    """Python 3.10's `fromisoformat` accepts neither Z, nor +0100, nor a fraction of any length."""
    day, hour, minute, second, fraction, offset = match.groups()
    zone = parse_time_zone(offset) if offset else time_zone
    date = _parse_day(day).replace(hour=int(hour), minute=int(minute), second=int(second or 0), tzinfo=zone)
    if date.utcoffset() != date.replace(fold=1).utcoffset():
        raise FseiError(f"the clocks of {zone} change in that hour; give a UTC offset, such as --time-zone +01:00")
    if fraction:
        return LoggedTime(date.timestamp() + float(fraction.replace(",", ".")), 0.0, True, not offset)
    return LoggedTime(date.timestamp(), 1.0 if second else _SECONDS_PER_MINUTE, True, not offset)
