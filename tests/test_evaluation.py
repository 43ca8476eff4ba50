import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from fsei_core import save_model
from fsei_training.data.dataset import load_dataset
from fsei_training.evaluation.metrics import (
    compute_calibration_error,
    compute_open_set_metrics,
    compute_summary_statistics,
)
from fsei_training.evaluation.runner import run_trials
from fsei_training.evaluation.trial import Trial
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe

TRIALS = [Trial(method, shots=2, seed=seed) for method, seed in product(("physical", "hda-dml:triplet"), range(2))]
RECIPE = Recipe(steps=4, device="cpu")


@pytest.fixture(scope="module")
def dataset(dataset_directory):
    return load_dataset(dataset_directory / "enrol")


@pytest.fixture(scope="module")
def serial_results(dataset):
    return run_trials(dataset, None, TRIALS, RECIPE)


def assert_results_match(actual_results, expected_results):
    """Confidences have a tolerance: rounding differs between newly compiled and cached Numba kernels."""
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert actual["predicted_labels"] == expected["predicted_labels"]
        assert actual["true_labels"] == expected["true_labels"]
        assert actual["confidence"] == pytest.approx(expected["confidence"], abs=1e-3)


def test_summary_statistics_match_known_values():
    expected = {"mean": 0.9, "sd": 0.1, "ci95": 0.2484}
    assert compute_summary_statistics([0.8, 0.9, 1.0]) == pytest.approx(expected, abs=1e-4)


def test_calibration_error_matches_known_value():
    confidences = np.array([0.95, 0.95, 0.25, 0.25])
    is_correct = np.array([True, False, False, False])
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(0.35)


def test_open_set_metrics_match_known_values():
    metrics = compute_open_set_metrics(np.array([1, 2, 3, 6]), np.array([4, 5, 7, 8]))
    assert metrics["auroc"] == 0.875
    assert metrics["eer"] == 0.25


def test_evaluate_writes_json_and_self_contained_report(run_cli, dataset_directory, tmp_path):
    options = ["--method", "physical", "--ways", 2, "--trials", 2, "--report", "report.html"]
    output = run_cli("evaluate", dataset_directory / "enrol", *options).out
    assert "AUROC" in output

    results = json.loads((tmp_path / "evaluation.json").read_text())["results"]
    configurations = [(result["method"], result["shots"]) for result in results]
    assert configurations == [("physical", 1), ("physical", 5), ("carrier", 1), ("carrier", 5)]
    assert results[1]["accuracy"]["mean"] == 1
    assert results[1]["auroc"] > 0.95

    html = (tmp_path / "report.html").read_text()
    assert html.count("src=") == html.count('src="data:image/png') == 5


def test_interrupted_run_resumes_from_checkpoints(dataset, serial_results, tmp_path):
    completed_counts = []

    def interrupt_after_third_trial(stage, completed_count, total_count):
        if completed_count == 3:
            raise KeyboardInterrupt

    def record_progress(stage, completed_count, total_count):
        completed_counts.append(completed_count)

    with pytest.raises(KeyboardInterrupt):
        run_trials(dataset, None, TRIALS, RECIPE, tmp_path, on_progress=interrupt_after_third_trial)
    assert run_trials(dataset, None, TRIALS, RECIPE, tmp_path, on_progress=record_progress) == serial_results
    assert completed_counts == [4]

    # The checkpoints of one dataset must not be used for another.
    subset = dataset.select_examples(range(0, len(dataset.examples), 2))
    assert run_trials(subset, None, TRIALS[:1], RECIPE, tmp_path) != serial_results[:1]


def pretrain_model(dataset, path, seed=0):
    """Save a model with an encoder, whose emitters have other names than those of `dataset`."""
    examples = [replace(example, label=f"other-{example.label}") for example in dataset.examples]
    recipe = replace(RECIPE, method="hda-dml", shots=2, seed=seed, validate=False)
    save_model(fit_model(replace(dataset, examples=examples), recipe), path)


def test_evaluate_uses_the_pretrained_encoder(run_cli, dataset, dataset_directory, tmp_path):
    pretrain_model(dataset, tmp_path / "base.fsei")
    options = ["--pretrained", "base.fsei", "--shots", 1, "--trials", 1]
    run_cli("evaluate", dataset_directory / "enrol", *options)
    fusion_trial, _ = json.loads((tmp_path / "evaluation.json").read_text())["trials"]
    # From one shot, `fusion` trains no encoder of its own.
    assert fusion_trial["embedding_silhouette"] is not None


def test_evaluate_rejects_a_model_pretrained_on_the_test_emitters(run_cli, dataset_directory, model_path):
    result = run_cli("evaluate", dataset_directory / "enrol", "--pretrained", model_path, fails=True)
    assert "contains 3 of the test emitters" in result.error


def test_checkpoints_depend_on_the_pretrained_model(dataset, tmp_path):
    model_path = tmp_path / "base.fsei"
    checkpoint_directory = tmp_path / "checkpoints"

    def run_and_count_checkpoints(pretrained):
        run_trials(dataset, None, TRIALS[:1], replace(RECIPE, pretrained=pretrained), checkpoint_directory)
        return len(list(checkpoint_directory.glob("*.json")))

    pretrain_model(dataset, model_path)
    assert [run_and_count_checkpoints(path) for path in (None, model_path, model_path)] == [1, 2, 2]
    pretrain_model(dataset, model_path, seed=1)
    assert run_and_count_checkpoints(model_path) == 3


def test_parallel_jobs_match_serial_results(dataset, serial_results):
    assert_results_match(run_trials(dataset, None, TRIALS, RECIPE, job_count=2), serial_results)


def test_dask_cluster_matches_serial_results(dataset, serial_results):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        results = run_trials(dataset, None, TRIALS, RECIPE, scheduler_address=cluster.scheduler_address)
    assert_results_match(results, serial_results)
