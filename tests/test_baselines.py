import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.encoders.cvcnn.model import Cvcnn
from fsei_core.encoders.tcn_sam.input import SIGNAL_CHANNEL_COUNT
from fsei_core.encoders.tcn_sam.model import TcnSam
from fsei_core.errors import FseiError
from fsei_training.baselines import crcn_at, interml, maml, vat
from fsei_training.baselines.adversarial import PERTURBATION_RMS
from fsei_training.data.dataset import Dataset
from fsei_training.data.examples import Example
from fsei_training.encoders.loop import ForwardPass, TrainingConfig, get_weights, train_module
from fsei_training.encoders.windowing import TrainingWindows
from fsei_training.evaluation.trial import Trial
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation.radios import generate_noise

CPU = torch.device("cpu")
CLASS_COUNT = 4
WINDOW_LENGTH = 32
MODULATION_PERIODS = {"a": 12, "b": 24, "c": 48}


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def ignore_step(completed_count, total_count):
    pass


def make_windows(channel_count, seed=0, class_count=CLASS_COUNT, noise_std=1.0):
    """Return noise plus a constant in each channel. `seed` selects the constants of each class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(32 * class_count) % class_count
    class_means = rng.normal(size=(class_count, 1, channel_count))
    inputs = class_means[labels] + noise_std * rng.normal(size=(len(labels), WINDOW_LENGTH, channel_count))
    return TrainingWindows(inputs.astype(np.float32), np.eye(class_count, dtype=np.float32)[labels])


def build_cvcnn():
    return Cvcnn(CLASS_COUNT, WINDOW_LENGTH, channel_count=8, stage_count=2, hidden_size=0)


def build_tcn_sam(class_count=CLASS_COUNT):
    return TcnSam(class_count, SIGNAL_CHANNEL_COUNT, embedding_size=8, use_tcn=False)


def train_copy(module, windows, regularizer=None, step_count=60, optimize=train_module):
    module = copy.deepcopy(module)
    config = TrainingConfig(step_count, 32, 0.02, use_cutmix=False, regularizer=regularizer)
    optimize(module, windows, config, np.random.default_rng(0), CPU, ignore_step)
    return module


def run_forward_pass(module, windows):
    inputs = torch.from_numpy(windows.inputs)
    return ForwardPass(inputs, torch.from_numpy(windows.targets), *module(inputs))


def compute_relative_rms(perturbation, inputs):
    return (perturbation / inputs.std((0, 1))).square().mean((1, 2)).sqrt().numpy()


def test_adversarial_inputs_increase_the_loss_more_than_random_ones():
    windows = make_windows(2)
    module = train_copy(build_cvcnn(), windows)
    batch = run_forward_pass(module, windows)
    perturbation = crcn_at.compute_adversarial_inputs(module, batch.inputs, batch.targets) - batch.inputs

    def compute_loss_increase(offset):
        perturbed_loss = functional.cross_entropy(module(batch.inputs + offset)[1], batch.targets)
        return (perturbed_loss - functional.cross_entropy(batch.logits, batch.targets)).item()

    assert compute_relative_rms(perturbation, batch.inputs) == pytest.approx(PERTURBATION_RMS, rel=0.1)
    random_signs = torch.randn_like(perturbation).sign()
    assert compute_loss_increase(perturbation) > 5 * abs(compute_loss_increase(perturbation * random_signs))


def test_crcn_decoder_learns_to_reconstruct_the_class():
    windows = make_windows(2)
    module = build_cvcnn()
    regularizer = crcn_at.CrcnAtLoss(module, windows)
    initial_loss = regularizer.compute_reconstruction_loss(run_forward_pass(module, windows))
    module = train_copy(module, windows, regularizer)
    # Half of an input's variance is noise, so this bound is out of reach for the reconstruction of single windows.
    assert regularizer.compute_reconstruction_loss(run_forward_pass(module, windows)) < 0.3 * initial_loss


def test_virtual_perturbation_changes_the_prediction_more_than_a_random_one():
    windows = make_windows(2)
    module = train_copy(build_cvcnn(), windows)
    batch = run_forward_pass(module, windows)
    perturbation = vat.find_virtual_perturbation(module, batch.inputs, batch.logits, torch.default_generator)

    def compute_divergence(offset):
        return vat.compute_divergence(batch.logits, module(batch.inputs + offset)[1]).item()

    assert compute_relative_rms(perturbation, batch.inputs) == pytest.approx(PERTURBATION_RMS, rel=1e-3)
    random_signs = torch.randn_like(perturbation).sign()
    assert compute_divergence(perturbation) > 5 * compute_divergence(perturbation * random_signs)


def test_vat_smooths_the_prediction_without_labels():
    windows = make_windows(2, noise_std=6.0)
    initial_module = build_cvcnn()

    def measure_divergence(module):
        batch = run_forward_pass(module, windows)._replace(targets=None)
        return vat.VatLoss()(module, batch, torch.default_generator).item()

    regularized_divergence = measure_divergence(train_copy(initial_module, windows, vat.VatLoss(), step_count=200))
    assert regularized_divergence < 0.8 * measure_divergence(train_copy(initial_module, windows, step_count=200))


@pytest.mark.parametrize("build_regularizer", [crcn_at.CrcnAtLoss, lambda module, windows: vat.VatLoss()])
def test_perturbed_inputs_leave_the_running_statistics_unchanged(build_regularizer):
    windows = make_windows(2)
    module = build_cvcnn()
    batch = run_forward_pass(module, windows)
    norm = module.stages[0].norm
    expected_mean = norm.running_mean.clone()
    build_regularizer(module, windows)(module, batch, torch.default_generator)
    assert torch.equal(norm.running_mean, expected_mean)
    module(batch.inputs)
    assert not torch.equal(norm.running_mean, expected_mean)


def test_interml_predicts_interpolated_labels_for_spliced_windows():
    windows = make_windows(SIGNAL_CHANNEL_COUNT)
    first = torch.from_numpy(windows.inputs[0::CLASS_COUNT])
    second = torch.from_numpy(windows.inputs[1::CLASS_COUNT])
    splice_index = WINDOW_LENGTH // 4
    spliced = torch.cat((first[:, :splice_index], second[:, splice_index:]), 1)
    initial_module = build_tcn_sam()

    def measure_error(optimize):
        module = train_copy(initial_module, windows, step_count=150, optimize=optimize)
        return (module(spliced)[1].softmax(1) - torch.tensor([0.25, 0.75, 0, 0])).abs().sum(1).mean().item()

    assert measure_error(interml.train_with_interpolation) < 0.7 * measure_error(train_module)


def split_task(windows, dtype=torch.float32):
    """Return the support and query batches."""
    inputs = torch.from_numpy(windows.inputs).to(dtype).chunk(2)
    targets = torch.from_numpy(windows.targets).to(dtype).chunk(2)
    return zip(inputs, targets, strict=True)


def test_maml_gradient_passes_through_the_inner_steps():
    class LinearClassifier(torch.nn.Linear):
        def forward(self, inputs):
            return None, super().forward(inputs.mean(1))

    module = LinearClassifier(2, CLASS_COUNT, dtype=torch.float64)
    support, query = split_task(make_windows(2), torch.float64)
    loss = maml.compute_query_loss(module, support, query)
    loss.backward()
    step = 1e-6
    with torch.no_grad():
        module.weight[0, 0] += step
    finite_difference = (maml.compute_query_loss(module, support, query) - loss).item() / step
    assert module.weight.grad[0, 0].item() == pytest.approx(finite_difference, rel=1e-3)


def test_meta_training_speeds_up_the_adaptation_to_new_classes():
    meta_windows = make_windows(SIGNAL_CHANNEL_COUNT, class_count=12, noise_std=3.0)
    new_windows = make_windows(SIGNAL_CHANNEL_COUNT, seed=1, noise_std=3.0)
    initial_module = build_tcn_sam(class_count=12)
    meta_module = train_copy(initial_module, meta_windows, step_count=100, optimize=maml.learn_initialization)

    def measure_adapted_loss(source_module):
        module = build_tcn_sam()
        config = TrainingConfig(maml.INNER_STEP_COUNT, 32, maml.INNER_LEARNING_RATE)
        weights = get_weights(source_module)
        maml.adapt_module(weights, module, new_windows, config, np.random.default_rng(0), CPU, ignore_step)
        batch = run_forward_pass(module.train(), new_windows)
        return functional.cross_entropy(batch.logits, batch.targets).item()

    assert measure_adapted_loss(meta_module) < 0.95 * measure_adapted_loss(initial_module)


def simulate_am_examples(burst_count, seed):
    """Return bursts of emitters that differ in the period of an amplitude modulation."""
    rng = np.random.default_rng(seed)
    sample_indices = np.arange(80)
    examples = []
    for label, period in MODULATION_PERIODS.items():
        for index in range(burst_count):
            envelope = 1 + 0.4 * np.cos(2 * np.pi * (sample_indices / period + rng.random()))
            iq = envelope * np.exp(2j * np.pi * rng.random()) + 0.02 * generate_noise(len(envelope), rng)
            burst = Burst(iq.astype(np.complex64), {keys.SAMPLE_RATE: 1e5})
            examples.append(Example(burst, label, f"{seed}/{label}/{index}"))
    return examples


@pytest.mark.parametrize(("name", "step_count"), [("crcn-at", 60), ("vat", 60), ("maml", 120), ("interml", 60)])
def test_baseline_learns_an_easy_set(name, step_count):
    recipe = Trial(name, shots=6, seed=0).build_recipe(Recipe(steps=step_count, device="cpu", validate=False))
    model = fit_model(Dataset(simulate_am_examples(6, seed=0)), recipe)
    # The classifier head decides, because whitening separates these emitters with an untrained network too.
    (signal_class,) = model.signal_classes
    encoder = replace(signal_class.encoder, class_labels=signal_class.gallery.emitter_ids)
    model = replace(model, signal_classes=(replace(signal_class, encoder=encoder),))
    test_examples = simulate_am_examples(10, seed=1)
    verdicts = model.identify([example.burst for example in test_examples])
    is_correct = [verdict.best_match == example.label for verdict, example in zip(verdicts, test_examples, strict=True)]
    assert np.mean(is_correct) >= 0.9


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("vat", Recipe("hda-dml", baseline="vat")),
        ("maml:paper", Recipe("icvmd-sat", "paper", baseline="maml", validate=False)),
        ("hda-dml:triplet:paper", Recipe("hda-dml", "paper", ablation="triplet", validate=False)),
    ],
)
def test_trial_method_selects_the_recipe(method, expected):
    assert Trial(method, shots=1, seed=0).build_recipe(Recipe()) == expected


def test_baseline_requires_its_own_method():
    with pytest.raises(FseiError, match="baseline of method 'hda-dml'"):
        Recipe("hda-dml", baseline="maml")
