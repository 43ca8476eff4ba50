"""Repeat the comparisons of the HDA-DML and ICVMD-SAT papers on real radios. docs/papers.md gives the protocol."""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import REAL_DATA, RESULTS_DIRECTORY, format_mean_and_std, print_table, run_in_parallel
from fsei_core.sampling import subsample_evenly
from fsei_training.data.dataset import load_dataset
from fsei_training.evaluation.metrics import compute_summary_statistics
from fsei_training.evaluation.results import compute_trial_accuracy
from fsei_training.evaluation.runner import run_trials
from fsei_training.evaluation.trial import BASELINE, PAPER_SUFFIX, Trial, split_dataset
from fsei_training.recipe import Recipe

HDA_DML_METHODS = ("hda-dml", "hda-dml:softmax", "hda-dml:triplet", "hda-dml:rotation", "crcn-at", "vat")
HDA_DML_PRESET_METHODS = tuple(method + PAPER_SUFFIX for method in HDA_DML_METHODS)
ICVMD_SAT_METHODS = ("icvmd-sat", "maml", "interml")
REFERENCE_METHODS = ("fusion", BASELINE)
# The CVCNN after one training step, which shows what the input and the whitening achieve alone.
UNTRAINED = "untrained"
DEFAULT_STEP_COUNT = 300
MAX_TEST_BURSTS_PER_RECORDING = 30
MISSING_VALUE = "–"


class Comparison(NamedTuple):
    """One table. The first of `methods` is the paper's own."""

    name: str
    dataset_name: str
    methods: tuple[str, ...]
    draw_count: int


DEFAULT_COMPARISON_NAMES = ("hda-dml", "icvmd-sat")
SHOT_COUNTS = {"wisig": (1, 5), "lora-heltec": (1, 5, 20)}
WAY_COUNTS = {"wisig": 10, "lora-heltec": 6}
COMPARISONS = (
    Comparison("hda-dml", "wisig", (*HDA_DML_METHODS, UNTRAINED), 5),
    Comparison("hda-dml", "lora-heltec", (*HDA_DML_METHODS, UNTRAINED), 3),
    Comparison("hda-dml:paper", "wisig", HDA_DML_PRESET_METHODS, 3),
    Comparison("icvmd-sat", "wisig", ICVMD_SAT_METHODS, 3),
    Comparison("icvmd-sat", "lora-heltec", ICVMD_SAT_METHODS, 3),
)


def draw_datasets(dataset, shots, way_count, seed):
    """Return a training set and a test set of the same emitters, which share no recording.

    In `wisig` a recording is a receiver. The test set does not depend on `shots`.
    """
    training_set, test_examples, _ = split_dataset(dataset, None, Trial(BASELINE, shots, seed, way_count))
    groups = defaultdict(list)
    for example in test_examples:
        groups[example.label, example.recording].append(example)
    selected_examples = []
    for group in groups.values():
        selected_examples.extend(subsample_evenly(group, MAX_TEST_BURSTS_PER_RECORDING))
    return training_set, replace(dataset, examples=selected_examples)


def run_draw(comparison, shots, seed, arguments):
    """Return the trial result of each method of `comparison` and each reference method, all on the same bursts."""
    dataset = load_dataset(arguments.data / comparison.dataset_name / "bursts.npz", keep_outliers=True)
    training_set, test_set = draw_datasets(dataset, shots, WAY_COUNTS[comparison.dataset_name], seed)

    def run_method(method, **options):
        recipe = Recipe(device=arguments.device, **options)
        (result,) = run_trials(training_set, test_set, [Trial(method, shots, seed)], recipe, arguments.checkpoints)
        return result

    results = {}
    for method in comparison.methods:
        # Cross-validation only calibrates the confidence, which the papers do not report.
        if method == UNTRAINED:
            results[method] = run_method("hda-dml:softmax", steps=1, validate=False)
        else:
            results[method] = run_method(method, steps=arguments.steps, validate=False)
    return results | {method: run_method(method) for method in REFERENCE_METHODS}


def format_silhouette(results):
    silhouettes = [result.get("embedding_silhouette") for result in results]
    if None in silhouettes:
        return MISSING_VALUE
    statistics = compute_summary_statistics(silhouettes)
    return f"{statistics['mean']:.2f} ± {statistics['sd'] or 0:.2f}"


def format_difference(accuracies, reference_accuracies):
    """Return the paired difference in points, with its 95% confidence interval. Both arrays are (shot count, draw).

    The shot counts of a draw share their test bursts, so they are averaged and count as one observation.
    """
    statistics = compute_summary_statistics((accuracies - reference_accuracies).mean(0).tolist())
    if statistics["ci95"] is None:
        return MISSING_VALUE
    return f"{100 * statistics['mean']:+.1f} ± {100 * statistics['ci95']:.1f}"


def print_comparison(comparison, draws_by_shots):
    """Print one row per method. `draws_by_shots` maps a shot count to the results of `run_draw` for each seed."""

    def get_accuracies(method):
        return np.array([[compute_trial_accuracy(draw[method]) for draw in draws] for draws in draws_by_shots.values()])

    paper_method = comparison.methods[0]
    rows = []
    for method in (*comparison.methods, *REFERENCE_METHODS):
        accuracies = get_accuracies(method)
        row = [f"`{method}`", *map(format_mean_and_std, accuracies)]
        row.append("" if method == paper_method else format_difference(accuracies, get_accuracies(paper_method)))
        for draws in draws_by_shots.values():
            is_reference = method in REFERENCE_METHODS
            row.append(MISSING_VALUE if is_reference else format_silhouette([draw[method] for draw in draws]))
        rows.append(row)
    headings = ["method", *(f"{shots}-shot" for shots in draws_by_shots), "difference"]
    headings += [f"silhouette, {shots}" for shots in draws_by_shots]
    print_table(f"{comparison.name} on {comparison.dataset_name}", headings, rows)


def run_comparison(comparison, arguments):
    """Return the results of `run_draw` for each seed, by shot count."""
    seeds = range(arguments.seed, arguments.seed + (arguments.draws or comparison.draw_count))
    conditions = list(product(SHOT_COUNTS[comparison.dataset_name], seeds))
    tasks = [(comparison, shots, seed, arguments) for shots, seed in conditions]
    draws_by_shots = defaultdict(list)
    for (shots, _), draw in zip(conditions, run_in_parallel(run_draw, tasks, arguments.jobs), strict=True):
        draws_by_shots[shots].append(draw)
    return draws_by_shots


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=REAL_DATA)
    parser.add_argument("--comparison", action="append", choices=sorted({entry.name for entry in COMPARISONS}))
    parser.add_argument("--set", action="append", choices=SHOT_COUNTS)
    parser.add_argument("--draws", type=int, help="the number of seeds; 3 or 5 by default, depending on the table")
    parser.add_argument("--seed", type=int, default=100, help="the first seed; seeds below 100 are development data")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEP_COUNT, help="training steps of each network")
    parser.add_argument("--checkpoints", type=Path, default=RESULTS_DIRECTORY / "papers", help="for resuming a run")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"--data {arguments.data} is not a directory; docs/accuracy.md lists the data sets")
    return arguments


def main():
    arguments = parse_arguments()
    for comparison in COMPARISONS:
        if comparison.name not in (arguments.comparison or DEFAULT_COMPARISON_NAMES):
            continue
        if arguments.set and comparison.dataset_name not in arguments.set:
            continue
        print_comparison(comparison, run_comparison(comparison, arguments))


if __name__ == "__main__":
    main()
