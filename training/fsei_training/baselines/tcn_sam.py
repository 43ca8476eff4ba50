"""What MAML and InterML share: ICVMD-SAT's input, network and step count, with another optimization."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.device import choose_device
from fsei_core.encoders.tcn_sam.model import TcnSam

from ..encoders.channel_augmentation import ChannelAugmentation
from ..encoders.icvmd_sat import build_training_config
from ..encoders.loop import StepCallback, TrainingConfig, build_seeded_module, fit_input_standardization, get_weights
from ..encoders.whitening import fit_whitening
from ..encoders.windowing import TrainingExample, TrainingWindows, extract_training_windows
from ..recipe import Recipe

OptimizeFunction = Callable[
    [TcnSam, TrainingWindows, TrainingConfig, np.random.Generator, torch.device, StepCallback], None
]
"""Trains a module in place, with the arguments of `train_module`."""


def train_tcn_sam(
    optimize: OptimizeFunction,
    config: EncoderCheckpoint,
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    examples: Sequence[TrainingExample],
    step_fraction: float,
    on_progress: StepCallback,
) -> EncoderCheckpoint:
    """Return an encoder that `optimize` has trained on the windows of `examples`."""
    windows = extract_training_windows(config, examples, augmentation, rng)
    module = build_seeded_module(config, rng)
    assert isinstance(module, TcnSam)
    fit_input_standardization(module, windows)
    training_config = build_training_config(windows, is_transfer=False)
    full_step_count = recipe.steps or training_config.step_count
    training_config = replace(training_config, step_count=max(round(full_step_count * step_fraction), 1))
    optimize(module, windows, training_config, rng, choose_device(recipe.device), on_progress)
    return fit_whitening(replace(config, weights=get_weights(module)), windows, recipe.device, rng)
