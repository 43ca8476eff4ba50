"""A thread that reads a connection into a bounded buffer, and reconnects."""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple

from ...errors import FseiError
from .connection import Connection, OverrunError

log = logging.getLogger(__name__)

DEFAULT_CAPACITY_BYTES = 2**26  # 16 s of cu8 at 2 MS/s.
DEFAULT_SILENCE_TIMEOUT_SECONDS = 5.0

_POLL_SECONDS = 0.1
_STOP_TIMEOUT_SECONDS = 1.0
_MIN_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 30.0
# The consumer's cost is mostly per call, so it waits for this many bytes or for its timeout.
_MIN_CHUNK_BYTES = 2**17
_MAX_CHUNK_BYTES = 2**19


class ByteChunk(NamedTuple):
    """Consecutive bytes, possibly none. If `ends_segment`, later bytes are not contiguous with them."""

    data: bytes
    ends_segment: bool


class ReadAheadBuffer:
    """Opens `connection`, and starts to read it. Raises FseiError if that first attempt fails.

    At `capacity` bytes, a pipe is no longer read, and a radio's buffered samples are discarded. A radio that sends
    nothing for `silence_timeout` seconds is reopened.

    dropped_sample_count: the samples discarded here.
    overrun_count: how often the radio's driver discarded samples.
    reconnection_count: how often a lost radio was reopened.
    """

    def __init__(
        self,
        connection: Connection,
        capacity: int = DEFAULT_CAPACITY_BYTES,
        silence_timeout: float = DEFAULT_SILENCE_TIMEOUT_SECONDS,
    ) -> None:
        self.connection = connection
        self.dropped_sample_count = 0
        self.overrun_count = 0
        self.reconnection_count = 0
        self._capacity = capacity
        self._silence_timeout = silence_timeout
        self._retry_seconds = _MIN_RETRY_SECONDS
        self._segments = deque([bytearray()])  # A gap follows each but the last.
        self._byte_count = 0
        self._has_open_segment = False
        self._has_ended = False
        self._error: FseiError | None = None
        self._changed = threading.Condition()
        self._stop_requested = threading.Event()
        connection.open()
        self._is_open = True
        self._thread = self._start_thread()

    def start(self) -> None:
        """Resume after `stop`. Otherwise do nothing."""
        if self._stop_requested.is_set():
            self._thread.join()
            self._stop_requested.clear()
            self._thread = self._start_thread()

    def stop(self) -> None:
        """Stop reading, and release a radio. A connection attempt in progress is left to end on its own."""
        self._stop_requested.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(_STOP_TIMEOUT_SECONDS)

    def read_chunk(self, timeout_seconds: float) -> ByteChunk | None:
        """Return the next bytes within the timeout, or None after the last. Raise FseiError if reading failed."""
        with self._changed:
            self._changed.wait_for(self._is_chunk_ready, timeout_seconds)
            if self._has_ended and not self._byte_count:
                if self._error:
                    raise self._error
                return None
            segment = self._segments[0]
            data = bytes(segment[:_MAX_CHUNK_BYTES])
            del segment[:_MAX_CHUNK_BYTES]
            self._byte_count -= len(data)
            ends_segment = not segment and len(self._segments) > 1
            if ends_segment:
                self._segments.popleft()
            self._changed.notify_all()
            return ByteChunk(data, ends_segment)

    def _is_chunk_ready(self) -> bool:
        return self._byte_count >= min(_MIN_CHUNK_BYTES, self._capacity) or len(self._segments) > 1 or self._has_ended

    def _start_thread(self) -> threading.Thread:
        thread = threading.Thread(target=self._maintain_connection, name="fsei_read_ahead", daemon=True)
        thread.start()
        return thread

    def _maintain_connection(self) -> None:
        while not self._stop_requested.is_set() and not self._has_ended:
            if not self._is_open:
                self._reopen_connection()
                continue
            try:
                self._receive_until_stopped()
            except (EOFError, OSError) as error:
                self._handle_end_of_input(error)
        if self.connection.radio_format:
            self._close_connection()

    def _receive_until_stopped(self) -> None:
        last_data_time = time.monotonic()
        while self._wait_for_capacity():
            try:
                data = self.connection.read(_POLL_SECONDS)
            except OverrunError:
                self._count_overrun()
                data = b""
            if data:
                last_data_time = time.monotonic()
                self._retry_seconds = _MIN_RETRY_SECONDS
                self._append_data(data)
            elif self.connection.radio_format and time.monotonic() - last_data_time > self._silence_timeout:
                raise TimeoutError(f"no samples for {self._silence_timeout:g} s")

    def _wait_for_capacity(self) -> bool:
        """Block while a pipe's buffer is full. Return False if a stop was requested."""
        if not self.connection.radio_format:
            with self._changed:
                self._changed.wait_for(lambda: self._byte_count < self._capacity or self._stop_requested.is_set())
        return not self._stop_requested.is_set()

    def _append_data(self, data: bytes) -> None:
        radio_format = self.connection.radio_format
        with self._changed:
            if radio_format and self._byte_count >= self._capacity:
                self._drop_buffered_samples(self._byte_count // radio_format.sample_size)
            self._segments[-1] += data
            self._byte_count += len(data)
            self._has_open_segment = True
            if self._is_chunk_ready():
                self._changed.notify_all()

    def _drop_buffered_samples(self, sample_count: int) -> None:
        """Discard the whole buffer, which causes one gap and removes the delay."""
        self._segments = deque([bytearray(), bytearray()])
        self._byte_count = 0
        self.dropped_sample_count += sample_count
        log.warning("overloaded: %d samples of %s dropped so far", self.dropped_sample_count, self.connection.name)

    def _count_overrun(self) -> None:
        self._end_segment()
        self.overrun_count += 1
        if self.overrun_count.bit_count() == 1:
            log.warning(
                "the driver of %s dropped samples (overruns so far: %d)", self.connection.name, self.overrun_count
            )

    def _end_segment(self) -> None:
        with self._changed:
            if self._has_open_segment:
                self._segments.append(bytearray())
                self._has_open_segment = False
                self._changed.notify_all()

    def _close_connection(self) -> None:
        self.connection.close()
        self._is_open = False
        self._end_segment()

    def _handle_end_of_input(self, error: Exception) -> None:
        name = self.connection.name
        if not self.connection.can_reopen:
            with self._changed:
                self._error = None if isinstance(error, EOFError) else FseiError(f"cannot read {name}: {error}")
                self._has_ended = True
                self._changed.notify_all()
        elif self.connection.radio_format:
            log.warning("lost %s: %s; reconnecting", name, error)
            self._close_connection()
        else:
            log.warning("%s: %s; waiting for the next writer", name, error)
            self._close_connection()

    def _reopen_connection(self) -> None:
        """Make one attempt. A FIFO is reopened without a delay, since its next writer may be waiting."""
        is_radio = self.connection.radio_format is not None
        if is_radio and not self._wait_before_retry():
            return
        try:
            self.connection.open()
        except FseiError as error:
            log.warning("%s; retrying in %g s", error, self._retry_seconds)
            if not is_radio:
                self._wait_before_retry()
            return
        self._is_open = True
        if is_radio:
            self.reconnection_count += 1
            log.warning("reconnected to %s", self.connection.name)

    def _wait_before_retry(self) -> bool:
        """Wait for a delay that doubles until data arrives. Return False if a stop was requested."""
        delay_seconds = self._retry_seconds
        self._retry_seconds = min(2 * delay_seconds, _MAX_RETRY_SECONDS)
        return not self._stop_requested.wait(delay_seconds)
