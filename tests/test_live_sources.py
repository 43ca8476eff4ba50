"""Pipes and radios as sources of samples, the choice of a radio's tuning, and `fsei identify` on a FIFO."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import rtl_tcp_server
from fsei_core import FseiError, load_model, open_recording
from fsei_core.io.live.pipe import PipeConnection
from fsei_core.io.live.read_ahead import ReadAheadBuffer
from fsei_core.io.live.rtl_tcp import RtlTcpConnection, round_up_sample_rate
from fsei_core.io.live.sample_stream import SampleStream
from fsei_core.io.live.sources import open_live_source
from fsei_core.model.tuning import choose_tuning
from rtl_tcp_server import RtlTcpServer
from signals import make_noise


@pytest.fixture
def fifo_path(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


@pytest.fixture
def server():
    with RtlTcpServer() as server:
        yield server


def connect_radio(server, gain_db=20, buffer_options=None, **server_options):
    """Return the client's buffer, the server's socket and the commands."""
    connection = RtlTcpConnection(server.url, 250e3, 433.92e6, gain_db)
    with ThreadPoolExecutor() as executor:
        accepted = executor.submit(server.accept_client, **server_options)
        return ReadAheadBuffer(connection, **(buffer_options or {})), *accepted.result()


def read_segment(buffer):
    """Return the bytes before the next gap or the end."""
    data = b""
    while chunk := buffer.read_chunk(1):
        data += chunk.data
        if chunk.ends_segment:
            break
    return data


@pytest.mark.parametrize(("datatype", "dtype"), [("cu8", "u1"), ("cs16", "<i2"), ("ci16_be", ">i2"), ("cf32", "<f4")])
def test_samples_split_across_reads_equal_those_of_a_file(tmp_path, fifo_path, datatype, dtype):
    data = np.arange(40).astype(dtype).tobytes()
    (tmp_path / "samples.raw").write_bytes(data)
    expected = open_recording(tmp_path / "samples.raw", 1e6, sample_format=datatype).segments[0].samples.read(0, 20)
    stream = SampleStream(ReadAheadBuffer(PipeConnection(str(fifo_path), follow=False)), 1e6, None, datatype)
    with open(fifo_path, "wb", buffering=0) as writer:
        writer.write(data[:11])
        while not len(first_samples := stream.read_chunk().iq):
            pass
        writer.write(data[11:] + b"x")
    later_samples = [chunk.iq for chunk in iter(stream.read_chunk, None)]
    np.testing.assert_array_equal(np.concatenate([first_samples, *later_samples]), expected)


def test_a_full_buffer_blocks_a_pipe_and_loses_nothing(fifo_path):
    data = np.random.default_rng(0).bytes(2**22)
    buffer = ReadAheadBuffer(PipeConnection(str(fifo_path), follow=False), capacity=1000)
    threading.Thread(target=fifo_path.write_bytes, args=(data,), daemon=True).start()
    chunks = [chunk.data for chunk in iter(lambda: buffer.read_chunk(1), None)]
    assert b"".join(chunks) == data
    assert max(map(len, chunks)) <= 1000 + 2**18  # The capacity and one read.


def test_a_named_fifo_is_reopened_also_after_a_stop(fifo_path):
    buffer = open_live_source(str(fifo_path))
    for data in (b"first", b"second", b"third"):
        fifo_path.write_bytes(data)
        assert read_segment(buffer) == data
        buffer.stop()
        buffer.start()
    buffer.stop()


def test_an_anonymous_pipe_ends_with_its_writer():
    read_descriptor, write_descriptor = os.pipe()
    buffer = open_live_source(f"/dev/fd/{read_descriptor}")
    os.write(write_descriptor, b"only")
    os.close(write_descriptor)
    assert read_segment(buffer) == b"only"
    assert buffer.read_chunk(1) is None
    os.close(read_descriptor)


def test_a_fifo_name_states_the_metadata_and_a_wrong_datatype_is_an_error(tmp_path):
    path = tmp_path / "air_433.92M_250k.cu8"
    os.mkfifo(path)
    stream = SampleStream(ReadAheadBuffer(PipeConnection(str(path), follow=False)), None, None, None, 1e6)
    assert (stream.datatype, stream.sample_rate, stream.center_frequency) == ("cu8", 250e3, 433.92e6)
    path.write_bytes(make_noise(2**14).astype(np.complex64).tobytes())
    with pytest.raises(FseiError, match="they look like cf32"):
        list(iter(stream.read_chunk, None))


def test_atypical_first_samples_are_no_error_and_are_not_lost(fifo_path):
    noise = np.random.default_rng(0).normal(127.5, 5, 2**19).astype(np.uint8)
    data = make_noise(2**14).astype(np.complex64).tobytes() + noise.tobytes()
    buffer = ReadAheadBuffer(PipeConnection(str(fifo_path), follow=False))
    stream = SampleStream(buffer, 1e6, None, "cu8")
    with open(fifo_path, "wb", buffering=0) as writer:
        writer.write(data[: 2**16])
        chunks = [stream.read_chunk().iq for _ in range(3)]
        writer.write(data[2**16 :])
    chunks += [chunk.iq for chunk in iter(stream.read_chunk, None)]
    assert sum(map(len, chunks)) == len(data) // 2


def test_automatic_gain_sends_no_gain(server):
    buffer, _, commands = connect_radio(server, gain_db=None, command_count=4)
    buffer.stop()
    assert commands[rtl_tcp_server.SET_MANUAL_GAIN_MODE] == 0
    assert rtl_tcp_server.SET_GAIN not in commands


def test_a_silent_server_is_reconnected_and_retuned(server, caplog):
    buffer, client, first_commands = connect_radio(server, buffer_options={"silence_timeout": 0.5})
    client.sendall(b"IQI")
    client, second_commands = server.accept_client()
    client.sendall(b"iq")
    assert [read_segment(buffer), read_segment(buffer)] == [b"IQ", b"iq"]
    assert second_commands == first_commands
    assert "no samples for 0.5 s" in caplog.text
    server.accept_client()
    buffer.stop()


def test_an_overloaded_radio_drops_whole_samples_and_counts_them(server):
    buffer, client, _ = connect_radio(server, buffer_options={"capacity": 1000})
    client.sendall(b"IQ" * 2**19)
    client.close()
    server.accept_client()  # The client reconnects after it has read everything.
    assert read_segment(buffer) == b""
    remainder = read_segment(buffer)
    buffer.stop()
    assert buffer.dropped_sample_count > 0
    assert remainder == b"IQ" * (2**19 - buffer.dropped_sample_count)


def test_a_server_of_another_protocol_is_rejected(server):
    with pytest.raises(FseiError, match="not an rtl_tcp server"):
        connect_radio(server, header=b"SSH-2.0-test", command_count=0)


@pytest.mark.parametrize(
    ("source", "message"),
    [("rtl_tcp://", "host is missing"), ("rtl_tcp://127.0.0.1:x", "HOST:PORT"), ("missing.cu8", "must be -, a FIFO")],
)
def test_an_invalid_source_is_an_error(source, message):
    with pytest.raises(FseiError, match=message):
        open_live_source(source, 250e3, 433.92e6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("driver=null,type=null", "no receive channel"), ("driver=absent", "SoapySDRUtil --find")],
)
def test_an_unusable_soapy_device_is_an_error(arguments, message):
    pytest.importorskip("SoapySDR")
    with pytest.raises(FseiError, match=message):
        open_live_source(f"soapy:{arguments}", 250e3, 433.92e6)


def test_soapy_without_its_python_module_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "SoapySDR", None)
    with pytest.raises(FseiError, match="python3-soapysdr"):
        open_live_source("soapy:driver=null,type=null", 250e3, 433.92e6)


def test_the_tuning_covers_the_most_signal_classes(model_path):
    signal_class = load_model(model_path).signal_classes[0]

    def tune_class(center_frequency):
        front_end = replace(
            signal_class.analyzer.front_end,
            sample_rate=250e3,
            center_frequency=center_frequency,
            occupied_band=(-20e3, 20e3),
            band=None,
        )
        return replace(signal_class, analyzer=replace(signal_class.analyzer, front_end=front_end))

    classes = [tune_class(frequency) for frequency in (433.92e6, 868.3e6, 868.95e6)]
    assert choose_tuning(classes[:2], None, None) == (250e3, 433.92e6)
    assert choose_tuning(classes, None, None) == (1.024e6, 868.625e6)
    assert choose_tuning(classes, None, 868.3e6) == (1.8e6, 868.3e6)
    assert choose_tuning(classes, 300e3, None) == (300e3, 433.92e6)
    assert [round_up_sample_rate(rate) for rate in (100e3, 500e3, 1e6)] == [250e3, 1.024e6, 1e6]
    with pytest.raises(FseiError, match="specify --center-freq$"):
        choose_tuning([tune_class(None)], None, None)


def test_identify_gives_a_fifo_the_verdicts_of_its_file(run_cli, model_path, dataset_directory, fifo_path, tmp_path):
    segment = open_recording(next(dataset_directory.glob("test/*/*.sigmf-meta"))).segments[0]
    data = segment.samples.read(0, len(segment.samples)).tobytes()
    (tmp_path / "air.raw").write_bytes(data)
    arguments = ["--format", "cf32", "--sample-rate", load_model(model_path).sample_rate, "--json"]
    expected = list(map(json.loads, run_cli("identify", model_path, "air.raw", *arguments).out.splitlines()))
    threading.Thread(target=fifo_path.write_bytes, args=(data,), daemon=True).start()
    actual = list(map(json.loads, run_cli("identify", model_path, "fifo", *arguments).out.splitlines()))
    assert actual == [verdict | {"file": "fifo"} for verdict in expected]
    assert any(verdict["known"] for verdict in actual)
    assert "only FILE" in run_cli("identify", model_path, "fifo", "air.raw", fails=True).error
