"""The classifier block."""

from functools import partial
from typing import Any

import pmt

from fsei_core import keys
from fsei_core.burst import check_tuning
from fsei_core.scoring.backend import DEFAULT_FALSE_REJECT_RATE
from fsei_core.scoring.decision import DEFAULT_MIN_CONFIDENCE, OPTIONAL_VERDICT_KEYS, Verdict

from .runtime.classifying_block import OUTPUT_PORTS, ClassifyingBlock
from .runtime.message_block import MAX_BATCH_SIZE
from .runtime.model_access import ModelRunner
from .runtime.pmt_conversion import add_entries, read_pdu, to_burst

_BLOCK_NAME = "fsei_classifier"
_MAX_LONG_BATCH_SIZE = 1024
_MAX_LONG_BATCH_SAMPLES = 2**19


class classifier(ClassifyingBlock):
    """Identifies the transmitter of each burst on `pdus`, with any model: CVCNN, TCN-SAM, physical or fusion.

    `ids` publishes the burst's metadata with the verdict, and `pdus` the burst with the same dictionary.
    An invalid PDU is logged, counted in `malformed`, and skipped. `sample_rate` (S/s) applies to PDUs without one;
    0 selects the model's. `n_sources` is the number of upstream blocks, needed if several are from other modules.
    `events` reports new emitters, changed IDs and suspected spoofs. `learn` enrolls each new `claimed_id`, and implies
    `autosave`, which keeps the model file up to date.
    """

    def __init__(
        self,
        model_path: str,
        device: str = "auto",
        false_reject: float = DEFAULT_FALSE_REJECT_RATE,
        ppm: float = 0.0,
        sample_rate: float = 0.0,
        on_overload: str = "wait",
        precision: str = "auto",
        threads: int = 0,
        n_sources: int = 1,
        min_confidence: float = DEFAULT_MIN_CONFIDENCE,
        receiver: str = "",
        adapt: bool = True,
        learn: bool = False,
        autosave: bool = False,
    ) -> None:
        check_tuning(sample_rate or None, None)
        runner = ModelRunner(
            model_path,
            threads,
            adapt=adapt,
            learn=learn,
            autosave=autosave,
            device=device,
            false_reject=false_reject,
            min_confidence=min_confidence,
            ppm=ppm,
            precision=precision,
        )
        super().__init__(_BLOCK_NAME, "pdus", OUTPUT_PORTS, on_overload, n_sources)
        self._runner = runner
        defaults = {keys.SAMPLE_RATE: sample_rate, keys.RECEIVER: receiver}
        self._default_metadata = {key: value for key, value in defaults.items() if value}
        self.register_control_port(self._execute_command)
        runner.print_device(_BLOCK_NAME)

    def get_batch_size(self) -> int:
        """Short bursts are taken several batches at a time, so that the threads can work ahead."""
        burst_count = _MAX_LONG_BATCH_SAMPLES // max(self._backlog.get_oldest_sample_count(), 1)
        return min(max(burst_count, MAX_BATCH_SIZE), _MAX_LONG_BATCH_SIZE)

    def process_messages(self, messages: list[Any]) -> None:
        self.classify_items(messages, partial(read_pdu, default_metadata=self._default_metadata))

    def publish_verdicts(self, results: list[tuple[Any, Verdict]]) -> None:
        dictionaries = []
        for pdu, verdict in results:
            entries = verdict.get_result_fields()
            entries[keys.TIME] = verdict.meta[keys.TIME]
            # An incoming `verified` key would let a sender verify its own claim.
            dictionaries.append(add_entries(pmt.car(pdu), entries, removed_keys=OPTIONAL_VERDICT_KEYS))
        self.publish_messages("ids", dictionaries)
        if self.has_subscribers("pdus"):
            vectors = [pmt.cdr(pdu) for pdu, _ in results]
            self.publish_messages("pdus", list(map(pmt.cons, dictionaries, vectors)))

    def reject_item(self, item: Any, error: Exception) -> None:
        with self.catch_and_count_errors("burst"):
            to_burst(item)  # Its error names a wrong sample type.
            raise error
