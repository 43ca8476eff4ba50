"""The recording source block."""

import time
from collections import deque
from collections.abc import Iterator
from functools import cache, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pmt

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.detection.offline import DetectorConfigFactory, check_tunings, detect_bursts, match_annotations
from fsei_core.errors import FseiError, require_choice
from fsei_core.io.discovery import find_recordings, find_subdirectory_name
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import open_recordings
from fsei_core.io.recording import Recording
from fsei_core.jit import load_kernels

from .runtime.message_block import MAX_BATCH_SIZE, MessageBlock, compute_queue_capacity
from .runtime.model_access import create_detector_config_factory
from .runtime.pmt_conversion import add_entries, to_pmt, to_symbol, to_vector
from .runtime.source_id import make_source_id
from .runtime.stream_source import StreamSource
from .runtime.tuning import FREQUENCY_TAG, RATE_TAG, TIME_TAG

_BLOCK_NAME = "fsei_recording_source"
_POLL_PORT = "poll"
_BACKPRESSURE_SLEEP_SECONDS = 0.002
_MAX_BATCH_SECONDS = 0.005
_MIN_OUTPUT_BUFFER_LENGTH = 2**17
# The metadata that many bursts of a recording have in common.
_SHARED_KEYS = (keys.FILE, keys.SAMPLE_RATE, keys.CENTER_FREQUENCY, keys.SAMPLE_COUNT, keys.LABEL)
_MAX_SHARED_DICTIONARY_COUNT = 256


def recording_source(
    path: str,
    output: str = "stream",
    sample_rate: float = 0.0,
    center_frequency: float = 0.0,
    sample_format: str = "",
    model_path: str = "",
    repeat: bool = False,
    channel: int = -1,
    layout: str = "",
) -> Any:
    """Return a block that plays the recording at `path`, or all those in a directory, in any supported format.

    `output="stream"` produces complex samples with rx_rate, rx_freq, rx_time and label tags, and can `repeat`.
    "pdus" produces bursts, detected with the settings of `model_path` and labeled by annotation or subdirectory.
    `sample_rate` (S/s), `center_frequency` (Hz), `sample_format`, `channel` (from 0) and `layout` take precedence
    over the metadata in a file, unless they have their default values.
    """
    require_choice("output", output, ("stream", "pdus"))
    root = Path(path)
    files = find_recordings(root) if root.is_dir() else [root]
    if not files:
        raise FseiError(f"the directory {root} holds no recordings")
    options = ReadOptions(
        sample_rate or None, center_frequency or None, sample_format or None, None if channel < 0 else channel, layout
    )
    recordings = [recording for file in files for recording in open_recordings(file, options)]
    for recording in recordings:
        recording.require_sample_rate()
    if output == "stream":
        return _RecordingStreamSource(recordings, repeat)

    config_factory = create_detector_config_factory(model_path)
    check_tunings(recordings, config_factory)
    if not all(recording.is_presegmented for recording in recordings):
        load_kernels(_read_labeled_bursts)
    burst_iterators = []
    for recording in recordings:
        directory_label = find_subdirectory_name(recording.path, root)
        burst_iterators.append(_read_labeled_bursts(recording, directory_label, config_factory))
    return _RecordingPduSource(burst_iterators)


def _read_labeled_bursts(
    recording: Recording, directory_label: str | None, config_factory: DetectorConfigFactory
) -> Iterator[Burst]:
    """Yield the bursts of `recording`. `directory_label` applies unless the recording has its own emitter labels."""
    overrides = {keys.LABEL: directory_label} if directory_label and not recording.has_emitter_labels else {}
    if not recording.is_presegmented and recording.labels:
        for annotation, burst in match_annotations(recording, config_factory):
            yield Burst(burst.iq, burst.meta | {keys.LABEL: annotation.label} | overrides)
    else:
        for burst in detect_bursts(recording, config_factory):
            yield Burst(burst.iq, burst.meta | overrides) if overrides else burst


