"""The MQTT sink block."""

import time
from typing import Any

from fsei_core import keys
from fsei_core.errors import require_integer
from fsei_core.io.timestamps import format_utc_time
from fsei_core.mqtt.config import load_broker_config
from fsei_core.mqtt.publisher import MqttPublisher
from fsei_core.mqtt.topics import build_event_messages, build_verdict_messages

from .runtime.message_block import SHORT_DRAIN_TIMEOUT_SECONDS
from .runtime.pmt_conversion import to_verdict_dictionary
from .runtime.result_sink import ResultSink, is_event

_MAX_QUEUE_SIZE = 1_000_000
# Short, because the flowgraph cannot stop during a wait.
_DELIVERY_POLL_TIMEOUT_SECONDS = 0.05


class mqtt_sink(ResultSink):
    """Publishes the verdicts on `ids`, their decoded readings, and the events on `events` to the broker at `url`.

    `url` is mqtt://HOST[:PORT][/PREFIX] or mqtts://..., and the credentials come from the FSEI_MQTT_* environment
    variables. `retain` makes the broker keep the last readings. During an outage `queue_size` verdicts and events
    wait, and the excess is counted in `dropped`, as is whatever is undelivered when the flowgraph ends.
    """

    def __init__(self, url: str, retain: bool = False, queue_size: int = 10_000, n_sources: int = 1) -> None:
        require_integer("queue_size", queue_size, 1, _MAX_QUEUE_SIZE)
        self._config = load_broker_config(url)
        self._retain = bool(retain)
        self._queue_size = queue_size
        self._publisher: MqttPublisher
        super().__init__("fsei_mqtt_sink", n_sources)

    def start(self) -> bool:
        self._publisher = MqttPublisher(self._config, self._queue_size, self.logger.warn)
        return super().start()

    def stop(self) -> bool:
        super().stop()
        self._publisher.stop(SHORT_DRAIN_TIMEOUT_SECONDS)
        if dropped_count := self._publisher.take_dropped_count():
            self.dropped += dropped_count
            self.logger.warn(f"stopped with {dropped_count} verdicts and events undelivered (dropped={self.dropped})")
        return True

    def get_queue_depth(self) -> int:
        """Return 0, so that the upstream blocks never wait for this one."""
        return 0

    def process_messages(self, messages: list[Any]) -> None:
        for message in messages:
            with self.catch_and_count_errors():
                self._enqueue_entries(to_verdict_dictionary(message))
        self.count_dropped(self._publisher.take_dropped_count(), "the queue for the broker is full")

    def has_pending_work(self) -> bool:
        """At the end of the input, the pending work includes the delivery of the queue to a responsive broker."""
        if super().has_pending_work():
            return True
        is_input_complete = self.have_sources_finished() and not self.nmsgs(self._input_port)
        return is_input_complete and not self._publisher.wait_for_delivery(_DELIVERY_POLL_TIMEOUT_SECONDS)

    def flush(self) -> None:
        """Complete the delivery, in case the last source finished just after `has_pending_work`."""
        while not self._publisher.wait_for_delivery(_DELIVERY_POLL_TIMEOUT_SECONDS):
            continue

    def get_drain_timeout(self) -> float:
        return SHORT_DRAIN_TIMEOUT_SECONDS

    def _enqueue_entries(self, entries: dict[str, Any]) -> None:
        entries.setdefault(keys.TIME, format_utc_time(time.time()))  # The delivery may be much later.
        if is_event(entries):
            messages = build_event_messages(self._config.prefix, entries)
        else:
            messages = build_verdict_messages(self._config.prefix, entries, self._retain)
        self._publisher.enqueue_messages(messages, is_event(entries))
