import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import resample_poly

from fsei_core import Burst, FseiError, load_model
from fsei_core.io.dataset_writer import CutMixDatasetWriter, RotationDatasetWriter
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.evaluation.trial import Trial, split_dataset
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings
from signals import make_noise, make_tone, read_capture

# The size of the enrollment set in `dataset_directory`.
EMITTER_COUNT = 3
RECORDING_COUNT = 12
BURST_COUNT = 24


@pytest.fixture
def enrollment_directory(dataset_directory, tmp_path):
    """A copy of the enrollment recordings, which the test may modify."""
    return shutil.copytree(dataset_directory / "enrol", tmp_path / "enrol")


def compute_accuracy(model, examples):
    return np.mean([model.identify([example.burst])[0].emitter_id == example.label for example in examples])


def identify_examples(model, examples):
    return model.identify(example.burst for example in examples)


def get_best_matches(model, examples):
    return [result.best_match for result in identify_examples(model, examples)]


def get_warning_text(model):
    return " ".join(model.summary["cautions"])


def keep_first_recording(emitter_directory):
    for path in list(emitter_directory.iterdir()):
        if path.stem != "run01":
            path.unlink()


def test_seed_determines_encoder(dataset_directory):
    def train_whitening_matrix(seed):
        model = train(dataset_directory / "enrol", "hda-dml", seed=seed, steps=5, device="cpu", validate=False)
        return model.signal_classes[0].encoder.whitening_matrix

    reference = train_whitening_matrix(seed=1)
    assert np.array_equal(train_whitening_matrix(seed=1), reference)
    assert not np.array_equal(train_whitening_matrix(seed=2), reference)


def test_paper_preset_uses_classifier_head_until_an_emitter_is_removed(get_model_path, query_examples):
    model = load_model(get_model_path("hda-dml", preset="paper", steps=30, validate=False))
    (signal_class,) = model.signal_classes
    assert signal_class.encoder.use_leading_samples
    assert signal_class.encoder.class_labels == model.emitters
    head_matches = get_best_matches(model, query_examples)

    # Giving each emitter another's bursts changes the gallery's decisions, but not the head's.
    gallery = signal_class.gallery
    permuted = signal_class.replace_gallery(
        replace(gallery, emitter_indices=(gallery.emitter_indices + 1) % EMITTER_COUNT)
    )
    headless_model = replace(model, signal_classes=(permuted,))
    model.signal_classes = (replace(permuted, encoder=signal_class.encoder),)
    assert get_best_matches(model, query_examples) == head_matches
    assert get_best_matches(headless_model, query_examples) != head_matches

    model.forget("radio01")
    headless_model.forget("radio01")
    gallery_matches = get_best_matches(headless_model, query_examples)
    assert get_best_matches(model, query_examples) == gallery_matches
    assert set(gallery_matches) <= {"radio02", "radio03"}


def test_summary_of_clean_data_has_no_warnings(model_path):
    summary = load_model(model_path).summary
    assert summary["bursts"] == BURST_COUNT
    assert summary["held_out"] == BURST_COUNT
    assert summary["accuracy"] == 1
    assert summary["cautions"] == ()


def test_one_shot_model_identifies_but_has_no_accuracy_estimate(dataset_directory, query_examples):
    model = train(dataset_directory / "enrol", "physical", shots=1)
    assert "too little data" in get_warning_text(model)
    assert model.summary["accuracy"] is None
    assert compute_accuracy(model, query_examples) > 0.9


def test_one_recording_per_emitter_warns_of_optimistic_accuracy(enrollment_directory):
    for emitter_directory in enrollment_directory.iterdir():
        keep_first_recording(emitter_directory)
    assert "optimistic" in get_warning_text(train(enrollment_directory, "physical"))


@pytest.mark.parametrize("method", ["physical", "fusion"])
def test_single_emitter_model_rejects_other_emitters(enrollment_directory, query_examples, method):
    for emitter_id in ("radio02", "radio03"):
        shutil.rmtree(enrollment_directory / emitter_id)
    model = train(enrollment_directory, method, steps=30)
    is_known = np.array([result.known for result in identify_examples(model, query_examples)])
    is_genuine = np.array([example.label == "radio01" for example in query_examples])
    assert "one emitter" in get_warning_text(model)
    assert is_known[is_genuine].mean() > 0.7
    assert not is_known[~is_genuine].any()


