"""The baselines of the speed benchmarks: conventional implementations of the same operations."""

import io

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fsei_core import Burst
from fsei_core.encoders.cvcnn.model import Cvcnn
from fsei_core.encoders.runner import load_module

MOVING_AVERAGE_LENGTH = 32


class ReferenceCvcnn(nn.Module):
    """The CVCNN with the parameters of `module`, computed with four real convolutions per stage."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, windows):
        x = ((windows - self.module.input_offset) / self.module.input_scale).transpose(1, 2)
        for stage in self.module.stages:
            real, imag = x.chunk(2, 1)
            norm = stage.norm
            x = torch.cat((stage.real(real) - stage.imag(imag), stage.real(imag) + stage.imag(real)), 1).relu()
            x = functional.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, self.training)
            x = functional.max_pool1d(x, 2)
        return x.flatten(1), self.module.head(x.flatten(1))


def load_reference_module(checkpoint):
    module = load_module(checkpoint)
    return (ReferenceCvcnn(module) if isinstance(module, Cvcnn) else module).eval()


def create_onnx_block_type(model, example, thread_count=1):
    """Return a block class that runs ONNX Runtime on one burst at a time, after fsei's own input transform.

    It publishes only the best match, without open-set rejection or a confidence.
    """
    import onnxruntime
    import pmt
    from gnuradio import gr

    from fsei_core.dsp.active_intervals import find_active_intervals
    from fsei_core.model.analyzer import compute_components

    checkpoint = model.signal_classes[0].encoder
    graph = io.BytesIO()
    torch.onnx.export(
        load_reference_module(checkpoint), torch.from_numpy(example), graph, input_names=["x"], dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.getvalue(), options)

    class OnnxBlock(gr.basic_block):
        def __init__(self):
            gr.basic_block.__init__(self, "onnx", None, None)
            self.message_port_register_in(pmt.intern("pdus"))
            self.message_port_register_out(pmt.intern("ids"))
            self.set_msg_handler(pmt.intern("pdus"), self.handle_pdu)

        def handle_pdu(self, pdu):
            iq = np.asarray(pmt.to_python(pmt.cdr(pdu)), np.complex64)
            if pmt.dict_has_key(pmt.car(pdu), pmt.intern("parts")):
                components = iq.reshape(len(checkpoint.icvmd.part_names), -1)
                iq = components.sum(0)
            else:
                iq = model.signal_classes[0].analyzer.front_end.preprocess_burst(Burst(iq))
                components = compute_components(iq, checkpoint.icvmd)
            logits = session.run(None, {"x": checkpoint.make_inputs(components, find_active_intervals(iq))})[1]
            name = pmt.intern(model.emitters[logits.mean(0).argmax()])
            self.message_port_pub(pmt.intern("ids"), pmt.dict_add(pmt.car(pdu), pmt.intern("best_match"), name))

    return OnnxBlock


def connect_standard_detector(top_block, source, threshold):
    """Connect `source` to an energy detector made of GNU Radio's standard blocks."""
    from gnuradio import blocks, gr

    chain = [
        blocks.complex_to_mag_squared(),
        blocks.moving_average_ff(MOVING_AVERAGE_LENGTH, 1 / MOVING_AVERAGE_LENGTH),
        blocks.threshold_ff(threshold / 2, threshold),
        blocks.float_to_short(),
    ]
    tagger = blocks.burst_tagger(gr.sizeof_gr_complex)
    sink = blocks.null_sink(gr.sizeof_gr_complex)
    top_block.connect(source, *chain, (tagger, 1))
    top_block.connect(source, tagger, sink)


def import_vmd_peers():
    import fast_vmdpy
    import vmdpy
    import vmdrs_py

    return {"vmdpy": vmdpy.VMD, "fast-vmdpy": fast_vmdpy.VMD, "vmdrs-py": vmdrs_py.VMD}
