"""The claims that wait for their bursts."""

import itertools
from bisect import bisect_left, insort
from collections import OrderedDict

from .claims import Claim, TimeBase

_MAX_BYTES = 2**26
_CLAIM_OVERHEAD_BYTES = 700


class ClaimStore:
    """Claims under serial numbers, indexed by time. Beyond a size limit, those that arrived first are discarded."""

    def __init__(self) -> None:
        self._claims: OrderedDict[int, Claim] = OrderedDict()
        self._indices: dict[TimeBase, list[tuple[float, int]]] = {base: [] for base in TimeBase}
        self._serial_numbers = itertools.count()
        self._byte_count = 0

    def __len__(self) -> int:
        return len(self._claims)

    def add_claim(self, claim: Claim) -> None:
        serial_number = next(self._serial_numbers)
        self._claims[serial_number] = claim
        insort(self._indices[claim.time.base], (claim.time.value, serial_number))
        self._byte_count += _estimate_bytes(claim)
        while self._byte_count > _MAX_BYTES:
            self.remove_claim(next(iter(self._claims)))

    def remove_claim(self, serial_number: int) -> None:
        claim = self._claims.pop(serial_number)
        index = self._indices[claim.time.base]
        del index[bisect_left(index, (claim.time.value, serial_number))]
        self._byte_count -= _estimate_bytes(claim)

    def find_claims(self, base: TimeBase, start: float, stop: float) -> dict[int, Claim]:
        """Return the claims with a time in [`start`, `stop`), by serial number."""
        index = self._indices[base]
        entries = index[bisect_left(index, (start,)) : bisect_left(index, (stop,))]
        return {serial_number: self._claims[serial_number] for _, serial_number in entries}

    def discard_before(self, base: TimeBase, time: float, arrival_time: float) -> None:
        """Discard the earliest claims, while they precede `time` and arrived before `arrival_time`."""
        index = self._indices[base]
        while index and index[0][0] < time and self._claims[index[0][1]].arrival_time < arrival_time:
            self.remove_claim(index[0][1])


def _estimate_bytes(claim: Claim) -> int:
    return _CLAIM_OVERHEAD_BYTES + len(claim.fields_json)
