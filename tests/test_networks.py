"""The encoders, their augmentations and their losses, each against its equation."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import hilbert
from torch.nn import functional

from fsei_core import Burst, FseiError, load_model
from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.dsp.augmentation import apply_cutmix, make_rotations
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.encoders import registry
from fsei_core.encoders.base import Encoder
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.cvcnn.model import ComplexConvStage, Cvcnn, choose_stage_count
from fsei_core.encoders.device import get_fast_dtype
from fsei_core.encoders.module import EncoderModule, view_as_image
from fsei_core.encoders.periodic_input import compute_periodic_channels, find_preamble_start
from fsei_core.encoders.runner import EncoderRunner
from fsei_core.encoders.tcn_sam.model import Tcn, TcnSam
from fsei_core.features.base import PreprocessedBurst
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_training import train
from fsei_training.encoders.channel_augmentation import ChannelAugmentation, choose_augmentation
from fsei_training.encoders.loop import build_seeded_module
from fsei_training.encoders.losses import compute_joint_loss, compute_triplet_loss
from fsei_training.encoders.preamble import find_periodic_preamble
from fsei_training.encoders.whitening import compute_whitening
from fsei_training.simulation.radios import Radio, draw_channel, simulate_burst
from fsei_training.simulation.waveforms.registry import WAVEFORMS
from signals import make_noise, make_tone

requires_bfloat16 = pytest.mark.skipif(
    get_fast_dtype(torch.device("cpu")) != torch.bfloat16, reason="the CPU has no native bfloat16"
)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_rotations_match_the_rotation_matrix_at_multiples_of_90_degrees():
    iq = make_noise(50)
    for angle, rotated in zip(np.radians([0, 90, 180, 270]), make_rotations(iq), strict=True):
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        np.testing.assert_allclose([rotated.real, rotated.imag], matrix @ [iq.real, iq.imag], atol=1e-8)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 2**32))
def test_cutmix_replaces_one_interval_and_returns_the_retained_fraction(length, partner_length, seed):
    iq = np.full(length, 1 + 1j)
    mixed, weight = apply_cutmix(iq, np.zeros(partner_length, complex), np.random.default_rng(seed))
    assert mixed.mean() == pytest.approx(weight * (1 + 1j))
    assert np.count_nonzero(np.diff(mixed, prepend=1 + 1j, append=1 + 1j)) in (0, 2)
    assert np.all(iq == 1 + 1j)


def test_triplet_loss_uses_the_hardest_pairs():
    embeddings = torch.tensor([[0.0], [1], [4], [20]])
    labels = torch.tensor([0, 0, 1, 1])
    anchor_losses = [1 - 4 + 5, 1 - 3 + 5, 16 - 3 + 5, 16 - 19 + 5]
    assert compute_triplet_loss(embeddings, labels).item() == pytest.approx(np.mean(anchor_losses))


def test_single_class_batch_has_zero_triplet_loss_and_gradient():
    embeddings = torch.ones(4, 3, requires_grad=True)
    loss = compute_triplet_loss(embeddings, torch.zeros(4))
    loss.backward()
    assert loss == 0
    assert not embeddings.grad.any()


def test_joint_loss_interpolates_between_both_label_sets():
    embeddings = torch.randn(8, 5)
    logits = torch.randn(8, 3)
    label_sets = torch.randint(3, (2, 8))
    losses = [
        functional.cross_entropy(logits, labels) + 0.01 * compute_triplet_loss(embeddings, labels)
        for labels in label_sets
    ]
    actual = compute_joint_loss(embeddings, logits, *torch.eye(3)[label_sets], mix_weight=0.3, triplet_weight=0.01)
    assert actual.item() == pytest.approx(0.3 * losses[0] + 0.7 * losses[1])


@torch.no_grad()
def test_fused_convolution_equals_complex_convolution():
    stage = ComplexConvStage(1, 4)
    iq = make_noise(30, 1)
    weight, bias = stage.fuse_convolutions()
    image = view_as_image(torch.view_as_real(torch.from_numpy(iq))[None])
    real, imag = functional.conv2d(image, weight)[0, :, 0].chunk(2)
    kernels = torch.complex(stage.real.weight, stage.imag.weight)[:, 0].numpy()
    expected = [np.convolve(iq, kernel[::-1], "valid") for kernel in kernels]
    np.testing.assert_allclose(torch.complex(real, imag), expected, atol=1e-5)
    assert bias.shape == (8,)


def test_paper_cvcnn_has_the_published_size():
    assert choose_stage_count(6000) == 9
    assert Cvcnn(10, window_length=6000, channel_count=64, stage_count=9, hidden_size=1024).embedding_size == 1152


@torch.no_grad()
@pytest.mark.parametrize("hidden_size", [0, 16])
def test_batch_norm_folding_preserves_outputs_with_negative_gains(hidden_size):
    module = Cvcnn(3, window_length=203, channel_count=6, stage_count=3, hidden_size=hidden_size).eval()
    windows = torch.randn(5, 203, 2)
    module.input_offset.fill_(-2)
    module.input_scale.fill_(4)
    for stage in module.stages:
        stage.norm.weight.normal_()
        stage.norm.bias.normal_()
        stage.norm.running_mean.normal_()
        stage.norm.running_var.uniform_(0.2, 3)
    folded_module = module.build_inference_module(torch.float32)
    torch.testing.assert_close(folded_module(windows), module(windows), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_tcn_is_causal():
    tcn = Tcn(4)
    x = torch.randn(1, 4, 1, 40)
    perturbed = x.clone()
    perturbed[..., 20] += 1
    is_changed = (tcn(perturbed) - tcn(x)).abs().amax((0, 1, 2)) > 1e-7
    assert is_changed.nonzero()[0] == 20
    assert is_changed[30]


@torch.no_grad()
@pytest.mark.parametrize("hard_voting", [False, True])
@pytest.mark.parametrize("length", [1, 37, 256])
def test_tcn_sam_accepts_any_length_and_attention_reads_only_signal_channels(length, hard_voting):
    module = TcnSam(3, in_channels=12, embedding_size=16, hard_voting=hard_voting).eval()
    windows = torch.randn(2, length, 12)
    embeddings, logits = module(windows)
    assert embeddings.shape == (2, 16)
    assert logits.shape == (2, 3)
    torch.testing.assert_close(module.build_inference_module(torch.float32)(windows), (embeddings, logits))
    same_signal_windows = torch.cat((windows[..., :6], torch.randn(2, length, 6)), 2)
    _, weights = module.encode_segments(windows)
    torch.testing.assert_close(module.encode_segments(same_signal_windows)[1], weights)
    torch.testing.assert_close(weights.sum(1), torch.ones(2))


def test_attention_is_transferred_unchanged(get_model_path):
    source_path = get_model_path("icvmd-sat")
    target_path = get_model_path(
        "icvmd-sat", attention_from=str(source_path), special_bands=((2e4, 6e4),), steps=5, validate=False
    )
    source = load_model(source_path).signal_classes[0].encoder
    target = load_model(target_path).signal_classes[0].encoder
    attention_keys = [key for key in source.weights if key.startswith("attention")]
    assert attention_keys
    for key in attention_keys:
        np.testing.assert_array_equal(target.weights[key], source.weights[key])
    assert target.icvmd.special_bands == ((0.02, 0.06),)


def get_best_matches(model, examples):
    return [result.best_match for result in model.identify([example.burst for example in examples])]


@pytest.mark.parametrize("method", ["fusion", "icvmd-sat"])
def test_batching_preserves_best_matches(get_model_path, query_examples, method):
    model = load_model(get_model_path(method), "cpu", precision="float32")
    expected = [get_best_matches(model, [example])[0] for example in query_examples]
    assert get_best_matches(model, query_examples) == expected


@requires_bfloat16
@pytest.mark.parametrize("method", ["fusion", "icvmd-sat"])
def test_bfloat16_preserves_best_matches(get_model_path, query_examples, method):
    float32_model = load_model(get_model_path(method), "cpu", precision="float32")
    bfloat16_model = load_model(get_model_path(method), "cpu", precision="auto")
    assert get_best_matches(bfloat16_model, query_examples) == get_best_matches(float32_model, query_examples)


def test_concurrent_initialization_is_reproducible_for_each_seed():
    hyperparameters = {"classes": 3, "length": 2000, "channels": 64, "stages": 7, "hidden": 256}
    config = EncoderCheckpoint("cvcnn", hyperparameters, window_length=2000)

    def compute_checksum(seed):
        module = build_seeded_module(config, np.random.default_rng(seed))
        return sum(parameter.sum().item() for parameter in module.parameters())

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(compute_checksum, range(16))) == list(map(compute_checksum, range(16)))


@pytest.mark.parametrize("length", [4, 5, 36, 37])
def test_float32_training_kernels_match_pytorch_in_float64(length):
    stage = ComplexConvStage(3, 5)
    windows = torch.randn(4, length, 6)
    output_gradient = torch.randn(4, 10, 1, length // 2 - 1)
    torch.nn.init.normal_(stage.norm.weight)

    def run_forward_and_backward(dtype):
        module = copy.deepcopy(stage).to(dtype)
        inputs = windows.clone().to(dtype).requires_grad_()
        output = module(view_as_image(inputs))
        (output * output_gradient).sum().backward()
        parameter_gradients = [parameter.grad for parameter in module.parameters()]
        return [output, inputs.grad, module.norm.running_mean, module.norm.running_var, *parameter_gradients]

    expected_tensors = run_forward_and_backward(torch.float64)
    for actual, expected in zip(run_forward_and_backward(torch.float32), expected_tensors, strict=True):
        torch.testing.assert_close(actual.double(), expected, atol=1e-3, rtol=1e-3)


def test_whitening_makes_the_within_class_covariance_isotropic():
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    residuals = rng.standard_normal((3000, 2)) @ np.array([[2.0, 1.0], [0.0, 1.5]])
    embeddings = residuals + np.array([[9, 0], [3, 4], [5, -6]])[labels]
    mean, matrix = compute_whitening(embeddings, labels)
    np.testing.assert_allclose(mean, embeddings.mean(0))
    np.testing.assert_allclose(np.cov((residuals @ matrix).T), np.eye(2) / 2, atol=0.06)  # The ridge biases it low.


class MeanModule(EncoderModule):
    embedding_size = 1

    def forward(self, windows):
        embeddings = windows.mean(1)
        return embeddings, torch.cat((embeddings, -embeddings), 1)


class AmplitudeEncoder(Encoder):
    def transform_windows(self, windows):
        return np.abs(windows).transpose(0, 2, 1)

    def build_module(self):
        return MeanModule()


def test_registered_encoder_runs_with_its_own_input_transform(monkeypatch):
    monkeypatch.setattr(registry, "ENCODER_CLASSES", dict(registry.ENCODER_CLASSES))
    registry.register_encoder("amplitude", AmplitudeEncoder)
    checkpoint = EncoderCheckpoint("amplitude", {"classes": 2}, window_length=16, use_leading_samples=True)
    inputs = checkpoint.make_inputs(np.full((1, 16), 3 + 4j, np.complex64), np.array([[0.0, 16]]))
    embeddings, log_probabilities = EncoderRunner(checkpoint, "cpu").encode_batch([inputs])
    np.testing.assert_allclose(embeddings, [[5]])
    np.testing.assert_allclose(log_probabilities, [[0, -10]], atol=1e-3)


def test_registering_a_duplicate_name_raises():
    with pytest.raises(FseiError, match="'cvcnn' is already registered"):
        registry.register_encoder("cvcnn", AmplitudeEncoder)


@pytest.mark.parametrize(("architecture", "message"), [("lstm", "one of cvcnn"), ("tcn-sam", "requires an ICVMD")])
def test_invalid_checkpoint_raises(architecture, message):
    with pytest.raises(FseiError, match=message):
        EncoderCheckpoint(architecture, {"classes": 2}, window_length=64)


def test_pytorch_and_training_kernels_are_imported_on_demand(get_model_path):
    script = """
