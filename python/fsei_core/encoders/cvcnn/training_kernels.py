"""Fused kernels that train a CVCNN stage in float32 on a CPU, where PyTorch's backward pass is slow.

ReLU, batch norm and pooling take one pass over memory in each direction. The norm is monotonic, so it can follow the
pooling, on half the data. Where its gain is negative (`sign` is -1), the maximum output comes from the minimum input.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...jit import compile_kernel


@compile_kernel("UniTuple(f4[::1], 2)(f4[:, :, ::1], f4[::1], f4[:, :, ::1])")
def _pool_with_statistics(x: np.ndarray, sign: np.ndarray, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write the pooled ReLU of `x` to `pooled`. Return each channel's mean and variance after the ReLU."""
    window_count, length, channel_count = x.shape
    sums = np.zeros(channel_count)
    square_sums = np.zeros(channel_count)
    zero = np.float32(0)
    for w in range(window_count):
        for t in range(length):
            for c in range(channel_count):
                value = np.float64(max(x[w, t, c], zero))
                sums[c] += value
                square_sums[c] += value * value
            if t % 2:
                for c in range(channel_count):
                    pooled[w, t // 2, c] = max(sign[c] * max(sign[c] * x[w, t - 1, c], sign[c] * x[w, t, c]), zero)
    mean = sums / (window_count * length)
    variance = np.maximum(square_sums / (window_count * length) - mean**2, 0)
    return mean.astype(np.float32), variance.astype(np.float32)


@compile_kernel("void(f4[:, :, ::1], f4[::1], f4[:, :, ::1], f4[::1], f4[::1])")
def _overwrite_with_gradient(
    x: np.ndarray, sign: np.ndarray, pooled_gradient: np.ndarray, offset: np.ndarray, slope: np.ndarray
) -> None:
    """Replace `x` by its gradient, which is zero where x <= 0.

    Elsewhere it is `offset + slope * x` from the statistics, plus `pooled_gradient` where the pooling selected x.
    The float masks keep the inner loops free of branches, so that they vectorize.
    """
    window_count, length, channel_count = x.shape
    zero = np.float32(0)
    pair_gradients = np.empty((2, channel_count), np.float32)
    for w in range(window_count):
        for t in range(length):
            if t % 2 == 0 and t + 1 < length:
                for c in range(channel_count):
                    selection_mask = np.float32(sign[c] * (x[w, t, c] - x[w, t + 1, c]) >= 0)
                    pair_gradients[0, c] = pooled_gradient[w, t // 2, c] * selection_mask
                for c in range(channel_count):
                    pair_gradients[1, c] = pooled_gradient[w, t // 2, c] - pair_gradients[0, c]
            elif t % 2 == 0:
                pair_gradients[:] = 0
            row = x[w, t]
            row_gradient = pair_gradients[t % 2]
            for c in range(channel_count):
                relu_mask = np.float32(row[c] > zero)
                row[c] = (row_gradient[c] + offset[c] + slope[c] * row[c]) * relu_mask


class _PoolWithStatistics(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sign: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pooled = x.new_empty((len(x), x.shape[1] // 2, x.shape[2]))
        statistics = _pool_with_statistics(x.detach().numpy(), sign.numpy(), pooled.numpy())
        mean, variance = map(torch.from_numpy, statistics)
        ctx.save_for_backward(x, sign, mean)
        return pooled, mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        x, sign, mean = map(Tensor.detach, ctx.saved_tensors)
        pooled_gradient, mean_gradient, variance_gradient = gradients
        sample_count = x.shape[0] * x.shape[1]
        slope = 2 * variance_gradient / sample_count
        offset = mean_gradient / sample_count - slope * mean
        _overwrite_with_gradient(
            x.numpy(), sign.numpy(), pooled_gradient.contiguous().numpy(), offset.numpy(), slope.numpy()
        )
        return x, None


class _Convolution(torch.autograd.Function):
    """`conv2d` with a kernel of height 1, whose weight gradient is one batched matrix product per tap."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(image, weight)
        return functional.conv2d(image, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        image, weight = ctx.saved_tensors
        output_gradient = gradients[0]
        tap_count = weight.shape[3]
        image_gradient = None
        if ctx.needs_input_grad[0]:
            transposed_weight = weight.flip(3).transpose(0, 1)
            image_gradient = functional.conv2d(output_gradient, transposed_weight, padding=(0, tap_count - 1))
        samples = image[:, :, 0]
        gradient_rows = output_gradient[:, :, 0].mT
        output_length = gradient_rows.shape[1]
        tap_gradients = [
            torch.bmm(samples[..., tap : tap + output_length], gradient_rows).sum(0).T for tap in range(tap_count)
        ]
        return image_gradient, torch.stack(tap_gradients, 2).unsqueeze(2), gradient_rows.sum((0, 1))


def run_training_stage(image: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """Return the stage's output, (window, time, channel), and update the running statistics of `norm`.

    The backward pass overwrites the saved activations, so it can run only once.
    """
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    x = _Convolution.apply(image, weight, bias).squeeze(2).mT
    sign = torch.where(norm.weight < 0, -1.0, 1.0)
    pooled, mean, variance = _PoolWithStatistics.apply(x.contiguous(), sign)
    sample_count = x.shape[0] * x.shape[1]
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(variance.detach() * sample_count / max(sample_count - 1, 1), norm.momentum)
    gain = norm.weight * torch.rsqrt(variance + norm.eps)
    return (pooled * gain).add_(norm.bias - gain * mean)
