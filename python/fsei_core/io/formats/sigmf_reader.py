"""Reader for SigMF. A deviation in a field that the samples do not depend on causes at most a warning."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...errors import FseiError, require_integer, wrap_errors
from ...limits import MAX_METADATA_BYTES
from ..dtype_check import check_datatype
from ..fields import decode_text, interpret_fields, parse_quantity, parse_time
from ..filename import (
    DATA_SUFFIX,
    META_SUFFIX,
    RAW_SUFFIXES,
    parse_filename,
    strip_compression_suffix,
)
from ..layout_check import is_in_quadrature
from ..options import ReadOptions
from ..recording import Annotation, Recording, Segment
from ..samples import Samples, count_channels, count_columns, map_rows, parse_datatype, read_excerpts
from ..sidecar import find_file_with_suffix, find_sidecars, read_sidecar_text
from ..storage import FileStore, StoredFile

log = logging.getLogger(__name__)

PRESEGMENTED_KEY = "fsei:cut_bursts"  # The global field that marks a presegmented recording.
_MAX_INTEGER = 2**63
_FREQUENCY_KEYS = ("core:frequency", "core:center_frequency", "frequency", "center_frequency")
_WAV_CONVERTER_NAME = "WAV converter"  # In the core:recorder that sigmf-python writes.

Metadata = dict[str, Any]


def read_metadata(file: StoredFile) -> Metadata:
    if file.size > MAX_METADATA_BYTES:
        raise FseiError(f"its metadata is larger than {MAX_METADATA_BYTES >> 20} MiB")
    return _parse_metadata(decode_text(file.read_bytes(0, file.size)))


def _parse_metadata(text: str) -> Metadata:
    with wrap_errors("its metadata is not valid JSON"):
        metadata = json.loads(text, strict=False)
    if isinstance(metadata, dict):
        metadata = metadata.get("_metadata", metadata)  # Some public datasets nest their fields.
    if not isinstance(metadata, dict) or not isinstance(metadata.get("global"), dict):
        raise FseiError("its metadata has no global object")
    return metadata


def find_data_path(meta_path: Path, metadata: Metadata) -> Path:
    """Return the file that `core:dataset` names, the .sigmf-data file, or the only raw file with the same stem."""
    dataset_name = metadata["global"].get("core:dataset")
    base_path = strip_compression_suffix(meta_path).with_suffix("")
    if dataset_name and (path := find_file_with_suffix(meta_path.parent / Path(str(dataset_name)).name, "")):
        return path
    if path := find_file_with_suffix(base_path, DATA_SUFFIX):
        return path
    raw_paths = list(filter(None, (find_file_with_suffix(base_path, suffix) for suffix in RAW_SUFFIXES)))
    if len(raw_paths) > 1:
        raise FseiError(f"its data file may be {raw_paths[0].name} or {raw_paths[1].name}; name it in core:dataset")
    if not raw_paths:
        raise FseiError(f"its data file, {dataset_name or base_path.name + DATA_SUFFIX}, is missing")
    return raw_paths[0]


def find_sidecar_metadata(data_path: Path, store: FileStore) -> Metadata | None:
    """Return the SigMF metadata in a .sigmf-meta or .json file that describes the raw file `data_path`, or None."""
    for meta_path in find_sidecars(data_path, (META_SUFFIX,)):
        metadata = read_metadata(store.open_file(meta_path))
        if find_data_path(meta_path, metadata).samefile(data_path):
            return metadata
    for json_path in find_sidecars(data_path, (".json",)):
        text = read_sidecar_text(json_path)
        if '"global"' in text and '"core:' in text:
            return _parse_metadata(text)
    return None


def read_pair(meta_path: Path, store: FileStore, options: ReadOptions) -> Recording:
    """Open a .sigmf-meta file and its data file."""
    metadata = read_metadata(store.open_file(meta_path))
    data_file = store.open_file(find_data_path(meta_path, metadata))
    return build_recording(store.get_display_path(meta_path), metadata, data_file, options)


def build_recording(path: Path, metadata: Metadata, data_file: StoredFile, options: ReadOptions) -> Recording:
    """Return the recording named `path` that `metadata` describes."""
    global_info = metadata["global"]
    captures = sorted(_get_entries(metadata, "captures"), key=_get_start)
    annotation_entries = _get_entries(metadata, "annotations")
    offset = _get_integer(global_info, "core:offset", 0)
    origin = _find_index_origin(offset, captures, annotation_entries)

    datatype, channel_count = _resolve_datatype(path, global_info, data_file, options)
    segments = _build_segments(path, global_info, captures or [{}], origin, data_file, datatype, channel_count)
    is_presegmented = global_info.get(PRESEGMENTED_KEY) is True
    if not is_presegmented:
        check_datatype(segments[0].samples, datatype)
        if not (options.sample_format or options.value_layout or options.channel is not None):
            _reject_iq_in_real_channels(segments[0].samples)

    sample_count = segments[-1].start + len(segments[-1].samples)
    annotations = _build_annotations(path, annotation_entries, (origin, offset - origin), sample_count)
    return Recording(path, segments, _find_sample_rate(path, global_info, captures), annotations, is_presegmented)


def _find_index_origin(offset: int, captures: list[Metadata], annotation_entries: list[Metadata]) -> int:
    """Return the index of the file's first sample. SigMF makes it `offset`, but many writers count from 0."""
    if offset == 0:
        return 0
    for entries in (captures, annotation_entries):
        starts = [parse_quantity(entry.get("core:sample_start")) for entry in entries]
        valid_starts = [start for start in starts if start is not None]
        if valid_starts:
            return offset if min(valid_starts) >= float(offset) else 0
    return offset


