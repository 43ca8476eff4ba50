"""Discovery of the recordings under the paths of a DATA argument, and of their labels."""

import hashlib
import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fsei_core.burst import validate_emitter_name
from fsei_core.errors import FseiError, wrap_errors
from fsei_core.io.discovery import find_recordings, is_link_to_ancestor, is_visible
from fsei_core.io.formats.arrays import convert_arrays, read_arrays
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import open_recordings, override_tuning
from fsei_core.io.recording import Recording
from fsei_core.io.storage import FileStore

log = logging.getLogger(__name__)

_TRAINING_DIRECTORY_NAMES = ("enrol", "enroll", "train")
_ARRAY_SOURCE_NAME = "the arrays"
_EXCERPT_COUNT = 16
_EXCERPT_LENGTH = 2**14


@dataclass(frozen=True)
class RecordingOptions(ReadOptions):
    """The options for every recording of a command. `max_gap` (s) and `threshold_db` override the detector's."""

    max_gap: float | None = None
    threshold_db: float | None = None

    def open_all(self, path: Path, every_channel: bool = False) -> list[Recording]:
        """Return the recordings in the file at `path`, with these options applied."""
        return open_recordings(path, self, every_channel)


@dataclass(frozen=True)
class Source:
    """A recording and the emitter id of all its bursts. If `label` is None, its annotations hold the ids."""

    recording: Recording
    label: str | None

    @cached_property
    def sample_digest(self) -> bytes:
        """The SHA-256 digest of all samples."""
        digest = hashlib.sha256()
        for segment in self.recording.segments:
            for chunk in segment.read_chunks():
                digest.update(chunk.tobytes())
        return digest.digest()


def find_sources(paths: list[Path], recording_options: RecordingOptions) -> list[Source]:
    """Return the distinct recordings under `paths`: directories, annotated files, or a pair of .npy files."""
    if are_two_npy_files(paths):
        sources = [_open_array_pair(paths, recording_options)]
    else:
        sources = []
        for path in paths:
            if path.is_dir():
                sources += _find_directory_sources(path, recording_options)
            else:
                sources += _open_annotated_sources(path, recording_options)
    for source in sources:
        source.recording.require_sample_rate()
    return _remove_duplicates(sources)


def are_two_npy_files(paths: list[Path]) -> bool:
    return len(paths) == 2 and all(path.suffix.lower() == ".npy" for path in paths)


def create_array_source(arrays: tuple[Any, ...], recording_options: RecordingOptions) -> Source:
    """Return the source for (iq, labels) or (iq, labels, recordings) in memory."""
    if len(arrays) not in (2, 3):
        raise FseiError(f"data must be (iq, labels) or (iq, labels, recordings), not a tuple of length {len(arrays)}")
    if recording_options.sample_rate is None:
        raise FseiError("arrays do not state their sample rate; specify sample_rate")
    with wrap_errors("cannot use the arrays"):
        variables = {name: np.asarray(values) for name, values in zip(("label", "recording"), arrays[1:], strict=False)}
        recording = convert_arrays(_ARRAY_SOURCE_NAME, arrays[0], variables, recording_options)
        return Source(override_tuning(recording, recording_options), None)


def _find_directory_sources(directory: Path, recording_options: RecordingOptions) -> list[Source]:
    """Return the annotated files in `directory`, and the recordings in its subdirectories, one per emitter."""
    top_level_files = find_recordings(directory, recursive=False)
    if _is_array_pair(top_level_files):
        return [_open_array_pair(top_level_files, recording_options)]
    _reject_split_directory(directory)
    _reject_split_arrays(top_level_files)
    sources = [source for path in top_level_files for source in _open_annotated_sources(path, recording_options)]
    for entry in sorted(directory.iterdir()):
        if entry.is_dir() and is_visible(entry) and not is_link_to_ancestor(entry):
            sources += _find_emitter_sources(entry, recording_options)
    if not sources:
        raise FseiError(f"{directory} holds no recordings; it needs one subdirectory of recordings per emitter")
    return sources


