"""The metadata that a header, a sidecar or a file name states."""

from dataclasses import dataclass

from ..burst import Timestamp


@dataclass(frozen=True)
class StatedMetadata:
    """A SigMF datatype, a sample rate and center frequency in Hz, and a start time. None means absent."""

    datatype: str | None = None
    sample_rate: float | None = None
    center_frequency: float | None = None
    time: Timestamp | None = None
