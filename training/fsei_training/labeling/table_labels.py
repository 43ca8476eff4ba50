"""Burst labels from a table of times and ids, such as a decoder's log."""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.errors import FseiError, wrap_errors

from .file_names import RecordingIndex
from .label_rows import LabelRow, parse_rows
from .table_reader import Table, read_table

log = logging.getLogger(__name__)

_TIME_RESOLUTION = 1e-6  # Seconds. Makes the end of a search range inclusive.


class _BurstInterval(NamedTuple):
    """A burst's extent in seconds, from the Unix epoch or from the start of its recording."""

    start_time: float
    stop_time: float
    burst_index: int


class _Timeline:
    """Burst intervals, which may overlap, sorted for searching by time."""

    def __init__(self, intervals: list[_BurstInterval]) -> None:
        self._intervals = sorted(intervals)
        self._max_duration = max((interval.stop_time - interval.start_time for interval in intervals), default=0.0)

    def find_overlapping(self, start_time: float, stop_time: float) -> list[_BurstInterval]:
        """Return the intervals that overlap [`start_time`, `stop_time`)."""
        first_index = bisect_left(self._intervals, (start_time - self._max_duration,))
        stop_index = bisect_left(self._intervals, (stop_time,))
        return [interval for interval in self._intervals[first_index:stop_index] if interval.stop_time >= start_time]

    def find_nearby(self, time: float, tolerance: float) -> list[_BurstInterval]:
        """Return the intervals within `tolerance` seconds of `time`, nearest first."""
        intervals = self.find_overlapping(time - tolerance, time + tolerance + _TIME_RESOLUTION)
        return sorted(intervals, key=lambda interval: max(interval.start_time - time, time - interval.stop_time))


class _Matcher:
    """Assigns rows to bursts, and records the rows that it cannot assign under their cause."""

    def __init__(self, tolerance: float) -> None:
        self.names_by_burst: dict[int, set[str | None]] = defaultdict(set)
        self.skipped_rows_by_cause: dict[str, list[LabelRow]] = defaultdict(list)
        self._tolerance = tolerance
        self._truncated_rows: dict[tuple[float, float, _Timeline], list[LabelRow]] = defaultdict(list)

    def add_row(self, row: LabelRow, timeline: _Timeline) -> None:
        """Assign `row` to the nearest burst or, if its time is truncated, keep it for `match_truncated_rows`."""
        if row.time.resolution:
            self._truncated_rows[row.time.seconds, row.time.resolution, timeline].append(row)
        elif not (intervals := timeline.find_nearby(row.time.seconds, self._tolerance)):
            self._skip_distant_rows([row])
        elif row.name:
            self.names_by_burst[intervals[0].burst_index].add(row.name)

    def match_truncated_rows(self) -> None:
        """Assign the rows of each second to the bursts in it or, if it has none, to the bursts within the tolerance."""
        overlapping_groups = []
        nearby_groups = []
        for (time, resolution, timeline), rows in sorted(self._truncated_rows.items(), key=lambda item: item[0][0]):
            if intervals := timeline.find_overlapping(time, time + resolution):
                overlapping_groups.append((rows, intervals))
            else:
                nearby_groups.append((rows, timeline.find_nearby(time, self._tolerance)))
        # A burst that spans two seconds may be assigned by either of them, hence one pass in each direction.
        pending_groups = [group for group in overlapping_groups if not self._assign_group(*group)]
        for rows, intervals in pending_groups[::-1] + nearby_groups:
            if not intervals:
                self._skip_distant_rows(rows)
            elif not self._assign_group(rows, intervals):
                cause = (
                    "the time has no fraction of a second, and several bursts or ids fit it; "
                    "log fractions (rtl_433 -M time:usec)"
                )
                self.skip_rows(rows, cause)

    def skip_rows(self, rows: list[LabelRow], cause: str) -> None:
        self.skipped_rows_by_cause[cause] += [row for row in rows if row.name]

    def _skip_distant_rows(self, rows: list[LabelRow]) -> None:
        cause = f"no burst is within {self._tolerance:g} s of the time"
        if rows[0].time.lacks_time_zone:
            cause += "; check --time-zone (default UTC)"
        self.skip_rows(rows, cause)

    def _assign_group(self, rows: list[LabelRow], intervals: list[_BurstInterval]) -> bool:
        """Assign `rows` if they have one name, and one unassigned burst or one per row. Return whether they did."""
        names = {row.name for row in rows}
        indices = [interval.burst_index for interval in intervals]
        unassigned_indices = [index for index in indices if index not in self.names_by_burst]
        if not unassigned_indices and len(indices) == 1:
            self.names_by_burst[indices[0]] |= names  # A repetition, or else a conflict.
            return True
        if len(names) > 1 or len(unassigned_indices) not in (1, len(rows)):
            return False
        for index in unassigned_indices:
            self.names_by_burst[index] |= names
        return True


