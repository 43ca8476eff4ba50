"""fsei inspect: print a model's parameters or a recording's bursts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fsei_core import FseiError, keys

from . import options
from .console import MISSING_VALUE, format_boolean, print_table
from .model_summary import describe_model, print_model

if TYPE_CHECKING:
    from fsei_core.io.recording import Recording

    from .burst_listing import BurstListing

_TABLE_HEADER = ("burst", "time, s", "length, s", "SNR, dB", "carrier, Hz", "pulses", "clips")


def inspect_file(
    file: Annotated[Path, typer.Argument(help="A .fsei model, or a recording.")],
    model_path: Annotated[
        Path | None, typer.Option("--model", help="Detect and analyze the bursts with this model's settings.")
    ] = None,
    plot: Annotated[bool, typer.Option("--plot", help="Plot the spectrogram, with a box around each burst.")] = False,
    burst_number: Annotated[int, typer.Option("--burst", min=1, help="The burst whose ICVMD modes are plotted.")] = 1,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", help="The image file to write.  [default: FILE's name, .png]")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON line per burst, or a model's summary.")
    ] = False,
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    sample_rate: options.SampleRate = None,
    center_freq: options.CenterFrequency = None,
    sample_format: options.SampleFormat = None,
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Show the contents of a model, or the bursts of a recording."""
    from fsei_core.io.jsonl import format_json_line
    from fsei_core.model.file import read_model
    from fsei_training.data.sources import RecordingOptions

    if file.suffix.lower() == ".fsei":
        if plot:
            raise FseiError(f"--plot requires a recording: fsei inspect RECORDING --model {file} --plot")
        if as_json:
            print(format_json_line(describe_model(read_model(file))))
        else:
            print_model(read_model(file))
        return

    from .burst_listing import list_bursts

    model = read_model(model_path) if model_path else None
    recording_options = RecordingOptions(sample_rate, center_freq, sample_format, channel, layout)
    recordings = recording_options.open_all(file, every_channel=not plot)
    if plot and len(recordings) > 1:
        raise FseiError(f"--plot requires one of the {len(recordings):,} recordings, such as {recordings[0].path}")
    for recording in recordings:
        listing = list_bursts(recording, model, burst_number, max_gap, threshold)
        if as_json:
            for row in listing.rows:
                print(format_json_line(row))
            continue
        header = _format_recording_header(recording)
        print(f"{recording.path}: {header}" if len(recordings) > 1 else header)
        if listing.rows:
            print_table([_TABLE_HEADER, *map(_format_burst_row, listing.rows)])
        else:
            print("No burst was found.")
    if plot:
        if listing.rows and listing.selected_burst is None:
            raise FseiError(f"there is no burst {burst_number}; the last is {len(listing.rows)}")
        output_path = output_path or Path(f"{file.stem}.png")
        _write_plot(recording, listing, output_path)
        if not as_json:
            print(f"Wrote {output_path}.")


def _format_recording_header(recording: "Recording") -> str:
    sample_rate = recording.require_sample_rate()
    center_frequency = recording.segments[0].center_frequency
    header = f"{len(recording) / sample_rate:.4g} s at {sample_rate:,.0f} S/s"
    if center_frequency:
        header += f", tuned to {center_frequency:,.0f} Hz"
    return header


def _format_burst_row(row: dict[str, Any]) -> list[str]:
    return [
        str(row["burst"]),
        f"{row['start_time']:.4f}",
        f"{row['duration']:.4g}",
        str(row.get(keys.SNR_DB, MISSING_VALUE)),
        f"{row['carrier_offset']:,.0f}",
        str(row["pulses"]),
        format_boolean(row["clipped"]),
    ]


def _write_plot(recording: "Recording", listing: "BurstListing", output_path: Path) -> None:
    from fsei_training.figures import save_figure

    from .burst_plot import plot_recording

    save_figure(plot_recording(recording, listing.rows, listing.selected_burst, listing.selected_encoder), output_path)
