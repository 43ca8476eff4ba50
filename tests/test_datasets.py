"""Public datasets in their published layouts, and arrays in memory."""

import json
import pickle
from collections import Counter
from itertools import product

import numpy as np
import pytest

from fsei_core import load_model
from fsei_core.errors import FseiError
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.data.published import groups
from fsei_training.data.sources import RecordingOptions
from fsei_training.data.splits import load_evaluation_datasets


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py", reason="h5py has no wheel for this Python")


def make_bursts(emitter_index, count, length, seed=0):
    """Return noisy tones whose frequency identifies the emitter."""
    noise = np.random.default_rng([emitter_index, seed]).normal(size=(count, length, 2)).view(complex)[..., 0]
    return (0.5 * np.exp(0.1j * (emitter_index + 1) * np.arange(length)) + 0.005 * noise).astype(np.complex64)


def split_components(iq, axis=-1):
    return np.stack([iq.real, iq.imag], axis)


def read_examples(data, slice_length=None, **options):
    return load_dataset(data, RecordingOptions(**options), keep_outliers=True, slice_length=slice_length).examples


def get_samples(examples, label):
    return np.array([example.burst.iq for example in examples if example.label == label])


def count_by_metadata(examples, *keys):
    return Counter((example.label, *map(example.burst.meta.get, keys)) for example in examples)


