"""The message block that consumes the bursts detected in a stream."""

import threading
from collections import deque
from typing import Any

import pmt

from fsei_core.burst import Burst

from .message_block import MAX_BATCH_SIZE, MessageBlock, compute_queue_capacity
from .pmt_conversion import to_symbol
from .stream_detector import StreamDetector

NOTIFY_PORT = "notify"


class BurstWorker(MessageBlock):
    """Owns a bounded queue of bursts, and passes them to `process_bursts`, which subclasses implement.

    The producer calls `enqueue_bursts` on its own thread, and sends a message to `notify` if the queue was empty.
    """

    def __init__(self, name: str, output_ports: tuple[str, ...], on_overload: str, detector: StreamDetector) -> None:
        super().__init__(name, NOTIFY_PORT, output_ports, on_overload)
        self.detector = detector
        self._bursts: deque[Burst] = deque()
        self._capacity = compute_queue_capacity(burst_length=1)
        self._queue_changed = threading.Condition()

    def process_bursts(self, bursts: list[Burst]) -> None:
        raise NotImplementedError

    def is_flow_controlled(self) -> bool:
        return self._blocks_on_overload

    def drain_queues(self) -> None:
        """Process all queued bursts, whose number is bounded in both modes."""
        while bursts := self._dequeue_batch():
            with self.catch_and_count_errors("batch"):
                self.process_bursts(bursts)
        super().drain_queues()

    def wait_for_capacity(self, timeout_seconds: float) -> bool:
        """Return whether the producer may continue. In drop mode, return True immediately."""
        if not self._blocks_on_overload:
            return True
        with self._queue_changed:
            return self._queue_changed.wait_for(self._has_capacity, timeout_seconds)

    def enqueue_bursts(self, bursts: list[Burst]) -> bool:
        """Append `bursts`, and return whether that made the queue non-empty. Drop mode discards the oldest excess."""
        if not bursts:
            return False
        with self._queue_changed:
            was_empty = not self._bursts
            self._bursts += bursts
            self._capacity = compute_queue_capacity(max(len(burst.iq) for burst in bursts))
            while not self._blocks_on_overload and len(self._bursts) > 1 and not self._has_capacity():
                self._bursts.popleft()
                self.count_dropped(1)
        return was_empty

    def process_messages(self, messages: list[Any]) -> None:
        if bursts := self._dequeue_batch():
            # Posting another notification, instead of looping here, keeps each call of the handler short.
            self._post(to_symbol(NOTIFY_PORT), pmt.PMT_T)
            self.process_bursts(bursts)

    def flush(self) -> None:
        """Complete the open burst, and empty the queue. The producer has finished, so the detector is not in use."""
        with self.catch_and_count_errors("tuning"):
            self.detector.restart({})
        self.enqueue_bursts(self.detector.take_bursts())
        while bursts := self._dequeue_batch():
            self.process_bursts(bursts)

    def _has_capacity(self) -> bool:
        return len(self._bursts) + self.get_queue_depth() < self._capacity

    def _dequeue_batch(self) -> list[Burst]:
        with self._queue_changed:
            batch_size = min(len(self._bursts), MAX_BATCH_SIZE)
            bursts = [self._bursts.popleft() for _ in range(batch_size)]
            self._queue_changed.notify()
        return bursts
