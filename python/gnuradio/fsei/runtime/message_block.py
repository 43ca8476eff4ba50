"""The base class of the message blocks: batching, overload handling, error counting and ordered shutdown."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gnuradio.gr as gr
import pmt

from fsei_core.errors import require_choice, require_integer

from .backlog import Backlog
from .connections import find_downstream_blocks, register_input_port, unsubscribe_all
from .lifetime import RetainedBlockMixin
from .pmt_conversion import to_symbol

CONTROL_PORT = "control"
SYSTEM_PORT = "system"
MAX_BATCH_SIZE = 64
SHORT_DRAIN_TIMEOUT_SECONDS = 2.0

_MIN_QUEUED_BURSTS = 2
_MAX_QUEUED_BURSTS = 256
_MAX_QUEUED_SAMPLES = 2**25
_MAX_BACKLOG_BYTES = 2**27
# Back-pressure keeps a queue below this length, unless a block of another module also feeds it.
_MAX_FLOW_CONTROLLED_BURSTS = 4 * _MAX_QUEUED_BURSTS
_MAX_SOURCE_COUNT = 10_000
_STOP_TIMEOUT_SECONDS = 30.0
DONE_MESSAGE = pmt.cons(pmt.intern("done"), pmt.from_long(1))
_RESUME_MESSAGE = pmt.intern("fsei_resume")
# Beyond this count, an error is logged only when the count is a power of two.
_ALWAYS_LOGGED_ERROR_COUNT = 10


def compute_queue_capacity(burst_length: int) -> int:
    """Return the number of bursts of `burst_length` samples that a queue may hold."""
    burst_count = _MAX_QUEUED_SAMPLES // max(burst_length, 1)
    return max(min(burst_count, _MAX_QUEUED_BURSTS), _MIN_QUEUED_BURSTS)


class MessageBlock(RetainedBlockMixin, gr.basic_block):
    """A block with one data input port. Subclasses implement `process_messages`, and may implement `flush`.

    An exception in either is logged, and does not stop the flowgraph. `malformed` counts the rejected messages,
    and `dropped` those discarded under overload.

    GNU Radio notices a stop request only after it has emptied a port's queue. So the handler moves the queue to a
    bounded backlog, processes one batch, and resumes by way of the `system` port.
    """

    def __init__(
        self,
        name: str,
        input_port: str,
        output_ports: tuple[str, ...] = (),
        on_overload: str = "wait",
        n_sources: int = 1,
    ) -> None:
        require_choice("on_overload", on_overload, ("wait", "drop"))
        require_integer("n_sources", n_sources, 1, _MAX_SOURCE_COUNT)
        gr.basic_block.__init__(self, name, None, None)
        self.malformed = 0
        self.dropped = 0
        self.output_ports = output_ports
        self._input_port = to_symbol(input_port)
        self._blocks_on_overload = on_overload == "wait"
        self._backlog = Backlog()
        self._is_resume_scheduled = False
        self._control_handler: weakref.WeakMethod | None = None
        self._upstream_blocks: set[MessageBlock] = set()
        self._downstream_blocks: list[MessageBlock] = []
        self._source_count = n_sources
        self._finished_source_count = 0
        self._is_finished = False
        self._stopped = threading.Event()
        self._stopped.set()

        self.message_port_register_in(self._input_port)
        self.set_msg_handler(self._input_port, self.on_message)
        self.set_msg_handler(to_symbol(SYSTEM_PORT), self.on_system_message)
        for port in output_ports:
            self.message_port_register_out(to_symbol(port))
        register_input_port(self, input_port)

    def set_msg_handler(self, port: Any, handler: Callable[[Any], None]) -> None:
        """Register `handler` by name only. The base class stores the bound method, which is a reference cycle."""
        self.set_msg_handler_pybind(port, handler.__name__)

    def process_messages(self, messages: list[Any]) -> None:
        """Process a batch of 1 to `get_batch_size()` messages from the input port."""
        raise NotImplementedError

    def flush(self) -> None:
        """Process buffered data. Called when all sources have finished, while messages can still be published."""

    def register_control_port(self, handler: Callable[[Any], None]) -> None:
        """Add the `control` input port, and pass each of its messages to the method `handler`."""
        self._control_handler = weakref.WeakMethod(handler)
        self.message_port_register_in(to_symbol(CONTROL_PORT))
        self.set_msg_handler(to_symbol(CONTROL_PORT), self.on_control_message)

    def publish_messages(self, port: str, messages: list[Any]) -> None:
        """Publish a whole batch, since waking the downstream thread for each message costs more than building it."""
        port_symbol = to_symbol(port)
        publish_message = self.message_port_pub  # Each lookup goes through the gateway's slow `__getattr__`.
        for message in messages:
            publish_message(port_symbol, message)

    def has_subscribers(self, port: str) -> bool:
        return not pmt.is_null(self.message_subscribers(to_symbol(port)))

    def get_queue_depth(self) -> int:
        """Return the number of messages queued here and on the fullest downstream path, for back-pressure.

        The queue of a block in drop mode is not counted.
        """
        own_depth = self.nmsgs(self._input_port) + len(self._backlog) if self._blocks_on_overload else 0
        return own_depth + max((block.get_queue_depth() for block in self._downstream_blocks), default=0)

    def is_flow_controlled(self) -> bool:
        """Return whether the producers of this block's input wait while its queue is full."""
        upstream_blocks = self._upstream_blocks.copy()
        return bool(upstream_blocks) and all(block.is_flow_controlled() for block in upstream_blocks)

    def get_drain_timeout(self) -> float:
        """Return the time in seconds that `stop` may spend on the backlog."""
        return _STOP_TIMEOUT_SECONDS if self.is_flow_controlled() else SHORT_DRAIN_TIMEOUT_SECONDS

    def has_pending_work(self) -> bool:
        return len(self._backlog) > 0

    def have_sources_finished(self) -> bool:
        if self._finished_source_count < self._source_count:
            return False
        return all(block._is_finished for block in self._upstream_blocks.copy())

    def get_batch_size(self) -> int:
        return MAX_BATCH_SIZE

    def process_next_batch(self) -> None:
        """Do a short part of the pending work."""
        batch_size = min(len(self._backlog), self.get_batch_size())
        self.process_messages([self._backlog.pop_oldest() for _ in range(batch_size)])

    def schedule_resume(self) -> None:
        """Continue the pending work, or finish, after GNU Radio has checked for commands and a stop request."""
        if not self._is_resume_scheduled:
            self._is_resume_scheduled = True
            self._post(to_symbol(SYSTEM_PORT), _RESUME_MESSAGE)

    @contextmanager
    def catch_and_count_errors(self, input_name: str = "message") -> Iterator[None]:
        """Suppress any exception, count it in `malformed`, and log it as a rejected `input_name`."""
        try:
            yield
        except Exception as error:
            self.malformed += 1
            if self.malformed <= _ALWAYS_LOGGED_ERROR_COUNT or self.malformed.bit_count() == 1:
                self.logger.error(f"rejected a {input_name} (malformed={self.malformed}): {error}")

    def count_dropped(self, count: int, cause: str = "overloaded") -> None:
        """Add `count` to `dropped`, and log a warning whenever the total reaches another power of two."""
        previous_total = self.dropped
        self.dropped = previous_total + count
        if self.dropped.bit_length() > previous_total.bit_length():
            self.logger.warn(f"{cause}: {self.dropped} bursts dropped so far")

    def drain_queues(self) -> None:
        """Handle the queued data messages until the drain timeout, drop the rest, and handle the control messages."""
        deadline = time.monotonic() + self.get_drain_timeout()
        self._receive_messages()
        while self.has_pending_work() and time.monotonic() < deadline:
            with self.catch_and_count_errors("batch"):
                self.process_next_batch()
            self._receive_messages()
        if self._backlog:
            self.dropped += len(self._backlog)
            self.logger.warn(f"stopped with {len(self._backlog)} bursts unprocessed (dropped={self.dropped})")
            self._backlog = Backlog()
        self._drain_control_queue()

    def start(self) -> bool:
        self._finished_source_count = 0
        self._is_finished = False
        self._is_resume_scheduled = False
        self._downstream_blocks = find_downstream_blocks(self, self.output_ports)
        for block in self._downstream_blocks:
            block._upstream_blocks.add(self)
        self._stopped.clear()
        return True

    def stop(self) -> bool:
        """Stop after the upstream blocks, so that their last messages are handled. GNU Radio stops all at once."""
        for block in self._upstream_blocks.copy():
            block._stopped.wait(_STOP_TIMEOUT_SECONDS)
        self.drain_queues()
        self._clear_connections()
        self._stopped.set()
        return True

    def on_message(self, message: Any) -> None:
        """Move `message` and those queued behind it to the backlog, and process one batch."""
        self._add_to_backlog(message)
        self._receive_messages()
        if self.has_pending_work():
            with self.catch_and_count_errors("batch"):
                self.process_next_batch()
        if self.has_pending_work() or self.have_sources_finished():
            self.schedule_resume()

    def on_control_message(self, message: Any) -> None:
        handler = self._control_handler() if self._control_handler else None
        assert handler is not None
        with self.catch_and_count_errors("command"):
            handler(message)

    def on_system_message(self, message: Any) -> None:
        """Resume the pending work, or finish once all sources have finished and the queues are empty.

        GNU Radio's own handler finishes at the first source's `done`, and discards the queued messages.
        """
        if pmt.eq(message, _RESUME_MESSAGE):
            self._is_resume_scheduled = False
        else:
            self._finished_source_count += 1
        if self.has_pending_work():
            self._post(self._input_port, _RESUME_MESSAGE)
        elif self.have_sources_finished() and not self.nmsgs(self._input_port) and not self._is_finished:
            self._drain_control_queue()
            with self.catch_and_count_errors("final batch"):
                self.flush()
            self._is_finished = True
            self.system_handler(DONE_MESSAGE)

    def _add_to_backlog(self, message: Any) -> None:
        if not pmt.eq(message, _RESUME_MESSAGE):
            self._backlog.append(message)

    def _receive_messages(self) -> None:
        """Move the input queue to the backlog, and drop the oldest messages that exceed its limit."""
        take_message = self.delete_head_nowait
        for _ in range(self.nmsgs(self._input_port)):
            self._add_to_backlog(take_message(self._input_port))
        excess_count = 0
        while self._is_backlog_over_limit():
            self._backlog.pop_oldest()
            excess_count += 1
        self.count_dropped(excess_count)

    def _is_backlog_over_limit(self) -> bool:
        waiting_count = len(self._backlog) - 1  # The oldest message is about to be processed.
        if waiting_count <= _MIN_QUEUED_BURSTS:
            return False
        if not self._blocks_on_overload:
            return waiting_count > compute_queue_capacity(self._backlog.get_oldest_sample_count())
        if self._backlog.byte_count <= _MAX_BACKLOG_BYTES:
            return False
        return waiting_count > _MAX_FLOW_CONTROLLED_BURSTS or not self.is_flow_controlled()

    def _drain_control_queue(self) -> None:
        control_port = to_symbol(CONTROL_PORT)
        while self._control_handler and self.nmsgs(control_port):
            self.on_control_message(self.delete_head_nowait(control_port))

    def _clear_connections(self) -> None:
        """Remove the state of this run, since the next may have other connections, or another flowgraph."""
        self._upstream_blocks.clear()
        self._downstream_blocks = []
        unsubscribe_all(self, self.output_ports)
        system_port = to_symbol(SYSTEM_PORT)
        while self._is_finished and self.nmsgs(system_port):  # A surplus `done` would end the next run.
            self.delete_head_nowait(system_port)
