"""The names that clustering generates. Each identifies an emitter only within one run of `fsei label`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fsei_core.errors import FseiError
from fsei_core.io.recording import Annotation, Recording

CLUSTERING_FIELD = "clustering"
SOURCE_FILE_FIELD = "source_file"
PLOT_FILE_NAME = "groups.png"
_GENERATED_NAME_PATTERN = re.compile(r"emitter\d{2,}")


class NameOrigin(NamedTuple):
    """The run of clustering that generated a name, and a recording that contains the name."""

    clustering_id: str
    path: Path


def make_generated_name(number: int) -> str:
    return f"emitter{number:02d}"


def is_generated_name(name: str) -> bool:
    return _GENERATED_NAME_PATTERN.fullmatch(name) is not None


def collect_generated_names(
    recordings: Iterable[Recording], known_origins: dict[str, NameOrigin] | None = None
) -> dict[str, NameOrigin]:
    """Return `known_origins` plus the origin of each generated name in `recordings`.

    Raise FseiError if a name comes from different runs of clustering.
    """
    origins = dict(known_origins or {})
    for recording in recordings:
        for annotation in recording.annotations:
            name = annotation.label or ""
            clustering_id = _get_clustering_id(recording, annotation) if is_generated_name(name) else None
            if not clustering_id:
                continue
            origin = origins.setdefault(name, NameOrigin(clustering_id, recording.path))
            if clustering_id != origin.clustering_id:
                raise FseiError(
                    f"{origin.path} and {recording.path} both contain {name}, from different runs of `fsei label`, "
                    "so these may be different emitters; rename the labels in the .sigmf-meta files, "
                    "or label all the recordings in one run"
                )
    return origins


def _get_clustering_id(recording: Recording, annotation: Annotation) -> str | None:
    """Return an id of the run of clustering that wrote `annotation`, or None if the user chose its label."""
    if CLUSTERING_FIELD in annotation.fields:
        return str(annotation.fields[CLUSTERING_FIELD])
    # Release 0.1.0 wrote neither field, so its output is recognized by the plot.
    directory = recording.path.parent
    if SOURCE_FILE_FIELD not in annotation.fields and (directory / PLOT_FILE_NAME).is_file():
        return str(directory.resolve())
    return None