def _reject_split_directory(directory: Path) -> None:
    """Raise FseiError if the subdirectories are a training set and a test set, which would be taken for emitters."""
    if not (directory / "test").is_dir():
        return
    for name in _TRAINING_DIRECTORY_NAMES:
        training_directory = directory / name
        if training_directory.is_dir() and not find_recordings(training_directory, recursive=False):
            raise FseiError(f"{directory} holds a training set and a test set, not emitters; give {training_directory}")


def _reject_split_arrays(paths: list[Path]) -> None:
    """Raise FseiError if `paths` include X_train.npy and Y_train.npy among others, which would lack labels."""
    training_paths = [path for path in paths if "train" in path.stem.lower()]
    if _is_array_pair(training_paths):
        raise FseiError(
            f"{paths[0].parent} holds several sets of arrays; give one pair: {training_paths[0]} {training_paths[1]}"
        )


def _find_emitter_sources(directory: Path, recording_options: RecordingOptions) -> list[Source]:
    """Return the recordings under `directory`, labeled with its name unless they have their own emitter labels."""
    recordings = [recording for path in find_recordings(directory) for recording in recording_options.open_all(path)]
    if not recordings:
        raise FseiError(f"{directory} holds no recordings; add some, or remove the directory")
    return [
        Source(recording, None if recording.has_emitter_labels else validate_emitter_name(directory.name))
        for recording in recordings
    ]


def _open_annotated_sources(path: Path, recording_options: RecordingOptions) -> list[Source]:
    recordings = recording_options.open_all(path)
    for recording in recordings:
        # A sink's file may hold only unknown bursts, while others of its set have labels.
        is_from_sink = any("sources" in annotation.fields for annotation in recording.annotations)
        if not is_from_sink and not any(annotation.label for annotation in recording.annotations):
            raise FseiError(
                f"{recording.path} has no labels. Put each emitter's recordings in a separate subdirectory and give "
                "the parent directory, or label mixed recordings with `fsei label`"
            )
    return [Source(recording, None) for recording in recordings]


def _is_array_pair(paths: list[Path]) -> bool:
    """Return whether `paths` are exactly X*.npy and Y*.npy, in upper or lower case."""
    return sorted(path.name.lower()[0] + path.suffix.lower() for path in paths) == ["x.npy", "y.npy"]


def _open_array_pair(paths: list[Path], recording_options: RecordingOptions) -> Source:
    """Open two .npy files as one recording. The smaller file holds the labels, and the larger one the samples."""
    with wrap_errors(f"cannot read {paths[0]} with {paths[1]}"):
        labels_path, samples_path = sorted(paths, key=lambda path: path.stat().st_size)
        recording = read_arrays(FileStore().open_file(samples_path), "npy", recording_options, labels_path)
        return Source(override_tuning(recording, recording_options), None)


def _remove_duplicates(sources: list[Source]) -> list[Source]:
    """Return the first of the sources with identical samples: a duplicate could be in both sets of a split."""
    sources_by_excerpt_digest: dict[bytes, list[Source]] = defaultdict(list)
    unique_sources = []
    for source in sources:
        candidates = sources_by_excerpt_digest[_hash_excerpts(source.recording)]
        original = next((other for other in candidates if other.sample_digest == source.sample_digest), None)
        if original is None:
            candidates.append(source)
            unique_sources.append(source)
            continue
        message = f"{source.recording.path} holds the same samples as {original.recording.path}"
        if original.label != source.label:
            raise FseiError(f"{message}, under another emitter's name; remove one")
        log.warning("%s; it is used once", message)
    return unique_sources


def _hash_excerpts(recording: Recording) -> bytes:
    """Return a digest of the length and of evenly spaced excerpts, which avoids reading most recordings in full."""
    digest = hashlib.sha256(str(len(recording)).encode())
    stride = math.ceil(len(recording) / _EXCERPT_COUNT)
    for sample_index in range(0, len(recording), stride):
        segment = recording.get_segment(sample_index)
        start = sample_index - segment.start
        digest.update(segment.samples.read(start, start + min(_EXCERPT_LENGTH, stride)).tobytes())
    return digest.digest()
