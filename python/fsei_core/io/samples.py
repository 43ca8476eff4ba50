"""Lazy access to stored samples of any datatype, converted to complex64 per slice."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..dsp.filters import apply_bandpass
from ..errors import FseiError
from .filename import DATATYPES_BY_EXTENSION
from .storage import StoredFile

log = logging.getLogger(__name__)

_HILBERT_PASSBAND = (0.035, 0.465)  # Cycles per sample.
_HILBERT_PADDING = 128  # Samples that the filter needs on each side of a slice.
# A larger slice is memory-mapped, because only one of its channels may be needed.
_MAX_READ_BYTES = 2**22
_EXCERPT_COUNT = 16
_EXCERPT_LENGTH = 2**13
_DATATYPES_BY_NAME = DATATYPES_BY_EXTENSION | {
    "complex64": "cf32",
    "complex128": "cf64",
    "complex float": "cf32",
    "complex short": "ci16",
}


class Rows(Protocol):
    """A two-dimensional array that is read by slices of rows."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class MappedRows:
    """Rows of a file. Each slice is read or mapped separately, so memory use is independent of the file size."""

    file: StoredFile
    dtype: np.dtype
    column_count: int
    byte_offset: int
    row_count: int

    def __len__(self) -> int:
        return self.row_count

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.row_count)
        if stop <= start:
            return np.empty((0, self.column_count), self.dtype)
        shape = (stop - start, self.column_count)
        byte_offset = self.file.offset + self.byte_offset + start * self.row_bytes
        if (stop - start) * self.row_bytes > _MAX_READ_BYTES:
            return np.memmap(self.file.path, self.dtype, "r", byte_offset, shape)
        values = np.empty(shape, self.dtype)
        with open(self.file.path, "rb") as file:
            file.seek(byte_offset)
            if file.readinto(values.data) < values.nbytes:
                raise FseiError(f"{self.file.display_path} was truncated while it was being read")
        return values

    @property
    def row_bytes(self) -> int:
        return self.column_count * self.dtype.itemsize

    def is_followed_by(self, other: Rows) -> bool:
        """Return whether `other` are the next rows of the same file, in the same format."""
        return (
            isinstance(other, MappedRows)
            and other.file is self.file
            and other.byte_offset == self.byte_offset + self.row_count * self.row_bytes
            and (other.dtype, other.column_count) == (self.dtype, self.column_count)
        )


class ConcatenatedRows:
    """A lazy concatenation of blocks of rows."""

    def __init__(self, blocks: list[Rows]) -> None:
        self._blocks = blocks
        self._boundaries = np.cumsum([0, *map(len, blocks)])

    def __len__(self) -> int:
        return int(self._boundaries[-1])

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        first_index = int(np.searchsorted(self._boundaries[1:-1], start, side="right"))
        last_index = int(np.searchsorted(self._boundaries[1:-1], stop - 1, side="right"))
        arrays = []
        for index in range(first_index, max(first_index, last_index) + 1):
            block_start = int(self._boundaries[index])
            arrays.append(self._blocks[index][max(start - block_start, 0) : stop - block_start])
        return np.concatenate(arrays)


