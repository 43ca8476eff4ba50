"""Writers for SigMF: a complete recording, or a stream of bursts."""

import io
import itertools
import json
import logging
import threading
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
from sigmf import SigMFFile

from ... import __version__, keys
from ...burst import Burst, Timestamp
from ...errors import FseiError
from ..atomic import PendingFile, append_atomically, write_atomically
from ..filename import DATA_SUFFIX, META_SUFFIX
from ..recording import Annotation
from ..timestamps import is_uptime
from .sigmf_reader import PRESEGMENTED_KEY

log = logging.getLogger(__name__)

_SAMPLE_DTYPE = np.dtype("<c8")
_NANOSECONDS_PER_SECOND = 1e9
_METADATA_SAVE_DELAY = 0.4  # Seconds.
# Each save rewrites all the metadata, so this bounds its cost.
_MAX_BURSTS_PER_FILE = 1000
_MAX_GLOBAL_OBJECT_BYTES = 1024
_JSON_INDENT = 4  # That of `SigMFFile.dump`.


def make_capture_entry(start: int, center_frequency: float | None, time: Timestamp | None = None) -> dict[str, Any]:
    """Return a SigMF capture that begins at sample index `start`, with `center_frequency` in Hz.

    A `time` that is a radio's uptime is omitted, since `core:datetime` is a date.
    """
    entry: dict[str, Any] = {"core:sample_start": start}
    if center_frequency is not None:
        entry["core:frequency"] = center_frequency
    if time is not None and not is_uptime(time):
        utc_time = datetime.fromtimestamp(time[0], timezone.utc)
        nanoseconds = int(time[1] * _NANOSECONDS_PER_SECOND)
        entry["core:datetime"] = f"{utc_time:%Y-%m-%dT%H:%M:%S}.{nanoseconds:09d}Z"
    return entry


def _make_annotation_entry(annotation: Annotation) -> dict[str, Any]:
    entry: dict[str, Any] = {"core:sample_start": annotation.start, "core:sample_count": annotation.count}
    if annotation.label is not None:
        entry["core:label"] = annotation.label
    return entry | {f"fsei:{key}": value for key, value in annotation.fields.items()}


def write_metadata(
    path: Path,
    sample_rate: float | None,
    captures: list[dict[str, Any]],
    annotations: list[Annotation],
    global_fields: dict[str, Any],
) -> None:
    """Atomically write the .sigmf-meta file at `path`. `global_fields` extend or override the global object."""
    write_atomically(path, _encode_metadata(sample_rate, captures, annotations, global_fields))


def _encode_metadata(
    sample_rate: float | None,
    captures: list[dict[str, Any]],
    annotations: list[Annotation],
    global_fields: dict[str, Any],
) -> bytes:
    global_info: dict[str, Any] = {
        "core:datatype": "cf32_le",
        "core:recorder": f"gr-fsei {__version__}",
        "core:extensions": [{"name": "fsei", "version": "1.0.0", "optional": True}],
    }
    if sample_rate is not None:
        global_info["core:sample_rate"] = sample_rate
    metadata = {
        "global": global_info | global_fields,
        "captures": captures,
        "annotations": [_make_annotation_entry(annotation) for annotation in annotations],
    }
    buffer = io.StringIO()
    SigMFFile(metadata).dump(buffer)
    return buffer.getvalue().encode()


def _measure_entry_bytes(capture: dict[str, Any], annotation: Annotation) -> int:
    """Return an upper bound on the bytes that one burst adds to the metadata."""
    entries = {"captures": [capture], "annotations": [_make_annotation_entry(annotation)]}
    return len(json.dumps(entries, indent=_JSON_INDENT))


def create_data_file(path: Path) -> io.FileIO:
    """Create `path` and its parent directories, and return it open for writing. Raise FseiError if it exists."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return io.FileIO(path, "x")
    except FileExistsError:
        raise FseiError(f"{path} exists already; choose another directory or remove it") from None


def append_samples(file: io.FileIO, iq: np.ndarray) -> None:
    """Append `iq` as cf32_le. On a write error, restore the file's original size and raise FseiError."""
    append_atomically(file, iq.astype(_SAMPLE_DTYPE).tobytes())


