"""An unpickler for NumPy arrays and plain containers.

It interprets the opcodes itself, because `pickle.Unpickler` copies every array and allocates the sizes that a file
states. Nothing that a file names is imported or called, and the arrays of a binary pickle are memory-mapped.
"""

import codecs
import mmap
import pickletools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import FseiError

_OPCODES_BY_CODE = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LITERAL_OPCODES = frozenset(
    ("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT")
    + ("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
    + ("STRING", "SHORT_BINSTRING", "BINSTRING", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8")
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# The size, in bytes, of the length that precedes a memory-mapped byte string.
_LENGTH_FIELD_SIZES = {"BINSTRING": 4, "BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}
_MAX_TEXT_LENGTH = 255  # A longer string of Python 2 is the data of an array.
_MAX_KEY_LENGTH = 8

_ALLOWED_GLOBALS = {
    "numpy": ("ndarray", "dtype"),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy.core.numeric": ("_frombuffer",),
    "numpy._core.numeric": ("_frombuffer",),
    # Python 3 writes byte strings as calls of these in protocols 0 to 2.
    "_codecs": ("encode",),
    "__builtin__": ("bytes",),
}
_TYPE_CODE_PATTERN = re.compile(r"[biufcSU][1-9][0-9]{0,3}")


@dataclass(frozen=True)
class _Global:
    """The name of one of _ALLOWED_GLOBALS."""

    name: str


@dataclass
class _Placeholder:
    """An array, or a dtype with `type_code`, whose `value` the opcode BUILD sets."""

    type_code: str | None = None
    value: Any = None


def load_pickle(path: Path) -> Any:
    """Return the dicts, lists, tuples, numbers, strings and read-only arrays in a pickle of Python 2 or 3.

    Raise FseiError if it holds anything else. A value may be shared, so the result may be larger than the file.
    """
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        return _Interpreter(content).run()
    except FseiError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise FseiError(f"the pickle is truncated or corrupt at byte {content.tell():,}") from error


class _Interpreter:
    """The pickle virtual machine, without the opcodes that create instances."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content = content
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._copied_byte_count = 0

    def run(self) -> Any:
        """Execute the opcodes up to STOP, and return the result."""
        while (opcode := _OPCODES_BY_CODE[self._content.read(1)]).name != "STOP":
            self._execute_opcode(opcode.name, self._read_argument(opcode))
        return self._stack.pop()

    def _read_argument(self, opcode: pickletools.OpcodeInfo) -> Any:
        data: bytes | memoryview
        if opcode.name == "STRING":
            data = codecs.escape_decode(self._content.readline().rstrip()[1:-1])[0]  # type: ignore[assignment]
        elif opcode.name in _LENGTH_FIELD_SIZES:
            byte_count = int.from_bytes(self._content.read(_LENGTH_FIELD_SIZES[opcode.name]), "little")
            start = self._content.tell()
            self._content.seek(start + byte_count)
            data = memoryview(self._content)[start : start + byte_count]
        else:
            return opcode.arg.reader(self._content) if opcode.arg else None  # type: ignore[arg-type]
        is_text = opcode.name.endswith("STRING") and len(data) <= _MAX_TEXT_LENGTH
        return str(data, "latin-1") if is_text else data

    def _execute_opcode(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "PROTO" | "FRAME":
                pass
            case _ if name in _LITERAL_OPCODES:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "MARK":
                self._marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                value = self._memo[argument]
                stack.append(value.value if isinstance(value, _Placeholder) else value)
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop_items(_TUPLE_LENGTHS[name])))
            case "TUPLE":
                stack.append(tuple(self._pop_to_mark()))
            case "EMPTY_LIST":
                stack.append([])
            case "LIST":
                stack.append(self._pop_to_mark())
            case "APPEND" | "APPENDS":
                items = self._pop_items(1) if name == "APPEND" else self._pop_to_mark()
                list.extend(stack[-1], items)
            case "EMPTY_DICT":
                stack.append({})
            case "DICT":
                stack.append(_build_dict(self._pop_to_mark()))
            case "SETITEM" | "SETITEMS":
                items = self._pop_items(2) if name == "SETITEM" else self._pop_to_mark()
                dict.update(stack[-1], _build_dict(items))
            case "GLOBAL":
                stack.append(_resolve_global(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack.append(_resolve_global(*self._pop_items(2)))
            case "REDUCE":
                stack.append(self._emulate_call(*self._pop_items(2)))
            case "BUILD":
                stack.append(self._apply_state(*self._pop_items(2)))
            case _:
                raise FseiError(f"the pickle has the opcode {name}; only NumPy arrays and plain containers are read")

    def _pop_items(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop_items(len(self._stack) - self._marks.pop())

    def _emulate_call(self, function: _Global, arguments: Any) -> Any:
        match function.name, arguments:
            case "_reconstruct", (_Global("ndarray"), _, _):
                return _Placeholder()
            case "dtype", (str(type_code), _, _):
                if not _TYPE_CODE_PATTERN.fullmatch(type_code):
                    raise FseiError(f"the pickle has the dtype {type_code!r:.20}; only numbers and text are read")
                return _Placeholder(type_code)
            case "_frombuffer", (data, np.dtype() as dtype, tuple(shape), "C" | "F" as order):
                return self._build_array(data, dtype, shape, order)
            case "scalar", (np.dtype() as dtype, data):
                if dtype.kind in "SU":
                    self._count_copied_bytes(dtype.itemsize // dtype.alignment)
                return self._build_array(data, dtype, (), "C").item()
            case "encode", (str(text), "latin1"):
                return text  # Encoded when it becomes the data of an array.
            case "bytes", ():
                return b""
        raise FseiError(f"the pickle calls {function.name} with unsupported arguments")

    def _apply_state(self, placeholder: Any, state: Any) -> Any:
        match placeholder, state:
            case _Placeholder(str(type_code)), (_, "<" | ">" | "|" | "=" as byte_order, *_):
                placeholder.value = np.dtype(byte_order + type_code)
            case _Placeholder(None), (_, tuple(shape), np.dtype() as dtype, int(is_fortran), data):
                placeholder.value = self._build_array(data, dtype, shape, "F" if is_fortran else "C")
            case _:
                raise FseiError("the pickle sets the state of a value that is neither an array nor a dtype")
        return placeholder.value

    def _build_array(self, data: Any, dtype: np.dtype, shape: tuple[Any, ...], order: Any) -> np.ndarray:
        """Return a view of `data`. A shape that needs more bytes than `data` has raises ValueError."""
        if isinstance(data, str):
            self._count_copied_bytes(len(data))
            data = data.encode("latin-1")
        if not all(isinstance(size, int) for size in shape):
            raise FseiError("the pickle has an array whose shape is not a tuple of integers")
        return np.frombuffer(data, dtype).reshape(shape, order=order)

    def _count_copied_bytes(self, byte_count: int) -> None:
        """Raise FseiError if the copies exceed twice the file's size, which happens only if they share their data."""
        self._copied_byte_count += byte_count
        if self._copied_byte_count > 2 * len(self._content):
            raise FseiError(f"the pickle's arrays are larger than its {len(self._content):,} bytes")


def _resolve_global(module: Any, name: Any) -> _Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise FseiError("the pickle has a global whose name is not a string")
    if name not in _ALLOWED_GLOBALS.get(module, ()):
        qualified_name = f"{module}.{name}"
        raise FseiError(
            f"the pickle refers to {qualified_name!r:.80}, which could run code; "
            "only NumPy arrays and plain containers are read"
        )
    return _Global(name)


def _build_dict(items: list[Any]) -> dict[Any, Any]:
    """Return the dict of alternating keys and values. Nested keys are rejected: hashing them takes unbounded time."""
    keys = items[::2]
    for key in keys:
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) > _MAX_KEY_LENGTH or not all(isinstance(part, str | bytes | int | float) for part in parts):
            raise FseiError("the pickle has a dict key that is not a number, a string or a short tuple of those")
    return dict(zip(keys, items[1::2], strict=True))
