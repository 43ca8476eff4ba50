"""The GRC definitions, and the examples as grcc compiles them."""

import inspect
import json
import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from gnuradio import fsei

from fsei_training.data.dataset import load_dataset

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.grc"))
pytestmark = pytest.mark.skipif(not find_spec("gnuradio.grc"), reason="this interpreter has no GNU Radio Companion")


@pytest.fixture(scope="module")
def script_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compiled")
    environment = os.environ | {"GRC_BLOCKS_PATH": str(ROOT / "grc"), "HOME": str(directory)}
    subprocess.run([sys.executable, shutil.which("grcc"), "-o", directory, *EXAMPLES], env=environment, check=True)
    return directory


def start_script(script, **options):
    arguments = [f"--{name}={value}" for name, value in options.items()]
    return subprocess.Popen([sys.executable, script, *arguments], stdout=subprocess.PIPE, text=True)


def test_every_example_compiles(script_directory):
    assert sorted(path.stem for path in script_directory.glob("*.py")) == [path.stem for path in EXAMPLES]


@pytest.mark.parametrize("name", fsei.__all__)
def test_every_block_is_in_grc_with_its_parameters(name):
    import yaml

    definition = yaml.safe_load((ROOT / f"grc/fsei_{name}.block.yml").read_text())
    parameter_ids = {parameter["id"] for parameter in definition["parameters"]} - {"gui_hint"}
    assert parameter_ids == inspect.signature(getattr(fsei, name)).parameters.keys() - {"options"}
    for callback in definition["templates"].get("callbacks", []):
        assert callable(getattr(getattr(fsei, name), callback.partition("(")[0]))


@pytest.mark.parametrize(("example", "method"), [("cvcnn_file", "hda-dml"), ("icvmd_tcn_file", "icvmd-sat")])
def test_the_file_examples_print_only_verdicts(
    script_directory, get_model_path, dataset_directory, query_examples, example, method
):
    process = start_script(
        script_directory / f"{example}.py", model=get_model_path(method), recording=dataset_directory / "test"
    )
    best_matches = [json.loads(line)["best_match"] for line in process.communicate()[0].splitlines()]
    assert np.mean([name == query.label for name, query in zip(best_matches, query_examples, strict=True)]) > 0.6


def test_recording_example_writes_three_training_sets(script_directory, dataset_directory, tmp_path):
    script = script_directory / "record_training_set.py"
    assert (
        start_script(script, recording=dataset_directory / "enrol/radio01", emitter="shed", folder=tmp_path).wait() == 0
    )
    datasets = [load_dataset(tmp_path / name) for name in ("plain", "rotated", "mixed")]
    actual = [(dataset.emitter_ids, len(dataset.examples), len(dataset.augmented)) for dataset in datasets]
    assert actual == [(("shed",), 8, augmented_count) for augmented_count in (0, 24, 7)]


def test_a_sensor_and_a_central_classifier_as_two_processes(
    script_directory, model_path, dataset_directory, query_examples
):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    central = start_script(script_directory / "zmq_central.py", model=model_path, address=address)
    sensor = start_script(
        script_directory / "zmq_sensor.py", model=model_path, address=address, recording=dataset_directory / "test"
    )
    try:
        assert [json.loads(central.stdout.readline())["best_match"] for _ in query_examples] == [
            example.label for example in query_examples
        ]
    finally:
        central.kill()
        sensor.kill()


def test_the_demo_fills_its_monitor(script_directory, model_path, dataset_directory):
    code = f"""
from PyQt5 import Qt
import demo
application = Qt.QApplication(["demo", "-platform", "offscreen"])
flowgraph = demo.demo(model={str(model_path)!r}, recording={str(dataset_directory / "test")!r})
table = flowgraph.monitor.qwidget().findChild(Qt.QTableWidget)
table.itemChanged.connect(lambda item: print(item.text()) or application.quit())
flowgraph.start()
application.exec_()
flowgraph.stop()
flowgraph.wait()"""
    assert (
        "radio01"
        in subprocess.run([sys.executable, "-c", code], cwd=script_directory, capture_output=True, text=True).stdout
    )


def test_doctor_registers_the_blocks(run_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("GRC_BLOCKS_PATH", "GRC_HIER_PATH", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert "GRC sees the blocks" in run_cli("doctor", "--fix").out
    assert len(list(tmp_path.rglob("fsei_*.block.yml"))) == len(fsei.__all__)
