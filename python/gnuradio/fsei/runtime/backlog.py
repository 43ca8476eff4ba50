"""A queue of received messages that knows its size in bytes."""

from collections import deque
from typing import Any

import gnuradio.gr as gr
import pmt

# An estimate for the metadata. It also bounds the number of messages that have no samples.
_MESSAGE_OVERHEAD_BYTES = 2048


class Backlog:
    """A first-in, first-out queue. `byte_count` is the approximate memory of its messages."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._entries: deque[tuple[Any, int]] = deque()

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, message: Any) -> None:
        sample_count = pmt.length(pmt.cdr(message)) if pmt.is_pdu(message) else 0
        self._entries.append((message, sample_count))
        self.byte_count += _estimate_bytes(sample_count)

    def pop_oldest(self) -> Any:
        message, sample_count = self._entries.popleft()
        self.byte_count -= _estimate_bytes(sample_count)
        return message

    def get_oldest_sample_count(self) -> int:
        """Return the vector length of the oldest message, or 0 if it is not a PDU."""
        return self._entries[0][1]


def _estimate_bytes(sample_count: int) -> int:
    return _MESSAGE_OVERHEAD_BYTES + sample_count * gr.sizeof_gr_complex
