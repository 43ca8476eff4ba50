"""Reproduces Table II, the ablation and Fig. 7 of ICVMD-SAT on its simulated emitters."""

import argparse
import sys
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from common import format_mean_and_std, print_table, run_in_parallel
from fsei_core.burst import Burst
from fsei_core.decomposition.icvmd import decompose_signal
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.dsp.windows import extract_windows
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.device import choose_device
from fsei_core.encoders.tcn_sam.input import SIGNAL_CHANNEL_COUNT, compute_input_channels
from fsei_core.encoders.tcn_sam.model import SEGMENT_LENGTH, TcnSam
from fsei_core.model.analyzer import BurstAnalyzer, compute_components
from fsei_training.encoders import icvmd_sat
from fsei_training.encoders.linear_probe import can_fit_linear_probe, fit_linear_probe
from fsei_training.encoders.loop import draw_seed, fit_input_standardization, train_module
from fsei_training.encoders.windowing import TrainingWindows
from fsei_training.simulation import hammerstein as simulation

SNRS_DB = range(0, 19, 2)
# In percent at each SNR, by the fraction of the signals that is used for training.
PUBLISHED_ACCURACIES = {
    0.03: (31.5, 37.1, 42.6, 49.5, 56.1, 70.8, 79.4, 85.0, 91.2, 93.8),
    0.10: (32.1, 37.8, 43.4, 50.2, 57.6, 72.2, 81.1, 87.0, 92.8, 95.9),
}
SIGNALS_PER_EMITTER = 1500
VALIDATION_SIGNALS_PER_EMITTER = 180  # Of each auxiliary emitter's signals.
TEST_SIGNALS_PER_EMITTER = 900
CONFIG_SIGNAL_COUNT = 24
TEST_BATCH_SIZE = 64
WINDOW_LENGTH = simulation.LENGTH // SEGMENT_LENGTH * SEGMENT_LENGTH

COMPLETE_VARIANT = "with transfer (ICVMD-SAT)"
# Each variant's input type and its options for `train_variant`.
VARIANTS = {
    "CNN": ("samples", {"use_tcn": False, "use_attention": False}),
    "CVMD + CNN": ("modes", {"use_tcn": False, "use_attention": False}),
    "ICVMD + CNN": ("components", {"use_tcn": False, "use_attention": False}),
    "ICVMD + TCN, dense classifier": ("components", {"use_attention": False, "use_dense_head": True}),
    "ICVMD + TCN, convolutional classifier": ("components", {"use_attention": False}),
    "with attention": ("components", {}),
    COMPLETE_VARIANT: ("components", {"use_transfer": True}),
    "with transfer and hard decisions": ("components", {"use_transfer": True, "hard_voting": True}),
}
ABLATION_FRACTION = 0.03
ABLATION_SNRS_DB = (4, 10, 16)

MISMATCH_SNRS_DB = (0, 8, 16)
MISMATCH_TRAINING_SIGNALS_PER_EMITTER = 180
MISMATCH_TEST_SIGNALS_PER_EMITTER = 120
MISMATCH_RANDOM_STREAM_ID = 7


