"""Reader for WAV files: two channels are I and Q, and one is a real signal.

libsndfile identifies the encoding. The chunks are located here, because it neither returns `auxi` nor corrects sizes.
"""

import logging
import struct
from dataclasses import dataclass

import numpy as np

from ...errors import FseiError
from ..dtype_check import check_datatype
from ..fields import decode_text, interpret_fields, parse_fields, parse_time
from ..metadata import StatedMetadata
from ..options import ReadOptions
from ..recording import Recording, Segment
from ..samples import Rows, Samples, count_channels, map_rows, map_samples, parse_datatype
from ..storage import StoredFile

log = logging.getLogger(__name__)

_RIFF_IDS = (b"RIFF", b"RF64", b"BW64")
_RIFF_HEADER_BYTES = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_DS64_CHUNK = struct.Struct("<8xQ")  # The 64-bit size of the data chunk.
_AUXI_CHUNK = struct.Struct("<8H16xI")  # The start time as a Windows SYSTEMTIME, and the center frequency.
_SIZE_MODULUS = 2**32
_UNKNOWN_SIZE = _SIZE_MODULUS - 1
_MAX_CHUNK_COUNT = 1000
_MAX_AUXI_BYTES = 2**20
_MAX_TRAILER_BYTES = 1024  # Of tags and padding after the samples that are not a chunk.
_COMPONENT_TYPES = {"PCM_U8": "u8", "PCM_16": "i16", "PCM_32": "i32", "FLOAT": "f32", "DOUBLE": "f64"}
_PCM_24_BYTES = 3


@dataclass(frozen=True)
class _DecodedRows:
    """The frames of an audio file, decoded per slice to float32."""

    file: StoredFile
    frame_count: int

    def __len__(self) -> int:
        return self.frame_count

    def __getitem__(self, rows: slice) -> np.ndarray:
        import soundfile

        start, stop, _ = rows.indices(self.frame_count)
        return soundfile.read(self.file.path, start=start, stop=stop, dtype="float32", always_2d=True)[0]


@dataclass(frozen=True)
class _Pcm24Rows:
    """Rows of 24-bit values, widened per slice to int32."""

    byte_rows: Rows

    def __len__(self) -> int:
        return len(self.byte_rows)

    def __getitem__(self, rows: slice) -> np.ndarray:
        byte_rows = self.byte_rows[rows]
        triples = byte_rows.reshape(len(byte_rows), byte_rows.shape[1] // _PCM_24_BYTES, _PCM_24_BYTES)
        return np.pad(triples, ((0, 0), (0, 0), (1, 0))).view("<i4")[..., 0]


def read_wav(file: StoredFile, options: ReadOptions) -> Recording:
    import soundfile

    header = soundfile.info(file.path)
    chunks = _locate_chunks(file)
    is_complex = header.channels % 2 == 0 and options.value_layout != "real"
    channel_count = count_channels(is_complex, header.channels)
    if b"data" in chunks and header.subtype in _COMPONENT_TYPES:
        stated_datatype = ("c" if is_complex else "r") + _COMPONENT_TYPES[header.subtype]
        datatype = options.choose_datatype(file.display_path, stated_datatype)
        channel_count = count_channels(parse_datatype(datatype)[1], header.channels)
        samples = map_samples(file, datatype, *chunks[b"data"], channel_count)
        if options.sample_format:
            check_datatype(samples, datatype)
    else:
        if options.sample_format:
            log.warning("%s is encoded as %s; ignoring the specified format", file.display_path, header.subtype)
        rows: Rows = _DecodedRows(file, header.frames)
        if b"data" in chunks and header.subtype == "PCM_24":
            rows = _Pcm24Rows(map_rows(file, np.dtype(np.uint8), _PCM_24_BYTES * header.channels, *chunks[b"data"]))
        samples = Samples(rows, is_complex, channel_count)

    metadata = StatedMetadata()
    if b"auxi" in chunks:
        offset, size = chunks[b"auxi"]
        metadata = _parse_auxi(file, file.read_bytes(offset, min(size, _MAX_AUXI_BYTES)))
    segment = Segment(0, samples, metadata.center_frequency, metadata.time)
    return Recording(file.display_path, [segment], float(header.samplerate))


def _locate_chunks(file: StoredFile) -> dict[bytes, tuple[int, int]]:
    """Return the offset and size of each chunk's contents by its id. A file other than RIFF has none."""
    chunks: dict[bytes, tuple[int, int]] = {}
    if not file.read_bytes(0, _RIFF_HEADER_BYTES).startswith(_RIFF_IDS):
        return chunks
    offset = _RIFF_HEADER_BYTES
    for _ in range(_MAX_CHUNK_COUNT):
        if offset + _CHUNK_HEADER.size > file.size:
            break
        chunk_id, size = _CHUNK_HEADER.unpack(file.read_bytes(offset, _CHUNK_HEADER.size))
        offset += _CHUNK_HEADER.size
        if chunk_id == b"data" and chunk_id not in chunks:
            if size == _UNKNOWN_SIZE and b"ds64" in chunks:
                (size,) = _DS64_CHUNK.unpack(file.read_bytes(chunks[b"ds64"][0], _DS64_CHUNK.size))
            size = _correct_data_size(file, offset, size)
        chunks.setdefault(chunk_id, (offset, size))
        offset += size + size % 2
    return chunks


def _correct_data_size(file: StoredFile, offset: int, stated_size: int) -> int:
    """Return the size of the samples at `offset`. `stated_size` wraps at 4 GiB, and is stale after a crash."""
    available_size = file.size - offset
    if stated_size > available_size:
        return available_size if stated_size == _UNKNOWN_SIZE else stated_size
    size = stated_size + (available_size - stated_size) // _SIZE_MODULUS * _SIZE_MODULUS
    has_trailer = size > 0 and available_size - size <= _MAX_TRAILER_BYTES
    if not has_trailer and not _is_chunk(file, offset + size + size % 2):
        size = available_size
    if size != stated_size:
        log.warning("%s states %s bytes of samples; reading all %s", file.display_path, f"{stated_size:,}", f"{size:,}")
    return size


def _is_chunk(file: StoredFile, offset: int) -> bool:
    header = file.read_bytes(offset, _CHUNK_HEADER.size)
    if len(header) < _CHUNK_HEADER.size:
        return False
    chunk_id, size = _CHUNK_HEADER.unpack(header)
    return chunk_id.strip(b" _").isalnum() and offset + _CHUNK_HEADER.size + size <= file.size


def _parse_auxi(file: StoredFile, content: bytes) -> StatedMetadata:
    """Return the tuning and time in an `auxi` chunk: XML from SDR Console, or binary from most other recorders."""
    text = decode_text(content)
    try:
        if text.startswith("<"):
            return interpret_fields(parse_fields(text))
        year, month, _, day, hour, minute, second, millisecond, frequency = _AUXI_CHUNK.unpack_from(content)
    except (FseiError, struct.error) as error:
        log.warning("%s: ignoring its auxi chunk: %s", file.display_path, error)
        return StatedMetadata()
    time = parse_time(f"{year}-{month}-{day}T{hour}:{minute:02}:{second:02}.{millisecond:03}")
    return StatedMetadata(center_frequency=float(frequency), time=time)
