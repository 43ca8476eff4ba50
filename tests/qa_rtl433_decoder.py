"""The rtl_433 decoder with the real program, the simulated sensors, and text in bounded memory."""

import os
import signal
from collections import Counter

import numpy as np
import pmt
import pytest
from gnuradio import fsei, gr
from gnuradio.fsei.runtime import pmt_conversion
from gnuradio.fsei.runtime.pmt_conversion import add_pdu_entries, to_burst, to_dictionary, to_pdu, to_pmt, to_python
from gnuradio.fsei.runtime.pmt_text import SymbolPool

from flowgraphs import TIMEOUT_SECONDS, MessageCollector, run_messages, run_stream, stop_flowgraph, unpack_pdu
from fsei_cli.doctor import _check_rtl_433
from fsei_core.burst import Burst
from fsei_core.decoding.messages import select_decoding
from fsei_core.errors import FseiError
from fsei_training.simulation.radios import generate_noise
from fsei_training.simulation.sensors import (
    FILE_NAME,
    SAMPLE_RATE,
    create_sensor_radios,
    format_claimed_id,
    list_scenario_transmissions,
    simulate_sensor_stream,
)

RADIO = create_sensor_radios(1)[0]


def make_burst(*sensor_ids, sample_rate=SAMPLE_RATE, gain=1.0, **metadata):
    gap_seconds = 0.03 if len(sensor_ids) > 1 else 0
    transmissions = [(RADIO, sensor_id, -4.5, 60) for sensor_id in sensor_ids]
    iq = simulate_sensor_stream(transmissions, gap_seconds=gap_seconds, sample_rate=sample_rate)
    return to_pdu(Burst(iq * gain, {"sample_rate": sample_rate} | metadata))


def make_noise_burst():
    return to_pdu(Burst(generate_noise(5000, np.random.default_rng(0)), {"sample_rate": SAMPLE_RATE}))


def decode_bursts(bursts, decoder=None):
    return run_messages(bursts, decoder or fsei.rtl433_decoder(), output="pdus")


def get_ids(messages):
    return [to_dictionary(message).get("claimed_id") for message in messages]


def test_bursts_pass_in_order_with_the_decoded_keys_added():
    bursts = [make_burst(7, label="kept"), make_noise_burst(), make_burst(0), make_burst(1, 2), make_burst(3, 3)]
    results = decode_bursts(bursts)
    assert get_ids(results) == [format_claimed_id(7), None, format_claimed_id(0), None, format_claimed_id(3)]
    decoded = {"model": "Fineoffset-WH2", "id": 7, "temperature_C": -4.5, "humidity": 60, "mic": "CRC"}
    assert unpack_pdu(results[0])[0] == to_dictionary(bursts[0]) | {
        "claimed_id": "Fineoffset-WH2/7",
        "decoded": decoded,
    }
    for burst, result in zip(bursts, results, strict=True):
        assert pmt.equal(pmt.cdr(burst), pmt.cdr(result))


def test_any_gain_rate_and_frequency_is_decoded():
    conditions = [
        {"gain": 1e-25},
        {"gain": 3e4},
        {"sample_rate": 1e6, "center_frequency": 868.3e6},
        {"sample_rate": 62.5e3, "decimation": 16, "relative_frequency": 2e5},
        {"sample_rate": 48e3},
        {"sample_rate": 5e6},
        {},
    ]
    results = decode_bursts([make_burst(index, **condition) for index, condition in enumerate(conditions)])
    assert get_ids(results) == [format_claimed_id(index) for index in range(len(conditions))]


def test_invalid_bursts_pass_and_are_counted():
    decoder = fsei.rtl433_decoder()
    without_rate = pmt.cons(pmt.make_dict(), pmt.cdr(make_burst(1)))
    bursts = [pmt.PMT_T, without_rate, make_burst(1, gain=np.nan), make_burst(1, gain=0), make_burst(2)]
    assert get_ids(decode_bursts(bursts, decoder)) == [None, None, None, format_claimed_id(2)]
    assert decoder.malformed == 3
    decoder = fsei.rtl433_decoder(sample_rate=SAMPLE_RATE)
    assert get_ids(decode_bursts([without_rate], decoder)) == [format_claimed_id(1)]


def test_flex_decoder_that_accepts_the_marker_reports_only_bursts():
    arguments = ["-R", "0", "-X", "n=any,m=OOK_PWM,s=500,l=1500,r=3000"]
    silence = make_burst(1, gain=0)
    results = [
        to_dictionary(pdu) for pdu in decode_bursts([silence, make_burst(1), silence], fsei.rtl433_decoder(arguments))
    ]
    assert ["decoded" in result for result in results] == [False, True, False]
    assert results[1]["decoded"]["rows"][0]["len"] == 48
    assert "claimed_id" not in results[1]


