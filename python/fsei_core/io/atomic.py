"""File writes that either complete or change nothing."""

import io
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from ..errors import FseiError, wrap_errors


class PendingFile:
    """The next version of the file at `path`, which is a hidden file until `commit`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._target_path = path.resolve()  # Replace a symbolic link's target, not the link.
        self._temporary_path = self._target_path.with_name(f".{uuid.uuid4().hex}.part")

    def reserve(self, byte_count: int) -> None:
        """Allocate disk space, so that a `commit` of up to `byte_count` bytes succeeds even if the disk fills."""
        with wrap_errors(f"cannot write {self._path}"), self._temporary_path.open("ab") as file:
            file.write(bytes(max(byte_count - file.tell(), 0)))

    def commit(self, content: bytes) -> None:
        """Replace the file with `content`, which uses up the reserved space."""
        try:
            self._temporary_path.touch()
            with self._temporary_path.open("r+b") as file:  # Truncating first would free the reserved space.
                file.write(content)
                file.truncate()
                os.fsync(file.fileno())
            if self._target_path.is_file():
                shutil.copymode(self._target_path, self._temporary_path)
            self._temporary_path.replace(self._target_path)
        except OSError as error:
            raise FseiError(f"cannot write {self._path}: {error.strerror}") from error
        finally:
            self.discard()

    def discard(self) -> None:
        """Free the reserved space."""
        with suppress(OSError):
            self._temporary_path.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`. A crash or a full disk leaves an existing file intact."""
    PendingFile(path).commit(content)


def append_atomically(file: io.FileIO, content: bytes) -> None:
    """Append `content`. On a write error, remove the part that was written, and raise FseiError."""
    view = memoryview(content)
    written_count = 0
    try:
        while written_count < len(content):
            written_count += file.write(view[written_count:])
    except OSError as error:
        if written_count and file.seekable():
            file.seek(-written_count, os.SEEK_CUR)
            file.truncate()
        raise FseiError(f"cannot write {file.name}: {error.strerror}") from error
