"""One model for transmitters of several kinds, rates and tunings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fsei_core import FseiError, load_model, save_model
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.hammerstein import simulate_hammerstein
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings
from signals import make_tone

SIGNAL_CLASSES = {"radios": "psk", "ook": "ook", "fsk": "fsk", "wifi": "ofdm", "lora": "chirp"}


@pytest.fixture(scope="module")
def mixed_directory(tmp_path_factory):
    """enrol/ and test/, with two emitters of each scenario, such as ook-radio01. Directories give the labels."""
    directory = tmp_path_factory.mktemp("mixed")
    for scenario in SIGNAL_CLASSES:
        write_recordings(simulate_scenario(scenario, seed=4, emitters=2, runs=3), directory / "source" / scenario)
        for source in directory.glob(f"source/{scenario}/*/*"):
            shutil.copytree(source, directory / source.parent.name / f"{scenario}-{source.name}")
    return directory


@pytest.fixture(scope="module")
def mixed_model_path(mixed_directory):
    save_model(train(mixed_directory / "enrol", "physical"), mixed_directory / "mixed.fsei")
    return mixed_directory / "mixed.fsei"


def identify_files(run_cli, model_path, *paths):
    return [json.loads(line) for line in run_cli("identify", model_path, *paths, "--json").out.splitlines()]


def test_training_sorts_the_emitters_by_kind(run_cli, mixed_model_path):
    classes = {entry["name"]: entry["emitters"] for entry in load_model(mixed_model_path).summary["signal_classes"]}
    assert classes == {name: (f"{kind}-radio01", f"{kind}-radio02") for kind, name in SIGNAL_CLASSES.items()}
    assert "Signal class ofdm: 2 emitters at 20,000,000 S/s" in run_cli("inspect", mixed_model_path).out


def test_each_transmission_is_one_burst_of_its_own_class(run_cli, mixed_model_path, mixed_directory):
    records = identify_files(run_cli, mixed_model_path, mixed_directory / "test")
    labels = [Path(record["file"]).parent.name for record in records]
    assert labels == [path.name for path in sorted(mixed_directory.glob("test/*")) for _ in range(6)]
    assert [record["signal_class"] for record in records] == [SIGNAL_CLASSES[label.split("-")[0]] for label in labels]
    assert np.mean([record["best_match"] == label for record, label in zip(records, labels, strict=True)]) > 0.95


@pytest.mark.parametrize("scenario", ["ook", "wifi"])
def test_enroll_adds_a_signal_class_and_forget_removes_it(run_cli, model_path, mixed_directory, scenario):
    first, second = (f"{scenario}-radio01", f"{scenario}-radio02")
    result = run_cli("enroll", model_path, first, mixed_directory / "enrol" / first)
    assert f"added the signal class {SIGNAL_CLASSES[scenario]}" in result.err
    assert "added" not in run_cli("enroll", model_path, second, mixed_directory / "enrol" / second).err
    records = identify_files(run_cli, model_path, mixed_directory / "test" / second)
    assert [record["best_match"] for record in records] == [second] * 6
    assert "--force" in run_cli("enroll", model_path, "radio01", mixed_directory / "test" / first, fails=True).error
    for name in (first, second):
        run_cli("forget", model_path, name)
    assert [signal_class.name for signal_class in load_model(model_path).signal_classes] == ["psk"]


def test_python_enrollment_of_another_kind_names_the_remedy(model_path, mixed_directory):
    bursts = [example.burst.iq for example in load_dataset(mixed_directory / "source/fsk/enrol").examples]
    with pytest.raises(FseiError, match="`fsei enroll` adds a signal class"):
        load_model(model_path).enroll("new", bursts)


def test_tunings_that_cover_each_other_share_a_class_and_others_do_not(dataset_directory, query_examples, tmp_path):
    for name, shift, tuning in (("radio01", 0, "433.92M"), ("radio02", -0.1, "434.02M"), ("radio03", 0, "868.3M")):
        (tmp_path / name).mkdir()
        for path in (dataset_directory / "enrol" / name).glob("*-data"):
            iq = np.fromfile(path, np.complex64)
            (iq * make_tone(len(iq), shift)).tofile(tmp_path / name / f"{path.stem}_{tuning}_1000k.cf32")
    model = train(tmp_path, "physical")
    assert [c.gallery.emitter_ids for c in model.signal_classes] == [("radio01", "radio02"), ("radio03",)]
    assert model.identify([query_examples[8].burst])[0].emitter_id == "radio02"
    assert model.identify([query_examples[16].burst.iq], center_frequency=868.3e6)[0].emitter_id == "radio03"


def test_fusion_trains_no_encoder_where_the_features_suffice(dataset_directory):
    assert not train(dataset_directory / "enrol").has_encoder
    assert train(dataset_directory / "enrol", steps=2, device="cpu").has_encoder


@pytest.mark.parametrize(("seed", "snr_db"), [(0, 20), (1, 16), (2, 10), (3, 16)])
def test_emitters_that_each_send_many_modulations_share_one_class(tmp_path, seed, snr_db):
    write_recordings(simulate_hammerstein(seed, 45, snr_db), tmp_path)
    model = train(tmp_path / f"{snr_db}dB/enrol", "physical", validate=False)
    assert [len(signal_class.gallery.emitter_ids) for signal_class in model.signal_classes] == [7]
