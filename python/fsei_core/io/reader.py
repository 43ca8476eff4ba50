"""Format dispatch for opening recordings, and the precedence of their metadata."""

import logging
import math
import os
from dataclasses import replace
from pathlib import Path

from ..burst import check_tuning
from ..errors import FseiError, wrap_errors
from .discovery import find_recordings
from .filename import DATA_SUFFIX, META_SUFFIX, get_format_suffix, parse_filename, strip_compression_suffix
from .formats import arrays, file_meta, sigmf_reader
from .formats.raw import read_raw
from .formats.sdriq import read_sdriq
from .formats.wav import read_wav
from .metadata import StatedMetadata
from .options import ReadOptions
from .recording import Recording
from .sidecar import find_file_with_suffix, read_sidecar_metadata
from .storage import FileStore, StoredFile

log = logging.getLogger(__name__)

# The format of a file whose first bytes do not identify it. Its reader then reports the damage.
_CONTAINERS_BY_SUFFIX = {
    ".sigmf": "tar",
    ".tar": "tar",
    ".wav": "wav",
    ".sdriq": "sdriq",
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "mat",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".pkl": "pickle",
    ".pickle": "pickle",
}
_TUNING_TOLERANCE = 1e-12  # Relative. It covers the rounding of 433.92M.


def open_recording(
    path: str | os.PathLike[str],
    sample_rate: float | None = None,
    center_frequency: float | None = None,
    sample_format: str | None = None,
    channel: int | None = None,
    layout: str | None = None,
) -> Recording:
    """Open one recording. `sample_rate` and `center_frequency` are in Hz, and `channel` counts from 0.

    The arguments take precedence over the file's header, the header over a sidecar, and that over the file name.
    """
    recordings = open_recordings(Path(path), ReadOptions(sample_rate, center_frequency, sample_format, channel, layout))
    if len(recordings) > 1:
        raise FseiError(f"{path} contains {len(recordings):,} recordings; name one, such as {recordings[0].path}")
    return recordings[0]


def open_recordings(path: Path, options: ReadOptions, every_channel: bool = False) -> list[Recording]:
    """Open the recording at `path`, or each one in an archive. `path` may also be ARCHIVE/MEMBER.

    Without `options.channel`, the first channel is read or, if `every_channel`, each as a recording named PATH#N.
    """
    archive_path = next((parent for parent in path.parents if parent.is_file()), None)
    with wrap_errors(f"cannot read {path}"):
        recordings = _open_path(archive_path or path, FileStore(), options)
        if archive_path:
            recordings = [recording for recording in recordings if recording.path.is_relative_to(path)]
        if not recordings:
            raise FseiError("it contains no recordings")
        selected_recordings = []
        for recording in recordings:
            selected_recordings += _select_channels(override_tuning(recording, options), options.channel, every_channel)
        return selected_recordings


def override_tuning(recording: Recording, options: ReadOptions) -> Recording:
    """Return `recording` with the validated tuning of `options`. Log a warning for each value that it replaces."""
    sample_rate = recording.sample_rate if options.sample_rate is None else options.sample_rate
    segments = recording.segments
    if options.center_frequency:
        segments = [replace(segment, center_frequency=options.center_frequency) for segment in segments]
    for frequency in {segment.center_frequency for segment in segments}:
        check_tuning(sample_rate, frequency)
    _log_override(recording.path, "sample rate", {recording.sample_rate}, options.sample_rate)
    stated_frequencies = {segment.center_frequency for segment in recording.segments}
    _log_override(recording.path, "center frequency", stated_frequencies, options.center_frequency)
    return replace(recording, segments=segments, sample_rate=None if sample_rate is None else float(sample_rate))


def _log_override(path: Path, name: str, stated_values: set[float | None], value: float | None) -> None:
    for stated_value in stated_values:
        if value and stated_value and not math.isclose(value, stated_value, rel_tol=_TUNING_TOLERANCE):
            log.warning("%s states the %s %s Hz; using %s Hz", path, name, f"{stated_value:,.12g}", f"{value:,.12g}")
            return


def _apply_defaults(recording: Recording, metadata: StatedMetadata) -> Recording:
    """Return `recording` with `metadata` for what it lacks. Recorders write 0 for an unknown center frequency."""
    frequency = metadata.center_frequency or None
    segments = [
        segment
        if segment.center_frequency or segment.center_frequency is frequency
        else replace(segment, center_frequency=frequency)
        for segment in recording.segments
    ]
    if len(segments) == 1:
        segments = [replace(segments[0], time=segments[0].time or metadata.time)]
    return replace(recording, segments=segments, sample_rate=recording.sample_rate or metadata.sample_rate)


