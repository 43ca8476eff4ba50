"""Finding the objects that code can reach through its global names, without running it."""

import gc
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import TypeVar

_Target = TypeVar("_Target")


def find_reachable_objects(
    roots: Iterable[object], target_type: type[_Target], excluded: Collection[object] = ()
) -> list[_Target]:
    """Return the instances of `target_type` that the functions and classes `roots` reference, directly or not.

    A class references all its methods. The search covers this package and those of `roots`. It does not pass through
    `excluded`, through the instances that it finds, or through an import inside a function.
    """
    pending = list(roots)
    packages = {__package__, *map(_get_package, pending)}
    # By identity, since not every object is hashable. The values keep each identity in use.
    visited = {id(value): value for value in excluded}
    targets = []
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, target_type):
            targets.append(value)
        elif isinstance(value, FunctionType | type):
            if _get_package(value) in packages:
                pending += list_referenced_objects(value)
        elif not isinstance(value, ModuleType):
            pending += gc.get_referents(value)  # Of a container, an instance, a property or a decorator's wrapper.
    return targets


def list_referenced_objects(definition: FunctionType | type) -> list[object]:
    """Return a class's bases and attributes, or a function's defaults, closure, and the globals that it names."""
    if isinstance(definition, type):
        return [*definition.__bases__, *vars(definition).values()]
    names = _list_names(definition.__code__)
    values = [definition.__globals__[name] for name in names if name in definition.__globals__]
    for module in [value for value in values if isinstance(value, ModuleType)]:
        values += [vars(module)[name] for name in names if name in vars(module)]
    return [*values, definition.__defaults__, definition.__kwdefaults__, definition.__closure__]


def _list_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code`, and in the functions and comprehensions nested in it."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _list_names(constant)
    return names


def _get_package(definition: object) -> str:
    return str(getattr(definition, "__module__", "")).partition(".")[0]