def read_table_labels(
    path: Path,
    recording_paths: Sequence[Path],
    bursts: Sequence[Burst],
    tolerance: float,
    time_zone: tzinfo | None = None,
) -> list[str]:
    """Return a label for each of `bursts`, which were detected in `recording_paths`, from the table at `path`.

    `tolerance` is the maximum distance from a row's time to its burst, in seconds. A burst that matches no row, or
    does not match unambiguously, is labeled `unknown`. Raise FseiError if every burst would be.
    """
    recording_index = RecordingIndex(map(str, recording_paths), path.parent)
    with wrap_errors(f"cannot use {path}"):
        table = read_table(path)
        rows = parse_rows(table, _select_file_column(table, recording_index), time_zone)
        if len(recording_paths) > 1:
            _require_files_or_dates(rows)
        matcher = _match_rows(rows, recording_index, bursts, tolerance)
        labels = [keys.UNKNOWN] * len(bursts)
        for burst_index, names in matcher.names_by_burst.items():
            if len(names) == 1:
                labels[burst_index] = next(iter(names)) or keys.UNKNOWN
        problems = _describe_problems(matcher, bursts)
        if set(labels) <= {keys.UNKNOWN}:
            raise FseiError(". ".join(["it labels no burst", *problems]))
    for problem in problems:
        log.warning("%s: %s", path, problem)
    return labels


def _select_file_column(table: Table, recording_index: RecordingIndex) -> str:
    """Return `tag` if that column names recordings, as after `rtl_433 -K FILE` or `-K PATH`, and otherwise `file`."""
    if any("file" in record.values for record in table.records):
        return "file"
    tags = {record.values["tag"] for record in table.records if "tag" in record.values}
    return "tag" if any(map(recording_index.get_candidates, tags)) else "file"


def _require_files_or_dates(rows: list[LabelRow]) -> None:
    for row in rows:
        if row.name and not (row.file or row.time.is_absolute):
            raise FseiError(
                f"{row.location} does not say which recording its time is in; several recordings require a `file` "
                "column (rtl_433 -K PATH), or dates in the `time` column"
            )


def _match_rows(
    rows: list[LabelRow], recording_index: RecordingIndex, bursts: Sequence[Burst], tolerance: float
) -> _Matcher:
    paths_by_file = recording_index.match_files({row.file for row in rows if row.file})
    burst_indices_by_path = defaultdict(list)
    for index, burst in enumerate(bursts):
        burst_indices_by_path[burst.meta[keys.FILE]].append(index)

    @cache
    def get_timeline(recording_path: str | None, is_absolute: bool) -> _Timeline:
        """Return the timeline of the bursts in `recording_path`, or of all bursts if it is None."""
        indices = burst_indices_by_path[recording_path] if recording_path else range(len(bursts))
        return _Timeline([_compute_interval(bursts[index], index, is_absolute) for index in indices])

    matcher = _Matcher(tolerance)
    for row in rows:
        if not row.file or row.file in paths_by_file:
            matcher.add_row(row, get_timeline(paths_by_file.get(row.file), row.time.is_absolute))
        elif recording_index.get_candidates(row.file):
            matcher.skip_rows([row], "the file has a recording's name, but is in another directory")
        else:
            matcher.skip_rows([row], "the file is not among the recordings")
    matcher.match_truncated_rows()
    return matcher


def _describe_problems(matcher: _Matcher, bursts: Sequence[Burst]) -> list[str]:
    """Return one sentence per cause of unused rows, and one for the bursts that match several ids."""
    problems = [
        f"Unused rows ({len(rows)}, such as {rows[0].location}): {cause}"
        for cause, rows in matcher.skipped_rows_by_cause.items()
        if rows
    ]
    conflicting_indices = sorted(index for index, names in matcher.names_by_burst.items() if len(names) > 1)
    if conflicting_indices:
        burst = bursts[conflicting_indices[0]]
        location = f"{burst.meta[keys.FILE]} at {compute_start_time(burst):.3f} s"
        problems.append(f"Unlabeled bursts ({len(conflicting_indices)}, such as {location}): several ids match")
    return problems


def compute_start_time(burst: Burst) -> float:
    """Return the seconds from the start of the recording to the first sample of `burst`."""
    return burst.meta[keys.START_SAMPLE] / burst.meta[keys.SAMPLE_RATE]


def _compute_interval(burst: Burst, burst_index: int, is_absolute: bool) -> _BurstInterval:
    if not is_absolute:
        start_time = compute_start_time(burst)
    elif keys.RX_TIME in burst.meta:
        start_time = sum(burst.meta[keys.RX_TIME])  # Whole and fractional seconds.
    else:
        raise FseiError(
            f"{burst.meta[keys.FILE]} has no start date; give times as seconds from its start, "
            "as `rtl_433 -K PATH -r FILE` logs them"
        )
    return _BurstInterval(start_time, start_time + len(burst.iq) / burst.meta[keys.SAMPLE_RATE], burst_index)
