"""The base class of the encoders' PyTorch modules."""

import torch
from torch import Tensor, nn


class EncoderModule(nn.Module):
    """`forward` maps float32 (window, time, channel) to float32 embeddings and logits, one row per window.

    embedding_size: the length of an embedding, before whitening.
    """

    embedding_size: int

    def build_inference_module(self, dtype: torch.dtype) -> nn.Module:
        """Return a module that computes the same function, in `dtype` where the architecture supports it."""
        return self


def view_as_image(windows: Tensor) -> Tensor:
    """View (window, time, channel) as a channels-last image of height 1, the fastest layout for convolution."""
    return windows.unsqueeze(1).permute(0, 3, 1, 2)
