import html
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sigmf

from fsei_core import load_model
from fsei_core.model.file import create_empty_model
from signals import make_noise, read_capture

SAMPLE_RATE = 1e6
RECORDINGS_PER_EMITTER = 4
NOISE_SAMPLE_COUNT = 5000  # Each simulated recording starts with at least this many samples of noise.
PNG_SIGNATURE = b"\x89PNG"
SINGLE_TRIAL_OPTIONS = ("--method", "physical", "--trials", 1, "--shots", 1)

# Names with a special meaning to HTML, to paths, Matplotlib and Rich, and to spreadsheets.
HTML_NAME = "<script>alert(1)"
PATH_NAME = "../x $a_^$ [bold]"
FORMULA_NAME = "=1+1"

# Python code that a subprocess runs before the command.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
LIMIT_MEMORY_TO_1_GIB = """
import os, resource
os.environ["OMP_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
"""
# Raises the signal after the temporary file is written and before it replaces the model.
RAISE_SIGNAL_ON_FSYNC = "import os, signal; os.fsync = lambda descriptor: signal.raise_signal(signal.{})"


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_burst_table(output):
    """Return the cells of each burst in the output of `fsei inspect`, without thousands separators."""
    return [line.replace(",", "").split() for line in output.splitlines()[2:]]


def read_annotation_labels(directory):
    annotations = sigmf.fromfile(directory / "bursts-00001").get_annotations()
    return [annotation.get("core:label") for annotation in annotations]


def list_paths(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*")}


def start_cli_process(*arguments, setup_code=""):
    code = f"{setup_code}\nfrom fsei_cli.main import main; main()"
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stderr=subprocess.PIPE, text=True)


@pytest.fixture
def mixed_recording_path(dataset_directory, tmp_path):
    """A recording with eight bursts of each of three radios, which take turns to send two bursts."""
    data_paths = sorted(dataset_directory.glob("enrol/*/*-data"), key=lambda path: (path.name, path))
    segments = []
    for data_path in data_paths:
        iq = np.fromfile(data_path, np.complex64)
        segments.append(iq / iq[:NOISE_SAMPLE_COUNT].std())  # Equalizes the noise floor.
    path = tmp_path / "mixed_433.92M_1000k.cf32"
    np.concatenate(segments).tofile(path)
    return path


@pytest.fixture
def working_directory(run_cli, monkeypatch, tmp_path):
    """An empty current directory, nested so that a file written to its parent is still inside `tmp_path`."""
    directory = tmp_path / "work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


def test_simulate_train_and_identify(run_cli):
    run_cli("simulate", "radios", "-o", "site", "--emitters", 3, "--runs", 3)
    sigmf.fromfile("site/test/radio01/run01").validate()

    result = run_cli("train", "site/enrol", "-o", "m.fsei", "--method", "physical")
    assert "Held-out accuracy: 100% of 18 bursts" in result.out

    verdicts = parse_json_lines(run_cli("identify", "m.fsei", "site/test", "--json").out)
    assert [verdict["best_match"] for verdict in verdicts] == ["radio01"] * 6 + ["radio02"] * 6 + ["radio03"] * 6
    assert verdicts[0].keys() >= {"file", "start_sample", "sample_count", "emitter_id", "known", "confidence"}

    result = run_cli("identify", "m.fsei", "site/test/radio02/run01", "--claimed-id", "radio01")
    rows = [line.split() for line in result.out.splitlines()[1:]]
    assert [(emitter, verified) for _, _, _, emitter, _, _, verified in rows] == [("radio02", "no")] * 2
    assert "running on cpu" in result.err


def test_simulate_writes_hammerstein_recordings_and_does_not_overwrite(run_cli, tmp_path):
    arguments = ("simulate", "hammerstein", "-o", "h", "--bursts", 5, "--snr", 10)
    run_cli(*arguments)
    emitter_counts = {path.name: len(list(path.iterdir())) for path in (tmp_path / "h/10dB").iterdir()}
    assert emitter_counts == {"enrol": 7, "test": 7, "auxiliary": 5}
    assert len(np.fromfile("h/10dB/test/radiation1/run01.sigmf-data", np.complex64)) == 2100
    assert "exists already" in run_cli(*arguments, fails=True).error


