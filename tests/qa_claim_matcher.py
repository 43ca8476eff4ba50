"""The claim matcher: the forms of a claim, ambiguity, timeouts, the end of input and bounded memory."""

import json
import time
from datetime import datetime

import numpy as np
import pmt
import pytest
from gnuradio import blocks, fsei, gr, pdu
from gnuradio.fsei.runtime.pmt_conversion import to_dictionary, to_pmt

from flowgraphs import (
    DONE_MESSAGE,
    TIMEOUT_SECONDS,
    MessageCollector,
    get_stored_messages,
    make_pdu,
    run_messages,
    run_stream,
    stop_flowgraph,
)
from fsei_core.decoding.claims import parse_claim
from fsei_core.decoding.matching import ClaimMatcher
from fsei_core.errors import FseiError
from fsei_training.simulation.sensors import SAMPLE_RATE, create_sensor_radios, simulate_sensor_stream

START_TIME = 1_700_000_000  # 2023-11-14T22:13:20Z
CLAIMS_PORT = pmt.intern("claims")


def make_burst(seconds, **metadata):
    """Return a burst of 0.1 s that starts `seconds` into a stream of 1 kS/s."""
    timing = {"start_sample": round(1000 * seconds), "rx_time": (START_TIME + int(seconds), float(seconds % 1))}
    return make_pdu(np.ones(100), **({"sample_rate": 1000.0} | timing | metadata))


def make_byte_pdu(content, metadata=None):
    return pmt.cons(to_pmt(metadata), pmt.init_u8vector(len(content), list(content)))


def match_claims(claims, bursts, matcher=None):
    matcher = matcher or fsei.claim_matcher()
    for claim in claims:
        matcher._post(CLAIMS_PORT, to_pmt(claim) if isinstance(claim, dict | str) else claim)
    return [to_dictionary(message) for message in run_messages(bursts, matcher, output="pdus")]


def get_ids(results):
    return [result.get("claimed_id") for result in results]


def make_sensor_source(burst_count):
    iq = simulate_sensor_stream([(create_sensor_radios(1)[0], 0xFF)] * burst_count)
    return blocks.vector_source_c(iq)


@pytest.mark.parametrize(
    "timing",
    [
        {"rx_time": (START_TIME + 2, 0.52)},
        {"rx_time": START_TIME + 2.52},
        {"start_sample": 2480},
        {"start_sample": 630, "decimation": 4},
        {"time": 2.55},
        {"time": "@2.510000s"},
        {"time": START_TIME + 2.6},
        {"time": START_TIME + 2},
        {"time": "2023-11-14T22:13:22.5Z"},
        {"time": "2023-11-14T23:13:22+01:00"},
    ],
    ids=str,
)
def test_each_form_of_time_selects_its_burst(timing):
    results = match_claims([{"claimed_id": "a"} | timing], [make_burst(seconds) for seconds in (1.5, 2.5, 3.5)])
    assert get_ids(results) == [None, "a", None]


def test_date_without_offset_is_local_unless_time_zone_is_set(monkeypatch):
    claims = [{"id": 1, "time": "2023-11-15 07:13:22"}]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        local_results = match_claims(claims, [make_burst(2.5)])
        utc_results = match_claims(claims, [make_burst(2.5)], fsei.claim_matcher(time_zone="UTC"))
    time.tzset()
    assert get_ids(local_results + utc_results) == ["1", None]


def test_each_form_of_message_gives_the_id_and_the_fields():
    fields = {"model": "M", "id": 0, "channel": "A", "offset": -3, "rows": [{"data": "ff"}]}
    lines = [json.dumps(fields | {"time": seconds + 0.5}).encode() for seconds in range(6)]
    claims = [
        json.loads(lines[0]),
        lines[1].decode(),
        make_byte_pdu(b"\x00\x01", json.loads(lines[2])),
        make_byte_pdu(lines[3] + b"\n" + lines[4][:20]),
        make_byte_pdu(lines[4][20:] + b"\n"),
        make_byte_pdu(b"<165>1 2023-11-14T22:13:25Z host rtl_433 - - - " + lines[5]),
    ]
    results = match_claims(claims, [make_burst(seconds + 0.5) for seconds in range(6)])
    assert [(result["claimed_id"], result["decoded"]) for result in results] == [("M/0/A", fields)] * 6


def test_id_key_selects_the_id():
    claims = [{"icao": "4B1234", "id": 7, "time": 0.5}]
    assert get_ids(match_claims(claims, [make_burst(0.5)], fsei.claim_matcher(id_key="icao"))) == ["4B1234"]


