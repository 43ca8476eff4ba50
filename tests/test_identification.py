import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample_poly

from fsei_core import Burst, FseiError, icvmd, load_model
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.dsp.windows import compute_window_starts, extract_windows
from fsei_core.encoders.tcn_sam.input import compute_input_channels
from fsei_core.features.generic import GenericExtractor
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.methods import METHODS
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings
from signals import make_noise, make_tone

CENTER_FREQUENCY = 433.92e6


@pytest.fixture(scope="module")
def fusion_model(get_model_path):
    return load_model(get_model_path("fusion"), "cpu")


def compute_accuracy(model, examples, transform=lambda iq: iq, key="emitter_id", **tuning):
    verdicts = model.identify([transform(example.burst.iq) for example in examples], **tuning)
    return np.mean([getattr(v, key) == example.label for v, example in zip(verdicts, examples, strict=True)])


@pytest.mark.parametrize("method", [method for method in METHODS if method != "icvmd-sat"])
def test_a_method_names_its_emitters(get_model_path, query_examples, method):
    model = load_model(get_model_path(method), false_reject=0, min_confidence=0)
    assert compute_accuracy(model, query_examples) > (0.95 if METHODS[method].uses_features else 0.7)


def test_icvmd_sat_names_its_emitters(tmp_path):
    """It has 32 bursts per emitter. With the shared dataset's 8, its accuracy ranges from 0.5 to 0.8 with the seed."""
    write_recordings(simulate_scenario("impostor", seed=1, emitters=3, runs=16), tmp_path)
    model = train(tmp_path / "enrol", "icvmd-sat", steps=100, device="cpu", validate=False)
    assert compute_accuracy(model, load_dataset(tmp_path / "test").examples, key="best_match") > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_no_method_names_noise(get_model_path, method):
    model = load_model(get_model_path(method), false_reject=0, min_confidence=0)
    noise_bursts = [np.zeros(500, complex), *(make_noise(size, seed=size) for size in range(300, 30_000, 1000))]
    outcomes = {(v.emitter_id, v.known, v.confidence, v.reason) for v in model.identify(noise_bursts)}
    assert outcomes == {("unknown", False, 0, "noise")}


@given(st.floats(-8, 8), st.floats(0, 7), st.integers(0, 3000), st.integers(0, 23))
def test_gain_phase_and_start_time_do_not_change_the_verdict(
    fusion_model, query_examples, gain_exponent, phase, lead_length, index
):
    iq = query_examples[index].burst.iq
    changed = np.append(make_noise(lead_length, iq[:32].std()), iq) * 10**gain_exponent * np.exp(1j * phase)
    before, after = fusion_model.identify([iq, changed])
    assert after.emitter_id == before.emitter_id
    assert after.best_match == query_examples[index].label


def test_another_rate_and_tuning_are_converted(fusion_model, query_examples):
    def retune(iq):
        upsampled = resample_poly(iq, 12, 5)
        return upsampled * make_tone(len(upsampled), -0.5 / 2.4)

    tuning = {"sample_rate": 2.4e6, "center_frequency": CENTER_FREQUENCY + 5e5}
    assert compute_accuracy(fusion_model, query_examples, retune, **tuning) > 0.9
    assert compute_accuracy(fusion_model, query_examples, lambda iq: resample_poly(iq, 1, 2), sample_rate=5e5) > 0.9


@pytest.mark.parametrize("tuning", [{"sample_rate": 5e4}, {"center_frequency": 868e6}])
def test_input_that_cannot_hold_the_emitters_is_rejected(fusion_model, query_examples, tuning):
    with pytest.raises(FseiError, match="retune, or raise the sample rate"):
        fusion_model.identify([query_examples[0].burst.iq], **tuning)


def test_ppm_corrects_the_receivers_oscillator(get_model_path, query_examples):
    burst = query_examples[0].burst
    detuned = burst.iq * make_tone(len(burst.iq), -30e-6 * CENTER_FREQUENCY / 1e6)
    (expected,) = load_model(get_model_path("physical")).identify([burst])
    (actual,) = load_model(get_model_path("physical"), ppm=30).identify([detuned])
    assert actual.carrier_frequency == pytest.approx(expected.carrier_frequency, abs=5)
    assert actual.emitter_id == query_examples[0].label


def test_a_stronger_signal_outside_the_band_changes_no_verdict(fusion_model, query_examples):
    def add_interference(iq):
        return iq + 10 * iq.std() * np.hanning(len(iq)) * make_tone(len(iq), 0.35)

    assert compute_accuracy(fusion_model, query_examples, add_interference) > 0.9


