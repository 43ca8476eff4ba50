"""The run-time controls of the classifier and the identifier, as methods and as messages."""

from typing import Any

from fsei_core.errors import FseiError

from .model_access import ModelRunner
from .pmt_conversion import to_dictionary

_DEFAULT_ENROLLMENT_COUNT = 5
# A message may come from a network, so no command takes a path.
_COMMAND_KEYS = ("enroll", "count", "rename", "to", "false_reject", "min_confidence", "reload", "save")


class ModelControlMixin:
    """Methods that are safe to call while the flowgraph runs. On invalid input they raise, and change nothing."""

    _runner: ModelRunner

    def enroll_next(self, name: str, count: int = _DEFAULT_ENROLLMENT_COUNT) -> None:
        """Enroll the next `count` bursts of one transmitter, not of another enrolled one, as the emitter `name`.

        The model file changes on `save`, or when the flowgraph stops.
        """
        self._runner.enroll_next(name, count)

    def rename(self, old_name: str, new_name: str) -> None:
        """Rename an emitter, or enroll the cluster `old_name` as `new_name`. It is saved as an enrollment is."""
        self._runner.rename(old_name, new_name)

    def save(self) -> None:
        """Add the enrollments to the model file. A pending enrollment is saved when it completes."""
        self._runner.save_model()

    def reload(self) -> None:
        """Load the model file again, discarding unsaved enrollments."""
        self._runner.reload_model()
        self._on_model_loaded()

    def set_model_path(self, model_path: str) -> None:
        """Load the model at `model_path`, discarding unsaved enrollments."""
        self._runner.reload_model(model_path)
        self._on_model_loaded()

    def set_false_reject(self, false_reject: float) -> None:
        """Set the fraction of genuine bursts that may be reported as unknown, from 0 to 0.5."""
        self._runner.set_false_reject(false_reject)

    def set_min_confidence(self, min_confidence: float) -> None:
        """Set the confidence that a name needs, from 0 to 1."""
        self._runner.set_min_confidence(min_confidence)

    def _on_model_loaded(self) -> None:
        """Hook for subclasses, called after a successful `reload` or `set_model_path`."""

    def _execute_command(self, message: Any) -> None:
        """Execute a message from the `control` port. `reload` and `save` run for any value but False."""
        command = to_dictionary(message)
        if not command or command.keys() - _COMMAND_KEYS:
            raise FseiError(f"the command has the keys {list(command)}, expected one or more of {list(_COMMAND_KEYS)}")
        if command.get("reload", False) is not False:
            self.reload()
        if "false_reject" in command:
            self.set_false_reject(command["false_reject"])
        if "min_confidence" in command:
            self.set_min_confidence(command["min_confidence"])
        if "rename" in command or "to" in command:
            self.rename(command.get("rename", ""), command.get("to", ""))
        if "enroll" in command:
            self.enroll_next(command["enroll"], command.get("count", _DEFAULT_ENROLLMENT_COUNT))
        if command.get("save", False) is not False:
            self.save()
