"""Discovery of the recordings in a directory."""

import logging
import os
from pathlib import Path

from ..errors import wrap_errors
from .filename import DATA_SUFFIX, META_SUFFIX, RAW_SUFFIXES, get_format_suffix
from .formats import sigmf_reader
from .storage import FileStore

log = logging.getLogger(__name__)

_CONTAINER_SUFFIXES = (".sigmf", ".wav", ".rf64", ".w64", ".flac", ".sdriq", ".npy", ".npz", ".mat", ".h5", ".hdf5")
_RECORDING_SUFFIXES = (*RAW_SUFFIXES, *_CONTAINER_SUFFIXES, META_SUFFIX, DATA_SUFFIX)
_IGNORED_FILENAMES = ("readme", "license", "licence", "copying", "notes", "makefile")
# Files that are never recordings, even if they are compressed or in UTF-16.
_IGNORED_SUFFIXES = (
    *(".fsei", ".hdr", ".db", ".pyc"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".svg"),
    *(".pdf", ".doc", ".docx", ".odt", ".xls", ".xlsx", ".ods"),
    *(".csv", ".tsv", ".json", ".jsonl", ".txt", ".log", ".md", ".xml", ".html"),
)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".7z", ".rar")
_PROBE_BYTES = 1024
_TEXT_BYTES = bytes(range(32, 127)) + b"\t\n\r"
_MIN_BINARY_FRACTION = 0.3
_MAX_LISTED_NAMES = 5


def is_visible(path: Path) -> bool:
    """Return whether `path` is neither a dotfile nor macOS archive metadata."""
    return not path.name.startswith((".", "__MACOSX"))


def is_link_to_ancestor(directory: Path) -> bool:
    """Return whether `directory` is a link to a directory that leads to it, and log a warning if so."""
    if not directory.is_symlink():
        return False
    target = directory.resolve()
    is_cycle = any(parent.resolve().is_relative_to(target) for parent in directory.absolute().parents)
    if is_cycle:
        log.warning("skipping %s, which is a link to a directory that contains it", directory)
    return is_cycle


def find_recordings(directory: Path, recursive: bool = True) -> list[Path]:
    """Return one path per recording in `directory`. Log a warning for other files that may contain samples."""
    return _find_recordings(directory, recursive, {directory.resolve()})


def _find_recordings(directory: Path, recursive: bool, visited_directories: set[Path]) -> list[Path]:
    entries = sorted(path for path in directory.iterdir() if is_visible(path))
    file_paths = [path for path in entries if not path.is_dir()]
    meta_paths = [path for path in file_paths if get_format_suffix(path) == META_SUFFIX]
    sigmf_data_paths = {_read_sigmf_data_path(path) for path in meta_paths}
    file_paths = [path for path in file_paths if path not in sigmf_data_paths]
    recording_paths = [path for path in file_paths if has_recording_name(path)]
    _log_skipped_files(directory, [path for path in file_paths if not has_recording_name(path)])
    if not recursive:
        return recording_paths
    for path in entries:
        if not path.is_dir() or is_link_to_ancestor(path):
            continue
        if path.resolve() in visited_directories:
            log.warning("skipping %s, which was read under another name", path)
            continue
        visited_directories.add(path.resolve())
        recording_paths += _find_recordings(path, recursive, visited_directories)
    return recording_paths


def walk_files(directory: Path) -> list[Path]:
    """Return the visible regular files under `directory`, sorted, without opening any. Links are followed once."""
    paths = []
    visited_directories = set()
    for parent_name, directory_names, filenames in os.walk(directory, followlinks=True):
        parent = Path(parent_name)
        target = parent.resolve()
        leads_to_root = parent != directory and directory.resolve().is_relative_to(target)
        if target in visited_directories or leads_to_root:
            directory_names.clear()
            continue
        visited_directories.add(target)
        directory_names[:] = sorted(name for name in directory_names if is_visible(parent / name))
        paths += [parent / name for name in filenames]
    return sorted(path for path in paths if is_visible(path) and path.is_file())


def has_recording_name(path: Path) -> bool:
    if path.name.lower() in _IGNORED_FILENAMES:
        return False
    return get_format_suffix(path) in _RECORDING_SUFFIXES or path.name.lower().endswith(".sigmf.zip")


def _log_skipped_files(directory: Path, paths: list[Path]) -> None:
    names = [path.name for path in paths if _may_contain_samples(path)]
    if not names:
        return
    name_list = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        name_list += f" and {len(names) - _MAX_LISTED_NAMES:,} more"
    log.warning("%s: skipping %s; an archive or an unknown extension is read only if it is named", directory, name_list)


def _may_contain_samples(path: Path) -> bool:
    suffix = get_format_suffix(path)
    if suffix in _IGNORED_SUFFIXES or not path.is_file():
        return False
    if suffix in _ARCHIVE_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            first_bytes = file.read(_PROBE_BYTES)
    except OSError:
        return True
    return len(first_bytes.translate(None, _TEXT_BYTES)) > _MIN_BINARY_FRACTION * _PROBE_BYTES


def _read_sigmf_data_path(meta_path: Path) -> Path:
    with wrap_errors(f"cannot read {meta_path}"):
        return sigmf_reader.find_data_path(meta_path, sigmf_reader.read_metadata(FileStore().open_file(meta_path)))


def find_subdirectory_name(path: Path, directory: Path) -> str | None:
    """Return the name of the subdirectory of `directory` that holds `path`, or None. An archive is no subdirectory."""
    parts = path.relative_to(directory).parts if path.is_relative_to(directory) else ()
    return parts[0] if len(parts) > 1 and (directory / parts[0]).is_dir() else None
