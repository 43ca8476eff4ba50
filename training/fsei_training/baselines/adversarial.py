"""What CRCN-AT and VAT share: HDA-DML's network without its techniques, and perturbed forward passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.module import EncoderModule

from ..encoders import hda_dml
from ..encoders.channel_augmentation import ChannelAugmentation
from ..encoders.trainer import TrainFunction
from ..encoders.windowing import TrainingExample, TrainingWindows
from ..recipe import ProgressCallback, Recipe

PERTURBATION_RMS = 0.05  # Relative to each input channel's standard deviation.
_MIN_CHANNEL_STD = 1e-12


def prepare_regularized_training(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
    build_regularizer: Callable[[EncoderModule, TrainingWindows], nn.Module],
) -> TrainFunction:
    """Return the function that trains the CVCNN on cross-entropy plus a `TrainingConfig.regularizer`."""
    recipe = replace(recipe, ablation="softmax")
    return hda_dml.prepare_training(config, examples, recipe, augmentation, rng, progress, build_regularizer)


def compute_channel_stds(inputs: Tensor) -> Tensor:
    """Return the standard deviation of each channel of `inputs`, (window, time, channel)."""
    return inputs.std((0, 1)).clamp_min(_MIN_CHANNEL_STD)


@contextmanager
def freeze_running_statistics(module: nn.Module) -> Iterator[None]:
    """Keep perturbed inputs out of the batch norms' running statistics, which inference uses."""
    momenta = {layer: layer.momentum for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)}
    for layer in momenta:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
