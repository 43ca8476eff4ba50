"""`Model.embed` and `fsei embed`."""

from pathlib import Path

import numpy as np
import pytest

from fsei_core import FseiError, load_model
from fsei_core.model.model import Model
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings


def test_command_writes_the_enrolled_rows_without_pickles(run_cli, get_model_path, dataset_directory, tmp_path):
    model_path = get_model_path("hda-dml")
    run_cli("embed", model_path, dataset_directory / "enrol", "-o", "bursts.npz")
    arrays = dict(np.load(tmp_path / "bursts.npz", allow_pickle=False))
    (signal_class,) = load_model(model_path).signal_classes
    gallery = signal_class.gallery
    assert arrays["label"].tolist() == [gallery.emitter_ids[index] for index in gallery.emitter_indices]
    assert arrays["label"].tolist() == [Path(file).parent.name for file in arrays["file"]]
    assert (arrays["feature_names"][0], arrays["feature_units"][0]) == ("carrier_offset", "Hz")
    np.testing.assert_allclose(arrays["features"][:, 0], gallery.features.values[:, 0], atol=5)
    assert (arrays["standard_errors"][:, 0] > 0).all() and arrays["fits_signal_class"].all()
    assert set(arrays["signal_class"]) == {"psk"}
    assert arrays["start_sample"][1] > arrays["start_sample"][0] + arrays["sample_count"][0]
    distances = np.linalg.norm(arrays["embeddings"][:, None] - gallery.features.embeddings, axis=2)
    assert (gallery.emitter_indices[distances.argmin(1)] == gallery.emitter_indices).all()


def test_unlabeled_recording_takes_the_name_of_its_subdirectory(run_cli, model_path, dataset_directory, tmp_path):
    (tmp_path / "captures" / "porch").mkdir(parents=True)
    path = tmp_path / "captures" / "porch" / "g001_433.92M_1000k.cf32"
    recording = next(simulate_scenario("radios"))
    recording.iq.astype(np.complex64).tofile(path)
    for argument, expected in (("captures", "porch"), (path, "")):
        run_cli("embed", model_path, argument, "-o", "bursts.npz")
        with np.load(tmp_path / "bursts.npz") as arrays:
            assert arrays["label"].tolist() == [expected] * 2
            assert arrays["embeddings"].shape == (2, 0)


def test_signal_classes_share_one_table(get_model_path, query_examples, tmp_path):
    write_recordings(simulate_scenario("ook", seed=4, emitters=2, runs=1), tmp_path)
    model = load_model(get_model_path("hda-dml"))
    signal_classes = (*model.signal_classes, *train(tmp_path / "enrol", "physical").signal_classes)
    ook_burst = load_dataset(tmp_path / "test").examples[0].burst
    result = Model("fusion", signal_classes).embed([ook_burst, query_examples[0].burst], include_inputs=True)
    assert result.signal_class.tolist() == ["ook", "psk"] and result.signal_class_index.tolist() == [1, 0]
    assert np.isnan(result.embeddings[0]).all() and result.inputs[0] is None
    np.testing.assert_allclose(result.embeddings[1], model.embed(query_examples[0].burst).embeddings[0], atol=1e-4)
    for row, signal_class in enumerate(reversed(signal_classes)):
        is_own = np.isin(result.feature_names, signal_class.backend.priors.feature_names)
        assert np.isnan(result.features[row, ~is_own]).all() and np.isfinite(result.features[row, is_own]).sum() > 4
    np.testing.assert_array_equal(np.isnan(result.features), np.isnan(result.standard_errors))


def test_vectors_and_no_bursts(model_path, query_examples):
    model = load_model(model_path)
    result = model.embed([query_examples[0].burst.iq], sample_rate=1e6)
    assert (result.file[0], result.label[0], result.start_sample[0]) == ("", "", -1)
    assert model.embed([]).features.shape == (0, len(result.feature_names))
    with pytest.raises(FseiError, match="no signal class"):
        Model("physical", ()).embed([])


def test_output_that_would_overwrite_an_input_is_refused(run_cli, model_path, query_examples, tmp_path):
    np.savez(tmp_path / "input.npz", iq=[query_examples[0].burst.iq], sample_rate=1e6)
    assert "one of the inputs" in run_cli("embed", model_path, "input.npz", "-o", "input.npz", fails=True).error
    assert "must end in .npz" in run_cli("embed", model_path, "input.npz", "-o", model_path, fails=True).error
