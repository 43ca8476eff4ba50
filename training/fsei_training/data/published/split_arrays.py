"""X_train, Y_train, X_test and Y_test .npy files, as in the ADS-B dataset of the HDA-DML paper's group."""

import re
from pathlib import Path

import numpy as np

from fsei_core.errors import FseiError
from fsei_core.io.formats.arrays import read_arrays
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import override_tuning
from fsei_core.io.storage import FileStore

from .groups import BurstGroup, find_indices_by_value

_NAME_PATTERN = re.compile(r"(?P<array>[xy])_(?P<split>train|test)(?P<variant>.*)\.npy", re.IGNORECASE)


def matches_file(path: Path) -> bool:
    return _NAME_PATTERN.fullmatch(path.name) is not None


def select_files(paths: list[Path]) -> list[Path]:
    """Return the only X_train file among a directory's `paths`, or else its only X_test file."""
    for prefix in ("x_train", "x_test"):
        sample_paths = [path for path in paths if path.name.lower().startswith(prefix)]
        if len(sample_paths) > 1:
            raise FseiError(f"there are {len(sample_paths)} sets of arrays; name one, such as {sample_paths[0]}")
        if sample_paths:
            return sample_paths
    raise FseiError(f"{paths[0]} holds labels, but there is no X_train file")


def find_test_file(path: Path) -> Path | None:
    """Return the X_test file that belongs to `path`, or None if it is missing or `path` is not an X_train file."""
    if not matches_file(path) or not path.name.lower().startswith("x_train"):
        return None
    return _find_sibling(path, "x_test" + path.name[len("x_train") :])


def open_groups(path: Path, options: ReadOptions) -> list[BurstGroup]:
    """Return one group per label of the X file at `path`. Its Y file yields none."""
    if path.name.lower().startswith("y"):
        return []
    labels_path = _find_sibling(path, "y" + path.name[1:])
    if labels_path is None:
        raise FseiError(f"its labels, Y{path.name[1:]}, are missing")
    if options.sample_rate is None:
        raise FseiError("it does not state its sample rate; specify it with --sample-rate (50M for the ADS-B dataset)")
    recording = override_tuning(read_arrays(FileStore().open_file(path), "npy", options, labels_path), options)
    annotations = recording.annotations
    burst_length = len(recording) // len(annotations)
    labels = np.array([annotation.label for annotation in annotations])
    return [
        BurstGroup(label, str(path), indices, burst_length, lambda index: recording.read_burst(annotations[index]))
        for label, indices in find_indices_by_value(labels).items()
    ]


def _find_sibling(path: Path, name: str) -> Path | None:
    """Return the file beside `path` that has `name` in any case, or None."""
    return next((other for other in sorted(path.parent.iterdir()) if other.name.lower() == name.lower()), None)
