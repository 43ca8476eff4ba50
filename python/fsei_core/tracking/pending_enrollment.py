"""Collecting one transmitter's bursts from live traffic."""

from ..scoring.decision import Verdict
from .observation import Observation

_MAX_GROUP_COUNT = 64


class PendingEnrollment:
    """Waits for `count` bursts that agree with each other and are not another enrolled emitter's."""

    def __init__(self, name: str, count: int) -> None:
        self.name = name
        self.count = count
        self._groups: list[list[Observation]] = []

    def accepts_verdict(self, verdict: Verdict) -> bool:
        is_other_emitter = verdict.best_match != self.name and (verdict.known or verdict.reason == "ambiguous")
        return not is_other_emitter and verdict.reason in (None, "no_match", "ambiguous")

    def add_observation(self, observation: Observation) -> None:
        group = next((group for group in self._groups if observation.agrees_with(group[-1])), [])
        others = [other for other in self._groups if other is not group]
        self._groups = [[*group, observation], *others][:_MAX_GROUP_COUNT]

    def get_observations(self) -> list[Observation]:
        """Return the bursts of the transmitter that has sent the most."""
        return max(self._groups, key=len, default=[])
