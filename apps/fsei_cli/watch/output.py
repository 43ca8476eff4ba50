"""The three forms of fsei watch's standard output: JSON lines, plain lines and a live table."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol, TextIO

from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from fsei_core import keys
from fsei_core.io.jsonl import format_json_line
from fsei_core.tracking.activity import COLUMN_TITLES, ActivityTable, RowKind, escape_text, format_cells, format_event

_SHOWN_EVENT_COUNT = 5
_RESERVED_LINE_COUNT = 5  # The title, the header, the count of omitted rows, the line before the events, the cursor.
_ROW_STYLES = {RowKind.EMITTER: "", RowKind.CLUSTER: "yellow", RowKind.REASON: "dim"}
_EVENT_STYLES = {"spoof_suspected": "bold red"}
_NUMERIC_COLUMNS = ("Bursts", "Confidence", "SNR, dB")
_LINE_KEYS = (
    "reason",
    "cluster_id",
    "confidence",
    keys.SNR_DB,
    keys.CLAIMED_ID,
    "previous_id",
    "suspect",
    "verified",
)


class Display(Protocol):
    def show(self) -> AbstractContextManager[None]:
        """Return the context within which messages are shown."""

    def add_message(self, message: dict[str, Any]) -> None:
        """Show a verdict or an event. Called on a block's thread. Raise OSError if writing fails."""

    def refresh(self) -> None:
        """Called periodically on the main thread."""


def create_display(output_file: TextIO, as_json: bool, source: str) -> Display:
    if as_json:
        return _LineDisplay(output_file, format_json_line)
    console = Console(file=output_file, markup=False, highlight=False, emoji=False)
    if output_file.isatty() and not console.is_dumb_terminal:
        return _TableDisplay(console, f"Watching {escape_text(source)}. Press Ctrl-C to stop.")
    return _LineDisplay(output_file, _format_plain_line)


class _LineDisplay(Display):
    def __init__(self, output_file: TextIO, format_line: Callable[[dict[str, Any]], str]) -> None:
        self._output_file = output_file
        self._format_line = format_line

    def show(self) -> AbstractContextManager[None]:
        return nullcontext()

    def add_message(self, message: dict[str, Any]) -> None:
        print(self._format_line(message), file=self._output_file, flush=True)

    def refresh(self) -> None:
        """Do nothing: each line is written when it arrives."""


def _format_plain_line(message: dict[str, Any]) -> str:
    """Return the time, the event's name or `burst`, the emitter, and the main keys as KEY=VALUE."""
    words = [message[keys.TIME], message.get("event", "burst"), message["emitter_id"]]
    for key in _LINE_KEYS:
        if (value := message.get(key)) is not None:
            words.append(f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}")
    return " ".join(escape_text(str(word)) for word in words)


class _TableDisplay(Display):
    def __init__(self, console: Console, title: str) -> None:
        self._console = console
        self._title = title
        self._activity = ActivityTable()
        self._live = Live(
            console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=sys.stderr.isatty()
        )
        self._shown_state: tuple[int, tuple[int, int]] | None = None

    @contextmanager
    def show(self) -> Iterator[None]:
        with self._live, _log_to_current_stderr():
            self.refresh()
            yield
            self._live.update(self._render_table(is_final=True))

    def add_message(self, message: dict[str, Any]) -> None:
        if "event" in message:
            self._activity.add_event(message)
        else:
            self._activity.add_verdict(message)

    def refresh(self) -> None:
        state = (self._activity.revision, self._console.size)
        if state != self._shown_state:
            self._shown_state = state
            self._live.update(self._render_table(is_final=False), refresh=True)

    def _render_table(self, is_final: bool) -> Group:
        """Return the rows and the last events. Until the end, only the most recent rows that fit are included."""
        events = self._activity.get_events()[-_SHOWN_EVENT_COUNT:]
        all_rows = self._activity.get_rows()
        rows = all_rows
        max_row_count = max(self._console.height - _RESERVED_LINE_COUNT - len(events), 1)
        if not is_final and len(all_rows) > max_row_count:
            recent_rows = sorted(all_rows, key=lambda row: row.last_seen_time)[-max_row_count:]
            recent_keys = {(row.kind, row.name) for row in recent_rows}
            rows = [row for row in all_rows if (row.kind, row.name) in recent_keys]

        lines = [] if is_final else [Text(self._title, "dim")]
        header, *row_lines = _align_columns([COLUMN_TITLES, *map(format_cells, rows)])
        lines.append(Text(header, "bold"))
        lines += [Text(line, _ROW_STYLES[row.kind]) for row, line in zip(rows, row_lines, strict=True)]
        if len(rows) < len(all_rows):
            lines.append(Text(f"and {len(all_rows) - len(rows)} more, seen earlier", "dim"))
        if events:
            lines.append(Text())
            lines += [Text(format_event(event), _EVENT_STYLES.get(event["event"], "cyan")) for event in events]
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        return Group(*lines)


def _align_columns(rows: list[tuple[str, ...]]) -> list[str]:
    """Return one line per row. Rich's own table would shorten every column, and not only the readings at the end."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for title, cell, width in zip(COLUMN_TITLES, row, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if title in _NUMERIC_COLUMNS else cell + padding)
        lines.append("  ".join(cells).rstrip())
    return lines


@contextmanager
def _log_to_current_stderr() -> Iterator[None]:
    """Point the log handlers at `sys.stderr`, which Rich replaces in order to print above the table."""
    handlers = [
        handler
        for handler in logging.getLogger().handlers
        if isinstance(handler, logging.StreamHandler) and handler.stream is sys.__stderr__
    ]
    for handler in handlers:
        handler.setStream(sys.stderr)
    try:
        yield
    finally:
        for handler in handlers:
            handler.setStream(sys.__stderr__)
