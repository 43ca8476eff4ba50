"""Extraction of an encoder's training windows from bursts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.model.analyzer import AnalyzedBurst

from ..data.detector_config import compute_weighted_median
from .channel_augmentation import ChannelAugmentation

# Passes with random shifts are added until the set has this many samples, or this many passes.
_TARGET_SAMPLE_COUNT = 2**21
_MAX_PASS_COUNT = 8
_MAX_SAMPLES_PER_PASS = 2**26
# A burst has only one preamble, so it takes many passes to cover the variety of channels.
_TARGET_PREAMBLE_COUNT = 4096
# Bursts with more active intervals are pulse trains, whose windows must stay aligned with the pulses.
_MAX_CONTINUOUS_INTERVAL_COUNT = 4
_MAX_PULSE_SHIFT = 4


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """One burst's components, (component, sample), its active intervals and its distribution over the classes."""

    components: np.ndarray
    active_intervals: np.ndarray
    target: np.ndarray


@dataclass(frozen=True, eq=False)
class TrainingWindows:
    """Encoder inputs, (window, time, channel), and their distributions over the classes, (window, class)."""

    inputs: np.ndarray
    targets: np.ndarray


def compute_median_interval_length(bursts: Sequence[AnalyzedBurst]) -> float:
    """Return the length-weighted median length of the active intervals, in samples."""
    intervals = np.concatenate([burst.active_intervals for burst in bursts])
    return compute_weighted_median(intervals[:, 1] - intervals[:, 0])


def extract_training_windows(
    config: EncoderCheckpoint,
    examples: Sequence[TrainingExample],
    augmentation: ChannelAugmentation | None,
    rng: np.random.Generator,
) -> TrainingWindows:
    """Return the windows that inference would extract, plus randomly shifted ones if the set is small.

    With `augmentation`, each window passes through a random channel and receiver.
    """
    max_windows_per_example = max(_MAX_SAMPLES_PER_PASS // config.window_length // len(examples), 1)

    def extract_windows(example: TrainingExample, shift: int) -> np.ndarray:
        return config.extract_windows(example.components, example.active_intervals, shift)[:max_windows_per_example]

    pass_count = _choose_pass_count(config, sum(len(extract_windows(example, 0)) for example in examples))
    max_shift = _choose_max_shift(config, examples)
    inputs = []
    targets = []
    for example in examples:
        shifts = rng.integers(-max_shift, max_shift + 1, pass_count - 1).tolist()
        windows = np.concatenate([extract_windows(example, shift) for shift in (0, *shifts)])
        if augmentation:
            windows = augmentation.augment_windows(windows, rng)
        inputs.append(config.encoder.transform_windows(windows))
        targets.append(np.tile(example.target, (len(windows), 1)))
    return TrainingWindows(np.concatenate(inputs), np.concatenate(targets).astype(np.float32))


def _choose_pass_count(config: EncoderCheckpoint, windows_per_pass: int) -> int:
    if config.use_leading_samples:
        return 1
    if config.encoder.period:
        return math.ceil(_TARGET_PREAMBLE_COUNT / windows_per_pass)
    return min(_TARGET_SAMPLE_COUNT // (windows_per_pass * config.window_length) + 1, _MAX_PASS_COUNT)


def _choose_max_shift(config: EncoderCheckpoint, examples: Sequence[TrainingExample]) -> int:
    if config.encoder.period:
        return config.encoder.period // 2
    is_pulsed = np.median([len(example.active_intervals) for example in examples]) > _MAX_CONTINUOUS_INTERVAL_COUNT
    return _MAX_PULSE_SHIFT if is_pulsed else config.window_length // 2
