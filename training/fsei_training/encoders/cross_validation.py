"""Training of a dataset's encoder, with cross-validated embedding distances for calibration."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.model.analyzer import AnalyzedBurst, BurstAnalyzer, compute_components
from fsei_core.scoring.gallery import get_receiver, make_folds

from ..data.dataset import Dataset
from ..embedding_calibration import FOLD_COUNT, UnseenEmbeddings, compute_fold_distances, compute_held_out_distances
from ..methods import METHODS
from ..population import is_population
from ..recipe import ProgressCallback, Recipe
from . import population
from .channel_augmentation import choose_augmentation
from .inference import compute_embeddings
from .trainer import Trainer, import_trainer
from .windowing import TrainingExample

EMITTER_FOLD_COUNT = 3
FOLD_STEP_FRACTION = 0.5
# Separates the encoder's random stream from others that derive from the same seed.
_RANDOM_STREAM_ID = 1


class TrainedEncoder(NamedTuple):
    """An encoder, and what it makes of its training bursts.

    embeddings: whitened, one row per burst.
    distances: squared, (burst, emitter), by encoders that were trained without the burst; NaN where there is none.
    unseen: for a population, each burst's embedding by an encoder that was trained without its emitter.
    """

    checkpoint: EncoderCheckpoint
    embeddings: np.ndarray
    distances: np.ndarray
    unseen: UnseenEmbeddings | None


def train_encoder(
    dataset: Dataset,
    analyzed_bursts: Sequence[AnalyzedBurst],
    analyzer: BurstAnalyzer,
    recipe: Recipe,
    progress: ProgressCallback,
) -> TrainedEncoder:
    """Train the encoder. Its cross-validation holds out recordings or, of a population, whole emitters."""
    rng = np.random.default_rng([recipe.seed, _RANDOM_STREAM_ID])
    labels = dataset.emitter_indices
    class_count = len(dataset.emitter_ids)
    is_scaled = is_population(dataset) and not recipe.is_published_variant
    trainer: Trainer = import_trainer(recipe.method, recipe.baseline)
    if is_scaled and METHODS[recipe.method].trainer_module == "hda_dml":
        trainer = population
    config = trainer.build_config(recipe, analyzed_bursts, class_count, analyzer.front_end.sample_rate)
    if recipe.preset:
        config = replace(config, class_labels=dataset.emitter_ids)

    augmented_bursts = [analyzer.analyze_burst(example.burst, recipe.ppm) for example in dataset.augmented]
    all_examples = [*dataset.examples, *dataset.augmented]
    training_examples = {}
    for example, burst in zip(all_examples, [*analyzed_bursts, *augmented_bursts], strict=True):
        label_weights = example.label_weights or {example.label: 1}
        target = np.array([label_weights.get(name, 0) for name in dataset.emitter_ids], np.float32)
        components = compute_components(burst.iq, config.icvmd)
        training_examples[example] = TrainingExample(components, burst.active_intervals, target)
    original_examples = [training_examples[example] for example in dataset.examples]
    augmentation = None if recipe.preset else choose_augmentation(analyzed_bursts, analyzer)
    if augmentation and is_scaled:  # Real receivers bring their own frequency errors.
        receiver_count = len({get_receiver(burst.meta) for burst in analyzed_bursts})
        augmentation = replace(augmentation, frequency_std_ppm=augmentation.frequency_std_ppm / receiver_count)
    train = trainer.prepare_training(config, original_examples, recipe, augmentation, rng, progress)

    def train_and_embed(subset: Dataset, step_fraction: float, stage: str) -> tuple[EncoderCheckpoint, np.ndarray]:
        examples = [training_examples[example] for example in (*subset.examples, *subset.augmented)]
        checkpoint = train(examples, step_fraction, partial(progress, stage))
        inputs = (checkpoint.make_inputs(example.components, example.active_intervals) for example in original_examples)
        return checkpoint, compute_embeddings(checkpoint, inputs, recipe.device)

    def embed_without(is_held_out: np.ndarray, fold_index: int) -> np.ndarray:
        subset = dataset.select_examples(np.flatnonzero(~is_held_out))
        return train_and_embed(subset, FOLD_STEP_FRACTION, f"Cross-validating, fold {fold_index + 1}")[1]

    groups, _ = dataset.compute_recording_indices()
    distances = np.full((len(labels), class_count), np.nan)
    unseen = None
    if recipe.validate and is_scaled:
        emitter_folds = rng.permutation(class_count) % EMITTER_FOLD_COUNT
        masks = [emitter_folds[labels] == fold for fold in range(EMITTER_FOLD_COUNT)]
        all_embeddings = [embed_without(is_held_out, fold) for fold, is_held_out in enumerate(masks)]
        for is_held_out, embeddings in zip(masks, all_embeddings, strict=True):
            distances[is_held_out] = compute_held_out_distances(embeddings, labels, groups)[is_held_out]
        unseen = UnseenEmbeddings(np.choose(emitter_folds[labels, None], all_embeddings), emitter_folds)
    elif recipe.validate:
        for fold, is_held_out in enumerate(make_folds(labels, groups, FOLD_COUNT)):
            distances[is_held_out] = compute_fold_distances(embed_without(is_held_out, fold), labels, is_held_out)
    checkpoint, embeddings = train_and_embed(dataset, 1.0, "Training")
    return TrainedEncoder(checkpoint, embeddings, distances, unseen)
