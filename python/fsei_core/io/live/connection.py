"""The interface of a source of bytes, and the syntax of source names."""

from typing import NamedTuple, Protocol

STANDARD_INPUT = "-"
RTL_TCP_PREFIX = "rtl_tcp:"
SOAPY_PREFIX = "soapy:"
DEFAULT_GAIN_DB = 20.0


class OverrunError(Exception):
    """A radio's driver discarded an unknown number of samples. The connection remains usable."""


class RadioFormat(NamedTuple):
    """The SigMF datatype of a radio's samples, their size in bytes, and their actual rate in S/s."""

    datatype: str
    sample_size: int
    sample_rate: float


class Connection(Protocol):
    """A source of bytes.

    name: identifies the source in messages.
    radio_format: None for a pipe, whose writer can wait. A radio cannot, and its reads return whole samples.
    can_reopen: whether more bytes may follow the end of the input, after `open`.
    """

    name: str
    radio_format: RadioFormat | None
    can_reopen: bool

    def open(self) -> None:
        """Connect, or reconnect. Raise FseiError on failure."""

    def read(self, timeout_seconds: float) -> bytes:
        """Return the available bytes, or b"" after the timeout. Raise EOFError or OSError at the end of the input."""

    def close(self) -> None:
        """Release a radio for other programs. Repeated calls have no effect."""


def is_radio_source(source: str) -> bool:
    return source.startswith((RTL_TCP_PREFIX, SOAPY_PREFIX))
