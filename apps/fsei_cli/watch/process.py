"""The signals and the standard output of fsei watch."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

_STANDARD_OUTPUT_DESCRIPTOR = 1
# `timeout` and other wrappers deliver one signal twice, which must not count as a request to exit without saving.
_MIN_FORCED_EXIT_DELAY_SECONDS = 2.0
_FORWARDER_TIMEOUT_SECONDS = 1.0


class StopRequest:
    """A flag that any thread or a signal handler may set. `threading.Event` can deadlock in a signal handler."""

    def __init__(self) -> None:
        self.is_set = False
        self._notifications: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self.is_set = True
        self._notifications.put(None)

    def wait(self, timeout_seconds: float) -> bool:
        """Return whether the flag is set, as soon as it is or after the timeout."""
        if not self.is_set:
            with suppress(queue.Empty):
                self._notifications.get(timeout=timeout_seconds)
        return self.is_set


@contextmanager
def handle_stop_signals() -> Iterator[StopRequest]:
    """Yield a request that SIGINT, SIGTERM and SIGHUP set. A later signal ends the process at once."""
    stop_request = StopRequest()
    first_signal_time: float | None = None

    def handle_signal(signal_number: int, frame: Any) -> None:
        nonlocal first_signal_time
        if first_signal_time is None:
            first_signal_time = time.monotonic()
            stop_request.set()
        elif time.monotonic() - first_signal_time >= _MIN_FORCED_EXIT_DELAY_SECONDS:
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)

    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal_numbers.append(signal.SIGHUP)
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield stop_request
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_IGN if first_signal_time else handler)


@contextmanager
def reserve_standard_output() -> Iterator[TextIO]:
    """Yield the only file that writes to standard output. GNU Radio's log, which goes there, moves to `sys.stderr`."""
    if sys.stdout is not sys.__stdout__:  # The caller has replaced it, so it is separate from the descriptor.
        yield sys.stdout
        return
    if sys.stdout is None:
        raise OSError("standard output is closed")
    sys.stdout.flush()
    original_descriptor = os.dup(_STANDARD_OUTPUT_DESCRIPTOR)
    output_file = open(original_descriptor, "w", encoding=sys.stdout.encoding, errors="backslashreplace")  # noqa: SIM115
    # A pipe, instead of a duplicate of standard error, lets the live table print the log above itself.
    read_descriptor, write_descriptor = os.pipe()
    os.dup2(write_descriptor, _STANDARD_OUTPUT_DESCRIPTOR)
    os.close(write_descriptor)
    forwarder = threading.Thread(target=_forward_lines, args=(read_descriptor,), daemon=True)
    forwarder.start()
    try:
        yield output_file
    finally:
        sys.stdout.flush()
        os.dup2(original_descriptor, _STANDARD_OUTPUT_DESCRIPTOR)
        forwarder.join(_FORWARDER_TIMEOUT_SECONDS)
        with suppress(OSError):  # Each line is flushed, so a failure here has been handled already.
            output_file.close()


def _forward_lines(descriptor: int) -> None:
    with open(descriptor, errors="backslashreplace") as pipe:
        for line in pipe:
            with suppress(OSError):
                sys.stderr.write(line)
