"""fsei watch and `fsei identify -` as separate processes, and the live_source block."""

import fcntl
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from datetime import datetime

import pytest
from gnuradio import fsei

import rtl_tcp_server
from flowgraphs import get_values, run_stream
from fsei_core import load_model, save_model
from fsei_core.model.file import read_model
from fsei_training import train
from fsei_training.simulation import sensors
from mqtt_broker import start_broker  # noqa: F401
from rtl_tcp_server import RtlTcpServer

PIPE_OPTIONS = ("--format", "cu8", "--sample-rate", "250k", "--center-freq", "433.92M")
NAMES = ("porch", "[red]shed", "attic")
RADIOS = sensors.create_sensor_radios(len(NAMES) + 1)
QUERY_NAMES = [*NAMES, *NAMES]


def simulate_bytes(radios, seed):
    return sensors.convert_to_cu8(sensors.simulate_sensor_stream([(radio, 1) for radio in radios], seed))


@pytest.fixture(scope="module")
def trained_model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sensors")
    for index, name in enumerate(NAMES):
        (directory / name).mkdir()
        (directory / name / sensors.FILE_NAME).write_bytes(simulate_bytes([RADIOS[index]] * 8, seed=index))
    path = tmp_path_factory.mktemp("model") / "home.fsei"
    save_model(train(directory, "physical"), path)
    return path


@pytest.fixture(scope="module")
def query_bytes():
    """One burst for each of `QUERY_NAMES`."""
    return simulate_bytes([RADIOS[NAMES.index(name)] for name in QUERY_NAMES], seed=10)


@pytest.fixture
def start_fsei(trained_model_path, tmp_path):
    """A function that starts fsei in `tmp_path`, which has the model home.fsei. The standard streams are pipes."""
    shutil.copy(trained_model_path, tmp_path)
    processes = []

    def start_process(*arguments, **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "fsei_cli", *map(str, arguments)]
        processes.append(subprocess.Popen(command, cwd=tmp_path, **(streams | options)))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


def read_messages(process, count):
    return [json.loads(process.stdout.readline()) for _ in range(count)]


def get_names(verdicts):
    return [verdict["emitter_id"] for verdict in verdicts]


def finish_process(process, input_bytes=None):
    """Close standard input, check that the exit is clean, and return the rest of standard output and error."""
    output, errors = process.communicate(input_bytes)
    assert process.returncode == 0, errors
    assert b"Traceback" not in errors
    assert b"Exception" not in errors
    return (output or b"").decode(), errors.decode()


def stop_process(process, signal_number):
    """As `finish_process`, by a signal and while standard input is open."""
    process.send_signal(signal_number)
    process.wait()
    return finish_process(process)


def test_a_pipe_a_redirection_and_a_file_give_the_verdicts_of_identify(start_fsei, run_cli, query_bytes, tmp_path):
    path = tmp_path / sensors.FILE_NAME
    path.write_bytes(query_bytes)
    expected = list(map(json.loads, run_cli("identify", "home.fsei", path, "--json").out.splitlines()))
    assert get_names(expected) == QUERY_NAMES
    outputs = [finish_process(start_fsei("watch", "home.fsei", "-", "--json", *PIPE_OPTIONS), query_bytes + b"x")]
    with open(path, "rb") as file:
        outputs.append(finish_process(start_fsei("watch", "home.fsei", "-", "--json", *PIPE_OPTIONS, stdin=file)))
    outputs.append(finish_process(start_fsei("watch", "home.fsei", path, "--json")))
    for output, errors in outputs:
        verdicts = list(map(json.loads, output.splitlines()))
        for verdict in verdicts:
            assert datetime.fromisoformat(verdict.pop("time").replace("Z", "+00:00")).year > 2000
        assert [verdict | {"file": str(path)} for verdict in verdicts] == expected
        assert errors.splitlines()[-1] == "note: stopped; bursts: 6, identified: 6, events: 0"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_the_log_of_gnuradio_goes_to_standard_error(start_fsei, query_bytes):
    process = start_fsei("watch", "home.fsei", "-", "--json", "--log", "/dev/full", *PIPE_OPTIONS)
    output, errors = finish_process(process, query_bytes)
    assert get_names(map(json.loads, output.splitlines())) == QUERY_NAMES
    assert "fsei_verdict_log :error:" in errors
    assert errors.endswith("errors: 6\n")


