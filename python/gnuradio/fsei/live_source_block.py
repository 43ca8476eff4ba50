"""The live source block."""

import weakref

import numpy as np

from fsei_core.burst import check_tuning
from fsei_core.errors import FseiError
from fsei_core.io.live.connection import DEFAULT_GAIN_DB
from fsei_core.io.live.sample_stream import SampleStream
from fsei_core.io.live.sources import open_live_source
from fsei_core.jit import load_kernels

from .runtime.pmt_conversion import to_pmt, to_symbol
from .runtime.source_id import make_source_id
from .runtime.stream_source import StreamSource
from .runtime.tuning import FREQUENCY_TAG, RATE_TAG

_BLOCK_NAME = "fsei_live_source"
_MIN_OUTPUT_BUFFER_LENGTH = 2**18


class live_source(StreamSource):
    """Produces the samples of `-` (standard input), a FIFO, `rtl_tcp://HOST:PORT` or `soapy:ARGS`.

    It reads ahead from its construction, and reopens a lost radio or a FIFO whose writer has left. A radio is tuned
    to `sample_rate` (S/s), `center_frequency` (Hz) and `gain` (dB, or None for AGC). A pipe needs `sample_format`
    and `sample_rate`. `source` may also be an open `SampleStream`, in which case the other arguments are unused.

    The first sample, and the first after a gap, have the tags rx_rate and rx_freq, which end a detector's open burst.
    A gap starts with one tagged zero, so that the burst ends without waiting for the source to return.
    `error` is the FseiError that ended a pipe, if any.
    """

    def __init__(
        self,
        source: str | SampleStream,
        sample_rate: float = 0.0,
        center_frequency: float = 0.0,
        sample_format: str = "",
        gain: float | None = DEFAULT_GAIN_DB,
    ) -> None:
        super().__init__(_BLOCK_NAME, _MIN_OUTPUT_BUFFER_LENGTH)
        load_kernels(live_source)
        if not isinstance(source, SampleStream):
            source = _open_stream(str(source), sample_rate or None, center_frequency or None, sample_format, gain)
        self.error: FseiError | None = None
        self._stream = source
        self._is_gap_pending = False
        self._is_segment_start = True
        weakref.finalize(self, source.buffer.stop)

    @property
    def dropped(self) -> int:
        """The number of a radio's samples discarded under overload."""
        return self._stream.buffer.dropped_sample_count

    @property
    def overruns(self) -> int:
        """How often a radio's driver discarded samples."""
        return self._stream.buffer.overrun_count

    @property
    def reconnections(self) -> int:
        return self._stream.buffer.reconnection_count

    def start(self) -> bool:
        self._stream.buffer.start()
        return True

    def stop(self) -> bool:
        self._stream.buffer.stop()
        return True

    def _read_next_chunk(self) -> bool:
        """After a timeout, no samples are pending."""
        if self._is_gap_pending:
            self._pending_samples = np.zeros(1, np.complex64)
            self._add_tuning_tags()
            self._is_gap_pending = False
            self._is_segment_start = True
            return True
        try:
            chunk = self._stream.read_chunk()
        except FseiError as error:
            self.error = error
            self.logger.error(str(error))
            return False
        if chunk is None:
            return False
        self._pending_samples, self._is_gap_pending = chunk
        if self._is_segment_start and len(chunk.iq):
            self._add_tuning_tags()
            self._is_segment_start = False
        return True

    def _add_tuning_tags(self) -> None:
        offset = self.nitems_written(0)
        source_id = make_source_id(self._pending_samples)
        self.add_item_tag(0, offset, to_symbol(RATE_TAG), to_pmt(self._stream.sample_rate), source_id)
        self.add_item_tag(0, offset, to_symbol(FREQUENCY_TAG), to_pmt(float(self._stream.center_frequency or 0)))


def _open_stream(
    source: str, sample_rate: float | None, center_frequency: float | None, sample_format: str, gain: float | None
) -> SampleStream:
    check_tuning(sample_rate, center_frequency)
    buffer = open_live_source(source, sample_rate, center_frequency, gain)
    try:
        return SampleStream(buffer, sample_rate, center_frequency, sample_format)
    except FseiError:
        buffer.stop()
        raise
