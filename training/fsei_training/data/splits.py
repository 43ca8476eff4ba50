"""The datasets of an evaluation, and the unit by which they are split: recording, day or receiver."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from fsei_core import keys
from fsei_core.errors import FseiError, require_choice

from .dataset import Dataset, load_dataset
from .published.layouts import find_test_paths
from .sources import RecordingOptions

SPLIT_UNITS = ("recording", keys.DAY, keys.RECEIVER)


def load_evaluation_datasets(
    paths: list[Path],
    test_paths: list[Path] | None,
    recording_options: RecordingOptions,
    band: tuple[float, float] | None = None,
    slice_length: int | None = None,
    split_by: str = "recording",
) -> tuple[Dataset, Dataset | None]:
    """Return the dataset at `paths` and the test set, or None, both regrouped by `split_by`.

    Without `test_paths`, a test set that is published with the training set is used.
    """
    require_choice("--split-by", split_by, SPLIT_UNITS)
    test_paths = find_test_paths(test_paths or paths) or test_paths
    dataset = regroup_dataset(load_dataset(paths, recording_options, band, slice_length=slice_length), split_by)
    if not test_paths:
        if split_by != "recording":
            _require_several_groups(dataset, split_by)
        return dataset, None
    test_dataset = load_dataset(
        test_paths,
        recording_options,
        band,
        dataset.detectors,
        generated_names=dataset.generated_names,
        slice_length=slice_length,
    )
    return dataset, regroup_dataset(test_dataset, split_by)


def regroup_dataset(dataset: Dataset, split_by: str) -> Dataset:
    """Return `dataset` with each example's day or receiver as its `recording`. `split_by` is one of SPLIT_UNITS.

    The ids are the same for all emitters, so a split that never divides a recording divides no day or receiver.
    """
    require_choice("split_by", split_by, SPLIT_UNITS)
    if split_by == "recording":
        return dataset
    examples = []
    for example in dataset.examples:
        group = example.burst.meta.get(split_by)
        if group in (None, ""):
            raise FseiError(
                f"cannot split by {split_by}: {example.burst.meta.get(keys.FILE, example.recording)} does not state "
                f"it; add the variable `{split_by}` to an array file, or give the test set with --test"
            )
        examples.append(replace(example, recording=f"{split_by} {group}"))
    return replace(dataset, examples=examples)


def _require_several_groups(dataset: Dataset, split_by: str) -> None:
    groups_by_label = defaultdict(set)
    for example in dataset.examples:
        groups_by_label[example.label].add(example.recording)
    if all(len(groups) == 1 for groups in groups_by_label.values()):
        raise FseiError(f"cannot split by {split_by}: no emitter has bursts of more than one {split_by}")
