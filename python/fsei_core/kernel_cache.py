"""Where compiled kernels are cached, and when a cached one is stale."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache

DependencyLister = Callable[[], tuple[str, ...]]


class _KernelCache(FunctionCache):
    """Numba checks only the kernel's own source file, so the key also holds what is compiled in from other files."""

    def __init__(self, function: Callable[..., Any], list_dependencies: DependencyLister) -> None:
        super().__init__(function)
        self._list_dependencies = list_dependencies

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), *self._list_dependencies())


def create_kernel_cache(function: Callable[..., Any], list_dependencies: DependencyLister) -> Any:
    """Return a cache in one of Numba's directories, or else in a temporary one, or else one that stores nothing."""
    with suppress(RuntimeError):  # Numba has found no writable directory.
        return _KernelCache(function, list_dependencies)
    config: Any = numba.config  # Its attributes are created at run time.
    configured_directory = config.CACHE_DIR
    config.CACHE_DIR = _create_private_cache_directory() or configured_directory
    try:
        return _KernelCache(function, list_dependencies)
    except RuntimeError:
        return NullCache()
    finally:
        config.CACHE_DIR = configured_directory


def compute_source_digest(function: Callable[..., Any]) -> str:
    """Return the SHA-256 of the file that defines `function`, or an empty string if that cannot be read."""
    try:
        return hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).hexdigest()
    except OSError:
        return ""


def _create_private_cache_directory() -> str | None:
    """Return a temporary directory that only this user can access, or None. Numba executes what it finds there."""
    if not hasattr(os, "geteuid"):
        return None
    try:
        directory = Path(tempfile.gettempdir()) / f"fsei-numba-{os.geteuid()}"
        directory.mkdir(mode=stat.S_IRWXU, exist_ok=True)
        status = directory.lstat()
    except OSError:
        return None
    is_shared = status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return str(directory) if stat.S_ISDIR(status.st_mode) and not is_shared else None
