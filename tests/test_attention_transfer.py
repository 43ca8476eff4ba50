"""The pretraining of ICVMD-SAT on auxiliary emitters, and its transfer to new emitters."""

import numpy as np
import pytest
import torch
from torch import nn

from fsei_core import save_model
from fsei_core.decomposition.config import IcvmdConfig
from fsei_core.dsp.windows import extract_windows
from fsei_core.encoders.tcn_sam.encoder import ISOLATED_HARMONICS_KEY, TcnSamEncoder
from fsei_core.encoders.tcn_sam.input import compute_input_channels
from fsei_core.encoders.tcn_sam.model import TcnSam
from fsei_core.model.analyzer import compute_components
from fsei_training import train
from fsei_training.encoders.auxiliary import AUXILIARY_EMITTER_COUNT, split_auxiliary_examples
from fsei_training.encoders.harmonic_levels import HARMONIC_CHANNELS, LevelRegressionTask
from fsei_training.encoders.linear_probe import can_fit_linear_probe, fit_linear_probe
from fsei_training.encoders.loop import get_weights
from fsei_training.encoders.soap import Soap
from fsei_training.encoders.warm_restarts import ClassificationTask, train_with_restarts
from fsei_training.encoders.windowing import TrainingExample, TrainingWindows
from fsei_training.simulation import hammerstein
from fsei_training.simulation.writer import write_recordings

CPU = torch.device("cpu")
CHANNEL_COUNT = 12


class MeanClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(CHANNEL_COUNT, 2)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, windows):
        return windows.mean(1), self.linear(windows.mean(1))


class LevelReader(nn.Module):
    """Returns the mean levels of the harmonics, times `gains`, plus `bias`."""

    def __init__(self, gains, bias):
        super().__init__()
        self.gains = torch.tensor(gains)
        self.bias = bias

    def forward(self, windows):
        return windows.mean(1), windows.mean(1)[:, HARMONIC_CHANNELS] * self.gains + self.bias


def build_windows(class_means, windows_per_class, noise_std, rng):
    labels = np.repeat(np.arange(len(class_means)), windows_per_class)
    inputs = class_means[labels, None] + noise_std * rng.standard_normal((len(labels), 8, CHANNEL_COUNT))
    return TrainingWindows(inputs.astype(np.float32), np.eye(len(class_means), dtype=np.float32)[labels])


def run_restarts(cycle_step_counts, swap_validation_labels):
    rng = np.random.default_rng(0)
    class_means = np.eye(2, CHANNEL_COUNT)
    windows = build_windows(class_means, 20, 0.1, rng)
    validation_windows = build_windows(class_means[::-1] if swap_validation_labels else class_means, 20, 0.1, rng)
    module = MeanClassifier()
    progress = []
    task = ClassificationTask(windows, validation_windows)
    step_count = train_with_restarts(module, task, cycle_step_counts, rng, CPU, lambda *step: progress.append(step))
    return step_count, task.compute_validation_loss(module, CPU), progress


def test_soap_solves_ill_conditioned_least_squares():
    generator = torch.Generator().manual_seed(0)
    common, weak = torch.randn(2, 256, generator=generator)
    inputs = torch.stack((common + 0.01 * weak, common - 0.01 * weak), 1)
    weight = nn.Parameter(torch.zeros(1, 2))
    optimizer = Soap([weight], weight_decay=0)
    for learning_rate in np.linspace(0.05, 0, 500):
        indices = torch.randint(len(inputs), (32,), generator=generator)
        weight.grad = None
        (inputs[indices] @ (weight - torch.tensor([2.0, 0.0])).T).square().mean().backward()
        optimizer.update_parameters(learning_rate)
    np.testing.assert_allclose(weight.detach(), [[2, 0]], atol=0.1)


def test_restarts_continue_while_validation_loss_falls():
    step_count, _, progress = run_restarts([4, 8, 16], swap_validation_labels=False)
    assert step_count == 28
    assert progress == [(step_number, 28) for step_number in range(1, 29)]


def test_cycle_that_raises_validation_loss_is_undone_and_ends_training():
    _, first_cycle_loss, _ = run_restarts([4], swap_validation_labels=True)
    step_count, loss, progress = run_restarts([4, 8, 16], swap_validation_labels=True)
    assert step_count == 4
    assert loss == first_cycle_loss
    assert progress[-2:] == [(12, 28), (28, 28)]


@pytest.mark.parametrize(("source_count", "validation_count"), [(1, 0), (2, 1), (7, 2), (25, 5)])
def test_auxiliary_split_holds_out_whole_source_bursts(source_count, validation_count):
    examples = [
        TrainingExample(np.full((1, 1), source_index), np.zeros((1, 2)), target)
        for target in np.eye(AUXILIARY_EMITTER_COUNT)
        for source_index in range(source_count)
    ]
    training, validation = split_auxiliary_examples(examples)
    assert len(validation) == validation_count * AUXILIARY_EMITTER_COUNT
    assert len(training) + len(validation) == len(examples)
    training_sources = {example.components.item() for example in training}
    assert training_sources.isdisjoint(example.components.item() for example in validation)


