"""Text in PMT messages, in bounded memory.

PMT's only string type is the symbol, which is never freed. So text beyond a limit travels as the tuple
(`utf8`, u8vector), which is freed with its message.
"""

from typing import Any

import pmt

_UTF8_TAG = pmt.intern("utf8")


class SymbolPool:
    """Interns the first `max_count` distinct strings that have at most `max_length` characters."""

    def __init__(self, max_count: int, max_length: int) -> None:
        self._max_count = max_count
        self._max_length = max_length
        self._symbols: dict[str, Any] = {}

    def convert_text(self, text: str) -> Any:
        """Return `text` as a symbol if it is in the pool or fits into it, and otherwise as a tagged byte vector."""
        if text in self._symbols:
            return self._symbols[text]
        content = text.encode(errors="backslashreplace")
        if len(self._symbols) >= self._max_count or len(text) > self._max_length:
            return pmt.make_tuple(_UTF8_TAG, pmt.init_u8vector(len(content), list(content)))
        return self._symbols.setdefault(text, pmt.intern(content.decode()))


def read_text(value: Any) -> str | None:
    """Return the text of a symbol or of a tagged byte vector, or None for any other PMT."""
    if pmt.is_symbol(value):
        return pmt.symbol_to_string(value)
    if not pmt.is_tuple(value) or pmt.length(value) != 2 or not pmt.eq(pmt.tuple_ref(value, 0), _UTF8_TAG):
        return None
    vector = pmt.tuple_ref(value, 1)
    return bytes(pmt.u8vector_elements(vector)).decode(errors="replace") if pmt.is_u8vector(vector) else None
