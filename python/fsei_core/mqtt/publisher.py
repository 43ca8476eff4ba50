"""A bounded queue of MQTT messages, and the thread that delivers them."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .config import BrokerConfig
from .connection import BrokerConnection
from .topics import MqttMessage

_MAX_IN_FLIGHT_COUNT = 32
# A broker closes the connection on a message that it rejects, which must not block the queue forever.
_MAX_ATTEMPT_COUNT = 3
_MIN_RECONNECT_DELAY_SECONDS = 0.25
_MAX_RECONNECT_DELAY_SECONDS = 30.0
_IDLE_POLL_INTERVAL_SECONDS = 1.0
_STALL_TIMEOUT_SECONDS = 5.0
_JOIN_TIMEOUT_SECONDS = 1.0
_CLIENT_ID_RANDOM_BYTES = 8


@dataclass
class _Record:
    """The messages of one verdict or event, which are queued and dropped together."""

    messages: list[MqttMessage]
    is_event: bool
    attempt_count: int = 0
    receipts: list[Any] = field(default_factory=list)


class MqttPublisher:
    """Delivers records at least once, from construction until `stop`. Only its own thread uses the network.

    Up to `queue_size` records wait, besides those in flight. Beyond that the oldest verdict is dropped or, without
    one, the oldest event. `log_state` receives one line for each change of the connection's state.
    """

    def __init__(self, config: BrokerConfig, queue_size: int, log_state: Callable[[str], None]) -> None:
        self._config = config
        self._queue_size = queue_size
        self._log_state = log_state
        # With one id for all connections, the broker ends a half-open one before it accepts the next.
        self._client_id = f"fsei{secrets.token_hex(_CLIENT_ID_RANDOM_BYTES)}"
        self._changed = threading.Condition()
        self._events: deque[_Record] = deque()
        self._verdicts: deque[_Record] = deque()
        self._in_flight: deque[_Record] = deque()
        self._dropped_count = 0
        self._state = ""
        self._progress_time = time.monotonic()
        self._is_connected = False
        self._is_unreachable = False
        self._is_flushing = False
        self._is_stopped = False
        self._reconnect_requested = threading.Event()
        # A daemon, because nothing can interrupt a DNS lookup.
        self._thread = threading.Thread(target=self._maintain_connection, name="fsei_mqtt", daemon=True)
        self._thread.start()

    def enqueue_messages(self, messages: list[MqttMessage], is_event: bool) -> None:
        """Queue the messages of one verdict or event."""
        with self._changed:
            if not self._count_pending_records():
                self._progress_time = time.monotonic()
            self._get_queue(is_event).append(_Record(messages, is_event))
            while len(self._events) + len(self._verdicts) > self._queue_size:
                (self._verdicts or self._events).popleft()
                self._dropped_count += 1
            self._changed.notify_all()

    def take_dropped_count(self) -> int:
        """Return the number of records dropped since the previous call."""
        with self._changed:
            dropped_count = self._dropped_count
            self._dropped_count = 0
        return dropped_count

    def wait_for_delivery(self, timeout_seconds: float) -> bool:
        """Return whether the queue has emptied, or the broker is unreachable or stalled, within `timeout_seconds`.

        The first call ends the delay before a reconnection, since the broker may have returned.
        """
        with self._changed:
            if not self._is_flushing:
                self._is_flushing = True
                if not self._is_connected:
                    self._is_unreachable = False
                    self._progress_time = time.monotonic()
                    self._reconnect_requested.set()
            return self._changed.wait_for(self._has_delivery_ended, timeout_seconds)

    def stop(self, timeout_seconds: float) -> None:
        """Deliver for up to `timeout_seconds`, count the unacknowledged records as dropped, and disconnect."""
        self.wait_for_delivery(timeout_seconds)
        with self._changed:
            self._is_stopped = True
            self._dropped_count += self._count_pending_records()
            for records in (self._events, self._verdicts, self._in_flight):
                records.clear()
            self._changed.notify_all()
        self._reconnect_requested.set()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _get_queue(self, is_event: bool) -> deque[_Record]:
        return self._events if is_event else self._verdicts

    def _count_pending_records(self) -> int:
        return len(self._events) + len(self._verdicts) + len(self._in_flight)

    def _has_delivery_ended(self) -> bool:
        is_stalled = time.monotonic() - self._progress_time > _STALL_TIMEOUT_SECONDS
        return not self._count_pending_records() or self._is_unreachable or is_stalled

    def _maintain_connection(self) -> None:
        delay_seconds = _MIN_RECONNECT_DELAY_SECONDS
        while not self._is_stopped:
            connection = BrokerConnection(self._config, self._client_id)
            try:
                connection.open()
                delay_seconds = _MIN_RECONNECT_DELAY_SECONDS
                self._deliver_records(connection)
                connection.disconnect()
            except Exception as error:  # Besides OSError, paho raises several types for a malformed response.
                self._handle_failure(error)
            finally:
                connection.close()
            if not self._is_stopped and self._reconnect_requested.wait(delay_seconds):
                self._reconnect_requested.clear()
            delay_seconds = min(2 * delay_seconds, _MAX_RECONNECT_DELAY_SECONDS)

    def _deliver_records(self, connection: BrokerConnection) -> None:
        """Publish the queued records until `stop`."""
        with self._changed:
            if self._is_stopped:
                return
            self._is_connected = True
            self._is_unreachable = False
        self._set_state(f"connected to {self._config.address}")
        connection.publish_online_status()
        while not self._is_stopped:
            connection.poll_socket()
            self._remove_acknowledged_records()
            while record := self._take_next_record():
                record.receipts = [connection.publish_message(message) for message in record.messages]
            if not connection.is_waiting():
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._is_stopped or self._count_pending_records(), _IDLE_POLL_INTERVAL_SECONDS
                    )

    def _take_next_record(self) -> _Record | None:
        """Move the next record to those in flight and return it, or return None if none may be sent yet."""
        with self._changed:
            queue = self._events or self._verdicts
            if not queue or len(self._in_flight) >= _MAX_IN_FLIGHT_COUNT:
                return None
            # A repeated record is sent alone, so that a rejection counts against no other.
            if self._in_flight and (queue[0].attempt_count or self._in_flight[0].attempt_count > 1):
                return None
            record = queue.popleft()
            record.attempt_count += 1
            self._in_flight.append(record)
            return record

    def _remove_acknowledged_records(self) -> None:
        with self._changed:
            while self._in_flight and _is_acknowledged(self._in_flight[0]):
                self._in_flight.popleft()
                self._progress_time = time.monotonic()
                self._changed.notify_all()

    def _handle_failure(self, error: Exception) -> None:
        """Log `error`, and queue the unacknowledged records again."""
        cause = getattr(error, "strerror", None) or error
        action = "lost the connection" if self._is_connected else "cannot connect"
        self._set_state(f"{action} to {self._config.address}: {cause}; retrying")
        with self._changed:
            self._remove_acknowledged_records()
            while self._in_flight:
                record = self._in_flight.pop()
                record.receipts = []
                if record.attempt_count < _MAX_ATTEMPT_COUNT:
                    self._get_queue(record.is_event).appendleft(record)
                else:
                    self._dropped_count += 1
            self._is_unreachable = not self._is_connected
            self._is_connected = False
            self._changed.notify_all()

    def _set_state(self, state: str) -> None:
        if state != self._state and not self._is_stopped:
            self._state = state
            self._log_state(state)


def _is_acknowledged(record: _Record) -> bool:
    return bool(record.receipts) and all(receipt.is_published() for receipt in record.receipts)
