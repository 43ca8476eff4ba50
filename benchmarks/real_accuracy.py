"""Few-shot, open-set accuracy on the real sets, beside the carrier baseline. docs/accuracy.md gives the protocol."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import REAL_DATA, format_mean_and_std, print_table, run_in_parallel
from fsei_core import open_recording
from fsei_core.detection.offline import detect_bursts
from fsei_core.scoring.validation import classify_by_carrier
from fsei_core.tracking.tracker import Tracker
from fsei_training.data.dataset import load_dataset
from fsei_training.data.sources import RecordingOptions
from fsei_training.evaluation.metrics import compute_calibration_error
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe

ARRAY_SETS = ("wisig", "lora-heltec", "smorffi", "ble-pluto")
CAPTURE_SETS = ("sl109h", "elv-ws2000", "watchman", "tpms-toyota", "tpms-jansite", "wh31e", "wmbus-building")
MAX_ENROLLED_COUNT = 10
MAX_STRANGER_COUNT = 3
MAX_QUERIES_PER_RECORDING = 20
DEFAULT_CENTER_FREQUENCY = 433.92e6


class Outcome(NamedTuple):
    """One query. Without a detected burst, `best_match` and `carrier_match` are None."""

    label: str
    is_enrolled: bool
    best_match: str | None = None
    carrier_match: str | None = None
    is_named: bool = False
    confidence: float = 0.0


def split_emitters(eligible, emitters, rng):
    """Return the emitters to enroll and the strangers. At least one is a stranger, if two are then left."""
    enrolled_count = min(max(len(eligible) - 1, 2), MAX_ENROLLED_COUNT)
    enrolled = rng.permutation(eligible)[:enrolled_count].tolist()
    strangers = rng.permutation([name for name in emitters if name not in enrolled])[:MAX_STRANGER_COUNT].tolist()
    return enrolled, strangers


def take_consecutive(items, count, rng):
    start = rng.integers(len(items) - count + 1)
    return items[start : start + count]


def score_queries(model, training_set, queries, adapt):
    """`queries` are pairs of a label and the bursts of one query, in order of time. The longest burst is scored."""
    enrolled_carriers = np.array([v.carrier_frequency for v in model.identify(e.burst for e in training_set.examples)])
    tracker = Tracker(model, adapt)
    outcomes = []
    for label, bursts in queries:
        outcome = Outcome(label, label in model.emitters)
        if verdict := max(tracker.identify(bursts), key=lambda verdict: verdict.sample_count, default=None):
            (index,) = classify_by_carrier(
                enrolled_carriers, training_set.emitter_indices, np.array([verdict.carrier_frequency])
            )
            outcome = Outcome(
                *outcome[:2], verdict.best_match, training_set.emitter_ids[index], verdict.known, verdict.confidence
            )
        outcomes.append(outcome)
    return outcomes


def run_array_draw(directory, recipe, shots, rng, adapt):
    """Enroll on one value of `recording`, and query on the others."""
    dataset = load_dataset(directory / "bursts.npz", keep_outliers=True)
    labels = np.array([example.label for example in dataset.examples])
    recordings = np.array([example.recording for example in dataset.examples])
    eligible_by_recording = {
        recording: [
            name
            for name in np.unique(labels[recordings != recording])
            if np.sum((labels == name) & (recordings == recording)) >= shots
        ]
        for recording in np.unique(recordings)
    }
    required_count = min(len(dataset.emitter_ids), MAX_ENROLLED_COUNT)
    recording = rng.choice([key for key, names in eligible_by_recording.items() if len(names) >= required_count])
    enrolled, strangers = split_emitters(eligible_by_recording[recording], dataset.emitter_ids, rng)
    rows = [
        take_consecutive(np.flatnonzero((labels == name) & (recordings == recording)), shots, rng) for name in enrolled
    ]
    training_set = dataset.select_examples(np.concatenate(rows))
    queries = []
    for other in np.unique(recordings[recordings != recording]):
        rows = [
            rng.permutation(np.flatnonzero((labels == name) & (recordings == other)))[:MAX_QUERIES_PER_RECORDING]
            for name in enrolled + strangers
        ]
        queries += [(labels[row], [dataset.examples[row].burst]) for row in rng.permutation(np.concatenate(rows))]
    return score_queries(fit_model(training_set, recipe), training_set, queries, adapt)


def get_recording_options(path):
    """An option takes precedence over a file's name, so the default applies only to names without a frequency."""
    has_frequency = open_recording(path).segments[0].center_frequency is not None
    return RecordingOptions(center_frequency=None if has_frequency else DEFAULT_CENTER_FREQUENCY)


