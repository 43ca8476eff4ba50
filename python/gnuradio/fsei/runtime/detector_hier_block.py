"""The base class of the blocks that detect bursts in a stream."""

import weakref
from contextlib import suppress
from typing import Any

import gnuradio.gr as gr

from .burst_worker import NOTIFY_PORT, BurstWorker
from .detector_sink import DetectorSink


class DetectorHierBlock(gr.hier_block2):
    """Connects a complex input to `worker` through a `DetectorSink`, and exports the worker's output ports.

    Two blocks are needed because a stream block is not notified of the end of its input, and would lose the open
    burst. The worker is a message block, which receives `done` and can still publish.
    """

    def __init__(self, name: str, worker: BurstWorker) -> None:
        gr.hier_block2.__init__(self, name, gr.io_signature(1, 1, gr.sizeof_gr_complex), gr.io_signature(0, 0, 0))
        self._worker = worker
        self._sink = DetectorSink(worker)
        self._message_edges: list[tuple[Any, str, Any, str]] = []
        self.connect(self, self._sink)
        self.connect_message_port(self._sink, NOTIFY_PORT, worker)
        for port in worker.output_ports:
            self.message_port_register_hier_out(port)
            self.connect_message_port(worker, port, self)
        weakref.finalize(self, _disconnect_children, self._impl, self._message_edges).atexit = False

    def connect_message_port(self, source: Any, port: str, destination: Any) -> None:
        """Connect the equally named ports of two blocks, until this block is released."""
        self.msg_connect(source, port, destination, port)
        self._message_edges.append((_get_implementation(source), port, _get_implementation(destination), port))

    @property
    def dropped(self) -> int:
        """The number of bursts discarded under overload."""
        return self._worker.dropped

    @property
    def malformed(self) -> int:
        """The number of rejected tags, bursts and commands."""
        return self._worker.malformed

    def set_sample_rate(self, sample_rate: float) -> None:
        """Set the rate in S/s from the next sample, which ends the open burst. 0 keeps the current rate."""
        self._worker.detector.request_restart(sample_rate=sample_rate)

    def set_center_frequency(self, center_frequency: float) -> None:
        """Set the frequency in Hz from the next sample, which ends the open burst. 0 means unknown."""
        self._worker.detector.request_restart(center_frequency=center_frequency)


def _get_implementation(block: Any) -> Any:
    """Return the C++ object of a Python block."""
    return block._impl if isinstance(block, gr.hier_block2) else block.gateway


def _disconnect_children(implementation: Any, message_edges: list[tuple[Any, str, Any, str]]) -> None:
    """Break the C++ reference cycle of a block that is connected to its own ports, which holds the stream buffer."""
    for edge in message_edges:
        with suppress(RuntimeError):  # For an exported input, GNU Radio raises after it has removed the edge.
            implementation.primitive_msg_disconnect(*edge)
    implementation.disconnect_all()
