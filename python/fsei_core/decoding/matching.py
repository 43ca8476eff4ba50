"""Joining of claims to bursts by time. A claim that could belong to either of two bursts is given to neither."""

import math
from collections import deque
from itertools import chain, islice
from typing import Any, NamedTuple

from .. import keys
from ..burst import check_tuning
from ..errors import require_number
from .claim_store import ClaimStore
from .claims import Claim, ClaimTime, TimeBase, parse_rx_time, parse_start_sample
from .messages import Decoding

DEFAULT_TIMEOUT_SECONDS = 2.0
DEFAULT_TOLERANCE_SECONDS = 0.05
TIMING_KEYS = (keys.START_SAMPLE, keys.SAMPLE_RATE, keys.DECIMATION, keys.RX_TIME)

_MAX_SECONDS = 3600
_MAX_WAITING_BURSTS = 512
_MAX_WAITING_SAMPLES = 2**24
_NEIGHBOR_COUNT = 32  # On each side. Bursts arrive nearly in the order of their times.
_MAX_RESOLUTION_SECONDS = 60.0
_MIN_CLAIM_LIFETIME_SECONDS = 60.0
_TIME_EPSILON = 1e-6  # Above the rounding error of a Unix time.


class Extent(NamedTuple):
    """The interval of a burst in one time base, and the `tolerance` around it, in that base's unit.

    is_estimated: it was derived from the time of arrival, so the nearest burst need not be a claim's own.
    """

    start: float
    stop: float
    tolerance: float
    is_estimated: bool = False

    def compute_distance(self, time: ClaimTime) -> float:
        """Return the distance to `time`: 0 if they overlap, and infinity beyond the tolerance."""
        distance = max(self.start - time.value - time.resolution, time.value - self.stop, 0.0)
        if distance > self.tolerance + _TIME_EPSILON:
            return math.inf
        return 0.0 if self.is_estimated else distance


Extents = dict[TimeBase, Extent]


class _WaitingBurst(NamedTuple):
    item: Any
    sample_count: int
    extents: Extents
    deadline: float


class ClaimMatcher:
    """Holds each burst for `timeout` seconds, and then releases it with the claim that fits it.

    `tolerance` is the maximum distance from a claim's time to its burst, in seconds. Every `now` is a value of
    `time.monotonic`. A burst is released early while too many are waiting.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT_SECONDS, tolerance: float = DEFAULT_TOLERANCE_SECONDS) -> None:
        require_number("timeout", timeout, 0, _MAX_SECONDS)
        require_number("tolerance", tolerance, 0, _MAX_SECONDS)
        self.claims = ClaimStore()
        self._timeout = timeout
        self._tolerance = tolerance
        self._waiting_bursts: deque[_WaitingBurst] = deque()
        self._waiting_sample_count = 0
        self._released_extents: deque[Extents] = deque(maxlen=_NEIGHBOR_COUNT)

    def compute_extents(self, metadata: dict[str, Any], sample_count: int, now: float, unix_time: float) -> Extents:
        """Return the extent of a burst that arrives `now`, at `unix_time`, in each time base that `metadata` gives."""
        sample_rate = metadata.get(keys.SAMPLE_RATE)
        check_tuning(sample_rate, None)
        duration = sample_count / sample_rate if sample_rate else 0.0
        # With half the timeout, every burst that competes for a claim arrives before the first one is released.
        max_delay = self._timeout / 2
        extents = {
            TimeBase.ARRIVAL: Extent(now, now, max_delay, is_estimated=True),
            TimeBase.CALENDAR: Extent(unix_time - duration - max_delay, unix_time, self._tolerance, is_estimated=True),
        }
        if keys.RX_TIME in metadata:
            base, start, _ = parse_rx_time(metadata[keys.RX_TIME])
            extents[base] = Extent(start, start + duration, self._tolerance)
        if keys.START_SAMPLE in metadata:
            start = parse_start_sample(metadata).value
            decimation = metadata.get(keys.DECIMATION, 1)
            stream_rate = (sample_rate or 0) * decimation
            last_index = start + sample_count * decimation - 1
            extents[TimeBase.SAMPLE] = Extent(start, last_index, self._tolerance * stream_rate)
            if stream_rate:
                extents[TimeBase.STREAM] = Extent(start / stream_rate, last_index / stream_rate, self._tolerance)
        return extents

    def add_burst(self, item: Any, sample_count: int, extents: Extents, now: float) -> None:
        """Hold `item`, which stands for a burst. Without `extents`, it gets no claim."""
        self._waiting_bursts.append(_WaitingBurst(item, sample_count, extents, now + self._timeout))
        self._waiting_sample_count += sample_count

    def get_next_deadline(self) -> float | None:
        """Return the time at which the oldest burst is due, or None if no burst is waiting."""
        if not self._waiting_bursts:
            return None
        is_over_limit = len(self._waiting_bursts) > _MAX_WAITING_BURSTS or (
            len(self._waiting_bursts) > 1 and self._waiting_sample_count > _MAX_WAITING_SAMPLES
        )
        return -math.inf if is_over_limit else self._waiting_bursts[0].deadline

    def is_burst_due(self, now: float) -> bool:
        deadline = self.get_next_deadline()
        return deadline is not None and deadline <= now

    def release_bursts(self, now: float, flush: bool = False) -> list[tuple[Any, Decoding | None]]:
        """Remove the bursts that are due, or all with `flush`. Return each item, in order, with its decoding."""
        results = []
        while self.is_burst_due(math.inf if flush else now):
            burst = self._waiting_bursts.popleft()
            self._waiting_sample_count -= burst.sample_count
            results.append((burst.item, _select_claim(self._take_claims(burst.extents))))
            self._released_extents.append(burst.extents)
            for base, extent in burst.extents.items():
                self.claims.discard_before(base, extent.start - extent.tolerance, now - _MIN_CLAIM_LIFETIME_SECONDS)
        return results

    def clear_released_bursts(self) -> None:
        """Keep the released bursts from competing with those of the next run, whose times may start again."""
        self._released_extents.clear()

    def _take_claims(self, extents: Extents) -> list[Claim]:
        """Remove the claims that fit no other burst better, and return those that fit only this one, by arrival."""
        following_extents = (burst.extents for burst in islice(self._waiting_bursts, _NEIGHBOR_COUNT))
        neighbors = list(chain(self._released_extents, following_extents))
        own_claims = {}
        for base, extent in extents.items():
            competitors = [neighbor[base] for neighbor in neighbors if base in neighbor]
            start = extent.start - extent.tolerance - _MAX_RESOLUTION_SECONDS
            stop = math.nextafter(extent.stop + extent.tolerance + _TIME_EPSILON, math.inf)
            for serial_number, claim in self.claims.find_claims(base, start, stop).items():
                distance = extent.compute_distance(claim.time)
                if distance == math.inf:
                    continue
                other_distance = min((other.compute_distance(claim.time) for other in competitors), default=math.inf)
                if other_distance < distance - _TIME_EPSILON:
                    continue
                self.claims.remove_claim(serial_number)
                if other_distance > distance + _TIME_EPSILON:
                    own_claims[serial_number] = claim
        return [own_claims[serial_number] for serial_number in sorted(own_claims)]


def _select_claim(claims: list[Claim]) -> Decoding | None:
    """Return the decoding of the first claim, preferring one with an id, or None if the ids conflict."""
    claims_with_id = [claim for claim in claims if claim.claimed_id]
    if not claims or len({claim.claimed_id for claim in claims_with_id}) > 1:
        return None
    return (claims_with_id or claims)[0].to_decoding()
