"""The model file: safetensors, with a JSON description and a checksum. docs/formats.md has the layout."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .. import __version__
from ..errors import FseiError, wrap_errors
from ..io.atomic import write_atomically
from ..limits import MAX_MODEL_BYTES
from ..scoring.backend import DEFAULT_FALSE_REJECT_RATE
from ..scoring.decision import DEFAULT_MIN_CONFIDENCE
from .migrations import migrate_format_1
from .model import Model
from .schema import build_component, convert_to_state
from .signal_class import SignalClass

FORMAT_VERSION = 2
StrPath = str | os.PathLike[str]
Tensors = dict[str, np.ndarray]


def save_model(model: Model, path: StrPath) -> None:
    tensors: Tensors = {}
    description = json.dumps(_serialize_value(convert_to_state(model), (), tensors))
    header = {
        "fsei_format": str(FORMAT_VERSION),
        "written_by": f"gr-fsei {__version__}",
        "description": description,
        "sha256": compute_checksum(description, tensors),
    }
    content = safetensors.numpy.save(tensors, header)
    if len(content) > MAX_MODEL_BYTES:
        raise FseiError(f"cannot write {path}: the model exceeds {MAX_MODEL_BYTES >> 30} GiB; enroll fewer bursts")
    write_atomically(Path(path), content)


def create_empty_model(path: StrPath) -> None:
    """Write a model without emitters, unless another process has just made one at `path`."""
    with lock_model_file(path, must_exist=False):
        if not os.path.lexists(path):
            save_model(Model("physical", ()), path)


def read_model(path: StrPath) -> Model:
    """Read and validate a model without starting its encoders."""
    with wrap_errors(f"cannot load the model {path}"):
        header, tensors = _read_safetensors(Path(path))
        version = int(header["fsei_format"])
        if version > FORMAT_VERSION:
            raise FseiError(f"its format, version {version}, is newer than this gr-fsei; upgrade")
        if header["sha256"] != compute_checksum(header["description"], tensors):
            raise FseiError("it is damaged: its checksum does not match")
        state = _deserialize_value(json.loads(header["description"]), (), tensors)
        return migrate_format_1(state) if version == 1 else build_component(Model, state)


def load_model(
    path: StrPath,
    device: str = "auto",
    false_reject: float = DEFAULT_FALSE_REJECT_RATE,
    ppm: float = 0.0,
    precision: str = "auto",
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    threads: int = 0,
) -> Model:
    """Load a model, ready to identify. `precision="float32"` turns reduced precision off."""
    model = replace(
        read_model(path), false_reject=false_reject, min_confidence=min_confidence, ppm=ppm, threads=threads
    )
    with wrap_errors(f"cannot run the model {path}"):
        return model.to(device, precision)


@contextmanager
def lock_model_file(path: StrPath, must_exist: bool = True, timeout: float = -1) -> Iterator[None]:
    """Hold this from reading a model to saving it, so that two concurrent changes both survive.

    Raise FseiError if another process still holds it after `timeout` seconds; a negative one waits for ever.
    """
    from filelock import FileLock

    target = Path(path).resolve()
    if not target.parent.is_dir() and not must_exist:
        raise FseiError(f"cannot write {path}: its directory does not exist")
    if must_exist and not target.is_file():
        read_model(path)  # Raises, with the reason.
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    with wrap_errors(f"cannot lock {path}"):
        lock.acquire(timeout)
    try:
        yield
    finally:
        lock.release()


def compute_checksum(description: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {tensor.shape}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def compute_pipeline_hash(signal_class: SignalClass) -> str:
    """Return a hash that is equal for signal classes that give a burst the same features and embedding."""
    tensors: Tensors = {}
    state = {
        "analyzer": convert_to_state(signal_class.analyzer),
        "whitening_matrix": signal_class.encoder and signal_class.encoder.whitening_matrix,
    }
    return compute_checksum(json.dumps(_serialize_value(state, (), tensors)), tensors)[:16]


def _read_safetensors(path: Path) -> tuple[dict[str, str], Tensors]:
    if not path.is_file():
        raise FseiError("it is a directory, not a .fsei file" if path.is_dir() else "there is no such file")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise FseiError(f"it is larger than {MAX_MODEL_BYTES >> 30} GiB")
    with wrap_errors("it is damaged, or not a model"), safetensors.safe_open(path, "np") as file:
        header = file.metadata() or {}
        names = file.keys() if "fsei_format" in header else []
        tensors = {name: np.array(file.get_tensor(name)) for name in names}
    if "fsei_format" not in header:
        raise FseiError("it is a safetensors file of some other program")
    return header, tensors


def _serialize_value(value: Any, path: tuple[str, ...], tensors: Tensors) -> Any:
    """Return `value` as JSON. Each array moves to `tensors`, under its path."""
    if isinstance(value, np.ndarray):
        tensors[".".join(path)] = value.copy(order="C")
        return {"$tensor": ".".join(path)}
    if isinstance(value, dict):
        return {key: _serialize_value(item, (*path, key), tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_serialize_value(item, (*path, str(index)), tensors) for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _deserialize_value(value: Any, path: tuple[str, ...], tensors: Tensors) -> Any:
    if isinstance(value, dict):
        if "$tensor" in value:
            return tensors[".".join(path)]
        return {key: _deserialize_value(item, (*path, key), tensors) for key, item in value.items()}
    if isinstance(value, list):
        return tuple(_deserialize_value(item, (*path, str(index)), tensors) for index, item in enumerate(value))
    return value
