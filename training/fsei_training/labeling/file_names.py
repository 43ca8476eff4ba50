"""The correspondence between the file names in a label table and the recordings."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath, PureWindowsPath

from fsei_core.burst import normalize_name
from fsei_core.errors import FseiError
from fsei_core.io.formats.sigmf_reader import DATA_SUFFIX, META_SUFFIX

_MIN_MOVED_PART_COUNT = 2  # The file name and its directory.


def shorten_paths(paths: Collection[str]) -> dict[str, str]:
    """Return each of `paths` relative to their common directory, which is unique and discloses no other directory."""
    absolute_paths = {path: Path(os.path.abspath(path)) for path in paths}
    common_directory = os.path.commonpath([path.parent for path in absolute_paths.values()])
    return {
        path: os.fsencode(absolute_path.relative_to(common_directory).as_posix()).decode(errors="replace")
        for path, absolute_path in absolute_paths.items()
    }


class RecordingIndex:
    """Finds recordings by the end of their paths. A name may lack its extension, and may have Windows separators."""

    def __init__(self, recording_paths: Iterable[str], table_directory: Path) -> None:
        self._table_directory = table_directory
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in sorted(recording_paths):
            file_name = PurePath(normalize_name(path))
            names = {file_name.name, file_name.stem}
            if file_name.suffix == META_SUFFIX:
                names.add(file_name.stem + DATA_SUFFIX)
            for name in names:
                self._paths_by_name[name].append(path)

    def get_candidates(self, file: str) -> list[str]:
        """Return the recordings that have the name of `file`, in any directory."""
        return self._paths_by_name.get(PureWindowsPath(file).name, [])

    def match_files(self, files: Iterable[str]) -> dict[str, str]:
        """Return the recording of each of `files` that has one. Raise FseiError if one fits several equally well."""
        paths_by_file = {}
        partial_matches = []
        part_counts_by_path = defaultdict(list)
        for file in sorted(files):
            if identical_path := self._find_identical_path(file):
                paths_by_file[file] = identical_path
                part_counts_by_path[identical_path].append(len(_split_path(os.path.abspath(identical_path))))
            elif match := self._find_longest_match(file):
                path, part_count = match
                part_counts_by_path[path].append(part_count)
                if part_count == len(_split_path(file)):
                    paths_by_file[file] = path
                elif not os.path.exists(self._table_directory / file):
                    partial_matches.append((file, path, part_count))
        # A partial match is a recording that was moved, unless another of `files` fits it at least as well.
        for file, path, part_count in partial_matches:
            if sum(other_count >= part_count for other_count in part_counts_by_path[path]) == 1:
                paths_by_file[file] = path
        return paths_by_file

    def _find_identical_path(self, file: str) -> str | None:
        """Return the recording that `file` is the path of, if it has a directory, relative to the table's."""
        if "/" not in file:
            return None
        real_path = os.path.realpath(self._table_directory / file)
        return next((path for path in self.get_candidates(file) if os.path.realpath(path) == real_path), None)

    def _find_longest_match(self, file: str) -> tuple[str, int] | None:
        """Return the recording whose path has the most final parts in common with `file`, and their count."""
        part_counts = {path: _count_common_parts(file, path) for path in self.get_candidates(file)}
        max_part_count = max(part_counts.values(), default=0)
        if not part_counts or max_part_count < min(len(_split_path(file)), _MIN_MOVED_PART_COUNT):
            return None
        paths = [path for path, part_count in part_counts.items() if part_count == max_part_count]
        if len(paths) > 1:
            raise FseiError(
                f"the file {file!r:.80} may be {paths[0]} or {paths[1]}; "
                "include its directory and extension, or label one directory at a time"
            )
        return paths[0], max_part_count


def _split_path(path: str) -> tuple[str, ...]:
    return PureWindowsPath(normalize_name(path)).parts  # It splits at both kinds of separator.


def _count_common_parts(file: str, recording_path: str) -> int:
    """Return the number of final parts that the paths share, given that their last parts match."""
    file_directories = _split_path(file)[-2::-1]
    recording_directories = _split_path(os.path.abspath(recording_path))[-2::-1]
    part_count = 1
    for file_directory, recording_directory in zip(file_directories, recording_directories, strict=False):
        if file_directory != recording_directory:
            break
        part_count += 1
    return part_count
