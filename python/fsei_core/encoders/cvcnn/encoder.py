"""The CVCNN's registry entry."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...errors import require_integer
from ..base import SampleEncoder

if TYPE_CHECKING:
    from .model import Cvcnn

MAX_STAGE_COUNT = 16


class CvcnnEncoder(SampleEncoder):
    accepts_periodic_input = True

    def __init__(self, hyperparameters: Mapping[str, int]) -> None:
        super().__init__(hyperparameters)
        require_integer("stages", int(hyperparameters["stages"]), 0, MAX_STAGE_COUNT)

    def build_module(self) -> "Cvcnn":
        from .model import Cvcnn

        return Cvcnn(
            class_count=self.hyperparameters["classes"],
            window_length=self.hyperparameters["length"],
            channel_count=self.hyperparameters["channels"],
            stage_count=self.hyperparameters["stages"],
            hidden_size=self.hyperparameters["hidden"],
            in_channels=self.channel_count,
        )
