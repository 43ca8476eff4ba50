"""The trainer of ICVMD-SAT: TCN-SAM on the ICVMD components, with attention pretrained on other emitters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from fsei_core.decomposition.config import IcvmdConfig
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.device import choose_device
from fsei_core.encoders.tcn_sam.encoder import ISOLATED_HARMONICS_KEY
from fsei_core.encoders.tcn_sam.input import count_input_channels, count_periodic_input_channels
from fsei_core.encoders.tcn_sam.model import SEGMENT_LENGTH, TcnSam
from fsei_core.errors import FseiError
from fsei_core.model.analyzer import AnalyzedBurst
from fsei_core.model.file import read_model
from fsei_core.sampling import subsample_evenly

from ..data.signal_analysis import compute_mean_spectrum, find_occupied_band
from ..recipe import ProgressCallback, Recipe
from .auxiliary import (
    has_real_samples,
    simulate_auxiliary_examples,
    split_auxiliary_examples,
)
from .channel_augmentation import ChannelAugmentation
from .harmonic_levels import HARMONIC_CHANNELS, LevelRegressionTask
from .linear_probe import can_fit_linear_probe, fit_linear_probe
from .loop import (
    StepCallback,
    TrainingConfig,
    build_seeded_module,
    fit_input_standardization,
    get_weights,
    train_module,
)
from .preamble import find_periodic_preamble
from .trainer import TrainFunction
from .warm_restarts import BATCH_SIZE as PRETRAINING_BATCH_SIZE
from .warm_restarts import ClassificationTask, PretrainingTask, train_with_restarts
from .whitening import fit_whitening
from .windowing import TrainingExample, TrainingWindows, compute_median_interval_length, extract_training_windows

EMBEDDING_SIZE = 32
_ARCHITECTURE = "tcn-sam"

_SPECTRUM_COUNT = 24
_LOBE_THRESHOLD = 0.05  # Relative to the spectrum's peak power.
_BASE_MODE_COUNT = 5
_MAX_LOBE_COUNT = 3
_ALPHA_SCALE = 16  # alpha = _ALPHA_SCALE / bandwidth² makes a mode half as wide as the signal.
_MIN_ALPHA = 400.0
_MAX_ALPHA = 20_000.0

# An active interval up to this length is one window. Longer ones are split.
_MAX_SINGLE_WINDOW_LENGTH = 4096
_SPLIT_WINDOW_LENGTH = 1024
_WINDOW_MARGIN = 12
_MIN_SEGMENT_COUNT = 4

_BATCH_SIZE = 64
_EPOCH_COUNT = 7  # More epochs overfit the noise at low SNR.
_STEP_COUNT_RANGE = (400, 3000)
_LEARNING_RATE = 0.004
_TRANSFER_LEARNING_RATE = 0.02
# A backbone pretrained on real emitters needs less adaptation than one pretrained on simulated amplifiers.
_TRANSFER_BACKBONE_RATE_FACTOR = 0.005
_SIMULATED_TRANSFER_BACKBONE_RATE_FACTOR = 0.2

# Pretraining's first cycle is one epoch over the bursts, within this range. Each further cycle is twice as long.
_FIRST_CYCLE_STEP_COUNT_RANGE = (64, 140)
_MAX_CYCLE_COUNT = 3
_PRETRAINING_STEP_FRACTION = 0.5  # Of `Recipe.steps`, which replaces the selection on validation data.
_MAX_VALIDATION_WINDOW_COUNT = 1024


def estimate_icvmd_config(bursts: Sequence[AnalyzedBurst], special_bands: tuple = ()) -> IcvmdConfig:
    """Return a configuration with, on each side of DC, the base mode count plus one mode per spectral lobe."""
    spectra = np.array([compute_mean_spectrum([burst]) for burst in subsample_evenly(bursts, _SPECTRUM_COUNT)])
    bandwidth = float(np.median([np.diff(find_occupied_band(spectrum)) for spectrum in spectra]))
    mode_counts = []
    alphas = []
    for half_spectra in np.split(spectra, 2, axis=1):
        is_in_lobe = half_spectra > _LOBE_THRESHOLD * spectra.max(1, keepdims=True)
        is_lobe_start = np.diff(is_in_lobe.astype(int), prepend=0) > 0
        lobe_count = int(np.median(is_lobe_start.sum(1)))
        mode_counts.append(_BASE_MODE_COUNT + min(lobe_count, _MAX_LOBE_COUNT))
        if lobe_count:
            alphas.append(float(np.clip(_ALPHA_SCALE / bandwidth**2, _MIN_ALPHA, _MAX_ALPHA)))
        else:
            alphas.append(_MIN_ALPHA)  # This side has only noise, which wide modes cover.
    return IcvmdConfig((mode_counts[0], mode_counts[1]), (alphas[0], alphas[1]), special_bands=special_bands)


def build_config(
    recipe: Recipe, bursts: Sequence[AnalyzedBurst], class_count: int, sample_rate: float
) -> EncoderCheckpoint:
    special_bands = tuple((low / sample_rate, high / sample_rate) for low, high in recipe.special_bands)
    icvmd = estimate_icvmd_config(bursts, special_bands)
    hyperparameters = {"classes": class_count, "width": EMBEDDING_SIZE, "hard": recipe.hard_decisions}
    if not recipe.preset and (preamble := find_periodic_preamble(bursts, sample_rate)):
        hyperparameters |= {"inputs": count_periodic_input_channels(len(icvmd.part_names)), "period": preamble.period}
        return EncoderCheckpoint(_ARCHITECTURE, hyperparameters, preamble.window_length, icvmd=icvmd)
    interval_length = compute_median_interval_length(bursts)
    if interval_length > _MAX_SINGLE_WINDOW_LENGTH:
        window_length = _SPLIT_WINDOW_LENGTH
    else:
        window_length = (
            max(int(interval_length + _WINDOW_MARGIN) // SEGMENT_LENGTH, _MIN_SEGMENT_COUNT) * SEGMENT_LENGTH
        )
    hyperparameters["inputs"] = count_input_channels(len(icvmd.part_names))
    return EncoderCheckpoint(_ARCHITECTURE, hyperparameters, window_length, icvmd=icvmd)


def prepare_training(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> TrainFunction:
    """Load the pretrained encoder from `recipe.attention_from`, or else train one on auxiliary emitters."""
    has_harmonics = has_real_samples(examples) and not config.encoder.period
    if recipe.attention_from:
        pretrained = _load_pretrained_encoder(recipe.attention_from)
        if has_harmonics and pretrained.hyperparameters.get(ISOLATED_HARMONICS_KEY):
            config = enable_isolated_harmonics(config)  # The weights require the input that they were trained on.
    else:
        if has_harmonics:
            config = enable_isolated_harmonics(config)
        on_progress = partial(progress, "Pretraining attention")
        pretrained = _pretrain_on_simulated_emitters(config, examples, recipe, augmentation, rng, on_progress)
    return partial(_train_encoder, config, recipe, augmentation, rng, pretrained.weights)


def enable_isolated_harmonics(config: EncoderCheckpoint) -> EncoderCheckpoint:
    """Return `config` with the input for real-valued signals, which also makes pretraining estimate the harmonics."""
    return replace(config, hyperparameters=config.hyperparameters | {ISOLATED_HARMONICS_KEY: 1})


def _pretrain_on_simulated_emitters(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    on_progress: StepCallback,
) -> EncoderCheckpoint:
    training_examples, validation_examples = split_auxiliary_examples(
        simulate_auxiliary_examples(examples, config, rng)
    )
    windows = extract_training_windows(config, training_examples, augmentation, rng)
    cycle_step_counts = choose_cycle_step_counts(len(training_examples))
    if recipe.steps:
        cycle_step_counts = [max(round(recipe.steps * _PRETRAINING_STEP_FRACTION), 1)]
    if validation_examples:
        validation_windows = extract_training_windows(config, validation_examples, augmentation, rng)
    else:
        validation_windows = windows
        cycle_step_counts = cycle_step_counts[:1]  # With one cycle, the loss selects nothing.
    device = choose_device(recipe.device)
    return pretrain_encoder(config, windows, validation_windows, cycle_step_counts, rng, device, on_progress)[0]


def choose_cycle_step_counts(burst_count: int) -> list[int]:
    """Return the length of each cycle that pretraining on `burst_count` auxiliary bursts may run."""
    first_step_count = int(np.clip(burst_count / PRETRAINING_BATCH_SIZE, *_FIRST_CYCLE_STEP_COUNT_RANGE))
    return [first_step_count * 2**cycle_index for cycle_index in range(_MAX_CYCLE_COUNT)]


def pretrain_encoder(
    config: EncoderCheckpoint,
    windows: TrainingWindows,
    validation_windows: TrainingWindows,
    cycle_step_counts: Sequence[int],
    rng: np.random.Generator,
    device: torch.device,
    on_progress: StepCallback,
) -> tuple[EncoderCheckpoint, int]:
    """Return an encoder trained on the auxiliary emitters' `windows`, and the step count that validation selected.

    With isolated harmonics in `config`, it learns to estimate their levels. Otherwise it classifies the emitters.
    """
    indices = rng.permutation(len(validation_windows.inputs))[:_MAX_VALIDATION_WINDOW_COUNT]
    validation_windows = TrainingWindows(validation_windows.inputs[indices], validation_windows.targets[indices])
    has_harmonics = bool(config.hyperparameters.get(ISOLATED_HARMONICS_KEY))
    output_count = len(HARMONIC_CHANNELS) if has_harmonics else windows.targets.shape[1]
    config = replace(
        config, hyperparameters=config.hyperparameters | {"classes": output_count, "hard": False}, class_labels=()
    )
    module = build_seeded_module(config, rng)
    fit_input_standardization(module, windows)
    task: PretrainingTask
    if has_harmonics:
        task = LevelRegressionTask(windows, validation_windows, rng)
    else:
        task = ClassificationTask(windows, validation_windows)
    step_count = train_with_restarts(module, task, cycle_step_counts, rng, device, on_progress)
    return replace(config, weights=get_weights(module)), step_count


def _load_pretrained_encoder(model_path: str) -> EncoderCheckpoint:
    """Return the encoder of the model's first signal class, which training gives the most emitters."""
    checkpoint = read_model(model_path).signal_classes[0].encoder
    if checkpoint is None or checkpoint.architecture != _ARCHITECTURE:
        raise FseiError(f"{model_path} has no attention to transfer; train it with method icvmd-sat")
    return checkpoint


