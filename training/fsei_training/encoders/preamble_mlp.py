"""The trainer of the preamble MLP, which learns to match one burst with one other, as one-shot enrollment does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.stats import median_abs_deviation
from torch.optim.lr_scheduler import LambdaLR

from fsei_core.dsp.windows import extract_windows
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.device import choose_device
from fsei_core.encoders.module import EncoderModule
from fsei_core.encoders.periodic_input import find_preamble_start
from fsei_core.encoders.preamble_mlp.input import MIN_REPEAT_COUNT, estimate_phase_increments
from fsei_core.errors import FseiError
from fsei_core.model.analyzer import AnalyzedBurst
from fsei_core.sampling import subsample_evenly

from ..recipe import Recipe
from .channel_augmentation import ChannelAugmentation
from .loop import StepCallback, TrainingConfig, build_optimizer, build_seeded_module, compute_rate_factor, get_weights
from .losses import compute_pair_loss
from .preamble import Preamble
from .trainer import TrainFunction
from .windowing import TrainingExample

ARCHITECTURE = "preamble-mlp"

_MAX_TESTED_BURST_COUNT = 256
_MIN_REPEAT_CORRELATION = 0.6
_HIDDEN_SIZE_RANGE = (64, 256)
_EMBEDDING_SIZE = 12
_TARGET_WINDOW_COUNT = 40_000
_PASS_COUNT_RANGE = (2, 32)
_MAX_EXAMPLE_COUNT = 50_000
_WINDOWS_PER_CHUNK = 1024
_STATISTICS_WINDOW_COUNT = 4096
_MIN_INPUT_STD = 1e-3
_MIN_DISTANCE = 1e-12
_PAIRS_PER_BATCH = 64
_STEPS_PER_CLASS = 20
_STEP_COUNT_RANGE = (1000, 20_000)
_LEARNING_RATE = 0.01


def build_config(bursts: Sequence[AnalyzedBurst], preamble: Preamble, class_count: int) -> EncoderCheckpoint:
    hyperparameters = {
        "classes": 0,
        "length": preamble.window_length,
        "period": preamble.period,
        "repeats": _count_repeats(bursts, preamble),
        "hidden": int(np.clip(2 ** round(math.log2(class_count)), *_HIDDEN_SIZE_RANGE)),
        "embedding": _EMBEDDING_SIZE,
    }
    return EncoderCheckpoint(ARCHITECTURE, hyperparameters, preamble.window_length)


def prepare_training(
    config: EncoderCheckpoint, recipe: Recipe, augmentation: ChannelAugmentation | None, rng: np.random.Generator
) -> TrainFunction:
    return partial(_train_encoder, config, recipe, augmentation, rng)


def _count_repeats(bursts: Sequence[AnalyzedBurst], preamble: Preamble) -> int:
    """Return the number of leading periods that resemble the second, which is the first without the turn-on."""
    length = preamble.window_length // preamble.period * preamble.period
    windows = [
        extract_windows(burst.iq[None], np.array([find_preamble_start(burst.iq, burst.active_intervals)]), length)
        for burst in subsample_evenly(bursts, _MAX_TESTED_BURST_COUNT)
    ]
    periods = np.reshape(windows, (len(windows), -1, preamble.period))
    norms = np.linalg.norm(periods, axis=2)
    correlations = np.abs(np.sum(periods * periods[:, 1:2].conj(), 2)) / (norms * norms[:, 1:2] + _MIN_DISTANCE)
    is_repeat = np.median(correlations, 0)[MIN_REPEAT_COUNT:] >= _MIN_REPEAT_CORRELATION
    return MIN_REPEAT_COUNT + int(np.cumprod(is_repeat).sum())


def _train_encoder(
    config: EncoderCheckpoint,
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    examples: Sequence[TrainingExample],
    step_fraction: float,
    on_progress: StepCallback,
) -> EncoderCheckpoint:
    # A CutMix burst is of two emitters, so it has no pair.
    examples = subsample_evenly([example for example in examples if example.target.max() == 1], _MAX_EXAMPLE_COUNT)
    labels = np.unique([example.target.argmax() for example in examples], return_inverse=True)[1]
    windows = [config.extract_windows(example.components, example.active_intervals) for example in examples]
    pass_count = int(np.clip(_TARGET_WINDOW_COUNT * step_fraction / len(windows), *_PASS_COUNT_RANGE))
    inputs, classes = _synthesize_emitters(config, np.concatenate(windows), labels, pass_count, augmentation, rng)

    module = build_seeded_module(config, rng)
    sample = np.array(subsample_evenly(inputs[:, 0], _STATISTICS_WINDOW_COUNT))
    stds = median_abs_deviation(sample, scale="normal") + _MIN_INPUT_STD
    module.input_offset = torch.tensor(np.median(sample, 0), dtype=torch.float32)
    module.input_scale = torch.tensor(stds, dtype=torch.float32)
    full_step_count = recipe.steps or int(np.clip(_STEPS_PER_CLASS * (labels.max() + 1), *_STEP_COUNT_RANGE))
    training_config = TrainingConfig(max(round(full_step_count * step_fraction), 1), _PAIRS_PER_BATCH, _LEARNING_RATE)
    pairs = _draw_pairs(classes, training_config, rng)
    _train_on_pairs(module, inputs, pairs, training_config, choose_device(recipe.device), on_progress)

    # The loss has learned the metric, so the whitening only scales a pair's median squared distance to 2.
    last_pairs = pairs[-_STATISTICS_WINDOW_COUNT // _PAIRS_PER_BATCH :].transpose(1, 0, 2).reshape(2, -1)
    with torch.no_grad():
        first, second = (module.cpu()(torch.from_numpy(inputs[rows]))[0].numpy() for rows in last_pairs)
    scale = np.sqrt(2 / (np.median(np.sum((first - second) ** 2, 1)) + _MIN_DISTANCE))
    matrix = (scale * np.eye(module.embedding_size)).astype(np.float32)
    return replace(config, weights=get_weights(module), embedding_mean=first.mean(0), whitening_matrix=matrix)


def _synthesize_emitters(
    config: EncoderCheckpoint,
    windows: np.ndarray,
    labels: np.ndarray,
    pass_count: int,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs and classes of `pass_count` copies of the emitters, each copy with a carrier of its own.

    With one carrier per emitter, the network would memorize the emitters by it, and learn nothing else of them.
    """
    emitter_count = labels.max() + 1
    increments = estimate_phase_increments(windows[:, 0], config.encoder.period, config.hyperparameters["repeats"])
    shift_std = median_abs_deviation(increments, scale="normal")
    inputs = []
    for _ in range(pass_count):
        phases = rng.normal(0, shift_std, (emitter_count, 1, 1)) * np.arange(config.window_length)
        phasors = np.exp(1j * phases).astype(np.complex64)
        for start in range(0, len(windows), _WINDOWS_PER_CHUNK):
            rows = slice(start, start + _WINDOWS_PER_CHUNK)
            shifted = windows[rows] * phasors[labels[rows]]
            if augmentation:
                shifted = augmentation.augment_windows(shifted, rng)
            inputs.append(config.encoder.transform_windows(shifted))
    classes = labels + emitter_count * np.arange(pass_count)[:, None]
    return np.concatenate(inputs), classes.ravel()


