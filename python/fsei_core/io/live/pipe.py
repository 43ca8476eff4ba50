"""Standard input and FIFOs."""

import fcntl
import io
import os
import select
import stat
from contextlib import suppress
from pathlib import Path

from ...errors import FseiError, wrap_errors
from .connection import STANDARD_INPUT, Connection

_STANDARD_INPUT_DESCRIPTOR = 0
_PIPE_CAPACITY_BYTES = 2**20  # The default limit on Linux for an unprivileged process.
_MAX_READ_BYTES = 2**18


def is_pipe_source(source: str) -> bool:
    """Return whether `source` is `-` or the path of a FIFO, which includes a shell's process substitution."""
    try:
        return source == STANDARD_INPUT or stat.S_ISFIFO(os.stat(source).st_mode)
    except (OSError, ValueError):
        return False


def enlarge_pipe(descriptor: int) -> None:
    """Raise the capacity of a pipe, where the system allows it. Only Linux has this option."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_CAPACITY_BYTES)


class PipeConnection(Connection):
    """Reads `-` or a FIFO. With `follow`, a named FIFO can be reopened for its next writer."""

    def __init__(self, source: str, follow: bool) -> None:
        self._source = source
        self._file: io.FileIO | None = None
        self.name = "standard input" if source == STANDARD_INPUT else source
        self.radio_format = None
        self.can_reopen = follow and source != STANDARD_INPUT and _is_named_fifo(Path(source))

    def open(self) -> None:
        previous_file = self._file
        with wrap_errors(f"cannot read {self.name}"):
            if self._source == STANDARD_INPUT:
                self._file = io.FileIO(_STANDARD_INPUT_DESCRIPTOR, closefd=False)
            elif is_pipe_source(self._source):  # A blocking open would wait for a writer.
                self._file = io.FileIO(os.open(self._source, os.O_RDONLY | os.O_NONBLOCK))
            else:
                raise FseiError("it is no longer a FIFO")
            if self._file.isatty():
                raise FseiError("it is a terminal; pipe samples into the command")
        if previous_file:  # Closed last, because a FIFO without a reader discards its data and breaks its writer.
            previous_file.close()
        enlarge_pipe(self._file.fileno())  # The kernel's buffer absorbs the input while another thread holds the GIL.

    def read(self, timeout_seconds: float) -> bytes:
        assert self._file
        readable_files, _, _ = select.select([self._file], [], [], timeout_seconds)
        data = self._file.read(_MAX_READ_BYTES) if readable_files else None
        if data == b"":
            raise EOFError("the writer closed it")
        return data or b""

    def close(self) -> None:
        """Keep the pipe open, so that its writer waits instead of failing while a flowgraph is reconfigured."""


def _is_named_fifo(path: Path) -> bool:
    """Return False for /dev/stdin and /dev/fd/N of an anonymous pipe, which cannot get another writer."""
    resolved_path = path.resolve()
    return resolved_path.is_fifo() and resolved_path.parent != Path("/dev/fd")
