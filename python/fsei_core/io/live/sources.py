"""Opening a live source by its name."""

from ...errors import FseiError, require_number
from .connection import DEFAULT_GAIN_DB, RTL_TCP_PREFIX, is_radio_source
from .pipe import PipeConnection, is_pipe_source
from .read_ahead import ReadAheadBuffer
from .rtl_tcp import RtlTcpConnection

_MAX_GAIN_DB = 200


def open_live_source(
    source: str,
    sample_rate: float | None = None,
    center_frequency: float | None = None,
    gain_db: float | None = DEFAULT_GAIN_DB,
) -> ReadAheadBuffer:
    """Start reading `-`, a FIFO, `rtl_tcp://HOST:PORT` or `soapy:ARGS`.

    Only a radio uses the other arguments. Frequencies are in Hz, and a `gain_db` of None selects AGC.
    """
    if not is_radio_source(source):
        if not is_pipe_source(source):
            raise FseiError(f"source must be -, a FIFO, rtl_tcp://HOST:PORT or soapy:ARGS, not {source!r:.100}")
        return ReadAheadBuffer(PipeConnection(source, follow=True))
    if not sample_rate or not center_frequency:
        raise FseiError(f"{source} needs a sample rate and a center frequency")
    if gain_db is not None:
        require_number("gain", gain_db, -_MAX_GAIN_DB, _MAX_GAIN_DB)
    if source.startswith(RTL_TCP_PREFIX):
        return ReadAheadBuffer(RtlTcpConnection(source, sample_rate, center_frequency, gain_db))

    from .soapy import SoapyConnection  # It imports NumPy.

    return ReadAheadBuffer(SoapyConnection(source, sample_rate, center_frequency, gain_db))
