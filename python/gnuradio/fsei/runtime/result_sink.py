"""The base class of the blocks that consume verdicts and events."""

from typing import Any

from .connections import register_input_port
from .message_block import MessageBlock
from .pmt_conversion import to_symbol

EVENTS_PORT = "events"


def is_event(entries: dict[str, Any]) -> bool:
    """Return whether `entries` is an event. A verdict could have inherited the key `event` from its burst."""
    return "event" in entries and "known" not in entries


class ResultSink(MessageBlock):
    """A block with the inputs `ids` and `events`, which share one backlog and reach `process_messages` together.

    GNU Radio sends one `done` per connection, so `n_sources` counts a block that feeds both ports twice.
    """

    def __init__(self, name: str, n_sources: int) -> None:
        super().__init__(name, "ids", n_sources=n_sources)
        self._events_port = to_symbol(EVENTS_PORT)
        self.message_port_register_in(self._events_port)
        self.set_msg_handler(self._events_port, self.on_event_message)
        register_input_port(self, EVENTS_PORT)

    def on_event_message(self, message: Any) -> None:
        """Queue `message` behind the verdicts that have arrived, which include the one that caused it."""
        super()._receive_messages()
        self.on_message(message)

    def have_sources_finished(self) -> bool:
        return super().have_sources_finished() and not self.nmsgs(self._events_port)

    def _receive_messages(self) -> None:
        event_count = self.nmsgs(self._events_port)
        super()._receive_messages()
        for _ in range(event_count):
            self._add_to_backlog(self.delete_head_nowait(self._events_port))
