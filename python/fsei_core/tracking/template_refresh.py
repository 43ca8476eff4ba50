"""Choosing the verified bursts that keep a learning model's templates current."""

from collections import Counter

from .observation import Observation

# An emitter's 1st, 2nd, 4th, ... verified burst is kept, and from this count on every such number of bursts.
_REFRESH_PERIOD = 64
# Calibration takes time in proportion to the emitters, so it waits for bursts from this fraction of them.
_MIN_REFRESHED_FRACTION = 0.5


class TemplateRefresh:
    """`observations` holds each kept burst with its ID, which outlasts a change of the emitter's name."""

    def __init__(self) -> None:
        self.observations: list[tuple[str, Observation]] = []
        self._verified_counts: Counter[str] = Counter()

    def count_verified_burst(self, emitter_id: str) -> bool:
        """Return whether to keep this burst."""
        self._verified_counts[emitter_id] += 1
        count = self._verified_counts[emitter_id]
        return count.bit_count() == 1 or count % _REFRESH_PERIOD == 0

    def is_due(self, emitter_count: int) -> bool:
        return len(self.observations) > _MIN_REFRESHED_FRACTION * emitter_count

    def take_observations(self) -> list[tuple[str, Observation]]:
        observations = self.observations
        self.observations = []
        return observations
