"""fsei label: label the bursts of recordings that contain several emitters."""

import uuid
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fsei_core import FseiError, keys

from . import options
from .console import ProgressCallback, print_table, show_progress

if TYPE_CHECKING:
    from fsei_core.burst import Burst
    from fsei_core.io.recording import Recording
    from fsei_core.model.analyzer import BurstAnalyzer
    from fsei_core.model.model import Model

_TIME_DECIMAL_COUNT = 9


def label_bursts(
    files: options.RecordingPaths,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory, new or empty.")
    ],
    emitter_count: Annotated[
        int | None, typer.Option("--emitters", min=1, help="The number of emitters to find, if known.")
    ] = None,
    model_path: Annotated[
        Path | None,
        typer.Option("--model", help="Label the bursts that this model names, and cluster only the unknown ones."),
    ] = None,
    csv_path: Annotated[
        Path | None,
        typer.Option("--csv", help="Read the labels from this table of times and ids, or rtl_433 log (CSV or JSON)."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="The maximum distance from a row's time to its burst, in seconds.")
    ] = 1.0,
    time_zone_name: Annotated[
        str | None,
        typer.Option(
            "--time-zone", metavar="ZONE", help="The time zone of the table's dates: UTC, Europe/Berlin or +01:00."
        ),
    ] = None,
    band: options.Band = None,
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    sample_rate: options.SampleRate = None,
    center_freq: options.CenterFrequency = None,
    sample_format: options.SampleFormat = None,
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Cluster the bursts of mixed recordings by emitter, and write SigMF annotations to review and rename."""
    from fsei_core import load_model
    from fsei_core.decoding.times import parse_time_zone
    from fsei_core.parallel import map_chunks
    from fsei_training.data.sources import RecordingOptions
    from fsei_training.figures import save_figure
    from fsei_training.labeling.clustering import cluster_unlabeled_bursts, plot_clusters
    from fsei_training.labeling.generated_names import PLOT_FILE_NAME
    from fsei_training.labeling.table_labels import read_table_labels

    from .burst_reader import open_recordings

    _validate_output_directory(output_directory)
    if model_path and csv_path:
        raise FseiError("--model and --csv are two sources of labels; give one")
    model = load_model(model_path) if model_path else None
    time_zone = parse_time_zone(time_zone_name) if time_zone_name else None
    recordings = open_recordings(files, RecordingOptions(sample_rate, center_freq, sample_format, channel, layout))
    recording_paths = [recording.path for recording in recordings]
    with show_progress() as on_progress:
        bursts = _detect_all_bursts(recordings, model, band, max_gap, threshold, on_progress)
        # The table is read before the analysis, so that its errors are reported early.
        labels = read_table_labels(csv_path, recording_paths, bursts, tolerance, time_zone) if csv_path else None
        analyzer = _fit_analyzer(bursts, band)
        specs = analyzer.get_feature_specs()
        analyzed_bursts = [analysis.drop_samples() for analysis in map_chunks(analyzer.analyze_batch, bursts)]
        if labels is None:
            labels = _identify_bursts(model, bursts) if model else [keys.UNKNOWN] * len(bursts)
            reserved_names = model.emitters if model else ()
            labels = cluster_unlabeled_bursts(analyzed_bursts, labels, specs, emitter_count, reserved_names)
    _write_dataset(bursts, labels, recording_paths, output_directory, is_clustered=not csv_path)
    save_figure(plot_clusters(analyzed_bursts, specs, labels), output_directory / PLOT_FILE_NAME)
    _print_label_table(bursts, labels)
    print(f"Wrote {output_directory}, which `fsei train` reads.")
    if not csv_path:
        print(f"The labels are estimates: check {PLOT_FILE_NAME} and rename them, or give their number as --emitters.")


def _validate_output_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise FseiError(
            f"{directory} is not an empty directory; choose another, so that no earlier labels are mixed in"
        )


def _detect_all_bursts(
    recordings: list["Recording"],
    model: "Model | None",
    band: tuple[float, float] | None,
    max_gap: float | None,
    threshold_db: float | None,
    on_progress: ProgressCallback,
) -> list["Burst"]:
    """Return the bursts of `recordings`, detected as `model` does or else as estimated. Raise FseiError if none."""
    from fsei_core.detection.config import DetectorConfig
    from fsei_core.detection.offline import override_config_factory, override_detector_config
    from fsei_training.data.detector_config import estimate_detector_config

    from .burst_reader import read_bursts

    base_config = override_detector_config(DetectorConfig(band=band), None, threshold_db)
    estimated_config = base_config if model else estimate_detector_config(recordings, base_config)

    def get_config(sample_rate: float, center_frequency: float | None) -> DetectorConfig:
        if model is None:
            return estimated_config
        return replace(model.get_detector_config(sample_rate, center_frequency, include_unenrolled=True), band=band)

    bursts = list(read_bursts(recordings, override_config_factory(get_config, max_gap, threshold_db), on_progress))
    if not bursts:
        raise FseiError("no burst was found; see `fsei inspect FILE --plot`")
    return bursts


def _identify_bursts(model: "Model", bursts: list["Burst"]) -> list[str]:
    return [verdict.emitter_id for verdict in model.create_tracker().identify(bursts)]


def _fit_analyzer(bursts: list["Burst"], band: tuple[float, float] | None) -> "BurstAnalyzer":
    """Each burst is a group of its own, so that the passband holds even an emitter that seldom transmits."""
    from fsei_training.recipe import Recipe
    from fsei_training.signal_classes import fit_analyzer

    return fit_analyzer([[burst] for burst in bursts], Recipe(band=band))


def _write_dataset(
    bursts: list["Burst"], labels: list[str], recording_paths: list[Path], output_directory: Path, is_clustered: bool
) -> None:
    """Write each burst with its label, its source file and time, and the id of this run if it generated the labels."""
    from fsei_core.io.dataset_writer import DatasetWriter
    from fsei_training.labeling.file_names import shorten_paths
    from fsei_training.labeling.generated_names import CLUSTERING_FIELD, SOURCE_FILE_FIELD
    from fsei_training.labeling.table_labels import compute_start_time

    short_paths = shorten_paths([str(path) for path in recording_paths])
    run_fields = {CLUSTERING_FIELD: uuid.uuid4().hex} if is_clustered else {}
    writer = DatasetWriter(output_directory)
    for burst, label in zip(bursts, labels, strict=True):
        source_fields = {
            SOURCE_FILE_FIELD: short_paths[burst.meta[keys.FILE]],
            "source_time": round(compute_start_time(burst), _TIME_DECIMAL_COUNT),
        }
        writer.add(burst, label, source_fields | run_fields)
    writer.close()


def _print_label_table(bursts: list["Burst"], labels: list[str]) -> None:
    """Print each label's burst count, and the file and time of its first and last burst."""
    from fsei_training.labeling.table_labels import compute_start_time

    locations_by_label = defaultdict(list)
    for burst, label in zip(bursts, labels, strict=True):
        locations_by_label[label].append(f"{burst.meta[keys.FILE]} at {compute_start_time(burst):.3f} s")
    rows = [("label", "bursts", "first", "last")]
    for label, locations in sorted(locations_by_label.items()):
        rows.append((label, str(len(locations)), locations[0], locations[-1]))
    print_table(rows)
