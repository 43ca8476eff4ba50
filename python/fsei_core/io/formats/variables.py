"""Loading of the named arrays in NumPy, MATLAB and HDF5 files."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import FseiError
from ...limits import MAX_ARRAY_BYTES

Variables = dict[str, np.ndarray]

_MATLAB_ELEMENT_BYTES = 16  # A complex double, the largest element type.
_MATLAB_CLASS_ATTRIBUTE = "MATLAB_class"
_MAX_CELL_TEXT_LENGTH = 1000


def _load_npy(path: Path) -> Variables:
    return {"iq": np.load(path, mmap_mode="r")}


def _load_npz(path: Path) -> Variables:
    with zipfile.ZipFile(path) as archive:
        check_uncompressed_size(sum(member.file_size for member in archive.infolist()))
    with np.load(path) as archive:
        return {name.lower(): archive[name] for name in archive}


def _load_mat(path: Path) -> Variables:
    """Return the variables, and the fields of those that are scalar structs."""
    from scipy.io import loadmat, whosmat

    element_count = sum(math.prod(shape) for _, shape, _ in whosmat(path, appendmat=False))
    check_uncompressed_size(_MATLAB_ELEMENT_BYTES * element_count)
    variables = {}
    for name, value in loadmat(path, appendmat=False, squeeze_me=True).items():
        array = np.asarray(value)
        if array.dtype.names and array.ndim == 0:
            variables.update({field.lower(): np.asarray(array[field].item()) for field in array.dtype.names})
        elif not name.startswith("__"):
            variables[name.lower()] = array
    return variables


def open_hdf5(path: Path) -> Any:
    """Return the `h5py.File` at `path`, for reading."""
    try:
        import h5py
    except ModuleNotFoundError:
        raise FseiError("it is HDF5, which needs the h5py package; run `pip install h5py`") from None
    return h5py.File(path, "r")


def find_hdf5_datasets(file: Any) -> list[Any]:
    """Return the datasets of all groups. Raise FseiError if one is stored in another file."""
    datasets = [node for node in _find_hdf5_nodes(file) if getattr(node, "shape", None) is not None]
    if any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise FseiError("it refers to data in other files; copy the data into it with h5repack")
    return datasets


def _find_hdf5_nodes(file: Any) -> list[Any]:
    """Return `file` with its groups and datasets. Links are not followed."""
    nodes = [file]
    file.visit(lambda name: None if name.startswith("#") else nodes.append(file[name]))  # MATLAB's own are #name#.
    return nodes


def _load_hdf5(path: Path) -> Variables:
    """Return the datasets and the attributes, by their names without the group."""
    with open_hdf5(path) as file:
        datasets = find_hdf5_datasets(file)
        check_uncompressed_size(sum(dataset.nbytes for dataset in datasets if not _is_mappable(dataset)))
        variables = {}
        for dataset in datasets:
            name = dataset.name.rpartition("/")[2].lower()
            if name in variables:
                raise FseiError(f"several of its groups have a dataset {name!r}; save each group as a file")
            variables[name] = _read_dataset(path, dataset)
        for node in _find_hdf5_nodes(file):
            for name, value in node.attrs.items():
                variables.setdefault(name.lower(), np.asarray(value))
    return variables


def _is_mappable(dataset: Any) -> bool:
    """Return whether `dataset` is an array of numbers that is stored contiguously."""
    return dataset.ndim > 0 and dataset.dtype.kind in "cfiu" and dataset.id.get_offset() is not None


def _read_dataset(path: Path, dataset: Any) -> np.ndarray:
    array: np.ndarray
    if _is_mappable(dataset):
        array = np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape)
    else:
        array = np.asarray(dataset[()])
    matlab_class = dataset.attrs.get(_MATLAB_CLASS_ATTRIBUTE)
    if matlab_class is None:
        return array
    if matlab_class == b"cell":
        return np.array([_read_cell_text(dataset.file[reference]) for reference in array.ravel()])
    if matlab_class == b"char":
        return np.array(["".join(map(chr, row)).rstrip() for row in array.T])
    return array.T  # MATLAB stores columns first.


def _read_cell_text(element: Any) -> str:
    """Return the text in an element of a MATLAB cell array, or no text if it holds anything else."""
    if element.attrs.get(_MATLAB_CLASS_ATTRIBUTE) != b"char" or element.size > _MAX_CELL_TEXT_LENGTH:
        return ""
    return "".join(map(chr, element[()].ravel()))


def check_uncompressed_size(byte_count: int) -> None:
    if byte_count > MAX_ARRAY_BYTES:
        raise FseiError(
            f"its uncompressed size, {byte_count:,} bytes, exceeds {MAX_ARRAY_BYTES >> 30} GiB; "
            "save it as .npy or SigMF"
        )


LOADERS = {"npy": _load_npy, "npz": _load_npz, "mat": _load_mat, "hdf5": _load_hdf5}
"""For each container, the function that returns a file's arrays by lowercase name."""
