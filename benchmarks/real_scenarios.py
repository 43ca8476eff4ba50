"""Three uses on real captures: a receiver that is off frequency, a drifting sensor, and a band of many devices."""

import argparse
from pathlib import Path

from common import REAL_DATA, format_count, print_table
from fsei_core import Burst
from fsei_core.dsp.filters import shift_frequency
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from real_accuracy import detect_capture_bursts, load_captures

DRIFT_SHOT_COUNT = 5
MIXED_SHOT_COUNT = 3


def list_captures(directory):
    return sorted(directory.rglob("*.cu8"), key=lambda path: path.name)


def identify_captures(model, paths, offset_ppm=0):
    """Return each capture's verdict for its longest burst, or None, from one tracker."""
    tracker = model.create_tracker()
    verdicts = []
    for path in paths:
        bursts = [
            Burst(shift_frequency(b.iq, offset_ppm * 1e-6 * b.center_frequency / b.sample_rate), b.meta)
            for b in detect_capture_bursts(model, path)
        ]
        verdicts.append(max(tracker.identify(bursts), key=lambda verdict: verdict.sample_count, default=None))
    return verdicts


def count_names(verdicts, paths):
    """Return the cells for the captures that are named correctly, and wrongly."""
    names = [verdict.emitter_id if verdict and verdict.known else None for verdict in verdicts]
    pairs = [(name, path.parent.name) for name, path in zip(names, paths, strict=True)]
    return format_count(name == label for name, label in pairs), sum(name not in (None, label) for name, label in pairs)


def run_receiver_offset(data, recipe):
    model = fit_model(load_captures(list_captures(data / "sl109h/enrol")), recipe)
    paths = list_captures(data / "sl109h/test")
    half = len(paths) // 2
    for offset_ppm in (0, 30, -30):
        verdicts = identify_captures(model, paths, offset_ppm)
        yield f"`sl109h`, receiver {offset_ppm:+} ppm off", *count_names(verdicts, paths)
        yield "its second half", *count_names(verdicts[half:], paths[half:])


def run_drift(data, recipe):
    paths = list_captures(data / "drift/watchman-freezer")
    model = fit_model(load_captures(list_captures(data / "sl109h/enrol") + paths[:DRIFT_SHOT_COUNT]), recipe)
    paths = paths[DRIFT_SHOT_COUNT:]
    yield "`watchman-freezer`, warming", *count_names(identify_captures(model, paths), paths)


def run_mixed_band(data, recipe):
    captures = [
        list_captures(directory) for directory in sorted((data / "mixed-band").glob("*/")) if directory.is_dir()
    ]
    model = fit_model(load_captures([path for paths in captures for path in paths[:MIXED_SHOT_COUNT]]), recipe)
    paths = [path for paths in captures for path in paths[MIXED_SHOT_COUNT:]]
    verdicts = identify_captures(model, paths)
    matches = [verdict.best_match if verdict else "" for verdict in verdicts]
    yield "`mixed-band`", *count_names(verdicts, paths)
    # The directories' names end in .ook or .fsk.
    kind_errors = sum(
        Path(match).suffix not in ("", path.parent.suffix) for match, path in zip(matches, paths, strict=True)
    )
    correct = format_count(match == path.parent.name for match, path in zip(matches, paths, strict=True))
    yield "its best matches (wrong: OOK for FSK, or the reverse)", correct, kind_errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=REAL_DATA)
    parser.add_argument("--method", default="fusion")
    arguments = parser.parse_args()
    scenarios = (run_receiver_offset, run_drift, run_mixed_band)
    rows = [row for run in scenarios for row in run(arguments.data, Recipe(arguments.method))]
    print_table(f"Real captures in order of time, {arguments.method}", ["case", "correct", "wrong"], rows)


if __name__ == "__main__":
    main()
