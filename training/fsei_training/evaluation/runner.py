"""Parallel execution of trials, locally or on a Dask cluster, with checkpoints to resume an interrupted run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from fsei_core import __version__
from fsei_core.errors import FseiError, wrap_errors
from fsei_core.io.atomic import write_atomically

from ..data.dataset import Dataset
from ..pretrained import require_unseen_emitters
from ..recipe import ProgressCallback, Recipe, ignore_progress
from .trial import Trial, run_trial, split_dataset

_CHECKPOINT_HASH_LENGTH = 32
_SCHEDULER_TIMEOUT_SECONDS = 10


def run_trials(
    dataset: Dataset,
    test_dataset: Dataset | None,
    trials: Sequence[Trial],
    base_recipe: Recipe,
    checkpoint_directory: Path | None = None,
    job_count: int = 1,
    scheduler_address: str | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> list[dict[str, Any]]:
    """Return one result per trial, in the order of `trials`.

    Each result is saved in `checkpoint_directory`, and a trial that has a checkpoint there is not run again.
    """
    if test_dataset:
        _require_disjoint_recordings(dataset, test_dataset)
    if base_recipe.pretrained:
        require_unseen_emitters(base_recipe.pretrained, (test_dataset or dataset).emitter_ids)
    # These raise on an unusable dataset or combination of options before any worker starts.
    split_dataset(dataset, test_dataset, trials[0])
    for trial in trials:
        trial.build_recipe(base_recipe)
    filenames = _make_checkpoint_filenames(dataset, test_dataset, trials, base_recipe)
    results = _load_checkpoints(checkpoint_directory, filenames) if checkpoint_directory else {}
    pending_trials = [trial for trial in filenames if trial not in results]
    tasks = [
        joblib.delayed(_run_trial_single_threaded)(dataset, test_dataset, trial, base_recipe)
        for trial in pending_trials
    ]
    with _open_executor(job_count, scheduler_address) as executor:
        for trial, result in executor(tasks):
            results[trial] = result
            if checkpoint_directory:
                write_atomically(checkpoint_directory / filenames[trial], json.dumps(result).encode())
            on_progress("Trials", len(results), len(filenames))
    return [results[trial] for trial in trials]


def _require_disjoint_recordings(dataset: Dataset, test_dataset: Dataset) -> None:
    training_recordings = {example.recording for example in dataset.examples}
    test_recordings = {example.recording for example in test_dataset.examples}
    if shared_recordings := training_recordings & test_recordings:
        raise FseiError(
            f"the training and test data share a recording, which would inflate the accuracy: {min(shared_recordings)}"
        )


def _make_checkpoint_filenames(
    dataset: Dataset, test_dataset: Dataset | None, trials: Sequence[Trial], base_recipe: Recipe
) -> dict[Trial, str]:
    """Return each trial's filename: a hash of the version, the recipe without its device, the data and the trial.

    The contents of a pretrained model count too, because it may have been trained again at the same path.
    """
    run_key = __version__ + repr(replace(base_recipe, device="auto")) + _hash_dataset(dataset)
    if test_dataset:
        run_key += _hash_dataset(test_dataset)
    if base_recipe.pretrained:
        run_key += hashlib.sha256(Path(base_recipe.pretrained).read_bytes()).hexdigest()
    filenames = {}
    for trial in trials:
        digest = hashlib.sha256((run_key + repr(trial)).encode()).hexdigest()
        filenames[trial] = f"{digest[:_CHECKPOINT_HASH_LENGTH]}.json"
    return filenames


def _hash_dataset(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for example in (*dataset.examples, *dataset.augmented):
        burst = example.burst
        digest.update(repr((example.label, example.recording, burst.sample_rate, burst.center_frequency)).encode())
        digest.update(burst.iq.tobytes())
    return digest.hexdigest()


def _load_checkpoints(directory: Path, filenames: dict[Trial, str]) -> dict[Trial, dict[str, Any]]:
    """Return the results that are saved in `directory`, which is created if it does not exist."""
    results = {}
    with wrap_errors(f"cannot use the checkpoint directory {directory}"):
        directory.mkdir(parents=True, exist_ok=True)
        for trial, filename in filenames.items():
            path = directory / filename
            if path.exists():
                results[trial] = json.loads(path.read_bytes())
    return results


def _run_trial_single_threaded(
    dataset: Dataset, test_dataset: Dataset | None, trial: Trial, base_recipe: Recipe
) -> tuple[Trial, dict[str, Any]]:
    """Return `trial` and its result. Floating-point sums depend on the thread count, so it is fixed at 1."""
    import torch

    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            result = asdict(trial) | run_trial(dataset, test_dataset, trial, base_recipe)
    finally:
        torch.set_num_threads(previous_thread_count)
    # The round trip gives a new result the same types as one that is loaded from a checkpoint.
    return trial, json.loads(json.dumps(result))


@contextmanager
def _open_executor(job_count: int, scheduler_address: str | None) -> Iterator[joblib.Parallel]:
    """Yield an executor on the Dask cluster at `scheduler_address`, or else on `job_count` local processes."""
    if scheduler_address is None:
        yield joblib.Parallel(job_count, return_as="generator_unordered", max_nbytes=None)
        return
    try:
        from distributed import Client
    except ImportError:
        raise FseiError('--scheduler requires Dask; install it with: pip install ".[cluster]"') from None
    with wrap_errors(f"cannot reach the Dask scheduler at {scheduler_address}"):
        client = Client(scheduler_address, timeout=_SCHEDULER_TIMEOUT_SECONDS)
    with client, joblib.parallel_config("dask"):
        yield joblib.Parallel(n_jobs=-1, return_as="generator_unordered", batch_size=1)