def test_live_source_opens_a_pipe_by_name(trained_model_path, query_bytes):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        source = fsei.live_source(f"/dev/fd/{relay.stdout.fileno()}", 250e3, 433.92e6, "cu8")
        relay.stdin.write(query_bytes)  # The block reads ahead before the flowgraph starts.
        relay.stdin.close()
        assert get_values(run_stream(source, fsei.identifier(trained_model_path, 0)), "emitter_id") == QUERY_NAMES


def test_identify_streams_from_an_open_pipe(start_fsei, query_bytes):
    process = start_fsei("identify", "home.fsei", "-", "--json", *PIPE_OPTIONS)
    process.stdin.write(query_bytes)
    process.stdin.flush()
    assert get_names(read_messages(process, 5)) == QUERY_NAMES[:5]
    assert get_names(map(json.loads, finish_process(process)[0].splitlines())) == QUERY_NAMES[5:]


def test_a_fifo_outlives_its_writers_and_the_recorded_bursts_train_a_model(start_fsei, query_bytes, tmp_path):
    fifo_path = tmp_path / sensors.FILE_NAME
    os.mkfifo(fifo_path)
    process = start_fsei("watch", "home.fsei", fifo_path, "--record", "bursts", "--log", "log.jsonl")
    expected = [*QUERY_NAMES, "unknown", *QUERY_NAMES]
    fifo_path.write_bytes(query_bytes + simulate_bytes(RADIOS[-1:], seed=11) + b"x")
    lines = [process.stdout.readline().decode() for _ in range(7)]
    fifo_path.write_bytes(query_bytes)
    lines += [process.stdout.readline().decode() for _ in range(6)]
    assert stop_process(process, signal.SIGINT)[0] == ""
    assert [line.split()[1:3] for line in lines] == [["burst", name] for name in expected]
    assert get_names(map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())) == expected
    assert sorted(train(tmp_path / "bursts", "physical").emitters) == sorted(NAMES)

    output, _ = finish_process(start_fsei("watch", "home.fsei", "bursts", "--json"))
    assert get_names(map(json.loads, output.splitlines())) == expected


def test_rtl_tcp_is_tuned_from_the_model_and_a_lost_connection_ends_the_burst(start_fsei, query_bytes):
    with RtlTcpServer() as server:
        process = start_fsei("watch", "home.fsei", server.url, "--json", "--gain", "12.5")
        client, commands = server.accept_client()
        assert commands == {
            rtl_tcp_server.SET_SAMPLE_RATE: 250_000,
            rtl_tcp_server.SET_FREQUENCY: 433_920_000,
            rtl_tcp_server.SET_DIGITAL_AGC: 0,
            rtl_tcp_server.SET_MANUAL_GAIN_MODE: 1,
            rtl_tcp_server.SET_GAIN: 125,
        }
        sent_sample_count = len(query_bytes) // 2 - 20_000  # Within the last burst.
        client.sendall(query_bytes[: 2 * sent_sample_count + 1])
        client.close()
        client, later_commands = server.accept_client()
        *whole_verdicts, truncated_verdict = read_messages(process, 6)
        assert get_names(whole_verdicts) == QUERY_NAMES[:5]
        assert truncated_verdict["start_sample"] + truncated_verdict["sample_count"] <= sent_sample_count
        assert later_commands == commands
        client.sendall(query_bytes)
        assert get_names(read_messages(process, 5)) == QUERY_NAMES[:5]
        assert "reconnections: " in stop_process(process, signal.SIGTERM)[1]


@pytest.mark.skipif(not shutil.which("rtl_433"), reason="rtl_433 is not installed; `make test` installs it")
def test_sensors_are_learned_through_rtl_433_and_published(start_fsei, start_broker, tmp_path):  # noqa: F811
    broker = start_broker()
    subscriber = broker.subscribe()
    options = ["--decoder", "rtl_433", "--decoder-args", "-C si", "--learn", "--json", "--mqtt", broker.url]
    process = start_fsei("watch", "new.fsei", "-", *PIPE_OPTIONS, *options)
    output, _ = finish_process(process, sensors.write_sensor_scenario(tmp_path).read_bytes())
    messages = list(map(json.loads, output.splitlines()))
    events = [message for message in messages if "event" in message]
    assert [event["event"] for event in events] == ["new_emitter"] * 3 + ["id_changed", "spoof_suspected"]
    assert len(messages) - len(events) == len(sensors.list_scenario_transmissions())
    for event in events:
        assert event["claimed_id"] in [message["claimed_id"] for message in messages[: messages.index(event)]]
    assert sorted(load_model(tmp_path / "new.fsei").emitters) == sorted(get_names(events[:3]))

    published = subscriber.read_until("fsei/status", "offline")
    assert [json.loads(text) for topic, text in published if topic == "fsei/events"] == events
    assert len({topic for topic, _ in published if topic.endswith("/temperature_C")}) == 3


