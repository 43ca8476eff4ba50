"""Reuse, release, overload and stop of the blocks."""

import gc
import json
import os
import weakref

import pmt
import pytest
from gnuradio import blocks, fsei, gr, pdu

from flowgraphs import MessageCollector, get_values, make_pdu, run_chain, run_messages, stop_flowgraph
from signals import make_noise, make_tone_bursts

MEBIBYTE = 2**20


@pytest.fixture
def recording_path(tmp_path):
    path = tmp_path / "a_250k.cf32"
    make_tone_bursts(60_000, [(30_000, 34_000)]).tofile(path)
    return path


class DetectorWrapper(gr.hier_block2):
    """A user's hierarchical block that keeps no reference to its child."""

    def __init__(self):
        gr.hier_block2.__init__(self, "wrapper", gr.io_signature(1, 1, gr.sizeof_gr_complex), gr.io_signature(0, 0, 0))
        detector = fsei.burst_detector(250e3)
        self.message_port_register_hier_out("pdus")
        self.connect(self, detector)
        self.msg_connect(detector, "pdus", self, "pdus")


def test_a_stopped_classifier_finishes_with_another_source(model_path, dataset_directory):
    flowgraph = gr.top_block()
    classifier = fsei.classifier(model_path)
    collector = MessageCollector()
    detector = fsei.burst_detector(0, model_path)
    source = fsei.recording_source(dataset_directory / "test/radio01", repeat=True)
    flowgraph.connect(source, detector)
    flowgraph.msg_connect(detector, "pdus", classifier, "pdus")
    flowgraph.msg_connect(classifier, "ids", collector, "ids")
    flowgraph.start()
    collector.wait_for_messages(1)
    stop_flowgraph(flowgraph)
    flowgraph.disconnect_all()
    del flowgraph, collector  # The classifier must not publish to the destroyed collector.

    next_source = fsei.recording_source(dataset_directory / "test/radio02/run01", "pdus", model_path=model_path)
    assert get_values(run_chain(next_source, classifier), "best_match") == ["radio02"] * 2
    assert classifier.malformed == 0


def test_rebuilt_flowgraphs_release_their_blocks_and_buffers(model_path, dataset_directory):
    def run_flowgraph():
        flowgraph = gr.top_block()
        source = fsei.recording_source(dataset_directory / "test/radio01/run01")
        identifier = fsei.identifier(model_path, 0)
        log = fsei.verdict_log(os.devnull)
        flowgraph.connect(source, identifier)
        flowgraph.msg_connect(identifier, "ids", log, "ids")
        flowgraph.run()
        return [weakref.ref(block) for block in (source, identifier, log)]

    run_flowgraph()
    gc.collect()
    buffer_count = gr.buffer_ncurrently_allocated()
    references = [reference for _ in range(4) for reference in run_flowgraph()]
    assert [reference() for reference in references] == [None] * 12
    assert gr.buffer_ncurrently_allocated() <= buffer_count + 1


def test_unreferenced_blocks_survive_in_an_unreferenced_hierarchical_block(recording_path):
    flowgraph = gr.top_block()
    store = blocks.message_debug()
    wrapper = DetectorWrapper()
    flowgraph.connect(fsei.recording_source(recording_path), wrapper)
    flowgraph.msg_connect(wrapper, "pdus", store, "store")
    reference = weakref.ref(wrapper)
    del wrapper
    gc.collect()
    flowgraph.run()
    assert store.num_messages() == 1
    del flowgraph
    assert reference() is None


def test_wait_mode_drops_and_counts_what_exceeds_the_memory_limit(tmp_path):
    vector = pmt.make_c32vector(MEBIBYTE, 0j)  # 8 MiB, which the messages share.
    messages = [pmt.cons(pmt.to_pmt({"emitter_id": "a", "pdu_num": index}), vector) for index in range(40)]
    log = fsei.verdict_log(tmp_path / "log")
    run_messages(messages, log, port="ids", output=None)
    numbers = [json.loads(line)["pdu_num"] for line in (tmp_path / "log").read_text().splitlines()]
    assert numbers == list(range(25, 40))
    assert log.dropped == 25


def test_stop_abandons_and_counts_the_backlog_from_another_module():
    message_count = 20_000
    flowgraph = gr.top_block()
    decomposer = fsei.icvmd(output="signal")
    collector = MessageCollector()
    flowgraph.msg_connect(pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL), "pdus", decomposer, "pdus")
    flowgraph.msg_connect(decomposer, "pdus", collector, "ids")
    message = make_pdu(make_noise(500))
    for _ in range(message_count):
        decomposer._post(pmt.intern("pdus"), message)
    flowgraph.start()
    collector.wait_for_messages(1)
    stop_flowgraph(flowgraph)
    assert 0 < decomposer.dropped < message_count
    assert decomposer.get_queue_depth() == 0
