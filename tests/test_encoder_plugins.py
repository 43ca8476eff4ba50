"""A user's network: registration, the entry point, training, and the model file."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

from fsei_core import FseiError, load_model, register_encoder, save_model
from fsei_core.encoders import registry
from fsei_training.data.dataset import Dataset
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe

PLUGIN_SOURCE = """
from torch import nn

class Network(nn.Sequential):
    def __init__(self, channel_count, length):
        super().__init__(nn.Conv1d(channel_count, 16, 8, 4), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
"""


class TaperedNetwork(nn.Module):
    """Has dropout, and a tensor outside its state dict."""

    def __init__(self, channel_count, length):
        super().__init__()
        self.taper = torch.hann_window(length)
        self.layers = nn.Sequential(nn.Conv1d(channel_count, 16, 8, 4), nn.ReLU(), nn.Dropout(0.1))

    def forward(self, windows):
        return self.layers(windows * self.taper).mean(2)


class UnpooledNetwork(nn.Conv1d):
    def __init__(self, channel_count, length):
        super().__init__(channel_count, 4, 1)


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "ENCODER_CLASSES", dict(registry.ENCODER_CLASSES))


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    """A directory on sys.path with an installed distribution, which has one working and one broken entry point."""
    directory = tmp_path / "site-packages"
    metadata_directory = directory / "lab_encoders-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-encoders\nVersion: 1.0\n")
    entries = "[fsei.encoders]\nlab = lab_network:Network\nbroken = lab_broken:Network\n"
    (metadata_directory / "entry_points.txt").write_text(entries)
    (directory / "lab_network.py").write_text(PLUGIN_SOURCE)
    (directory / "lab_broken.py").write_text("raise ImportError('a dependency is missing')")
    monkeypatch.syspath_prepend(directory)
    yield directory
    sys.modules.pop("lab_network", None)


def test_entry_point_is_loaded_by_name_and_a_missing_one_is_reported(run_cli, plugin_directory, dataset_directory):
    registry.get_encoder_class("cvcnn")
    assert "lab_network" not in sys.modules
    output = run_cli("train", dataset_directory / "enrol", "--encoder", "lab", "--steps", 20, "-o", "lab.fsei").out
    assert "with a lab encoder" in output
    assert b"lab_network" not in (plugin_directory.parent / "lab.fsei").read_bytes()
    del registry.ENCODER_CLASSES["lab"]
    assert "radio01" in run_cli("identify", "lab.fsei", dataset_directory / "test" / "radio01").out

    del registry.ENCODER_CLASSES["lab"]
    sys.path.remove(str(plugin_directory))
    error = run_cli("identify", "lab.fsei", dataset_directory / "test", fails=True).error
    assert "the encoder 'lab' is not one of cvcnn" in error and "fsei.encoders" in error


def test_broken_entry_point_raises(plugin_directory):
    with pytest.raises(FseiError, match="'broken' from lab_broken:Network: a dependency is missing"):
        registry.get_encoder_class("broken")


def test_registered_module_trains_reproducibly_and_survives_the_file(query_examples, tmp_path):
    register_encoder("tapered", TaperedNetwork)
    register_encoder("tapered", TaperedNetwork)
    recipe = Recipe("hda-dml", encoder="tapered", steps=20, validate=False, device="cpu")
    first, second = (fit_model(Dataset(query_examples), recipe) for _ in range(2))
    save_model(second, tmp_path / "tapered.fsei")
    bursts = [example.burst for example in query_examples]
    actual = load_model(tmp_path / "tapered.fsei", device="cpu").embed(bursts).embeddings
    np.testing.assert_array_equal(actual, first.embed(bursts).embeddings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "unpooled"}, r"UnpooledNetwork maps shape \(2, 2, 256\) to \(2, 4, 256\)"),
        ({"encoder": "linear"}, r"Linear\(2, 256\) failed"),
        ({"encoder": "tcn-sam"}, "has a trainer of its own"),
        ({"encoder": "os:system"}, "an encoder's name must be"),
        ({"encoder": "unpooled", "method": "physical"}, "encoder requires method fusion or hda-dml"),
    ],
)
def test_unusable_encoder_raises(query_examples, options, message):
    register_encoder("unpooled", UnpooledNetwork)
    register_encoder("linear", nn.Linear)
    with pytest.raises(FseiError, match=message):
        fit_model(Dataset(query_examples[::4]), Recipe(**options))


def test_registering_an_instance_raises():
    with pytest.raises(FseiError, match="cls must be a subclass of torch.nn.Module"):
        register_encoder("instance", nn.Identity())
