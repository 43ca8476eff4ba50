"""Initialization and the training loop, for every architecture."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from fsei_core.dsp.augmentation import ROTATION_FACTORS, apply_cutmix
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.device import get_fast_dtype
from fsei_core.encoders.module import EncoderModule

from .losses import compute_joint_loss
from .windowing import TrainingWindows

StepCallback = Callable[[int, int], None]
"""Called with the number of completed steps and the total number of steps."""

WARMUP_FRACTION = 0.15
WEIGHT_DECAY = 0.05
_BATCHES_PER_DRAW = 64
_STANDARDIZATION_WINDOW_COUNT = 512
_MIN_INPUT_STD = 0.02
_SEED_LIMIT = 2**62
# Layers initialize their weights from one generator per process, and a Dask worker runs trials in threads.
_GLOBAL_GENERATOR_LOCK = threading.Lock()


class ForwardPass(NamedTuple):
    """One batch's inputs, after augmentation, its distributions over the classes, and the module's outputs."""

    inputs: torch.Tensor
    targets: torch.Tensor
    embeddings: torch.Tensor
    logits: torch.Tensor


@dataclass(frozen=True)
class TrainingConfig:
    """The optimizer's and the augmentation's hyperparameters.

    use_one_cycle: warm-up and cosine annealing, with weight decay and class-balanced sampling. Otherwise Adam at a
        constant rate on shuffled epochs.
    max_noise_std: each window gets Gaussian noise with a standard deviation drawn uniformly from 0 to this value.
    backbone_rate_factor: scales `learning_rate` for the parameters whose names start with "backbone".
    regularizer: maps the module, a `ForwardPass` and a `torch.Generator` to a term of the loss. It is trained too.
    """

    step_count: int
    batch_size: int
    learning_rate: float
    use_one_cycle: bool = True
    use_rotation: bool = False
    use_cutmix: bool = True
    triplet_weight: float = 0.0
    max_noise_std: float = 0.0
    backbone_rate_factor: float = 1.0
    regularizer: nn.Module | None = None


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(_SEED_LIMIT))


@contextmanager
def seed_global_generator(rng: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch's global CPU generator from `rng`, and restore its state afterwards."""
    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(draw_seed(rng))
        yield


def build_seeded_module(config: EncoderCheckpoint, rng: np.random.Generator) -> EncoderModule:
    with seed_global_generator(rng):
        return config.encoder.build_module()


def get_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy() for name, value in module.state_dict().items()}


def fit_input_standardization(module: EncoderModule, windows: TrainingWindows) -> None:
    """Set the module's input offset and scale to each channel's mean and standard deviation."""
    stride = 1 + len(windows.inputs) // _STANDARDIZATION_WINDOW_COUNT
    inputs = torch.from_numpy(windows.inputs[::stride])
    module.input_offset = inputs.mean((0, 1))
    module.input_scale = inputs.std((0, 1)).clamp_min(_MIN_INPUT_STD)


def train_module(
    module: nn.Module,
    windows: TrainingWindows,
    config: TrainingConfig,
    rng: np.random.Generator,
    device: torch.device,
    on_progress: StepCallback,
) -> None:
    """Train `module` in place, and leave it on `device` in evaluation mode."""
    inputs = torch.from_numpy(windows.inputs).to(device)
    targets = torch.from_numpy(windows.targets).to(device)
    rotation_factors = torch.tensor(ROTATION_FACTORS, dtype=torch.complex64, device=device)
    module.to(device).train()
    optimizer = build_optimizer(module, config)
    if config.regularizer is not None:
        optimizer.add_param_group({"params": config.regularizer.to(device).parameters(), "lr": config.learning_rate})
    scheduler = LambdaLR(optimizer, partial(compute_rate_factor, config))
    generator = torch.Generator(device).manual_seed(draw_seed(rng))
    use_autocast = get_fast_dtype(device) == torch.bfloat16
    batches = islice(_sample_batches(windows.targets, config, rng), config.step_count)
    for step_number, batch_indices in enumerate(batches, 1):
        window_indices, rotation_indices, partner_indices = torch.from_numpy(batch_indices).to(device)
        x = inputs[window_indices]
        batch_targets = targets[window_indices]
        if config.use_rotation:
            x = torch.view_as_real(torch.view_as_complex(x) * rotation_factors[rotation_indices, None])
        if config.max_noise_std:
            noise_std = config.max_noise_std * torch.rand((len(x), 1, 1), generator=generator, device=device)
            x = x + noise_std * torch.randn(x.shape, generator=generator, device=device)
        mix_weight = 1.0
        if config.use_cutmix:
            mixed, mix_weight = apply_cutmix(x.transpose(1, 2), x[partner_indices].transpose(1, 2), rng)
            x = mixed.transpose(1, 2)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_autocast):
            embeddings, logits = module(x)
        loss = compute_joint_loss(
            embeddings, logits, batch_targets, batch_targets[partner_indices], mix_weight, config.triplet_weight
        )
        if config.regularizer is not None:
            loss = loss + config.regularizer(module, ForwardPass(x, batch_targets, embeddings, logits), generator)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        on_progress(step_number, config.step_count)
    module.eval()


def build_optimizer(module: nn.Module, config: TrainingConfig) -> torch.optim.AdamW:
    trainable = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    backbone_parameters = [parameter for name, parameter in trainable.items() if name.startswith("backbone")]
    other_parameters = [parameter for name, parameter in trainable.items() if not name.startswith("backbone")]
    groups = [
        {"params": other_parameters, "lr": config.learning_rate},
        {"params": backbone_parameters, "lr": config.learning_rate * config.backbone_rate_factor},
    ]
    return torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY if config.use_one_cycle else 0.0, fused=True)


def compute_rate_factor(config: TrainingConfig, step_index: int) -> float:
    """Return the learning rate's multiplier: a linear warm-up until it meets a cosine decay from 1 to 0."""
    if not config.use_one_cycle:
        return 1.0
    completed_fraction = (step_index + 0.5) / config.step_count
    return min(completed_fraction / WARMUP_FRACTION, math.cos(math.pi / 2 * completed_fraction) ** 2)


def _sample_batches(targets: np.ndarray, config: TrainingConfig, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield batches without end, each as three rows of indices: window, rotation, and CutMix partner in the batch."""
    labels = targets.argmax(1)
    rotation_count = len(ROTATION_FACTORS) if config.use_rotation else 1
    weights = np.repeat(1 / np.bincount(labels)[labels], rotation_count)
    while True:
        if config.use_one_cycle:
            order = rng.choice(len(weights), _BATCHES_PER_DRAW * config.batch_size, p=weights / weights.sum())
        else:
            order = rng.permutation(len(weights))
        for start in range(0, len(order), config.batch_size):
            window_indices, rotation_indices = np.divmod(order[start : start + config.batch_size], rotation_count)
            yield np.stack((window_indices, rotation_indices, rng.permutation(len(window_indices))))