def write_capture(path, iq, meta_suffix, metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    iq.tofile(path)
    path.with_suffix(meta_suffix).write_text(json.dumps(metadata))


def write_wisig(directory):
    data = np.empty((2, 2, 2, 2), object)
    for seed, index in enumerate(np.ndindex(data.shape)):
        packets = make_bursts(index[0], 3, 256, seed) * (-1) ** index[3]
        data[index] = split_components(packets).astype(float)
    data[1, 1, 1, 0] = np.zeros((0, 256, 2))
    content = {
        "tx_list": ["14-10", "20-15"],
        "rx_list": ["1-1", "7-7"],
        "capture_date_list": ["2021_03_01", "2021_03_08"],
        "equalized_list": [0, 1],
        "max_sig": 3,
        "data": data.tolist(),
    }
    (directory / "ManySig.pkl").write_bytes(pickle.dumps(content, 3))
    return content


def write_oracle(directory):
    metadata = {
        "global": {"core:datatype": "cf32", "core:sample_rate": 5e6, "core:version": "0.02"},
        "captures": [{"core:sample_start": 0, "frequency": 2450000000}],
        "annotations": [{"core:sample_start": 0, "core:sample_count": 20_000}],
    }
    for (index, serial), feet in product(enumerate(["3123D7B", "3124E4A"]), (2, 8)):
        path = directory / f"{feet}ft/WiFi_air_X310_{serial}_{feet}ft_run1.sigmf-data"
        write_capture(path, make_bursts(index, 1, 20_000, feet).astype(complex), ".sigmf-meta", {"_metadata": metadata})


def write_powder(directory):
    waveforms = {"4G": "7690000", "WiFi": "5000000"}
    for (index, station), day, waveform in product(enumerate(["bes", "meb"]), (1, 2), waveforms):
        metadata = {
            "global": {"core:datatype": "cf32", "core:sample_rate": waveforms[waveform]},
            "captures": {"core:sample_start": 0, "core:center_frequency": "2685000000"},
            "annotations": {"core:sample_start": 0, "core:sample_count": "26000"},
        }
        path = directory / f"{waveform}_Day_{day}_{station}_s1.bin"
        write_capture(path, make_bursts(index, 1, 26_000, day), ".json", metadata)


def write_oregon(directory, template="Day{session}/Device{device}/{domain}_1.dat"):
    metadata = {
        "global": {"core:datatype": "cf32", "core:sample_rate": "1 MS/s"},
        "captures": [{"core:sample_start": 0, "frequency": "915MHz"}],
    }
    for device, session, domain in product((1, 12), (1, 2), ("IQ", "FFT")):
        path = directory / template.format(device=device, session=session, domain=domain)
        write_capture(path, make_bursts(device, 1, 17_000, session), ".sigmf-meta", {"_metadata": metadata})
        if domain == "FFT":
            path.with_suffix(".sigmf-meta").write_text('"version": "0.0.1"}')  # Some lack their opening brace.


def write_shen(directory):
    h5py = pytest.importorskip("h5py")
    for seed, name in enumerate(["Train/dataset_training_no_aug", "Train/dataset_training_aug", "Test/seen_devices"]):
        iq = np.vstack([make_bursts(index, 3, 1024, seed) for index in range(2)])
        (directory / name).parent.mkdir(exist_ok=True)
        with h5py.File(directory / f"{name}.h5", "w") as file:
            file["data"] = np.hstack([iq.real, iq.imag]).astype(float)
            file["label"] = np.repeat([1.0, 2.0], 3)[None]
            file["CFO"] = np.zeros((1, 6))
            file["RSS"] = np.zeros((1, 6))


def write_radioml_2016(directory):
    content = {
        (name, snr_db): split_components(make_bursts(index, 3, 128, abs(snr_db)), 1)
        for (index, name), snr_db in product(enumerate(["QPSK", "AM-DSB"]), (-2, 18))
    }
    (directory / "RML2016.10b.dat").write_bytes(pickle.dumps(content, 0))


def write_radioml_2018(directory):
    h5py = pytest.importorskip("h5py")
    iq = np.vstack([make_bursts(index, 6, 1024) for index in range(2)])
    with h5py.File(directory / "GOLD_XYZ_OSC.0001_1024.hdf5", "w") as file:
        file["X"] = split_components(iq)
        file["Y"] = np.eye(24, dtype=int)[np.repeat([0, 23], 6)]
        file["Z"] = np.tile(np.repeat([-20, 30], 3), 2)[:, None]


def write_adsb(directory, variant="_10Class"):
    for split, count in (("train", 4), ("test", 3)):
        iq = np.vstack([make_bursts(index, count, 480, count) for index in range(2)])
        np.save(directory / f"X_{split}{variant}.npy", split_components(iq))
        np.save(directory / f"Y_{split}{variant}.npy", np.repeat([0.0, 1.0], count))


@pytest.mark.parametrize(
    ("write_dataset", "options"),
    [
        (write_wisig, []),
        (write_oracle, []),
        (write_powder, []),
        (write_oregon, []),
        (write_shen, []),
        (write_radioml_2016, []),
        (write_radioml_2018, []),
        (write_adsb, ["--sample-rate", "50M"]),
    ],
)
def test_commands_accept_published_layout(run_cli, tmp_path, write_dataset, options):
    directory = tmp_path / "dataset"
    directory.mkdir()
    write_dataset(directory)
    run_cli("train", directory, "--method", "physical", "-o", "model.fsei", *options)
    assert len(load_model(tmp_path / "model.fsei").emitters) == 2
    run_cli("evaluate", directory, "--method", "physical", "--shots", 2, "--trials", 1, *options)
    for result in json.loads((tmp_path / "evaluation.json").read_text())["results"]:
        assert result["accuracy"]["mean"] > 0.7


def test_wisig_keeps_day_and_receiver(tmp_path):
    content = write_wisig(tmp_path)
    examples = read_examples(tmp_path / "ManySig.pkl")
    expected_keys = list(product(content["tx_list"], content["rx_list"], content["capture_date_list"], [25e6]))[:-1]
    assert count_by_metadata(examples, "receiver", "day", "sample_rate") == dict.fromkeys(expected_keys, 3)
    assert len({example.recording for example in examples}) == 4
    for channel in (None, 1):
        actual = get_samples(read_examples(tmp_path, channel=channel), "20-15")[3:6]
        np.testing.assert_array_equal(split_components(actual), content["data"][1][0][1][channel or 0])


def test_oracle_is_read_as_complex128_and_sliced(tmp_path):
    write_oracle(tmp_path)
    dataset = load_dataset(tmp_path, keep_outliers=True)
    counts = count_by_metadata(dataset.examples, "sample_rate", "center_frequency")
    assert counts == {("3123D7B", 5e6, 2.45e9): 6, ("3124E4A", 5e6, 2.45e9): 6}
    assert dataset.detectors["3123D7B"].is_continuous
    assert dataset.detectors["3123D7B"].max_duration == 6000 / 5e6
    both_files_of_each_pair = sorted(tmp_path.glob("8ft/*"))
    actual = get_samples(read_examples(both_files_of_each_pair, slice_length=1000), "3124E4A")
    np.testing.assert_array_equal(actual, make_bursts(1, 1, 20_000, 8).reshape(20, 1000))
    with pytest.raises(FseiError, match="lower --slice"):
        read_examples(tmp_path, slice_length=30_000)


def test_powder_slices_have_one_duration(tmp_path):
    write_powder(tmp_path)
    counts = count_by_metadata(read_examples(tmp_path, 5000), "day", "sample_count", "center_frequency")
    assert set(counts) == set(product(["bes", "meb"], "12", [5000, 7690], [2.685e9]))
    assert {example.burst.sample_rate for example in read_examples(sorted(tmp_path.glob("WiFi*")))} == {5e6}


@pytest.mark.parametrize(
    ("template", "days", "receivers"),
    [
        ("Day{session}/Device{device}/{domain}_7.dat", "12", [None]),
        ("Day{session}/Device{device}/dev{device}_rx3_{domain}.dat", "12", [None]),
        ("Indoor_SameTx/RX{session}/Device{device}_{domain}.dat", [None], "12"),
        ("Recv{session}/{domain}_{device}.dat", [None], "12"),
        ("{session}0m/{domain}_{device}.dat", [None], [None]),
    ],
)
def test_oregon_setups(tmp_path, template, days, receivers):
    write_oregon(tmp_path, template)
    examples = read_examples(tmp_path)
    assert set(count_by_metadata(examples, "day", "receiver")) == set(product(["Device1", "Device12"], days, receivers))
    assert len(examples) == 8


def test_shen_directory_omits_augmented_files(tmp_path):
    write_shen(tmp_path)
    assert count_by_metadata(read_examples(tmp_path), "sample_rate") == {("1", 1e6): 6, ("2", 1e6): 6}
    examples = read_examples(tmp_path / "Train/dataset_training_aug.h5")
    np.testing.assert_array_equal(get_samples(examples, "2"), make_bursts(1, 3, 1024, 1))


def test_radioml_labels_are_modulations(tmp_path):
    write_radioml_2016(tmp_path)
    examples = read_examples(tmp_path, center_frequency=1e9)
    np.testing.assert_array_equal(get_samples(examples, "AM-DSB")[:3], make_bursts(1, 3, 128, 2))
    assert set(count_by_metadata(examples, "sample_rate", "center_frequency")) == {
        ("QPSK", 200e3, 1e9),
        ("AM-DSB", 200e3, 1e9),
    }
    write_radioml_2018(tmp_path)
    examples = read_examples(next(tmp_path.glob("*.hdf5")))
    np.testing.assert_array_equal(get_samples(examples, "OQPSK"), make_bursts(1, 6, 1024))
    assert len({example.recording for example in examples}) == 2


def test_reads_a_capped_part_of_a_20_gb_file(h5py, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(groups, "TARGET_BURST_COUNT", 100)
    row_count = 40_000
    with h5py.File(tmp_path / "large.hdf5", "w") as file:
        file.create_dataset("X", (row_count, 2**16, 2), "f4", chunks=(1, 2**16, 2), fillvalue=1)  # No chunk is stored.
        file["Y"] = np.eye(24, dtype="i1")[np.arange(row_count) // 20_000]
        file["Z"] = np.arange(row_count)[:, None] % 2
    assert count_by_metadata(read_examples(tmp_path)) == {("OOK",): 50, ("4ASK",): 50}
    assert "using 100 of 40,000 bursts, at most 25 per emitter and recording" in caplog.text


def test_cap_spreads_slices_over_each_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "TARGET_SAMPLE_COUNT", 4 * 4 * 1000)
    write_oracle(tmp_path)
    starts = Counter(example.burst.meta["start_sample"] for example in read_examples(tmp_path, 1000))
    assert starts == {2000: 4, 7000: 4, 12_000: 4, 17_000: 4}


def test_adsb_evaluation_uses_the_test_pair(tmp_path):
    write_adsb(tmp_path)
    options = RecordingOptions(sample_rate=50e6)
    with pytest.raises(FseiError, match="--sample-rate"):
        load_dataset(tmp_path)
    dataset, test_dataset = load_evaluation_datasets([tmp_path], None, options)
    np.testing.assert_array_equal(get_samples(dataset.examples, "1"), make_bursts(1, 4, 480, 4))
    np.testing.assert_array_equal(get_samples(test_dataset.examples, "1"), make_bursts(1, 3, 480, 3))
    write_adsb(tmp_path, "_90Class")
    with pytest.raises(FseiError, match="2 sets of arrays; name one"):
        load_dataset(tmp_path, options)
    _, test_dataset = load_evaluation_datasets([tmp_path / "X_train_90Class.npy"], None, options)
    assert test_dataset.examples[0].recording.endswith("X_test_90Class.npy")


def test_one_pickle_does_not_change_the_layout_of_a_directory(tmp_path):
    for index, name in enumerate("ab"):
        np.savez(tmp_path / f"{name}.npz", iq=make_bursts(index, 3, 64), label=[name] * 3, day=5, sample_rate=1e6)
    (tmp_path / "notes.pkl").write_bytes(pickle.dumps({"data": 1}))
    assert count_by_metadata(read_examples(tmp_path), "day") == {("a", "5"): 3, ("b", "5"): 3}
    with pytest.raises(FseiError, match="neither WiSig nor RadioML"):
        read_examples(tmp_path / "notes.pkl")


def test_rejects_pickle_that_repeats_one_array(tmp_path):
    content = dict.fromkeys(product(["QPSK"], range(1000)), np.ones((10, 2, 128)))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(FseiError, match="repeats its arrays"):
        read_examples(tmp_path / "a.pkl")


def test_matlab_7_3_struct_with_cell_labels(h5py, tmp_path):
    iq = make_bursts(0, 4, 64)
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:

        def write_variable(name, values, matlab_class):
            dataset = file.create_dataset(name, data=np.ascontiguousarray(values.T), compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_(matlab_class)
            return dataset.ref

        references = [
            write_variable(f"#refs#/{index}", np.array([list(name.encode())], "u2"), "char")
            for index, name in enumerate(["a", "a", "bc", "bc"])
        ]
        write_variable("set/label", np.array([references], h5py.ref_dtype), "cell")
        write_variable("set/iq", iq.view([("real", "<f4"), ("imag", "<f4")]), "single")
        write_variable("set/day", np.array([[1.0], [2.0], [1.0], [2.0]]), "double")
        write_variable("set/receiver", np.array([list(b"rx1")], "u2"), "char")
        write_variable("Fs", np.array([[1e6]]), "double")
        file["set"].attrs["MATLAB_class"] = np.bytes_("struct")
    examples = read_examples(tmp_path / "a.mat")
    assert set(count_by_metadata(examples, "day", "receiver")) == set(product(["a", "bc"], "12", ["rx1"]))
    np.testing.assert_array_equal(get_samples(examples, "bc"), iq[2:])


@pytest.mark.parametrize("burst_count", [2, 64, 100])
@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.asfortranarray, list, split_components, lambda iq: split_components(iq, 1).astype(float)],
    ids=["complex", "column-major", "list", "components last", "components first"],
)
def test_arrays_have_one_burst_per_row(convert, burst_count):
    iq = make_bursts(0, burst_count, 64)
    examples = read_examples((convert(iq), np.arange(burst_count) % 2), sample_rate=1e6)
    np.testing.assert_array_equal(get_samples(examples, "1"), iq[1::2])


def test_trains_on_bursts_of_different_lengths():
    bursts = [make_bursts(index % 2, 1, 500 + index, index)[0] for index in range(12)]
    data = (bursts, ["a", "b"] * 6, np.arange(12) // 4)
    examples = read_examples(data, sample_rate=1e6)
    assert [len(example.burst.iq) for example in examples] == list(range(500, 512))
    assert [example.recording for example in examples] == list("000011112222")
    model = train(data, "physical", sample_rate=1e6)
    assert [verdict.best_match for verdict in model.identify(list(make_bursts(1, 2, 500, 99)))] == ["b", "b"]


@pytest.mark.parametrize(
    ("data", "sample_rate", "message"),
    [
        ((make_bursts(0, 4, 64), [1, 2, 1, 2]), None, "specify sample_rate"),
        ((make_bursts(0, 4, 64), [1, 2, 1]), 1e6, "4 bursts, but labels of shape"),
        ((make_bursts(0, 4, 64),), 1e6, "tuple of length 1"),
        (make_bursts(0, 4, 64), 1e6, r"a tuple \(iq, labels\)"),
        (([], []), 1e6, "no bursts"),
        (([make_bursts(0, 4, 64)], [1]), 1e6, "must be one burst"),
        ((np.full((4, 64), np.nan, complex), [1, 2, 1, 2]), 1e6, "NaN"),
    ],
)
def test_rejects_invalid_arrays(data, sample_rate, message):
    with pytest.raises(FseiError, match=message):
        read_examples(data, sample_rate=sample_rate)
