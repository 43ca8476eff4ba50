"""Specific emitter identification from hardware fingerprints. Does not require GNU Radio."""

from typing import TYPE_CHECKING

from .errors import FseiError
from .lazy import make_lazy_getattr

if TYPE_CHECKING:
    from .burst import Burst
    from .decomposition.icvmd import icvmd
    from .decomposition.vmd import vmd
    from .encoders.registry import register_encoder
    from .io.reader import open_recording
    from .model.file import load_model, save_model

__version__ = "0.1.0"
__all__ = ["Burst", "FseiError", "icvmd", "load_model", "open_recording", "register_encoder", "save_model", "vmd"]
__getattr__ = make_lazy_getattr(
    __name__,
    Burst=".burst",
    icvmd=".decomposition.icvmd",
    load_model=".model.file",
    open_recording=".io.reader",
    register_encoder=".encoders.registry",
    save_model=".model.file",
    vmd=".decomposition.vmd",
)
