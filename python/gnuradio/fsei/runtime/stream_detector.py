"""Burst detection on a stream whose tuning can change. Independent of the GNU Radio scheduler."""

import math
import threading
from typing import Any

import numpy as np

from fsei_core.burst import Burst, Timestamp, add_seconds, check_tuning
from fsei_core.detection.channel_splitting import TimeFrequencyDetector
from fsei_core.detection.offline import DetectorConfigFactory
from fsei_core.io.timestamps import is_timestamp, subtract_times
from fsei_core.jit import load_kernels

from .tuning import TIME_TAG, TuningState


class StreamDetector:
    """Runs a new `TimeFrequencyDetector` on each contiguous segment of a stream.

    `sample_index` is the index of the next input sample. A new `config_factory` applies from the next restart.
    """

    def __init__(self, config_factory: DetectorConfigFactory, tuning: TuningState) -> None:
        load_kernels(TimeFrequencyDetector)
        self.config_factory = config_factory
        self.tuning = tuning
        self.sample_index = 0
        self._segment_start_index = 0
        self._segment_start_time: Timestamp | None = None
        self._completed_bursts: list[Burst] = []
        self._restart_request: dict[str, float] | None = None
        self._restart_request_lock = threading.Lock()
        self._detector: TimeFrequencyDetector | None = self._create_detector(None)

    def request_restart(self, **tuning_changes: float) -> None:
        """Request a restart at the next sample, with a new `sample_rate` or `center_frequency`. Thread-safe."""
        with self._restart_request_lock:
            self._restart_request = (self._restart_request or {}) | tuning_changes

    def take_restart_request(self) -> dict[str, float] | None:
        """Remove and return the tuning changes of the pending request, or None if there is no request."""
        with self._restart_request_lock:
            tuning_changes = self._restart_request
            self._restart_request = None
        return tuning_changes

    def push_samples(self, iq: np.ndarray) -> None:
        self.sample_index += len(iq)
        if self._detector:
            self._completed_bursts += self._detector.push_samples(iq)

    def get_idle_seconds(self) -> float:
        """Return the duration of the samples that must arrive before another burst can be completed."""
        return self._detector.missing_sample_count / self.tuning.sample_rate if self._detector else math.inf

    def take_bursts(self) -> list[Burst]:
        """Remove and return the bursts completed since the previous call."""
        bursts = self._completed_bursts
        self._completed_bursts = []
        return bursts

    def restart(self, tags: dict[str, Any], **tuning_changes: float) -> None:
        """Complete the open burst and start a new segment, unless `tags` only confirm the current time and tuning.

        If the tuning is invalid, raise, and discard the input until the next successful restart.
        """
        previous_tuning = (self.tuning.sample_rate, self.tuning.center_frequency)
        expected_time = self._compute_current_time()
        tagged_time = tags[TIME_TAG] if is_timestamp(tags.get(TIME_TAG)) else None
        start_time = tagged_time or expected_time
        try:
            self.tuning.set_tuning(**tuning_changes)
            self.tuning.apply_tags(tags, is_first_sample=self.sample_index == 0)
            is_same_tuning = previous_tuning == (self.tuning.sample_rate, self.tuning.center_frequency)
            if self._detector and is_same_tuning and self._is_same_sample_time(tagged_time, expected_time):
                return  # File Meta Source repeats its tags.
            detector = self._create_detector(start_time)
        except Exception:
            self._start_segment(None, start_time)
            raise
        self._start_segment(detector, start_time)

    def _compute_current_time(self) -> Timestamp | None:
        if self._segment_start_time is None:
            return None
        elapsed_seconds = (self.sample_index - self._segment_start_index) / self.tuning.sample_rate
        return add_seconds(self._segment_start_time, elapsed_seconds)

    def _is_same_sample_time(self, first: Timestamp | None, second: Timestamp | None) -> bool:
        """Return whether both times are known, and differ by less than one sample period."""
        if first is None or second is None:
            return False
        return abs(subtract_times(first, second)) * self.tuning.sample_rate < 1

    def _start_segment(self, detector: TimeFrequencyDetector | None, start_time: Timestamp | None) -> None:
        if self._detector:
            self._completed_bursts += self._detector.flush()
        self._detector = detector
        self._segment_start_index = self.sample_index
        self._segment_start_time = start_time

    def _create_detector(self, start_time: Timestamp | None) -> TimeFrequencyDetector:
        sample_rate = self.tuning.sample_rate
        center_frequency = self.tuning.center_frequency
        check_tuning(sample_rate, center_frequency)
        config = self.config_factory(sample_rate, center_frequency)
        return TimeFrequencyDetector(config, sample_rate, center_frequency, self.sample_index, start_time)
