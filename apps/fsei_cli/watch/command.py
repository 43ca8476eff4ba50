"""fsei watch: identify the bursts of a radio or a pipe as they arrive."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from fsei_core.errors import FseiError, require_choice, wrap_errors
from fsei_core.io.live.connection import DEFAULT_GAIN_DB, is_radio_source
from fsei_core.io.live.pipe import is_pipe_source
from fsei_core.io.live.read_ahead import ReadAheadBuffer
from fsei_core.io.live.sources import open_live_source

from .. import options
from ..console import print_note
from .process import StopRequest, handle_stop_signals, reserve_standard_output
from .settings import WatchSettings

_DECODERS = ("rtl_433",)
_AUTOMATIC_GAIN = "auto"
_MIN_SAMPLE_RATE = 4000  # Below any radio's, and above a rate that lacks its k or M.
_SOURCE_HELP = "- for standard input, a FIFO, a recording, rtl_tcp://HOST:PORT or soapy:ARGS."
_TUNING_DEFAULT_HELP = "[default: the file's or the model's]"


def watch_source(
    model_path: options.ModelPath,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)],
    decoder: Annotated[
        str | None, typer.Option(metavar="rtl_433", help="Decode each burst's id and readings with this program.")
    ] = None,
    decoder_args: Annotated[
        str | None, typer.Option(metavar="ARGS", help="Further arguments of the decoder, such as '-R 19 -C si'.")
    ] = None,
    learn: Annotated[
        bool, typer.Option("--learn", help="Create MODEL if it is missing, and enroll each new decoded id.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per verdict and event.")] = False,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append the verdicts and events to this file, as JSON lines.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the bursts to this directory, as labeled SigMF.")
    ] = None,
    mqtt: Annotated[
        str | None, typer.Option(metavar="URL", help="Publish the verdicts, readings and events to this broker.")
    ] = None,
    sample_rate: Annotated[
        float | None,
        typer.Option(parser=options.parse_quantity, metavar="HZ", help=f"The sample rate.  {_TUNING_DEFAULT_HELP}"),
    ] = None,
    center_freq: Annotated[
        float | None,
        typer.Option(
            parser=options.parse_quantity, metavar="HZ", help=f"The center frequency.  {_TUNING_DEFAULT_HELP}"
        ),
    ] = None,
    sample_format: options.SampleFormat = None,
    gain: Annotated[
        str | None, typer.Option(metavar="DB", help=f"The radio's gain, or auto.  [default: {DEFAULT_GAIN_DB:g}]")
    ] = None,
    ppm: options.Ppm = 0.0,
    receiver: options.Receiver = None,
    min_confidence: options.MinConfidence = None,
    false_reject: options.FalseReject = None,
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    device: options.Device = "auto",
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Identify the transmitters that a radio or a pipe delivers, and learn new ones."""
    settings = WatchSettings(
        model_path=model_path,
        source=source,
        decoder_arguments=_parse_decoder_arguments(decoder, decoder_args),
        learn=learn,
        log_path=log,
        record_directory=record,
        mqtt_url=mqtt,
        sample_rate=sample_rate,
        center_frequency=center_freq,
        sample_format=sample_format,
        gain_db=_parse_gain(gain),
        ppm=ppm,
        receiver=receiver,
        min_confidence=min_confidence,
        false_reject=false_reject,
        max_gap=max_gap,
        threshold_db=threshold,
        device=device,
        channel=channel,
        layout=layout,
    )
    if not learn and not model_path.exists():
        raise FseiError(f"the model {model_path} does not exist; add --learn to create it, or run fsei train")
    if sample_rate and sample_rate < _MIN_SAMPLE_RATE:
        raise FseiError(f"--sample-rate is in S/s, and {sample_rate:g} is too low; write it as in 250k or 2.4M")
    if learn and decoder is None:
        print_note("without --decoder, --learn only collects clusters of unknown bursts; name one with fsei rename")
    if gain is not None and not is_radio_source(source):
        print_note("--gain has no effect on a pipe or a file")
    if sample_format is not None and is_radio_source(source):
        print_note("--format has no effect on a radio")

    with ExitStack() as stack:
        stop_request = stack.enter_context(handle_stop_signals())
        # Reading starts before the imports, which take long enough to overflow a writer such as rtl_sdr.
        pipe_buffer = open_live_source(source) if is_pipe_source(source) else None
        if pipe_buffer:
            stack.callback(pipe_buffer.stop)
        _run_flowgraph(settings, pipe_buffer, as_json, stop_request)


def _run_flowgraph(
    settings: WatchSettings, pipe_buffer: ReadAheadBuffer | None, as_json: bool, stop_request: StopRequest
) -> None:
    with reserve_standard_output() as output_file:
        _require_gnuradio()
        from .flowgraph import WatchFlowgraph
        from .output import create_display

        display = create_display(output_file, as_json, settings.source)
        flowgraph = WatchFlowgraph(settings, pipe_buffer, display, stop_request)
        with display.show():
            flowgraph.run()
    if decoder_hint := flowgraph.format_decoder_hint():
        print_note(decoder_hint)
    print_note(flowgraph.format_summary())
    flowgraph.raise_error()


def _require_gnuradio() -> None:
    try:
        import gnuradio.gr  # noqa: F401
    except ImportError as error:
        raise FseiError(
            f"fsei watch needs GNU Radio 3.10, which this Python cannot import ({error}); run fsei doctor. "
            "`fsei identify MODEL -` reads a pipe without it"
        ) from error


def _parse_decoder_arguments(decoder: str | None, arguments: str | None) -> list[str] | None:
    """Return the decoder's arguments, or None if there is no decoder."""
    if decoder is None:
        if arguments is not None:
            raise FseiError("--decoder-args needs --decoder")
        return None
    require_choice("--decoder", decoder, _DECODERS)
    with wrap_errors("cannot parse --decoder-args"):
        return shlex.split(arguments or "")


def _parse_gain(text: str | None) -> float | None:
    """Return the gain in dB, or None for automatic gain control."""
    if text == _AUTOMATIC_GAIN:
        return None
    try:
        return DEFAULT_GAIN_DB if text is None else float(text)
    except ValueError:
        raise FseiError(f"--gain must be a number of dB or {_AUTOMATIC_GAIN}, not {text!r:.60}") from None