def test_the_carrier_offset_can_be_ignored(get_model_path, query_examples):
    model = load_model(get_model_path("physical", ignore_carrier=True))
    assert compute_accuracy(model, query_examples, lambda iq: iq * make_tone(len(iq), 0.15)) > 0.9


def test_a_span_excludes_the_rest_of_the_burst(get_model_path, query_examples):
    model = load_model(get_model_path("physical", span=(0, 1e-3)))
    iq = query_examples[0].burst.iq
    other_iq = query_examples[-1].burst.iq
    original, spliced = model.identify([iq, np.append(iq[:1400], other_iq[1400:] * iq.std() / other_iq.std())])
    assert spliced.carrier_frequency == pytest.approx(original.carrier_frequency, abs=2)
    assert spliced.best_match == query_examples[0].label


def test_false_reject_is_the_fraction_of_genuine_bursts_rejected(tmp_path):
    write_recordings(simulate_scenario("radios", seed=2, runs=20), tmp_path)
    model = train(tmp_path / "enrol", "physical")
    examples = load_dataset(tmp_path / "test").examples
    for false_reject, low, high in ((0, 0, 0), (0.02, 0, 0.05), (0.3, 0.15, 0.45)):
        model.false_reject = false_reject
        assert low <= 1 - compute_accuracy(model, examples) <= high


def test_equal_carriers_are_distinguished_despite_swapped_payloads(tmp_path):
    write_recordings(simulate_scenario("swapped-payloads", seed=3), tmp_path)
    model = train(tmp_path / "enrol", "physical", shots=5)
    assert compute_accuracy(model, load_dataset(tmp_path / "test").examples, key="best_match") >= 0.9
    assert model.summary["carrier_accuracy"] < 0.4


@pytest.mark.parametrize("method", ["fusion", "icvmd-sat"])
@pytest.mark.parametrize("length", [1, 2, 17, 100, 1_000_000])
def test_a_burst_of_any_length_gets_a_verdict(get_model_path, method, length):
    (verdict,) = load_model(get_model_path(method)).identify([make_tone(length, 0.01)], explain=True)
    assert not verdict.known
    assert 0 <= verdict.confidence < 0.5


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(1, 1500), st.sampled_from([0, 0.01, 1]), st.integers(0, 2)), min_size=1, max_size=12
    ),
    st.sampled_from([GenericExtractor(), GenericExtractor(edge_rate=20e3)]),
)
def test_any_sequence_of_silence_noise_and_signal_is_analyzed(fusion_model, query_examples, segments, extractor):
    psk = query_examples[0].burst.iq
    sources = (make_noise(1500, 1), make_tone(1500, 0.2), psk / psk.std())
    iq = np.concatenate([level * sources[index][:length] for length, level, index in segments]).astype(np.complex64)
    burst = BurstAnalyzer(FrontEnd(1e6), extractor).analyze_burst(Burst(iq))
    assert 0 <= burst.active_intervals.min() <= burst.active_intervals.max() <= len(iq)
    assert abs(burst.features["carrier_offset"][0]) < 1.5e6
    assert not np.isinf(list(burst.features.values())).any()
    windows = extract_windows(icvmd(iq).parts, compute_window_starts(burst.active_intervals, 64, 0), 64)
    assert np.isfinite(compute_input_channels(windows)).all()
    assert 0 <= fusion_model.create_tracker().identify([iq])[0].confidence <= 1


@pytest.mark.parametrize(
    ("burst", "cause"),
    [
        (np.array([1j, np.nan]), "NaN"),
        (np.array([1e30j]), "samples"),
        (np.ones(9), "complex samples"),
        (np.zeros(0, complex), "1 to"),
        (np.broadcast_to(1j, 2**25), "1 to"),
        (Burst(np.ones(9, complex), {"sample_rate": -1}), "sample rate"),
    ],
)
def test_an_invalid_burst_is_rejected_with_its_cause(fusion_model, burst, cause):
    with pytest.raises(FseiError, match=cause):
        fusion_model.identify([burst])


def test_a_dc_offset_is_removed_only_where_both_margins_show_it():
    signal = make_tone(500, 0.1)
    with_margins = np.pad(signal, 64) + 0.3 + make_noise(628)
    starting_at_dc = np.append(np.ones(64), signal).astype(np.complex64)
    assert abs(FrontEnd(1e6).preprocess_burst(Burst(with_margins))[:64].mean()) < 0.01
    np.testing.assert_allclose(FrontEnd(1e6).preprocess_burst(Burst(starting_at_dc)), starting_at_dc, atol=1e-5)
