"""fsei enroll: add an emitter to a model."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from fsei_core import FseiError, keys

from . import options
from .console import ProgressCallback, print_note, show_progress

if TYPE_CHECKING:
    from fsei_core.io.recording import Recording
    from fsei_core.model.model import Model


def enroll_emitter(
    model_path: options.ModelPath,
    name: options.EmitterName,
    files: options.RecordingPaths,
    force: Annotated[
        bool, typer.Option("--force", help="Enroll even bursts that are identified as another emitter.")
    ] = False,
    receiver: options.Receiver = None,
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
    """Add an emitter to a model, or update a drifted one, without retraining."""
    from fsei_core import load_model, save_model
    from fsei_core.detection.offline import override_config_factory
    from fsei_core.model.cluster_gallery import validate_new_name
    from fsei_core.model.enrollment import OtherSignalClassError
    from fsei_core.model.file import lock_model_file
    from fsei_training.data.sources import RecordingOptions

    from .burst_reader import add_default_metadata, open_recordings, read_emitter_bursts

    _reject_path_as_name(name)
    name = validate_new_name(name)
    recordings = open_recordings(files, RecordingOptions(sample_rate, center_freq, sample_format, channel, layout))
    with lock_model_file(model_path), show_progress() as on_progress:
        model = load_model(model_path, device, ppm=ppm)
        try:
            _require_signal_class(model, recordings)
            config_factory = override_config_factory(model.get_detector_config, max_gap, threshold)
            bursts = read_emitter_bursts(name, recordings, config_factory, on_progress)
            burst_count = model.enroll(name, add_default_metadata(bursts, {keys.RECEIVER: receiver}), force=force)
        except OtherSignalClassError:
            if name in model.emitters and not force:
                raise FseiError(
                    f"these recordings differ from {name!r} in signal class or tuning; check the name, or use --force"
                ) from None
            burst_count = _add_signal_class(model, name, recordings, receiver, on_progress, max_gap, threshold)
        save_model(model, model_path)
    print(f"Enrolled {burst_count} bursts as {name}. {model_path} has {len(model.emitters)} emitters.")


def _require_signal_class(model: "Model", recordings: list["Recording"]) -> None:
    """Raise OtherSignalClassError if none of the model's signal classes is within the tuning of `recordings`."""
    from fsei_core.detection.offline import check_tunings
    from fsei_core.model.enrollment import OtherSignalClassError

    try:
        check_tunings(recordings, model.get_detector_config)
    except FseiError as error:
        raise OtherSignalClassError(str(error)) from error


def _add_signal_class(
    model: "Model",
    name: str,
    recordings: list["Recording"],
    receiver: str | None,
    on_progress: ProgressCallback,
    max_gap: float | None,
    threshold_db: float | None,
) -> int:
    """Fit a signal class, without an encoder, to the emitter's bursts. Return their number."""
    from fsei_core.detection.config import DetectorConfig
    from fsei_core.detection.offline import override_detector_config
    from fsei_training.data.dataset import Dataset, estimate_detectors, remove_outliers
    from fsei_training.data.examples import Example
    from fsei_training.data.sources import Source
    from fsei_training.pipeline import fit_signal_classes, set_default_receiver
    from fsei_training.recipe import Recipe

    from .burst_reader import read_emitter_bursts

    detectors = estimate_detectors([Source(recording, name) for recording in recordings], None, {})
    config = override_detector_config(detectors.get(name, DetectorConfig()), max_gap, threshold_db)
    detectors = dict.fromkeys(detectors, config)
    bursts = read_emitter_bursts(name, recordings, lambda sample_rate, center_frequency: config, on_progress)
    examples = [Example(burst, name, burst.meta[keys.FILE]) for burst in bursts]
    if not examples:
        raise FseiError(f"no transmission was found to enroll as {name!r}")
    dataset = set_default_receiver(remove_outliers(Dataset(examples, detectors), None), receiver)
    added = fit_signal_classes(
        dataset, Recipe("physical", ppm=model.ppm, ignore_carrier=model.ignores_carrier), on_progress
    )
    model.set_signal_classes([*model.signal_classes, *added])
    model.has_later_enrollments = True
    print_note(f"added the signal class {', '.join(signal_class.name for signal_class in added)}")
    return len(dataset.examples)


def _reject_path_as_name(name: str) -> None:
    """Raise FseiError if `name` is an existing path, which indicates that the NAME argument was omitted.

    A directory name without a separator is accepted, because directories are often named after their emitter.
    """
    if os.path.isfile(name) or (os.sep in name and os.path.exists(name)):
        raise FseiError(f"{name} is a path; the emitter's name goes first: fsei enroll MODEL NAME FILE...")
