"""Files that releases wrote from simulated signals. They represent users' files and are never regenerated."""

from pathlib import Path

import numpy as np
import pytest

from fsei_core import load_model, open_recording, save_model
from fsei_training.data.dataset import load_dataset

STORED_DIRECTORY = Path(__file__).parent / "stored"


def load_keyed_bursts(modulation):
    """Return one burst of each of the three enrolled emitters, then one of an emitter that is not enrolled."""
    with np.load(STORED_DIRECTORY / "format-1-keyed-bursts.npz") as archive:
        return [(archive[f"{modulation}{number}"] / np.float32(100)).view(np.complex64) for number in (1, 2, 3, 4)]


def load_stored_model(name):
    return load_model(STORED_DIRECTORY / f"format-1-{name}.fsei", precision="float32")


@pytest.mark.parametrize("modulation", ["ook", "fsk"])
def test_keyed_models_name_their_emitters_and_reject_another(modulation):
    verdicts = load_stored_model(modulation).identify(load_keyed_bursts(modulation))
    assert [verdict.emitter_id for verdict in verdicts] == [*(f"{modulation}{n}" for n in (1, 2, 3)), "unknown"]
    assert [verdict.confidence for verdict in verdicts] == pytest.approx([1, 1, 1, 0], abs=0.03)


def test_the_paper_preset_model_names_its_emitters():
    verdicts = load_stored_model("paper").identify(load_keyed_bursts("fsk")[:3])
    assert [verdict.emitter_id for verdict in verdicts] == ["fsk1", "fsk2", "fsk3"]


@pytest.mark.parametrize("name", ["ook", "fsk", "paper", "fusion", "icvmd-sat"])
def test_saving_a_released_model_changes_no_verdict(name, tmp_path):
    bursts = [*load_keyed_bursts("ook"), *load_keyed_bursts("fsk")]
    bursts += list(np.load(STORED_DIRECTORY / "format-1-bursts.npz")["iq"])
    model = load_stored_model(name)
    save_model(model, tmp_path / "saved.fsei")
    saved = load_model(tmp_path / "saved.fsei", precision="float32")
    assert saved.identify(bursts) == model.identify(bursts)
    assert saved.summary == model.summary


@pytest.mark.parametrize(("sink", "augmented_count"), [("burst", 0), ("rotation", 12), ("cutmix", 3)])
def test_a_set_of_each_sink_opens_with_all_its_fields(sink, augmented_count):
    directory = STORED_DIRECTORY / f"format-1-{sink}-sink"
    dataset = load_dataset(directory)
    assert [example.label for example in dataset.examples] == ["fsk1", "fsk2"] * 2
    assert len({example.recording for example in dataset.examples}) == 2
    assert len(dataset.augmented) == augmented_count
    for index, example in enumerate(dataset.examples):
        assert len(example.burst.iq) == 1024
        assert example.burst.sample_rate == 250e3
        assert example.burst.center_frequency == 433.92e6
        assert example.burst.meta["rx_time"] == (1_700_000_000 + index, 0.25)
    received_ids = {example.sources[0] for example in dataset.examples}
    for example in dataset.augmented:
        assert set(example.sources) <= received_ids
        assert sum(example.label_weights.values()) == pytest.approx(1)
    assert len(open_recording(directory / "bursts-00001").annotations) == 4 + augmented_count


def test_a_learned_model_of_format_2_keeps_its_names_ids_and_cluster():
    """Its bursts are one each of two learned sensors, of which one has changed its ID, and of an unknown one."""
    model = load_model(STORED_DIRECTORY / "format-2-learned.fsei")
    bursts = list((np.load(STORED_DIRECTORY / "format-2-bursts.npz")["iq"] / np.float32(128)).view(np.complex64))
    assert {record.emitter_id: record.claimed_ids for record in model.id_records} == {
        "kitchen": ("wh2/1", "wh2/77"),
        "wh2/2": ("wh2/2",),
    }
    verdicts = model.create_tracker().identify(bursts)
    assert [verdict.cluster_id or verdict.emitter_id for verdict in verdicts] == ["kitchen", "wh2/2", "unknown-3"]
    model.rename("unknown-3", "shed")
    assert model.identify(bursts[2:])[0].emitter_id == "shed"
