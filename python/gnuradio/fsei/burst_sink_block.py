"""The burst sink block."""

from pathlib import Path

from fsei_core.io.dataset_writer import DatasetWriter

from .runtime.dataset_sink import DatasetSink


class burst_sink(DatasetSink):
    """Writes the bursts on `pdus` to new SigMF recordings in `directory`, which `fsei train` reads.

    A PDU's `label` takes precedence over the block's, and that over a classifier's `emitter_id`. No file is
    overwritten, and killing the process loses less than one second of bursts.
    """

    def __init__(self, directory: str, label: str = "", n_sources: int = 1) -> None:
        super().__init__("fsei_burst_sink", DatasetWriter(Path(directory)), label, n_sources)
