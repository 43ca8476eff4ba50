"""Speed without GNU Radio: VMD, ICVMD, training and large galleries.

Each `benchmark_` function yields table rows: the workload, our result, the baseline's result and their ratio.
"""

import argparse
import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

import peers
from common import measure_median_times, measure_seconds, print_table
from fsei_core import icvmd, load_model, vmd
from fsei_core.dsp.augmentation import ROTATION_FACTORS, apply_cutmix, make_rotations
from fsei_core.encoders.cvcnn.model import Cvcnn, choose_stage_count
from fsei_core.parallel import count_allowed_cores
from fsei_training.encoders.hda_dml import (
    PAPER_BATCH_SIZE,
    PAPER_CHANNEL_COUNT,
    PAPER_HIDDEN_SIZE,
    PAPER_LEARNING_RATE,
    PAPER_WINDOW_LENGTH,
)
from fsei_training.encoders.loop import TrainingConfig, train_module
from fsei_training.encoders.losses import TRIPLET_WEIGHT, compute_triplet_loss
from fsei_training.encoders.windowing import TrainingWindows
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation import hammerstein
from workloads import SEED, make_radio_dataset, make_wifi_dataset, train_and_save_model

VMD_MODE_COUNT = 6
VMD_ALPHA = 2000
# The peers' positional arguments: alpha, tau, K, DC, init and tol.
VMD_PEER_ARGUMENTS = (VMD_ALPHA, 0, VMD_MODE_COUNT, 0, 1, 1e-7)
# For each signal length, the number of timed runs of a peer.
VMD_PEER_RUN_COUNTS = {1000: 3, 6000: 3, 100_000: 1}
VMD_TONE_FREQUENCIES = (0.02, 0.11, 0.19, 0.33)
CLASS_COUNT = 4
WARMUP_STEP_COUNT = 3


def get_bursts(dataset):
    return [example.burst for example in dataset.examples]


def format_throughput(bursts, seconds):
    return f"{len(bursts) / seconds:,.0f} bursts/s"


def compare_vmd(signal, peer_name, run_peer):
    """Return the speedup over the peer, and the table row."""
    run_peer(signal[:200], *VMD_PEER_ARGUMENTS)  # Warm-up.
    results = []
    peer_seconds = min(
        measure_seconds(lambda: results.append(run_peer(signal, *VMD_PEER_ARGUMENTS)))
        for _ in range(VMD_PEER_RUN_COUNTS[len(signal)])
    )
    # The peers' stopping criterion depends on the gain, so ours runs for as many iterations as the peer did.
    iteration_count = len(results[0][2])
    if peer_name == "vmdpy":
        iteration_count -= 1
    workloads = {"ours": lambda: vmd(signal, VMD_MODE_COUNT, VMD_ALPHA, tol=0, max_iter=iteration_count)}
    seconds = measure_median_times(workloads, 15)["ours"]
    speedup = peer_seconds / seconds
    workload = f"vmd, {len(signal):,} samples, {iteration_count} iterations"
    return speedup, (
        workload,
        f"{1e3 * seconds:.2f} ms",
        f"{peer_name}: {1e3 * peer_seconds:.0f} ms",
        f"{speedup:.0f}×",
    )


def benchmark_vmd():
    for length in VMD_PEER_RUN_COUNTS:
        n = np.arange(length)
        signal = sum(np.cos(2 * np.pi * frequency * n) / k for k, frequency in enumerate(VMD_TONE_FREQUENCIES, 1))
        signal = signal + 0.3 * np.random.default_rng(SEED).standard_normal(length)
        comparisons = [compare_vmd(signal, name, run_peer) for name, run_peer in peers.import_vmd_peers().items()]
        _, row_with_lowest_speedup = min(comparisons)
        yield row_with_lowest_speedup


def benchmark_icvmd():
    signals = hammerstein.generate_signals(hammerstein.EMITTERS[2], 600, 4, np.random.default_rng(SEED))[0]
    seconds = measure_median_times({"ours": lambda: [icvmd(signal).parts for signal in signals]})["ours"]
    yield "icvmd, 2100 samples, one at a time", f"{signals.size / seconds / 1e6:.1f} MS/s", "", ""


def train_with_fsei(module, windows, step_count, device):
    config = TrainingConfig(
        step_count,
        PAPER_BATCH_SIZE,
        PAPER_LEARNING_RATE,
        use_one_cycle=False,
        use_rotation=True,
        triplet_weight=TRIPLET_WEIGHT,
    )
    train_module(module, windows, config, np.random.default_rng(0), device, lambda *_: None)


def train_with_plain_pytorch(module, windows, step_count, device):
    iq = torch.view_as_complex(torch.from_numpy(windows.inputs).to(device))
    inputs = torch.view_as_real(torch.cat(make_rotations(iq)))
    labels = torch.from_numpy(windows.targets.argmax(1)).to(device).repeat(len(ROTATION_FACTORS))
    module = peers.ReferenceCvcnn(module).to(device).train()
    optimizer = torch.optim.Adam(module.parameters(), PAPER_LEARNING_RATE)
    rng = np.random.default_rng(0)
    for _ in range(step_count):
        indices = torch.from_numpy(rng.permutation(len(inputs))[:PAPER_BATCH_SIZE])
        partner_indices = torch.from_numpy(rng.permutation(PAPER_BATCH_SIZE))
        x = inputs[indices].transpose(1, 2)
        batch_labels = labels[indices]
        x, mix_weight = apply_cutmix(x, x[partner_indices], rng)
        embeddings, logits = module(x.transpose(1, 2))
        losses = [
            functional.cross_entropy(logits, y) + TRIPLET_WEIGHT * compute_triplet_loss(embeddings, y)
            for y in (batch_labels, batch_labels[partner_indices])
        ]
        optimizer.zero_grad()
        (mix_weight * losses[0] + (1 - mix_weight) * losses[1]).backward()
        optimizer.step()