def _draw_pairs(classes: np.ndarray, config: TrainingConfig, rng: np.random.Generator) -> np.ndarray:
    """Return the rows (step, 2, pair). A pair is two windows of one class, and a step's pairs differ in class."""
    sorted_rows = np.argsort(classes, kind="stable")
    row_counts = np.bincount(classes)
    first_positions = np.cumsum(row_counts) - row_counts
    eligible = np.flatnonzero(row_counts > 1)
    if len(eligible) < 2:
        raise FseiError(f"{ARCHITECTURE} needs two emitters with two bursts each")
    pair_count = min(config.batch_size, len(eligible))
    drawn = np.array([rng.choice(eligible, pair_count, replace=False) for _ in range(config.step_count)])
    first = rng.integers(row_counts[drawn])
    second = (first + rng.integers(1, row_counts[drawn])) % row_counts[drawn]
    return sorted_rows[first_positions[drawn][:, None] + np.stack((first, second), 1)]


def _train_on_pairs(
    module: EncoderModule,
    inputs: np.ndarray,
    pairs: np.ndarray,
    config: TrainingConfig,
    device: torch.device,
    on_progress: StepCallback,
) -> None:
    """Train `module` in place, and leave it in evaluation mode."""
    device_inputs = torch.from_numpy(inputs).to(device)
    module.to(device).train()
    optimizer = build_optimizer(module, config)
    scheduler = LambdaLR(optimizer, partial(compute_rate_factor, config))
    for step_number, rows in enumerate(torch.from_numpy(pairs).to(device), 1):
        embeddings, _ = module(device_inputs[rows.flatten()])
        loss = compute_pair_loss(*embeddings.chunk(2))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        on_progress(step_number, config.step_count)
    module.eval()
