"""The identifier block."""

import pmt

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.scoring.backend import DEFAULT_FALSE_REJECT_RATE
from fsei_core.scoring.decision import DEFAULT_MIN_CONFIDENCE, Verdict

from .runtime.burst_worker import BurstWorker
from .runtime.classifying_block import OUTPUT_PORTS, ClassifyingBlock
from .runtime.detector_hier_block import DetectorHierBlock
from .runtime.message_block import CONTROL_PORT
from .runtime.model_access import ModelRunner
from .runtime.model_control import ModelControlMixin
from .runtime.pmt_conversion import add_entries, to_vector
from .runtime.stream_detector import StreamDetector
from .runtime.tuning import TuningState

_BLOCK_NAME = "fsei_identifier"


class _ClassifierWorker(ClassifyingBlock, BurstWorker):
    """Classifies the detected bursts, and executes the identifier's control messages."""

    def __init__(self, runner: ModelRunner, on_overload: str, detector: StreamDetector, receiver: str) -> None:
        super().__init__(_BLOCK_NAME, OUTPUT_PORTS, on_overload, detector)
        self._runner = runner
        self._metadata = {keys.RECEIVER: receiver} if receiver else {}
        self.register_control_port(self._execute_command)

    def process_bursts(self, bursts: list[Burst]) -> None:
        self.classify_items(bursts, lambda burst: Burst(burst.iq, burst.meta | self._metadata))

    def publish_verdicts(self, results: list[tuple[Burst, Verdict]]) -> None:
        dictionaries = [
            add_entries(pmt.make_dict(), verdict.meta | verdict.get_result_fields()) for _, verdict in results
        ]
        # Published before the samples are copied, to minimize the latency of the verdicts.
        self.publish_messages("ids", dictionaries)
        if self.has_subscribers("pdus"):
            vectors = [to_vector(burst.iq) for burst, _ in results]
            self.publish_messages("pdus", list(map(pmt.cons, dictionaries, vectors)))

    def _on_model_loaded(self) -> None:
        self.detector.request_restart()


class identifier(ModelControlMixin, DetectorHierBlock):
    """Detects the bursts in a complex stream and identifies their transmitters, with the settings of the model.

    `ids` publishes one dictionary per burst, and `pdus` the burst with that dictionary. A stream whose sample rate
    or center frequency differs from the model's is converted; one that does not cover the model's band is rejected.
    `on_overload="wait"` blocks the stream; "drop" discards the oldest bursts and counts them in `dropped`.
    """

    def __init__(
        self,
        model_path: str,
        sample_rate: float,
        center_frequency: float = 0.0,
        device: str = "auto",
        false_reject: float = DEFAULT_FALSE_REJECT_RATE,
        ppm: float = 0.0,
        on_overload: str = "wait",
        precision: str = "auto",
        threads: int = 0,
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        receiver: str = "",
        adapt: bool = True,
        autosave: bool = False,
    ) -> None:
        runner = ModelRunner(
            model_path,
            threads,
            adapt=adapt,
            autosave=autosave,
            device=device,
            false_reject=false_reject,
            min_confidence=min_confidence,
            ppm=ppm,
            precision=precision,
        )
        tuning = TuningState(sample_rate, center_frequency, runner.sample_rate)
        worker = _ClassifierWorker(runner, on_overload, StreamDetector(runner.get_detector_config, tuning), receiver)
        super().__init__(_BLOCK_NAME, worker)
        self._runner = runner
        self.message_port_register_hier_in(CONTROL_PORT)
        self.connect_message_port(self, CONTROL_PORT, worker)
        runner.print_device(_BLOCK_NAME)

    def _on_model_loaded(self) -> None:
        self._worker.detector.request_restart()