def _select_channels(recording: Recording, channel: int | None, every_channel: bool) -> list[Recording]:
    channel_count = recording.segments[0].samples.channel_count
    if channel is not None:
        if channel >= channel_count:
            raise FseiError(f"there is no channel {channel}; its last is channel {channel_count - 1}")
        return [_select_channel(recording, channel)]
    if channel_count == 1:
        return [recording]
    if not every_channel:
        log.warning("%s has %d channels; reading channel 0. Select one with --channel", recording.path, channel_count)
        return [recording]
    return [
        replace(_select_channel(recording, index), path=Path(f"{recording.path}#{index}"))
        for index in range(channel_count)
    ]


def _select_channel(recording: Recording, channel: int) -> Recording:
    segments = [replace(segment, samples=replace(segment.samples, channel=channel)) for segment in recording.segments]
    return replace(recording, segments=segments)


def _open_path(path: Path, store: FileStore, options: ReadOptions, datatype: str | None = None) -> list[Recording]:
    """Return the recordings at `path` with the metadata that they state. `datatype` is their archive's default."""
    path = _resolve_path(path)
    name_metadata = parse_filename(path)
    sidecar_metadata = StatedMetadata()
    if get_format_suffix(path) == META_SUFFIX:
        recordings = [sigmf_reader.read_pair(path, store, options)]
    else:
        sidecar_metadata = read_sidecar_metadata(path)
        recordings = _open_file(path, store, options, sidecar_metadata.datatype or name_metadata.datatype or datatype)
    if any(len(recording) == 0 for recording in recordings):
        raise FseiError("it contains no samples")
    return [_apply_defaults(_apply_defaults(recording, sidecar_metadata), name_metadata) for recording in recordings]


def _resolve_path(path: Path) -> Path:
    """Return the regular file to open for `path`, which may be either file of a SigMF pair, or their stem."""
    if path.is_dir():
        raise FseiError("it is a directory; name one recording")
    is_sigmf_data = get_format_suffix(path) == DATA_SUFFIX
    if is_sigmf_data or not path.exists():
        base_path = strip_compression_suffix(path).with_suffix("") if is_sigmf_data else path
        for suffix in (META_SUFFIX, ".sigmf"):
            if found_path := find_file_with_suffix(base_path, suffix):
                return found_path
        raise FseiError("its .sigmf-meta file is missing" if path.exists() else "there is no such file")
    if not path.is_file():
        raise FseiError("it is not a regular file")
    if path.suffix.lower() == ".fsei":
        raise FseiError("it is a model, not a recording")
    if path.suffix.lower() == ".sigmf-collection":
        raise FseiError("it is a list of recordings; name their directory")
    if path.stat().st_size == 0:
        raise FseiError("it is empty")
    return path


def _open_file(path: Path, store: FileStore, options: ReadOptions, datatype: str | None) -> list[Recording]:
    """Select the reader for `path` by its contents, or else by its name. `datatype` applies to raw files only."""
    file = store.open_file(path)
    container = _identify_container(path, file)
    if container in ("tar", "zip"):
        return _open_archive(store.extract_archive(file), options, datatype)
    if container in arrays.CONTAINERS:
        return [arrays.read_arrays(file, container, options)]
    if container == "wav":
        return [read_wav(file, options)]
    if container == "sdriq":
        return [read_sdriq(file, options)]
    if container == "pickle":
        raise FseiError(
            "it is a Python pickle, which is read only as a WiSig or RadioML training set; "
            "save its arrays with numpy.savez"
        )
    if container:
        raise FseiError(f"it is a {container} file, which is not supported; extract or convert it")
    if header_file := file_meta.find_header_file(path, file, store):
        return [file_meta.read_file_meta(file, header_file, options)]
    if metadata := sigmf_reader.find_sidecar_metadata(path, store):
        return [sigmf_reader.build_recording(file.display_path, metadata, file, options)]
    return [read_raw(file, datatype, options)]


def _identify_container(path: Path, file: StoredFile) -> str | None:
    container = file.identify_container()
    named_container = _CONTAINERS_BY_SUFFIX.get(get_format_suffix(path))
    if container is None or (container, named_container) == ("zip", "npz"):
        return named_container
    return container


def _open_archive(store: FileStore, options: ReadOptions, datatype: str | None) -> list[Recording]:
    """Return the recordings among the members of `store`. A single one is named after the archive."""
    assert store.archive
    recordings = []
    for path in find_recordings(store.directory):
        with wrap_errors(f"member {path.relative_to(store.directory)}"):
            recordings += _open_path(path, store, options, datatype)
    if len(recordings) == 1:
        return [replace(recordings[0], path=store.archive.display_path)]
    return recordings