class DenseTcn(TcnSam):
    """Classifies the flattened segment features with one dense layer."""

    def __init__(self, class_count, *args, **options):
        super().__init__(class_count, *args, **options)
        self.dense = nn.Linear(WINDOW_LENGTH // SEGMENT_LENGTH * self.embedding_size, class_count)

    def forward(self, windows):
        features, _ = self.encode_segments(windows)
        return features.mean(1), self.dense(features.flatten(1))


def simulate_emitters(emitters, signal_count, snr_db, rng):
    """Return `signal_count` signals for each emitter's amplifier coefficients, and their labels."""
    signals = [simulation.generate_signals(coefficients, signal_count, snr_db, rng)[0] for coefficients in emitters]
    return np.concatenate(signals), np.repeat(np.arange(len(emitters)), signal_count)


def estimate_config(signals):
    analyzer = BurstAnalyzer(FrontEnd(simulation.SAMPLE_RATE))
    return icvmd_sat.estimate_icvmd_config([analyzer.analyze_burst(Burst(iq)) for iq in signals[:CONFIG_SIGNAL_COUNT]])


def compute_inputs(signals, input_type, config):
    def compute_input(iq):
        if input_type == "modes":
            rows = decompose_signal(iq, replace(config, n_modes=(5, 5), alpha=(2000, 2000), plain=True)).modes
        elif input_type == "samples":
            rows = iq[None]
        else:
            rows = compute_components(iq, config)
        window = extract_windows(rows, np.zeros(1, int), WINDOW_LENGTH)
        if input_type == "components":
            return compute_input_channels(window, isolate_harmonics=True)[0]
        return window[0].T.copy().view(np.float32)

    return np.stack([compute_input(iq) for iq in signals])


def build_windows(inputs, labels):
    return TrainingWindows(inputs, np.eye(labels.max() + 1, dtype=np.float32)[labels])


def pretrain_on_auxiliary_emitters(snr_db, rng, device):
    """Return the auxiliary network, and the number of steps that its validation signals selected."""
    signals, labels = simulate_emitters(simulation.AUXILIARY, SIGNALS_PER_EMITTER, snr_db, rng)
    icvmd = estimate_config(signals)
    inputs = compute_inputs(signals, "components", icvmd)
    is_validation = np.arange(len(signals)) % SIGNALS_PER_EMITTER < VALIDATION_SIGNALS_PER_EMITTER
    windows = build_windows(inputs[~is_validation], labels[~is_validation])
    hyperparameters = {"inputs": inputs.shape[2], "width": icvmd_sat.EMBEDDING_SIZE}
    return icvmd_sat.pretrain_encoder(
        icvmd_sat.enable_isolated_harmonics(EncoderCheckpoint("tcn-sam", hyperparameters, WINDOW_LENGTH, icvmd=icvmd)),
        windows,
        build_windows(inputs[is_validation], labels[is_validation]),
        icvmd_sat.choose_cycle_step_counts(len(windows.inputs)),
        rng=rng,
        device=choose_device(device),
        on_progress=lambda *_: None,
    )


def train_variant(inputs, labels, rng, device, pretrained=None, use_dense_head=False, use_transfer=False, **options):
    torch.manual_seed(draw_seed(rng))
    if inputs.shape[1] == WINDOW_LENGTH:  # The input is not pooled.
        options["patch_length"] = SEGMENT_LENGTH
    module_class = DenseTcn if use_dense_head else TcnSam
    module = module_class(labels.max() + 1, inputs.shape[2], icvmd_sat.EMBEDDING_SIZE, **options)
    windows = build_windows(inputs, labels)
    if use_transfer and can_fit_linear_probe(module, pretrained.weights):
        fit_linear_probe(module, pretrained.weights, windows, choose_device(device))
        return module
    fit_input_standardization(module, windows)
    if use_transfer:
        icvmd_sat.transfer_weights(module, pretrained.weights)
    config = icvmd_sat.build_training_config(windows, use_transfer)
    train_module(module, windows, config, rng, choose_device(device), lambda *_: None)
    return module


@torch.no_grad()
def compute_accuracy(module, inputs, labels, device):
    batches = torch.from_numpy(inputs).split(TEST_BATCH_SIZE)
    predictions = [module(batch.to(choose_device(device)))[1].argmax(1).cpu() for batch in batches]
    return float(np.mean(torch.cat(predictions).numpy() == labels))


def run_identification_trial(snr_db, seed, cases, device):
    """Return the auxiliary network's step count, and the accuracy of each case: a training fraction and a variant."""
    rng = np.random.default_rng([seed, snr_db])
    pretrained, step_count = pretrain_on_auxiliary_emitters(snr_db, rng, device)
    test_signals, test_labels = simulate_emitters(simulation.EMITTERS, TEST_SIGNALS_PER_EMITTER, snr_db, rng)
    training_sets = {
        fraction: simulate_emitters(simulation.EMITTERS, round(fraction * SIGNALS_PER_EMITTER), snr_db, rng)
        for fraction in PUBLISHED_ACCURACIES
    }

    @lru_cache(maxsize=1)
    def compute_test_inputs(input_type):
        return compute_inputs(test_signals, input_type, pretrained.icvmd)

    accuracies = []
    for fraction, name in cases:
        input_type, options = VARIANTS[name]
        signals, labels = training_sets[fraction]
        inputs = compute_inputs(signals, input_type, pretrained.icvmd)
        module = train_variant(inputs, labels, rng, device, pretrained, **options)
        accuracies.append(compute_accuracy(module, compute_test_inputs(input_type), test_labels, device))
    print(f"{snr_db} dB, seed {seed}: {step_count} steps, accuracies {np.round(accuracies, 4)}", file=sys.stderr)
    return step_count, accuracies


def run_identification_trials(snrs_db, seeds, cases, device, job_count):
    """Return the step counts, (SNR, seed), and the accuracies, (case, SNR, seed)."""
    trials = [(snr_db, seed, cases, device) for snr_db in snrs_db for seed in seeds]
    step_counts, accuracies = zip(*run_in_parallel(run_identification_trial, trials, job_count), strict=True)
    shape = (len(snrs_db), len(seeds))
    return np.reshape(step_counts, shape), np.transpose(accuracies).reshape(len(cases), *shape)


def estimate_accuracy_bound(snr_db, trial_count=200_000):
    """Return the optimal accuracy on a known carrier, where three harmonic amplitudes are a sufficient statistic."""
    rng = np.random.default_rng(0)
    carrier = np.sqrt(2) * np.cos(np.linspace(0, 2 * np.pi, 64, endpoint=False))
    orders = np.array([1, 3, 5])
    waveforms = np.array([carrier * (1 + b3 * carrier**2 + b5 * carrier**4) for b3, b5 in simulation.EMITTERS])
    delays = np.arange(len(simulation.MEMORY))
    delay_cycles = rng.uniform(*simulation.CARRIERS, (trial_count, 1, 1)) * orders[:, None] * delays
    filter_responses = np.exp(-2j * np.pi * delay_cycles) @ simulation.MEMORY
    means = np.abs(np.fft.rfft(waveforms)[:, orders] * filter_responses[:, None])
    means /= np.linalg.norm(means, axis=2, keepdims=True)
    labels = rng.integers(len(waveforms), size=trial_count)
    noise_std = 10 ** (-snr_db / 20) / np.sqrt(simulation.LENGTH)
    observations = means[np.arange(trial_count), labels] + noise_std * rng.standard_normal((trial_count, len(orders)))
    return np.mean(np.linalg.norm(means - observations[:, None], axis=2).argmin(1) == labels)


def run_mismatch_trial(training_snr_db, use_signal_component, seed, device):
    """Return the accuracy of modulation recognition at each of MISMATCH_SNRS_DB (Fig. 7)."""
    rng = np.random.default_rng([seed, training_snr_db, MISMATCH_RANDOM_STREAM_ID])

    def simulate_modulations(signal_count, snr_db):
        signals, _ = simulate_emitters(simulation.EMITTERS, signal_count, snr_db, rng)
        if use_signal_component:
            signals = decompose_signal(signals, estimate_config(signals)).signal
        zeros = np.zeros_like(signals)
        components = np.stack((signals / signals.std(1, keepdims=True), zeros, zeros), 1)
        inputs = compute_input_channels(components)[..., :SIGNAL_CHANNEL_COUNT].copy()
        return inputs, np.arange(len(signals)) % len(simulation.MODULATIONS)

    inputs, labels = simulate_modulations(MISMATCH_TRAINING_SIGNALS_PER_EMITTER, training_snr_db)
    module = train_variant(inputs, labels, rng, device, use_attention=False)
    return [
        compute_accuracy(module, *simulate_modulations(MISMATCH_TEST_SIGNALS_PER_EMITTER, snr_db), device)
        for snr_db in MISMATCH_SNRS_DB
    ]


def print_transfer_table(seeds, device, job_count):
    cases = [(fraction, COMPLETE_VARIANT) for fraction in PUBLISHED_ACCURACIES]
    step_counts, accuracies = run_identification_trials(SNRS_DB, seeds, cases, device, job_count)
    test_signal_count = len(seeds) * len(simulation.EMITTERS) * TEST_SIGNALS_PER_EMITTER
    rows = [["bound", *(f"{100 * estimate_accuracy_bound(snr_db):.1f}" for snr_db in SNRS_DB)]]
    for (fraction, published), case_accuracies in zip(PUBLISHED_ACCURACIES.items(), accuracies, strict=True):
        means = case_accuracies.mean(1)
        standard_errors = np.sqrt(means * (1 - means) / test_signal_count)
        rows.append([f"ours, {fraction:.0%}", *map(format_mean_and_std, case_accuracies)])
        rows.append(["sampling error", *(f"{100 * error:.1f}" for error in standard_errors)])
        rows.append([f"paper, {fraction:.0%}", *published])
    rows.append(["auxiliary steps", *(", ".join(map(str, counts)) for counts in step_counts)])
    print_table("Table II", ["SNR, dB", *SNRS_DB], rows)


def print_ablation_table(seeds, device, job_count):
    cases = [(ABLATION_FRACTION, name) for name in VARIANTS]
    _, accuracies = run_identification_trials(ABLATION_SNRS_DB, seeds, cases, device, job_count)
    rows = [[name, *map(format_mean_and_std, values)] for name, values in zip(VARIANTS, accuracies, strict=True)]
    print_table(f"Ablation at {ABLATION_FRACTION:.0%}", ["", *(f"{snr_db} dB" for snr_db in ABLATION_SNRS_DB)], rows)


def print_mismatch_table(seeds, device, job_count):
    cases = [(snr_db, use_signal_component) for use_signal_component in (False, True) for snr_db in MISMATCH_SNRS_DB]
    trials = [(*case, seed, device) for case in cases for seed in seeds]
    accuracies = np.reshape(run_in_parallel(run_mismatch_trial, trials, job_count), (len(cases), len(seeds), -1))
    rows = []
    for (snr_db, use_signal_component), case_accuracies in zip(cases, accuracies, strict=True):
        input_name = "signal part" if use_signal_component else "as received"
        rows.append([input_name, f"{snr_db} dB", *map(format_mean_and_std, case_accuracies.T)])
    print_table("Fig. 7", ["input", "trained at", *(f"tested at {snr_db} dB" for snr_db in MISMATCH_SNRS_DB)], rows)


EXPERIMENTS = {"transfer": print_transfer_table, "ablation": print_ablation_table, "mismatch": print_mismatch_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=EXPERIMENTS, help="Table II, the ablation or Fig. 7")
    parser.add_argument("--draws", type=int, default=3, help="the number of seeds")
    parser.add_argument("--seed", type=int, default=204, help="the first seed; those below 204 are development seeds")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.draws)
    for name in [args.only] if args.only else EXPERIMENTS:
        EXPERIMENTS[name](seeds, args.device, args.jobs)


if __name__ == "__main__":
    main()
