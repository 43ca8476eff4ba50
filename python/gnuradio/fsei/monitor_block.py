"""The monitor block."""

import threading
from typing import Any

import pmt
from PyQt5 import QtWidgets

from fsei_core.tracking.activity import ActivityTable

from .runtime.activity_widget import ActivityWidget
from .runtime.connections import unsubscribe_all
from .runtime.message_block import CONTROL_PORT
from .runtime.pmt_conversion import add_entries, to_symbol, to_verdict_dictionary
from .runtime.result_sink import ResultSink, is_event


class monitor(ResultSink):
    """Shows the emitters, the clusters and the other unknown bursts on `ids`, and the events on `events`.

    Its button publishes a rename command on `control`, for the classifier or the identifier. Add `qwidget()` to a
    layout. The block requires a running QApplication.
    """

    def __init__(self, n_sources: int = 1) -> None:
        super().__init__("fsei_monitor", n_sources)
        # The port leads back upstream, so it is not in `output_ports`, which back-pressure and shutdown follow.
        self.message_port_register_out(to_symbol(CONTROL_PORT))
        self._control_lock = threading.Lock()
        self._activity = ActivityTable()
        self._widget = ActivityWidget(self._activity, self._request_rename)

    def qwidget(self) -> QtWidgets.QWidget:
        """Return the widget with the table, the button and the events."""
        return self._widget

    def refresh(self) -> None:
        """Update the widget now, and not at its timer's next tick. Call this only on the Qt thread."""
        self._widget.refresh()

    def process_messages(self, messages: list[Any]) -> None:
        for message in messages:
            with self.catch_and_count_errors():
                entries = to_verdict_dictionary(message)
                if is_event(entries):
                    self._activity.add_event(entries)
                else:
                    self._activity.add_verdict(entries)

    def flush(self) -> None:
        """Disconnect `control` before GNU Radio sends `done` to it, which would end the classifier's next run."""
        self._disconnect_control()

    def stop(self) -> bool:
        self._disconnect_control()
        return super().stop()

    def _disconnect_control(self) -> None:
        with self._control_lock:
            unsubscribe_all(self, (CONTROL_PORT,))

    def _request_rename(self, name: str, new_name: str) -> bool:
        """Publish the command, and return whether a running block receives it. Called on the Qt thread."""
        with self._control_lock:
            if not self.has_subscribers(CONTROL_PORT):
                return False
            self._activity.expect_rename(name, new_name)
            self.publish_messages(CONTROL_PORT, [add_entries(pmt.make_dict(), {"rename": name, "to": new_name})])
        return True
