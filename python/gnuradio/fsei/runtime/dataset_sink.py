"""The base class of the blocks that record training sets."""

from typing import Any

import pmt

from fsei_core import keys
from fsei_core.burst import validate_emitter_name
from fsei_core.errors import FseiError
from fsei_core.io.dataset_writer import DatasetWriter
from fsei_core.jit import load_kernels

from .message_block import MessageBlock
from .pmt_conversion import to_burst, to_python, to_symbol


class DatasetSink(MessageBlock):
    """Passes each burst on `pdus` to `writer`, and closes the writer's file when the flowgraph stops."""

    def __init__(self, name: str, writer: DatasetWriter, label: str, n_sources: int) -> None:
        self.set_label(label)
        load_kernels(type(self), type(writer))
        super().__init__(name, "pdus", n_sources=n_sources)
        self._writer = writer

    def set_label(self, label: str) -> None:
        """Set the label for PDUs that have none. With an empty `label`, their `emitter_id` applies, if any."""
        self._label = validate_emitter_name(label) if label else None

    def process_messages(self, messages: list[Any]) -> None:
        for pdu in messages:
            with self.catch_and_count_errors("burst"):
                burst = to_burst(pdu)
                if keys.PARTS in burst.meta or keys.CENTER_FREQS in burst.meta:
                    raise FseiError("the PDU holds ICVMD parts or modes; connect the sink upstream of the icvmd block")
                self._writer.add(burst, burst.meta.get(keys.LABEL) or self._label or _get_emitter_id(pdu))

    def stop(self) -> bool:
        super().stop()
        with self.catch_and_count_errors("final batch"):
            self._writer.close()
        return True


def _get_emitter_id(pdu: Any) -> str | None:
    """Return the name that an upstream classifier gave to the burst. The writer stores `unknown` as no label."""
    return to_python(pmt.dict_ref(pmt.car(pdu), to_symbol("emitter_id"), pmt.PMT_NIL))
