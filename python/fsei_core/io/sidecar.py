"""The metadata files that recorders write beside a capture."""

import logging
from collections.abc import Iterator
from pathlib import Path

from ..errors import FseiError
from .fields import decode_text, interpret_fields, parse_fields
from .filename import COMPRESSION_SUFFIXES, strip_compression_suffix
from .metadata import StatedMetadata

log = logging.getLogger(__name__)

_SUFFIXES = (".json", ".xml", ".txt", ".ini", ".cfg", ".yaml", ".yml", ".toml", ".meta")
_MAX_SIDECAR_BYTES = 2**22


def find_file_with_suffix(base_path: Path, suffix: str) -> Path | None:
    """Return the file named `base_path` plus `suffix`, in lowercase or uppercase and maybe compressed, or None."""
    for compression_suffix in ("", *COMPRESSION_SUFFIXES):
        for cased_suffix in (suffix, suffix.upper()):
            if (path := Path(f"{base_path}{cased_suffix}{compression_suffix}")).is_file():
                return path
    return None


def find_sidecars(path: Path, suffixes: tuple[str, ...] = _SUFFIXES) -> Iterator[Path]:
    """Yield the files whose name is that of `path`, with one of `suffixes` after or instead of its own."""
    uncompressed_path = strip_compression_suffix(path)
    for base_path in dict.fromkeys((path, uncompressed_path, uncompressed_path.with_suffix(""))):
        for suffix in suffixes:
            for candidate in (Path(f"{base_path}{suffix}"), Path(f"{base_path}{suffix.upper()}")):
                if candidate != path and candidate.is_file():
                    yield candidate


def read_sidecar_text(sidecar_path: Path) -> str:
    """Return the text of a sidecar, or no text if it is too large to be one."""
    return decode_text(sidecar_path.read_bytes()) if sidecar_path.stat().st_size <= _MAX_SIDECAR_BYTES else ""


def read_sidecar_metadata(path: Path) -> StatedMetadata:
    """Return the metadata in the first sidecar of `path` that states a tuning or a datatype."""
    for sidecar_path in find_sidecars(path):
        text = read_sidecar_text(sidecar_path)
        try:
            metadata = interpret_fields(parse_fields(text))
        except FseiError as error:
            # A decoder's log may have the same name, and one JSON object per line.
            if "samp" in text.lower():
                log.warning("ignoring %s: %s", sidecar_path, error)
            continue
        if metadata.sample_rate or metadata.center_frequency or metadata.datatype:
            return metadata
    return StatedMetadata()
