"""The flowgraph of fsei watch: source, detector, decoder, classifier and sinks."""

import threading
from itertools import pairwise
from typing import Any

import gnuradio.gr as gr
from gnuradio import fsei
from gnuradio.fsei.runtime.pmt_conversion import to_verdict_dictionary
from gnuradio.fsei.runtime.result_sink import ResultSink, is_event

from fsei_core import keys
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import override_detector_config
from fsei_core.errors import FseiError
from fsei_core.io.live.connection import is_radio_source
from fsei_core.io.live.read_ahead import ReadAheadBuffer
from fsei_core.model.file import read_model

from .output import Display
from .process import StopRequest
from .settings import WatchSettings
from .source import create_source

_REFRESH_SECONDS = 0.5


class _DisplaySink(ResultSink):
    """Passes the verdicts and events to `display`, counts them, and requests a stop if writing fails."""

    def __init__(self, display: Display, stop_request: StopRequest) -> None:
        super().__init__("fsei_watch", n_sources=1)
        self.burst_count = 0
        self.known_count = 0
        self.claim_count = 0
        self.event_count = 0
        self.write_error: OSError | None = None
        self._display = display
        self._stop_request = stop_request

    def process_messages(self, messages: list[Any]) -> None:
        for message in messages:
            with self.catch_and_count_errors():
                self._show_message(to_verdict_dictionary(message))

    def _show_message(self, message: dict[str, Any]) -> None:
        if is_event(message):
            self.event_count += 1
        else:
            self.burst_count += 1
            self.known_count += int(message["known"])
            self.claim_count += int(keys.CLAIMED_ID in message)
        if self.write_error is None:
            try:
                self._display.add_message(message)
            except OSError as error:
                self.write_error = error
                self._stop_request.set()


class WatchFlowgraph:
    """Builds the flowgraph, and raises FseiError for invalid `settings`. `pipe_buffer` is None except for a pipe."""

    def __init__(
        self, settings: WatchSettings, pipe_buffer: ReadAheadBuffer | None, display: Display, stop_request: StopRequest
    ) -> None:
        self._display = display
        self._stop_request = stop_request
        self._has_ended = False
        self._has_decoder = settings.decoder_arguments is not None
        self._top_block = gr.top_block("fsei watch")
        # The classifier may create the model file, so everything that does not need that file is validated first.
        override_detector_config(DetectorConfig(), settings.max_gap, settings.threshold_db)
        model = read_model(settings.model_path) if settings.model_path.exists() else None
        self._source = create_source(settings, pipe_buffer, model)
        self._display_sink = _DisplaySink(display, stop_request)
        decoders = [] if settings.decoder_arguments is None else [fsei.rtl433_decoder(settings.decoder_arguments)]
        self._mqtt_sink = fsei.mqtt_sink(settings.mqtt_url) if settings.mqtt_url else None
        logs = [fsei.verdict_log(str(settings.log_path))] if settings.log_path else []
        recorders = [fsei.burst_sink(str(settings.record_directory))] if settings.record_directory else []
        classifier = _create_classifier(settings)
        self._classifier = classifier
        self._burst_blocks = [*decoders, classifier, *recorders]

        if self._source.emits_bursts:
            self._top_block.msg_connect(self._source.block, "pdus", self._burst_blocks[0], "pdus")
        else:
            detector = self._create_detector(settings)
            self._top_block.connect(self._source.block, detector)
            self._burst_blocks.insert(0, detector)
        for upstream, downstream in pairwise(self._burst_blocks):
            self._top_block.msg_connect(upstream, "pdus", downstream, "pdus")
        self._line_sinks = [self._display_sink, *logs]
        for sink in filter(None, [*self._line_sinks, self._mqtt_sink]):
            self._top_block.msg_connect(classifier, "ids", sink, "ids")
            self._top_block.msg_connect(classifier, "events", sink, "events")

    def run(self) -> None:
        """Refresh the display until the input ends or a stop is requested. The classifier then saves the model."""
        if self._stop_request.is_set:
            return
        self._top_block.start()
        waiter = threading.Thread(target=self._wait_for_end, name="fsei_watch_wait")
        waiter.start()
        try:
            while not self._stop_request.wait(_REFRESH_SECONDS):
                self._display.refresh()
        finally:
            if not self._has_ended:
                self._top_block.stop()
            waiter.join()

    def format_summary(self) -> str:
        """Return one line with the counts of this run. The counts of losses are omitted if they are 0."""
        sink = self._display_sink
        counts = {"bursts": sink.burst_count, "identified": sink.known_count, "events": sink.event_count}
        blocks = [*self._burst_blocks, *self._line_sinks]
        losses = {
            "dropped bursts": sum(block.dropped for block in blocks),
            "errors": sum(block.malformed for block in blocks),
        }
        if self._source.is_live:
            losses["dropped samples"] = self._source.block.dropped
            losses["driver overruns"] = self._source.block.overruns
            losses["reconnections"] = self._source.block.reconnections
        if self._mqtt_sink:
            losses["dropped MQTT messages"] = self._mqtt_sink.dropped
        counts |= {name: count for name, count in losses.items() if count}
        return "stopped; " + ", ".join(f"{name}: {count}" for name, count in counts.items())

    def format_decoder_hint(self) -> str | None:
        """Return the likely causes if the decoder has read no ID from any burst."""
        if self._has_decoder and self._display_sink.burst_count and not self._display_sink.claim_count:
            return "the decoder found no id; check --sample-rate, and enable the protocol with --decoder-args '-R N'"
        return None

    def raise_error(self) -> None:
        """Raise the error that ended the run, if any. A closed pipe, as after `head`, is a normal end."""
        if self._classifier.save_error:
            raise FseiError(self._classifier.save_error)
        write_error = self._display_sink.write_error
        if write_error and not isinstance(write_error, BrokenPipeError):
            raise FseiError(f"cannot write to standard output: {write_error.strerror}")
        if self._source.is_live and self._source.block.error:
            raise self._source.block.error

    def _wait_for_end(self) -> None:
        self._top_block.wait()
        self._has_ended = True
        self._stop_request.set()

    def _create_detector(self, settings: WatchSettings) -> Any:
        return fsei.burst_detector(
            self._source.sample_rate,
            str(settings.model_path),
            threshold_db=settings.threshold_db,
            max_gap=settings.max_gap,
            center_frequency=(self._source.center_frequency or 0.0) if self._source.is_live else 0.0,
            on_overload="drop" if is_radio_source(settings.source) else "wait",
            include_unenrolled=settings.learn,
        )


def _create_classifier(settings: WatchSettings) -> Any:
    thresholds = {"false_reject": settings.false_reject, "min_confidence": settings.min_confidence}
    return fsei.classifier(
        str(settings.model_path),
        settings.device,
        ppm=settings.ppm,
        receiver=settings.receiver or "",
        learn=settings.learn,
        autosave=True,
        **{name: value for name, value in thresholds.items() if value is not None},
    )