class _RecordingPduSource(MessageBlock):
    """Publishes one batch per call of its `poll` handler: only messages published by a handler are never lost."""

    def __init__(self, burst_iterators: list[Iterator[Burst]]) -> None:
        super().__init__(_BLOCK_NAME, _POLL_PORT, ("pdus",))
        self._burst_iterators = deque(burst_iterators)
        self._max_queue_depth = 1

    def start(self) -> bool:
        super().start()
        self.schedule_resume()
        return True

    def is_flow_controlled(self) -> bool:
        return True

    def has_pending_work(self) -> bool:
        return bool(self._burst_iterators)

    def have_sources_finished(self) -> bool:
        return True

    def drain_queues(self) -> None:
        """Do nothing: draining would play the remaining recordings."""

    def process_next_batch(self) -> None:
        queue_depth = self.get_queue_depth()
        if queue_depth > self._max_queue_depth:
            time.sleep(_BACKPRESSURE_SLEEP_SECONDS)
            return
        pdus: list[Any] = []
        is_exhausted = True  # An unreadable recording is skipped.
        with self.catch_and_count_errors("recording"):
            is_exhausted = self._read_batch(pdus, queue_depth)
        self.publish_messages("pdus", pdus)
        if is_exhausted:
            self._burst_iterators.popleft()

    def _read_batch(self, pdus: list[Any], queue_depth: int) -> bool:
        """Append to `pdus` until the batch or the queue is full. Return whether the current recording has ended."""
        deadline = time.monotonic() + _MAX_BATCH_SECONDS
        for burst in self._burst_iterators[0]:
            pdus.append(_convert_to_pdu(burst))
            self._max_queue_depth = compute_queue_capacity(len(burst.iq))
            is_full = len(pdus) >= MAX_BATCH_SIZE or queue_depth + len(pdus) > self._max_queue_depth
            if is_full or time.monotonic() > deadline:
                return False
        return True


def _convert_to_pdu(burst: Burst) -> Any:
    """Return the PDU of `burst`. A PMT dictionary is a linked list, so many can end in the same shared entries."""
    own_entries = burst.meta.copy()
    shared_values = [own_entries.pop(key, None) for key in _SHARED_KEYS]
    return pmt.cons(add_entries(_make_shared_dictionary(*shared_values), own_entries), to_vector(burst.iq))


@lru_cache(maxsize=_MAX_SHARED_DICTIONARY_COUNT, typed=True)
def _make_shared_dictionary(*values: Any) -> Any:
    entries = {key: value for key, value in zip(_SHARED_KEYS, values, strict=True) if value is not None}
    return add_entries(pmt.make_dict(), entries)


_Tag = tuple[int, str, Any]
"""The index of a sample in its recording, a key, and a PMT value."""
_TaggedChunk = tuple[np.ndarray, int, list[_Tag]]
"""Samples, the index of the first in their recording, and their tags."""


class _RecordingStreamSource(StreamSource):
    def __init__(self, recordings: list[Recording], repeat: bool) -> None:
        super().__init__(_BLOCK_NAME, _MIN_OUTPUT_BUFFER_LENGTH)
        self._chunks = _generate_chunks(recordings, repeat)

    def _read_next_chunk(self) -> bool:
        try:
            self._pending_samples, chunk_start, tags = next(self._chunks, (self._pending_samples, 0, []))
        except (OSError, ValueError) as error:
            self.logger.error(f"cannot read the recording: {error}")
            return False
        first_index = self.nitems_written(0)
        add_item_tag = self.add_item_tag  # Each lookup passes through `__getattr__`.
        for index, key, value in tags:
            offset = index - chunk_start
            source_id = make_source_id(self._pending_samples[offset:]) if key == RATE_TAG else pmt.PMT_F
            add_item_tag(0, first_index + offset, to_symbol(key), value, source_id)
        return len(self._pending_samples) > 0


def _generate_chunks(recordings: list[Recording], repeat: bool) -> Iterator[_TaggedChunk]:
    while True:
        for recording in recordings:
            yield from _read_tagged_chunks(recording)
        if not repeat:
            return


def _read_tagged_chunks(recording: Recording) -> Iterator[_TaggedChunk]:
    tags = deque(_list_tags(recording))
    chunk_start = 0
    for chunk in recording.read_chunks():
        chunk_stop = chunk_start + len(chunk)
        chunk_tags = []
        while tags and tags[0][0] < chunk_stop:
            chunk_tags.append(tags.popleft())
        yield chunk, chunk_start, chunk_tags
        chunk_start = chunk_stop


def _list_tags(recording: Recording) -> list[_Tag]:
    """Return the tuning and time of each segment, and the labels, in the order of their samples."""
    convert_repeated_value = cache(to_pmt)
    rate = to_pmt(recording.sample_rate)
    tags = []
    for segment in recording.segments:
        tags.append((segment.start, RATE_TAG, rate))
        tags.append((segment.start, FREQUENCY_TAG, convert_repeated_value(float(segment.center_frequency or 0))))
        if segment.time:
            tags.append((segment.start, TIME_TAG, to_pmt(segment.time)))
    for annotation in recording.annotations:
        if annotation.label:
            tags.append((annotation.start, keys.LABEL, convert_repeated_value(annotation.label)))
    return sorted(tags, key=itemgetter(0))
