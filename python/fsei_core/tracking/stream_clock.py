"""A clock that never runs backward, from whatever time the bursts carry."""

import time
from typing import Any

from .. import keys
from ..scoring.gallery import get_receiver

_MAX_RECEIVER_COUNT = 256


class StreamClock:
    """Follows the stream's own time, so that a replayed recording gives the same events at any speed."""

    def __init__(self) -> None:
        self._elapsed_seconds = 0.0
        # For each receiver, the position of its latest burst, and the time that it had on this clock.
        self._latest: dict[str, tuple[float, float]] = {}

    def advance(self, meta: dict[str, Any]) -> float:
        """Take the next burst's metadata, and return the seconds since the first burst."""
        receiver = get_receiver(meta)
        position = _get_position(meta)
        previous_position, previous_time = self._latest.pop(receiver, (position, self._elapsed_seconds))
        burst_time = previous_time + position - previous_position
        if position < previous_position:  # A new file starts again at 0.
            burst_time = self._elapsed_seconds
        self._latest[receiver] = (position, burst_time)
        if len(self._latest) > _MAX_RECEIVER_COUNT:
            del self._latest[next(iter(self._latest))]
        self._elapsed_seconds = max(self._elapsed_seconds, burst_time)
        return self._elapsed_seconds


def _get_position(meta: dict[str, Any]) -> float:
    if isinstance(meta.get(keys.RX_TIME), tuple):
        return sum(meta[keys.RX_TIME])
    if isinstance(meta.get(keys.START_SAMPLE), int) and meta.get(keys.SAMPLE_RATE):
        return meta[keys.START_SAMPLE] / meta[keys.SAMPLE_RATE]
    return time.monotonic()