def test_identify_reports_a_recording_without_bursts(run_cli, model_path):
    make_noise(50_000).tofile("quiet.bin")
    result = run_cli("identify", model_path, "quiet.bin", "--format", "cf32", "--sample-rate", "1M")
    assert result.out == ""
    assert "no burst was found in quiet.bin" in result.err


def test_enroll_and_forget(run_cli, model_path, dataset_directory):
    emitter_directory = dataset_directory / "strangers/fake-radio01"
    assert "Enrolled 2 bursts" in run_cli("enroll", model_path, "new", emitter_directory / "run01").out
    verdicts = parse_json_lines(run_cli("identify", model_path, emitter_directory / "run02", "--json").out)
    assert {verdict["emitter_id"] for verdict in verdicts} == {"new"}
    run_cli("forget", model_path, "new")
    assert "not enrolled" in run_cli("forget", model_path, "new", fails=True).error


def test_enroll_selects_the_named_emitter_from_a_labeled_dataset(run_cli, mixed_recording_path, model_path):
    run_cli("label", mixed_recording_path, "-o", "sorted")
    assert "Enrolled 8 bursts" in run_cli("enroll", model_path, "emitter02", "sorted", "--force").out
    assert "none is named 'shed'" in run_cli("enroll", model_path, "shed", "sorted", fails=True).error
    assert "optimistic" in run_cli("evaluate", "sorted", *SINGLE_TRIAL_OPTIONS).err


def test_inspect_reports_psk_carrier_offset_and_clipping(run_cli, dataset_directory):
    carrier_column = 4
    clipping_column = 6
    first_row, second_row = parse_burst_table(run_cli("inspect", dataset_directory / "test/radio01/run01").out)
    assert abs(float(first_row[carrier_column]) - float(second_row[carrier_column])) < 20
    assert first_row[clipping_column] == "no"

    values = read_capture(dataset_directory / "test/radio01").view(np.float32)
    clipping_level = values.max() / 2
    values.clip(-clipping_level, clipping_level).tofile("clipped_1000k.cf32")
    clipped_rows = parse_burst_table(run_cli("inspect", "clipped_1000k.cf32").out)
    assert clipped_rows[0][clipping_column] == "yes"


def test_inspect_lists_bursts_with_a_model_that_has_no_emitters(run_cli, dataset_directory, tmp_path):
    create_empty_model(tmp_path / "empty.fsei")
    output = run_cli("inspect", dataset_directory / "test/radio01/run01", "--model", tmp_path / "empty.fsei").out
    (row,) = parse_burst_table(output)  # The default max_gap joins the recording's two bursts.
    assert row[-2:] == ["2", "no"]


def test_inspect_lists_emitters_and_plots_bursts(run_cli, get_model_path, dataset_directory, tmp_path):
    icvmd_model_path = get_model_path("icvmd-sat")
    assert "radio01, radio02, radio03" in run_cli("inspect", icvmd_model_path).out
    plot_path = tmp_path / "run01.png"
    for options in ([], ["--model", icvmd_model_path]):
        lines = run_cli("inspect", dataset_directory / "test/radio01/run01", "--plot", *options).out.splitlines()
        assert [line.split()[0] for line in lines[1:]] == ["burst", "1", "2", "Wrote"]
        assert plot_path.read_bytes().startswith(PNG_SIGNATURE)
        plot_path.unlink()


@pytest.mark.parametrize("options", [[], ["--emitters", 3]])
def test_label_clusters_the_emitters_of_a_mixed_recording(run_cli, mixed_recording_path, tmp_path, options):
    run_cli("label", mixed_recording_path, "-o", "sorted", *options)
    labels = read_annotation_labels(tmp_path / "sorted")
    assert len(set(labels)) == 3
    assert labels == labels[:6] * RECORDINGS_PER_EMITTER
    assert labels[::2] == labels[1::2]
    assert (tmp_path / "sorted/groups.png").is_file()
    assert "optimistic" in run_cli("train", "sorted", "-o", "m.fsei", "--method", "physical").out
    assert "not an empty directory" in run_cli("label", mixed_recording_path, "-o", "sorted", fails=True).error


