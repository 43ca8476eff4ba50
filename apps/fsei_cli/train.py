"""fsei train: train a model on labeled recordings."""

from itertools import count
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

import typer

from fsei_core import FseiError

from . import options
from .console import print_device, print_note, show_progress
from .model_summary import print_training_summary

if TYPE_CHECKING:
    from fsei_core.model.model import Model

_MAX_EMITTER_LIST_LENGTH = 200  # Characters.


def train_model(
    data: options.DatasetPaths,
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    method: Annotated[str, typer.Option(help="fusion, physical, hda-dml or icvmd-sat.")] = "fusion",
    preset: Annotated[str | None, typer.Option(help="paper: the method's published hyperparameters.")] = None,
    shots: Annotated[int | None, typer.Option(min=1, help="The maximum number of bursts per emitter.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    steps: options.Steps = None,
    pretrained: options.Pretrained = None,
    encoder: options.EncoderName = None,
    band: options.Band = None,
    span: options.Span = None,
    slice_length: options.SliceLength = None,
    ignore_carrier: options.IgnoreCarrier = False,
    ppm: options.Ppm = 0.0,
    attention_from: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="icvmd-sat: transfer the attention module of this model.")
    ] = None,
    special_bands: Annotated[
        list[str] | None,
        typer.Option("--special-band", metavar="LOW:HIGH", help="icvmd-sat: a band, in Hz, as an additional input."),
    ] = None,
    hard_decisions: Annotated[
        bool, typer.Option("--hard-decisions", help="icvmd-sat: combine the segments by hard voting.")
    ] = False,
    receiver: options.Receiver = None,
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    sample_rate: options.SampleRate = None,
    center_freq: options.CenterFrequency = None,
    sample_format: options.SampleFormat = None,
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Train a model on labeled recordings."""
    from fsei_training import train

    _validate_model_path(output_path)
    special_intervals = tuple(options.parse_interval(text) for text in special_bands or ())
    with show_progress() as on_progress:
        model = train(
            data,
            method,
            progress=on_progress,
            sample_rate=sample_rate,
            center_frequency=center_freq,
            sample_format=sample_format,
            channel=channel,
            layout=layout,
            max_gap=max_gap,
            threshold_db=threshold,
            receiver=receiver,
            preset=preset,
            shots=shots,
            seed=seed,
            device=device,
            steps=steps,
            pretrained=pretrained,
            encoder=encoder,
            band=band,
            span=span,
            slice_length=slice_length,
            ignore_carrier=ignore_carrier,
            ppm=ppm,
            attention_from=str(attention_from) if attention_from else None,
            special_bands=special_intervals,
            hard_decisions=hard_decisions,
        )
    _replace_model(model, output_path)
    print_device(device, model.device)
    emitter_list = shorten(", ".join(model.emitters), _MAX_EMITTER_LIST_LENGTH)
    print(f"Wrote {output_path}: {model.method}, {len(model.emitters)} emitters ({emitter_list}).")
    print_training_summary(model.summary)


def _replace_model(model: "Model", path: Path) -> None:
    """Save `model`. An existing one is kept under another name if it holds anything that training did not redo."""
    from fsei_core.io.atomic import write_atomically
    from fsei_core.model.file import lock_model_file, read_model, save_model

    if not path.is_file():
        save_model(model, path)
        return
    with lock_model_file(path):
        try:
            previous = read_model(path)
            lost_names = ", ".join(name for name in previous.emitters if name not in model.emitters)
            is_needed = previous.has_later_enrollments
        except FseiError:  # It may be of a newer release.
            lost_names = ""
            is_needed = path.stat().st_size > 0
        if is_needed:
            backup_paths = (path.with_name(f"{path.stem}.{number}.fsei") for number in count(1))
            backup_path = next(candidate for candidate in backup_paths if not candidate.exists())
            write_atomically(backup_path, path.read_bytes())
            detail = f" ({shorten(lost_names, _MAX_EMITTER_LIST_LENGTH)})" if lost_names else ""
            print_note(f"the previous {path} may hold later enrollments{detail}, so it is kept as {backup_path}")
        save_model(model, path)


def _validate_model_path(path: Path) -> None:
    """Raise FseiError if `path` cannot be written, or if writing it would overwrite a file that is not a model."""
    options.validate_output_path(path)
    if path.is_file() and path.suffix.lower() != ".fsei":
        raise FseiError(f"{path} exists and is not a .fsei file; choose another name")
