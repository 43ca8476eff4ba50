"""A model in memory whose file other processes may change too."""

import logging
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import FseiError
from .file import StrPath, compute_pipeline_hash, load_model, lock_model_file, save_model
from .model import Model

log = logging.getLogger(__name__)

Change = Callable[[Model], object]


class SharedModelFile:
    """Keeps the unsaved changes, and repeats them on the file's latest content, so that those of others survive."""

    def __init__(self, path: StrPath, load_options: dict[str, Any]) -> None:
        self.path = path
        self._load_options = load_options
        self._changes: list[Change] = []
        self._signature = self._read_signature()
        self.model = load_model(path, **load_options)
        self._saved_pipelines = _hash_pipelines(self.model)

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self._changes)

    def is_outdated(self) -> bool:
        """Return whether another process has replaced the file."""
        return self._read_signature() not in (None, self._signature)

    def is_writable(self) -> bool:
        """An atomic write replaces even a read-only file, so its mode is checked too."""
        target = os.path.realpath(self.path)
        return os.access(os.path.dirname(target), os.W_OK) and bool(os.stat(target).st_mode & stat.S_IWUSR)

    def apply_change(self, change: Change) -> None:
        change(self.model)
        self._changes.append(change)

    def merge_file(self, discards_conflicts: bool) -> None:
        """Make `model` the file's latest content with the unsaved changes, if the file has been replaced."""
        if not self.is_outdated():
            return
        signature = self._read_signature()
        latest = load_model(self.path, **self._load_options)
        pipelines = _hash_pipelines(latest)
        if self._changes and _is_retrained(self._saved_pipelines, pipelines):
            if not discards_conflicts:
                raise FseiError(f"{self.path} was retrained after it was loaded; reload it, and enroll again")
            log.warning("%s was retrained, so %d unsaved changes are discarded", self.path, len(self._changes))
            self._changes = []
        for change in self._changes:
            try:
                change(latest)
            except FseiError as error:
                log.error("a change conflicts with one that another process made to %s: %s", self.path, error)
        self.model = latest
        self._signature = signature
        self._saved_pipelines = pipelines

    def save(self, discards_conflicts: bool, finish_model: Change, lock_timeout: float) -> None:
        """Merge with the file, apply `finish_model`, and write the result."""
        with lock_model_file(self.path, must_exist=False, timeout=lock_timeout):
            self.merge_file(discards_conflicts)
            finish_model(self.model)
            save_model(self.model, self.path)
            self._signature = self._read_signature()
        self._changes = []
        self._saved_pipelines = _hash_pipelines(self.model)

    def _read_signature(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            status = os.stat(self.path)
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None


def have_same_encoders(first: Model, second: Model) -> bool:
    """Return whether the embeddings of one model are valid in the other."""
    first_hashes, second_hashes = (
        {compute_pipeline_hash(item) for item in model.signal_classes if item.encoder} for model in (first, second)
    )
    return first_hashes == second_hashes


def _is_retrained(old_pipelines: dict[str, str], new_pipelines: dict[str, str]) -> bool:
    """Return whether no signal class is left, or one has another encoder."""
    shared_digests = old_pipelines.keys() & new_pipelines.keys()
    has_new_encoder = any(old_pipelines[digest] != new_pipelines[digest] for digest in shared_digests)
    return has_new_encoder or bool(old_pipelines and not shared_digests)


def _hash_pipelines(model: Model) -> dict[str, str]:
    """Return each signal class's pipeline hash, by the digest of its analyzer."""
    return {item.analyzer.digest: compute_pipeline_hash(item) for item in model.signal_classes}
