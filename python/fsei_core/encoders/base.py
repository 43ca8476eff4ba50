"""The interface of an encoder architecture. Importing this module does not import PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..errors import require_integer
from . import periodic_input

if TYPE_CHECKING:
    from .module import EncoderModule

MAX_HYPERPARAMETER = 2**16


class Encoder(ABC):
    """An architecture with its hyperparameters. It owns the input transform and builds the PyTorch module.

    PyTorch takes seconds to load, so a subclass imports it only inside `build_module`. `EncoderRunner` runs the
    module on a device.

    uses_icvmd: the input components are those of ICVMD. Otherwise the burst's samples are the only component.
    accepts_periodic_input: training may set `period`.
    hyperparameters: as stored in the model file. `classes` is the number of logits, and `length` that of a window.
    period: the optional hyperparameter of that name, in samples. Unless it is 0, the only window is the burst's
        periodic preamble.
    """

    uses_icvmd: ClassVar[bool] = False
    accepts_periodic_input: ClassVar[bool] = False

    def __init__(self, hyperparameters: Mapping[str, int]) -> None:
        for key, value in hyperparameters.items():
            require_integer(key, int(value), 0, MAX_HYPERPARAMETER)
        self.hyperparameters = hyperparameters
        self.period = hyperparameters.get("period", 0)

    @property
    def transform_name(self) -> str:
        """The name under which docs/research.md specifies `transform_windows`, or "custom"."""
        return "custom"

    @abstractmethod
    def transform_windows(self, windows: np.ndarray) -> np.ndarray:
        """Map complex64 (window, component, sample) to the module's float32 input, (window, time, channel)."""

    @abstractmethod
    def build_module(self) -> "EncoderModule":
        """Return the module with randomly initialized weights."""


class SampleEncoder(Encoder):
    """Takes the burst's samples, with I and Q as the two channels, or with a `period` the periodic input."""

    @property
    def transform_name(self) -> str:
        return "periodic" if self.period else "iq"

    @property
    def channel_count(self) -> int:
        return periodic_input.CHANNEL_COUNT if self.period else 2

    def transform_windows(self, windows: np.ndarray) -> np.ndarray:
        if self.period:
            return periodic_input.compute_periodic_channels(windows[:, 0], self.period)
        return windows.view(np.float32).reshape(-1, windows.shape[-1], 2)
