"""Reading the records of a label table: a CSV file, or a JSON log such as rtl_433's."""

import csv
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fsei_core.burst import normalize_name
from fsei_core.errors import FseiError

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_DELIMITER_HINT = "sep="  # Excel's first line, such as `sep=;`.
_COMMENT_PREFIXES = ("#", "```")
_REQUIRED_COLUMNS = {"time", "id"}
_UNIQUE_COLUMNS = ("time", "id", "file")
_RTL_433_COLUMNS = {"msg", "codes", "model"}
_MAX_TITLE_LINE_COUNT = 100


class Record(NamedTuple):
    """A row's non-empty values by lower-case column name, and its location for messages, such as `line 3`."""

    location: str
    values: dict[str, str]


class Table(NamedTuple):
    """The records of a file. `delimiter` is None for JSON."""

    records: list[Record]
    delimiter: str | None
    is_rtl_433_log: bool


def read_table(path: Path) -> Table:
    """Return the records of `path`, whose format is recognized from its content. All values stay text."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise FseiError("it is not UTF-8 text; save it as UTF-8 (in Excel, `CSV UTF-8`)") from None
    if header := _find_header(lines):
        return _read_csv(lines, *header)
    if not any(line.lstrip().startswith(("{", "[")) for line in lines):
        raise FseiError("it has no header row that names the columns `time` and `id`")
    records = list(_read_json_records(path, lines))
    return Table(records, None, any("model" in record.values for record in records))


def _normalize_columns(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _make_record(location: str, values: dict[str, Any]) -> Record:
    texts = {column.strip().lower(): normalize_name(text) for column, text in values.items() if isinstance(text, str)}
    return Record(location, {column: text for column, text in texts.items() if text})


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Return the index of the first line that names the required columns, and its delimiter."""
    delimiters = _DELIMITERS
    for index, line in enumerate(lines[:_MAX_TITLE_LINE_COUNT]):
        if line.lower().startswith(_DELIMITER_HINT):
            delimiters = line[len(_DELIMITER_HINT) :][:1] + _DELIMITERS
        for delimiter in delimiters:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if _REQUIRED_COLUMNS.issubset(_normalize_columns(cells)):
                return index, delimiter
    return None


def _read_csv(lines: list[str], header_index: int, delimiter: str) -> Table:
    columns: list[str] = []
    records = []
    for location, cells in _read_csv_rows(lines, header_index, delimiter):
        # Each run of rtl_433 appends a header of its own to the log.
        if _REQUIRED_COLUMNS.issubset(_normalize_columns(cells)):
            columns = _normalize_columns(cells)
            for column in _UNIQUE_COLUMNS:
                if columns.count(column) > 1:
                    raise FseiError(f"{location} has {columns.count(column)} columns named `{column}`; keep one")
        elif any(cell.strip() for cell in cells[len(columns) :]):
            raise FseiError(
                f"{location} has {len(cells)} fields, and the header has {len(columns)}; "
                f"quote the values that contain {delimiter!r}"
            )
        else:
            records.append(_make_record(location, dict(zip(columns, cells, strict=False))))
    return Table(records, delimiter, _RTL_433_COLUMNS.issubset(columns))


def _read_csv_rows(lines: list[str], header_index: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each row from the header on, except empty lines and comments."""
    terminated_lines = (line + "\n" for line in lines[header_index:])
    reader = csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = header_index + 1
    try:
        for cells in reader:
            is_comment = len(cells) == 1 and cells[0].startswith(_COMMENT_PREFIXES)
            if cells and not is_comment:
                yield f"line {line_number}", cells
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise FseiError(f"line {line_number} is not valid CSV ({error}); check its quotes") from None


def _parse_json(text: str) -> Any:
    """Return the value of `text` with its numbers as they were written, or None if it is not valid JSON."""
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError:
        return None


def _read_json_records(path: Path, lines: list[str]) -> Iterator[Record]:
    """Yield the objects of a JSON array, or of a log with one object per line."""
    document = _parse_json("\n".join(lines))
    if isinstance(document, list):
        for number, entry in enumerate(document, 1):
            if not isinstance(entry, dict):
                raise FseiError(f"entry {number} is not a JSON object")
            yield _make_record(f"entry {number}", entry)
        return
    skipped_line_numbers = []
    for number, line in enumerate(lines, 1):
        entry = _parse_json(line.rstrip(", "))
        if isinstance(entry, dict):
            yield _make_record(f"line {number}", entry)
        elif line.strip():  # The decoder's diagnostics, or a line that was truncated when it stopped.
            skipped_line_numbers.append(number)
    if skipped_line_numbers:
        log.warning(
            "%s: skipping %d lines that are not JSON objects, first line %d",
            path,
            len(skipped_line_numbers),
            skipped_line_numbers[0],
        )