def test_training_tolerates_class_imbalance(enrollment_directory, query_examples):
    keep_first_recording(enrollment_directory / "radio01")
    assert compute_accuracy(train(enrollment_directory, "physical"), query_examples) > 0.9


def test_one_radio_under_two_labels_is_reported_as_confusion_pair(tmp_path):
    write_recordings(simulate_scenario("radios", emitters=1, runs=20, bursts=1), tmp_path)
    (tmp_path / "test").rename(tmp_path / "same_radio")
    model = train(tmp_path, "physical")
    assert "cannot be told apart" in get_warning_text(model)
    assert model.summary["confused"][0][:2] == ("enrol", "same_radio")


def test_clipping_is_reported(enrollment_directory):
    for data_path in enrollment_directory.glob("radio01/*-data"):
        components = np.fromfile(data_path, np.float32)
        limit = 0.6 * components.max()
        components.clip(-limit, limit).tofile(data_path)
    assert "8 of 24 bursts clip" in get_warning_text(train(enrollment_directory, "physical"))


def test_interference_is_not_enrolled(enrollment_directory):
    iq = read_capture(enrollment_directory / "radio01")
    iq[2000:2400] += 5 * iq.std() * make_tone(400, 0.3)
    iq.tofile(enrollment_directory / "radio01/run01.sigmf-data")
    summary = train(enrollment_directory, "physical").summary
    assert summary["bursts"] == BURST_COUNT
    assert summary["strays"] == 1


def test_training_accepts_mixed_sample_rates(enrollment_directory, query_examples):
    for metadata_path in enrollment_directory.glob("radio02/*-meta"):
        data_path = metadata_path.with_suffix(".sigmf-data")
        upsampled_iq = resample_poly(np.fromfile(data_path, np.complex64), 2, 1).astype(np.complex64)
        upsampled_iq.tofile(metadata_path.with_name(f"{metadata_path.stem}_433.92M_2000k.cf32"))
        metadata_path.unlink()
        data_path.unlink()
    assert compute_accuracy(train(enrollment_directory, "physical"), query_examples) > 0.9


def test_duplicate_recording_is_used_once_and_rejected_under_another_label(enrollment_directory):
    iq = read_capture(enrollment_directory / "radio01")
    iq.tofile(enrollment_directory / "radio01/copy_1000k.cf32")
    assert len(load_dataset(enrollment_directory).examples) == BURST_COUNT
    iq.tofile(enrollment_directory / "radio02/copy_1000k.cf32")
    with pytest.raises(FseiError, match="same samples.*another emitter"):
        load_dataset(enrollment_directory)


def test_error_names_emitter_without_bursts(enrollment_directory):
    (enrollment_directory / "inactive").mkdir()
    with pytest.raises(FseiError, match="inactive holds no recordings"):
        load_dataset(enrollment_directory)
    make_noise(50_000).tofile(enrollment_directory / "inactive/noise_1000k.cf32")
    with pytest.raises(FseiError, match="no burst was found for inactive"):
        load_dataset(enrollment_directory)


def test_training_accepts_annotated_sigmf_and_presegmented_arrays(dataset_directory, query_examples, tmp_path):
    examples = load_dataset(dataset_directory / "enrol").examples
    iq = np.array([example.burst.iq[:2016] for example in examples])
    labels = [example.label for example in examples]
    recordings = [example.recording for example in examples]
    np.savez(tmp_path / "set.npz", iq=iq, label=labels, recording=recordings, sample_rate=1e6)
    np.save(tmp_path / "X.npy", np.stack((iq.real, iq.imag), axis=1))
    np.save(tmp_path / "Y.npy", labels)
    sigmf_paths = sorted(dataset_directory.glob("enrol/*/*-meta"))
    npy_paths = [tmp_path / "X.npy", tmp_path / "Y.npy"]
    for data in (sigmf_paths, tmp_path / "set.npz", npy_paths):
        assert compute_accuracy(train(data, "physical", sample_rate=1e6), query_examples) > 0.85