@pytest.mark.parametrize("ending", ["sigterm", "closed_output"])
def test_an_interrupted_run_saves_its_clusters(start_fsei, run_cli, ending):
    process = start_fsei("watch", "home.fsei", "-", "--json", *PIPE_OPTIONS)
    unknown_bytes = simulate_bytes(RADIOS[-1:] * 8, seed=12)
    process.stdin.write(unknown_bytes)
    process.stdin.flush()
    cluster_id = read_messages(process, 7)[-1]["cluster_id"]
    if ending == "sigterm":
        process.terminate()
    else:
        process.stdout.close()
        process.stdin.write(unknown_bytes[:200_000])
        process.stdin.flush()
    assert process.wait() == 0
    assert process.stderr.read().splitlines()[-1].startswith(b"note: stopped; bursts: ")
    run_cli("rename", "home.fsei", cluster_id, "garage")


@pytest.mark.parametrize(
    ("datatype", "byte_count", "message"), [("cf32", None, b"are not cf32"), ("cu8", 0, b"ended without any samples")]
)
def test_an_invalid_pipe_is_an_error_and_stores_no_cluster(
    start_fsei, query_bytes, tmp_path, datatype, byte_count, message
):
    process = start_fsei("watch", "new.fsei", "-", "--learn", "--format", datatype, "--sample-rate", "250k")
    output, errors = process.communicate(query_bytes[:byte_count])
    assert (process.returncode, output) == (1, b"")
    assert message in errors.splitlines()[-1]
    assert read_model(tmp_path / "new.fsei").cluster_ids == ()


def test_a_decoder_that_finds_no_id_is_reported(start_fsei, query_bytes):
    options = ("--format", "cu8", "--sample-rate", "2M", "--decoder", "rtl_433", "--learn")
    assert "found no id" in finish_process(start_fsei("watch", "new.fsei", "-", *options), query_bytes)[1]


def test_a_signal_during_start_up_exits_cleanly(start_fsei):
    process = start_fsei("watch", "home.fsei", "-", *PIPE_OPTIONS)
    process.stdin.write(bytes(2**21))  # It exceeds the pipe's capacity, so it returns once the program is reading.
    process.stdin.flush()
    assert "stopped; bursts: 0" in stop_process(process, signal.SIGINT)[1]


def test_a_terminal_gets_a_table_without_markup(start_fsei, query_bytes):
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "24"}
    process = start_fsei("watch", "home.fsei", "-", *PIPE_OPTIONS, stdout=terminal, env=environment)
    finish_process(process, query_bytes)
    fcntl.fcntl(controller, fcntl.F_SETFL, os.O_NONBLOCK)
    with open(controller, "rb") as file:
        last_table = file.read().decode().rpartition("Emitter")[2]
    os.close(terminal)
    assert [line.split()[:2] for line in last_table.splitlines()[1:4]] == [[name, "2"] for name in sorted(NAMES)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new.fsei", "fifo"], "add --learn"),
        (["new.fsei", "fifo", "--learn", "--format", "cu8"], "with --sample-rate"),
        (["new.fsei", "rtl_tcp://127.0.0.1:0", "--learn"], "specify --sample-rate and --center-freq"),
        (["new.fsei", "fifo", "--learn", "--format", "cu8", "--sample-rate", "250"], "write it as in 250k"),
        (["home.fsei", "fifo"], "with --format"),
        (["home.fsei", "fifo", "--format", "cu8", "--center-freq", "868M"], "retune"),
        (["home.fsei", "rtl_tcp://127.0.0.1:0"], "cannot connect to rtl_tcp://127.0.0.1:0"),
        (["home.fsei", "rtl_tcp://127.0.0.1:0", "--gain", "high"], "--gain must be"),
        (["home.fsei", "fifo", "--decoder", "other"], "one of rtl_433"),
        (["home.fsei", "missing.cu8"], "cannot read missing.cu8"),
    ],
)
def test_invalid_options_are_errors_and_create_no_model(run_cli, trained_model_path, tmp_path, arguments, message):
    shutil.copy(trained_model_path, tmp_path)
    os.mkfifo(tmp_path / "fifo")
    assert message in run_cli("watch", *arguments, fails=True).error
    assert not (tmp_path / "new.fsei").exists()


def test_without_gnuradio_the_error_names_it(run_cli, model_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gnuradio.gr", None)
    assert "needs GNU Radio" in run_cli("watch", model_path, "air.cu8", fails=True).error
