"""One running rtl_433 process, which decodes one burst at a time.

rtl_433 prints nothing for a signal that it cannot decode. So each burst is followed by a marker, a pulse train that a
flex decoder reports, and the messages that precede the marker's are the burst's.
"""

import json
import os
import secrets
import selectors
import subprocess
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import keys
from ..errors import FseiError
from ..io.live.pipe import enlarge_pipe
from .conditioning import CU8_ZERO
from .messages import MODEL_KEY, Message

_BLOCK_BYTES = 2**18  # rtl_433 processes a file in whole blocks of this size.
_BYTES_PER_SAMPLE = 2
_READ_BYTES = 2**16
_MAX_OUTPUT_BYTES = 2**22
_ERROR_OUTPUT_BYTES = 400
_SILENT_SAMPLE = bytes([CU8_ZERO, CU8_ZERO])
_CARRIER_SAMPLE = bytes([CU8_ZERO + 100, CU8_ZERO])
_LEAD_IN_SAMPLES = 2048  # rtl_433 ignores the pulses in its first 1,024 samples.
_SEPARATOR_MICROSECONDS = 110_000  # A gap of 100 ms ends any pulse train.
_MARKER_END_MICROSECONDS = 20_000  # A gap of 10 ms ends a train of short pulses.
_MAX_INNER_GAP_MICROSECONDS = 8_000
_MARKER_MODEL = "fsei-marker"
_MARKER_BIT_COUNT = 32
_MARKER_SHORT_MICROSECONDS = 120
_MARKER_LONG_MICROSECONDS = 280
_MARKER_PERIOD_MICROSECONDS = 400
# rtl_433 keeps its position as a float32 of seconds. Up to here, that resolves the separator 28 times over.
_MAX_POSITION_SECONDS = 2**16


class ProcessError(FseiError):
    """rtl_433 could not be started, or has exited."""


class ProcessTimeoutError(ProcessError):
    """rtl_433 has stopped reading samples, or has not reported the marker."""


class ProcessTuning(NamedTuple):
    """The settings that rtl_433 cannot change while it runs. `fsk_detector` is a value of its option -Y."""

    sample_rate: int
    fsk_detector: str


class Rtl433Process:
    """Starts the program at `path`. It ends with `close`, with this object, or at the end of its input pipe."""

    def __init__(self, path: str, arguments: Sequence[str], tuning: ProcessTuning, timeout: float) -> None:
        self.tuning = tuning
        self._timeout = timeout
        marker_code = secrets.randbits(_MARKER_BIT_COUNT)  # Random, so that no transmission contains it.
        self._trailer = _make_trailer(marker_code, tuning.sample_rate)
        self._marker_time: str | None = None
        self._input_byte_count = 0
        self._output = b""
        self._error_output = b""
        try:
            self._process = subprocess.Popen(
                _build_command(path, arguments, tuning, marker_code),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # A terminal sends SIGINT to its whole foreground process group.
            )
        except (OSError, ValueError) as error:
            raise ProcessError(f"cannot run {path}: {error}") from error
        self.close = weakref.finalize(self, _kill_process, self._process)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input_descriptor = self._process.stdin.fileno()
        self._output_descriptor = self._process.stdout.fileno()
        self._error_descriptor = self._process.stderr.fileno()
        os.set_blocking(self._input_descriptor, False)
        enlarge_pipe(self._input_descriptor)  # Saves context switches.

    def has_precise_times(self) -> bool:
        """Return whether the times of the messages can still tell a burst from its marker."""
        return self._input_byte_count / _BYTES_PER_SAMPLE / self.tuning.sample_rate < _MAX_POSITION_SECONDS

    def decode_samples(self, samples: bytes) -> list[Message]:
        """Return the messages in the cu8 `samples`. After a ProcessError, the process must be closed."""
        content = _SILENT_SAMPLE * _LEAD_IN_SAMPLES + samples + self._trailer
        content += bytes([CU8_ZERO]) * (-len(content) % _BLOCK_BYTES)
        self._input_byte_count += len(content)
        previous_marker_time = self._marker_time
        messages = self._send_and_receive(memoryview(content))
        # Other decoders may report a marker too, before or after its own decoder does.
        marker_times = (previous_marker_time, self._marker_time)
        return [message for message in messages if message.get(keys.TIME) not in marker_times]

    def decode_pulses(self, samples: bytes) -> list[Message]:
        """Like `decode_samples`, after a clean pulse that makes rtl_433 take `samples` for on-off keying."""
        pulse = _repeat_sample(_CARRIER_SAMPLE, _MARKER_SHORT_MICROSECONDS, self.tuning.sample_rate)
        gap = _repeat_sample(_SILENT_SAMPLE, _MAX_INNER_GAP_MICROSECONDS, self.tuning.sample_rate)
        return self.decode_samples(pulse + gap + samples)

    def _send_and_receive(self, unsent: memoryview) -> list[Message]:
        """Write `unsent`, and return the messages up to its marker. Both pipes are served, since either may fill."""
        messages: list[Message] = []
        previous_marker_time = self._marker_time
        deadline = time.monotonic() + self._timeout
        with selectors.DefaultSelector() as selector:
            selector.register(self._input_descriptor, selectors.EVENT_WRITE)
            selector.register(self._output_descriptor, selectors.EVENT_READ)
            selector.register(self._error_descriptor, selectors.EVENT_READ)
            while unsent or self._marker_time == previous_marker_time:
                remaining_seconds = deadline - time.monotonic()
                if remaining_seconds <= 0:
                    raise ProcessTimeoutError(f"rtl_433 did not respond within {self._timeout:g} s")
                for key, _ in selector.select(remaining_seconds):
                    if key.fd == self._output_descriptor:
                        messages += self._read_messages()
                    elif key.fd == self._error_descriptor:
                        if not self._read_error_output():
                            selector.unregister(key.fd)
                    else:
                        unsent = unsent[self._write_samples(unsent) :]
                        deadline = time.monotonic() + self._timeout
                        if not unsent:
                            selector.unregister(key.fd)
        return messages

    def _write_samples(self, content: memoryview) -> int:
        try:
            return os.write(self._input_descriptor, content)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            raise self._make_exit_error() from None

    def _read_messages(self) -> list[Message]:
        """Return the decoders' messages that are now complete, and record the time of a marker."""
        content = os.read(self._output_descriptor, _READ_BYTES)
        if not content:
            raise self._make_exit_error()
        *lines, self._output = (self._output + content).split(b"\n")
        if len(self._output) > _MAX_OUTPUT_BYTES:
            raise ProcessError(f"rtl_433 printed a line of more than {_MAX_OUTPUT_BYTES:,} bytes")
        messages = []
        for message in filter(None, map(_parse_message, lines)):
            if message[MODEL_KEY] == _MARKER_MODEL:
                self._marker_time = message.get(keys.TIME)
            else:
                messages.append(message)
        return messages

    def _read_error_output(self) -> bool:
        """Keep the end of the standard error output. Return False at the end of the file."""
        content = os.read(self._error_descriptor, _READ_BYTES)
        self._error_output = (self._error_output + content)[-_ERROR_OUTPUT_BYTES:]
        return bool(content)

    def _make_exit_error(self) -> ProcessError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._timeout)
        os.set_blocking(self._error_descriptor, False)
        with suppress(BlockingIOError):
            self._read_error_output()
        last_line = self._error_output.decode(errors="replace").strip().rpartition("\n")[2].strip()
        return ProcessError(f"rtl_433 exited with status {self._process.returncode}; its last output was {last_line!r}")


