"""The verdict log block."""

import io
import os
import sys
import time
from typing import Any

from fsei_core import keys
from fsei_core.errors import FseiError, wrap_errors
from fsei_core.io.atomic import append_atomically
from fsei_core.io.jsonl import format_json_line
from fsei_core.io.timestamps import is_timestamp, is_uptime

from .runtime.pmt_conversion import to_verdict_dictionary
from .runtime.result_sink import ResultSink

_SYSTEM_TIME_KEY = "sys_time"


class verdict_log(ResultSink):
    """Appends each verdict on `ids` to `path` as a JSON line, in the format of `fsei identify --json`.

    The events on `events` are written among the verdicts, and have the key `event`.

    An empty `path` selects standard output. A line that cannot be written whole is omitted, and counted in
    `malformed`. If `rx_time` is a radio's uptime, `sys_time` adds the Unix time at which the line was written.
    """

    def __init__(self, path: str = "", n_sources: int = 1) -> None:
        self._path = path
        with wrap_errors(f"cannot write {path}"):
            self._append_text("\n" if _has_unterminated_line(path) else "")
        super().__init__("fsei_verdict_log", n_sources)

    def process_messages(self, messages: list[Any]) -> None:
        lines = []
        for message in messages:
            with self.catch_and_count_errors():
                lines.append(_format_verdict(to_verdict_dictionary(message)))
        try:
            self._append_text("".join(lines))
        except (OSError, FseiError):
            for line in lines:  # Keep those that fit, and count the others.
                with self.catch_and_count_errors("verdict"):
                    self._append_text(line)

    def _append_text(self, text: str) -> None:
        if not self._path:
            print(text, end="", file=sys.stdout, flush=True)
            return
        with io.FileIO(self._path, "a") as file:  # Reopened for each batch, to allow log rotation.
            append_atomically(file, text.encode())


def _format_verdict(verdict: dict[str, Any]) -> str:
    if is_timestamp(verdict.get(keys.RX_TIME)) and is_uptime(verdict[keys.RX_TIME]):
        verdict.setdefault(_SYSTEM_TIME_KEY, time.time())
    return format_json_line(verdict) + "\n"


def _has_unterminated_line(path: str) -> bool:
    """Return whether `path` is a readable file that ends within a line, as after a power failure."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
