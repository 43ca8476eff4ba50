"""Open-set identification and clustering of the real sensors, with default settings."""

from collections import Counter, defaultdict

import numpy as np

from common import REAL_DATA, format_count, print_table, run_in_parallel
from fsei_core import keys, open_recording
from fsei_core.detection.offline import detect_bursts
from fsei_training.data.dataset import load_dataset
from fsei_training.labeling.clustering import cluster_bursts
from fsei_training.methods import METHODS
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.signal_classes import fit_analyzer
from fsei_training.simulation.radios import generate_noise

NEXT_DAY_FILENAME_PREFIX = "run12"
NOISE_BURST_LENGTHS = range(300, 200_000, 2000)
HEADINGS = (
    "method",
    "same day, accepted and right",
    "next day, right or unknown",
    "strangers unknown",
    "left out, unknown",
    "noise unknown",
)


def identify_recording(model, path):
    return model.identify(detect_bursts(open_recording(path), model.get_detector_config))


def identify_longest_burst(model, path):
    """Return the result for the recording's longest burst, which is the sensor's transmission."""
    return max(identify_recording(model, path), key=lambda result: result.sample_count)


def is_recording_rejected(model, path):
    """Return whether the recording has bursts, and all are unknown."""
    results = identify_recording(model, path)
    return bool(results) and not any(result.known for result in results)


def run_leave_one_out(training_set, recipe, test_paths):
    """Return, for each recording, whether a model that is trained without its emitter rejects it."""
    is_rejected = []
    for emitter_id in training_set.emitter_ids:
        indices = [index for index, example in enumerate(training_set.examples) if example.label != emitter_id]
        model = fit_model(training_set.select_examples(indices), recipe)
        emitter_paths = [path for path in test_paths if path.parent.name == emitter_id]
        is_rejected += [not identify_longest_burst(model, path).known for path in emitter_paths]
    return is_rejected


def evaluate_method(method, data_directory):
    """Return the table row of `method`, in the order of `HEADINGS`."""
    training_set = load_dataset(data_directory / "sl109h/enrol")
    test_paths = sorted(data_directory.glob("sl109h/test/*/*.cu8"))
    next_day_paths = [path for path in test_paths if path.name.startswith(NEXT_DAY_FILENAME_PREFIX)]
    same_day_paths = [path for path in test_paths if path not in next_day_paths]
    unknown_emitter_paths = sorted(data_directory.glob("strangers/**/*.cu8"))
    noise_bursts = [generate_noise(length, np.random.default_rng(length)) for length in NOISE_BURST_LENGTHS]
    recipe = Recipe(method, device="cpu")
    model = fit_model(training_set, recipe)
    return [
        f"`{method}`",
        format_count(identify_longest_burst(model, path).emitter_id == path.parent.name for path in same_day_paths),
        format_count(
            identify_longest_burst(model, path).emitter_id in (path.parent.name, keys.UNKNOWN)
            for path in next_day_paths
        ),
        format_count(is_recording_rejected(model, path) for path in unknown_emitter_paths),
        format_count(run_leave_one_out(training_set, recipe, same_day_paths)),
        format_count(not result.known for result in model.identify(noise_bursts)),
    ]


def print_clustering_purity(data_directory):
    """Cluster the enrollment bursts without labels, and print how many have their cluster's majority label."""
    dataset = load_dataset(data_directory / "sl109h/enrol", keep_outliers=True)
    analyzer = fit_analyzer([[example.burst] for example in dataset.examples], Recipe())
    analyzed_bursts = [analyzer.analyze_burst(example.burst) for example in dataset.examples]
    cluster_ids = cluster_bursts(analyzed_bursts, analyzer.get_feature_specs())
    label_counts_by_cluster = defaultdict(Counter)
    for example, cluster_id in zip(dataset.examples, cluster_ids, strict=True):
        if cluster_id != keys.UNKNOWN:
            label_counts_by_cluster[cluster_id][example.label] += 1
    majority_count = sum(max(label_counts.values()) for label_counts in label_counts_by_cluster.values())
    print(
        f"\nClustering: {len(label_counts_by_cluster)} clusters; "
        f"{majority_count} of {len(cluster_ids)} bursts are in their own sensor's cluster."
    )


def main(data_directory=REAL_DATA, methods=METHODS):
    rows = run_in_parallel(evaluate_method, [(method, data_directory) for method in methods], job_count=-1)
    print_table("Real sensors", HEADINGS, rows)
    print_clustering_purity(data_directory)


if __name__ == "__main__":
    main()
