"""The table of encoder architectures, by the name that model files store.

A file selects only among what is registered or installed. It holds no code and no import path.
"""

import re

from ..errors import FseiError, wrap_errors
from .base import Encoder
from .cvcnn.encoder import CvcnnEncoder
from .plugin.encoder import create_plugin_encoder
from .preamble_mlp.encoder import PreambleMlpEncoder
from .tcn_sam.encoder import TcnSamEncoder

ENTRY_POINT_GROUP = "fsei.encoders"
ENCODER_CLASSES: dict[str, type[Encoder]] = {
    "cvcnn": CvcnnEncoder,
    "tcn-sam": TcnSamEncoder,
    "preamble-mlp": PreambleMlpEncoder,
}
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


def register_encoder(name: str, cls: type) -> None:
    """Add an architecture: a subclass of `torch.nn.Module`, as docs/research.md describes, or of `Encoder`.

    Raise FseiError if `name` is registered to another class.
    """
    _validate_name(name)
    encoder_class = _convert_to_encoder_class(cls)
    if ENCODER_CLASSES.setdefault(name, encoder_class) is not encoder_class:
        raise FseiError(f"architecture {name!r} is already registered to {ENCODER_CLASSES[name].__name__}")


def get_encoder_class(name: str) -> type[Encoder]:
    """Return the registered class, or else that of the entry point `name`. No other entry point is imported."""
    _validate_name(name)
    if name not in ENCODER_CLASSES:
        _load_entry_point(name)
    return ENCODER_CLASSES[name]


def _load_entry_point(name: str) -> None:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        names = ", ".join(dict.fromkeys([*ENCODER_CLASSES, *sorted(installed.names)]))
        raise FseiError(
            f"the encoder {name!r} is not one of {names}; install the package that provides it in the entry-point "
            f"group {ENTRY_POINT_GROUP}, or call register_encoder first"
        )
    with wrap_errors(f"cannot load the encoder {name!r} from {installed[name].value}"):
        register_encoder(name, installed[name].load())


def _convert_to_encoder_class(cls: type) -> type[Encoder]:
    if isinstance(cls, type) and issubclass(cls, Encoder):
        return cls
    from torch import nn

    if not isinstance(cls, type) or not issubclass(cls, nn.Module):
        raise FseiError(f"cls must be a subclass of torch.nn.Module or of Encoder, not {cls!r:.60}")
    return create_plugin_encoder(cls)  # type: ignore[arg-type]


def _validate_name(name: str) -> None:
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        raise FseiError(f"an encoder's name must be up to 64 letters, digits, '.', '_' or '-', not {name!r:.60}")
