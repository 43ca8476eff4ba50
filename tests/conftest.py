import shutil
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

import bounds_checks  # noqa: F401
from fsei_cli.main import main
from fsei_core import save_model
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings

DEFAULT_TRAINING_OPTIONS = {"steps": 100, "device": "cpu"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """Recordings of three simulated radios in enrol/ and test/, and of an impostor of each in strangers/."""
    directory = tmp_path_factory.mktemp("site")
    write_recordings(simulate_scenario("impostor", seed=1, emitters=3, runs=4), directory)
    return directory


@pytest.fixture(scope="session")
def query_examples(dataset_directory):
    """The labeled bursts of test/."""
    return load_dataset(dataset_directory / "test").examples


@pytest.fixture(scope="session")
def get_model_path(dataset_directory, tmp_path_factory):
    """A function that returns the path of a model trained on enrol/. Tests share the file and must not modify it."""

    @cache
    def train_model(method, **options):
        path = tmp_path_factory.mktemp("model") / f"{method}.fsei"
        trained_model = train(dataset_directory / "enrol", method, **(DEFAULT_TRAINING_OPTIONS | options))
        save_model(trained_model, path)
        return path

    return train_model


@pytest.fixture
def model_path(get_model_path, tmp_path):
    """The path of a copy of the physical model, which the test may modify."""
    return Path(shutil.copy(get_model_path("physical"), tmp_path / "site.fsei"))


@pytest.fixture(scope="session")
def real_data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real recordings are not part of the project; see docs/accuracy.md")
    return directory


class CommandResult(NamedTuple):
    """The captured stdout and stderr, and the argument of SystemExit, which is None on success."""

    out: str
    err: str
    error: str | None


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """A function that runs fsei in `tmp_path` and asserts that it fails exactly if `fails` is true.

    Any exception other than SystemExit, which a user would see as a traceback, fails the test.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["fsei", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        result = CommandResult(captured.out, captured.err, exit_info.value.code or None)
        assert bool(result.error) == fails, result
        return result

    return run_command
