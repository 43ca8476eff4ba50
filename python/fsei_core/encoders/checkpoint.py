"""A trained encoder as plain data. Importing this module does not import PyTorch."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..decomposition.config import IcvmdConfig
from ..dsp.windows import compute_window_starts, extract_windows
from ..errors import FseiError, require_integer
from .base import Encoder
from .periodic_input import MIN_PERIOD, MIN_PERIOD_COUNT, find_preamble_start
from .registry import get_encoder_class

MIN_WINDOW_LENGTH = 16
MAX_WINDOW_LENGTH = 2**16


@dataclass(frozen=True, eq=False)
class EncoderCheckpoint:
    """The configuration and weights of an encoder. An untrained one has no weights and no whitening.

    architecture: a key of `registry.ENCODER_CLASSES`.
    window_length: the number of samples in one input window.
    use_leading_samples: the only window is the burst's first `window_length` samples, as in the HDA-DML paper.
    class_labels: the emitter of each logit if the classifier head selects the best match, and otherwise empty.
    embedding_mean, whitening_matrix: the affine map that normalizes the embeddings' within-class covariance.
    """

    architecture: str
    hyperparameters: dict[str, int]
    window_length: int
    use_leading_samples: bool = False
    icvmd: IcvmdConfig | None = None
    class_labels: tuple[str, ...] = ()
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    embedding_mean: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    whitening_matrix: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def __post_init__(self) -> None:
        require_integer("window_length", self.window_length, MIN_WINDOW_LENGTH, MAX_WINDOW_LENGTH)
        if self.encoder.period:
            require_integer("period", self.encoder.period, MIN_PERIOD, self.window_length // MIN_PERIOD_COUNT)
        if self.encoder.uses_icvmd != (self.icvmd is not None):
            requirement = "requires" if self.encoder.uses_icvmd else "does not accept"
            raise FseiError(f"architecture {self.architecture!r} {requirement} an ICVMD configuration")

    @cached_property
    def encoder(self) -> Encoder:
        return get_encoder_class(self.architecture)(self.hyperparameters)

    def make_inputs(self, components: np.ndarray, active_intervals: np.ndarray) -> np.ndarray:
        """Return the input, (window, time, channel), for one burst's `components`, (component, sample)."""
        return self.encoder.transform_windows(self.extract_windows(components, active_intervals))

    def extract_windows(self, components: np.ndarray, active_intervals: np.ndarray, shift: int = 0) -> np.ndarray:
        """Return (window, component, sample) for the preamble or `active_intervals`, offset by `shift` samples."""
        if self.use_leading_samples:
            windows = np.zeros((1, len(components), self.window_length), np.complex64)
            windows[0, :, : components.shape[1]] = components[:, : self.window_length]
            return windows
        starts = self.find_window_starts(components, active_intervals, shift)
        return extract_windows(components, starts, self.window_length)

    def find_window_starts(self, components: np.ndarray, active_intervals: np.ndarray, shift: int = 0) -> np.ndarray:
        if self.encoder.period:
            return np.array([find_preamble_start(components[0], active_intervals) + shift])
        return compute_window_starts(active_intervals, self.window_length, shift)

    def whiten_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        return (embeddings - self.embedding_mean) @ self.whitening_matrix
