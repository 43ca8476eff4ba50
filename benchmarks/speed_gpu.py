"""Speed on a GPU, without GNU Radio: training steps, the networks alone, and whole verdicts.

Each `benchmark_` function yields table rows: the workload, our result, the baseline's result and their ratio.
`--device cpu --steps 2 --bursts 8` checks the script where there is no GPU.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import peers
from common import measure_median_times, print_table
from fsei_core import FseiError, load_model
from fsei_core.encoders.device import choose_device
from fsei_core.encoders.runner import EncoderRunner
from fsei_core.parallel import count_allowed_cores
from fsei_core.tracking.tracker import BATCH_SIZE
from fsei_training.encoders.hda_dml import PAPER_WINDOW_LENGTH
from speed_core import CLASS_COUNT, benchmark_training, format_throughput, get_bursts
from workloads import make_radio_dataset, train_and_save_model

BURST_LENGTHS = {"icvmd-sat": 2048, "hda-dml": PAPER_WINDOW_LENGTH}
SHOT_COUNT = 8
NETWORK_ROUND_COUNT = 15
VERDICT_ROUND_COUNT = 3


def make_comparison_row(workload, bursts, seconds, baseline_name, baseline_seconds):
    return (
        workload,
        format_throughput(bursts, seconds),
        f"{baseline_name}: {format_throughput(bursts, baseline_seconds)}",
        f"{baseline_seconds / seconds:.1f}×",
    )


def benchmark_network(model_path, bursts, device):
    """Both sides take NumPy inputs on the host, and wait for each batch's outputs before they start the next."""
    model = load_model(model_path, "cpu")
    checkpoint = model.signal_classes[0].encoder
    inputs = [prepared.inputs for prepared in model.prepare_stream(bursts)]
    batches = [inputs[start : start + BATCH_SIZE] for start in range(0, len(inputs), BATCH_SIZE)]
    runner = EncoderRunner(checkpoint, device)
    reference_module = peers.load_reference_module(checkpoint).to(device)

    def run_fsei():
        for batch in batches:
            runner.encode_batch(batch)

    @torch.inference_mode()
    def run_eager():
        for batch in batches:
            _, logits = reference_module(torch.from_numpy(np.concatenate(batch)).to(device))
            logits.cpu()

    seconds = measure_median_times({"ours": run_fsei, "eager": run_eager}, NETWORK_ROUND_COUNT)
    workload = f"{checkpoint.architecture} network, batches of {BATCH_SIZE}"
    yield make_comparison_row(workload, bursts, seconds["ours"], "eager PyTorch", seconds["eager"])


def identify_bursts(model, bursts, torch_thread_count):
    torch.set_num_threads(torch_thread_count)
    model.identify(bursts)
    torch.set_num_threads(1)


def benchmark_verdicts(model_path, bursts, device):
    """Yield the total speedup over one core, then its factors from the cores and from `device`."""
    core_count = count_allowed_cores()
    # Each holds the device, the number of threads that analyze bursts, and the number of PyTorch's threads.
    configurations = {
        "one core": ("cpu", 1, 1),
        "parallel analysis": ("cpu", core_count, 1),
        "parallel analysis and network": ("cpu", core_count, core_count),
        "one core and device": (device, 1, 1),
        "all cores and device": (device, core_count, 1),
    }
    workloads = {}
    for name, (model_device, thread_count, torch_thread_count) in configurations.items():
        model = load_model(model_path, model_device, threads=thread_count)
        workloads[name] = partial(identify_bursts, model, bursts, torch_thread_count)
    seconds = measure_median_times(workloads, VERDICT_ROUND_COUNT)
    # PyTorch's threads compete with those of the analysis, so either configuration can be the faster one.
    seconds["all cores"] = min(seconds["parallel analysis"], seconds["parallel analysis and network"])
    for name, baseline_name in (
        ("all cores and device", "one core"),
        ("all cores", "one core"),
        ("all cores and device", "all cores"),
        ("one core and device", "one core"),
    ):
        workload = f"{model.method} verdicts, {name}"
        yield make_comparison_row(workload, bursts, seconds[name], baseline_name, seconds[baseline_name])


def run_benchmarks(output_directory, device, step_count, burst_count):
    yield from benchmark_training(torch.device(device), step_count)
    for method, burst_length in BURST_LENGTHS.items():
        model_path = output_directory / f"{method}.fsei"
        dataset = make_radio_dataset(CLASS_COUNT, SHOT_COUNT, burst_length)
        train_and_save_model(model_path, dataset, method=method, preset="paper", device=device, steps=step_count)
        bursts = get_bursts(make_radio_dataset(CLASS_COUNT, max(burst_count // CLASS_COUNT, 1), burst_length))
        yield from benchmark_network(model_path, bursts, device)
        yield from benchmark_verdicts(model_path, bursts, device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=300, help="the step count of each training")
    parser.add_argument("--bursts", type=int, default=1024, help="the burst count of each inference benchmark")
    args = parser.parse_args()
    try:
        device = choose_device(args.device)
    except FseiError as error:
        parser.error(str(error))
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    title = f"PyTorch {torch.__version__} on {device_name}, with {count_allowed_cores()} cores"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        rows = run_benchmarks(Path(temporary_directory), str(device), args.steps, args.bursts)
        print_table(title, ["work", "ours", "against", "ratio"], rows)


if __name__ == "__main__":
    main()
