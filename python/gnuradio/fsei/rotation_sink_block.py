"""The rotation sink block."""

from pathlib import Path

from fsei_core.io.dataset_writer import RotationDatasetWriter

from .runtime.dataset_sink import DatasetSink


class rotation_sink(DatasetSink):
    """Like `burst_sink`, and also writes each labeled burst rotated in phase by 90, 180 and 270 degrees."""

    def __init__(self, directory: str, label: str = "", n_sources: int = 1) -> None:
        super().__init__("fsei_rotation_sink", RotationDatasetWriter(Path(directory)), label, n_sources)
