"""Enrollment with the analyzer, encoder and statistics of a model of other emitters."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from fsei_core import Burst, FseiError, load_model, save_model
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.features.ofdm import OfdmExtractor
from fsei_core.features.ofdm.preamble_estimator import PreambleEstimator
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_core.model.model import Model
from fsei_core.scoring.conditions import Conditions
from fsei_core.scoring.feature_batch import FeatureBatch
from fsei_core.scoring.gallery import Gallery
from fsei_training import train
from fsei_training.data.dataset import Dataset, load_dataset
from fsei_training.embedding_calibration import UnseenEmbeddings, fit_transfer_priors
from fsei_training.encoders import population as population_trainer
from fsei_training.pipeline import fit_model
from fsei_training.population import MIN_POPULATION_SIZE, Population
from fsei_training.pretrained import require_unseen_emitters
from fsei_training.recipe import Recipe
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings

NEW_EMITTERS = ("radio33", "radio34", "radio35", "radio36")
OFDM_ANALYZER = BurstAnalyzer(FrontEnd(20e6, 2.4e9), OfdmExtractor(PreambleEstimator(16.0, 0.0)))


def select_emitters(dataset, names):
    return dataset.select_examples([index for index, item in enumerate(dataset.examples) if item.label in names])


def measure_accuracy(model, examples):
    verdicts = model.identify(example.burst for example in examples)
    return np.mean([verdict.best_match == example.label for verdict, example in zip(verdicts, examples, strict=True)])


@pytest.fixture(scope="module")
def wifi_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wifi")
    recordings = simulate_scenario("wifi", seed=2, emitters=MIN_POPULATION_SIZE + len(NEW_EMITTERS), runs=3)
    write_recordings((recording for recording in recordings if recording.path.parts[0] == "enrol"), directory)
    return load_dataset(directory / "enrol", keep_outliers=True)


@pytest.fixture(scope="module")
def base_path(wifi_dataset, tmp_path_factory):
    """A model of a population, which lacks NEW_EMITTERS."""
    path = tmp_path_factory.mktemp("base") / "base.fsei"
    population = select_emitters(wifi_dataset, set(wifi_dataset.emitter_ids) - set(NEW_EMITTERS))
    save_model(fit_model(population, Recipe(steps=300, device="cpu")), path)
    return path


@pytest.mark.parametrize("method", ["fusion", "hda-dml", "physical"])
def test_one_shot_enrollment_takes_the_base_and_trains_nothing(wifi_dataset, base_path, method, tmp_path):
    new_emitters = select_emitters(wifi_dataset, NEW_EMITTERS)
    stages = []
    recipe = Recipe(method, shots=1, pretrained=base_path)
    save_model(fit_model(new_emitters, recipe, lambda stage, *counts: stages.append(stage)), tmp_path / "site.fsei")
    model = load_model(tmp_path / "site.fsei")
    (signal_class,) = model.signal_classes
    (base,) = load_model(base_path).signal_classes
    assert not stages
    assert model.emitters == NEW_EMITTERS and len(signal_class.gallery.features) == len(NEW_EMITTERS)
    assert b"radio01" not in (tmp_path / "site.fsei").read_bytes()
    assert signal_class.analyzer.digest == base.analyzer.digest
    assert measure_accuracy(model, new_emitters.examples) >= 0.8
    if method == "physical":
        assert signal_class.encoder is None
        return
    assert signal_class.encoder.architecture == "preamble-mlp"
    np.testing.assert_equal(signal_class.encoder.weights, base.encoder.weights)
    expected = base.transfer_priors.with_features if method == "fusion" else base.transfer_priors.without_features
    assert vars(signal_class.backend.priors.embedding) == vars(expected)
    assert signal_class.backend.priors.is_scored[signal_class.backend.priors.carrier_index] == (method == "fusion")


def test_calibration_holds_for_emitters_that_the_encoder_never_saw(wifi_dataset, base_path):
    model = load_model(base_path)
    examples = select_emitters(wifi_dataset, NEW_EMITTERS).examples
    embeddings = model.embed(example.burst for example in examples).embeddings
    labels, recordings = np.transpose([(example.label, example.recording) for example in examples])
    is_genuine = (labels[:, None] == labels) & (recordings[:, None] != recordings)
    distances = np.sum((embeddings[:, None] - embeddings) ** 2, 2)
    priors = model.signal_classes[0].transfer_priors.without_features
    assert 1 / 3 < np.median(distances[is_genuine]) / priors.genuine_distance < 3
    assert np.median(distances[labels[:, None] != labels]) > priors.neutral_distance


def test_base_of_few_emitters_is_calibrated_on_the_new_ones(run_cli, get_model_path, dataset_directory, tmp_path):
    base_path = get_model_path("hda-dml")
    run_cli("train", dataset_directory / "strangers", "--pretrained", base_path, "-o", "site.fsei")
    model = load_model(tmp_path / "site.fsei")
    (signal_class,) = model.signal_classes
    assert model.emitters == ("fake-radio01", "fake-radio02", "fake-radio03")
    assert np.isfinite(signal_class.gallery.validation_distances).all()
    base_priors = load_model(base_path).signal_classes[0].backend.priors.embedding
    assert signal_class.backend.priors.embedding.genuine_distance != base_priors.genuine_distance
    assert model.summary["accuracy"] > 0.9


def test_emitters_of_another_class_are_trained_without_the_base(wifi_dataset, base_path, query_examples, caplog):
    examples = select_emitters(wifi_dataset, NEW_EMITTERS).examples + query_examples
    model = fit_model(Dataset(examples), Recipe("physical", pretrained=base_path))
    assert [item.name for item in model.signal_classes] == ["ofdm", "psk"]
    assert "radio01, radio02, radio03 differ in waveform or tuning" in caplog.text


def test_class_without_an_encoder_does_not_serve_an_encoder_method(
    wifi_dataset, base_path, model_path, query_examples, caplog
):
    save_model(
        Model("fusion", load_model(base_path).signal_classes + load_model(model_path).signal_classes), model_path
    )
    examples = select_emitters(wifi_dataset, NEW_EMITTERS).examples + query_examples
    model = fit_model(Dataset(examples), Recipe("hda-dml", shots=1, steps=5, pretrained=model_path))
    assert [item.encoder.architecture for item in model.signal_classes] == ["preamble-mlp", "cvcnn"]
    assert "radio01, radio02, radio03 differ" in caplog.text


def test_another_tuning_raises(wifi_dataset, base_path):
    examples = [
        replace(example, burst=Burst(example.burst.iq, example.burst.meta | {"center_frequency": 5.18e9}))
        for example in select_emitters(wifi_dataset, NEW_EMITTERS).examples
    ]
    with pytest.raises(FseiError, match=r"differ in waveform or tuning .*\(ofdm at 20,000,000 S/s around 2,4"):
        fit_model(Dataset(examples), Recipe(pretrained=base_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hda-dml"}, "has no encoder for method hda-dml"),
        ({"ignore_carrier": True}, "ignore_carrier is True, but .* was trained with False"),
        ({"span": (0, 1e-3)}, "was trained with None"),
        ({"method": "hda-dml", "preset": "paper"}, "pretrained cannot be combined with preset"),
        ({"encoder": "cvcnn"}, "pretrained cannot be combined with encoder"),
    ],
)
def test_option_that_the_base_cannot_serve_raises(get_model_path, query_examples, options, message):
    with pytest.raises(FseiError, match=message):
        fit_model(Dataset(query_examples), Recipe(pretrained=get_model_path("physical"), **options))


def test_base_can_be_replaced_by_the_result(get_model_path, dataset_directory, tmp_path):
    path = shutil.copy(get_model_path("physical"), tmp_path)
    save_model(train(dataset_directory / "strangers", pretrained=path), path)
    assert load_model(path).emitters[0] == "fake-radio01"


def test_base_that_contains_a_test_emitter_is_refused(get_model_path):
    require_unseen_emitters(get_model_path("physical"), ["radio04"])
    with pytest.raises(FseiError, match=r"contains 1 of the test emitters \(radio02\)"):
        require_unseen_emitters(get_model_path("physical"), ["radio04", "radio02"])


def test_cvcnn_grows_with_the_population(query_examples, get_model_path):
    analyzer = load_model(get_model_path("physical")).signal_classes[0].analyzer
    bursts = [analyzer.analyze_burst(example.burst) for example in query_examples]
    configs = [population_trainer.build_config(Recipe(), bursts, count, 1e6) for count in (32, 100, 5000)]
    assert [config.hyperparameters["channels"] for config in configs] == [24, 32, 64]


def create_gallery(rng):
    """Return 40 emitters, with two recordings of two bursts at each of four receivers, at the priors' spreads.

    Of the features, `compression` varies five times as much between receivers.
    """
    priors = OFDM_ANALYZER.create_priors()
    emitters, receivers, recordings, _ = np.indices((40, 4, 2, 2)).reshape(4, -1)
    feature_count = len(priors.feature_names)
    values = priors.between_stds * rng.standard_normal((40, feature_count))[emitters]
    values += priors.within_stds * rng.standard_normal((40, 4, 2, feature_count))[emitters, receivers, recordings]
    values[:, priors.carrier_index] += np.array([0, 2400, -2400, 0])[receivers]
    compression = priors.feature_names.index("compression")
    values[:, compression] += 5 * priors.within_stds[compression] * rng.standard_normal((40, 4))[emitters, receivers]
    return Gallery.from_bursts(
        [f"unit{index}" for index in emitters],
        recordings.tolist(),
        [{"receiver": f"rx{index}"} for index in receivers],
        [Conditions(30.0, 0.0, 0.0)] * len(values),
        FeatureBatch(values, np.zeros_like(values), np.zeros((len(values), 0), np.float32)),
    )


def test_population_gives_the_spreads_between_receivers():
    defaults = OFDM_ANALYZER.create_priors()
    priors = Population(OFDM_ANALYZER, create_gallery(np.random.default_rng(0))).fit_priors(uses_features=True)
    compression = priors.feature_names.index("compression")
    assert priors.within_stds[compression] == pytest.approx(defaults.within_stds[compression], rel=0.3)
    assert priors.receiver_stds[compression] == pytest.approx(5 * defaults.within_stds[compression], rel=0.3)
    assert priors.other_receiver_offsets[0] == pytest.approx((0.6, 1.15), rel=0.15)
    assert priors.feature_weights[priors.carrier_index] == 1
    assert priors.feature_weights[priors.feature_names.index("leakage_level")] > defaults.feature_weights[compression]


def test_only_an_informative_embedding_earns_weight():
    rng = np.random.default_rng(1)
    gallery = create_gallery(rng)
    blurred = replace(gallery.features, standard_errors=gallery.features.standard_errors + 1e4)
    population = Population(OFDM_ANALYZER, replace(gallery, features=blurred))
    noise = rng.standard_normal((len(gallery.features), 8), np.float32)
    informative = noise + 3 * rng.standard_normal((40, 8))[gallery.emitter_indices]
    folds = np.arange(40) % 3
    useless_priors, useless_gain = fit_transfer_priors(population, UnseenEmbeddings(noise, folds))
    useful_priors, useful_gain = fit_transfer_priors(population, UnseenEmbeddings(informative, folds))
    assert useless_gain < 0.01 and useful_gain > 0.5
    assert useless_priors.with_features.weight < 1 < useful_priors.with_features.weight