@pytest.mark.parametrize("csv_template", ["time,id\n{:.4f},shed\n", "\ufeffID; Time\r\nshed; @{:.4f}s\r\n;\r\n"])
def test_label_reads_labels_from_csv(run_cli, mixed_recording_path, model_path, tmp_path, csv_template):
    verdicts = parse_json_lines(run_cli("identify", model_path, mixed_recording_path, "--json").out)
    third_burst_time = verdicts[2]["start_sample"] / SAMPLE_RATE
    (tmp_path / "ids.csv").write_text(csv_template.format(third_burst_time), "utf-8")
    run_cli("label", mixed_recording_path, "-o", "sorted", "--csv", "ids.csv")
    assert read_annotation_labels(tmp_path / "sorted") == [None, None, "shed"] + [None] * 21


def test_label_never_uses_a_name_as_a_path(run_cli, mixed_recording_path, working_directory, tmp_path):
    csv_path = tmp_path / "ids.csv"
    csv_path.write_text(f"time,id\n0,{PATH_NAME}\n")
    initial_paths = list_paths(tmp_path)
    run_cli("label", mixed_recording_path, "-o", "sorted", "--csv", csv_path)
    assert read_annotation_labels(working_directory / "sorted")[0] == PATH_NAME
    assert list_paths(tmp_path) - initial_paths == {
        "work/sorted",
        "work/sorted/bursts-00001.sigmf-data",
        "work/sorted/bursts-00001.sigmf-meta",
        "work/sorted/groups.png",
    }


