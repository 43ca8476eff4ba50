"""One C-way K-shot trial: split the data, train a model and classify the test bursts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import silhouette_score

from fsei_core.burst import Burst
from fsei_core.errors import FseiError, require_choice
from fsei_core.model.model import Model
from fsei_core.scoring.feature_batch import compute_finite_median
from fsei_core.scoring.validation import classify_by_carrier
from fsei_core.tracking.tracker import Result, Tracker

from ..data.dataset import Dataset
from ..data.examples import Example
from ..methods import METHODS, PUBLISHED_BASELINES
from ..pipeline import fit_model
from ..recipe import ABLATIONS, PAPER_PRESET, Recipe
from ..simulation.radios import generate_noise

BASELINE = "carrier"
PAPER_SUFFIX = f":{PAPER_PRESET}"
_VARIANTS = (*(f"hda-dml:{name}" for name in ABLATIONS), *PUBLISHED_BASELINES)
_PRESET_METHODS = (*(name for name, method in METHODS.items() if method.has_paper_preset), *_VARIANTS)
TRIAL_METHODS = (*METHODS, *_VARIANTS, *(name + PAPER_SUFFIX for name in _PRESET_METHODS), BASELINE)
_MIN_EMITTER_COUNT = 2
_MAX_POINT_COUNT = 600
_POINT_DECIMALS = 3
# Combined with a trial's seed, these select independent random streams.
_SPLIT_STREAM_ID = 2
_NOISE_STREAM_ID = 3


@dataclass(frozen=True)
class Trial:
    """The parameters of one trial.

    method: a training method, "hda-dml:ABLATION" or a published baseline, optionally with ":paper"; or `BASELINE`.
    shots: the number of training bursts per emitter.
    seed: selects the emitters and bursts, so that all methods get the same ones.
    ways: the number of enrolled emitters; None enrolls all.
    snrs_db: the ratios of burst power to added noise power at which the test is repeated.
    """

    method: str
    shots: int
    seed: int
    ways: int | None = None
    snrs_db: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_choice("the method", self.method, TRIAL_METHODS)

    def build_recipe(self, base_recipe: Recipe) -> Recipe:
        """Return `base_recipe` with this trial's method, preset, ablation, baseline and seed."""
        if self.method == BASELINE:  # Its model only estimates carriers, and is the same with or without pretraining.
            return replace(base_recipe, method="physical", steps=None, ignore_carrier=False, pretrained=None)
        name, _, ablation = self.method.removesuffix(PAPER_SUFFIX).partition(":")
        baseline = PUBLISHED_BASELINES.get(name)
        recipe = replace(
            base_recipe,
            method=baseline.method if baseline else name,
            preset=None,
            ablation=ablation or None,
            baseline=name if baseline else None,
            seed=self.seed,
        )
        if self.method.endswith(PAPER_SUFFIX):
            # The classifier head decides, so cross-validation would triple the time and change no decision.
            return replace(recipe, preset=PAPER_PRESET, validate=False)
        return recipe


def split_dataset(
    dataset: Dataset, test_dataset: Dataset | None, trial: Trial
) -> tuple[Dataset, list[Example], list[Example]]:
    """Return the training set, the test examples of its emitters, and the test examples of all other emitters.

    Without a `test_dataset`, half of each emitter's recordings in `dataset` are held out for the test.
    """
    rng = np.random.default_rng([trial.seed, _SPLIT_STREAM_ID])
    if test_dataset is None:
        dataset, test_examples = _hold_out_recordings(dataset, rng)
    else:
        test_examples = test_dataset.examples
    eligible_ids = sorted(set(dataset.emitter_ids) & {example.label for example in test_examples})
    required_count = trial.ways or _MIN_EMITTER_COUNT
    if len(eligible_ids) < required_count:
        raise FseiError(
            f"only {len(eligible_ids)} emitters have one recording for training and another for testing; "
            f"{required_count} are needed"
        )
    enrolled_ids = set(rng.permutation(eligible_ids)[: trial.ways].tolist())
    enrolled_indices = [index for index, example in enumerate(dataset.examples) if example.label in enrolled_ids]
    training_set = dataset.select_examples(enrolled_indices).sample_shots(trial.shots, rng)
    genuine_examples = [example for example in test_examples if example.label in enrolled_ids]
    unknown_examples = [example for example in test_examples if example.label not in enrolled_ids]
    return training_set, genuine_examples, unknown_examples


def _hold_out_recordings(dataset: Dataset, rng: np.random.Generator) -> tuple[Dataset, list[Example]]:
    """Return `dataset` without a random half of each emitter's recordings, and the examples of that half."""
    is_held_out: dict[str, bool] = {}
    for indices in dataset.get_indices_by_emitter():
        recordings = sorted({dataset.examples[index].recording for index in indices})
        # A recording that holds several emitters keeps its first assignment.
        unassigned_recordings = [name for name in rng.permutation(recordings).tolist() if name not in is_held_out]
        held_out_count = sum(is_held_out.get(recording, False) for recording in recordings)
        missing_count = len(recordings) // 2 - held_out_count
        for rank, recording in enumerate(unassigned_recordings):
            is_held_out[recording] = rank < missing_count
    training_indices = [index for index, example in enumerate(dataset.examples) if not is_held_out[example.recording]]
    test_examples = [example for example in dataset.examples if is_held_out[example.recording]]
    return dataset.select_examples(training_indices), test_examples


