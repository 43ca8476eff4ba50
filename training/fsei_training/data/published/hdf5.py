"""Lazy access to the datasets of an HDF5 file."""

from pathlib import Path
from typing import Any

from fsei_core.errors import FseiError
from fsei_core.io.formats.variables import find_hdf5_datasets, open_hdf5


def open_datasets(path: Path) -> dict[str, Any]:
    """Return the datasets by their names within the file, which stays open as long as one of them exists."""
    return {dataset.name.lstrip("/"): dataset for dataset in find_hdf5_datasets(open_hdf5(path))}


def read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each dataset, or an empty dict if `path` is not a readable HDF5 file."""
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return {}
    try:
        return {name: dataset.shape for name, dataset in open_datasets(path).items()}
    except (OSError, RuntimeError, KeyError, FseiError):  # The reader for array files reports the cause.
        return {}
