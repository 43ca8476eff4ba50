"""`fsei export`: every architecture must give the same embeddings in ONNX Runtime."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from torch import nn

from fsei_core import load_model, register_encoder, save_model
from fsei_core.encoders import registry
from fsei_core.model.model import Model
from fsei_training.data.dataset import load_dataset
from fsei_training.encoders import cross_validation
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings

MAX_DIFFERENCE = 1e-3


class UserNetwork(nn.Module):
    def __init__(self, channel_count, length):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(channel_count, 16, 5, 2), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout())

    def forward(self, windows):
        return self.layers(windows).mean(2)


class PeriodicUserNetwork(UserNetwork):
    accepts_periodic_input = True


@pytest.fixture(scope="module")
def datasets(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wifi")
    write_recordings(simulate_scenario("wifi", seed=3, emitters=3, runs=2), directory)
    return {"radios": load_dataset(dataset_directory / "enrol"), "wifi": load_dataset(directory / "enrol")}


def create_session(path):
    """ONNX Runtime has no build for the newest Python at first. ONNX's own, slower evaluator then stands in."""
    try:
        from onnxruntime import InferenceSession
    except ModuleNotFoundError:
        return ReferenceEvaluator(str(path))
    return InferenceSession(path)


@pytest.mark.parametrize(
    ("scenario", "options", "architecture", "transform"),
    [
        ("radios", {}, "cvcnn", "iq"),
        ("radios", {"preset": "paper"}, "cvcnn", "iq"),
        ("wifi", {}, "cvcnn", "periodic"),
        ("wifi", {}, "preamble-mlp", "preamble"),
        ("radios", {"method": "icvmd-sat"}, "tcn-sam", "icvmd"),
        ("radios", {"method": "icvmd-sat", "hard_decisions": True}, "tcn-sam", "icvmd"),
        ("wifi", {"method": "icvmd-sat"}, "tcn-sam", "icvmd_periodic"),
        ("wifi", {"encoder": "user"}, "user", "iq"),
        ("wifi", {"encoder": "periodic-user"}, "periodic-user", "periodic"),
    ],
)
def test_exported_encoder_agrees(run_cli, datasets, monkeypatch, tmp_path, scenario, options, architecture, transform):
    monkeypatch.setattr(registry, "ENCODER_CLASSES", dict(registry.ENCODER_CLASSES))
    register_encoder("user", UserNetwork)
    register_encoder("periodic-user", PeriodicUserNetwork)
    if architecture == "preamble-mlp":
        monkeypatch.setattr(cross_validation, "is_population", lambda dataset: True)
    recipe = replace(Recipe("hda-dml", shots=3, steps=20, validate=False, device="cpu"), **options)
    save_model(fit_model(datasets[scenario], recipe), tmp_path / "site.fsei")
    run_cli("export", "site.fsei", "-o", "site.onnx")

    model = load_model(tmp_path / "site.fsei", device="cpu", precision="float32")
    expected = model.embed([example.burst for example in datasets[scenario].examples[::3]], include_inputs=True)
    session = create_session(tmp_path / "site.onnx")
    actual = [session.run(["embeddings"], {"windows": windows})[0].mean(0) for windows in expected.inputs]
    difference = np.abs(actual - expected.embeddings).max()
    print(f"{architecture}, {transform}, {options}: maximum difference {difference:.1e}")
    assert difference < MAX_DIFFERENCE < expected.embeddings.std(0).max() / 10
    (batch_embeddings,) = session.run(None, {"windows": np.concatenate(expected.inputs[:3])})
    np.testing.assert_allclose(batch_embeddings[: len(expected.inputs[0])].mean(0), actual[0], atol=MAX_DIFFERENCE)

    onnx_model = onnx.load(tmp_path / "site.onnx")
    onnx.checker.check_model(onnx_model)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx_model.metadata_props}
    assert (metadata["architecture"], metadata["transform"]["name"]) == (architecture, transform)
    assert metadata["front_end"]["sample_rate"] == model.sample_rate
    assert (metadata["icvmd"] is not None) == (architecture == "tcn-sam")


def test_model_without_an_encoder_is_refused(run_cli, model_path):
    assert "has no encoder" in run_cli("export", model_path, "-o", "site.onnx", fails=True).error


def test_one_of_several_encoders_must_be_selected(run_cli, get_model_path, tmp_path):
    (signal_class,) = load_model(get_model_path("hda-dml")).signal_classes
    save_model(Model("hda-dml", (signal_class, signal_class)), tmp_path / "two.fsei")
    for arguments in ((), ("--signal-class", 2)):
        assert "0 (psk), 1 (psk)" in run_cli("export", "two.fsei", "-o", "two.onnx", *arguments, fails=True).error
    run_cli("export", "two.fsei", "-o", "two.onnx", "--signal-class", 1)
    assert (tmp_path / "two.onnx").is_file()
