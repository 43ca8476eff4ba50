"""Changing a model's emitters without training, and without corrupting or losing any."""

import numpy as np
import pytest

from fsei_core import Burst, FseiError, load_model
from fsei_core.tracking.live_model import LiveModel
from fsei_training.data.dataset import load_dataset
from signals import make_tone


@pytest.fixture(scope="module")
def new_bursts(dataset_directory):
    """Eight bursts of each of three radios that are not enrolled."""
    bursts = [example.burst for example in load_dataset(dataset_directory / "strangers").examples]
    return [bursts[:8], bursts[8:16], bursts[16:]]


def get_ids(model, bursts):
    return [verdict.emitter_id for verdict in model.identify(bursts)]


def classify_live(live_model, bursts):
    verdicts = live_model.classify_batch(list(live_model.prepare_stream(bursts)))
    live_model.autosave_changes()
    return verdicts


@pytest.mark.parametrize("method", ["physical", "fusion"])
def test_enroll_and_forget_update_the_verdicts_and_the_summary(get_model_path, new_bursts, query_examples, method):
    model = load_model(get_model_path(method))
    assert model.enroll("new", new_bursts[0][:4]) == 4
    assert get_ids(model, new_bursts[0][4:]) == ["new"] * 4
    assert np.mean(np.equal(get_ids(model, [e.burst for e in query_examples]), [e.label for e in query_examples])) > 0.9
    assert model.summary["bursts"] == model.summary["held_out"] == 28
    model.forget("new")
    assert set(get_ids(model, new_bursts[0])) == {"unknown"}
    assert model.summary["bursts"] == 24


def test_enrolling_again_keeps_both_the_old_and_the_drifted_state(model_path, query_examples):
    model = load_model(model_path)
    bursts = [example.burst.iq for example in query_examples[:8]]
    drifted_bursts = [iq * make_tone(len(iq), 0.02) for iq in bursts]
    model.enroll("radio01", drifted_bursts[:4])
    assert len(model.signal_classes[0].backend.templates.weights) == 4
    assert set(get_ids(model, [*drifted_bursts[4:], *bursts])) == {"radio01"}


@pytest.mark.parametrize("name", ["radio01", "new"])
def test_another_emitters_bursts_are_refused_unless_forced(run_cli, model_path, dataset_directory, name):
    content = model_path.read_bytes()
    arguments = ("enroll", model_path, name, dataset_directory / "test/radio02")
    assert "identified as 'radio02'" in run_cli(*arguments, fails=True).error
    assert model_path.read_bytes() == content
    assert "Enrolled 8 bursts" in run_cli(*arguments, "--force").out


def test_rename(run_cli, model_path, query_examples):
    run_cli("rename", model_path, "radio01", "shed")
    model = load_model(model_path)
    assert get_ids(model, [query_examples[0].burst]) == ["shed"]
    assert model.summary["signal_classes"][0]["emitters"] == ("shed", "radio02", "radio03")
    assert "enrolled already" in run_cli("rename", model_path, "shed", "radio02", fails=True).error
    assert "not enrolled" in run_cli("rename", model_path, "radio01", "x", fails=True).error


def test_training_again_keeps_a_model_that_has_later_enrollments(run_cli, model_path, dataset_directory):
    arguments = ("train", dataset_directory / "enrol", "-o", model_path, "--method", "physical")
    run_cli(*arguments)
    assert list(model_path.parent.glob("*.fsei")) == [model_path]
    for number in (1, 2):
        run_cli("enroll", model_path, f"new{number}", dataset_directory / "strangers/fake-radio01")
        assert f"(new{number}), so it is kept as" in run_cli(*arguments).err
    for number in (1, 2):
        assert f"new{number}" in load_model(model_path.with_name(f"site.{number}.fsei")).emitters


def test_a_live_enrollment_takes_one_newcomer_from_mixed_traffic(model_path, new_bursts, query_examples):
    live_model = LiveModel(model_path)
    live_model.enroll_next("new", 4)
    known_bursts = [example.burst for example in query_examples[::4]]
    traffic = [burst for pair in zip(known_bursts, new_bursts[0], strict=False) for burst in pair]
    classify_live(live_model, [new_bursts[1][0], *traffic[:3], new_bursts[2][0], *traffic[3:]])
    assert live_model.model.summary["bursts"] == 28
    assert get_ids(live_model.model, [bursts[-1] for bursts in new_bursts]) == ["new", "unknown", "unknown"]
    assert "new" not in load_model(model_path).emitters


@pytest.mark.parametrize(("burst_count", "is_saved"), [(5, True), (3, True), (1, False)])
def test_a_stop_saves_an_enrollment_or_reports_it(model_path, new_bursts, caplog, burst_count, is_saved):
    live_model = LiveModel(model_path)
    live_model.enroll_next("new", 5)
    classify_live(live_model, new_bursts[0][:burst_count])
    live_model.save_on_stop()
    assert ("new" in load_model(model_path).emitters) == is_saved
    assert (f"stopped with {burst_count} of the 5 bursts" in caplog.text) == (burst_count < 5)


def test_a_live_save_keeps_what_others_changed(run_cli, model_path, new_bursts):
    live_model = LiveModel(model_path)
    live_model.enroll_next("new", 4)
    classify_live(live_model, new_bursts[0])
    run_cli("rename", model_path, "radio01", "shed")
    live_model.save()
    assert load_model(model_path).emitters == ("shed", "radio02", "radio03", "new")


@pytest.mark.parametrize("name", ["unknown", "Unknown", "", " ", "a\nb", "x" * 201])
def test_invalid_names_cannot_be_enrolled(model_path, new_bursts, name):
    with pytest.raises(FseiError, match="name"):
        load_model(model_path).enroll(name, new_bursts[0][:1])


def test_composed_and_decomposed_accents_are_one_name(model_path, new_bursts):
    model = load_model(model_path)
    model.enroll("caf\u00e9", new_bursts[0][:1])
    assert model.identify([Burst(new_bursts[0][0].iq, {"claimed_id": "cafe\u0301"})])[0].verified
