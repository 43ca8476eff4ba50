"""Export of an encoder, with its whitening, to ONNX. docs/research.md specifies the input and the metadata."""

import io
import json
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from .. import __version__
from ..dsp.front_end import FrontEnd
from ..errors import FseiError, wrap_errors
from .checkpoint import EncoderCheckpoint
from .runner import load_module, make_zero_input

INPUT_NAME = "windows"
OUTPUT_NAME = "embeddings"
OPSET_VERSION = 17
_TRACED_WINDOW_COUNT = 2  # A batch of one could be traced as a broadcast.
_OUTPUT_DESCRIPTION = "One whitened embedding per window. A burst's embedding is the mean over its windows."
_TRANSFORM_DESCRIPTIONS = {
    "iq": "The real and the imaginary part of each sample of the window.",
    "periodic": "The amplitude, the lag products at 1, 2 and 4 periods, and the level of the DC line.",
    "preamble": "One step: the carrier, the mean period's spectral lines, and each period's deviation from it.",
    "icvmd": "The ICVMD components relative to 1, 3 and 5 times the signal component's phase, pooled by 8.",
    "icvmd_periodic": "The periodic transform of the ICVMD signal component, of the sum, and of each special band.",
    "custom": "The method transform_windows of the encoder class that is registered as the architecture.",
}


class WhitenedEncoder(nn.Module):
    """The trained module without its logits, and with the whitening."""

    embedding_mean: Tensor
    whitening_matrix: Tensor

    def __init__(self, checkpoint: EncoderCheckpoint) -> None:
        super().__init__()
        self.module = load_module(checkpoint)
        self.register_buffer("embedding_mean", torch.tensor(checkpoint.embedding_mean))
        self.register_buffer("whitening_matrix", torch.tensor(checkpoint.whitening_matrix))

    def forward(self, windows: Tensor) -> Tensor:
        embeddings, _ = self.module(windows)
        return (embeddings - self.embedding_mean) @ self.whitening_matrix


def export_encoder(checkpoint: EncoderCheckpoint, front_end: FrontEnd) -> bytes:
    """Return the ONNX file. `front_end` is that of the checkpoint's signal class, and goes into the metadata."""
    if not find_spec("onnx"):
        raise FseiError('the export needs the package onnx; install it with pip install "gr-fsei[onnx]"')
    import onnx

    example = torch.from_numpy(make_zero_input(checkpoint)).repeat(_TRACED_WINDOW_COUNT, 1, 1)
    buffer = io.BytesIO()
    with wrap_errors(f"cannot export the encoder {checkpoint.architecture!r}"), warnings.catch_warnings():
        # The tracer warns of its deprecation, and of branches on the window's shape, which is fixed.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            WhitenedEncoder(checkpoint).eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_axes={INPUT_NAME: {0: "window"}, OUTPUT_NAME: {0: "window"}},
            opset_version=OPSET_VERSION,
            dynamo=False,  # The other exporter needs onnxscript as well.
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    onnx_model.producer_name = "gr-fsei"
    onnx_model.producer_version = __version__
    metadata = {key: json.dumps(value) for key, value in _describe_encoder(checkpoint, front_end).items()}
    onnx.helper.set_model_props(onnx_model, metadata)
    return onnx_model.SerializeToString()


def _describe_encoder(checkpoint: EncoderCheckpoint, front_end: FrontEnd) -> dict[str, Any]:
    encoder = checkpoint.encoder
    return {
        "architecture": checkpoint.architecture,
        "hyperparameters": checkpoint.hyperparameters,
        "front_end": asdict(front_end),
        "icvmd": checkpoint.icvmd and asdict(checkpoint.icvmd),
        "windows": {"selection": _get_window_selection(checkpoint), "length": checkpoint.window_length},
        "transform": {"name": encoder.transform_name, "description": _TRANSFORM_DESCRIPTIONS[encoder.transform_name]},
        "output": _OUTPUT_DESCRIPTION,
        "specification": f"docs/research.md of gr-fsei {__version__}",
    }


def _get_window_selection(checkpoint: EncoderCheckpoint) -> str:
    if checkpoint.use_leading_samples:
        return "leading"
    return "preamble" if checkpoint.encoder.period else "active"
