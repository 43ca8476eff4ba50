"""Compare the methods on the simulated sets and, if their directory is present, on some real ones."""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

import open_set
from common import REAL_DATA, RESULTS_DIRECTORY, format_mean_and_std, print_table, run_in_parallel
from fsei_core.burst import Burst
from fsei_training.data.dataset import load_dataset
from fsei_training.evaluation.results import compute_trial_accuracy, pool_trials
from fsei_training.evaluation.runner import run_trials
from fsei_training.evaluation.trial import Trial
from fsei_training.recipe import Recipe
from fsei_training.simulation.scenarios import SCENARIOS, simulate_scenario
from fsei_training.simulation.writer import write_recordings

METHODS = ("fusion", "physical", "hda-dml", "icvmd-sat", "hda-dml:paper", "carrier")
DEFAULT_SHOT_COUNTS = (1, 5)
SIMULATED_DATASETS = ("radios", "thirty", "equal-carriers", "another-day", "another-receiver")
# These are simulated with equal carriers, so that only the other features identify an emitter.
WAVEFORM_DATASETS = ("wifi", "zigbee", "ble", "lora", "16qam", "mode-s", "ook", "fsk")
SPOOFING_DATASETS = ("swapped-payloads", "impostor")
ALL_SIMULATED_DATASETS = SIMULATED_DATASETS + SPOOFING_DATASETS + WAVEFORM_DATASETS
SENSOR_DATASETS = ("sl109h", "watchman")
REAL_DATASETS = (*SENSOR_DATASETS, "aircraft", "aircraft, no address", "lookalikes")
ERROR_RATE_ROWS = {"errors, real sensors": SENSOR_DATASETS, "errors, simulated": SIMULATED_DATASETS}
OPEN_SET_KEYS = ("confidence", "calibration_error", "genuine_rejected", "strangers_accepted", "auroc", "eer")
MISSING_VALUE = "–"
# The times in an ADS-B message of the address, and of the parity field, which depends on the address.
ADDRESS_START_US = 16
ADDRESS_STOP_US = 40
PARITY_START_US = 96


def load_training_and_test_sets(directory, test_subdirectories=("test",)):
    training_set = load_dataset(directory / "enrol")
    test_paths = [directory / name for name in test_subdirectories]
    return training_set, load_dataset(test_paths, detectors=training_set.detectors, keep_outliers=True)


def load_sensor_datasets(directory):
    """Return the training and test sets. A test recording's longest burst is its sensor's; others are interference."""
    training_set, test_set = load_training_and_test_sets(directory)
    examples_by_length = sorted(test_set.examples, key=lambda example: len(example.burst.iq))
    longest_by_recording = {example.recording: example for example in examples_by_length}
    return training_set, replace(test_set, examples=list(longest_by_recording.values()))


def mask_aircraft_addresses(dataset):
    """Return the ADS-B `dataset` with the samples of the address and parity fields set to zero."""
    sample_rate = dataset.examples[0].burst.sample_rate
    times_us = np.arange(len(dataset.examples[0].burst.iq)) / sample_rate * 1e6
    is_address = (times_us >= ADDRESS_START_US) & (times_us < ADDRESS_STOP_US)
    is_masked = is_address | (times_us >= PARITY_START_US)
    examples = [
        replace(example, burst=Burst(np.where(is_masked, 0, example.burst.iq), example.burst.meta))
        for example in dataset.examples
    ]
    return replace(dataset, examples=examples)


def simulate_datasets(scenario_name, seed):
    """Return the training and test sets of a scenario. `seed` selects the emitters as well as the bursts."""
    test_subdirectories = ("test", "strangers") if SCENARIOS[scenario_name].has_impostors else ("test",)
    with tempfile.TemporaryDirectory() as directory:
        recordings = simulate_scenario(scenario_name, seed, equal_carriers=scenario_name in WAVEFORM_DATASETS)
        write_recordings(recordings, Path(directory))
        datasets = load_training_and_test_sets(Path(directory), test_subdirectories)
    # Checkpoints are keyed by the recording ids, so these must not contain the temporary path.
    return [remove_recording_prefix(dataset, directory) for dataset in datasets]


def remove_recording_prefix(dataset, prefix):
    examples = [replace(example, recording=example.recording.removeprefix(prefix)) for example in dataset.examples]
    return replace(dataset, examples=examples)