@pytest.mark.parametrize("writer_class", [RotationDatasetWriter, CutMixDatasetWriter])
def test_split_keeps_augmented_bursts_with_their_sources(dataset_directory, tmp_path, writer_class):
    writer = writer_class(tmp_path)
    for example in load_dataset(dataset_directory / "enrol").examples:
        writer.add(example.burst, example.label)
    writer.close()
    dataset = load_dataset(tmp_path)
    assert len(dataset.examples) == BURST_COUNT
    assert len({example.recording for example in dataset.examples}) == RECORDING_COUNT
    for seed in range(5):
        training_set, test_examples, _ = split_dataset(dataset, None, Trial("fusion", shots=4, seed=seed))
        assert training_set.augmented
        test_source_ids = {example.sources[0] for example in test_examples}
        for example in (*training_set.examples, *training_set.augmented):
            assert test_source_ids.isdisjoint(example.sources)
        test_recordings = {example.recording for example in test_examples}
        assert test_recordings.isdisjoint(example.recording for example in training_set.examples)


def test_training_uses_label_weights_of_mixed_bursts(dataset_directory):
    dataset = load_dataset(dataset_directory / "enrol")
    recipe = Recipe("hda-dml", steps=5, device="cpu", validate=False)

    def train_whitening_matrix(weight):
        mixed_example = replace(dataset.examples[0], label_weights={"radio01": weight, "radio02": 1 - weight})
        return fit_model(replace(dataset, augmented=[mixed_example]), recipe).signal_classes[0].encoder.whitening_matrix

    assert not np.array_equal(train_whitening_matrix(0.9), train_whitening_matrix(0.6))


def test_writer_labels_override_directory_name_and_one_writer_is_one_recording(dataset_directory, tmp_path):
    examples = load_dataset(dataset_directory / "enrol").examples
    for directory_name, label in (("monday", "radio01"), ("tuesday", "radio02")):
        writer = RotationDatasetWriter(tmp_path / directory_name)
        for example in examples:
            if example.label == label:
                writer.add(Burst(example.burst.iq, {"sample_rate": 1e6}), label)
                writer.close()
    model = train(tmp_path, "physical")
    assert model.emitters == ("radio01", "radio02")
    assert "optimistic" in get_warning_text(model)


def test_interferer_with_longer_active_time_is_reported(enrollment_directory):
    for data_path in enrollment_directory.glob("radio01/*-data"):
        iq = np.fromfile(data_path, np.complex64)
        noise = np.tile(iq[:5000], 8)
        tone = np.pad(3 * iq.std() * make_tone(30_000, 0.3), 5000)
        np.append(iq, np.tile(noise + tone, 2)).tofile(data_path)
    assert "radio01 hold two kinds of signal" in get_warning_text(train(enrollment_directory, "physical"))


def test_squelched_recordings_are_not_treated_as_duplicates(query_examples, tmp_path):
    (tmp_path / "radio").mkdir()
    for index, example in enumerate(query_examples[:2]):
        # The burst lies between the excerpts that are hashed first, so these are all zero.
        iq = np.pad(example.burst.iq[:2000], (30_000, 968_000))
        iq.tofile(tmp_path / f"radio/{index}_1000k.cf32")
    assert len(load_dataset(tmp_path).examples) == 2


def test_one_shot_icvmd_sat_is_not_overconfident(tmp_path):
    write_recordings(simulate_scenario("equal-carriers", seed=2, emitters=5, runs=4), tmp_path)
    model = train(tmp_path / "enrol", "icvmd-sat", shots=1, steps=100)
    examples = load_dataset(tmp_path / "test").examples
    results = identify_examples(model, examples)
    accuracy = np.mean([result.best_match == example.label for result, example in zip(results, examples, strict=True)])
    assert np.mean([result.confidence for result in results]) < accuracy + 0.25
