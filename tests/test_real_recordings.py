"""Quick guards on real signals. benchmarks/real_accuracy.py has the full figures."""

import numpy as np
import pytest

from fsei_core import open_recording
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import detect_bursts
from fsei_core.sampling import subsample_evenly
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe

SHOT_COUNT = 5
MAX_EMITTER_COUNT = 10
MAX_QUERY_COUNT = 200


def identify_file(model, path):
    return model.identify(detect_bursts(open_recording(path), model.get_detector_config))


@pytest.mark.parametrize(("name", "min_correct_count"), [("sl109h", 28), ("watchman", 27)])
def test_real_sensors_are_named_and_strangers_are_not(real_data_directory, name, min_correct_count):
    model = train(real_data_directory / name / "enrol", "physical")
    paths = list(real_data_directory.glob(f"{name}/test/*/*.cu8"))
    longest = [max(identify_file(model, path), key=lambda verdict: verdict.sample_count) for path in paths]
    pairs = list(zip(longest, paths, strict=True))
    assert sum(verdict.best_match == path.parent.name for verdict, path in pairs) >= min_correct_count
    assert all(verdict.emitter_id in (path.parent.name, "unknown") for verdict, path in pairs)
    for path in real_data_directory.glob("strangers/**/*.cu8"):
        assert not any(verdict.known for verdict in identify_file(model, path))


@pytest.mark.parametrize(
    ("name", "signal_class", "min_accuracy"),
    [("wisig", "ofdm", 0.7), ("smorffi", "ofdm", 0.95), ("lora-heltec", "chirp", 0.9), ("ble-pluto", "fsk", 0.98)],
)
def test_real_packets_are_identified_across_recordings(real_data_directory, name, signal_class, min_accuracy):
    dataset = load_dataset(real_data_directory / name / "bursts.npz", keep_outliers=True)
    labels = np.array([example.label for example in dataset.examples])
    is_enrollment = np.array([example.recording == dataset.examples[0].recording for example in dataset.examples])
    names = np.intersect1d(labels[is_enrollment], labels[~is_enrollment])[:MAX_EMITTER_COUNT]
    rows_by_name = [np.flatnonzero(is_enrollment & (labels == name)) for name in names]
    rows = np.concatenate([subsample_evenly(rows, SHOT_COUNT) for rows in rows_by_name])
    model = fit_model(dataset.select_examples(rows), Recipe("physical"))
    assert [entry.name for entry in model.signal_classes] == [signal_class]

    queries = np.random.default_rng(0).permutation(np.flatnonzero(~is_enrollment & np.isin(labels, names)))
    queries = queries[:MAX_QUERY_COUNT]
    verdicts = model.create_tracker().identify(dataset.examples[row].burst for row in queries)
    is_correct = np.array([verdict.best_match for verdict in verdicts]) == labels[queries]
    assert is_correct.mean() >= min_accuracy
    assert np.mean(~is_correct & [verdict.known for verdict in verdicts]) <= 0.03


def test_an_aircraft_on_the_carrier_of_an_enrolled_one_gets_no_name(real_data_directory):
    dataset = load_dataset(real_data_directory / "adsb/aircraft.npz", keep_outliers=True)
    is_stranger = np.array([example.label == "3C6751" for example in dataset.examples])
    model = fit_model(dataset.select_examples(np.flatnonzero(~is_stranger)), Recipe("physical"))
    verdicts = model.identify(dataset.examples[row].burst for row in np.flatnonzero(is_stranger))
    assert {verdict.emitter_id for verdict in verdicts} == {"unknown"}


def test_the_sidelobes_of_a_strong_fsk_burst_are_not_split_off(real_data_directory):
    for path in real_data_directory.glob("wmbus-building/*/*.cu8"):
        assert all("decimation" not in burst.meta for burst in detect_bursts(open_recording(path), DetectorConfig()))


def test_clustering_finds_the_three_tank_sensors(real_data_directory, run_cli):
    table = run_cli("label", real_data_directory / "watchman/enrol", "-o", "sorted").out.splitlines()[1:-2]
    assert [line.split()[1] for line in table] == ["6", "5", "5"]


def test_lookalikes_get_no_confidence(real_data_directory):
    path = real_data_directory / "lookalikes.npz"
    model = train(path, "physical")
    assert "cannot be told apart" in model.summary["cautions"][0]
    assert np.mean([verdict.confidence for verdict in identify_file(model, path)]) < 0.65


def test_sigmfs_own_recording_opens(real_data_directory):
    recording = open_recording(next(real_data_directory.glob("sigmf/*.sigmf-meta")))
    assert (recording.sample_rate, len(recording)) == (48_000, 288_000)
