"""The arguments and options that several commands share, and their parsers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fsei_core import FseiError

_SI_MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_OVERRIDE_HELP = "Overrides the file's."


def parse_quantity(text: str) -> float:
    """Parse a number with an optional suffix k, M or G."""
    multiplier = _SI_MULTIPLIERS.get(text[-1:])
    try:
        return float(text[:-1]) * multiplier if multiplier else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a number such as 250000, 250k or 433.92M") from None


def parse_interval(text: str) -> tuple[float, float]:
    """Parse LOW:HIGH, where each bound may have a suffix k, M or G."""
    low, separator, high = text.partition(":")
    if not separator:
        raise typer.BadParameter(f"{text!r} is not two numbers separated by a colon")
    return parse_quantity(low), parse_quantity(high)


def validate_output_path(path: Path, suffix: str | None = None) -> None:
    """Raise FseiError if `path` cannot be a file or lacks `suffix`. Call this before any long computation."""
    if suffix and path.suffix.lower() != suffix:
        raise FseiError(f"cannot write {path}: its name must end in {suffix}")
    if path.is_dir():
        raise FseiError(f"cannot write {path}: it is a directory")
    if not path.resolve().parent.is_dir():
        raise FseiError(f"cannot write {path}: its directory does not exist")


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .fsei model file.")]
EmitterName = Annotated[str, typer.Argument(metavar="NAME", help="The emitter's name.")]
RecordingPaths = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Recordings, or directories of recordings.")
]
DatasetPaths = Annotated[
    list[Path],
    typer.Argument(
        help="A directory with one subdirectory per emitter, labeled SigMF, an .npz, or X and Y .npy files."
    ),
]
SampleRate = Annotated[
    float | None, typer.Option(parser=parse_quantity, metavar="HZ", help=f"The sample rate. {_OVERRIDE_HELP}")
]
CenterFrequency = Annotated[
    float | None, typer.Option(parser=parse_quantity, metavar="HZ", help=f"The center frequency. {_OVERRIDE_HELP}")
]
SampleFormat = Annotated[
    str | None, typer.Option("--format", help=f"cf32, cs16, cs8, cu8 or a SigMF datatype. {_OVERRIDE_HELP}")
]
Channel = Annotated[int | None, typer.Option(min=0, help="The channel of a multichannel recording, from 0.")]
Layout = Annotated[
    str | None,
    typer.Option(help="For an ambiguous file: real, interleaved or planar values; bursts in rows or columns."),
]
MaxGap = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="The longest pause within one burst.  [default: automatic]")
]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="DB", help="The detection threshold above the noise floor.  [default: automatic]"),
]
FalseReject = Annotated[
    float | None, typer.Option(help="The target fraction of genuine bursts rejected as unknown.  [default: 0.02]")
]
MinConfidence = Annotated[
    float | None, typer.Option(help="The confidence that a name needs; 0 keeps only the test of fit.  [default: 0.9]")
]
Device = Annotated[str, typer.Option(help="The compute device: auto, cpu or cuda.")]
Seed = Annotated[int, typer.Option(min=0, help="The random seed. The same seed gives the same result.")]
Ppm = Annotated[float, typer.Option(help="The frequency error of the receiver's oscillator, in parts per million.")]
# Band and Span are typed Any because Typer would read a tuple type as two command-line arguments.
Band = Annotated[
    Any,
    typer.Option(parser=parse_interval, metavar="LOW:HIGH", help="The passband, in Hz from the center: -50k:80k."),
]
Span = Annotated[
    Any,
    typer.Option(
        parser=parse_interval, metavar="START:STOP", help="The time window of each burst to use, in seconds: 0:8e-6."
    ),
]
SliceLength = Annotated[
    int | None, typer.Option("--slice", metavar="N", help="Slice continuous recordings into bursts of N samples.")
]
IgnoreCarrier = Annotated[bool, typer.Option("--ignore-carrier", help="Do not use the carrier offset as a feature.")]
Steps = Annotated[int | None, typer.Option(min=1, help="The number of training steps. Overrides the method's default.")]
EncoderName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Train this installed network in the place of the CVCNN.")
]
Pretrained = Annotated[
    Path | None,
    typer.Option(metavar="MODEL", help="Take the encoder and the statistics from this model of other emitters."),
]
Receiver = Annotated[
    str | None, typer.Option(metavar="NAME", help="The name of the receiver that the samples are from.")
]
