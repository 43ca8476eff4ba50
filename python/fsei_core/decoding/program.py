"""The location and version of the rtl_433 program."""

import re
import shutil
import subprocess

from ..errors import FseiError, wrap_errors

PROGRAM_NAME = "rtl_433"

_VERSION_TIMEOUT_SECONDS = 10
_VERSION_PATTERN = re.compile(r"rtl_433 version (\S+)")


def find_program(program: str = PROGRAM_NAME) -> str:
    """Return the path of `program`, a name on PATH or a path. Raise FseiError, with the remedy, if it is missing."""
    path = shutil.which(program)
    if path is None:
        raise FseiError(f"the program {program} is not installed; on Debian and Ubuntu, run: sudo apt install rtl-433")
    return path


def read_version(path: str) -> str:
    """Return the version of the rtl_433 program at `path`. Raise FseiError if it does not print one."""
    with wrap_errors(f"cannot run {path}"):
        result = subprocess.run(
            [path, "-c", "0", "-V"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_VERSION_TIMEOUT_SECONDS
        )
    match = _VERSION_PATTERN.search((result.stdout + result.stderr).decode(errors="replace"))
    if match is None:
        raise FseiError(f"{path} prints no version; reinstall it (Debian's package is rtl-433)")
    return match[1]
