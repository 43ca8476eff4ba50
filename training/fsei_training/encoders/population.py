"""The trainer for a population of emitters: the preamble MLP where it applies, and otherwise a larger CVCNN."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.model.analyzer import AnalyzedBurst

from ..methods import METHODS
from ..recipe import ProgressCallback, Recipe
from . import hda_dml, preamble_mlp
from .channel_augmentation import ChannelAugmentation
from .preamble import Preamble
from .trainer import TrainFunction
from .windowing import TrainingExample

# The CVCNN's width grows with the square root of the number of emitters, in multiples that vectorize.
_CHANNELS_PER_ROOT_CLASS = 3.2
_CHANNEL_GRANULARITY = 8
_MAX_CHANNEL_COUNT = 64
_STEPS_PER_CLASS = 20
_MAX_STEP_COUNT = 6000


def build_config(
    recipe: Recipe, bursts: Sequence[AnalyzedBurst], class_count: int, sample_rate: float
) -> EncoderCheckpoint:
    config = hda_dml.build_config(recipe, bursts, class_count, sample_rate)
    if config.encoder.period and not recipe.encoder:
        return preamble_mlp.build_config(bursts, Preamble(config.encoder.period, config.window_length), class_count)
    if "channels" not in config.hyperparameters:
        return config
    channel_count = _CHANNEL_GRANULARITY * round(_CHANNELS_PER_ROOT_CLASS * class_count**0.5 / _CHANNEL_GRANULARITY)
    channel_count = int(np.clip(channel_count, config.hyperparameters["channels"], _MAX_CHANNEL_COUNT))
    return replace(config, hyperparameters=config.hyperparameters | {"channels": channel_count})


def prepare_training(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> TrainFunction:
    if config.architecture == preamble_mlp.ARCHITECTURE:
        return preamble_mlp.prepare_training(config, recipe, augmentation, rng)
    step_count = METHODS[recipe.method].base_step_count + _STEPS_PER_CLASS * config.hyperparameters["classes"]
    recipe = replace(recipe, steps=recipe.steps or min(step_count, _MAX_STEP_COUNT))
    return hda_dml.prepare_training(config, examples, recipe, augmentation, rng, progress)
