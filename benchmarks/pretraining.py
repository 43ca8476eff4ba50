"""What pretraining on other emitters adds, across the receivers of WiSig. docs/research.md gives the protocol."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from common import REAL_DATA, format_mean_and_std, print_table
from fsei_core import save_model
from fsei_core.scoring.validation import classify_by_carrier
from fsei_core.tracking.tracker import Tracker
from fsei_training.data.dataset import load_dataset, remove_outliers
from fsei_training.pipeline import fit_model
from fsei_training.pretrained import require_unseen_emitters
from fsei_training.recipe import Recipe
from real_accuracy import Outcome, format_rates, split_emitters, take_consecutive

PRETRAINING_EMITTER_COUNT = 70
WAY_COUNT = 10
UNSEEN_RECEIVER_COUNT = 2
# The method, and whether it is pretrained.
PLAIN_FUSION = ("fusion", False)
CASES = (PLAIN_FUSION, ("physical", True), ("fusion", True), ("hda-dml", True))


def get_columns(dataset):
    """Return each example's emitter and receiver."""
    return np.transpose([(example.label, example.recording) for example in dataset.examples])


def find_enrollable_emitters(dataset, shots):
    """Return, for each receiver that has enough of them, the emitters with `shots` bursts there and any elsewhere."""
    labels, receivers = get_columns(dataset)
    emitters_by_receiver = {}
    for receiver in np.unique(receivers):
        enrollment_labels = labels[receivers == receiver]
        names = [name for name in np.unique(labels[receivers != receiver]) if sum(enrollment_labels == name) >= shots]
        if len(names) >= WAY_COUNT:
            emitters_by_receiver[receiver] = names
    return emitters_by_receiver


def split_dataset(dataset, has_unseen_receivers, rng):
    """Return the set to pretrain on, and that of the other emitters."""
    labels, receivers = get_columns(dataset)
    is_pretraining = np.isin(labels, rng.permutation(dataset.emitter_ids)[:PRETRAINING_EMITTER_COUNT])
    is_test = ~is_pretraining
    if has_unseen_receivers:
        candidates = list(find_enrollable_emitters(dataset.select_examples(np.flatnonzero(is_test)), shots=1))
        is_test_receiver = np.isin(receivers, rng.permutation(candidates)[:UNSEEN_RECEIVER_COUNT])
        is_pretraining &= ~is_test_receiver
        is_test &= is_test_receiver
    pretraining_set = remove_outliers(dataset.select_examples(np.flatnonzero(is_pretraining)), band=None)
    return pretraining_set, dataset.select_examples(np.flatnonzero(is_test))


def draw_trial(dataset, shots, draw_index, rng):
    """Return the set to enroll, from one receiver, and the other receivers' queries. The receivers take turns."""
    labels, receivers = get_columns(dataset)
    candidates = list(find_enrollable_emitters(dataset, shots).items())
    receiver, eligible = candidates[draw_index % len(candidates)]
    enrolled, strangers = split_emitters(eligible, dataset.emitter_ids, rng)
    rows = [
        take_consecutive(np.flatnonzero((labels == name) & (receivers == receiver)), shots, rng) for name in enrolled
    ]
    queries = []
    for other in np.unique(receivers[receivers != receiver]):
        query_rows = rng.permutation(np.flatnonzero(np.isin(labels, enrolled + strangers) & (receivers == other)))
        queries += [dataset.examples[row] for row in query_rows]
    return dataset.select_examples(np.concatenate(rows)), queries


def score_queries(model, training_set, queries):
    """Return the outcome of each of the examples `queries`, from one tracker, as `fsei identify` runs it."""
    enrolled = model.identify(example.burst for example in training_set.examples)
    verdicts = Tracker(model, follow_ids=False).identify(example.burst for example in queries)
    enrolled_carriers, carriers = (np.array([v.carrier_frequency for v in group]) for group in (enrolled, verdicts))
    carrier_matches = np.array(training_set.emitter_ids)[
        classify_by_carrier(enrolled_carriers, training_set.emitter_indices, carriers)
    ]
    return [
        Outcome(query.label, query.label in model.emitters, verdict.best_match, carrier_match, verdict.known)
        for query, verdict, carrier_match in zip(queries, verdicts, carrier_matches, strict=True)
    ]


def run_split(dataset, seed, arguments, base_path):
    """Pretrain, and yield the shots, the case and the outcomes of each draw. All cases get the same draws."""
    rng = np.random.default_rng(seed)
    pretraining_set, test_set = split_dataset(dataset, arguments.unseen_receivers, rng)
    start_time = time.process_time()
    base = fit_model(pretraining_set, Recipe(seed=seed, device=arguments.device))
    encoder = base.summary["signal_classes"][0]["encoder"]
    print(f"Split {seed}: pretrained in {time.process_time() - start_time:.0f} s of CPU time, encoder {encoder}")
    save_model(base, base_path)
    require_unseen_emitters(base_path, test_set.emitter_ids)
    encoder_path = base_path
    if not encoder:  # `fusion` discards one that does not help.
        encoder_path = base_path.with_name("encoder.fsei")
        save_model(fit_model(pretraining_set, Recipe("hda-dml", seed=seed, device=arguments.device)), encoder_path)
    for shots in arguments.shots:
        for draw_index in range(arguments.draws):
            training_set, queries = draw_trial(test_set, shots, draw_index, rng)
            for method, is_pretrained in CASES:
                path = encoder_path if method == "hda-dml" else base_path
                recipe = Recipe(method, seed=seed, device=arguments.device, pretrained=path if is_pretrained else None)
                outcomes = score_queries(fit_model(training_set, recipe), training_set, queries)
                yield shots, (method, is_pretrained), outcomes


def compute_error_rates(draws):
    return np.array([np.mean([o.best_match != o.label for o in outcomes if o.is_enrolled]) for outcomes in draws])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=REAL_DATA)
    parser.add_argument("--shots", type=int, nargs="+", default=(1,))
    parser.add_argument("--splits", type=int, default=3, help="the number of splits of the emitters")
    parser.add_argument("--draws", type=int, default=12, help="per split")
    parser.add_argument("--seed", type=int, default=100, help="the first split's")
    parser.add_argument("--unseen-receivers", action="store_true", help="test at two receivers, pretrain at the rest")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.data / "wisig" / "bursts.npz", keep_outliers=True)
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(arguments.seed, arguments.seed + arguments.splits):
            for shots, case, outcomes in run_split(dataset, seed, arguments, Path(directory, "base.fsei")):
                results.setdefault((shots, case), []).append(outcomes)

    rows = []
    for (shots, (method, is_pretrained)), draws in results.items():
        plain_errors = compute_error_rates(results[shots, PLAIN_FUSION])
        gains = plain_errors - compute_error_rates(draws)
        gain_cells = [format_mean_and_std(gains), f"{100 * gains.mean() / plain_errors.mean():.0f}"]
        name = f"`{method}`, pretrained" if is_pretrained else f"`{method}`"
        rows.append([name, shots, *format_rates(draws), *(gain_cells if is_pretrained else ["", ""])])
    headings = ["method", "shots", "top-1", "carrier alone", "named correctly", "named wrongly", "strangers named"]
    receiver_text = "other receivers" if arguments.unseen_receivers else "the test receivers too"
    print_table(f"WiSig, pretrained at {receiver_text}, %", [*headings, "gain in top-1", "fewer errors"], rows)


if __name__ == "__main__":
    main()