def _train_encoder(
    config: EncoderCheckpoint,
    recipe: Recipe,
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
    pretrained_weights: dict[str, np.ndarray],
    examples: Sequence[TrainingExample],
    step_fraction: float,
    on_progress: StepCallback,
) -> EncoderCheckpoint:
    windows = extract_training_windows(config, examples, augmentation, rng)
    module = build_seeded_module(config, rng)
    assert isinstance(module, TcnSam)
    device = choose_device(recipe.device)
    # An amplifier's harmonics have few dimensions, which other real emitters span. Other fingerprints need fine-tuning.
    has_same_fingerprint = bool(recipe.attention_from) and has_real_samples(examples)
    if has_same_fingerprint and not recipe.steps and can_fit_linear_probe(module, pretrained_weights):
        fit_linear_probe(module, pretrained_weights, windows, device)
    else:
        fit_input_standardization(module, windows)
        transfer_weights(module, pretrained_weights)
        training_config = build_training_config(windows, is_transfer=True)
        if not recipe.attention_from:
            training_config = replace(training_config, backbone_rate_factor=_SIMULATED_TRANSFER_BACKBONE_RATE_FACTOR)
        full_step_count = recipe.steps or training_config.step_count
        training_config = replace(training_config, step_count=max(round(full_step_count * step_fraction), 1))
        train_module(module, windows, training_config, rng, device, on_progress)
    return fit_whitening(replace(config, weights=get_weights(module)), windows, recipe.device, rng)


def build_training_config(windows: TrainingWindows, is_transfer: bool) -> TrainingConfig:
    """Return the defaults for `windows`. A transferred backbone gets a low rate, as few bursts would overfit it."""
    step_count = int(np.clip(_EPOCH_COUNT * len(windows.inputs) / _BATCH_SIZE, *_STEP_COUNT_RANGE))
    return TrainingConfig(
        step_count,
        _BATCH_SIZE,
        learning_rate=_TRANSFER_LEARNING_RATE if is_transfer else _LEARNING_RATE,
        use_cutmix=False,
        backbone_rate_factor=_TRANSFER_BACKBONE_RATE_FACTOR if is_transfer else 1.0,
    )


def transfer_weights(module: TcnSam, pretrained_weights: dict[str, np.ndarray]) -> None:
    """Copy the attention and backbone weights whose shapes match, and freeze the attention."""
    shapes = {name: value.shape for name, value in module.state_dict().items()}
    transferred_weights = {
        name: torch.tensor(value)
        for name, value in pretrained_weights.items()
        if name.startswith(("attention", "backbone")) and shapes.get(name) == value.shape
    }
    module.load_state_dict(transferred_weights, strict=False)
    if module.attention is not None:
        module.attention.requires_grad_(False)
