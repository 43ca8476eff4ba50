"""The interface of the modules that `Method.trainer_module` names."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Protocol, cast

import numpy as np

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.model.analyzer import AnalyzedBurst

from ..methods import METHODS, PUBLISHED_BASELINES
from ..recipe import ProgressCallback, Recipe
from .channel_augmentation import ChannelAugmentation
from .loop import StepCallback
from .windowing import TrainingExample

TrainFunction = Callable[[Sequence[TrainingExample], float, StepCallback], EncoderCheckpoint]
"""Takes the examples, the fraction of the full step count and a callback, and returns a trained encoder."""


class Trainer(Protocol):
    def build_config(
        self, recipe: Recipe, bursts: Sequence[AnalyzedBurst], class_count: int, sample_rate: float
    ) -> EncoderCheckpoint:
        """Return an untrained checkpoint, sized for `bursts`. `sample_rate` is in Hz."""

    def prepare_training(
        self,
        config: EncoderCheckpoint,
        examples: Sequence[TrainingExample],
        recipe: Recipe,
        augmentation: ChannelAugmentation | None,
        rng: np.random.Generator,
        progress: ProgressCallback,
    ) -> TrainFunction:
        """Run any pretraining, which all folds share, and return the function that trains one encoder."""


def import_trainer(method_name: str, baseline_name: str | None = None) -> Trainer:
    if baseline_name:
        module_name = PUBLISHED_BASELINES[baseline_name].trainer_module
        return cast(Trainer, import_module(f"..baselines.{module_name}", __package__))
    return cast(Trainer, import_module(f".{METHODS[method_name].trainer_module}", __package__))
