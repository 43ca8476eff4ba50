"""A user's network between the input standardization and a linear head. The names are keys in the model file."""

import torch
from torch import Tensor, nn

from ...errors import FseiError, wrap_errors
from ..module import EncoderModule

_PROBE_WINDOW_COUNT = 2


class PluginModule(EncoderModule):
    input_offset: Tensor
    input_scale: Tensor

    def __init__(self, network_class: type, channel_count: int, length: int, class_count: int) -> None:
        super().__init__()
        probe_shape = (_PROBE_WINDOW_COUNT, channel_count, length)
        # A model is loaded on the meta device, where a tensor outside the state dict would stay without values.
        with torch.device("cpu"), wrap_errors(f"{network_class.__name__}({channel_count}, {length}) failed"):
            self.network = network_class(channel_count, length).eval()
            with torch.no_grad():
                output_shape = tuple(self.network(torch.zeros(probe_shape)).shape)
        if len(output_shape) != 2 or output_shape[0] != _PROBE_WINDOW_COUNT:
            raise FseiError(
                f"{network_class.__name__} maps shape {probe_shape} to {output_shape}, "
                f"expected ({_PROBE_WINDOW_COUNT}, embedding_size)"
            )
        self.embedding_size = output_shape[1]
        self.head = nn.Linear(self.embedding_size, class_count)
        self.register_buffer("input_offset", torch.zeros(channel_count))
        self.register_buffer("input_scale", torch.ones(channel_count))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        standardized = (windows - self.input_offset) / self.input_scale
        embeddings = self.network(standardized.transpose(1, 2).contiguous()).float()
        return embeddings, self.head(embeddings)
