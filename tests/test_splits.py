"""Splitting a dataset by day or receiver."""

from itertools import product

import numpy as np
import pytest

from fsei_core.errors import FseiError
from fsei_training.data.sources import RecordingOptions
from fsei_training.data.splits import load_evaluation_datasets
from fsei_training.evaluation.trial import Trial, split_dataset

OPTIONS = RecordingOptions(sample_rate=1e6)


def write_bursts(path, rows, names):
    noise = np.random.default_rng(0).normal(size=(len(rows), 256, 2)).view(complex)[..., 0]
    np.savez(path, iq=1 + 0.01 * noise, **dict(zip(names, np.array(rows).T, strict=True)))
    return [path]


@pytest.mark.parametrize("split_by", ["day", "receiver"])
def test_no_day_or_receiver_is_on_both_sides(tmp_path, split_by):
    # Emitter a lacks day 0 and emitter b lacks receiver 0, so a split of each emitter alone would overlap.
    rows = [row for row in product("abc", "0123", "0123") if row[:2] != ("a", "0") and row[::2] != ("b", "0")]
    paths = write_bursts(tmp_path / "set.npz", rows, ["label", "day", "receiver"])
    dataset, _ = load_evaluation_datasets(paths, None, OPTIONS, split_by=split_by)
    for seed in range(10):
        training_set, test_examples, _ = split_dataset(dataset, None, Trial("physical", 100, seed))
        training_groups = {example.burst.meta[split_by] for example in training_set.examples}
        test_groups = {example.burst.meta[split_by] for example in test_examples}
        assert training_groups.isdisjoint(test_groups)
        assert training_groups | test_groups == set("0123")


@pytest.mark.parametrize(
    ("split_by", "message"),
    [("receiver", "set.npz does not state it"), ("day", "more than one day"), ("week", "must be one of")],
)
def test_rejects_impossible_split(tmp_path, split_by, message):
    paths = write_bursts(tmp_path / "set.npz", list(product("aabb", "1")), ["label", "day"])
    with pytest.raises(FseiError, match=message):
        load_evaluation_datasets(paths, None, OPTIONS, split_by=split_by)