def test_names_stay_text(run_cli, dataset_directory, working_directory, tmp_path):
    names = [HTML_NAME, PATH_NAME, FORMULA_NAME]
    data_directory = shutil.copytree(dataset_directory / "enrol", tmp_path / "data")
    for index, meta_path in enumerate(sorted(data_directory.glob("*/*-meta"))):
        meta_path.write_text(re.sub("radio0.", names[index // RECORDINGS_PER_EMITTER], meta_path.read_text()))
    # The report shows emitter names only in images, and file names as text, so name one recording after its emitter.
    for path in sorted(data_directory.glob("radio01/run01.*")):
        path.rename(path.with_stem(HTML_NAME))
    meta_paths = sorted(data_directory.glob("*/*-meta"))
    initial_paths = list_paths(tmp_path)

    run_cli("train", *meta_paths, "-o", "m.fsei", "--method", "physical")
    verdict_table = run_cli("identify", "m.fsei", dataset_directory / "test").out
    run_cli("evaluate", *meta_paths, *SINGLE_TRIAL_OPTIONS, "--report", "r.html")

    for name in names:
        assert name in verdict_table
    evaluation = json.loads((working_directory / "evaluation.json").read_text())
    assert sorted(evaluation["results"][0]["emitters"]) == sorted(names)
    report = (working_directory / "r.html").read_text("utf-8")
    assert html.escape(HTML_NAME) in report
    assert "<script" not in report
    assert list_paths(tmp_path) - initial_paths == {"work/m.fsei", "work/evaluation.json", "work/r.html"}


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("identify none.fsei DATASET/test", "none.fsei: there is no such file"),
        ("identify MODEL none.cu8", "none.cu8: there is no such file"),
        ("identify MODEL plain.cf32", "--sample-rate"),
        ("identify MODEL plain.cf32 --sample-rate 1M --center-freq 868M", "retune"),
        ("identify MODEL plain.cf32 --sample-rate nan", "sample rate"),
        ("identify MODEL DATASET/test --device tpu", "auto, cpu, cuda"),
        ("identify MODEL DATASET/test --false-reject 2", "from 0 to 0.5"),
        ("identify plain.cf32 MODEL", "not a model"),
        ("train none -o m.fsei", "no such file"),
        ("train plain.cf32 -o m.fsei", "has no labels"),
        ("train DATASET/enrol -o none/m.fsei", "directory does not exist"),
        ("train DATASET/enrol -o plain.cf32", "not a .fsei file"),
        ("train DATASET/enrol -o m.fsei --method best", "one of fusion"),
        ("train DATASET/enrol -o m.fsei --preset paper", "hda-dml or icvmd-sat"),
        ("train DATASET/enrol -o m.fsei --band 433M:434M", "band"),
        ("train DATASET/enrol -o m.fsei --method physical --span 5:6", "span"),
        ("enroll MODEL unknown DATASET/test/radio01", "reserved"),
        ("enroll MODEL plain.cf32 DATASET/test/radio01", "name goes first"),
        ("enroll DATASET/test new MODEL", "a model, not a recording"),
        ("identify DATASET/test MODEL", "a directory, not a .fsei file"),
        ("train DATASET -o m.fsei", "a training set and a test set"),
        ("inspect DATASET/test", "name one recording"),
        ("evaluate DATASET/enrol --test DATASET/enrol", "share a recording"),
        ("evaluate DATASET/enrol --ways 9", "9 are needed"),
        ("simulate weather -o out", "one of radios"),
        ("inspect DATASET/test/radio01/run01 --plot --burst 9", "no burst 9"),
    ],
)
def test_invalid_input_reports_an_error_and_preserves_the_model(
    run_cli, model_path, dataset_directory, command_line, expected_message
):
    read_capture(dataset_directory / "test/radio01").tofile("plain.cf32")
    original_bytes = model_path.read_bytes()
    arguments = [
        argument.replace("MODEL", str(model_path)).replace("DATASET", str(dataset_directory))
        for argument in command_line.split()
    ]
    assert expected_message in run_cli(*arguments, fails=True).error
    assert model_path.read_bytes() == original_bytes


def test_concurrent_enrollments_are_all_saved(model_path, dataset_directory):
    processes = [
        start_cli_process("enroll", model_path, directory.name, directory)
        for directory in dataset_directory.glob("strangers/*")
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(load_model(model_path).emitters) == 6


@pytest.mark.parametrize(
    "fault_code",
    [LIMIT_FILE_SIZE, RAISE_SIGNAL_ON_FSYNC.format("SIGINT"), RAISE_SIGNAL_ON_FSYNC.format("SIGKILL")],
    ids=["file_size_limit", "sigint", "sigkill"],
)
@pytest.mark.parametrize("command", ["train", "enroll"])
def test_a_fault_while_saving_preserves_the_model(model_path, dataset_directory, command, fault_code):
    original_bytes = model_path.read_bytes()
    arguments_by_command = {
        "train": [dataset_directory / "enrol", "-o", model_path, "--method", "physical"],
        "enroll": [model_path, "x", dataset_directory / "strangers/fake-radio01"],
    }
    # A background job inherits an ignored SIGINT.
    setup_code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{fault_code}"
    process = start_cli_process(command, *arguments_by_command[command], setup_code=setup_code)
    _, stderr = process.communicate()
    assert "Traceback" not in stderr
    assert process.returncode != 0
    assert model_path.read_bytes() == original_bytes
    if "SIGKILL" not in fault_code:  # A killed process cannot remove its temporary file.
        assert not list(model_path.parent.glob("*.part"))


def test_identify_streams_a_recording_larger_than_memory(model_path, dataset_directory, tmp_path):
    recording_path = tmp_path / "long_1000k.cf32"
    with recording_path.open("wb") as file:
        file.seek(2**31)  # A sparse file with 2 GiB of leading zeros.
        read_capture(dataset_directory / "test/radio01").tofile(file)
    process = start_cli_process("identify", model_path, recording_path, setup_code=LIMIT_MEMORY_TO_1_GIB)
    _, stderr = process.communicate()
    assert [line for line in stderr.splitlines() if "compiling kernels" not in line] == ["note: running on cpu"]
    assert process.returncode == 0


def test_help_and_the_physical_method_defer_slow_imports(model_path):
    code = f"""import sys, fsei_cli.main, fsei_core
assert not {{"numba", "numpy", "torch"}} & sys.modules.keys()
fsei_core.load_model({str(model_path)!r}).identify([[1j] * 99])
assert "torch" not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
