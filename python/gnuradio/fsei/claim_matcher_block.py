"""The claim matcher block."""

import threading
import time
from contextlib import suppress
from typing import Any

import pmt

from fsei_core import keys
from fsei_core.burst import check_tuning
from fsei_core.decoding.claims import find_claimed_id, parse_claim
from fsei_core.decoding.json_lines import LineSplitter, parse_json_line
from fsei_core.decoding.matching import DEFAULT_TIMEOUT_SECONDS, DEFAULT_TOLERANCE_SECONDS, TIMING_KEYS, ClaimMatcher
from fsei_core.decoding.messages import Message
from fsei_core.decoding.times import parse_time_zone

from .runtime.message_block import DONE_MESSAGE, SYSTEM_PORT, MessageBlock
from .runtime.pmt_conversion import add_pdu_entries, read_entries, require_pdu, to_dictionary, to_symbol
from .runtime.pmt_text import read_text
from .runtime.port_sources import PortSources

_CLAIMS_PORT = "claims"


class claim_matcher(MessageBlock):
    """Joins a decoder's messages on `claims` to the bursts on `pdus` by time, and adds `claimed_id` and `decoded`.

    Every PDU passes, in order. A claim is a dictionary, a PDU's metadata, or a JSON line in a symbol or a u8 PDU.
    An invalid one is logged, and counted in `malformed`.

    timeout: the seconds for which each burst waits for its claims.
    tolerance: the maximum distance from a claim's time to its burst, in seconds.
    id_key: the key of the id; by default `claimed_id`, or else `model`, `id` and `channel`.
    time_zone: of dates without an offset; by default the local one.
    sample_rate: in Hz, for bursts without that key; 0 means unknown.
    n_sources: counts only the blocks that are connected to `pdus`.
    """

    def __init__(
        self,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        tolerance: float = DEFAULT_TOLERANCE_SECONDS,
        id_key: str = "",
        time_zone: str = "",
        sample_rate: float = 0.0,
        on_overload: str = "wait",
        n_sources: int = 1,
    ) -> None:
        check_tuning(sample_rate or None, None)
        self._matcher = ClaimMatcher(timeout, tolerance)
        self._id_key = id_key
        self._time_zone = parse_time_zone(time_zone) if time_zone else None
        self._default_metadata = {keys.SAMPLE_RATE: sample_rate or None}
        self._line_splitter = LineSplitter()
        self._claim_sources = PortSources(_CLAIMS_PORT)
        self._timer: threading.Timer | None = None
        super().__init__("fsei_claim_matcher", "pdus", ("pdus",), on_overload, n_sources)
        self.message_port_register_in(to_symbol(_CLAIMS_PORT))
        self.set_msg_handler(to_symbol(_CLAIMS_PORT), self.on_claim_message)

    def to_basic_block(self) -> Any:
        self._claim_sources.record_connection(self)
        return super().to_basic_block()

    def on_claim_message(self, message: Any) -> None:
        with self.catch_and_count_errors("claim"):
            for item in self._split_message(message):
                with self.catch_and_count_errors("claim"):
                    self._add_claim(parse_json_line(item) if isinstance(item, bytes) else item)

    def has_pending_work(self) -> bool:
        return super().has_pending_work() or self._matcher.is_burst_due(time.monotonic())

    def process_messages(self, messages: list[Any]) -> None:
        """Hold the bursts in `messages`, of which there may be none, and publish those that are due."""
        for message in messages:
            with self.catch_and_count_errors("burst"):
                self._add_burst(message)
        self._publish_bursts(flush=False)
        self._start_timer()

    def on_system_message(self, message: Any) -> None:
        self._start_timer()
        super().on_system_message(message)

    def have_sources_finished(self) -> bool:
        """Return whether no burst can follow, and no waiting burst can still get a claim.

        GNU Radio's `done` does not name its source, but the state of an upstream gr-fsei block is known.
        """
        if not super().have_sources_finished():
            return False
        if self._have_claim_sources_finished():
            return True
        return len(self._upstream_blocks) >= self._source_count and self._matcher.get_next_deadline() is None

    def flush(self) -> None:
        self._publish_bursts(flush=True)
        if not self._have_claim_sources_finished():  # A socket never finishes by itself, and `run` would not return.
            for source in self._claim_sources.get_blocks():
                with suppress(AttributeError, RuntimeError):  # A hierarchical block has no system port.
                    source._post(to_symbol(SYSTEM_PORT), DONE_MESSAGE)

    def drain_queues(self) -> None:
        super().drain_queues()
        if timer := self._timer:
            timer.cancel()
            timer.join()
        self._timer = None
        with self.catch_and_count_errors("final batch"):
            self._publish_bursts(flush=True)
        self._matcher.clear_released_bursts()

    def _have_claim_sources_finished(self) -> bool:
        burst_source_count = max(self._source_count, len(self._upstream_blocks))
        return self._finished_source_count >= burst_source_count + len(self._claim_sources)

    def _split_message(self, message: Any) -> list[bytes] | list[Message]:
        """Return the JSON lines in `message`, or else its dictionary."""
        if (text := read_text(message)) is not None:
            return [line for line in text.encode().splitlines() if line.strip()]
        if pmt.is_u8vector(message):
            return self._line_splitter.push_bytes(bytes(pmt.u8vector_elements(message)))
        entries = to_dictionary(message)
        has_bytes = pmt.is_pdu(message) and pmt.is_u8vector(pmt.cdr(message))
        if has_bytes and find_claimed_id(entries, self._id_key) is None:
            return self._split_message(pmt.cdr(message))
        return [entries]

    def _add_claim(self, message: Message) -> None:
        self._matcher.claims.add_claim(parse_claim(message, time.monotonic(), self._id_key, self._time_zone))

    def _add_burst(self, pdu: Any) -> None:
        require_pdu(pdu)
        now = time.monotonic()
        sample_count = pmt.length(pmt.cdr(pdu))
        extents = {}
        with self.catch_and_count_errors("burst's time"):
            metadata = self._default_metadata | read_entries(pmt.car(pdu), TIMING_KEYS)
            extents = self._matcher.compute_extents(metadata, sample_count, now, time.time())
        self._matcher.add_burst(pdu, sample_count, extents, now)

    def _publish_bursts(self, flush: bool) -> None:
        claims_port = to_symbol(_CLAIMS_PORT)
        for _ in range(self.nmsgs(claims_port)):  # GNU Radio serves the ports in no particular order.
            self.on_claim_message(self.delete_head_nowait(claims_port))
        pdus = []
        for pdu, decoding in self._matcher.release_bursts(time.monotonic(), flush):
            with self.catch_and_count_errors("claim"):
                pdu = add_pdu_entries(pdu, decoding.to_metadata()) if decoding else pdu
            pdus.append(pdu)
        self.publish_messages("pdus", pdus)

    def _start_timer(self) -> None:
        """Wake this block when its oldest burst is due, since no further message may arrive.

        A burst that is already due is pending work. A timer for it would flood the system port, and starve `pdus`.
        """
        now = time.monotonic()
        deadline = self._matcher.get_next_deadline()
        if deadline is None or deadline <= now or self._timer:
            return
        timer = threading.Timer(deadline - now, self._on_timer)
        timer.daemon = True
        self._timer = timer
        timer.start()

    def _on_timer(self) -> None:
        self._timer = None
        self.schedule_resume()
