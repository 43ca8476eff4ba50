"""The trainer of HDA-DML: a complex-valued CNN with rotation, CutMix and a triplet loss."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from fsei_core.dsp.augmentation import ROTATION_FACTORS
from fsei_core.encoders.checkpoint import MIN_WINDOW_LENGTH, EncoderCheckpoint
from fsei_core.encoders.cvcnn.model import Cvcnn, choose_stage_count
from fsei_core.encoders.device import choose_device
from fsei_core.encoders.periodic_input import count_time_steps
from fsei_core.encoders.preamble_mlp.encoder import PreambleMlpEncoder
from fsei_core.encoders.registry import get_encoder_class
from fsei_core.errors import FseiError
from fsei_core.model.analyzer import AnalyzedBurst

from ..methods import METHODS
from ..recipe import ABLATIONS, Ablation, ProgressCallback, Recipe
from .channel_augmentation import ChannelAugmentation
from .loop import (
    StepCallback,
    TrainingConfig,
    build_seeded_module,
    fit_input_standardization,
    get_weights,
    seed_global_generator,
    train_module,
)
from .losses import TRIPLET_WEIGHT
from .preamble import find_periodic_preamble
from .trainer import TrainFunction
from .whitening import fit_whitening
from .windowing import TrainingExample, TrainingWindows, compute_median_interval_length, extract_training_windows

PAPER_WINDOW_LENGTH = 6000
PAPER_CHANNEL_COUNT = 64
PAPER_HIDDEN_SIZE = 1024
PAPER_EPOCH_COUNT = 150
PAPER_BATCH_SIZE = 16
PAPER_LEARNING_RATE = 0.01

_ARCHITECTURE = "cvcnn"
_WINDOW_LENGTH_RANGE = (64, 256)
_CHANNEL_COUNT = 24
_MAX_STAGE_COUNT = 4
_BATCH_SIZE = 64
_LEARNING_RATE = 0.006
_MAX_NOISE_STD = 0.2
_STEPS_PER_CLASS = 10
_MAX_ADDED_STEP_COUNT = 500
_MIN_PEAK = 1e-20


def build_config(
    recipe: Recipe, bursts: Sequence[AnalyzedBurst], class_count: int, sample_rate: float
) -> EncoderCheckpoint:
    architecture = recipe.encoder or _ARCHITECTURE
    encoder_class = get_encoder_class(architecture)
    if encoder_class.uses_icvmd or encoder_class is PreambleMlpEncoder:
        raise FseiError(f"encoder cannot be {architecture!r}, which has a trainer of its own; see docs/research.md")
    if recipe.is_hda_dml_paper_preset:
        median_length = np.median([len(burst.iq) for burst in bursts])
        window_length = int(np.clip(median_length, MIN_WINDOW_LENGTH, PAPER_WINDOW_LENGTH))
        stage_count = choose_stage_count(window_length)
        layer_sizes = {"channels": PAPER_CHANNEL_COUNT, "stages": stage_count, "hidden": PAPER_HIDDEN_SIZE}
    elif encoder_class.accepts_periodic_input and (preamble := find_periodic_preamble(bursts, sample_rate)):
        window_length = preamble.window_length
        stage_count = choose_stage_count(count_time_steps(window_length, preamble.period), _MAX_STAGE_COUNT)
        layer_sizes = {"channels": _CHANNEL_COUNT, "stages": stage_count, "hidden": 0, "period": preamble.period}
    else:
        nearest_power_of_two = 2 ** round(np.log2(max(compute_median_interval_length(bursts), 1)))
        window_length = int(np.clip(nearest_power_of_two, *_WINDOW_LENGTH_RANGE))
        stage_count = choose_stage_count(window_length, _MAX_STAGE_COUNT)
        layer_sizes = {"channels": _CHANNEL_COUNT, "stages": stage_count, "hidden": 0}
    if architecture != _ARCHITECTURE:
        layer_sizes = {"period": layer_sizes.get("period", 0)}
    hyperparameters = {"classes": class_count, "length": window_length, **layer_sizes}
    return EncoderCheckpoint(architecture, hyperparameters, window_length, recipe.is_hda_dml_paper_preset)


def prepare_training(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
    build_regularizer: Callable[[Cvcnn, TrainingWindows], nn.Module] | None = None,
) -> TrainFunction:
    return partial(_train_encoder, config, recipe, augmentation, rng, build_regularizer=build_regularizer)


def _train_encoder(
    config: EncoderCheckpoint,
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    examples: Sequence[TrainingExample],
    step_fraction: float,
    on_progress: StepCallback,
    build_regularizer: Callable[[Cvcnn, TrainingWindows], nn.Module] | None = None,
) -> EncoderCheckpoint:
    """Return a trained encoder. The paper preset counts epochs, and ignores `step_fraction`."""
    windows = extract_training_windows(config, examples, augmentation, rng)
    module = build_seeded_module(config, rng)
    ablation = ABLATIONS[recipe.ablation] if recipe.ablation else Ablation()
    if recipe.is_hda_dml_paper_preset:
        assert isinstance(module, Cvcnn)
        # One min-max scaling for the whole set, whose rotations make the range symmetric.
        peak = max(float(np.abs(windows.inputs).max()), _MIN_PEAK)
        module.input_offset.fill_(-peak)
        module.input_scale.fill_(2 * peak)
        rotation_count = len(ROTATION_FACTORS) if ablation.use_rotation else 1
        steps_per_epoch = math.ceil(len(windows.inputs) * rotation_count / PAPER_BATCH_SIZE)
        step_count = recipe.steps or PAPER_EPOCH_COUNT * steps_per_epoch
        training_config = TrainingConfig(step_count, PAPER_BATCH_SIZE, PAPER_LEARNING_RATE, use_one_cycle=False)
    else:
        added_step_count = min(_STEPS_PER_CLASS * config.hyperparameters["classes"], _MAX_ADDED_STEP_COUNT)
        full_step_count = recipe.steps or METHODS[recipe.method].base_step_count + added_step_count
        step_count = max(round(full_step_count * step_fraction), 1)
        training_config = TrainingConfig(step_count, _BATCH_SIZE, _LEARNING_RATE, max_noise_std=_MAX_NOISE_STD)
    training_config = replace(
        training_config,
        use_rotation=ablation.use_rotation,
        use_cutmix=ablation.use_cutmix,
        triplet_weight=TRIPLET_WEIGHT if ablation.use_triplet_loss else 0.0,
    )
    if build_regularizer:
        assert isinstance(module, Cvcnn)
        training_config = replace(training_config, regularizer=build_regularizer(module, windows))
    if config.encoder.period:  # This input is invariant to rotation, and the augmentation has added the noise.
        fit_input_standardization(module, windows)
        training_config = replace(training_config, use_rotation=False, max_noise_std=0.0)
    elif config.encoder.transform_name != "iq":  # Rotation and noise are defined on I and Q.
        training_config = replace(training_config, use_rotation=False, max_noise_std=0.0)
    # A user's network may draw from the global generator, as dropout does.
    with nullcontext() if isinstance(module, Cvcnn) else seed_global_generator(rng):
        train_module(module, windows, training_config, rng, choose_device(recipe.device), on_progress)
    return fit_whitening(replace(config, weights=get_weights(module)), windows, recipe.device, rng)
