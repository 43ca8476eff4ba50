"""The JSON lines in the bytes that a decoder sends over a socket."""

import json

from ..errors import FseiError, wrap_errors
from .messages import MAX_MESSAGE_LENGTH, Message


class LineSplitter:
    """Splits bytes into JSON lines. TCP divides lines at any byte, and UDP omits their terminators."""

    def __init__(self) -> None:
        self._remainder = b""

    def push_bytes(self, content: bytes) -> list[bytes]:
        """Return the lines that `content` completes, valid or not."""
        lines = []
        if self._remainder and content.startswith((b"{", b"<")) and _is_complete(content):
            lines.append(self._remainder)  # The rest of that line was lost.
            self._remainder = b""
        *complete_lines, self._remainder = (self._remainder + content).split(b"\n")
        lines += complete_lines
        if len(self._remainder) > MAX_MESSAGE_LENGTH or _is_complete(self._remainder):
            lines.append(self._remainder)
            self._remainder = b""
        return [line for line in lines if line.strip()]


def parse_json_line(line: bytes) -> Message:
    """Return the JSON object in `line`, which may follow a syslog header."""
    with wrap_errors(f"{line!r:.40} is not a JSON object"):
        message: Message = json.loads(line[line.index(b"{") :].decode(errors="replace"), strict=False)
    return message


def _is_complete(line: bytes) -> bool:
    try:
        parse_json_line(line)
    except FseiError:
        return False
    return True
