"""Reader for GNU Radio's File Meta Sink. Its headers are serialized PMT dictionaries, inline or in a .hdr file."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...burst import Timestamp, add_seconds
from ...errors import FseiError, require_integer
from ..dtype_check import check_datatype
from ..fields import parse_quantity
from ..filename import strip_compression_suffix
from ..options import ReadOptions
from ..recording import Recording, Segment
from ..samples import ConcatenatedRows, Samples, count_columns, map_samples, parse_datatype
from ..sidecar import find_file_with_suffix
from ..storage import FileStore, StoredFile
from ..timestamps import subtract_times

_FIXED_HEADER_BYTES = 149
_MAX_HEADER_BYTES = 2**24
_MAX_ITEM_BYTES = 2**31
_MAX_SEGMENT_BYTES = 2**63
_COMPONENT_TYPES = {0: "i8", 1: "i16", 2: "i32", 3: "i32", 5: "f32", 6: "f64"}  # By gr_file_types.
_FREQUENCY_KEYS = ("rx_freq", "center_frequency", "center_freq", "frequency", "freq")

# A serialized PMT is a type tag and a big-endian value.
_PMT_BOOLEANS = {0: True, 1: False}
_PMT_SYMBOL_TAG = 2
_PMT_PAIR_TAG = 7
_PMT_TUPLE_TAG = 12
_PMT_NUMBER_FORMATS = {3: ">i", 4: ">d", 11: ">Q", 13: ">q"}
_PMT_TUPLE_HEADER_BYTES = 5


@dataclass(frozen=True)
class _Header:
    """A header's fields. It describes `byte_count` bytes at `byte_offset`, in items of `item_bytes`."""

    datatype: str
    item_bytes: int
    byte_offset: int
    byte_count: int
    sample_rate: float | None
    center_frequency: float | None
    time: Timestamp | None


def find_header_file(path: Path, file: StoredFile, store: FileStore) -> StoredFile | None:
    """Return the file with the File Meta headers for `file`, the contents of `path`, or None if it has none."""
    header_path = find_file_with_suffix(strip_compression_suffix(path), ".hdr")
    if header_path and _is_header(header_file := store.open_file(header_path), 0):
        return header_file
    return file if _is_header(file, 0) else None


def read_file_meta(file: StoredFile, header_file: StoredFile, options: ReadOptions) -> Recording:
    """Open the samples in `file`. `header_file` is `file` if the headers are inline."""
    headers = [header for header in _read_headers(file, header_file) if header.byte_count]
    if not headers:
        raise FseiError("it contains no samples")
    sample_rates = {header.sample_rate for header in headers}
    if len(sample_rates) > 1:
        raise FseiError(f"its sample rate changes between segments: rx_rate has the values {sample_rates!r:.60}")
    datatype, channel_count = _resolve_item_layout(file, headers[0], options)

    segments = []
    start = 0
    for time, group in _group_contiguous_headers(headers):
        blocks = [map_samples(file, datatype, header.byte_offset, header.byte_count, channel_count) for header in group]
        samples: Samples = replace(blocks[0], rows=ConcatenatedRows([block.rows for block in blocks]))
        segments.append(Segment(start, samples, group[0].center_frequency, time))
        start += len(samples)
    check_datatype(segments[0].samples, datatype)
    return Recording(file.display_path, segments, sample_rates.pop())


def _resolve_item_layout(file: StoredFile, header: _Header, options: ReadOptions) -> tuple[str, int]:
    """Return the datatype and the channel count. The header does not state what the elements of a vector are."""
    datatype = options.choose_datatype(file.display_path, header.datatype)
    dtype, is_complex = parse_datatype(datatype)
    if not is_complex and options.value_layout == "interleaved":
        datatype = "c" + datatype[1:]
        is_complex = True
    vector_length, remainder = divmod(header.item_bytes, dtype.itemsize * count_columns(is_complex, 1))
    is_interleaved_stream = is_complex and header.item_bytes == dtype.itemsize and dtype.kind != "f"
    if remainder and not (is_interleaved_stream or options.sample_format or options.value_layout):
        raise FseiError(
            f"its header states {datatype} in items of {header.item_bytes} bytes; specify the datatype with --format"
        )
    if vector_length <= 1 or options.orientation == "rows":
        return datatype, 1
    if options.channel is None:
        advice = "--channel N if they are channels, or --layout rows if they are consecutive samples"
        if not is_complex:
            advice = f"--layout interleaved if they are I and Q, {advice}"
        raise FseiError(f"its items are vectors of {vector_length:,} {datatype} elements; specify {advice}")
    return datatype, vector_length


