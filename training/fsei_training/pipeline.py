"""From labeled recordings to a model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.detection.config import DetectorConfig, merge_detector_configs
from fsei_core.model.analyzer import AnalyzedBurst, BurstAnalyzer
from fsei_core.model.model import Model
from fsei_core.model.signal_class import SignalClass
from fsei_core.model.summary import summarize_model
from fsei_core.parallel import map_chunks
from fsei_core.sampling import subsample_evenly
from fsei_core.scoring.calibration import fit_backend
from fsei_core.scoring.feature_batch import FeatureBatch
from fsei_core.scoring.gallery import Gallery
from fsei_core.scoring.priors import ScoringPriors
from fsei_core.scoring.validation import compute_accuracy, score_held_out_bursts

from .data.dataset import Data, Dataset, load_dataset
from .data.detector_config import refine_detector_config
from .data.sources import RecordingOptions
from .embedding_calibration import attach_encoder, fit_transfer_priors
from .methods import METHODS
from .population import Population
from .pretrained import match_pretrained_classes, transfer_encoder
from .recipe import ProgressCallback, Recipe, ignore_progress
from .signal_classes import find_signal_classes

# The features suffice, and `fusion` trains no encoder, at this held-out accuracy.
_SUFFICIENT_ACCURACY = 0.95
# `fusion` also keeps an encoder that removes this fraction of the log-loss on held-out emitters.
_MIN_TRANSFER_GAIN = 0.01
_MAX_TIMING_BURST_COUNT = 12


def train(
    data: Data,
    method: str = "fusion",
    *,
    sample_rate: float | None = None,
    center_frequency: float | None = None,
    sample_format: str | None = None,
    channel: int | None = None,
    layout: str | None = None,
    max_gap: float | None = None,
    threshold_db: float | None = None,
    receiver: str | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Model:
    """Train a model on a directory, or on labeled files. `options` are the fields of `Recipe`.

    Save the result with `fsei_core.save_model`. Its `summary` says how far it can be trusted.
    """
    recipe = Recipe(method, **options)
    recording_options = RecordingOptions(
        sample_rate, center_frequency, sample_format, channel, layout, max_gap=max_gap, threshold_db=threshold_db
    )
    dataset = load_dataset(data, recording_options, recipe.band, slice_length=recipe.slice_length)
    return fit_model(set_default_receiver(dataset, receiver), recipe, progress)


def set_default_receiver(dataset: Dataset, receiver: str | None) -> Dataset:
    if not receiver:
        return dataset
    examples = [
        replace(example, burst=Burst(example.burst.iq, {keys.RECEIVER: receiver} | example.burst.meta))
        for example in dataset.examples
    ]
    return replace(dataset, examples=examples)


def fit_model(dataset: Dataset, recipe: Recipe, progress: ProgressCallback = ignore_progress) -> Model:
    if recipe.shots:
        dataset = dataset.sample_shots(recipe.shots, np.random.default_rng(recipe.seed))
    signal_classes = fit_signal_classes(dataset, recipe, progress)
    summary = summarize_model(signal_classes, dataset.outlier_count, dataset.ambiguous_emitters)
    return Model(recipe.method, tuple(signal_classes), summary, ppm=recipe.ppm).to(recipe.device)


def fit_signal_classes(dataset: Dataset, recipe: Recipe, progress: ProgressCallback) -> list[SignalClass]:
    """Return the dataset's signal classes, the one with the most emitters first."""
    signal_classes = []
    if recipe.pretrained:
        matches, dataset = match_pretrained_classes(dataset, recipe)
        signal_classes += [_enroll_in_pretrained_class(subset, base, recipe) for subset, base in matches]
    signal_classes += [
        _fit_signal_class(subset, analyzer, recipe, progress)
        for subset, analyzer in find_signal_classes(dataset, recipe)
    ]
    return sorted(signal_classes, key=lambda signal_class: -len(signal_class.gallery.emitter_ids))


def _enroll_in_pretrained_class(dataset: Dataset, base: SignalClass, recipe: Recipe) -> SignalClass:
    priors = Population(base.analyzer, base.gallery).fit_priors(METHODS[recipe.method].uses_features)
    signal_class, bursts = _enroll_examples(_sort_by_emitter(dataset), base.analyzer, priors, recipe)
    return transfer_encoder(signal_class, base, bursts, recipe)


