import json
import queue
import signal
import subprocess
import sys
from urllib.parse import unquote

import pmt
import pytest
from gnuradio import fsei, gr, pdu

from flowgraphs import DONE_MESSAGE, TIMEOUT_SECONDS, run_messages, stop_flowgraph
from fsei_core import FseiError
from fsei_core.mqtt.config import load_broker_config
from fsei_core.mqtt.publisher import MqttPublisher
from fsei_core.mqtt.topics import MqttMessage, escape_topic_level
from mqtt_broker import start_broker  # noqa: F401

# ruff: noqa: F811

EVENT = {"event": "id_changed", "emitter_id": "shed", "claimed_id": "x/2", "previous_id": "x/1", "time": 1.0}
ISO_TIME = "1970-01-01T00:00:01.000Z"


def make_verdict(**entries):
    return pmt.to_pmt({"emitter_id": "shed", "known": True, "time": 1.0} | entries)


def start_sink(sink, verdicts=(), events=()):
    """Return a running flowgraph in which one source feeds both ports of `sink`, and a function that ends it."""
    flowgraph = gr.top_block()
    source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    for port, messages in (("events", map(pmt.to_pmt, events)), ("ids", verdicts)):
        flowgraph.msg_connect(source, "pdus", sink, port)
        for message in messages:
            sink._post(pmt.intern(port), message)
    flowgraph.start()

    def end_input():
        source._post(pmt.intern("system"), DONE_MESSAGE)
        flowgraph.wait()

    return flowgraph, end_input


def run_sink(sink, verdicts=(), events=()):
    _, end_input = start_sink(sink, verdicts, events)
    end_input()


def read_payloads(subscriber, topic):
    """Return the JSON payloads on `topic` until the sink goes offline."""
    return [json.loads(text) for name, text in subscriber.read_until("fsei/status", "offline") if name == topic]


def test_readings_appear_under_the_stable_name_only(start_broker):
    broker = start_broker()
    subscriber = broker.subscribe()
    readings = {"temperature_C": 21.5, "a/#": "text", "verified": True}
    genuine = make_verdict(claimed_id="x/2", claimed_emitter="Oregon/197/1", verified=False, decoded=readings)
    spoofed = make_verdict(claimed_id="x/2", verified=False, decoded={"temperature_C": 99.0})
    sink = fsei.mqtt_sink(f"{broker.url}/home/radio")
    run_sink(sink, [genuine, pmt.PMT_T, spoofed], [EVENT])
    pairs = subscriber.read_until("home/radio/status", "offline")
    assert pairs[0] == ("home/radio/status", "online")
    assert [topic for topic, _ in pairs].count("home/radio/verdicts") == 2
    payloads = {topic.removeprefix("home/radio/"): text for topic, text in pairs}
    assert json.loads(payloads.pop("events")) == EVENT | {"time": ISO_TIME}
    assert json.loads(payloads.pop("verdicts"))["decoded"] == {"temperature_C": 99.0}
    assert json.loads(payloads.pop("emitters/Oregon%2F197%2F1")) == readings | {"time": ISO_TIME, "verified": False}
    assert payloads == {
        "status": "offline",
        "emitters/Oregon%2F197%2F1/temperature_C": "21.5",
        "emitters/Oregon%2F197%2F1/a%2F%23": "text",
        "emitters/Oregon%2F197%2F1/time": ISO_TIME,
        "emitters/Oregon%2F197%2F1/verified": "false",
    }
    assert (sink.malformed, sink.dropped) == (1, 0)


def test_each_name_is_one_topic_level_that_the_broker_accepts(start_broker):
    names = ["a/b", "a%2Fb", "+", "#", "$SYS", "a\0b", "a\n\x85\uffff", "Küche 1", ".."]
    assert [unquote(escape_topic_level(name)) for name in names] == names
    broker = start_broker()
    subscriber = broker.subscribe()
    run_sink(fsei.mqtt_sink(broker.url), [make_verdict(claimed_emitter=name, decoded={"n": 1}) for name in names])
    topics = [topic.split("/") for topic, _ in subscriber.read_until("fsei/status", "offline")]
    assert [unquote(levels[2]) for levels in topics if len(levels) == 3] == names


@pytest.mark.parametrize("retain", [False, True])
def test_readings_are_retained_on_request(start_broker, retain):
    broker = start_broker()
    run_sink(fsei.mqtt_sink(broker.url, retain), [make_verdict(claimed_emitter="shed", decoded={"n": 1})])
    subscriber = broker.subscribe()
    run_sink(fsei.mqtt_sink(broker.url), events=[EVENT])
    assert (("fsei/emitters/shed/n", "1") in subscriber.read_until("fsei/events")) == retain


def test_the_end_of_input_delivers_everything_over_tls_in_each_run(start_broker):
    broker = start_broker(password=True, tls=True)
    subscriber = broker.subscribe()
    sink = fsei.mqtt_sink(broker.url)
    for _ in range(2):
        run_messages([make_verdict(index=index) for index in range(500)], sink, port="ids", output=None)
        assert [verdict["index"] for verdict in read_payloads(subscriber, "fsei/verdicts")] == list(range(500))
    assert sink.dropped == 0


