"""Numba kernels that are compiled, or loaded from the cache, on first use."""

import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from .kernel_cache import compute_source_digest, create_kernel_cache
from .reachability import find_reachable_objects, list_referenced_objects

# Sums may be reassociated, so that they vectorize. "nnan" and "ninf" are omitted to preserve NaN and infinity.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
_TARGET_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "no_cfunc_wrapper": True,
    "fastmath": _FASTMATH_FLAGS,
    "error_model": "numpy",
}
_CLEAR_LINE = "\r\033[K"

KernelSignature = str | tuple[Any, ...]
"""A Numba signature string, or a tuple of the arguments' Numba types."""


def compile_kernel(signature: KernelSignature | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function on first use, to run without the GIL, and caches the code on disk.

    Pass `signature` for every kernel that Python calls. Arguments are converted to it, and `load_kernels` can
    compile it before streaming starts. A kernel without one is compiled into each kernel that calls it.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        config: Any = numba.config  # Its attributes are created at run time.
        return function if config.DISABLE_JIT else Kernel(function, signature)

    return decorate


def load_kernels(*roots: object, excluded: Collection[object] = ()) -> None:
    """Compile or load every kernel that the functions and classes `roots` can call, except through `excluded`."""
    for kernel in find_kernels(roots, excluded):
        kernel.load()


def find_kernels(roots: Iterable[object], excluded: Collection[object] = ()) -> list["Kernel"]:
    """Return the kernels that Python code can call, starting from `roots`, except through `excluded`."""
    return find_reachable_objects(roots, Kernel, excluded)


class Kernel(CPUDispatcher):
    """A dispatcher that defers its one signature. Once that is loaded, a call runs none of the methods below."""

    _can_compile: bool
    py_func: Any

    def __init__(self, function: Callable[..., Any], signature: KernelSignature | None) -> None:
        super().__init__(function, locals={}, targetoptions=dict(_TARGET_OPTIONS))
        self.declared_signature = signature
        # Computed on import, because the file may be replaced before the first call.
        self.source_digest = compute_source_digest(function)
        self._cache = create_kernel_cache(function, self._list_dependencies)

    def load(self) -> None:
        """Compile the declared signature, or load it from the cache, unless that is done. Thread-safe."""
        if self.declared_signature is None or not self._can_compile:
            return
        with global_compiler_lock:
            if self._can_compile:
                self.compile(self.declared_signature)
                self.disable_compile()

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba calls this when it compiles a kernel that calls this one."""
        if not self.is_compiling:  # Otherwise the call is recursive.
            self.load()
        return super().get_call_template(args, kws)

    def _compile_for_args(self, *args: Any, **kws: Any) -> Any:
        """Numba calls this when no loaded signature matches `args`, and then calls the result with them."""
        if self.declared_signature is None:
            return super()._compile_for_args(*args, **kws)  # type: ignore[misc]
        self.load()
        return self

    def _list_dependencies(self) -> tuple[str, ...]:
        """Return the source digests of the direct and indirect callees that are defined in other files."""
        kernels = [self]
        for kernel in kernels:
            for value in list_referenced_objects(kernel.py_func):
                if isinstance(value, Kernel) and value not in kernels:
                    kernels.append(value)
        return tuple(sorted({kernel.source_digest for kernel in kernels} - {self.source_digest}))


class _ProgressReporter(event.Listener):
    """Reports on stderr that kernels are compiled: once, and on a terminal also in a line that names each."""

    def __init__(self) -> None:
        self._kernel_count = 0

    def on_start(self, compile_event: Any) -> None:
        kernel = compile_event.data["dispatcher"]
        if not isinstance(kernel, Kernel) or sys.stderr is None:
            return
        if self._kernel_count == 0:
            print("note: compiling kernels for this machine; later runs load them from a cache", file=sys.stderr)
        self._kernel_count += 1
        _replace_terminal_line(f"compiling kernel {self._kernel_count}: {kernel.py_func.__name__}")

    def on_end(self, compile_event: Any) -> None:
        # The line stays while a kernel is compiled after its callees.
        kernel = compile_event.data["dispatcher"]
        if isinstance(kernel, Kernel) and kernel.declared_signature is not None:
            _replace_terminal_line("")


def _replace_terminal_line(text: str) -> None:
    # A progress bar redirects `sys.stderr`, and owns the terminal's last line.
    if sys.stderr and sys.stderr.isatty() and sys.stderr is sys.__stderr__:
        print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


event.register("numba:compile", _ProgressReporter())
