"""The ICVMD block."""

from typing import Any

import numpy as np
import pmt

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.decomposition.icvmd import decompose_signal, expand_to_both_sides
from fsei_core.errors import require_choice

from .runtime.message_block import MessageBlock
from .runtime.model_access import create_part_encoder
from .runtime.pmt_conversion import add_entries, to_burst, to_vector


class icvmd(MessageBlock):
    """Decomposes each burst on `pdus`, and publishes its `output`: "parts", "modes", or the denoised "signal".

    Parts and modes are flattened in row-major order, with their `shape` in the metadata. Given the `model_path` of
    a downstream classifier, the parts are that classifier's input, and it skips its own decomposition. `options`
    are the other fields of `IcvmdConfig`. An invalid PDU is logged, counted in `malformed`, and skipped.
    """

    def __init__(
        self,
        model_path: str = "",
        output: str = "parts",
        n_modes: Any = None,
        alpha: Any = None,
        ppm: float = 0.0,
        on_overload: str = "wait",
        n_sources: int = 1,
        **options: Any,
    ) -> None:
        require_choice("output", output, ("parts", "modes", "signal"))
        if n_modes is not None:
            options["n_modes"] = expand_to_both_sides(n_modes)
        if alpha is not None:
            options["alpha"] = expand_to_both_sides(alpha)
        encode_parts, config = create_part_encoder(model_path, ppm, options)
        super().__init__("fsei_icvmd", "pdus", ("pdus",), on_overload, n_sources)
        self._encode_parts = encode_parts
        self._config = config
        self._output = output

    def process_messages(self, messages: list[Any]) -> None:
        output_pdus = []
        for pdu in messages:
            with self.catch_and_count_errors("burst"):
                samples, metadata = self._decompose_burst(to_burst(pdu))
                if samples.ndim > 1:
                    metadata[keys.SHAPE] = samples.shape
                output_pdus.append(pmt.cons(add_entries(pmt.car(pdu), metadata), to_vector(samples)))
        self.publish_messages("pdus", output_pdus)

    def _decompose_burst(self, burst: Burst) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the samples of the selected output, and the metadata that describes them."""
        if self._output == "parts":
            return self._encode_parts(burst)
        decomposition = decompose_signal(burst.validate().iq, self._config)
        if self._output == "modes":
            return decomposition.modes, {keys.CENTER_FREQS: decomposition.center_freqs}
        return decomposition.signal, {}
