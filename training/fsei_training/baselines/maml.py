"""Model-agnostic meta-learning: an initialization from which gradient descent adapts to new emitters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.tcn_sam.model import TcnSam

from ..encoders import icvmd_sat
from ..encoders.auxiliary import AUXILIARY_EMITTER_COUNT, simulate_auxiliary_examples
from ..encoders.channel_augmentation import ChannelAugmentation
from ..encoders.loop import StepCallback, TrainingConfig
from ..encoders.trainer import TrainFunction
from ..encoders.windowing import TrainingExample, TrainingWindows
from ..recipe import ProgressCallback, Recipe
from .tcn_sam import train_tcn_sam

INNER_STEP_COUNT = 3
INNER_LEARNING_RATE = 0.1
_META_LEARNING_RATE = 0.001
_META_STEP_FRACTION = 0.5
_TASK_WAY_COUNT = 4
_WINDOWS_PER_CLASS = 8  # In a task's support set, and again in its query set.
_SHARED_LAYERS = ("backbone", "attention")

Batch = tuple[Tensor, Tensor]
"""Inputs and their distributions over the classes."""

build_config = icvmd_sat.build_config


def prepare_training(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> TrainFunction:
    """Meta-train on ICVMD-SAT's auxiliary emitters, which are simulated from `examples` alone."""
    hyperparameters = config.hyperparameters | {"classes": AUXILIARY_EMITTER_COUNT}
    initialization = train_tcn_sam(
        learn_initialization,
        replace(config, hyperparameters=hyperparameters, class_labels=()),
        recipe,
        augmentation,
        rng,
        simulate_auxiliary_examples(examples, config, rng),
        _META_STEP_FRACTION,
        partial(progress, "Meta-training"),
    )
    return partial(train_tcn_sam, partial(adapt_module, initialization.weights), config, recipe, augmentation, rng)


def compute_query_loss(module: nn.Module, support: Batch, query: Batch) -> Tensor:
    """Return the loss on `query` after the inner steps on `support`, differentiable through those steps."""
    parameters: dict[str, Tensor] = dict(module.named_parameters())
    for _ in range(INNER_STEP_COUNT):
        support_loss = _compute_loss(module, parameters, support)
        gradients = torch.autograd.grad(support_loss, list(parameters.values()), create_graph=True)
        parameters = {
            name: value - INNER_LEARNING_RATE * gradient
            for (name, value), gradient in zip(parameters.items(), gradients, strict=True)
        }
    return _compute_loss(module, parameters, query)


def learn_initialization(
    module: TcnSam,
    windows: TrainingWindows,
    config: TrainingConfig,
    rng: np.random.Generator,
    device: torch.device,
    on_progress: StepCallback,
) -> None:
    """Meta-train the layers of `module` that do not depend on the class count, in place, on one task per step."""
    _reset_classifiers(module)
    module.to(device).train()
    shared_parameters = [value for name, value in module.named_parameters() if name.startswith(_SHARED_LAYERS)]
    optimizer = torch.optim.Adam(shared_parameters, _META_LEARNING_RATE)
    indices_by_class = _group_indices_by_class(windows)
    for step_number in range(1, config.step_count + 1):
        task_classes = rng.permutation(len(indices_by_class))[:_TASK_WAY_COUNT]
        indices = np.array([rng.choice(indices_by_class[label], (2, _WINDOWS_PER_CLASS)) for label in task_classes])
        support = _load_batch(windows, indices[:, 0].ravel(), device)
        query = _load_batch(windows, indices[:, 1].ravel(), device)
        optimizer.zero_grad()
        compute_query_loss(module, support, query).backward(inputs=shared_parameters)
        optimizer.step()
        on_progress(step_number, config.step_count)
    module.eval()


def adapt_module(
    initial_weights: dict[str, np.ndarray],
    module: TcnSam,
    windows: TrainingWindows,
    config: TrainingConfig,
    rng: np.random.Generator,
    device: torch.device,
    on_progress: StepCallback,
) -> None:
    """Train all of `module` in place, from `initial_weights`, by the inner loop's gradient descent."""
    icvmd_sat.transfer_weights(module, initial_weights)
    _reset_classifiers(module)
    module.requires_grad_().to(device).train()
    optimizer = torch.optim.SGD(module.parameters(), INNER_LEARNING_RATE)
    indices_by_class = _group_indices_by_class(windows)
    windows_per_class = max(config.batch_size // len(indices_by_class), 1)
    for step_number in range(1, config.step_count + 1):
        indices = np.concatenate([rng.choice(class_indices, windows_per_class) for class_indices in indices_by_class])
        optimizer.zero_grad()
        _compute_loss(module, {}, _load_batch(windows, indices, device)).backward()
        optimizer.step()
        on_progress(step_number, config.step_count)
    module.eval()


def _reset_classifiers(module: TcnSam) -> None:
    """Start every task from uniform predictions, so that the initialization suits any class count and order."""
    for parameter in (*module.segment_classifier.parameters(), module.classifier.bias):
        nn.init.zeros_(parameter)


def _group_indices_by_class(windows: TrainingWindows) -> list[np.ndarray]:
    labels = windows.targets.argmax(1)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _load_batch(windows: TrainingWindows, indices: np.ndarray, device: torch.device) -> Batch:
    return torch.from_numpy(windows.inputs[indices]).to(device), torch.from_numpy(windows.targets[indices]).to(device)


def _compute_loss(module: nn.Module, parameters: dict[str, Tensor], batch: Batch) -> Tensor:
    """Return the cross-entropy of `module`, with `parameters` substituted for its own."""
    inputs, targets = batch
    _, logits = functional_call(module, parameters, inputs)
    return functional.cross_entropy(logits, targets)
