"""ORACLE: SigMF recordings of WiFi, named for the transmitter's serial number or for its IQ imbalance setting."""

import re
from pathlib import Path

from fsei_core.io.filename import META_SUFFIX
from fsei_core.io.formats import sigmf_reader
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import override_tuning
from fsei_core.io.storage import FileStore

from .continuous import Capture

SLICE_LENGTH = 6000  # As in the HDA-DML paper.
_DATATYPE = "cf64"  # The metadata states cf32.
_NAME_PATTERN = re.compile(
    r"(?:WiFi_air_X310_(?P<serial>\w+?)_\d+ft|Demod_WiFi_cable_X310_\w+?_(?P<setting>IQ#\d+))_run\d+\.sigmf-data"
)


def matches_file(path: Path) -> bool:
    return _NAME_PATTERN.fullmatch(path.name) is not None


def open_captures(path: Path, options: ReadOptions) -> list[Capture]:
    match = _NAME_PATTERN.fullmatch(path.name)
    assert match
    store = FileStore()
    metadata = sigmf_reader.read_metadata(store.open_file(path.with_suffix(META_SUFFIX)))
    metadata["global"]["core:datatype"] = options.sample_format or _DATATYPE
    recording = sigmf_reader.build_recording(path, metadata, store.open_file(path), options)
    return [Capture(override_tuning(recording, options), match["serial"] or match["setting"])]
