"""Table output, parallel execution and timing for the benchmarks."""

import time
from itertools import chain
from pathlib import Path

import joblib
import numpy as np

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"
REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


def print_table(title, headings, rows):
    """Print a Markdown table under the heading `title`, each row as soon as `rows` yields it."""
    print(f"\n### {title}\n")
    separators = ["---"] * len(headings)
    for row in chain((headings, separators), rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def format_mean_and_std(fractions):
    """Return "mean ± sample standard deviation" of `fractions` (0 to 1), in percent."""
    std = np.std(fractions, ddof=1) if len(fractions) > 1 else 0
    return f"{100 * np.mean(fractions):.1f} ± {100 * std:.1f}"


def format_count(flags):
    """Return "K of N", where K of the N `flags` are true."""
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"


def run_in_parallel(function, argument_tuples, job_count):
    """Return `function`'s result for each of `argument_tuples`, from `job_count` single-threaded processes."""
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        return joblib.Parallel(job_count)(joblib.delayed(function)(*arguments) for arguments in argument_tuples)


def measure_seconds(function):
    """Return the wall-clock duration of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_times(functions_by_name, round_count=5):
    """Return each function's median duration in seconds, by name, after one warm-up call.

    The calls are interleaved, so that a change in system load affects all functions equally.
    """
    functions = functions_by_name.values()
    for function in functions:
        function()
    durations = [[measure_seconds(function) for function in functions] for _ in range(round_count)]
    return dict(zip(functions_by_name, np.median(durations, axis=0), strict=True))