import sys
import fsei_core.encoders.checkpoint
assert "torch" not in sys.modules
fsei_core.load_model(sys.argv[1], "cpu")
assert "fsei_core.encoders.cvcnn.model" in sys.modules
assert "fsei_core.encoders.cvcnn.training_kernels" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, get_model_path("fusion")], check=True)


def make_bursts(signals, sample_rate):
    signals = [iq.astype(np.complex64) for iq in signals]
    return [PreprocessedBurst(iq, find_active_intervals(iq), sample_rate) for iq in signals]


def make_preamble(period, seed=0, leakage=0.0, frequency=0.0):
    """Return 12 periods of a unit-power multitone with random line gains, as after a random channel."""
    lines = make_noise(period, 1, seed)
    lines[0] = 0
    iq = np.tile(np.fft.ifft(lines), 12)
    return (iq / iq.std() + leakage) * make_tone(len(iq), frequency)


@pytest.mark.parametrize("period", [16, 20, 50])
@pytest.mark.parametrize("margin_length", [0, 100])
def test_preamble_period_is_found_with_and_without_a_noise_margin(period, margin_length):
    signals = []
    for seed in range(8):
        iq = np.concatenate((np.zeros(margin_length), make_preamble(period, seed, frequency=0.002)))
        signals.append(iq + make_noise(len(iq), 0.1, seed + 100))
    assert find_periodic_preamble(make_bursts(signals, 20e6), 20e6).period == period


