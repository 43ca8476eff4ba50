"""Identification of a container format from the first bytes of a file."""

import pickletools
import re
from itertools import islice

SIGNATURE_BYTES = 1024

_PATTERNS = {
    "gzip": rb"\x1f\x8b\x08[\x00-\x1f]",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18\x04\x00\x00\x00",  # pzstd begins with a skippable frame.
    "zip": rb"PK\x03\x04",
    "tar": rb".{257}ustar",
    "wav": rb"(RIFF|RIFX|RF64|BW64).{4}WAVE|riff\x2e\x91\xcf\x11|fLaC[\x00\x80]",
    "npy": rb"\x93NUMPY",
    "hdf5": rb"(.{512})?\x89HDF\r\n\x1a\n",  # MATLAB 7.3 puts 512 bytes of its own first.
    "mat": rb"MATLAB 5\.0",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "lz4": rb"\x04\x22\x4d\x18",
    "blue": rb"BLUE(EEEI|IEEE)",
    "tdms": rb"TDSm.\x00\x00\x00",
    "ziq": rb"ZIQ_|ZIQ2",
}
_PICKLE_PATTERN = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d|cnumpy")
_PICKLE_OPCODE_COUNT = 6


def identify_container(first_bytes: bytes) -> str | None:
    """Return the name of the format that begins with `first_bytes`, or None if they may be raw samples."""
    for name, pattern in _PATTERNS.items():
        if re.match(pattern, first_bytes, re.DOTALL):
            return name
    return "pickle" if _is_pickle(first_bytes) else None


def _is_pickle(first_bytes: bytes) -> bool:
    """The signature has only two bytes, so the opcodes after it are disassembled too. None is executed."""
    if not _PICKLE_PATTERN.match(first_bytes):
        return False
    try:
        return len(list(islice(pickletools.genops(first_bytes), _PICKLE_OPCODE_COUNT))) == _PICKLE_OPCODE_COUNT
    except (ValueError, OverflowError):
        return False
