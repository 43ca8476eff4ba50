"""Reader for SDRangel's .sdriq files."""

import struct
import zlib
from dataclasses import replace

from ...errors import FseiError
from ..fields import parse_time
from ..options import ReadOptions
from ..recording import Recording, Segment
from ..samples import map_samples
from ..storage import StoredFile

# The sample rate, center frequency, Unix time (s or ms), bits per component, padding and CRC-32.
_HEADER = struct.Struct("<IQQI4xI")
_CRC_BYTES = 4
_DATATYPES_BY_BIT_COUNT = {16: "ci16", 24: "ci32"}
_GAINS_BY_BIT_COUNT = {16: 1.0, 24: 2.0**8}  # 24-bit values occupy the low bits of 32-bit words.


def read_sdriq(file: StoredFile, options: ReadOptions) -> Recording:
    header = file.read_bytes(0, _HEADER.size)
    if len(header) < _HEADER.size:
        raise FseiError(f"its header has {len(header)} bytes, expected {_HEADER.size}")
    sample_rate, center_frequency, unix_time, bit_count, crc = _HEADER.unpack(header)
    if crc != zlib.crc32(header[:-_CRC_BYTES]):
        raise FseiError("its header has a wrong CRC; repair it with SDRangel's rescuesdriq")
    if bit_count not in _DATATYPES_BY_BIT_COUNT:
        raise FseiError(f"its sample size is {bit_count} bits, expected 16 or 24")
    datatype = options.choose_datatype(file.display_path, _DATATYPES_BY_BIT_COUNT[bit_count])
    samples = map_samples(file, datatype, _HEADER.size, file.size - _HEADER.size)
    samples = replace(samples, gain=_GAINS_BY_BIT_COUNT[bit_count])
    segment = Segment(0, samples, float(center_frequency), parse_time(unix_time))
    return Recording(file.display_path, [segment], float(sample_rate))
