"""The base class of the blocks that produce a complex stream from chunks of any length."""

import gnuradio.gr as gr
import numpy as np

from .lifetime import RetainedBlockMixin

_WORK_DONE = -1


class StreamSource(RetainedBlockMixin, gr.sync_block):
    """Copies `_pending_samples` to the output, and calls `_read_next_chunk` when none are left."""

    def __init__(self, name: str, min_output_buffer_length: int) -> None:
        gr.sync_block.__init__(self, name, None, [np.complex64])
        self._pending_samples = np.empty(0, np.complex64)
        self.set_min_output_buffer(0, min_output_buffer_length)

    def work(self, input_items: list[np.ndarray], output_items: list[np.ndarray]) -> int:
        if not len(self._pending_samples) and not self._read_next_chunk():
            return _WORK_DONE
        sample_count = min(len(self._pending_samples), len(output_items[0]))
        output_items[0][:sample_count] = self._pending_samples[:sample_count]
        self._pending_samples = self._pending_samples[sample_count:]
        return sample_count

    def _read_next_chunk(self) -> bool:
        """Set and tag `_pending_samples`, which start at `nitems_written`. Return False at the end of the input."""
        raise NotImplementedError
