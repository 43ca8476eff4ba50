"""Signatures of kernels that take records: named tuples of arrays and numbers."""

from typing import Any

from numba import types
from numba.core.sigutils import normalize_signature


def declare_record(record_class: type, field_types: str) -> Any:
    """Return the Numba type of a NamedTuple. Its values must have exactly `field_types`, such as "f8[::1], i8"."""
    return types.BaseTuple.from_types(make_signature(field_types), record_class)


def make_signature(*arguments: Any) -> tuple[Any, ...]:
    """Return the argument types for `compile_kernel`, from records' types and from strings of other types."""
    signature: list[Any] = []
    for argument in arguments:
        signature += normalize_signature(f"({argument},)")[0] if isinstance(argument, str) else [argument]
    return tuple(signature)
