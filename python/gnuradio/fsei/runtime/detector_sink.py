"""The stream block that runs burst detection."""

import math
import time
from itertools import groupby
from operator import attrgetter
from typing import Any

import gnuradio.gr as gr
import numpy as np
import pmt

from fsei_core.io.dtype_check import STREAM_PROBE_LENGTH, check_stream_datatype

from .burst_worker import NOTIFY_PORT, BurstWorker
from .lifetime import RetainedBlockMixin
from .pmt_conversion import to_python, to_symbol
from .source_id import is_unfiltered_recording
from .tuning import FREQUENCY_TAG, RATE_TAG, TIME_TAG, is_unknown_rate

_RADIO_TAGS = (TIME_TAG, RATE_TAG, FREQUENCY_TAG)
_TARGET_CHUNK_LENGTH = 2**16
# The detector works in steps of about this duration. The input buffer holds two, so that the source need not wait.
_STEP_SECONDS = 0.01
_MAX_STEP_LENGTH = 2**20
_MAX_THROTTLE_SECONDS = 0.002
# Short, because the flowgraph cannot stop while `work` is blocked.
_CAPACITY_TIMEOUT_SECONDS = 0.01
_RATE_WARNING_TOLERANCE = 0.01


class DetectorSink(RetainedBlockMixin, gr.sync_block):
    """Pushes a complex stream through the detector of `worker`, and enqueues the bursts there."""

    def __init__(self, worker: BurstWorker) -> None:
        gr.sync_block.__init__(self, "fsei_detector_sink", [np.complex64], None)
        self._worker = worker
        self._detector = worker.detector
        self._previous_call_time = 0.0
        self._probed_samples = np.empty(0, np.complex64)
        self.message_port_register_out(to_symbol(NOTIFY_PORT))
        self._request_large_input_buffer()

    def start(self) -> bool:
        self.set_relative_rate(1, 1)
        self._probed_samples = np.empty(0, np.complex64)
        return True

    def stop(self) -> bool:
        self._request_large_input_buffer()
        return True

    def work(self, input_items: list[np.ndarray], output_items: list[np.ndarray]) -> int:
        if not self._worker.wait_for_capacity(_CAPACITY_TIMEOUT_SECONDS):
            return 0
        iq = input_items[0]
        if len(self._probed_samples) < STREAM_PROBE_LENGTH:
            self._probe_sample_type(iq)
        with self._worker.catch_and_count_errors("stream chunk"):
            self._detect_bursts(iq)
        if self._worker.enqueue_bursts(self._detector.take_bursts()):
            self.message_port_pub(to_symbol(NOTIFY_PORT), pmt.PMT_T)
        self._throttle_work_calls(len(iq))
        return len(iq)

    def _request_large_input_buffer(self) -> None:
        """Declare a decimation until `start`: buffers are sized before that, and each call into Python is costly."""
        step_length = min(round(_STEP_SECONDS * self._detector.tuning.sample_rate), _MAX_STEP_LENGTH)
        self.set_relative_rate(1, max(step_length, _TARGET_CHUNK_LENGTH))

    def _probe_sample_type(self, iq: np.ndarray) -> None:
        """Collect the first nonzero samples of the stream, and report once if they are not complex floats."""
        with np.errstate(invalid="ignore"):
            self._probed_samples = np.concatenate([self._probed_samples, iq[iq != 0][:STREAM_PROBE_LENGTH]])
        if len(self._probed_samples) >= STREAM_PROBE_LENGTH:
            with self._worker.catch_and_count_errors("stream"):
                check_stream_datatype(self._probed_samples)

    def _detect_bursts(self, iq: np.ndarray) -> None:
        """Push `iq` to the detector, restarting it on a pending request and at each sample with radio tags."""
        tuning_changes = self._detector.take_restart_request()
        if tuning_changes is not None:
            self._restart_detector({}, **tuning_changes)
        tags = [tag for tag in self.get_tags_in_window(0, 0, len(iq)) if _is_radio_tag(tag)]
        tags.sort(key=attrgetter("offset"))
        start_index = 0
        for offset, sample_tags in groupby(tags, attrgetter("offset")):
            tag_index = offset - self.nitems_read(0)
            self._detector.push_samples(iq[start_index:tag_index])
            self._apply_tags(list(sample_tags), iq[tag_index:])
            start_index = tag_index
        self._detector.push_samples(iq[start_index:])

    def _apply_tags(self, tags: list[Any], iq: np.ndarray) -> None:
        """Restart the detector with `tags`, which are on the first sample of `iq`."""
        if any(is_unfiltered_recording(tag.srcid, iq) for tag in tags):
            self._detector.tuning.assume_unfiltered_stream()
        values = {str(tag.key): to_python(tag.value) for tag in tags}
        self._restart_detector(values)
        if self._detector.sample_index == 0 and RATE_TAG in values:
            self._warn_of_rate_mismatch(values[RATE_TAG])

    def _restart_detector(self, tags: dict[str, Any], **tuning_changes: float) -> None:
        with self._worker.catch_and_count_errors("tuning, and will discard samples until a valid one"):
            self._detector.restart(tags, **tuning_changes)

    def _warn_of_rate_mismatch(self, tagged_rate: Any) -> None:
        tuning = self._detector.tuning
        configured_rate = tuning.configured_rate
        if tuning.decimation > 1:
            self.logger.warn(f"the rx_rate tag is {tagged_rate} S/s; assuming decimation to {tuning.sample_rate} S/s")
        elif configured_rate and not math.isclose(tuning.sample_rate, configured_rate, rel_tol=_RATE_WARNING_TOLERANCE):
            self.logger.warn(f"sample_rate is {configured_rate} S/s; using the rx_rate tag of {tagged_rate} S/s")

    def _throttle_work_calls(self, sample_count: int) -> None:
        """Sleep until a chunk or the detector's step should be complete, since each call takes the GIL."""
        now = time.perf_counter()
        call_interval = now - self._previous_call_time
        self._previous_call_time = now
        if 0 < sample_count < _TARGET_CHUNK_LENGTH:
            fill_seconds = call_interval * (_TARGET_CHUNK_LENGTH / sample_count - 1)
            time.sleep(min(fill_seconds, self._detector.get_idle_seconds(), _MAX_THROTTLE_SECONDS))


def _is_radio_tag(tag: Any) -> bool:
    """Return whether `tag` states a time, a frequency or a known rate."""
    key = str(tag.key)
    return key in _RADIO_TAGS and not (key == RATE_TAG and is_unknown_rate(to_python(tag.value)))