def _group_contiguous_headers(headers: list[_Header]) -> list[tuple[Timestamp | None, list[_Header]]]:
    """Return the start time and the headers of each run that has neither a retune nor a gap.

    The sink writes a header every million items, with rx_time advanced by that segment's duration, and at every tag,
    with rx_time unchanged. Only another value comes from an rx_time tag, and so is the true time.
    """
    groups = [(headers[0].time, [headers[0]])]
    time = headers[0].time
    for previous, header in zip(headers, headers[1:], strict=False):
        has_gap = False
        if time and previous.time and header.time and header.sample_rate:
            period = 1 / header.sample_rate
            duration = previous.byte_count // previous.item_bytes * period
            time = add_seconds(time, duration)
            expected_times = (time, previous.time, add_seconds(previous.time, duration))
            has_gap = all(abs(subtract_times(header.time, expected)) >= period for expected in expected_times)
        if has_gap:
            time = header.time
        if has_gap or header.center_frequency != previous.center_frequency:
            groups.append((time, []))
        groups[-1][1].append(header)
    return groups


def _read_headers(file: StoredFile, header_file: StoredFile) -> Iterator[_Header]:
    is_inline = header_file is file
    header_offset = 0
    byte_offset = 0
    while header_offset + _FIXED_HEADER_BYTES <= header_file.size:
        header_bytes = _parse_field(header_file.read_bytes(header_offset, _FIXED_HEADER_BYTES), "strt")
        require_integer("strt in a File Meta header", header_bytes, _FIXED_HEADER_BYTES, _MAX_HEADER_BYTES)
        header = header_file.read_bytes(header_offset, header_bytes)
        header_offset += header_bytes
        if is_inline:
            byte_offset = header_offset
        byte_count = _parse_field(header, "bytes")
        require_integer("bytes in a File Meta header", byte_count, 0, _MAX_SEGMENT_BYTES)
        if byte_count == 0 and not _is_header(header_file, header_offset):
            # A killed sink never writes the size of its last segment.
            byte_count = max(file.size - byte_offset, 0)
        yield _parse_header(header, byte_offset, byte_count)
        byte_offset += byte_count
        if is_inline:
            header_offset = byte_offset


def _is_header(file: StoredFile, offset: int) -> bool:
    return _serialize_key("strt") in file.read_bytes(offset, _FIXED_HEADER_BYTES)


def _parse_header(header: bytes, byte_offset: int, byte_count: int) -> _Header:
    type_code = _parse_field(header, "type")
    if type_code not in _COMPONENT_TYPES:
        raise FseiError(f"type in a File Meta header is {type_code}, expected one of {list(_COMPONENT_TYPES)}")
    item_bytes = _parse_field(header, "size")
    require_integer("size in a File Meta header", item_bytes, 1, _MAX_ITEM_BYTES)
    frequencies = (parse_quantity(_parse_field(header, key)) for key in _FREQUENCY_KEYS)
    time = _parse_field(header, "rx_time")
    is_valid_time = isinstance(time, tuple) and all(map(math.isfinite, time))
    return _Header(
        datatype=("c" if _parse_field(header, "cplx") else "r") + _COMPONENT_TYPES[type_code],
        item_bytes=item_bytes,
        byte_offset=byte_offset,
        byte_count=byte_count,
        sample_rate=parse_quantity(_parse_field(header, "rx_rate")),
        center_frequency=next(filter(None, frequencies), None),
        time=(int(time[0]), float(time[1])) if is_valid_time else None,
    )


def _serialize_key(name: str) -> bytes:
    return struct.pack(">BBH", _PMT_PAIR_TAG, _PMT_SYMBOL_TAG, len(name)) + name.encode()


def _parse_field(header: bytes, name: str) -> Any:
    """Return the boolean, symbol, number or two numbers in the field `name`, or None if it has no such value."""
    key = _serialize_key(name)
    key_offset = header.find(key)
    if key_offset < 0:
        return None
    offset = key_offset + len(key)
    try:
        tag = header[offset]
        if tag in _PMT_BOOLEANS:
            return _PMT_BOOLEANS[tag]
        if tag == _PMT_SYMBOL_TAG:
            (length,) = struct.unpack_from(">H", header, offset + 1)
            return struct.unpack_from(f">3x{length}s", header, offset)[0].decode(errors="replace")
        if tag == _PMT_TUPLE_TAG:
            first, offset = _parse_number(header, offset + _PMT_TUPLE_HEADER_BYTES)
            return first, _parse_number(header, offset)[0]
        return _parse_number(header, offset)[0]
    except (LookupError, struct.error):
        return None


def _parse_number(header: bytes, offset: int) -> tuple[float, int]:
    """Return the number at `offset`, and the offset after it."""
    number_format = _PMT_NUMBER_FORMATS[header[offset]]
    return struct.unpack_from(number_format, header, offset + 1)[0], offset + 1 + struct.calcsize(number_format)
