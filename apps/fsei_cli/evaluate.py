"""fsei evaluate: measure accuracy in few-shot trials."""

import json
import shutil
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options
from .console import print_note, print_table, show_progress

if TYPE_CHECKING:
    from fsei_training.data.dataset import Dataset
    from fsei_training.evaluation.trial import Trial

_DEFAULT_METHODS = ["fusion"]
_DEFAULT_SHOT_COUNTS = [1, 5]
_DEFAULT_OUTPUT_PATH = Path("evaluation.json")
_MAX_TRIAL_COUNT = 100_000
_TEST_SNRS_DB = (0, 5, 10, 15, 20)
_METHOD_HELP = (
    "fusion, physical, hda-dml, icvmd-sat, the ablations hda-dml:softmax, hda-dml:triplet and hda-dml:rotation, or "
    "the papers' baselines crcn-at, vat, maml and interml. Append :paper to any but the first two for the paper "
    "preset. Repeat the option to compare methods.  [default: fusion]"
)


def evaluate_methods(
    data: options.DatasetPaths,
    test_paths: Annotated[
        list[Path] | None,
        typer.Option("--test", metavar="DATA", help="The test set.  [default: half of the recordings]"),
    ] = None,
    split_by: Annotated[
        str, typer.Option(metavar="recording|day|receiver", help="What the training and test sets must not share.")
    ] = "recording",
    methods: Annotated[list[str] | None, typer.Option("--method", help=_METHOD_HELP)] = None,
    shots: Annotated[list[int] | None, typer.Option(min=1, help="Bursts per emitter.  [default: 1, 5]")] = None,
    ways: Annotated[
        int | None, typer.Option(min=2, help="Emitters enrolled per trial; the others are tested as unknown.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, max=_MAX_TRIAL_COUNT, help="Trials per method and shot count.")] = 5,
    output_path: Annotated[Path, typer.Option("--output", "-o", help="The JSON file to write.")] = _DEFAULT_OUTPUT_PATH,
    report_path: Annotated[
        Path | None, typer.Option("--report", metavar="FILE.html", help="Also write an HTML report with plots.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Trials to run in parallel.")] = 1,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    steps: options.Steps = None,
    pretrained: options.Pretrained = None,
    band: options.Band = None,
    span: options.Span = None,
    slice_length: options.SliceLength = None,
    ignore_carrier: options.IgnoreCarrier = False,
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    sample_rate: options.SampleRate = None,
    center_freq: options.CenterFrequency = None,
    sample_format: options.SampleFormat = None,
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Measure accuracy in repeated few-shot trials, split by recording. Run it again to resume."""
    from fsei_training.data.sources import RecordingOptions
    from fsei_training.data.splits import load_evaluation_datasets
    from fsei_training.evaluation.runner import run_trials
    from fsei_training.recipe import Recipe

    options.validate_output_path(output_path)
    if report_path:
        options.validate_output_path(report_path)
    planned_trials = _plan_trials(methods or _DEFAULT_METHODS, shots or _DEFAULT_SHOT_COUNTS, ways, trials, seed)
    base_recipe = Recipe(
        device=device,
        steps=steps,
        pretrained=pretrained,
        band=band,
        span=span,
        slice_length=slice_length,
        ignore_carrier=ignore_carrier,
    )
    recording_options = RecordingOptions(
        sample_rate, center_freq, sample_format, channel, layout, max_gap=max_gap, threshold_db=threshold
    )
    checkpoint_directory = output_path.with_name(f".{output_path.name}.trials")
    title = f"Few-shot trials on {', '.join(path.resolve().name for path in data)}"

    with show_progress() as on_progress:
        dataset, test_dataset = load_evaluation_datasets(
            data, test_paths, recording_options, band, slice_length, split_by
        )
        if test_dataset is None and _has_one_recording_per_emitter(dataset):
            dataset = dataset.split_into_segments()
            title += ", on segments of one recording each, which is optimistic"
            print_note(title)
        _print_outlier_count(dataset, test_dataset)
        trial_results = run_trials(
            dataset, test_dataset, planned_trials, base_recipe, checkpoint_directory, jobs, scheduler, on_progress
        )
    result_table = _write_results(trial_results, title, output_path, report_path)
    shutil.rmtree(checkpoint_directory)
    print_table(result_table)
    print(f"Wrote {output_path} and {report_path}." if report_path else f"Wrote {output_path}.")


def _plan_trials(
    methods: list[str], shot_counts: list[int], way_count: int | None, trial_count: int, seed: int
) -> list["Trial"]:
    """Return `trial_count` trials for each distinct method and shot count. The baseline method is always included."""
    from fsei_training.evaluation.trial import BASELINE, Trial

    distinct_methods = dict.fromkeys([*methods, BASELINE])
    distinct_shot_counts = dict.fromkeys(shot_counts)
    trial_seeds = range(seed * trial_count, (seed + 1) * trial_count)  # Disjoint for different values of `seed`.
    return [
        Trial(method, shot_count, trial_seed, way_count, _TEST_SNRS_DB)
        for method, shot_count, trial_seed in product(distinct_methods, distinct_shot_counts, trial_seeds)
    ]


def _has_one_recording_per_emitter(dataset: "Dataset") -> bool:
    emitter_recording_pairs = {(example.label, example.recording) for example in dataset.examples}
    return len(emitter_recording_pairs) == len(dataset.emitter_ids)


def _print_outlier_count(dataset: "Dataset", test_dataset: "Dataset | None") -> None:
    outlier_count = dataset.outlier_count
    if test_dataset is not None:
        outlier_count += test_dataset.outlier_count
    if outlier_count:
        print_note(f"{outlier_count} bursts were set aside as interference")


def _write_results(
    trial_results: list[dict[str, Any]], title: str, output_path: Path, report_path: Path | None
) -> list[list[str]]:
    """Write the JSON file and the optional HTML report. Return the table of pooled results, header first."""
    from fsei_core.io.atomic import write_atomically
    from fsei_training.evaluation.results import format_result_table, pool_trials

    pooled_results = pool_trials(trial_results)
    write_atomically(output_path, json.dumps({"results": pooled_results, "trials": trial_results}).encode())
    if report_path:
        from fsei_training.evaluation.report import render_report

        write_atomically(report_path, render_report(title, pooled_results, trial_results).encode())
    return format_result_table(pooled_results)
