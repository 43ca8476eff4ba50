"""The table of published layouts, and the recognition and loading of a dataset in one of them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fsei_core.detection.config import DetectorConfig
from fsei_core.errors import FseiError, wrap_errors
from fsei_core.io.discovery import has_recording_name, walk_files
from fsei_core.io.filename import DATA_SUFFIX, META_SUFFIX
from fsei_core.io.options import ReadOptions

from ..detector_config import create_slicing_config
from ..examples import Example
from . import oracle, oregon_lora, pickled, powder, radioml_2018, shen_lora, split_arrays
from .continuous import Capture, slice_captures
from .groups import BurstGroup, read_capped_examples

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class BurstLayout:
    """Files of presegmented bursts. `select_files` chooses among the matching files of a directory."""

    name: str
    matches_file: Callable[[Path], bool]
    open_groups: Callable[[Path, ReadOptions], list[BurstGroup]]
    select_files: Callable[[list[Path]], list[Path]] = list


@dataclass(frozen=True)
class ContinuousLayout:
    """Continuous recordings of one emitter each. `slice_length` is the default, in samples."""

    name: str
    matches_file: Callable[[Path], bool]
    open_captures: Callable[[Path, ReadOptions], list[Capture]]
    slice_length: int


Layout = BurstLayout | ContinuousLayout
LAYOUTS: tuple[Layout, ...] = (
    ContinuousLayout("ORACLE", oracle.matches_file, oracle.open_captures, oracle.SLICE_LENGTH),
    ContinuousLayout("POWDER", powder.matches_file, powder.open_captures, powder.SLICE_LENGTH),
    ContinuousLayout(
        "Oregon State LoRa", oregon_lora.matches_file, oregon_lora.open_captures, oregon_lora.SLICE_LENGTH
    ),
    BurstLayout("X_train and X_test", split_arrays.matches_file, split_arrays.open_groups, split_arrays.select_files),
    BurstLayout("Shen LoRa", shen_lora.matches_file, shen_lora.open_groups, shen_lora.select_files),
    BurstLayout("RadioML 2018", radioml_2018.matches_file, radioml_2018.open_groups),
    BurstLayout("WiSig or RadioML 2016", pickled.matches_file, pickled.open_groups),
)


@dataclass(frozen=True)
class PublishedDataset:
    """The files to read in one layout, and the other recordings that are beside them."""

    layout: Layout
    paths: list[Path]
    skipped_paths: list[Path]

    def read_examples(
        self, options: ReadOptions, slice_length: int | None
    ) -> tuple[list[Example], dict[str | None, DetectorConfig]]:
        """Return the examples, up to the cap, and the slicing configuration of each label if the layout has one."""
        layout = self.layout
        if self.skipped_paths:
            message = "skipping the recordings that are not in the %s layout (%d), such as %s"
            log.warning(message, layout.name, len(self.skipped_paths), self.skipped_paths[0])
        if isinstance(layout, BurstLayout):
            return read_capped_examples(self._open_files(layout.open_groups, options), layout.name), {}
        captures = self._open_files(layout.open_captures, options)
        slice_length = slice_length or layout.slice_length
        config = create_slicing_config([capture.recording for capture in captures], slice_length)
        examples = read_capped_examples(slice_captures(captures, slice_length), layout.name)
        return examples, {capture.label: config for capture in captures}

    def _open_files(self, open_file: Callable[[Path, ReadOptions], list[_Item]], options: ReadOptions) -> list[_Item]:
        items = []
        for path in self.paths:
            with wrap_errors(f"cannot use {path}"):
                items += open_file(path, options)
        if not items:
            raise FseiError(f"{self.paths[0]} is in the {self.layout.name} layout, but holds no I/Q samples")
        return items


def find_published_dataset(paths: list[Path]) -> PublishedDataset | None:
    """Return the dataset at `paths` if, in each of them, most of the data files are in one of LAYOUTS."""
    files_by_path = {path: _list_data_files(path) for path in paths}
    for layout in LAYOUTS:
        matches_by_path = {path: list(filter(layout.matches_file, files)) for path, files in files_by_path.items()}
        if not paths or any(2 * len(matches_by_path[path]) <= len(files_by_path[path]) for path in paths):
            continue
        selected_paths = []
        skipped_paths = []
        for path, matches in matches_by_path.items():
            skipped_paths += sorted(set(files_by_path[path]) - set(matches))
            if path.is_dir() and isinstance(layout, BurstLayout):
                selected_paths += layout.select_files(matches)
            else:
                selected_paths += matches
        # A file that is named twice would be two recordings, which could be on both sides of a split.
        distinct_paths = {path.resolve(): path for path in selected_paths}
        return PublishedDataset(layout, list(distinct_paths.values()), skipped_paths)
    return None


def find_test_paths(paths: list[Path]) -> list[Path]:
    """Return the test set that is published with the training set at the only one of `paths`, or an empty list."""
    dataset = find_published_dataset(paths) if len(paths) == 1 else None
    test_path = split_arrays.find_test_file(dataset.paths[0]) if dataset else None
    return [test_path] if test_path else []


def _list_data_files(path: Path) -> list[Path]:
    """Return the files under the directory `path` that may hold samples, or the data file that `path` names."""
    if path.is_dir():
        return [file for file in walk_files(path) if _is_data_file(file)]
    if path.suffix in (META_SUFFIX, ".json"):
        return [file for file in map(path.with_suffix, (DATA_SUFFIX, ".dat", ".bin")) if file.is_file()]
    return [path] if path.is_file() else []


def _is_data_file(path: Path) -> bool:
    return path.suffix != META_SUFFIX and (has_recording_name(path) or path.suffix.lower() in pickled.SUFFIXES)