def _find_sample_rate(path: Path, global_info: Metadata, captures: list[Metadata]) -> float | None:
    """Return the sample rate in Hz, or None. Some writers state it per capture, or in another namespace."""
    rate_keys = [key for key in set().union(*captures) if key.endswith("sample_rate")]
    capture_rates = {parse_quantity(capture.get(key)) for key in rate_keys for capture in captures} - {None}
    if len(capture_rates) > 1:
        raise FseiError(f"its sample rate changes between captures: it has the values {capture_rates!r:.60}")
    return (
        _parse_side_field(path, global_info, "core:sample_rate", parse_quantity)
        or next(iter(capture_rates), None)
        or interpret_fields(global_info.items()).sample_rate
    )


def _resolve_datatype(
    path: Path, global_info: Metadata, data_file: StoredFile, options: ReadOptions
) -> tuple[str, int]:
    """Return the datatype and the channel count. Pairs of real channels may be read as I and Q."""
    stated_datatype = global_info.get("core:datatype") or parse_filename(data_file.display_path).datatype
    datatype = options.choose_datatype(path, stated_datatype)
    channel_count = _get_integer(global_info, "core:num_channels", 1, minimum=1)
    if not str(stated_datatype).lower().startswith("r") or channel_count % 2:
        return datatype, channel_count
    is_stereo_wav = _WAV_CONVERTER_NAME in str(global_info.get("core:recorder")) and not options.sample_format
    if options.value_layout == "interleaved" or (is_stereo_wav and options.value_layout is None):
        datatype = "c" + datatype[1:]
    return datatype, count_channels(parse_datatype(datatype)[1], channel_count)


def _reject_iq_in_real_channels(samples: Samples) -> None:
    if samples.is_complex or samples.channel_count != 2:
        return
    excerpts = read_excerpts(samples.rows)
    if is_in_quadrature(excerpts[..., 0], excerpts[..., 1]):
        raise FseiError("its two real channels look like I and Q; specify --layout interleaved or --layout real")


