"""The source block of fsei watch, and its tuning."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnuradio import fsei

from fsei_core.errors import FseiError, wrap_errors
from fsei_core.io.live.connection import RTL_TCP_PREFIX, is_radio_source
from fsei_core.io.live.read_ahead import ReadAheadBuffer
from fsei_core.io.live.rtl_tcp import round_up_sample_rate
from fsei_core.io.live.sample_stream import SampleStream
from fsei_core.io.live.sources import open_live_source
from fsei_core.io.recording import Recording
from fsei_core.model.model import Model
from fsei_core.model.tuning import choose_tuning
from fsei_training.data.sources import RecordingOptions

from ..burst_reader import open_recordings
from ..console import print_note
from .settings import WatchSettings


@dataclass(frozen=True)
class WatchSource:
    """A source block and its initial tuning in Hz. If `emits_bursts`, it publishes PDUs instead of a stream."""

    block: Any
    sample_rate: float
    center_frequency: float | None
    is_live: bool
    emits_bursts: bool = False


def create_source(settings: WatchSettings, pipe_buffer: ReadAheadBuffer | None, model: Model | None) -> WatchSource:
    """Open the source. `model` is None if it does not exist yet. Raise FseiError if the tuning misses its emitters."""
    if pipe_buffer:
        default_sample_rate = model.sample_rate if model else None
        stream = SampleStream(
            pipe_buffer, settings.sample_rate, settings.center_frequency, settings.sample_format, default_sample_rate
        )
    elif is_radio_source(settings.source):
        stream = _open_radio(settings, model)
    else:
        return _create_file_source(settings, model)
    block = fsei.live_source(stream)
    frequency_text = f" at {stream.center_frequency / 1e6:.9g} MHz" if stream.center_frequency else ""
    print_note(f"reading {stream.buffer.connection.name}: {stream.sample_rate / 1e3:.9g} kS/s{frequency_text}")
    _check_coverage(model, stream.sample_rate, stream.center_frequency)
    return WatchSource(block, stream.sample_rate, stream.center_frequency, is_live=True)


def _open_radio(settings: WatchSettings, model: Model | None) -> SampleStream:
    signal_classes = model.signal_classes if model else ()
    sample_rate, center_frequency = choose_tuning(signal_classes, settings.sample_rate, settings.center_frequency)
    if settings.source.startswith(RTL_TCP_PREFIX) and not settings.sample_rate:
        sample_rate = round_up_sample_rate(sample_rate)
    buffer = open_live_source(settings.source, sample_rate, center_frequency, settings.gain_db)
    return SampleStream(buffer, sample_rate, center_frequency, None)


def _create_file_source(settings: WatchSettings, model: Model | None) -> WatchSource:
    if "://" in settings.source and not Path(settings.source).exists():
        raise FseiError(f"{settings.source} is no file; a radio is rtl_tcp://HOST:PORT or soapy:ARGS")
    recordings = _inspect_recordings(settings)
    tunings = {
        (recording.require_sample_rate(), segment.center_frequency)
        for recording in recordings
        for segment in recording.segments
    }
    with wrap_errors(f"cannot use {settings.source}"):
        for tuning in tunings:
            _check_coverage(model, *tuning)
    # Stored bursts have no noise between them, so a detector could not separate them again.
    emits_bursts = all(recording.is_presegmented for recording in recordings)
    block = fsei.recording_source(
        settings.source,
        "pdus" if emits_bursts else "stream",
        settings.sample_rate or 0.0,
        settings.center_frequency or 0.0,
        settings.sample_format or "",
        channel=-1 if settings.channel is None else settings.channel,
        layout=settings.layout or "",
    )
    first_recording = recordings[0]
    center_frequency = first_recording.segments[0].center_frequency
    return WatchSource(block, first_recording.require_sample_rate(), center_frequency, False, emits_bursts)


def _inspect_recordings(settings: WatchSettings) -> list[Recording]:
    """Open the recordings without logging, since the source block opens them again and logs the same warnings."""
    recording_options = RecordingOptions(
        settings.sample_rate, settings.center_frequency, settings.sample_format, settings.channel, settings.layout
    )
    logging.disable(logging.WARNING)
    try:
        return open_recordings([Path(settings.source)], recording_options)
    finally:
        logging.disable(logging.NOTSET)


def _check_coverage(model: Model | None, sample_rate: float, center_frequency: float | None) -> None:
    """Note each signal class that the tuning misses. Raise FseiError if it misses all."""
    if model is None:
        return
    model.get_detector_config(sample_rate, center_frequency)
    for signal_class in model.signal_classes:
        if error := signal_class.analyzer.front_end.find_tuning_error(sample_rate, center_frequency):
            print_note(f"the signal class {signal_class.name} cannot be received: {error}")
