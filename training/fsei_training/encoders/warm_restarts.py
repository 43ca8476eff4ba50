"""Training in cycles of increasing length, whose number is selected on validation data."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .loop import WARMUP_FRACTION, WEIGHT_DECAY, StepCallback
from .soap import Soap
from .windowing import TrainingWindows

BATCH_SIZE = 32
_LEARNING_RATE = 0.01
_VALIDATION_BATCH_SIZE = 64


class PretrainingTask(Protocol):
    """The data and the losses of `train_with_restarts`. `module` is on `device`."""

    def compute_batch_loss(self, module: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        """Return the differentiable loss of one random training batch."""

    def compute_validation_loss(self, module: nn.Module, device: torch.device) -> float:
        """Return the loss that selects the number of cycles. `module` is in evaluation mode."""


@dataclass(frozen=True, eq=False)
class ClassificationTask:
    """The network's outputs are the logits of the windows' classes. Both losses are cross-entropies, in nats."""

    windows: TrainingWindows
    validation_windows: TrainingWindows

    def compute_batch_loss(self, module: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        indices = rng.integers(len(self.windows.inputs), size=BATCH_SIZE)
        _, logits = module(torch.from_numpy(self.windows.inputs[indices]).to(device))
        return functional.cross_entropy(logits, torch.from_numpy(self.windows.targets[indices]).to(device))

    def compute_validation_loss(self, module: nn.Module, device: torch.device) -> float:
        logits = compute_outputs(module, self.validation_windows.inputs, device)
        return float(functional.cross_entropy(logits, torch.from_numpy(self.validation_windows.targets)))


def train_with_restarts(
    module: nn.Module,
    task: PretrainingTask,
    cycle_step_counts: Sequence[int],
    rng: np.random.Generator,
    device: torch.device,
    on_progress: StepCallback,
) -> int:
    """Train `module` in place, cycle by cycle, until the validation loss stops falling. Return the steps retained.

    Each cycle is a complete learning rate schedule, so the losses compare annealed weights. The cycle that does not
    lower the loss is undone. `module` is left on `device` in evaluation mode.
    """
    max_step_count = sum(cycle_step_counts)
    retained_step_count = 0
    best_loss = np.inf
    best_state = copy.deepcopy(module.state_dict())
    for step_count in cycle_step_counts:
        for step_number in _train_cycle(module, task, step_count, rng, device):
            on_progress(retained_step_count + step_number, max_step_count)
        loss = task.compute_validation_loss(module, device)
        if not loss < best_loss:
            module.load_state_dict(best_state)
            on_progress(max_step_count, max_step_count)
            break
        retained_step_count += step_count
        best_loss = loss
        best_state = copy.deepcopy(module.state_dict())
    return retained_step_count


def _train_cycle(
    module: nn.Module, task: PretrainingTask, step_count: int, rng: np.random.Generator, device: torch.device
) -> Iterator[int]:
    """Train with a warm-up and a cosine decay of the learning rate, and yield the number of each completed step."""
    module.to(device).train()
    optimizer = Soap(module.parameters(), WEIGHT_DECAY)
    for step_index in range(step_count):
        module.zero_grad()
        task.compute_batch_loss(module, rng, device).backward()
        fraction = (step_index + 0.5) / step_count
        rate_factor = min(fraction / WARMUP_FRACTION, math.cos(math.pi / 2 * fraction) ** 2)
        optimizer.update_parameters(_LEARNING_RATE * rate_factor)
        yield step_index + 1
    module.eval()


@torch.no_grad()
def compute_outputs(module: nn.Module, inputs: np.ndarray, device: torch.device) -> Tensor:
    """Return the head's outputs for `inputs`, on the CPU. `module` must be on `device` and in evaluation mode."""
    batches = torch.from_numpy(inputs).split(_VALIDATION_BATCH_SIZE)
    return torch.cat([module(batch.to(device))[1].cpu() for batch in batches])