@pytest.mark.parametrize(
    ("iq", "sample_rate"),
    [(make_preamble(16), 250e3), (make_noise(2000, 1), 20e6), (make_tone(2000, 0.1), 200e6), (np.ones(20), 200e6)],
    ids=["narrowband", "aperiodic", "tone", "short"],
)
def test_other_signals_have_no_periodic_preamble(iq, sample_rate):
    assert find_periodic_preamble(make_bursts([iq], sample_rate), sample_rate) is None


def test_preamble_starts_at_the_turn_on_only_after_a_noise_margin():
    iq = make_preamble(16)
    intervals = np.array([[40.0, len(iq)]])
    assert find_preamble_start(iq, intervals) == 0
    iq[:40] *= 0.1
    assert find_preamble_start(iq, intervals) == 40


def test_periodic_input_depends_on_carrier_and_leakage_but_not_on_phase_or_channel():
    def compute_channels(iq):
        return compute_periodic_channels(iq[None].astype(np.complex64), 16)

    iq = make_preamble(16, leakage=0.03, frequency=0.002)
    expected = compute_channels(iq)
    np.testing.assert_allclose(compute_channels(iq * np.exp(1j)), expected, atol=1e-3)
    np.testing.assert_allclose(compute_channels(make_preamble(16, 1, 0.03, 0.002)), expected, atol=1e-3)
    assert np.abs(compute_channels(make_preamble(16, 0, 0.03, 0.003)) - expected).max() > 0.2
    assert np.abs(compute_channels(make_preamble(16, 0, 0.01, 0.002)) - expected).max() > 0.2