def load_benchmark_datasets(dataset_name, data_directory, seed):
    """Return the training set and the test set, which is None if each trial splits the training set."""
    if dataset_name in SENSOR_DATASETS:
        return load_sensor_datasets(data_directory / dataset_name)
    if dataset_name.startswith("aircraft"):
        dataset = load_dataset(data_directory / "adsb/aircraft.npz", keep_outliers=True)
        if dataset_name == "aircraft, no address":
            dataset = mask_aircraft_addresses(dataset)
        return dataset, None
    if dataset_name == "lookalikes":
        return load_dataset(data_directory / "lookalikes.npz"), None
    return simulate_datasets(dataset_name, seed)


def run_dataset_trials(dataset_name, method, seed, arguments):
    """Return one trial result for each shot count."""
    training_set, test_set = load_benchmark_datasets(dataset_name, arguments.data, seed)
    trials = [Trial(method, shots, seed) for shots in arguments.shots]
    return run_trials(training_set, test_set, trials, Recipe(device=arguments.device), RESULTS_DIRECTORY / "trials")


def run_all_trials(dataset_names, methods, arguments):
    """Return the trial results by dataset name."""
    seeds = range(arguments.seed, arguments.seed + arguments.draws)
    tasks = []
    for dataset_name, method, seed in product(dataset_names, methods, seeds):
        # The paper preset takes minutes per trial on a CPU, and the spoofing datasets test the default recipes.
        if dataset_name in SPOOFING_DATASETS and method == "hda-dml:paper":
            continue
        tasks.append((dataset_name, method, seed, arguments))
    task_results = run_in_parallel(run_dataset_trials, tasks, arguments.jobs)
    trials_by_dataset = defaultdict(list)
    for (dataset_name, *_), trials in zip(tasks, task_results, strict=True):
        trials_by_dataset[dataset_name].extend(trials)
    return dict(trials_by_dataset)


def compute_accuracies(trials, method, shots):
    return [compute_trial_accuracy(trial) for trial in trials if trial["method"] == method and trial["shots"] == shots]


def format_accuracy(trials, method, shots):
    accuracies = compute_accuracies(trials, method, shots)
    return format_mean_and_std(accuracies) if accuracies else MISSING_VALUE


def format_error_rate(trial_groups, method, shots):
    """Return the mean error rate over all trials in `trial_groups`, in percent."""
    mean_accuracy = np.mean([compute_accuracies(trials, method, shots) for trials in trial_groups])
    return f"{100 * (1 - mean_accuracy):.1f}"


def print_accuracy_table(trials_by_dataset, methods, shots):
    rows = []
    for dataset_name, trials in trials_by_dataset.items():
        rows.append([dataset_name, *(format_accuracy(trials, method, shots) for method in methods)])
    for title, dataset_names in ERROR_RATE_ROWS.items():
        if all(name in trials_by_dataset for name in dataset_names):
            trial_groups = [trials_by_dataset[name] for name in dataset_names]
            rows.append([title, *(format_error_rate(trial_groups, method, shots) for method in methods)])
    print_table(f"Accuracy at {shots} shots, %", ["set", *methods], rows)


def print_open_set_table(trials_by_dataset, method):
    rows = []
    for dataset_name, trials in trials_by_dataset.items():
        for result in pool_trials([trial for trial in trials if trial["method"] == method]):
            cells = [f"{result[key]:.3f}" if key in result else MISSING_VALUE for key in OPEN_SET_KEYS]
            rows.append([dataset_name, result["shots"], *cells])
    print_table(f"Calibration and open-set metrics of {method}", ["set", "shots", *OPEN_SET_KEYS], rows)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=REAL_DATA)
    parser.add_argument("--draws", type=int, default=5, help="the number of seeds")
    parser.add_argument("--seed", type=int, default=100, help="the first seed; seeds below 100 are development data")
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--set", action="append", choices=REAL_DATASETS + ALL_SIMULATED_DATASETS)
    parser.add_argument("--shots", action="append", type=int)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    arguments.shots = arguments.shots or DEFAULT_SHOT_COUNTS
    return arguments


def main():
    arguments = parse_arguments()
    has_real_data = arguments.data.is_dir()
    real_dataset_names = REAL_DATASETS if has_real_data else ()
    dataset_names = arguments.set or real_dataset_names + ALL_SIMULATED_DATASETS
    methods = arguments.method or METHODS
    trials_by_dataset = run_all_trials(dataset_names, methods, arguments)
    for shots in arguments.shots:
        print_accuracy_table(trials_by_dataset, methods, shots)
    print_open_set_table(trials_by_dataset, methods[0])
    if has_real_data and not (arguments.set or arguments.method):
        import real_flowgraphs  # Imported late: only this module requires GNU Radio.

        open_set.main(arguments.data)
        real_flowgraphs.main(arguments.data)


if __name__ == "__main__":
    main()
