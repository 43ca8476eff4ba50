"""The network of ICVMD-SAT: a residual CNN and a TCN encode each segment, and attention weights the segments.

The names of layers and buffers are keys in the model file.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..module import EncoderModule, view_as_image
from .input import POOL_SIZE, SIGNAL_CHANNEL_COUNT

SEGMENT_LENGTH = 16  # Samples per segment, before pooling.
_DILATIONS = (1, 2, 4, 8)
_ATTENTION_WIDTH_DIVISOR = 4


def _build_convolution(
    in_channels: int, out_channels: int, kernel_size: int = 1, padding: int = 0, dilation: int = 1
) -> nn.Conv2d:
    """Return a convolution along time, for the layout of `view_as_image`."""
    return nn.Conv2d(in_channels, out_channels, (1, kernel_size), padding=(0, padding), dilation=(1, dilation))


class ResidualCnn(nn.Module):
    """Computes one feature vector for each `patch_length` time steps of the input."""

    def __init__(self, in_channels: int, out_channels: int, patch_length: int) -> None:
        super().__init__()
        self.patch_length = patch_length
        self.stem = nn.Linear(in_channels * patch_length, out_channels)
        self.first = _build_convolution(out_channels, out_channels, kernel_size=3, padding=1)
        self.second = _build_convolution(out_channels, out_channels, kernel_size=3, padding=1)

    def forward(self, windows: Tensor) -> Tensor:
        window_count, length, channel_count = windows.shape
        if length % self.patch_length:
            windows = functional.pad(windows, (0, 0, 0, -length % self.patch_length))
        patches = windows.reshape(window_count, -1, self.patch_length * channel_count)
        x = view_as_image(self.stem(patches))
        return x + self.second(self.first(x).relu_())


class Tcn(nn.Module):
    """Causal dilated convolutions (Eq. 16 to 18), whose outputs are concatenated and projected by a 1 × 1 layer."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _build_convolution(channel_count, channel_count, kernel_size=2, padding=dilation, dilation=dilation)
            for dilation in _DILATIONS
        )
        self.mix = _build_convolution(len(_DILATIONS) * channel_count, channel_count)

    def forward(self, x: Tensor) -> Tensor:
        layer_outputs = []
        hidden = x
        for layer in self.layers:
            hidden = hidden + layer(hidden).relu_()[..., : x.shape[-1]]  # Truncation makes the convolution causal.
            layer_outputs.append(hidden)
        return x + self.mix(torch.cat(layer_outputs, 1))


class TcnSam(EncoderModule):
    """Accepts windows of any length. The attention branch reads only the signal component's channels.

    With `hard_voting`, each segment contributes a one-hot vote instead of its logits. `use_tcn`, `use_attention` and
    `patch_length` are for ablations. The backbone reads the channels from `first_backbone_channel` on.
    """

    input_offset: Tensor
    input_scale: Tensor

    def __init__(
        self,
        class_count: int,
        in_channels: int,
        embedding_size: int,
        use_tcn: bool = True,
        use_attention: bool = True,
        hard_voting: bool = False,
        patch_length: int = SEGMENT_LENGTH // POOL_SIZE,
        first_backbone_channel: int = 0,
    ) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.hard_voting = hard_voting
        self.first_backbone_channel = first_backbone_channel
        self.backbone = nn.Sequential(ResidualCnn(in_channels - first_backbone_channel, embedding_size, patch_length))
        if use_tcn:
            self.backbone.append(Tcn(embedding_size))
        # The between-class variance is small relative to the noise of one segment; normalization rescales it.
        self.norm = nn.BatchNorm1d(embedding_size, affine=False)
        self.segment_classifier = nn.Linear(embedding_size, class_count)
        # Built even if unused, so that a seed initializes the other layers identically in every ablation.
        attention_width = embedding_size // _ATTENTION_WIDTH_DIVISOR
        attention = nn.Sequential(
            ResidualCnn(SIGNAL_CHANNEL_COUNT, attention_width, patch_length),
            nn.ReLU(),
            _build_convolution(attention_width, 1),
        )
        self.attention = attention if use_attention else None
        self.classifier = nn.Linear(class_count, class_count)
        nn.init.eye_(self.classifier.weight)
        self.register_buffer("input_offset", torch.zeros(in_channels))
        self.register_buffer("input_scale", torch.ones(in_channels))

    def encode_segments(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, (window, segment, feature), and attention weights, which sum to 1 in each window."""
        dtype = next(self.backbone.parameters()).dtype
        standardized = ((windows - self.input_offset) / self.input_scale).to(dtype)
        features = self.backbone(standardized[..., self.first_backbone_channel :])[:, :, 0].transpose(1, 2).float()
        if self.attention is None:
            return features, torch.full_like(features[..., 0], 1 / features.shape[1])
        scores = self.attention(windows[..., :SIGNAL_CHANNEL_COUNT].to(dtype))
        return features, scores.float().flatten(1).softmax(1)

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        features, weights = self.encode_segments(windows)
        with torch.autocast(windows.device.type, enabled=False):
            embeddings = (weights[..., None] * features).sum(1)
            if not self.hard_voting:  # The segment classifier is affine, so it commutes with the weighted mean.
                return embeddings, self.classifier(self.segment_classifier(self.norm(embeddings)))
            normalized_features = self.norm(features.flatten(0, 1)).view_as(features)
            probabilities = self.segment_classifier(normalized_features).softmax(2)
            class_count = probabilities.shape[2]
            # Straight-through estimator: one-hot values with the gradient of the probabilities.
            votes = functional.one_hot(probabilities.argmax(2), class_count) + probabilities - probabilities.detach()
            return embeddings, self.classifier(class_count * (weights[..., None] * votes).sum(1))

    def build_inference_module(self, dtype: torch.dtype) -> "TcnSam":
        module = copy.deepcopy(self).eval()
        for branch in (module.backbone, module.attention):
            if branch is not None:
                branch.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return module
