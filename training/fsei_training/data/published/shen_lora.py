"""The LoRa dataset of Shen and others: HDF5 files whose rows of `data` hold a preamble's I and then its Q."""

from functools import partial
from pathlib import Path
from typing import Any

from fsei_core.burst import Burst
from fsei_core.errors import FseiError
from fsei_core.io.formats.variables import check_uncompressed_size
from fsei_core.io.options import ReadOptions

from .groups import BurstGroup, build_metadata, find_indices_by_value, read_iq_row
from .hdf5 import open_datasets, read_shapes

_SAMPLE_RATE = 1e6
_CENTER_FREQUENCY = 868.1e6


def matches_file(path: Path) -> bool:
    shapes = read_shapes(path)
    return set(shapes) == {"data", "label", "CFO", "RSS"} and len(shapes["data"]) == 2


def select_files(paths: list[Path]) -> list[Path]:
    """Return a directory's `paths` without the augmented files, whose packets are copies of another file's."""
    original_paths = [path for path in paths if "_aug" not in path.stem or "_no_aug" in path.stem]
    return original_paths or paths


def open_groups(path: Path, options: ReadOptions) -> list[BurstGroup]:
    datasets = open_datasets(path)
    row_count, value_count = datasets["data"].shape
    if datasets["label"].size != row_count or value_count % 2:
        raise FseiError(f"`data` has shape {datasets['data'].shape}, but `label` has shape {datasets['label'].shape}")
    check_uncompressed_size(datasets["label"].nbytes)
    device_numbers = datasets["label"][()].ravel().astype(int)
    meta = build_metadata(path, options, _SAMPLE_RATE, _CENTER_FREQUENCY)
    read_burst = partial(_read_planar_row, datasets["data"])
    return [
        BurstGroup(str(device_number), str(path), indices, value_count // 2, read_burst, meta)
        for device_number, indices in find_indices_by_value(device_numbers).items()
    ]


def _read_planar_row(dataset: Any, index: int) -> Burst:
    return read_iq_row(dataset[index].reshape(1, 2, -1).swapaxes(1, 2), 0)