def _build_command(path: str, arguments: Sequence[str], tuning: ProcessTuning, marker_code: int) -> list[str]:
    marker_decoder = (
        f"n={_MARKER_MODEL},m=OOK_PWM,s={_MARKER_SHORT_MICROSECONDS},l={_MARKER_LONG_MICROSECONDS},"
        f"r={2 * _MARKER_PERIOD_MICROSECONDS},match={{{_MARKER_BIT_COUNT}}}{marker_code:08x},countonly"
    )
    # With any -c, rtl_433 reads no default configuration file. With -r, it opens no radio.
    defaults = ["-c", os.devnull, "-r", "cu8:-", "-Y", tuning.fsk_detector]
    # These follow the user's arguments, which could override them: -R 0 removes the decoders before it.
    overrides = ["-s", str(tuning.sample_rate), "-F", "json", "-M", "time:rel", "-X", marker_decoder]
    return [path, *defaults, *arguments, *overrides]


def _repeat_sample(sample: bytes, microseconds: int, sample_rate: int) -> bytes:
    return sample * round(microseconds * 1e-6 * sample_rate)


def _make_trailer(marker_code: int, sample_rate: int) -> bytes:
    """Return the cu8 samples that follow a burst: silence, `marker_code` in pulse-width modulation, and silence."""
    parts = [_repeat_sample(_SILENT_SAMPLE, _SEPARATOR_MICROSECONDS, sample_rate)]
    for bit in f"{marker_code:0{_MARKER_BIT_COUNT}b}":
        width = _MARKER_SHORT_MICROSECONDS if bit == "1" else _MARKER_LONG_MICROSECONDS
        parts.append(_repeat_sample(_CARRIER_SAMPLE, width, sample_rate))
        parts.append(_repeat_sample(_SILENT_SAMPLE, _MARKER_PERIOD_MICROSECONDS - width, sample_rate))
    parts.append(_repeat_sample(_SILENT_SAMPLE, _MARKER_END_MICROSECONDS, sample_rate))
    return b"".join(parts)


def _parse_message(line: bytes) -> Message | None:
    """Return the decoder's message in `line`, or None for other output, such as log entries and statistics."""
    try:
        message = json.loads(line.decode(errors="replace"), strict=False)
    except ValueError:
        return None
    return message if isinstance(message, dict) and MODEL_KEY in message else None


def _kill_process(process: "subprocess.Popen[bytes]") -> None:
    with process:  # Closes the pipes, and waits.
        process.kill()
