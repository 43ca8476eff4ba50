"""Selection of the PyTorch device and the floating-point precision."""

import torch

from ..errors import FseiError


def choose_device(name: str) -> torch.device:
    """Return the device for `name`: auto, cpu, cuda or cuda:N. Raise FseiError if it does not exist."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device_type, _, index = str(name).partition(":")
    if name != "cpu" and (device_type != "cuda" or not (index or "0").isdecimal()):
        raise FseiError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise FseiError(f"device is {name!r}, but PyTorch sees no such GPU; use auto or cpu")
    return torch.device(name)


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, and otherwise float32, which is faster than emulation."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = _has_avx512_bfloat16() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _has_avx512_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities().get("avx512_bf16", False)
    # Older versions of PyTorch have no public query. This private one exists from 2.5.
    return torch.cpu._is_avx512_bf16_supported()