@pytest.mark.parametrize(
    ("broker_arguments", "variables", "expected_cause"),
    [
        ({"password": True}, {"FSEI_MQTT_PASSWORD": "wrong-secret"}, "Not authorized"),
        ({"tls": True}, {"FSEI_MQTT_CA_FILE": ""}, "certificate verify failed"),
        ({"tls": True, "certificate_address": "127.0.0.2"}, {}, "mismatch"),
    ],
)
def test_a_failed_login_is_logged_once(start_broker, monkeypatch, broker_arguments, variables, expected_cause):
    broker = start_broker(**broker_arguments)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    log_lines = queue.Queue()
    publisher = MqttPublisher(load_broker_config(broker.url), 10, log_lines.put)
    publisher.enqueue_messages([MqttMessage("a", b"")], is_event=False)
    line = log_lines.get(timeout=TIMEOUT_SECONDS)
    publisher.stop(TIMEOUT_SECONDS)  # This makes a second attempt.
    assert expected_cause in line and "secret" not in line
    assert log_lines.empty() and publisher.take_dropped_count() == 1


def test_an_outage_drops_the_oldest_verdicts_and_keeps_the_events(start_broker):
    broker = start_broker()
    log_lines = queue.Queue()
    publisher = MqttPublisher(load_broker_config(broker.url), 5, log_lines.put)
    assert log_lines.get(timeout=TIMEOUT_SECONDS).startswith("connected")
    broker.kill()
    assert log_lines.get(timeout=TIMEOUT_SECONDS).startswith("lost the connection")
    for index in range(20):
        publisher.enqueue_messages([MqttMessage(f"record/{index}", b"1", retain=True)], is_event=index < 2)
    broker.start()
    subscriber = broker.subscribe()
    publisher.stop(TIMEOUT_SECONDS)
    topics = {topic for topic, _ in subscriber.read_until("fsei/status", "offline")}
    assert topics == {"fsei/status", *(f"record/{index}" for index in (0, 1, 17, 18, 19))}
    assert publisher.take_dropped_count() == 15


def test_a_message_that_the_broker_rejects_does_not_block_the_others(start_broker):
    broker = start_broker(options=["max_packet_size 1000"])
    subscriber = broker.subscribe()
    sink = fsei.mqtt_sink(broker.url)
    run_sink(sink, [make_verdict(label="x" * 2000), make_verdict(label="short")])
    assert json.loads(subscriber.read_until("fsei/verdicts")[-1][1])["label"] == "short"
    assert sink.dropped == 1


def test_without_a_broker_the_flowgraph_ends_and_counts_everything(start_broker):
    broker = start_broker()
    broker.kill()
    sink = fsei.mqtt_sink(broker.url, queue_size=10)
    run_sink(sink, [make_verdict()] * 100, [EVENT] * 3)
    assert sink.dropped == 103


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_hung_broker_prevents_neither_the_end_nor_a_stop(start_broker, is_stopped):
    broker = start_broker()
    subscriber = broker.subscribe()
    sink = fsei.mqtt_sink(broker.url)
    flowgraph, end_input = start_sink(sink)
    subscriber.read_until("fsei/status", "online")
    broker.process.send_signal(signal.SIGSTOP)
    for _ in range(100):
        sink._post(pmt.intern("ids"), make_verdict())
    if is_stopped:
        stop_flowgraph(flowgraph)
    else:
        end_input()
    assert sink.dropped == 100


def test_the_broker_reports_a_killed_process_as_offline(start_broker):
    broker = start_broker()
    subscriber = broker.subscribe()
    code = f"""
from fsei_core.mqtt import config, publisher
publisher.MqttPublisher(config.load_broker_config({broker.url!r}), 1, len)
input()"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        subscriber.read_until("fsei/status", "online")
        process.kill()
    assert subscriber.read_until("fsei/status") == [("fsei/status", "offline")]


@pytest.mark.parametrize(
    "url",
    [
        "mqtt://user:secret@127.0.0.1",
        "mqtt://user:1/secret@127.0.0.1",
        "mqtt://127.0.0.1:secret",
        "mqtt://127.0.0.1,user=a,pass=secret",
        "mqtt://127.0.0.1/a?password=secret",
        "mqtt://127.0.0.1/a/#",
        "mqtt://127.0.0.1:0",
        "http://127.0.0.1",
        "mqtt://",
    ],
)
def test_an_invalid_url_is_refused_and_not_quoted(url):
    with pytest.raises(FseiError, match="MQTT") as error:
        fsei.mqtt_sink(url)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("scheme", "name"),
    [("mqtt", "PASSWORD"), ("mqtt", "CA_FILE"), ("mqtts", "CA_FILE"), ("mqtts", "CERT_FILE"), ("mqtts", "KEY_FILE")],
)
def test_an_unusable_variable_is_named(monkeypatch, tmp_path, scheme, name):
    monkeypatch.delenv("FSEI_MQTT_USERNAME", raising=False)
    monkeypatch.setenv(f"FSEI_MQTT_{name}", str(tmp_path / "missing"))
    with pytest.raises(FseiError, match=f"FSEI_MQTT_{name}"):
        fsei.mqtt_sink(f"{scheme}://127.0.0.1")
