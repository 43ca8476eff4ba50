"""Helpers that build small, finite flowgraphs and run them to completion."""

import queue
import resource
import threading
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pmt
from gnuradio import blocks, gr, pdu

DONE_MESSAGE = pmt.cons(pmt.intern("done"), pmt.from_long(1))
TIMEOUT_SECONDS = 60


class MessageCollector(gr.basic_block):
    def __init__(self):
        gr.basic_block.__init__(self, "message_collector", None, None)
        self.messages = queue.Queue()
        self.message_port_register_in(pmt.intern("ids"))
        self.set_msg_handler(pmt.intern("ids"), self.on_message)

    def on_message(self, message):
        self.messages.put(message)

    def wait_for_messages(self, count):
        """Return the next `count` messages that arrive after this call."""
        self.messages = queue.Queue()
        return [self.messages.get(timeout=TIMEOUT_SECONDS) for _ in range(count)]


def stop_flowgraph(flowgraph):
    """Stop `flowgraph`, and fail if its threads do not end."""
    flowgraph.stop()
    waiter = threading.Thread(target=flowgraph.wait, daemon=True)
    waiter.start()
    waiter.join(TIMEOUT_SECONDS)
    assert not waiter.is_alive()


@contextmanager
def limit_file_size(byte_count):
    """Make writes beyond `byte_count` bytes of any file fail, as they do on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def make_pdu(iq, **metadata):
    return pmt.cons(pmt.to_pmt(metadata), pmt.init_c32vector(len(iq), np.asarray(iq, np.complex64).tolist()))


def unpack_pdu(message):
    """Return the metadata and the samples of a PDU."""
    return pmt.to_python(pmt.car(message)), np.array(pmt.c32vector_elements(pmt.cdr(message)), np.complex64)


def get_stored_messages(store):
    return [store.get_message(index) for index in range(store.num_messages())]


def get_values(messages, key):
    return [pmt.to_python(message)[key] for message in messages]


def make_file_source(path, repeat=False):
    return blocks.file_source(gr.sizeof_gr_complex, str(path), repeat)


def make_tag(offset, key, value):
    return gr.tag_utils.python_to_tag((offset, pmt.intern(key), value, pmt.intern("test")))


def run_stream(source, *chain, output="ids"):
    """Like `run_chain`, with the stream of `source` connected to the first block."""
    flowgraph = gr.top_block()
    flowgraph.connect(source, chain[0])
    return _connect_and_run(flowgraph, chain, output)


def run_chain(*chain, output="ids"):
    """Connect the blocks by their `pdus` ports, run them, and return the messages from the last block's `output`."""
    return _connect_and_run(gr.top_block(), chain, output)


def run_messages(messages, *chain, output="ids", port="pdus"):
    """Like `run_chain`, with `messages` queued on the first block's `port` by a source that then finishes."""
    flowgraph = gr.top_block()
    source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    flowgraph.msg_connect(source, "pdus", chain[0], port)
    for message in messages:
        chain[0]._post(pmt.intern(port), message)
    source._post(pmt.intern("system"), DONE_MESSAGE)
    return _connect_and_run(flowgraph, chain, output)


def _connect_and_run(flowgraph, chain, output):
    store = blocks.message_debug()
    for upstream, downstream in pairwise(chain):
        flowgraph.msg_connect(upstream, "pdus", downstream, "pdus")
    if output:
        flowgraph.msg_connect(chain[-1], output, store, "store")
    flowgraph.run()
    flowgraph.disconnect_all()
    return get_stored_messages(store)
