"""When an ID was claimed, and by which foreign fingerprints."""

from collections import deque
from typing import NamedTuple

import numpy as np

from .claims import pool_probabilities
from .observation import Observation

_TIME_COUNT = 32
# Fewer claims may all be repeats of one reading.
_MIN_INTERVAL_CLAIM_COUNT = 5
_MIN_INTERVAL_TO_REPEAT_RATIO = 10
_FOREIGN_BURST_COUNT = 8
# A reading is often repeated at once, so an ID is silent only after this many of its report intervals.
_SILENT_INTERVAL_COUNT = 1.5
# A spoof needs this many foreign bursts that agree, or one less if they are all identified as another emitter.
_SPOOF_BURST_COUNT = 3
# Those bursts must lie within this many claims of the ID, since a genuine burst fails now and then.
_SPOOF_WINDOW_LENGTH = 32
_MAX_SPOOF_CLAIM_PROBABILITY = 0.002
_SPOOF_REPEAT_SECONDS = 3600.0


class _ForeignBurst(NamedTuple):
    claim_index: int
    observation: Observation
    claim_probability: float
    other_emitter: str | None


class IdHistory:
    """The recent claims of one ID that an emitter owns. Times are seconds of the `StreamClock`."""

    def __init__(self) -> None:
        self.times: deque[float] = deque(maxlen=_TIME_COUNT)
        self._claim_count = 0
        self._foreign_bursts: deque[_ForeignBurst] = deque(maxlen=_FOREIGN_BURST_COUNT)
        self._alarm_times: dict[str | None, float] = {}

    def add_claim(self, time: float) -> None:
        self._claim_count += 1
        self.times.append(time)

    def count_claims_since(self, time: float) -> int:
        return sum(claim_time >= time for claim_time in self.times)

    def estimate_report_interval(self) -> float:
        """Return the median interval, weighted by its length so that repeats do not count; 0 after too few claims."""
        if len(self.times) < _MIN_INTERVAL_CLAIM_COUNT:
            return 0.0
        intervals = np.sort(np.diff(self.times))
        # The longest may be an outage. But if it is far longer in a short history, the others may all be repeats.
        if len(self.times) == _TIME_COUNT or intervals[-1] < _MIN_INTERVAL_TO_REPEAT_RATIO * intervals[-2]:
            intervals = intervals[:-1]
        return float(intervals[np.searchsorted(np.cumsum(intervals), intervals.sum() / 2)])

    def is_silent(self, time: float, report_interval: float) -> bool:
        last_time = self.times[-1] if self.times else 0.0
        return time - last_time >= _SILENT_INTERVAL_COUNT * report_interval

    def add_foreign_burst(
        self, time: float, observation: Observation, claim_probability: float, other_emitter: str | None
    ) -> bool:
        """Take the latest claim's burst, which contradicts it. Return whether to report a spoof now."""
        latest = _ForeignBurst(self._claim_count, observation, claim_probability, other_emitter)
        agreeing = [latest]
        for burst in self._foreign_bursts:
            is_recent = latest.claim_index - burst.claim_index < _SPOOF_WINDOW_LENGTH
            is_same_emitter = other_emitter is not None and burst.other_emitter == other_emitter
            if is_recent and (is_same_emitter or observation.agrees_with(burst.observation)):
                agreeing.append(burst)
        self._foreign_bursts.append(latest)
        is_identified = all(burst.other_emitter for burst in agreeing)
        if len(agreeing) < (_SPOOF_BURST_COUNT - 1 if is_identified else _SPOOF_BURST_COUNT):
            return False
        if pool_probabilities([burst.claim_probability for burst in agreeing]) > _MAX_SPOOF_CLAIM_PROBABILITY:
            return False
        recent_suspects = [name for name, last in self._alarm_times.items() if time - last < _SPOOF_REPEAT_SECONDS]
        # A burst that is not identified may be from any of the suspects.
        if other_emitter in recent_suspects or (other_emitter is None and recent_suspects):
            return False
        self._alarm_times[other_emitter] = time
        return True
