"""POWDER: WAVEFORM_Day_N_STATION_sN.bin beside SigMF metadata in a .json file."""

import re
from pathlib import Path

from fsei_core import keys
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import open_recordings

from .continuous import Capture

SLICE_LENGTH = 8192
_NAME_PATTERN = re.compile(r"(?:4G|5G|WiFi)_Day_(?P<day>\d+)_(?P<station>[a-z]+)_s\d+\.bin", re.IGNORECASE)


def matches_file(path: Path) -> bool:
    return _NAME_PATTERN.fullmatch(path.name) is not None


def open_captures(path: Path, options: ReadOptions) -> list[Capture]:
    match = _NAME_PATTERN.fullmatch(path.name)
    assert match
    meta = {keys.DAY: match["day"]}
    return [Capture(recording, match["station"], meta) for recording in open_recordings(path, options)]