@pytest.mark.parametrize("isolate_harmonics", [False, True])
def test_harmonic_channels_hold_third_and_fifth_harmonic(isolate_harmonics):
    phase = 2 * np.pi * 0.06 * np.arange(2000)
    iq = np.exp(1j * phase) + 0.2 * np.exp(3j * phase) + 0.05 * np.exp(5j * phase)
    components = compute_components(iq.astype(np.complex64), IcvmdConfig())
    inputs = compute_input_channels(extract_windows(components, np.zeros(1, int), len(iq)), isolate_harmonics)
    np.testing.assert_allclose(inputs[0].mean(0)[HARMONIC_CHANNELS], [0.2, 0.05], rtol=0.05)


def test_isolated_harmonics_have_no_ripple_from_stronger_terms():
    phase = 2 * np.pi * 0.04 * np.arange(2000)
    windows = np.array([[np.exp(1j * phase), 0.2 * np.exp(3j * phase), np.zeros_like(phase)]], np.complex64)
    isolated_inputs = TcnSamEncoder({ISOLATED_HARMONICS_KEY: 1}).transform_windows(windows)
    default_inputs = TcnSamEncoder({}).transform_windows(windows)
    assert isolated_inputs[0].std(0)[HARMONIC_CHANNELS].max() < 1e-4
    assert default_inputs[0].std(0)[HARMONIC_CHANNELS].min() > 0.05


def test_level_targets_are_proportional_to_offset_harmonics():
    rng = np.random.default_rng(0)
    windows = build_windows(rng.standard_normal((3, CHANNEL_COUNT)), 50, 0, rng)
    inputs, levels = LevelRegressionTask(windows, windows, rng).add_random_offsets(windows.inputs, windows.targets, rng)
    assert np.flatnonzero((inputs != windows.inputs).any((0, 1))).tolist() == HARMONIC_CHANNELS
    for channel, harmonic_levels in zip(HARMONIC_CHANNELS, levels.T, strict=True):
        assert np.corrcoef(inputs[:, :, channel].mean(1), harmonic_levels)[0, 1] == pytest.approx(1)


def test_level_validation_loss_ignores_affine_map_and_requires_both_harmonics():
    rng = np.random.default_rng(0)
    windows = build_windows(rng.standard_normal((3, CHANNEL_COUNT)), 50, 0, rng)
    task = LevelRegressionTask(windows, windows, rng)
    assert task.compute_validation_loss(LevelReader([0.5, -3.0], bias=2), CPU) < 1e-8
    assert task.compute_validation_loss(LevelReader([1.0, 0.0], bias=0), CPU) > 0.2
    assert task.compute_validation_loss(LevelReader([1.0, 1.0], bias=np.nan), CPU) == np.inf


@pytest.mark.parametrize(("shot_count", "outlier_offset"), [(1, 0), (10, 0), (10, 1000)])
def test_linear_probe_classifies_new_classes(shot_count, outlier_offset):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    pretrained_weights = get_weights(TcnSam(5, CHANNEL_COUNT, 16))
    class_means = rng.standard_normal((3, CHANNEL_COUNT))
    module = TcnSam(3, CHANNEL_COUNT, 16)
    windows = build_windows(class_means, shot_count, 0.02, rng)
    windows.inputs[::5] += outlier_offset * rng.standard_normal(windows.inputs[::5].shape)
    fit_linear_probe(module, pretrained_weights, windows, CPU)
    queries = build_windows(class_means, 20, 0.02, rng)
    np.testing.assert_array_equal(module(torch.from_numpy(queries.inputs))[1].argmax(1), queries.targets.argmax(1))


def test_linear_probe_requires_same_inputs_and_soft_voting():
    pretrained_weights = get_weights(TcnSam(5, CHANNEL_COUNT, 16))
    assert can_fit_linear_probe(TcnSam(3, CHANNEL_COUNT, 16), pretrained_weights)
    assert not can_fit_linear_probe(TcnSam(3, CHANNEL_COUNT + 2, 16), pretrained_weights)
    assert not can_fit_linear_probe(TcnSam(3, CHANNEL_COUNT, 16, hard_voting=True), pretrained_weights)


def test_transfer_between_real_valued_sets_freezes_backbone(tmp_path):
    write_recordings(hammerstein.simulate_hammerstein(bursts=5, snr_db=20), tmp_path)
    source = train(tmp_path / "20dB/auxiliary", "icvmd-sat", steps=10, validate=False)
    save_model(source, tmp_path / "source.fsei")
    target = train(tmp_path / "20dB/enrol", "icvmd-sat", attention_from=str(tmp_path / "source.fsei"), validate=False)
    for model in (source, target):
        assert model.signal_classes[0].encoder.encoder.isolates_harmonics
    source_weights = source.signal_classes[0].encoder.weights
    target_weights = target.signal_classes[0].encoder.weights
    for name in ("backbone.0.stem.weight", "attention.0.stem.weight", "input_offset"):
        np.testing.assert_array_equal(target_weights[name], source_weights[name])