class BurstWriter:
    """Appends bursts to numbered, presegmented recordings, which remain readable if the process is killed.

    Disk space for a burst's metadata is reserved before its samples are written, so a full disk rejects the whole
    burst or none of it.
    """

    def __init__(self, directory: Path, prefix: str = "bursts") -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FseiError(f"cannot create the directory {directory}: {error.strerror}") from error
        self._base_paths = (directory / f"{prefix}-{number:05d}" for number in itertools.count(1))
        self._lock = threading.RLock()
        self._data_file: io.FileIO | None = None
        self._pending_metadata: PendingFile | None = None
        self._metadata_byte_count = _MAX_GLOBAL_OBJECT_BYTES
        self._is_metadata_stale = False
        self._save_timer: threading.Timer | None = None
        self._sample_rate: float | None = None
        self._captures: list[dict[str, Any]] = []
        self._annotations: list[Annotation] = []

    def write(self, burst: Burst, label: str | None, fields: dict[str, Any]) -> None:
        """Append `burst` and schedule a metadata save. A change of sample rate starts a new recording."""
        with self._lock:
            if burst.sample_rate != self._sample_rate or len(self._annotations) >= _MAX_BURSTS_PER_FILE:
                self.close()
            data_file = self._data_file or self._open_next_file(burst.sample_rate)
            start = data_file.tell() // _SAMPLE_DTYPE.itemsize
            capture = make_capture_entry(start, burst.center_frequency, burst.meta.get(keys.RX_TIME))
            annotation = Annotation(start, len(burst.iq), label, fields)
            metadata_byte_count = self._metadata_byte_count + _measure_entry_bytes(capture, annotation)
            assert self._pending_metadata is not None
            self._pending_metadata.reserve(metadata_byte_count)
            append_samples(data_file, burst.iq)
            self._metadata_byte_count = metadata_byte_count
            self._is_metadata_stale = True
            self._captures.append(capture)
            self._annotations.append(annotation)
            if len(self._annotations) == 1:
                self._save_metadata()  # A data file without metadata would be unreadable.
            elif self._save_timer is None:
                self._save_timer = threading.Timer(_METADATA_SAVE_DELAY, self._save_metadata_or_log_error)
                self._save_timer.start()

    def close(self) -> None:
        """Save pending metadata and close the data file. The next burst starts a new recording."""
        with self._lock:
            if self._data_file is None or self._pending_metadata is None:
                return
            if self._annotations:
                self._save_metadata()
            else:
                Path(str(self._data_file.name)).unlink()
            self._pending_metadata.discard()
            self._metadata_byte_count = _MAX_GLOBAL_OBJECT_BYTES
            self._data_file.close()
            self._data_file = None
            self._captures = []
            self._annotations = []

    def _open_next_file(self, sample_rate: float | None) -> io.FileIO:
        """Create and return the data file with the next unused number."""
        while self._data_file is None:
            base_path = next(self._base_paths)
            if not any(base_path.with_suffix(suffix).exists() for suffix in (META_SUFFIX, DATA_SUFFIX)):
                try:
                    self._data_file = io.FileIO(base_path.with_suffix(DATA_SUFFIX), "x")
                except FileExistsError:  # Another writer created it after the check.
                    continue
        self._pending_metadata = PendingFile(base_path.with_suffix(META_SUFFIX))
        self._sample_rate = sample_rate
        return self._data_file

    def _save_metadata(self) -> None:
        with self._lock:
            if self._save_timer:
                self._save_timer.cancel()
                self._save_timer = None
            if self._pending_metadata and self._is_metadata_stale:
                self._pending_metadata.commit(
                    _encode_metadata(self._sample_rate, self._captures, self._annotations, {PRESEGMENTED_KEY: True})
                )
                self._is_metadata_stale = False

    def _save_metadata_or_log_error(self) -> None:
        """Timer callback: there is no caller to receive an exception."""
        try:
            self._save_metadata()
        except FseiError as error:
            log.error("%s", error)