def _fit_signal_class(
    dataset: Dataset, analyzer: BurstAnalyzer, recipe: Recipe, progress: ProgressCallback
) -> SignalClass:
    dataset = _sort_by_emitter(dataset)
    method = METHODS[recipe.method]
    signal_class, bursts = _enroll_examples(dataset, analyzer, analyzer.create_priors(method.uses_features), recipe)
    if not method.trainer_module:
        return signal_class
    if recipe.steps or recipe.encoder or not method.uses_features:
        return _add_encoder(signal_class, dataset, bursts, recipe, progress)[0]
    feature_accuracy = _measure_accuracy(signal_class)
    # Without held-out bursts, nothing could show that an encoder does no harm.
    if feature_accuracy is None or feature_accuracy >= _SUFFICIENT_ACCURACY:
        return signal_class
    fused, transfer_gain = _add_encoder(signal_class, dataset, bursts, recipe, progress)
    is_useful = transfer_gain >= _MIN_TRANSFER_GAIN or (_measure_accuracy(fused) or 0) > feature_accuracy
    return fused if is_useful else signal_class


def _sort_by_emitter(dataset: Dataset) -> Dataset:
    """The gallery numbers emitters as they appear, and the encoder in sorted order."""
    return dataset.select_examples(np.concatenate(dataset.get_indices_by_emitter()))


def _enroll_examples(
    dataset: Dataset, analyzer: BurstAnalyzer, priors: ScoringPriors, recipe: Recipe
) -> tuple[SignalClass, list[AnalyzedBurst]]:
    """Return a signal class without an encoder, and the analysis of each of the dataset's examples."""
    # Each recording holds its own emitter, though perhaps not the band of all.
    tolerant_analyzer = replace(analyzer, front_end=replace(analyzer.front_end, occupied_band=None))
    analyze_batch = partial(tolerant_analyzer.analyze_batch, ppm=recipe.ppm)
    analyses = map_chunks(analyze_batch, [example.burst for example in dataset.examples])
    bursts = list(analyses if METHODS[recipe.method].trainer_module else map(AnalyzedBurst.drop_samples, analyses))
    gallery = Gallery.from_bursts(
        [example.label for example in dataset.examples],
        [example.recording for example in dataset.examples],
        [burst.meta for burst in bursts],
        [burst.conditions for burst in bursts],
        FeatureBatch.from_estimates([burst.features for burst in bursts], priors.feature_names),
    )
    detector = _fit_detector_config(dataset, tolerant_analyzer, bursts, recipe)
    return SignalClass(analyzer, detector, None, gallery, fit_backend(gallery, priors)), bursts


def _fit_detector_config(
    dataset: Dataset, analyzer: BurstAnalyzer, bursts: Sequence[AnalyzedBurst], recipe: Recipe
) -> DetectorConfig:
    """Return the timing that keeps every emitter's bursts whole."""
    span = analyzer.front_end.span
    whole_analyzer = BurstAnalyzer(replace(analyzer.front_end, span=None))
    configs = []
    for name, indices in zip(dataset.emitter_ids, dataset.get_indices_by_emitter(), strict=True):
        sample = [
            whole_analyzer.analyze_burst(dataset.examples[index].burst, recipe.ppm) if span else bursts[index]
            for index in subsample_evenly(indices, _MAX_TIMING_BURST_COUNT)
        ]
        configs.append(
            refine_detector_config(dataset.get_detector_config(name), sample, analyzer.front_end.sample_rate)
        )
    return merge_detector_configs(configs)


def _add_encoder(
    signal_class: SignalClass,
    dataset: Dataset,
    bursts: Sequence[AnalyzedBurst],
    recipe: Recipe,
    progress: ProgressCallback,
) -> tuple[SignalClass, float]:
    """Return the class with a trained encoder, and the fraction of the loss that it removes on held-out emitters."""
    from .encoders.cross_validation import train_encoder

    encoder, embeddings, distances, unseen = train_encoder(dataset, bursts, signal_class.analyzer, recipe, progress)
    fused = attach_encoder(signal_class, encoder, embeddings, distances, METHODS[recipe.method])
    if unseen is None:
        return fused, 0.0
    transfer_priors, gain = fit_transfer_priors(Population(signal_class.analyzer, signal_class.gallery), unseen)
    return replace(fused, transfer_priors=transfer_priors), gain


def _measure_accuracy(signal_class: SignalClass) -> float | None:
    held_out = score_held_out_bursts(signal_class.gallery, signal_class.backend)
    return compute_accuracy(held_out, signal_class.backend) if held_out else None