def test_period_that_does_not_fit_the_window_raises():
    with pytest.raises(FseiError, match="period"):
        EncoderCheckpoint("cvcnn", {"classes": 2, "stages": 2, "period": 20}, window_length=64)


@pytest.mark.parametrize(("sample_rate", "min_tilt_db", "max_tilt_db"), [(250e3, 0, 0.5), (20e6, 3, 10)])
def test_multipath_augmentation_scales_with_the_bandwidth(sample_rate, min_tilt_db, max_tilt_db):
    iq = (make_tone(256, -0.25) + make_tone(256, 0.25)) / np.sqrt(2)
    windows = np.tile(iq.astype(np.complex64), (200, 1, 1))
    augmented = ChannelAugmentation(sample_rate, 433e6).augment_windows(windows, np.random.default_rng(0))[:, 0]
    np.testing.assert_allclose(np.mean(np.abs(augmented) ** 2, 1), 1, rtol=1e-4)
    power = np.abs(np.fft.fft(augmented)) ** 2
    tone_ratios_db = 10 * np.log10(power[:, :128].sum(1) / power[:, 128:].sum(1))
    assert min_tilt_db < np.median(np.abs(tone_ratios_db)) < max_tilt_db


def test_real_valued_signals_are_not_augmented():
    iq = make_tone(2048, 0.05) + make_noise(2048, 0.1)
    analyzer = BurstAnalyzer(FrontEnd(1e6))
    assert choose_augmentation(make_bursts([iq], 1e6), analyzer) is not None
    assert choose_augmentation(make_bursts([hilbert(iq.real)], 1e6), analyzer) is None


@pytest.mark.parametrize("method", ["hda-dml", "icvmd-sat"])
def test_encoder_enrolled_on_one_channel_identifies_wifi_on_others(method, tmp_path):
    rng = np.random.default_rng(0)
    tuning = {"sample_rate": WAVEFORMS["wifi"].sample_rate, "center_frequency": WAVEFORMS["wifi"].center_frequency}
    radios = {
        "low": Radio(oscillator_ppm=-8, leakage=0.01),
        "high": Radio(oscillator_ppm=8, leakage=0.01),
        "leaky": Radio(oscillator_ppm=8, leakage=0.056),
    }

    def simulate_rows(row_count):
        """Return `row_count` rows of each radio, all through one new channel of that radio."""
        rows = []
        for radio in radios.values():
            channel = draw_channel(-6, rng)
            for _ in range(row_count):
                rows.append(simulate_burst("wifi", radio, rng, snr_db=30, impulse_response=channel)[:320])
        return np.array(rows, np.complex64)

    np.savez(tmp_path / "enroll.npz", iq=simulate_rows(5), label=np.repeat(list(radios), 5), **tuning)
    model = train(tmp_path / "enroll.npz", method, steps=150, device="cpu", validate=False)
    bursts = [Burst(iq, tuning) for iq in np.concatenate([simulate_rows(1) for _ in range(20)])]
    best_matches = np.array([result.best_match for result in model.identify(bursts)])
    assert np.mean(best_matches == np.tile(list(radios), 20)) > 0.85