def _build_segments(
    path: Path,
    global_info: Metadata,
    captures: list[Metadata],
    origin: int,
    data_file: StoredFile,
    datatype: str,
    channel_count: int,
) -> list[Segment]:
    """Return one segment per capture. sigmf-python's slicing is not used: it ignores header bytes and scaling."""
    dtype, is_complex = parse_datatype(datatype)
    column_count = count_columns(is_complex, channel_count)
    bytes_per_sample = dtype.itemsize * column_count
    data_bytes = data_file.size - _get_integer(global_info, "core:trailing_bytes", 0)
    starts = [0, *(max(_get_start(capture) - origin, 0) for capture in captures[1:])]
    stops = [*starts[1:], _MAX_INTEGER]
    global_frequency = _parse_frequency(path, global_info)

    segments: list[Segment] = []
    byte_offset = 0
    for capture, start, stop in zip(captures, starts, stops, strict=True):
        byte_offset += _get_integer(capture, "core:header_bytes", 0)
        byte_count = max(min((stop - start) * bytes_per_sample, data_bytes - byte_offset), 0)
        if byte_count or not segments:
            samples = Samples(
                map_rows(data_file, dtype, column_count, byte_offset, byte_count), is_complex, channel_count
            )
            time = _parse_side_field(path, capture, "core:datetime", parse_time)
            segments.append(Segment(start, samples, _parse_frequency(path, capture) or global_frequency, time))
        byte_offset += byte_count
    return [segment for segment in segments if len(segment.samples)] or segments


def _build_annotations(
    path: Path, entries: list[Metadata], origins: tuple[int, int], sample_count: int
) -> list[Annotation]:
    """Return the valid annotations in order. They count from the captures' origin, or if none fits, the other one."""
    label_key = "core:label"
    if not any(entry.get(label_key) for entry in entries) and any(entry.get("core:description") for entry in entries):
        label_key = "core:description"  # Its name before SigMF 1.0.
        log.warning("%s: its annotations have no core:label; using core:description", path)
    for origin in origins:
        annotations = []
        for entry in entries:
            try:
                annotation = _parse_annotation(entry, origin, label_key)
            except FseiError:
                continue
            if 0 <= annotation.start < sample_count and annotation.count != 0:
                annotations.append(annotation)
        if annotations:
            break
    if ignored_count := len(entries) - len(annotations):
        log.warning("%s: ignoring %d annotations outside its samples or with invalid indices", path, ignored_count)
    return sorted(annotations, key=lambda annotation: annotation.start)


def _get_entries(metadata: Metadata, key: str) -> list[Metadata]:
    """Return the objects in the list `key`. Some writers store a single object instead of a list."""
    entries = metadata.get(key)
    if not isinstance(entries, list):
        entries = [entries]
    return [entry for entry in entries if isinstance(entry, dict) and entry]


def _get_integer(entry: Metadata, key: str, default: Any, minimum: int = 0) -> Any:
    """Return `entry[key]` as a validated integer, or `default` if it is absent or null."""
    value = entry.get(key)
    if value is None:
        return default
    if type(value) is int and minimum <= value <= _MAX_INTEGER:
        return value
    number = None if isinstance(value, int) else parse_quantity(value)
    if number is not None and number.is_integer():  # MATLAB writes 1e+06, and some scripts write text.
        value = int(number)
    require_integer(key, value, minimum, _MAX_INTEGER)
    return value


def _get_start(capture: Metadata) -> int:
    return _get_integer(capture, "core:sample_start", 0)


def _parse_side_field(path: Path, entry: Metadata, key: str, parse: Callable[[Any], Any]) -> Any:
    """Return `entry[key]` converted by `parse`, or None. Log a warning if it is present and invalid."""
    value = entry.get(key)
    if value in (None, ""):
        return None
    parsed_value = parse(value)
    if parsed_value is None:
        log.warning("%s: ignoring %s, which has the invalid value %.40r", path, key, value)
    return parsed_value


def _parse_frequency(path: Path, entry: Metadata) -> float | None:
    for key in _FREQUENCY_KEYS:
        if key in entry and (frequency := _parse_side_field(path, entry, key, parse_quantity)):
            return frequency
    return None


def _parse_annotation(entry: Metadata, origin: int, label_key: str) -> Annotation:
    label = entry.get(label_key)
    return Annotation(
        start=_get_integer(entry, "core:sample_start", origin) - origin,
        count=_get_integer(entry, "core:sample_count", None),
        label=None if label in (None, "") else str(label),
        fields={key.removeprefix("fsei:"): value for key, value in entry.items() if key.startswith("fsei:")},
        frequency_edges=_parse_frequency_edges(entry),
    )


def _parse_frequency_edges(entry: Metadata) -> tuple[float, float] | None:
    low = entry.get("core:freq_lower_edge")
    high = entry.get("core:freq_upper_edge")
    return (low, high) if isinstance(low, int | float) and isinstance(high, int | float) else None
