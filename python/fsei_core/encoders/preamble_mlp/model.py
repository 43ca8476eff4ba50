"""The preamble MLP. The names of layers and buffers are keys in the model file."""

import torch
from torch import Tensor, nn

from ..module import EncoderModule

_MAX_Z_SCORE = 6.0


class PreambleMlp(EncoderModule):
    """Two hidden layers beside a linear path, which passes the carrier at full resolution.

    It is trained on pairs of bursts and has no classifier head, so the logits have no columns.
    """

    input_offset: Tensor
    input_scale: Tensor

    def __init__(self, in_channels: int, hidden_size: int, embedding_size: int) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.layers = nn.Sequential(
            nn.Linear(in_channels, hidden_size),
            nn.BatchNorm1d(hidden_size),
            nn.GELU(),
            nn.Linear(hidden_size, hidden_size),
            nn.BatchNorm1d(hidden_size),
            nn.GELU(),
            nn.Linear(hidden_size, embedding_size),
        )
        self.shortcut = nn.Linear(in_channels, embedding_size)
        self.register_buffer("input_offset", torch.zeros(in_channels))
        self.register_buffer("input_scale", torch.ones(in_channels))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        x = ((windows[:, 0] - self.input_offset) / self.input_scale).clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        embeddings = self.layers(x) + self.shortcut(x)
        return embeddings, embeddings[:, :0]