def load_captures(paths):
    """Return the dataset of captures whose directories name their emitters."""
    with tempfile.TemporaryDirectory() as directory:
        for path in paths:
            link = Path(directory, path.parent.name, path.name)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(path.resolve())
        return load_dataset(directory, get_recording_options(paths[0]))


def detect_capture_bursts(model, path):
    return list(detect_bursts(get_recording_options(path).open_all(path)[0], model.get_detector_config))


def run_capture_draw(directory, recipe, shots, rng, adapt):
    """Enroll on consecutive captures of each emitter, and query on all the others in order of time."""
    paths = sorted(directory.rglob("*.cu8"), key=lambda path: path.name)
    emitters = sorted({path.parent.name for path in paths})
    paths_by_emitter = {name: [path for path in paths if path.parent.name == name] for name in emitters}
    eligible = [name for name in emitters if len(paths_by_emitter[name]) > shots]
    if len(eligible) < 2:
        return []
    enrolled, strangers = split_emitters(eligible, emitters, rng)
    training_paths = [path for name in enrolled for path in take_consecutive(paths_by_emitter[name], shots, rng)]
    training_set = load_captures(training_paths)
    model = fit_model(training_set, recipe)
    queries = (
        (path.parent.name, detect_capture_bursts(model, path))
        for path in paths
        if path not in training_paths and path.parent.name in enrolled + strangers
    )
    return score_queries(model, training_set, queries, adapt)


def run_draw(name, shots, seed, arguments):
    run = run_array_draw if name in ARRAY_SETS else run_capture_draw
    recipe = Recipe(arguments.method, seed=seed, device=arguments.device, ignore_carrier=arguments.ignore_carrier)
    return run(arguments.data / name, recipe, shots, np.random.default_rng([seed, shots]), not arguments.no_adapt)


def format_rates(draws):
    """Return the cells for top-1, the baseline, named correctly, named wrongly and strangers named."""
    genuine = [[outcome for outcome in outcomes if outcome.is_enrolled] for outcomes in draws]
    strangers = [[outcome for outcome in outcomes if not outcome.is_enrolled] for outcomes in draws]
    columns = [
        (genuine, lambda outcome: outcome.best_match == outcome.label),
        (genuine, lambda outcome: outcome.carrier_match == outcome.label),
        (genuine, lambda outcome: outcome.is_named and outcome.best_match == outcome.label),
        (genuine, lambda outcome: outcome.is_named and outcome.best_match != outcome.label),
        (strangers, lambda outcome: outcome.is_named),
    ]
    rates = [[np.mean(list(map(test, group))) for group in groups if group] for groups, test in columns]
    return [format_mean_and_std(values) if values else "–" for values in rates]


def compute_pooled_calibration_error(outcomes):
    confidences = np.array([outcome.confidence for outcome in outcomes])
    return compute_calibration_error(confidences, np.array([o.best_match == o.label for o in outcomes]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=ARRAY_SETS + CAPTURE_SETS)
    parser.add_argument("--data", type=Path, default=REAL_DATA)
    parser.add_argument("--method", default="fusion")
    parser.add_argument("--shots", type=int, nargs="+", default=(1, 5))
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--seed", type=int, default=100, help="the first seed")
    parser.add_argument("--ignore-carrier", action="store_true")
    parser.add_argument("--no-adapt", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    cases = [(name, shots) for name in arguments.sets for shots in arguments.shots]
    seeds = range(arguments.seed, arguments.seed + arguments.draws)
    results = run_in_parallel(run_draw, [(*case, seed, arguments) for case in cases for seed in seeds], arguments.jobs)
    rows = []
    for index, (name, shots) in enumerate(cases):
        draws = results[index * len(seeds) : (index + 1) * len(seeds)]
        if any(draws):
            error = compute_pooled_calibration_error([outcome for outcomes in draws for outcome in outcomes])
            rows.append([f"`{name}`", shots, *format_rates(draws), f"{error:.2f}"])
    headings = ["set", "shots", "top-1", "carrier alone", "named correctly", "named wrongly", "strangers named", "ECE"]
    print_table(f"Real radios, {arguments.method}, %", headings, rows)
    pooled_error = compute_pooled_calibration_error([outcome for outcomes in results for outcome in outcomes])
    print(f"\nExpected calibration error, pooled, strangers included: {pooled_error:.3f}")


if __name__ == "__main__":
    main()
