"""The complex-valued CNN of HDA-DML. The names of layers and buffers are keys in the model file."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..module import EncoderModule, view_as_image
from .winograd import WinogradStage

KERNEL_SIZE = 3
POOL_SIZE = 2
PAPER_STAGE_COUNT = 9
MIN_OUTPUT_LENGTH = 4


def compute_output_length(input_length: int, stage_count: int) -> int:
    """Return the number of time steps that remain after `stage_count` stages."""
    length = input_length
    for _ in range(stage_count):
        length = (length - KERNEL_SIZE + 1) // POOL_SIZE
    return length


def choose_stage_count(window_length: int, max_stage_count: int = PAPER_STAGE_COUNT) -> int:
    """Return the largest stage count that leaves MIN_OUTPUT_LENGTH time steps, and at least 1."""
    for stage_count in range(max_stage_count, 1, -1):
        if compute_output_length(window_length, stage_count) >= MIN_OUTPUT_LENGTH:
            return stage_count
    return 1


class ComplexConvStage(nn.Module):
    """Complex convolution, ReLU, batch norm and max pooling. The real channels precede the imaginary ones."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.real = nn.Conv1d(in_channels, out_channels, KERNEL_SIZE)
        self.imag = nn.Conv1d(in_channels, out_channels, KERNEL_SIZE)
        self.norm = nn.BatchNorm2d(2 * out_channels)

    def fuse_convolutions(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of one real convolution for (a + jb)(x + jy) = (ax − by) + j(bx + ay)."""
        assert self.real.bias is not None and self.imag.bias is not None
        real_rows = torch.cat((self.real.weight, -self.imag.weight), 1)
        imag_rows = torch.cat((self.imag.weight, self.real.weight), 1)
        weight = torch.cat((real_rows, imag_rows)).unsqueeze(2)
        bias = torch.cat((self.real.bias - self.imag.bias, self.real.bias + self.imag.bias))
        return weight, bias

    def forward(self, image: Tensor) -> Tensor:
        weight, bias = self.fuse_convolutions()
        if self.training and image.is_cpu and image.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            from .training_kernels import run_training_stage  # Unused in inference.

            return view_as_image(run_training_stage(image, weight, bias, self.norm))
        activations = functional.conv2d(image, weight, bias).relu_()
        return functional.max_pool2d(self.norm(activations), (1, POOL_SIZE))


class Cvcnn(EncoderModule):
    """With `hidden_size` > 0, the published network, whose embedding is the flattened feature map.

    With `hidden_size` 0, the embedding is the feature map averaged over time, and the head is linear.
    `in_channels` counts real channels, which the first stage pairs into complex ones.
    """

    input_offset: Tensor
    input_scale: Tensor

    def __init__(
        self,
        class_count: int,
        window_length: int,
        channel_count: int,
        stage_count: int,
        hidden_size: int,
        in_channels: int = 2,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            ComplexConvStage(channel_count if index else in_channels // 2, channel_count)
            for index in range(stage_count)
        )
        self.flattens_features = hidden_size > 0
        if self.flattens_features:
            self.embedding_size = 2 * channel_count * compute_output_length(window_length, stage_count)
            self.head = nn.Sequential(
                nn.Linear(self.embedding_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, class_count)
            )
        else:
            self.embedding_size = 2 * channel_count
            self.head = nn.Sequential(nn.Linear(self.embedding_size, class_count))
        self.in_channels = in_channels
        # I and Q share one offset and scale, so that the normalization does not distort them.
        normalization_shape = () if in_channels == 2 else (in_channels,)
        self.register_buffer("input_offset", torch.zeros(normalization_shape))
        self.register_buffer("input_scale", torch.ones(normalization_shape))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        image = view_as_image((windows - self.input_offset) / self.input_scale)
        for stage in self.stages:
            image = stage(image)
        return self.apply_head(image)

    def apply_head(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings and logits for the last stage's output."""
        feature_map = feature_map.float()
        embeddings = feature_map.flatten(1) if self.flattens_features else feature_map.mean((2, 3))
        return embeddings, self.head(embeddings)

    def build_inference_module(self, dtype: torch.dtype) -> nn.Module:
        return FoldedCvcnn(self, dtype)


class FoldedCvcnn(nn.Module):
    """A `Cvcnn` for inference, with each batch norm folded into the next convolution.

    Pooling precedes the ReLU, which halves the remaining work. Where a norm's gain is negative, the maximum output
    comes from the minimum input, so that channel is negated and its ReLU becomes min(·, 0).
    """

    @torch.no_grad()
    def __init__(self, module: Cvcnn, dtype: torch.dtype) -> None:
        super().__init__()
        self.apply_head = module.apply_head
        self.dtype = dtype
        self.stages: list[Callable[[Tensor], Tensor]] = []
        # The per-channel affine map that is still to be applied to the current stage's input.
        scale = (1 / module.input_scale).expand(module.in_channels)
        shift = -module.input_offset * scale
        for stage in module.stages.children():
            assert isinstance(stage, ComplexConvStage)
            norm = stage.norm
            assert norm.running_mean is not None and norm.running_var is not None
            gain = norm.weight / torch.sqrt(norm.running_var + norm.eps)
            is_negated = gain < 0
            sign = torch.where(is_negated, -1.0, 1.0)
            lower_limit = torch.where(is_negated, -torch.inf, 0.0)
            upper_limit = torch.where(is_negated, 0.0, torch.inf)

            weight, bias = stage.fuse_convolutions()
            bias = (bias + weight.sum((2, 3)) @ shift) * sign
            weight = weight * scale[:, None, None] * sign[:, None, None, None]
            weight = weight.contiguous(memory_format=torch.channels_last)
            parameters = [tensor.to(dtype) for tensor in (weight, bias, lower_limit, upper_limit)]
            if dtype == torch.float32 and weight.is_cpu:
                self.stages.append(WinogradStage(*parameters))
            else:
                self.stages.append(partial(_run_direct_stage, *parameters))
            scale = gain.abs()
            shift = norm.bias - gain * norm.running_mean
        self.output_scale = scale
        self.output_shift = shift

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        x = windows.to(self.dtype)
        for stage in self.stages:
            x = stage(x)
        return self.apply_head(view_as_image(x * self.output_scale + self.output_shift))


def _run_direct_stage(weight: Tensor, bias: Tensor, lower_limit: Tensor, upper_limit: Tensor, x: Tensor) -> Tensor:
    """Convolve, max-pool and clamp `x`, (window, time, channel), with PyTorch's operators."""
    x = functional.conv2d(view_as_image(x), weight, bias).permute(0, 2, 3, 1)[:, 0]
    x = torch.maximum(x[:, :-1:2], x[:, 1::2])
    return x.clamp_min_(lower_limit).clamp_max_(upper_limit)  # Faster than `clamp_`, which is not vectorized.