def test_default_configuration_file_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "rtl_433.conf").write_text("protocol 0\n")
    monkeypatch.chdir(tmp_path)
    assert get_ids(decode_bursts([make_burst(1)])) == [format_claimed_id(1)]
    assert get_ids(decode_bursts([make_burst(1)], fsei.rtl433_decoder(["-c", "rtl_433.conf"]))) == [None]


@pytest.mark.parametrize(("arguments", "cause"), [("-R 19", "list of strings"), (["-X", "n=x,m=none"], "exited")])
def test_invalid_arguments_raise_at_construction(arguments, cause):
    with pytest.raises(FseiError, match=cause):
        fsei.rtl433_decoder(arguments)


def test_missing_program_is_named_by_the_block_and_by_doctor(tmp_path, monkeypatch):
    assert _check_rtl_433().status == "ok"
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FseiError, match="rtl-433"):
        fsei.rtl433_decoder()
    status, message = _check_rtl_433()
    assert status == "note"
    assert "rtl-433" in message


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_one_process_runs_until_it_fails_and_ends_with_the_flowgraph(signal_number):
    decoder = fsei.rtl433_decoder(timeout=2)
    collector = MessageCollector()
    flowgraph = gr.top_block()
    flowgraph.msg_connect(decoder, "pdus", collector, "ids")

    def decode_and_get_pid(sensor_id, **metadata):
        decoder._post(pmt.intern("pdus"), make_burst(sensor_id, **metadata))
        assert get_ids([collector.messages.get(timeout=TIMEOUT_SECONDS)]) == [format_claimed_id(sensor_id)]
        return decoder._decoder._process._process.pid

    flowgraph.start()
    try:
        first_pid = decode_and_get_pid(1)
        assert decode_and_get_pid(2, sample_rate=SAMPLE_RATE / 4, decimation=4) == first_pid
        assert os.getpgid(first_pid) != os.getpgrp()  # Ctrl-C does not reach it.
        os.kill(first_pid, signal_number)
        second_pid = decode_and_get_pid(3)
    finally:
        stop_flowgraph(flowgraph)
    assert decoder.restarts == 1
    for pid in (first_pid, second_pid):
        with pytest.raises(ProcessLookupError):
            os.getpgid(pid)


def test_choice_among_models_does_not_depend_on_order_or_repeats():
    checked = {"model": "Z", "id": 1, "channel": 2, "mic": "CRC", "time": "@1s"}
    unchecked = {"model": "A", "id": 5, "time": "@1s"}
    for messages in ([checked, unchecked, unchecked], [unchecked, checked]):
        assert select_decoding(messages).claimed_id == "Z/1/2"
    assert select_decoding([checked, unchecked | {"mic": "CRC"}]).claimed_id == "A/5"
    assert select_decoding([checked, unchecked | {"mic": "CRC", "time": "@2s"}]) is None


def test_sensors_scenario_is_decoded_through_the_detector(run_cli, tmp_path):
    run_cli("simulate", "sensors", "-o", "demo")
    assert [path.name for path in (tmp_path / "demo").iterdir()] == [FILE_NAME]
    source = fsei.recording_source(str(tmp_path / "demo" / FILE_NAME))
    ids = get_ids(run_stream(source, fsei.burst_detector(SAMPLE_RATE), fsei.rtl433_decoder(), output="pdus"))
    transmissions = list_scenario_transmissions()
    assert ids == [format_claimed_id(transmission.sensor_id) for transmission in transmissions]
    assert sorted(Counter(transmission[:2] for transmission in transmissions).values()) == [3, 5, 6, 11, 11]


def test_nested_values_survive_serialization():
    value = {"a": [-1, None, 2**63, {"b": "é", "c": (1, 0.5)}], "d": True, "e": []}
    assert to_python(pmt.deserialize_str(pmt.serialize_str(to_pmt(value)))) == value


def test_text_beyond_the_limit_is_not_interned_and_is_still_read(monkeypatch):
    for key in ("claimed_id", "decoded"):
        monkeypatch.setitem(pmt_conversion._SYMBOLS_BY_KEY, key, SymbolPool(max_count=2, max_length=10))
    are_symbols = []
    for text in ("x" * 11, "a", "b", "é", "a"):
        pdu = add_pdu_entries(make_noise_burst(), {"claimed_id": text, "decoded": {"codes": [text]}})
        assert to_burst(pdu).meta["claimed_id"] == text
        assert to_dictionary(pdu)["decoded"] == {"codes": [text]}
        are_symbols.append(pmt.is_symbol(pmt.dict_ref(pmt.car(pdu), pmt.intern("claimed_id"), pmt.PMT_NIL)))
    assert are_symbols == [False, True, True, False, True]
