"""Make gr-fsei models from labeled recordings. Needs no GNU Radio."""

from typing import TYPE_CHECKING

from fsei_core.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from .pipeline import train

__all__ = ["train"]
__getattr__ = make_lazy_getattr(__name__, train=".pipeline")
