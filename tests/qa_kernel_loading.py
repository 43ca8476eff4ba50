"""A flowgraph loads its kernels at construction. Each test has its own process, in which none is loaded yet."""

import subprocess
import sys

import pytest

from signals import read_capture

FLOWGRAPH_SCRIPT = """
import gc, sys
from gnuradio import blocks, fsei, gr
from fsei_core.jit import Kernel

def list_loaded_kernels():
    return {value.__name__ for value in gc.get_objects() if isinstance(value, Kernel) and value.signatures}

model_path, recording_path = sys.argv[1:]
flowgraph = gr.top_block()
source = fsei.recording_source(recording_path)
block = %s
sink = blocks.message_debug()
flowgraph.connect(source, block)
flowgraph.msg_connect(block, "pdus", sink, "store")
loaded_kernels = list_loaded_kernels()
flowgraph.run()
assert sink.num_messages() > 0
assert list_loaded_kernels() == loaded_kernels, list_loaded_kernels() - loaded_kernels
"""


@pytest.mark.parametrize("constructor", ["fsei.burst_detector(1e6)", "fsei.identifier(model_path, 1e6)"])
def test_no_kernel_is_loaded_in_mid_stream(constructor, model_path, dataset_directory, tmp_path):
    recording_path = tmp_path / "capture_1000k.cf32"
    read_capture(dataset_directory / "test/radio01").tofile(recording_path)
    subprocess.run([sys.executable, "-c", FLOWGRAPH_SCRIPT % constructor, model_path, recording_path], check=True)
