"""Decoding of bursts with a supervised rtl_433 process."""

import time
from collections.abc import Callable, Sequence

from ..burst import Burst
from ..errors import FseiError, require_number, wrap_errors
from .conditioning import DEFAULT_SAMPLE_RATE, choose_decoding_rate, convert_burst
from .messages import Decoding, Message, select_decoding
from .process import ProcessError, ProcessTimeoutError, ProcessTuning, Rtl433Process
from .program import PROGRAM_NAME, find_program

DEFAULT_TIMEOUT_SECONDS = 5.0

_TIMEOUT_LIMITS_SECONDS = (0.01, 3600)
_MINMAX_DETECTOR = "minmax"
_MIN_MINMAX_FREQUENCY = 800e6  # Above it, rtl_433 with a radio selects its other FSK detector.
_SUSPENSION_TIMEOUT_COUNT = 10


class Rtl433Decoder:
    """Decodes bursts with one rtl_433 process, which is replaced when the stream's tuning changes or it fails.

    arguments: more command-line arguments, one per item.
    timeout: the seconds without progress after which the process counts as hung.
    on_failure: receives the error of each process that crashed or hung.

    Raises FseiError if `program` is missing or rejects `arguments`.
    """

    def __init__(
        self,
        arguments: Sequence[str] = (),
        program: str = PROGRAM_NAME,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_failure: Callable[[ProcessError], object] = lambda error: None,
    ) -> None:
        if not isinstance(arguments, list | tuple) or not all(isinstance(argument, str) for argument in arguments):
            raise FseiError(f"arguments must be a list of strings, such as ['-R', '19'], not {arguments!r:.60}")
        require_number("timeout", timeout, *_TIMEOUT_LIMITS_SECONDS)
        self._arguments = tuple(arguments)
        self._path = find_program(program)
        self._timeout = timeout
        self._on_failure = on_failure
        self._process: Rtl433Process | None = None
        self._resume_time = 0.0
        self._check_arguments()

    def decode_burst(self, burst: Burst) -> Decoding | None:
        """Return what `burst` says, or None. Raise FseiError if it is invalid or has no sample rate."""
        return select_decoding(self.find_messages(burst))

    def find_messages(self, burst: Burst) -> list[Message]:
        """Return all of rtl_433's messages for `burst`. After a failure, a new process gets one more attempt."""
        burst = burst.validate()
        if not burst.sample_rate or not burst.stream_sample_rate:
            raise FseiError("the burst has no sample_rate; set the parameter sample_rate")
        if time.monotonic() < self._resume_time:
            return []
        tuning = _choose_tuning(burst.stream_sample_rate, burst.stream_center_frequency)
        samples = convert_burst(burst.iq, burst.sample_rate, tuning.sample_rate)
        for is_retry in (False, True):
            try:
                return self._decode_samples(samples, tuning)
            except ProcessError as error:
                self.close()
                self._on_failure(error)
                if is_retry and isinstance(error, ProcessTimeoutError):  # Otherwise every burst would wait as long.
                    self._resume_time = time.monotonic() + _SUSPENSION_TIMEOUT_COUNT * self._timeout
        return []

    def close(self) -> None:
        """End the process. The next burst starts another."""
        if self._process:
            self._process.close()
        self._process = None

    def _decode_samples(self, samples: bytes, tuning: ProcessTuning) -> list[Message]:
        process = self._get_process(tuning)
        messages = process.decode_samples(samples)
        if messages or tuning.fsk_detector != _MINMAX_DETECTOR:
            return messages
        return process.decode_pulses(samples)  # That detector can take the noise on a long first pulse for FSK.

    def _get_process(self, tuning: ProcessTuning) -> Rtl433Process:
        if self._process is None or self._process.tuning != tuning or not self._process.has_precise_times():
            self.close()
            self._process = Rtl433Process(self._path, self._arguments, tuning, self._timeout)
        return self._process

    def _check_arguments(self) -> None:
        with wrap_errors(f"cannot decode with the arguments {list(self._arguments)}"):
            try:
                self._get_process(_choose_tuning(DEFAULT_SAMPLE_RATE, None)).decode_samples(b"")
            finally:
                self.close()


def _choose_tuning(sample_rate: float, center_frequency: float | None) -> ProcessTuning:
    fsk_detector = _MINMAX_DETECTOR if (center_frequency or 0) > _MIN_MINMAX_FREQUENCY else "classic"
    return ProcessTuning(choose_decoding_rate(sample_rate), fsk_detector)
