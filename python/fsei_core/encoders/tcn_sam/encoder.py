"""TCN-SAM's registry entry."""

from typing import TYPE_CHECKING

import numpy as np

from ..base import Encoder
from .input import SIGNAL_CHANNEL_COUNT, compute_input_channels, compute_periodic_input_channels

if TYPE_CHECKING:
    from .model import TcnSam

# An optional hyperparameter. Unless it is 0, it selects `isolate_harmonics` of `compute_input_channels`.
ISOLATED_HARMONICS_KEY = "isolated_harmonics"


class TcnSamEncoder(Encoder):
    """Takes the ICVMD components, relative to the signal component's phase, or with a `period` their periodic input."""

    uses_icvmd = True

    @property
    def isolates_harmonics(self) -> bool:
        return bool(self.hyperparameters.get(ISOLATED_HARMONICS_KEY))

    @property
    def transform_name(self) -> str:
        if self.period:
            return "icvmd_periodic"
        return "custom" if self.isolates_harmonics else "icvmd"

    def transform_windows(self, windows: np.ndarray) -> np.ndarray:
        if self.period:
            return compute_periodic_input_channels(windows, self.period)
        return compute_input_channels(windows, self.isolates_harmonics)

    def build_module(self) -> "TcnSam":
        from .model import TcnSam

        return TcnSam(
            class_count=self.hyperparameters["classes"],
            in_channels=self.hyperparameters["inputs"],
            embedding_size=self.hyperparameters["width"],
            hard_voting=bool(self.hyperparameters["hard"]),
            # In a wideband signal, the channel decides which modes form the signal component.
            first_backbone_channel=SIGNAL_CHANNEL_COUNT if self.period else 0,
        )
