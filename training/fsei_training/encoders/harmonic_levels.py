"""A pretraining task that requires both of an amplifier's harmonics.

The strong third harmonic nearly suffices to separate a few emitters, so a network that classifies them learns the weak
fifth harmonic late or never. Here each example gets random offsets of the two levels, and the network estimates both.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fsei_core.encoders.tcn_sam.input import SIGNAL_CHANNEL_COUNT

from .warm_restarts import compute_outputs
from .windowing import TrainingWindows

# The in-phase input channels of the third and the fifth harmonic, which follow the distortion's pair.
HARMONIC_CHANNELS = [SIGNAL_CHANNEL_COUNT + 2, SIGNAL_CHANNEL_COUNT + 4]
# The standard deviation of each harmonic's offsets, relative to that of the emitters' levels.
_OFFSET_SCALES = np.array([0.5, 2.0])
_MIN_LEVEL_STD = 1e-9
# A window's error averages the noise of all its segments. Short crops give more samples of that noise per step.
_CROP_LENGTH = 64  # In time steps of the input.
_BATCH_SIZE = 64


class LevelRegressionTask:
    """The network's two outputs estimate the standardized levels of the third and the fifth harmonic."""

    def __init__(self, windows: TrainingWindows, validation_windows: TrainingWindows, rng: np.random.Generator) -> None:
        self._windows = windows
        # The median ignores the symbol transitions, where the phase reference is wrong.
        window_levels = np.median(windows.inputs[:, :, HARMONIC_CHANNELS], axis=1)
        emitter_levels = windows.targets.T @ window_levels / windows.targets.sum(0)[:, None]
        self._centered_levels = emitter_levels - emitter_levels.mean(0)
        self._offset_stds = _OFFSET_SCALES * emitter_levels.std(0, ddof=1)
        self._level_stds = np.hypot(emitter_levels.std(0), self._offset_stds) + _MIN_LEVEL_STD
        # White noise affects both harmonics equally, so both errors have one unit: the fifth's standard deviation.
        self._error_scales = (self._level_stds / self._level_stds[-1]).astype(np.float32)
        self._validation_inputs, self._validation_levels = self.add_random_offsets(
            validation_windows.inputs, validation_windows.targets, rng
        )

    def add_random_offsets(
        self, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a copy of `inputs` with offset harmonics, and their standardized levels, (window, harmonic)."""
        offsets = self._offset_stds * rng.standard_normal((len(inputs), len(HARMONIC_CHANNELS)))
        offset_inputs = inputs.copy()
        offset_inputs[:, :, HARMONIC_CHANNELS] += offsets[:, None]
        levels = (targets @ self._centered_levels + offsets) / self._level_stds
        return offset_inputs, levels.astype(np.float32)

    def compute_batch_loss(self, module: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        window_count, length, _ = self._windows.inputs.shape
        indices = rng.integers(window_count, size=_BATCH_SIZE)
        start = rng.integers(max(length - _CROP_LENGTH, 0) + 1)
        crops = self._windows.inputs[indices, start : start + _CROP_LENGTH]
        inputs, levels = self.add_random_offsets(crops, self._windows.targets[indices], rng)
        _, outputs = module(torch.from_numpy(inputs).to(device))
        scales = torch.from_numpy(self._error_scales).to(device)
        return functional.huber_loss(outputs * scales, torch.from_numpy(levels).to(device) * scales)

    def compute_validation_loss(self, module: nn.Module, device: torch.device) -> float:
        """Return the mean squared error of the levels on whole windows, after the best affine map of the outputs.

        Training on crops shrinks the outputs, but the classifier of new emitters is invariant to an affine map.
        """
        outputs = compute_outputs(module, self._validation_inputs, device).double().numpy()
        if not np.isfinite(outputs).all():
            return np.inf
        regressors = np.column_stack((outputs, np.ones(len(outputs))))
        coefficients, *_ = np.linalg.lstsq(regressors, self._validation_levels, rcond=None)
        errors = (regressors @ coefficients - self._validation_levels) * self._error_scales
        return float(np.mean(errors**2))
