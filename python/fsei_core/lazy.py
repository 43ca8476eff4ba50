"""Lazy package exports, since Numba and PyTorch take seconds to import."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def make_lazy_getattr(package: str, **modules: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`. `modules` maps each exported name to the submodule that defines it."""

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return import_attribute