def run_trial(dataset: Dataset, test_dataset: Dataset | None, trial: Trial, base_recipe: Recipe) -> dict[str, Any]:
    """Return the trial's result as JSON-serializable values. Its labels are indices into its `emitters`."""
    training_set, genuine_examples, unknown_examples = split_dataset(dataset, test_dataset, trial)
    emitter_ids = training_set.emitter_ids
    true_labels = np.array([emitter_ids.index(example.label) for example in genuine_examples])
    bursts = [example.burst for example in genuine_examples]
    rng = np.random.default_rng([trial.seed, _NOISE_STREAM_ID])
    bursts_by_snr = [[_add_noise(burst, snr_db, rng) for burst in bursts] for snr_db in trial.snrs_db]

    result: dict[str, Any] = {}
    model = fit_model(training_set, trial.build_recipe(base_recipe))
    if trial.method == BASELINE:
        predicted_labels, *labels_by_snr = _classify_with_baseline(model, training_set, [bursts, *bursts_by_snr])
    else:
        genuine, unknown = _identify_bursts(model, [bursts, [example.burst for example in unknown_examples]])
        predicted_labels = _get_labels(genuine, emitter_ids)
        labels_by_snr = [_get_labels(results, emitter_ids) for results in _identify_bursts(model, bursts_by_snr)]
        result = {
            "confidence": [result.verdict.confidence for result in genuine],
            "is_named": [result.verdict.known for result in genuine],
            "unknown_confidence": [result.verdict.confidence for result in unknown],
            "unknown_is_named": [result.verdict.known for result in unknown],
            **_summarize_feature_space(model, genuine, true_labels),
        }
    return result | {
        "emitters": list(emitter_ids),
        "true_labels": true_labels.tolist(),
        "predicted_labels": predicted_labels.tolist(),
        "snr_accuracies": [float(np.mean(labels == true_labels)) for labels in labels_by_snr],
    }


def _identify_bursts(model: Model, burst_groups: list[list[Burst]]) -> list[list[Result]]:
    """Identify each burst independently, because the test examples are sorted by emitter and not by time."""
    return [list(Tracker(model, adapt=False).match_stream(bursts)) for bursts in burst_groups]


def _get_labels(results: list[Result], emitter_ids: tuple[str, ...]) -> np.ndarray:
    return np.searchsorted(emitter_ids, [result.verdict.best_match for result in results])


def _summarize_feature_space(model: Model, results: list[Result], true_labels: np.ndarray) -> dict[str, Any]:
    """Return the silhouette score of the test bursts, and a subsample of their coordinates for the t-SNE plot."""
    points = _project_to_scoring_space(model, results)
    has_silhouette = len(true_labels) > len(model.emitters)  # It is undefined with one burst per emitter.
    stride = 1 + len(points) // _MAX_POINT_COUNT
    return {
        "silhouette": float(silhouette_score(points, true_labels)) if has_silhouette else None,
        "embedding_silhouette": _compute_embedding_silhouette(model, results, true_labels) if has_silhouette else None,
        "points": points[::stride].round(_POINT_DECIMALS).tolist(),
        "point_labels": true_labels[::stride].tolist(),
    }


def _compute_embedding_silhouette(model: Model, results: list[Result], true_labels: np.ndarray) -> float | None:
    """Return the silhouette score of the whitened embeddings alone, or None unless one encoder computes them all."""
    if len(model.signal_classes) > 1 or model.signal_classes[0].encoder is None:
        return None
    embeddings = np.concatenate([result.match.features.embeddings for result in results if result.match])
    return float(silhouette_score(embeddings, true_labels))


def _project_to_scoring_space(model: Model, results: list[Result]) -> np.ndarray:
    """Return one row per burst: its features and embedding as scoring weights them, in its signal class's columns."""
    blocks = []
    for signal_class in model.signal_classes:
        backend = signal_class.backend
        priors = backend.priors
        template_mean = compute_finite_median(backend.templates.features.values)
        feature_scales = np.sqrt(priors.feature_weights) / backend.within_stds
        embedding_scale = np.sqrt(priors.embedding.weight / priors.embedding.genuine_distance)
        block = np.zeros((len(results), len(template_mean) + signal_class.gallery.features.embeddings.shape[1]))
        for row, result in enumerate(results):
            match = result.match
            if match and match.backend is backend:
                centered_values = np.nan_to_num(match.features.values[0] - template_mean)
                block[row] = np.append(centered_values * feature_scales, match.features.embeddings * embedding_scale)
        blocks.append(block)
    return np.hstack(blocks)


def _classify_with_baseline(model: Model, training_set: Dataset, burst_groups: list[list[Burst]]) -> list[np.ndarray]:
    """Return, for each of `burst_groups`, the labels of the emitters with the nearest carriers, by `model`."""
    enrolled, *tested = (
        np.array([verdict.carrier_frequency for verdict in model.identify(bursts)])
        for bursts in ([example.burst for example in training_set.examples], *burst_groups)
    )
    return [classify_by_carrier(enrolled, training_set.emitter_indices, carriers) for carriers in tested]


def _add_noise(burst: Burst, snr_db: float, rng: np.random.Generator) -> Burst:
    """Return `burst` plus Gaussian noise whose power is `snr_db` below that of the burst's active samples."""
    power = np.abs(burst.iq) ** 2
    active_power = power[power >= power.mean() / 2].mean()
    noise = generate_noise(len(power), rng) * np.sqrt(active_power) * 10 ** (-snr_db / 20)
    return Burst(burst.iq + noise, burst.meta)