@pytest.mark.parametrize(
    ("claims", "burst_times", "expected"),
    [
        ([("a", 1.07)], [1.0, 1.05], [None, None]),
        ([("a", 1)], [1.2, 1.6], [None, None]),
        ([("a", 1.01), ("b", 1.02)], [1.0], [None]),
        ([("a", 1.01), ("a", 1.02)], [1.0], ["a"]),
        ([("a", 1.13)], [1.0, 1.14], [None, "a"]),
        ([("a", 1.3)], [1.0], [None]),
        ([("a", None)], [1.0], ["a"]),
        ([("a", None)], [1.0, 5.0], [None, None]),
    ],
)
def test_only_unambiguous_claims_are_assigned(claims, burst_times, expected):
    claims = [{"claimed_id": claimed_id, "time": seconds} for claimed_id, seconds in claims]
    bursts = [make_burst(seconds) for seconds in burst_times]
    assert get_ids(match_claims(claims, bursts, fsei.claim_matcher(timeout=TIMEOUT_SECONDS))) == expected


def test_date_is_compared_with_the_arrival_of_a_burst_without_rx_time():
    claims = [{"id": "now", "time": datetime.now().isoformat()}, {"id": "old", "time": START_TIME}]
    matcher = fsei.claim_matcher(timeout=TIMEOUT_SECONDS)
    assert get_ids(match_claims(claims, [make_pdu(np.ones(10))], matcher)) == ["now"]


def test_invalid_input_is_counted_and_no_burst_is_lost():
    matcher = fsei.claim_matcher()
    claims = ["not JSON", {"time": 0.5}, {"id": 1, "time": "noon"}, pmt.PMT_T, {"id": 2, "time": 0.5}]
    bursts = [pmt.PMT_T, make_burst(0.5, start_sample="x"), make_burst(0.5)]
    assert get_ids(match_claims(claims, bursts, matcher)) == [None, "2"]
    assert matcher.malformed == 6
    with pytest.raises(FseiError, match="timeout"):
        fsei.claim_matcher(timeout=-1)


def test_claims_that_precede_all_bursts_are_kept():
    claims = [{"id": index, "start_sample": 1000 * index} for index in range(700)]
    results = match_claims(claims[::-1], [make_burst(index) for index in range(700)])
    assert get_ids(results) == [str(index) for index in range(700)]


def test_last_burst_leaves_without_another_message_after_the_claims_have_ended():
    matcher = fsei.claim_matcher(timeout=0.05)
    burst_source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    claim_source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    collector = MessageCollector()
    flowgraph = gr.top_block()
    flowgraph.msg_connect(burst_source, "pdus", matcher, "pdus")
    flowgraph.msg_connect((claim_source, "pdus"), (matcher, "claims"))
    flowgraph.msg_connect(matcher, "pdus", collector, "ids")
    for index in range(3):
        matcher._post(CLAIMS_PORT, to_pmt({"id": index, "time": index + 0.5}))
    claim_source._post(pmt.intern("system"), DONE_MESSAGE)
    flowgraph.start()
    try:
        for index in range(3):
            matcher._post(pmt.intern("pdus"), make_burst(index + 0.5))
            assert to_dictionary(collector.messages.get(timeout=TIMEOUT_SECONDS))["claimed_id"] == str(index)
    finally:
        stop_flowgraph(flowgraph)


def test_run_returns_if_claims_is_not_connected():
    chain = (fsei.burst_detector(SAMPLE_RATE), fsei.claim_matcher(timeout=3600))
    assert len(run_stream(make_sensor_source(2), *chain, output="pdus")) == 2


@pytest.mark.parametrize("source_finishes", [True, False])
def test_run_returns_if_claims_is_connected(source_finishes):
    detector = fsei.burst_detector(SAMPLE_RATE)
    matcher = fsei.claim_matcher(timeout=3600 if source_finishes else 0.05)
    store = blocks.message_debug()
    flowgraph = gr.top_block()
    flowgraph.connect(make_sensor_source(2), detector)
    flowgraph.msg_connect(detector, "pdus", matcher, "pdus")
    flowgraph.msg_connect(matcher, "pdus", store, "store")
    if source_finishes:  # Its claims follow their bursts.
        claim_source = fsei.rtl433_decoder()
        flowgraph.msg_connect(detector, "pdus", claim_source, "pdus")
    else:
        claim_source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    flowgraph.msg_connect(claim_source, "pdus", matcher, "claims")
    flowgraph.run()
    expected_id = "Fineoffset-WH2/255" if source_finishes else None
    assert get_ids(map(to_dictionary, get_stored_messages(store))) == [expected_id] * 2


def test_unmatched_claims_and_waiting_bursts_are_bounded():
    matcher = ClaimMatcher()
    for seconds in range(1000):
        matcher.claims.add_claim(parse_claim({"id": 1, "time": seconds + 0.5}, seconds))
        extents = matcher.compute_extents({"start_sample": 1000 * seconds, "sample_rate": 1000}, 100, seconds, 0)
        matcher.add_burst(None, 100, extents, seconds)
        matcher.release_bursts(seconds)
    assert len(matcher.claims) < 70

    for _ in range(2000):
        matcher.claims.add_claim(parse_claim({"id": 1, "data": "f" * 60_000}, 1000))
    assert len(matcher.claims) < 1200

    matcher = ClaimMatcher()
    for index in range(600):
        matcher.add_burst(index, 100, {}, 0)
    assert [index for index, _ in matcher.release_bursts(0)] == list(range(600 - 512))
