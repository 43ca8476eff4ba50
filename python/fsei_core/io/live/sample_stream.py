"""Conversion of a byte stream to samples."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...burst import check_tuning
from ...errors import FseiError
from ..dtype_check import check_datatype
from ..filename import parse_filename
from ..metadata import StatedMetadata
from ..samples import Samples, count_columns, parse_datatype
from .read_ahead import ReadAheadBuffer

log = logging.getLogger(__name__)

_READ_TIMEOUT_SECONDS = 0.05
_PROBE_LENGTH = 2**15  # The first samples, whose datatype is checked.
_MAX_PROBE_LENGTH = 4 * _PROBE_LENGTH


class SampleChunk(NamedTuple):
    """Consecutive complex64 samples, possibly none. If `ends_segment`, a gap follows them."""

    iq: np.ndarray
    ends_segment: bool


class SampleStream:
    """The samples in `buffer`, converted as those of a file are.

    A radio determines its own datatype and rate. For a pipe, the arguments take precedence over the name of a FIFO,
    and that over `default_sample_rate`. Frequencies are in Hz, and None is unknown.
    """

    def __init__(
        self,
        buffer: ReadAheadBuffer,
        sample_rate: float | None,
        center_frequency: float | None,
        sample_format: str | None,
        default_sample_rate: float | None = None,
    ) -> None:
        check_tuning(sample_rate, center_frequency)
        self.buffer = buffer
        self._name = buffer.connection.name
        radio_format = buffer.connection.radio_format
        if radio_format:
            stated = StatedMetadata()
            sample_format = radio_format.datatype
            sample_rate = radio_format.sample_rate
        else:
            stated = parse_filename(Path(self._name))
        datatype = sample_format or stated.datatype
        sample_rate = sample_rate or stated.sample_rate or default_sample_rate
        if not datatype:
            raise FseiError(f"specify the datatype of {self._name} with --format: cu8 (rtl_sdr), cs8, cs16 or cf32")
        if not sample_rate:
            raise FseiError(f"specify the sample rate of {self._name} with --sample-rate")
        self._dtype, is_complex = parse_datatype(datatype)
        if not is_complex:
            raise FseiError(f"{self._name} must have complex samples, not {datatype}")
        self.datatype = datatype
        self.sample_rate = float(sample_rate)
        self.center_frequency = center_frequency or stated.center_frequency
        self._partial_sample = b""
        self._probed_rows = None if radio_format else self._split_rows(b"")
        self._delivered_row_count = 0

    def read_chunk(self) -> SampleChunk | None:
        """Return the next samples within about 50 ms, or None after the last. Raise FseiError for invalid input."""
        chunk = self.buffer.read_chunk(_READ_TIMEOUT_SECONDS)
        if chunk is None:
            self._discard_partial_sample()
            if self._probed_rows is not None and not len(self._probed_rows):
                raise FseiError(f"{self._name} ended without any samples; check the program that writes to it")
            self._probe_datatype(self._split_rows(b""), is_last=True)
            return None
        data = self._partial_sample + chunk.data
        rows = self._split_rows(data)
        self._partial_sample = data[rows.nbytes :]
        if chunk.ends_segment:
            self._discard_partial_sample()
        rows = self._probe_datatype(rows, is_last=chunk.ends_segment)
        return SampleChunk(Samples(rows, is_complex=True).read(0, len(rows)), chunk.ends_segment)

    def _split_rows(self, data: bytes) -> np.ndarray:
        """Return I and Q of each whole sample in `data`."""
        column_count = count_columns(is_complex=True, channel_count=1)
        row_count = len(data) // (column_count * self._dtype.itemsize)
        return np.frombuffer(data, self._dtype, row_count * column_count).reshape(row_count, column_count)

    def _discard_partial_sample(self) -> None:
        if self._partial_sample:
            log.warning("%s ended within a sample, which is ignored", self._name)
        self._partial_sample = b""

    def _probe_datatype(self, rows: np.ndarray, is_last: bool) -> np.ndarray:
        """Return the rows to deliver, which are none while the datatype is implausible.

        A radio's first samples can be atypical, so FseiError is raised only at `_MAX_PROBE_LENGTH` or at the end.
        """
        if self._probed_rows is None:
            return rows
        probed_rows = self._probed_rows = np.concatenate([self._probed_rows, rows], dtype=self._dtype)
        if len(probed_rows) < _PROBE_LENGTH:
            self._delivered_row_count = len(probed_rows)
            return rows
        try:
            check_datatype(Samples(probed_rows, is_complex=True), self.datatype)
        except FseiError as error:
            if is_last or len(probed_rows) >= _MAX_PROBE_LENGTH:
                raise FseiError(f"cannot read {self._name}: {error}") from error
            return rows[:0]
        self._probed_rows = None
        return probed_rows[self._delivered_row_count :]
