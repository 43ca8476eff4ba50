"""Oregon State University's LoRa dataset: .dat files beside SigMF metadata, in one directory tree per setup."""

import os
import re
from pathlib import Path

from fsei_core import keys
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import open_recordings

from .continuous import Capture

SLICE_LENGTH = 8192
_DOMAIN = r"(?P<domain>IQ|FFT)"
_PATH_PATTERNS = [
    re.compile(rf"/{pattern}\.dat$", re.IGNORECASE)
    for pattern in (
        rf"Day(?P<day>\d+)/Device(?P<device>\d+)/{_DOMAIN}_\d+",
        rf"Day(?P<day>\d+)/Device(?P<device>\d+)/dev\d+_rx\d+_{_DOMAIN}",
        rf"RX(?P<receiver>\d+)/Device(?P<device>\d+)_{_DOMAIN}",
        # In these directories, a file's number is the device's.
        rf"(?:Recv(?P<receiver>\d+)|Config\d+|Location\d+|\d+m)/{_DOMAIN}_(?P<device>\d+)",
    )
]


def matches_file(path: Path) -> bool:
    return bool(_parse_path(path))


def open_captures(path: Path, options: ReadOptions) -> list[Capture]:
    """Return the capture at `path`, or none if the file holds the FFT of another."""
    fields = _parse_path(path)
    if fields["domain"].upper() == "FFT":
        return []
    meta = {key: fields[key] for key in (keys.DAY, keys.RECEIVER) if fields.get(key)}
    return [Capture(recording, f"Device{fields['device']}", meta) for recording in open_recordings(path, options)]


def _parse_path(path: Path) -> dict[str, str]:
    """Return the named groups of the pattern that `path` matches, or an empty dict."""
    absolute_path = Path(os.path.abspath(path)).as_posix()  # A link keeps its own name.
    for pattern in _PATH_PATTERNS:
        if match := pattern.search(absolute_path):
            return match.groupdict()
    return {}
