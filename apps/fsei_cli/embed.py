"""fsei embed: write the features and embeddings of bursts as arrays."""

import io
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zipfile import ZipFile

import typer

from fsei_core import keys

from . import options
from .console import print_device, print_note, show_progress

if TYPE_CHECKING:
    import numpy as np

    from fsei_core.burst import Burst
    from fsei_core.detection.offline import DetectorConfigFactory
    from fsei_core.io.recording import Recording


def embed_recordings(
    model_path: options.ModelPath,
    files: options.RecordingPaths,
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.npz", help="The file to write.")],
    ppm: options.Ppm = 0.0,
    device: options.Device = "auto",
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    sample_rate: options.SampleRate = None,
    center_freq: options.CenterFrequency = None,
    sample_format: options.SampleFormat = None,
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Write the features and the embedding of each burst in recordings."""
    from fsei_core import FseiError, load_model
    from fsei_core.detection.offline import override_config_factory
    from fsei_core.io.atomic import write_atomically
    from fsei_training.data.sources import RecordingOptions

    from .burst_reader import open_recordings, read_bursts

    options.validate_output_path(output_path, suffix=".npz")
    model = load_model(model_path, device, ppm=ppm, precision="float32")
    recording_options = RecordingOptions(sample_rate, center_freq, sample_format, channel, layout)
    recordings = open_recordings(files, recording_options, every_channel=True)
    if any(recording.path.resolve() == output_path.resolve() for recording in recordings):
        raise FseiError(f"cannot write {output_path}: it is one of the inputs")
    print_device(device, model.device)
    config_factory = override_config_factory(model.get_detector_config, max_gap, threshold)
    with show_progress() as on_progress:
        bursts = read_bursts(recordings, config_factory, on_progress)
        result = model.embed(_label_bursts(bursts, recordings, files, config_factory))
    write_atomically(output_path, _serialize_arrays(result.get_arrays()))
    files_with_bursts = set(result.file)
    for recording in recordings:
        if str(recording.path) not in files_with_bursts:
            print_note(f"no burst was found in {recording.path}")
    print(
        f"Wrote {output_path}: {len(result.features)} bursts, {len(result.feature_names)} features, "
        f"embeddings of length {result.embeddings.shape[1]}."
    )


def _serialize_arrays(arrays: dict[str, "np.ndarray"]) -> bytes:
    """Return an .npz file. `np.savez` cannot store an array under the name `file`."""
    import numpy as np

    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def _label_bursts(
    bursts: Iterable["Burst"], recordings: list["Recording"], paths: list[Path], config: "DetectorConfigFactory"
) -> Iterator["Burst"]:
    """Yield `bursts` with the label that training would give them: their annotation's, or their subdirectory's."""
    from fsei_core.burst import Burst
    from fsei_core.detection.offline import match_annotations

    recordings_by_file = {str(recording.path): recording for recording in recordings}
    for file, file_bursts in groupby(bursts, lambda burst: burst.meta[keys.FILE]):
        recording = recordings_by_file[file]
        labels_by_position = {}
        if recording.has_emitter_labels and not recording.is_presegmented:
            matches = match_annotations(recording, config)
            labels_by_position = {_get_position(burst): annotation.label for annotation, burst in matches}
        directory_label = None if recording.has_emitter_labels else _find_subdirectory_name(recording.path, paths)
        for burst in file_bursts:
            label = labels_by_position.get(_get_position(burst), directory_label)
            yield Burst(burst.iq, burst.meta | {keys.LABEL: label}) if label else burst


def _get_position(burst: "Burst") -> tuple[int, float]:
    return burst.meta[keys.START_SAMPLE], burst.relative_frequency


def _find_subdirectory_name(path: Path, directories: list[Path]) -> str | None:
    """Return the name of the subdirectory of one of `directories` that holds `path`, or None."""
    from fsei_core.io.discovery import find_subdirectory_name

    return next(filter(None, (find_subdirectory_name(path, directory) for directory in directories)), None)
