"""The burst detector block."""

from typing import Any

from fsei_core.burst import Burst
from fsei_core.detection.config import DetectorConfig

from .runtime.burst_worker import BurstWorker
from .runtime.detector_hier_block import DetectorHierBlock
from .runtime.model_access import create_detector_config_factory, read_model_sample_rate
from .runtime.pmt_conversion import to_pdu
from .runtime.stream_detector import StreamDetector
from .runtime.tuning import TuningState

_BLOCK_NAME = "fsei_burst_detector"


class _PublisherWorker(BurstWorker):
    def process_bursts(self, bursts: list[Burst]) -> None:
        self.publish_messages("pdus", [to_pdu(burst) for burst in bursts])


class burst_detector(DetectorHierBlock):
    """Detects the bursts in a complex stream, and publishes each on `pdus`.

    A setting of None comes from the model, or else has a default that keeps a pulse train in one burst. Times are
    in seconds, and `band` is (low, high) in Hz relative to the center. A `center_frequency` of 0 means unknown.
    `include_unenrolled` also detects signals outside the model's bands and timing, for a classifier that learns.
    """

    def __init__(
        self,
        sample_rate: float,
        model_path: str = "",
        center_frequency: float = 0.0,
        threshold_db: float | None = None,
        max_gap: float | None = None,
        min_duration: float | None = None,
        max_duration: float | None = None,
        band: tuple[float, float] | None = None,
        on_overload: str = "wait",
        include_unenrolled: bool = False,
    ) -> None:
        overrides: dict[str, Any] = {
            "max_gap": max_gap,
            "min_duration": min_duration,
            "max_duration": max_duration,
            "band": band,
            "include_unenrolled": include_unenrolled,
        }
        config_factory = create_detector_config_factory(model_path, threshold_db=threshold_db, **overrides)
        default_sample_rate = read_model_sample_rate(model_path) if model_path and not sample_rate else 0
        detector = StreamDetector(config_factory, TuningState(sample_rate, center_frequency, default_sample_rate))
        super().__init__(_BLOCK_NAME, _PublisherWorker(_BLOCK_NAME, ("pdus",), on_overload, detector))
        self._model_path = model_path
        self._overrides = overrides

    def set_threshold_db(self, threshold_db: float | None) -> None:
        """Set the threshold in dB above the noise floor, which ends the open burst. None restores the default."""
        if threshold_db is not None:
            DetectorConfig(threshold_db)  # Validates the value on the caller's thread.
        detector = self._worker.detector
        detector.config_factory = create_detector_config_factory(
            self._model_path, threshold_db=threshold_db, **self._overrides
        )
        detector.request_restart()
