import pmt
import pytest
from gnuradio import fsei, gr

from flowgraphs import TIMEOUT_SECONDS, MessageCollector, stop_flowgraph, unpack_pdu
from fsei_core import FseiError
from signals import make_tone_bursts

zmq = pytest.importorskip("zmq")

BURST_COUNT = 600  # More than the source may queue.


@pytest.fixture
def address(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('zmq')}/socket"


@pytest.fixture
def recording_path(tmp_path):
    path = tmp_path / "a_10k.cf32"
    spans = [(5000 + 1000 * index, 5200 + 1000 * index) for index in range(BURST_COUNT)]
    make_tone_bursts(spans[-1][1] + 5000, spans).tofile(path)
    return path


def start_sensor(recording_path, sink):
    """Return a running flowgraph, once it has published a burst to `sink`."""
    flowgraph = gr.top_block()
    source = fsei.recording_source(recording_path, "pdus")
    collector = MessageCollector()
    flowgraph.msg_connect(source, "pdus", sink, "pdus")
    flowgraph.msg_connect(source, "pdus", collector, "ids")
    flowgraph.collector = collector
    flowgraph.start()
    collector.messages.get(timeout=TIMEOUT_SECONDS)
    return flowgraph


def test_a_receiver_that_starts_late_gets_every_burst_in_order(recording_path, address):
    sink = fsei.zeromq_sink(address)
    flowgraph = start_sensor(recording_path, sink)
    with zmq.Context() as context, context.socket(zmq.PULL) as receiver:
        receiver.setsockopt(zmq.RCVTIMEO, TIMEOUT_SECONDS * 1000)
        receiver.bind(address)
        messages = [pmt.deserialize_str(receiver.recv()) for _ in range(BURST_COUNT)]
        flowgraph.wait()
    burst_indices = [round((unpack_pdu(message)[0]["start_sample"] - 5000) / 1000) for message in messages]
    assert burst_indices == list(range(BURST_COUNT))
    assert (sink.dropped, sink.malformed) == (0, 0)


def test_stop_interrupts_a_waiting_source_and_counts_the_unsent_bursts(recording_path, address):
    sink = fsei.zeromq_sink(address)
    stop_flowgraph(start_sensor(recording_path, sink))
    assert 0 < sink.dropped < BURST_COUNT


def test_an_invalid_address_fails_at_construction():
    with pytest.raises(FseiError, match="cannot connect to 'no-protocol'"):
        fsei.zeromq_sink("no-protocol")