@dataclass(frozen=True)
class Samples:
    """One row per sample, with I and Q, or one real value, for each channel. `gain` scales the values to ±1."""

    rows: Rows
    is_complex: bool
    channel_count: int = 1
    channel: int = 0
    gain: float = 1.0

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return samples `start` to `stop` as complex64. Real samples are converted to the analytic signal.

        Where an array in memory needs no conversion, the result is a view of it.
        """
        if self.is_complex:
            return self._read_values(start, stop).view(np.complex64)[:, 0]
        padded_start = max(start - _HILBERT_PADDING, 0)
        real = self._read_values(padded_start, stop + _HILBERT_PADDING)[:, 0]
        return _compute_analytic_signal(real)[start - padded_start : stop - padded_start]

    def _read_values(self, start: int, stop: int) -> np.ndarray:
        """Return the columns of `channel` as float32."""
        first_column = count_columns(self.is_complex, self.channel)
        stop_column = count_columns(self.is_complex, self.channel + 1)
        values = _convert_to_float(self.rows[start:stop][:, first_column:stop_column])
        return values if self.gain == 1 else values * np.float32(self.gain)


def join_adjacent_samples(parts: Sequence[Samples]) -> list[Samples]:
    """Return `parts` with each run that is contiguous in one file joined, so that one read covers many of them.

    Real samples are not joined, because their conversion would mix the parts.
    """
    runs: list[list[Samples]] = []
    for part in parts:
        if runs and _are_adjacent(runs[-1][-1], part):
            runs[-1].append(part)
        else:
            runs.append([part])
    joined = []
    for first, *others in runs:
        if others and isinstance(first.rows, MappedRows):
            row_count = len(first) + sum(map(len, others))
            first = replace(first, rows=replace(first.rows, row_count=row_count))
        joined.append(first)
    return joined


def _are_adjacent(first: Samples, second: Samples) -> bool:
    is_same_conversion = first.is_complex and second.is_complex and first.gain == second.gain
    is_same_channel = first.channel == second.channel
    is_contiguous = isinstance(first.rows, MappedRows) and first.rows.is_followed_by(second.rows)
    return is_same_conversion and is_same_channel and is_contiguous


def read_excerpts(rows: Rows) -> np.ndarray:
    """Return evenly spaced, equally long excerpts of `rows`, stacked on a new first axis."""
    if len(rows) <= _EXCERPT_COUNT * _EXCERPT_LENGTH:
        return np.asarray(rows[:])[None]
    stride = len(rows) // _EXCERPT_COUNT
    return np.stack([rows[index * stride : index * stride + _EXCERPT_LENGTH] for index in range(_EXCERPT_COUNT)])


def _convert_to_float(values: np.ndarray) -> np.ndarray:
    """Return contiguous, writable float32 values, with integers scaled to ±1.

    All formats share this conversion, so that a format's DC offset cannot become a feature.
    """
    if values.dtype == np.float32 and values.flags.carray:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.array(values, np.float32, order="C")
    if values.dtype.kind in "iu":
        half_range = 2.0 ** (8 * values.dtype.itemsize - 1)
        if values.dtype.kind == "u":
            floats -= half_range - 0.5
        floats /= half_range
    return floats


def _compute_analytic_signal(real: np.ndarray) -> np.ndarray:
    return 2 * apply_bandpass(real.astype(np.complex64), *_HILBERT_PASSBAND)


def parse_datatype(datatype: str) -> tuple[np.dtype, bool]:
    """Return the dtype of one component of a SigMF datatype such as `ci16_le`, and whether samples are complex."""
    name = str(datatype).strip().lower()
    match = re.fullmatch(r"([cr])(f32|f64|[iu](?:8|16|32))(?:_?([lb])e)?", _DATATYPES_BY_NAME.get(name, name))
    if not match:
        raise FseiError(f"{datatype!r:.40} is not a sample type; examples are cf32, cs16, cs8, cu8 and ci16_be")
    domain, component_type, endianness = match.groups()
    byte_order = ">" if endianness == "b" else "<"
    component_bytes = int(component_type[1:]) // 8
    return np.dtype(f"{byte_order}{component_type[0]}{component_bytes}"), domain == "c"


def count_columns(is_complex: bool, channel_count: int) -> int:
    """Return the number of stored values per sample, over all channels."""
    return channel_count * (2 if is_complex else 1)


def count_channels(is_complex: bool, column_count: int) -> int:
    """Return the number of channels in `column_count` stored values per sample, and at least 1."""
    return max(column_count // count_columns(is_complex, 1), 1)


def map_samples(file: StoredFile, datatype: str, byte_offset: int, byte_count: int, channel_count: int = 1) -> Samples:
    """Return the samples in `byte_count` bytes from `byte_offset`."""
    dtype, is_complex = parse_datatype(datatype)
    rows = map_rows(file, dtype, count_columns(is_complex, channel_count), byte_offset, byte_count)
    return Samples(rows, is_complex, channel_count)


def map_rows(file: StoredFile, dtype: np.dtype, column_count: int, byte_offset: int, byte_count: int) -> MappedRows:
    """Return the rows in `byte_count` bytes from `byte_offset`. Log a warning if the file is truncated."""
    available_bytes = max(min(byte_count, file.size - byte_offset), 0)
    row_count, remainder = divmod(available_bytes, column_count * dtype.itemsize)
    if remainder or available_bytes < byte_count:
        log.warning("%s is truncated; reading its %s complete samples", file.display_path, f"{row_count:,}")
    return MappedRows(file, dtype, column_count, byte_offset, row_count)
