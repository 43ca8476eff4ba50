"""The interface of a streaming burst detector."""

from typing import Protocol

import numpy as np

from ..burst import Burst


class BurstDetector(Protocol):
    """Detects the bursts in one contiguous segment of a stream, independently of the chunk boundaries."""

    def push_samples(self, iq: np.ndarray) -> list[Burst]:
        """Process the next chunk of complex samples and return the completed bursts, which may overlap in time."""

    def flush(self) -> list[Burst]:
        """End the segment and return the remaining bursts. No samples may be pushed afterward."""
