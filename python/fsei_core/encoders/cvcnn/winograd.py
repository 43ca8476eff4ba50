"""A CVCNN stage for float32 inference on a CPU, with half the multiplications of direct convolution.

Winograd's F(4, 3) computes a tile of four outputs of a three-tap convolution from six products instead of twelve.
In the kernels, d0 to d5 are a tile's inputs, v0 to v5 their transforms and m0 to m5 the products.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ...jit import compile_kernel

_TILE_LENGTH = 4
_PRODUCT_COUNT = 6
# Not a tensor, because this module can be imported while PyTorch's default device is "meta".
_KERNEL_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
# Small enough that a block's transformed inputs and products fit in the CPU cache.
_TILES_PER_BLOCK = 192


class WinogradStage:
    """Convolution, max pooling by 2 and per-channel clamping of (window, time, channel)."""

    def __init__(self, weight: Tensor, bias: Tensor, lower_limit: Tensor, upper_limit: Tensor) -> None:
        transform = torch.from_numpy(_KERNEL_TRANSFORM).to(weight.dtype)
        self._kernels = torch.einsum("pk,oik->pio", transform, weight[:, :, 0]).contiguous()
        self._bias_and_limits = torch.stack((bias, lower_limit, upper_limit)).numpy()

    def __call__(self, x: Tensor) -> Tensor:
        window_count, length, _ = x.shape
        samples = x.contiguous().numpy()
        pooled_length = (length - 2) // 2
        pooled = np.empty((window_count, pooled_length, self._kernels.shape[2]), np.float32)
        tile_count = window_count * math.ceil(pooled_length / 2)
        for first_tile in range(0, tile_count, _TILES_PER_BLOCK):
            tiles = _transform_inputs(samples, first_tile, min(tile_count - first_tile, _TILES_PER_BLOCK))
            products = torch.bmm(torch.from_numpy(tiles), self._kernels).numpy()
            _transform_and_pool_outputs(products, first_tile, self._bias_and_limits, pooled)
        return torch.from_numpy(pooled)


@compile_kernel("f4[:, :, ::1](f4[:, :, ::1], i8, i8)")
def _transform_inputs(x: np.ndarray, first_tile: int, tile_count: int) -> np.ndarray:
    """Return the input transform of `tile_count` tiles of `x`, as (product, tile, channel)."""
    channel_count = x.shape[2]
    tiles = np.empty((_PRODUCT_COUNT, tile_count, channel_count), np.float32)
    tiles_per_window = x.shape[1] // _TILE_LENGTH
    last_index = x.shape[1] - 1  # Inputs beyond it affect only outputs that are discarded.
    # Python literals would promote the arithmetic to float64.
    two = np.float32(2)
    four = np.float32(4)
    five = np.float32(5)
    for tile in range(tile_count):
        window = (first_tile + tile) // tiles_per_window
        start = (first_tile + tile) % tiles_per_window * _TILE_LENGTH
        d0 = x[window, start]
        d1 = x[window, start + 1]
        d2 = x[window, start + 2]
        d3 = x[window, start + 3]
        d4 = x[window, min(start + 4, last_index)]
        d5 = x[window, min(start + 5, last_index)]
        v0 = tiles[0, tile]
        v1 = tiles[1, tile]
        v2 = tiles[2, tile]
        v3 = tiles[3, tile]
        v4 = tiles[4, tile]
        v5 = tiles[5, tile]
        for c in range(channel_count):
            even = d4[c] - four * d2[c]
            odd = d3[c] - four * d1[c]
            v0[c] = four * d0[c] - five * d2[c] + d4[c]
            v1[c] = even + odd
            v2[c] = even - odd
        for c in range(channel_count):
            even = d4[c] - d2[c]
            odd = two * (d3[c] - d1[c])
            v5[c] = four * d1[c] - five * d3[c] + d5[c]  # Before the other stores, which could alias its loads.
            v3[c] = even + odd
            v4[c] = even - odd
    return tiles


@compile_kernel("void(f4[:, :, ::1], i8, f4[:, ::1], f4[:, :, ::1])")
def _transform_and_pool_outputs(
    products: np.ndarray, first_tile: int, bias_and_limits: np.ndarray, pooled: np.ndarray
) -> None:
    """Apply the output transform, max pooling, bias and clamping, and write two rows of `pooled` per tile."""
    tiles_per_window = (pooled.shape[1] + 1) // 2
    bias = bias_and_limits[0]
    lower_limit = bias_and_limits[1]
    upper_limit = bias_and_limits[2]
    two = np.float32(2)
    four = np.float32(4)
    eight = np.float32(8)
    for tile in range(products.shape[1]):
        window = (first_tile + tile) // tiles_per_window
        start = (first_tile + tile) % tiles_per_window * 2
        m0 = products[0, tile]
        m1 = products[1, tile]
        m2 = products[2, tile]
        m3 = products[3, tile]
        m4 = products[4, tile]
        m5 = products[5, tile]
        row = pooled[window, start]
        for c in range(len(row)):
            y0 = m0[c] + m1[c] + m2[c] + m3[c] + m4[c]
            y1 = m1[c] - m2[c] + two * (m3[c] - m4[c])
            row[c] = min(max(max(y0, y1) + bias[c], lower_limit[c]), upper_limit[c])
        if start + 1 < pooled.shape[1]:
            row = pooled[window, start + 1]
            for c in range(len(row)):
                y2 = m1[c] + m2[c] + four * (m3[c] + m4[c])
                y3 = m1[c] - m2[c] + eight * (m3[c] - m4[c]) + m5[c]
                row[c] = min(max(max(y2, y3) + bias[c], lower_limit[c]), upper_limit[c])
