"""The rtl_433 decoder block."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import pmt

from fsei_core import keys
from fsei_core.burst import check_tuning
from fsei_core.decoding.program import PROGRAM_NAME
from fsei_core.decoding.rtl433 import DEFAULT_TIMEOUT_SECONDS, Rtl433Decoder
from fsei_core.errors import FseiError
from fsei_core.jit import load_kernels

from .runtime.message_block import MessageBlock
from .runtime.pmt_conversion import add_pdu_entries, to_burst


class rtl433_decoder(MessageBlock):
    """Decodes each burst on `pdus` with the rtl_433 program, and publishes it with `claimed_id` and `decoded` added.

    Every PDU passes, in order. One that is not a valid burst is also logged, and counted in `malformed`.

    arguments: more arguments for rtl_433, such as ["-R", "19"].
    sample_rate, center_frequency: in Hz, for bursts without those keys; 0 means unknown.
    timeout: the seconds after which an unresponsive process is killed. `restarts` counts those, and the crashes.
    """

    def __init__(
        self,
        arguments: Sequence[str] = (),
        sample_rate: float = 0.0,
        center_frequency: float = 0.0,
        program: str = PROGRAM_NAME,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_overload: str = "wait",
        n_sources: int = 1,
    ) -> None:
        check_tuning(sample_rate or None, center_frequency or None)
        failures: deque[FseiError] = deque()
        decoder = Rtl433Decoder(arguments, program, timeout, failures.append)
        load_kernels(rtl433_decoder)
        super().__init__("fsei_rtl433_decoder", "pdus", ("pdus",), on_overload, n_sources)
        self.restarts = 0
        self._decoder = decoder
        self._failures = failures
        self._default_tuning = {keys.SAMPLE_RATE: sample_rate or None, keys.CENTER_FREQUENCY: center_frequency or None}

    def process_messages(self, messages: list[Any]) -> None:
        for message in messages:
            with self.catch_and_count_errors("burst"):
                message = self._add_decoding(message)
            self._count_restarts()
            if pmt.is_pdu(message):
                self.publish_messages("pdus", [message])

    def drain_queues(self) -> None:
        super().drain_queues()
        self._decoder.close()

    def _add_decoding(self, pdu: Any) -> Any:
        burst = to_burst(pdu, self._default_tuning)
        decoding = self._decoder.decode_burst(burst)
        return add_pdu_entries(pdu, decoding.to_metadata()) if decoding else pdu

    def _count_restarts(self) -> None:
        while self._failures:
            error = self._failures.popleft()
            self.restarts += 1
            if self.restarts.bit_count() == 1:
                self.logger.warn(f"restarting rtl_433 (restarts={self.restarts}): {error}")
