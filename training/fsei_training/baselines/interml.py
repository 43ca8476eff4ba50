"""InterML: interpolation between samples by CutMix, and a triplet loss with the interpolated labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from fsei_core.encoders.checkpoint import EncoderCheckpoint

from ..encoders import icvmd_sat
from ..encoders.channel_augmentation import ChannelAugmentation
from ..encoders.loop import StepCallback, TrainingConfig, train_module
from ..encoders.losses import TRIPLET_WEIGHT
from ..encoders.trainer import TrainFunction
from ..encoders.windowing import TrainingExample, TrainingWindows
from ..recipe import ProgressCallback, Recipe
from .tcn_sam import train_tcn_sam

build_config = icvmd_sat.build_config


def prepare_training(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> TrainFunction:
    return partial(train_tcn_sam, train_with_interpolation, config, recipe, augmentation, rng)


def train_with_interpolation(
    module: nn.Module,
    windows: TrainingWindows,
    config: TrainingConfig,
    rng: np.random.Generator,
    device: torch.device,
    on_progress: StepCallback,
) -> None:
    """Train `module` in place. Rotation is omitted, because TCN-SAM's input does not depend on the phase."""
    config = replace(config, use_cutmix=True, triplet_weight=TRIPLET_WEIGHT)
    train_module(module, windows, config, rng, device, on_progress)
