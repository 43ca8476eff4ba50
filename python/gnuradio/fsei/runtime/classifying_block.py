"""What the classifier and the identifier's worker share: running the model, its control port and its events."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import pmt

from fsei_core.burst import Burst
from fsei_core.scoring.decision import Verdict

from .message_block import MessageBlock
from .model_control import ModelControlMixin
from .pmt_conversion import add_entries

OUTPUT_PORTS = ("ids", "pdus", "events")


class ClassifyingBlock(ModelControlMixin, MessageBlock):
    """Subclasses set `_runner`, and register `_execute_command` as the handler of the control port.

    `save_error` says why the model could not be saved when the flowgraph stopped.
    """

    save_error: str | None = None

    def start(self) -> bool:
        self._runner.apply_thread_limit()
        return super().start()

    def stop(self) -> bool:
        super().stop()
        self.save_error = None
        try:
            self._runner.save_on_stop()
        except Exception as error:  # Raising here would abort the process.
            self.save_error = str(error)
            self.logger.error(self.save_error)
        return True

    def classify_items(self, items: list[Any], to_burst: Callable[[Any], Burst]) -> None:
        """Pass the valid items with their verdicts to `publish_verdicts`, and publish the events."""
        with closing(self._runner.classify_items(items, to_burst, self.reject_item)) as batches:
            for results in batches:
                self.publish_verdicts(results)
        self.publish_events()

    def publish_verdicts(self, results: list[tuple[Any, Verdict]]) -> None:
        raise NotImplementedError

    def reject_item(self, item: Any, error: Exception) -> None:
        with self.catch_and_count_errors("burst"):
            raise error

    def publish_events(self) -> None:
        events = self._runner.take_events()
        self.publish_messages("events", [add_entries(pmt.make_dict(), event.to_dict()) for event in events])

    def _execute_command(self, message: Any) -> None:
        super()._execute_command(message)
        self.publish_events()
