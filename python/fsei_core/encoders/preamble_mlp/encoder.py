"""The preamble MLP's registry entry."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...errors import require_integer
from ..base import Encoder
from .input import MIN_REPEAT_COUNT, compute_preamble_channels, count_channels

if TYPE_CHECKING:
    from .model import PreambleMlp


class PreambleMlpEncoder(Encoder):
    """Takes one vector per burst. The hyperparameter `repeats` is the number of periods in the preamble."""

    def __init__(self, hyperparameters: Mapping[str, int]) -> None:
        super().__init__(hyperparameters)
        require_integer("period", self.period, 1, hyperparameters["length"])
        period_count = hyperparameters["length"] // self.period
        require_integer("repeats", hyperparameters["repeats"], MIN_REPEAT_COUNT, period_count)

    @property
    def transform_name(self) -> str:
        return "preamble"

    def transform_windows(self, windows: np.ndarray) -> np.ndarray:
        return compute_preamble_channels(windows[:, 0], self.period, self.hyperparameters["repeats"])

    def build_module(self) -> "PreambleMlp":
        from .model import PreambleMlp

        return PreambleMlp(
            in_channels=count_channels(self.hyperparameters["length"], self.period),
            hidden_size=self.hyperparameters["hidden"],
            embedding_size=self.hyperparameters["embedding"],
        )
