"""Simulated recordings and their output as annotated SigMF."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fsei_core.io.formats.sigmf_reader import PRESEGMENTED_KEY
from fsei_core.io.formats.sigmf_writer import append_samples, create_data_file, make_capture_entry, write_metadata
from fsei_core.io.recording import Annotation


@dataclass(frozen=True, eq=False)
class SimulatedRecording:
    """The samples and metadata of one recording.

    path: relative to the output directory, without an extension.
    sample_rate, center_frequency: in Hz.
    is_presegmented: `iq` is a concatenation of bursts, with no gaps between them.
    """

    path: Path
    iq: np.ndarray
    annotations: list[Annotation]
    sample_rate: float
    center_frequency: float | None = None
    is_presegmented: bool = False


def write_recordings(recordings: Iterable[SimulatedRecording], output_directory: Path) -> int:
    """Write each recording as a SigMF data file and metadata file. Return the number of recordings."""
    recording_count = 0
    for recording in recordings:
        base_path = output_directory / recording.path
        with create_data_file(Path(f"{base_path}.sigmf-data")) as data_file:
            append_samples(data_file, recording.iq)
        global_info = {"core:description": "Simulated by gr-fsei", PRESEGMENTED_KEY: recording.is_presegmented}
        captures = [make_capture_entry(0, recording.center_frequency)]
        metadata_path = Path(f"{base_path}.sigmf-meta")
        write_metadata(metadata_path, recording.sample_rate, captures, recording.annotations, global_info)
        recording_count += 1
    return recording_count
