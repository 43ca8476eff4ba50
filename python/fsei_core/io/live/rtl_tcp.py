"""A client of the rtl_tcp protocol: a 12-byte header and cu8 samples from the server, 5-byte commands to it."""

import logging
import socket
import struct
from urllib.parse import urlsplit

from ...errors import FseiError, require_number, wrap_errors
from .connection import RTL_TCP_PREFIX, Connection, RadioFormat

log = logging.getLogger(__name__)

DEFAULT_PORT = 1234

_MAGIC = b"RTL0"
_HEADER_LENGTH = 12
_SAMPLE_SIZE = 2
_MAX_READ_BYTES = 2**18
_CONNECT_TIMEOUT_SECONDS = 5.0
_MAX_PARAMETER = 2**32 - 1
# In S/s. The server keeps its previous rate, without a reply, if the RTL2832U rejects one.
_SAMPLE_RATE_RANGES = ((225_001, 300_000), (900_001, 3_200_000))
_COMMON_SAMPLE_RATES = (250_000, 1_024_000)

_SET_FREQUENCY = 0x01
_SET_SAMPLE_RATE = 0x02
_SET_MANUAL_GAIN_MODE = 0x03
_SET_GAIN = 0x04  # In tenths of a dB.
_SET_DIGITAL_AGC = 0x08


def round_up_sample_rate(sample_rate: float) -> float:
    """Return `sample_rate` if an RTL-SDR supports it or no higher rate, or else a common rate above it."""
    if _is_supported_rate(sample_rate):
        return sample_rate
    return next((float(rate) for rate in _COMMON_SAMPLE_RATES if rate > sample_rate), sample_rate)


class RtlTcpConnection(Connection):
    """Tunes the server at `url` on each connection. Frequencies are in Hz, and a `gain_db` of None selects AGC."""

    def __init__(self, url: str, sample_rate: float, center_frequency: float, gain_db: float | None) -> None:
        require_number("the sample rate for rtl_tcp", sample_rate, 1, _MAX_PARAMETER)
        require_number("the center frequency for rtl_tcp", center_frequency, 1, _MAX_PARAMETER)
        self._address = _parse_address(url)
        self._commands = _encode_commands(sample_rate, center_frequency, gain_db)
        self._socket: socket.socket | None = None
        self._partial_sample = b""
        self.name = url
        self.radio_format = RadioFormat("cu8", _SAMPLE_SIZE, float(round(sample_rate)))
        self.can_reopen = True
        if not _is_supported_rate(sample_rate):  # Servers for other radios have other limits.
            log.warning(
                "an RTL-SDR ignores the sample rate %.0f S/s; it supports 226k to 300k, and 901k to 3.2M", sample_rate
            )

    def open(self) -> None:
        self._partial_sample = b""
        with wrap_errors(f"cannot connect to {self.name}"):
            self._socket = socket.create_connection(self._address, _CONNECT_TIMEOUT_SECONDS)
            try:
                _receive_header(self._socket)
                self._socket.sendall(self._commands)
            except (OSError, FseiError):
                self.close()
                raise

    def read(self, timeout_seconds: float) -> bytes:
        assert self._socket
        if self._socket.gettimeout() != timeout_seconds:
            self._socket.settimeout(timeout_seconds)
        try:
            received = self._socket.recv(_MAX_READ_BYTES)
        except TimeoutError:
            return b""
        if not received:
            raise EOFError("the server closed the connection")
        data = self._partial_sample + received
        whole_length = len(data) - len(data) % _SAMPLE_SIZE
        self._partial_sample = data[whole_length:]
        return data[:whole_length]

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


def _is_supported_rate(sample_rate: float) -> bool:
    return any(low <= sample_rate <= high for low, high in _SAMPLE_RATE_RANGES)


def _parse_address(url: str) -> tuple[str, int]:
    with wrap_errors(f"{url!r:.100} is not of the form rtl_tcp://HOST:PORT"):
        parts = urlsplit(url.removeprefix(RTL_TCP_PREFIX))  # An underscore is not valid in a scheme.
        if not parts.hostname:
            raise FseiError("the host is missing")
        return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port


def _encode_commands(sample_rate: float, center_frequency: float, gain_db: float | None) -> bytes:
    commands = [
        (_SET_SAMPLE_RATE, round(sample_rate)),
        (_SET_FREQUENCY, round(center_frequency)),
        (_SET_DIGITAL_AGC, 0),
        (_SET_MANUAL_GAIN_MODE, int(gain_db is not None)),
    ]
    if gain_db is not None:
        commands.append((_SET_GAIN, round(10 * gain_db) & _MAX_PARAMETER))  # Two's complement.
    return b"".join(struct.pack(">BI", *command) for command in commands)


def _receive_header(server: socket.socket) -> None:
    header = b""
    while len(header) < _HEADER_LENGTH:
        try:
            received = server.recv(_HEADER_LENGTH - len(header))
        except TimeoutError:
            raise FseiError("the server sent no header; rtl_tcp serves only one client at a time") from None
        if not received:
            raise FseiError("the server closed the connection before the end of its header")
        header += received
    if not header.startswith(_MAGIC):
        raise FseiError(f"it is not an rtl_tcp server: its header starts with {header[: len(_MAGIC)]!r}")
