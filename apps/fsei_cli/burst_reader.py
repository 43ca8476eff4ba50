"""Opens the recordings named on the command line and reads their bursts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from fsei_core import keys
from fsei_core.burst import Burst, normalize_name
from fsei_core.detection.channel_splitting import TimeFrequencyDetector
from fsei_core.detection.offline import DetectorConfigFactory, check_tunings, detect_bursts, match_annotations
from fsei_core.errors import FseiError
from fsei_core.io.discovery import find_recordings
from fsei_core.io.live.sample_stream import SampleStream
from fsei_core.io.recording import Recording
from fsei_training.data.sources import RecordingOptions
from fsei_training.labeling.generated_names import collect_generated_names, is_generated_name

from .console import ProgressCallback

_MAX_LABEL_LIST_LENGTH = 200  # Characters in an error message.


def open_recordings(
    paths: list[Path], recording_options: RecordingOptions, every_channel: bool = False
) -> list[Recording]:
    """Return the recordings in `paths` (files or directories), without duplicates.

    All are opened and validated here, so that an invalid file is reported before any result is printed.
    """
    recordings: list[Recording] = []
    for path in paths:
        file_paths = find_recordings(path) if path.is_dir() else [path]
        if not file_paths:
            raise FseiError(f"{path} contains no recordings")
        for file_path in file_paths:
            recordings += recording_options.open_all(file_path, every_channel)
    for recording in recordings:
        recording.require_sample_rate()
    recordings_by_path = {recording.path: recording for recording in recordings}
    return list(recordings_by_path.values())


def read_bursts(
    recordings: list[Recording], get_detector_config: DetectorConfigFactory, on_progress: ProgressCallback
) -> Iterator[Burst]:
    """Yield the bursts detected in `recordings`, in order. Progress is counted in samples."""
    total_sample_count = sum(map(len, recordings))
    read_sample_count = 0

    def report_progress(sample_count: int) -> None:
        nonlocal read_sample_count
        read_sample_count += sample_count
        on_progress("Reading", read_sample_count, total_sample_count)

    check_tunings(recordings, get_detector_config)
    for recording in recordings:
        yield from detect_bursts(recording, get_detector_config, report_progress)


def read_stream_batches(
    stream: SampleStream, get_detector_config: DetectorConfigFactory, file_name: str
) -> Iterator[list[Burst]]:
    """Yield the bursts of a pipe as soon as they are complete, with `file_name` as their file."""
    config = get_detector_config(stream.sample_rate, stream.center_frequency)
    detector = TimeFrequencyDetector(config, stream.sample_rate, stream.center_frequency)
    has_ended = False
    while not has_ended:
        chunk = stream.read_chunk()
        has_ended = chunk is None
        if bursts := detector.flush() if chunk is None else detector.push_samples(chunk.iq):
            yield list(add_default_metadata(bursts, {keys.FILE: file_name}))


def add_default_metadata(bursts: Iterable[Burst], defaults: dict[str, str | None]) -> Iterator[Burst]:
    """Yield `bursts` with the entries of `defaults` that are not None and that they lack."""
    entries = {key: value for key, value in defaults.items() if value is not None}
    return (Burst(burst.iq, entries | burst.meta) for burst in bursts)


def read_emitter_bursts(
    emitter_name: str,
    recordings: list[Recording],
    get_detector_config: DetectorConfigFactory,
    on_progress: ProgressCallback,
) -> Iterator[Burst]:
    """Yield the bursts to enroll as `emitter_name`, excluding augmented ones.

    Unlabeled recordings contribute all their bursts. If the labeled recordings have several labels between them,
    they contribute only the bursts labeled `emitter_name`.
    """
    labeled_recordings = [recording for recording in recordings if recording.has_emitter_labels]
    unlabeled_recordings = [recording for recording in recordings if not recording.has_emitter_labels]
    labels = _collect_labels(labeled_recordings)
    target_label = normalize_name(emitter_name)
    if len(labels) > 1 and target_label not in labels:
        label_list = ", ".join(sorted(labels))[:_MAX_LABEL_LIST_LENGTH]
        raise FseiError(f"the recordings contain the emitters {label_list}, and none is named {emitter_name!r}")
    if len(labels) == 1 or is_generated_name(target_label):
        collect_generated_names(labeled_recordings)  # Raises if one name stands for clusters of different runs.

    yield from read_bursts(unlabeled_recordings, get_detector_config, on_progress)
    for recording in labeled_recordings:
        for annotation, burst in match_annotations(recording, get_detector_config):
            if annotation.is_augmented:
                continue
            if len(labels) == 1 or normalize_name(str(annotation.label)) == target_label:
                yield burst


def _collect_labels(recordings: list[Recording]) -> set[str]:
    """Return the distinct normalized labels of `recordings`."""
    labels: set[str] = set()
    for recording in recordings:
        labels.update(normalize_name(label) for label in recording.labels if label is not None)
    return labels
