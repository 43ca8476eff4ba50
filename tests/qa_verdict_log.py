import json
import re
from datetime import datetime

import pmt
import pytest
from gnuradio import fsei, gr, pdu
from gnuradio.fsei.runtime.message_block import MessageBlock

from flowgraphs import DONE_MESSAGE, limit_file_size, run_chain, run_messages
from fsei_core import FseiError


def test_appended_records_match_the_identify_command(run_cli, model_path, dataset_directory, tmp_path):
    path = dataset_directory / "test/radio01/run01.sigmf-meta"
    log_path = tmp_path / "log"
    verdicts = run_chain(fsei.recording_source(path, "pdus", model_path=model_path), fsei.classifier(model_path))
    for _ in range(2):
        run_messages([pmt.PMT_T, *verdicts], fsei.verdict_log(log_path), port="ids", output=None)
    expected = [
        json.loads(line) | {"label": "radio01"}
        for line in run_cli("identify", model_path, path, "--json").out.splitlines()
    ]
    actual = [json.loads(line) for line in log_path.read_text().splitlines()]
    for record in actual:  # The host's time, since the file states none.
        assert re.fullmatch(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", record.pop("time"))
    assert actual == expected * 2


def test_newline_nan_and_complex_values_are_valid_json(tmp_path):
    verdict = pmt.to_pmt({"emitter_id": 'a"\nb', "snr_db": float("nan"), "gain": 1j})
    run_messages([verdict], fsei.verdict_log(tmp_path / "log"), port="ids", output=None)
    assert json.loads((tmp_path / "log").read_text()) == {"emitter_id": 'a"\nb', "snr_db": None, "gain": [0, 1]}


def test_unwritable_path_fails_at_construction(tmp_path):
    with pytest.raises(FseiError, match="cannot write"):
        fsei.verdict_log(tmp_path / "none/log")


def test_a_write_failure_leaves_only_whole_lines(tmp_path):
    verdicts = [pmt.to_pmt({"emitter_id": "a" * 100_000})] * 15
    log = fsei.verdict_log(tmp_path / "log")
    with limit_file_size(1_050_000):
        run_messages(verdicts, log, port="ids", output=None)
    assert len([json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]) == 10
    assert log.malformed == 5


def test_a_record_does_not_continue_an_unterminated_line(tmp_path):
    (tmp_path / "log").write_text('{"emitter')
    run_messages([pmt.to_pmt({"emitter_id": "a"})], fsei.verdict_log(tmp_path / "log"), port="ids", output=None)
    assert json.loads((tmp_path / "log").read_text().splitlines()[1]) == {"emitter_id": "a"}


def test_only_a_verdict_with_an_uptime_gets_the_system_time(tmp_path):
    verdicts = [pmt.to_pmt({"emitter_id": "a", "rx_time": (seconds, 0.5)}) for seconds in (86_400, 1_700_000_000)]
    run_messages(verdicts, fsei.verdict_log(tmp_path / "log"), port="ids", output=None)
    with_uptime, with_date = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert with_uptime["rx_time"] == [86_400, 0.5] and datetime.fromtimestamp(with_uptime["sys_time"]).year > 2020
    assert "sys_time" not in with_date


class Relay(MessageBlock):
    """Publishes each message on `ids` and then on `events`, and one more event when its input has ended."""

    def __init__(self):
        super().__init__("relay", "pdus", ("ids", "events"))

    def process_messages(self, messages):
        self.publish_messages("ids", messages)
        self.publish_messages("events", [pmt.dict_add(message, pmt.intern("event"), pmt.PMT_T) for message in messages])

    def flush(self):
        self.publish_messages("events", [pmt.to_pmt({"event": "last", "emitter_id": "a", "time": 1.0})])


def feed_relay(flowgraph, relay, message_count):
    source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    flowgraph.msg_connect(source, "pdus", relay, "pdus")
    for index in range(message_count):
        relay._post(pmt.intern("pdus"), pmt.to_pmt({"emitter_id": str(index)}))
    source._post(pmt.intern("system"), DONE_MESSAGE)


def test_each_event_follows_its_verdict_when_one_block_feeds_both_ports(tmp_path):
    flowgraph = gr.top_block()
    relay = Relay()
    log = fsei.verdict_log(tmp_path / "log")
    feed_relay(flowgraph, relay, 300)
    flowgraph.msg_connect(relay, "ids", log, "ids")
    flowgraph.msg_connect(relay, "events", log, "events")
    flowgraph.run()
    *records, last_record = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert last_record == {"event": "last", "emitter_id": "a", "time": "1970-01-01T00:00:01.000Z"}
    for index in range(300):
        assert ["event" in record for record in records if record["emitter_id"] == str(index)] == [False, True]


def test_the_log_waits_for_a_block_that_feeds_only_events(tmp_path):
    flowgraph = gr.top_block()
    log = fsei.verdict_log(tmp_path / "log")
    for port, message_count in (("ids", 1), ("events", 1000)):
        relay = Relay()
        feed_relay(flowgraph, relay, message_count)
        flowgraph.msg_connect(relay, port, log, port)
    flowgraph.run()
    assert len((tmp_path / "log").read_text().splitlines()) == 1002
