"""The CutMix sink block."""

from pathlib import Path

from fsei_core.io.dataset_writer import CutMixDatasetWriter

from .runtime.dataset_sink import DatasetSink


class cutmix_sink(DatasetSink):
    """Like `burst_sink`, and also writes `copies` CutMix mixtures of each labeled burst with earlier bursts."""

    def __init__(self, directory: str, label: str = "", copies: int = 1, seed: int = 0, n_sources: int = 1) -> None:
        super().__init__("fsei_cutmix_sink", CutMixDatasetWriter(Path(directory), copies, seed), label, n_sources)