def make_paper_windows(bursts_per_class):
    dataset = make_radio_dataset(CLASS_COUNT, bursts_per_class, PAPER_WINDOW_LENGTH)
    inputs = np.stack([burst.iq for burst in get_bursts(dataset)]).view(np.float32).reshape(-1, PAPER_WINDOW_LENGTH, 2)
    return TrainingWindows(inputs, np.eye(CLASS_COUNT, dtype=np.float32)[dataset.emitter_indices])


def benchmark_training(device, step_count):
    windows = make_paper_windows(8)
    test_windows = make_paper_windows(25)
    torch.manual_seed(SEED)
    stage_count = choose_stage_count(PAPER_WINDOW_LENGTH)
    initial_module = Cvcnn(CLASS_COUNT, PAPER_WINDOW_LENGTH, PAPER_CHANNEL_COUNT, stage_count, PAPER_HIDDEN_SIZE)

    def measure_training(train):
        train(copy.deepcopy(initial_module), windows, WARMUP_STEP_COUNT, device)
        module = copy.deepcopy(initial_module)
        # The copy to the CPU waits for the GPU's queued work.
        seconds = measure_seconds(lambda: (train(module, windows, step_count, device), module.cpu()))
        with torch.no_grad():
            _, logits = module.eval()(torch.from_numpy(test_windows.inputs))
        accuracy = np.mean(logits.argmax(1).numpy() == test_windows.targets.argmax(1))
        return seconds, f"{1e3 * seconds / step_count:.1f} ms per step, {accuracy:.0%} correct"

    seconds, cell = measure_training(train_with_fsei)
    peer_seconds, peer_cell = measure_training(train_with_plain_pytorch)
    workload = f"paper preset, {step_count} training steps"
    yield workload, cell, f"plain PyTorch: {peer_cell}", f"{peer_seconds / seconds:.1f}×"


def benchmark_enrollment():
    dataset = make_radio_dataset(5, 5)
    new_bursts = get_bursts(make_radio_dataset(6, 5))[-5:]
    for method in ("physical", "fusion"):
        model = fit_model(dataset, Recipe(method, device="cpu", steps=1))  # Also the warm-up.
        seconds = measure_seconds(lambda: fit_model(dataset, Recipe(method, device="cpu")))
        yield f"{method}, five emitters, five shots", f"{seconds:.1f} s", "", ""
        seconds = measure_seconds(lambda: model.enroll("sixth", new_bursts))
        yield f"{method}, enrolling a sixth", f"{seconds:.2f} s", "", ""


def benchmark_threads(output_directory):
    """`Model.identify` on every allowed core against one thread."""
    cases = (
        ("QPSK, 2,048 samples", "fusion", make_radio_dataset(5, 5), make_radio_dataset(5, 40), 10),
        ("QPSK, 65,536 samples", "fusion", make_radio_dataset(5, 3, 2**16), make_radio_dataset(5, 4, 2**16), 4),
        ("WiFi, 256 samples", "fusion", make_wifi_dataset(10, 5), make_wifi_dataset(10, 20), 30),
        ("QPSK, 2,048 samples", "icvmd-sat", make_radio_dataset(5, 5), make_radio_dataset(5, 40), 4),
    )
    for name, method, dataset, queries, repeat_count in cases:
        path = output_directory / "threads.fsei"
        train_and_save_model(path, dataset, method=method, steps=None if method == "fusion" else 40)
        bursts = get_bursts(queries) * repeat_count
        models = {"all": load_model(path, "cpu"), "one": load_model(path, "cpu", threads=1)}
        seconds = measure_median_times({key: partial(model.identify, bursts) for key, model in models.items()}, 3)
        yield (
            f"identify, {method}, {name}, {count_allowed_cores()} threads",
            format_throughput(bursts, seconds["all"]),
            f"one thread: {format_throughput(bursts, seconds['one'])}",
            f"{seconds['one'] / seconds['all']:.2f}×",
        )


def benchmark_gallery(output_directory):
    small_model = train_and_save_model(output_directory / "ten.fsei", make_radio_dataset(10, 1), method="physical")
    large_path = output_directory / "thousand.fsei"
    large_model = train_and_save_model(large_path, make_radio_dataset(1000, 1), method="physical")
    bursts = get_bursts(make_radio_dataset(10, 60))
    seconds = measure_median_times(
        {"large": lambda: large_model.identify(bursts), "small": lambda: small_model.identify(bursts)}
    )
    yield (
        "1,000 emitters, physical",
        format_throughput(bursts, seconds["large"]),
        f"10 emitters: {format_throughput(bursts, seconds['small'])}",
        f"{seconds['small'] / seconds['large']:.2f}×",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150, help="the step count of the training benchmark")
    parser.add_argument("--only", help="one of vmd, icvmd, training, enrollment, gallery, threads")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        output_directory = Path(temporary_directory)
        benchmarks = {
            "vmd": benchmark_vmd(),
            "icvmd": benchmark_icvmd(),
            "training": benchmark_training(torch.device("cpu"), args.steps),
            "enrollment": benchmark_enrollment(),
            "gallery": benchmark_gallery(output_directory),
            "threads": benchmark_threads(output_directory),
        }
        rows = [row for name, benchmark in benchmarks.items() if args.only in (None, name) for row in benchmark]
    print_table("Python, one thread, on cpu", ["work", "ours", "against", "ratio"], rows)


if __name__ == "__main__":
    main()
