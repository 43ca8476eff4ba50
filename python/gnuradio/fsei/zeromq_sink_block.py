"""The ZeroMQ sink block."""

import time
from typing import Any

import pmt
import zmq

from fsei_core.errors import wrap_errors

from .runtime.message_block import SHORT_DRAIN_TIMEOUT_SECONDS, MessageBlock

# Short, because the flowgraph cannot stop during a poll.
_POLL_TIMEOUT_MS = 50
# Messages in the socket's queue are lost if the connection breaks, so most wait in the block's backlog.
_SOCKET_QUEUE_LENGTH = 4
_END_OF_INPUT_LINGER_SECONDS = 30.0
_MILLISECONDS_PER_SECOND = 1000


class zeromq_sink(MessageBlock):
    """Sends each message on `pdus` to the ZMQ PULL Message Source that is bound to `address`.

    Unlike ZMQ PUSH Message Sink, it waits for a receiver that is absent or slow, and finishes only when it has sent
    every message. Those that are unsent when the flowgraph is stopped are counted in `dropped`.
    """

    def __init__(self, address: str, n_sources: int = 1) -> None:
        self._address = address
        self._socket: Any = None
        self._has_logged_wait = False
        with wrap_errors(f"cannot connect to {address!r}"):
            self._open_socket()
            self._close_socket(linger_seconds=0)
        super().__init__("fsei_zeromq_sink", "pdus", n_sources=n_sources)

    def get_drain_timeout(self) -> float:
        return SHORT_DRAIN_TIMEOUT_SECONDS

    def process_next_batch(self) -> None:
        if self._socket is None:
            self._open_socket()
        if self._socket.poll(_POLL_TIMEOUT_MS, zmq.POLLOUT):
            self._socket.send(pmt.serialize_str(self._backlog.pop_oldest()), zmq.NOBLOCK)
        elif not self._has_logged_wait:
            self._has_logged_wait = True
            self.logger.warn(f"waiting for the receiver at {self._address}")

    def flush(self) -> None:
        self._close_socket(_END_OF_INPUT_LINGER_SECONDS)

    def stop(self) -> bool:
        super().stop()
        self._close_socket(SHORT_DRAIN_TIMEOUT_SECONDS)
        return True

    def _open_socket(self) -> None:
        socket = zmq.Context().socket(zmq.PUSH)
        socket.setsockopt(zmq.IMMEDIATE, 1)  # The socket is writable only while a receiver is connected.
        socket.setsockopt(zmq.SNDHWM, _SOCKET_QUEUE_LENGTH)
        try:
            socket.connect(self._address)
        except zmq.ZMQError:
            socket.context.destroy()
            raise
        self._socket = socket

    def _close_socket(self, linger_seconds: float) -> None:
        """Close the socket, after waiting up to `linger_seconds` for it to send its queue."""
        if self._socket is None:
            return
        deadline = time.monotonic() + linger_seconds
        self._socket.context.destroy(linger=round(linger_seconds * _MILLISECONDS_PER_SECOND))
        self._socket = None
        if linger_seconds and time.monotonic() >= deadline:
            self.logger.error(f"the receiver at {self._address} stalled; the last few messages were not sent")
