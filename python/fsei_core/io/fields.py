"""Tolerant parsing of the tuning, time and datatype in metadata that has no fixed schema."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from numbers import Real
from typing import Any
from xml.etree import ElementTree

from ..burst import Timestamp
from ..errors import FseiError
from .filename import SI_MULTIPLIERS
from .metadata import StatedMetadata
from .samples import parse_datatype

# Field names without case, punctuation or namespace, in order of precedence.
_SAMPLE_RATE_NAMES = ("samplerate", "samprate", "samplingrate", "samplingfrequency", "fs", "rxrate")
_CENTER_FREQUENCY_NAMES = (
    *("centerfrequency", "centrefrequency", "centerfreq", "centrefreq"),
    *("radiocenterfreq", "rfcarrierfrequency", "fc", "rxfreq"),
)
# A decoder's log uses these for other quantities, so each counts only beside a rate or a frequency.
_GENERIC_RATE_NAMES = ("rate",)
_GENERIC_FREQUENCY_NAMES = ("frequency", "freq")
_TIME_NAMES = ("datetime", "starttime", "epochnanos", "utcseconds", "timestamp")
_DATATYPE_NAMES = ("datatype", "sampleformat", "sampletype", "format", "dtype")
_NAME_UNITS = {"": 1.0, "hz": 1.0, "sps": 1.0, "khz": 1e3, "ksps": 1e3, "mhz": 1e6, "msps": 1e6, "ghz": 1e9}

_QUANTITY_PATTERN = re.compile(
    r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?) *([kmg]?) *(?:hz|sps|sa?/s|samples/s(?:ec)?|s)?", re.ASCII
)
_THOUSANDS_PATTERN = re.compile(r"\d{1,3}(?:,\d{3}){2,}|\d{1,3},000", re.ASCII)
_DATETIME_PATTERN = re.compile(
    r"(\d{4})[-/]?(\d\d?)[-/]?(\d\d?)[t _](\d\d?)[:_-]?(\d\d)(?:[:_-]?(\d\d)0?)?(?:[.,](\d+))?"
    r" ?(?:z|utc|gmt)? ?(?:([+-])(\d\d):?(\d\d)?z?)?",
    re.ASCII,
)
_EPOCH_SECONDS_RANGE = (1e8, 1e10)  # 1973 to 2286. The ranges of the four units do not overlap.
_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_KEY_VALUE_PATTERN = re.compile(r"([^=:]+)[=:]([^#;]*)")
_MAX_VALUE_LENGTH = 100
_MAX_INTEGER = 2**64


def parse_quantity(value: Any) -> float | None:
    """Return a finite number, or the value of text such as "1e6", "1 MS/s" or "433.92MHz". Otherwise return None."""
    if type(value) is float or (type(value) is int and abs(value) < _MAX_INTEGER):  # As JSON stores most values.
        return float(value) if math.isfinite(value) else None
    if isinstance(value, bool) or not isinstance(value, (Real, str)):
        return None
    text = str(value).strip().lower()
    if _THOUSANDS_PATTERN.fullmatch(text):
        text = text.replace(",", "")
    match = _QUANTITY_PATTERN.fullmatch(text) if len(text) <= _MAX_VALUE_LENGTH else None
    if not match:
        return None
    quantity = float(match[1]) if isinstance(value, str) else float(value)
    if match[2]:
        quantity = round(quantity * SI_MULTIPLIERS[match[2]], 3)
    return quantity if math.isfinite(quantity) else None


def parse_time(value: Any) -> Timestamp | None:
    """Return the time in a variant of ISO 8601 (UTC by default) or in a Unix time in s, ms, µs or ns, or None."""
    match = _DATETIME_PATTERN.fullmatch(str(value).strip().lower())
    if not match:
        return _parse_unix_time(value)
    year, month, day, hour, minute, second, fraction, sign, offset_hours, offset_minutes = match.groups("0")
    try:
        start_of_minute = _parse_minute((year, month, day, hour, minute), sign, offset_hours, offset_minutes)
    except ValueError:
        return None
    # datetime has neither leap seconds nor nanoseconds, so the seconds are added separately.
    return max(start_of_minute + int(second), 0), float(f"0.{fraction[:15]}")


@lru_cache(maxsize=1)  # A set of bursts has many consecutive times in one minute.
def _parse_minute(fields: tuple[str, ...], sign: str, offset_hours: str, offset_minutes: str) -> int:
    """Return the Unix time of a year, month, day, hour and minute, with a UTC offset."""
    year, month, day, hour, minute = map(int, fields)
    local_seconds = int(datetime(year, month, day, hour, minute, tzinfo=timezone.utc).timestamp())
    utc_offset = 3600 * int(offset_hours) + 60 * int(offset_minutes)
    return local_seconds + (utc_offset if sign == "-" else -utc_offset)


def _parse_unix_time(value: Any) -> Timestamp | None:
    ticks = parse_quantity(value) or 0
    for ticks_per_second in _TICKS_PER_SECOND:
        if _EPOCH_SECONDS_RANGE[0] <= ticks / ticks_per_second < _EPOCH_SECONDS_RANGE[1]:
            seconds, remainder = divmod(ticks, ticks_per_second)
            return int(seconds), remainder / ticks_per_second
    return None


def interpret_fields(fields: Iterable[tuple[str, Any]]) -> StatedMetadata:
    """Return the metadata in (name, value) pairs. The first of two fields with the same name is used."""
    values: dict[str, Any] = {}
    for name, value in fields:
        values.setdefault(re.sub(r"[^a-z]", "", name.rpartition(":")[2].lower()), value)
    sample_rate = _find_quantity(values, _SAMPLE_RATE_NAMES)
    center_frequency = _find_quantity(values, _CENTER_FREQUENCY_NAMES)
    if sample_rate:
        center_frequency = center_frequency or _find_quantity(values, _GENERIC_FREQUENCY_NAMES)
    elif center_frequency:
        sample_rate = _find_quantity(values, _GENERIC_RATE_NAMES)
    times = [parse_time(values[name]) for name in _TIME_NAMES if name in values]
    datatypes = [values[name] for name in _DATATYPE_NAMES if _is_datatype(values.get(name))]
    return StatedMetadata(next(iter(datatypes), None), sample_rate, center_frequency, next(filter(None, times), None))


def _find_quantity(values: dict[str, Any], names: tuple[str, ...]) -> float | None:
    """Return the first positive value, in Hz, among `names`, each of which may end in a unit."""
    for name in names:
        for unit, multiplier in _NAME_UNITS.items():
            quantity = parse_quantity(values.get(name + unit))
            if quantity and quantity > 0:
                return quantity if multiplier == 1 else round(quantity * multiplier, 3)
    return None


def _is_datatype(value: Any) -> bool:
    try:
        parse_datatype(value)
    except FseiError:
        return False
    return True


def decode_text(content: bytes) -> str:
    """Return `content` decoded from UTF-8, UTF-16 or UTF-32 or, failing those, Latin-1, without NUL padding."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    return text.strip("\0 \t\r\n")


def parse_fields(text: str) -> list[tuple[str, Any]]:
    """Return the (name, value) pairs in JSON, XML, or lines of `name=value` or `name: value`.

    Raise FseiError if the JSON or XML is malformed.
    """
    try:
        if text.startswith("{"):
            return list(_flatten_json(json.loads(text)))
        if text.startswith("<"):
            return list(_flatten_xml(ElementTree.fromstring(text.partition("\0")[0])))
    except (ValueError, RecursionError, ElementTree.ParseError) as error:
        raise FseiError(f"it is malformed: {error}") from error
    matches = filter(None, (_KEY_VALUE_PATTERN.match(line) for line in text.splitlines()))
    return [(match[1], match[2].strip(" \t\"',")) for match in matches if not match[1].lstrip().startswith(("#", ";"))]


def _flatten_json(entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields of `entry`, and then those of its nested objects."""
    yield from entry.items()
    for value in entry.values():
        if isinstance(value, dict):
            yield from _flatten_json(value)


def _flatten_xml(root: ElementTree.Element) -> Iterator[tuple[str, Any]]:
    for element in root.iter():
        yield element.tag.rpartition("}")[2], element.text
        yield from element.attrib.items()
