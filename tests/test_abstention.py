"""When a burst gets no name, and the reason that the verdict gives."""

import json

import numpy as np
import pytest

from fsei_core import Burst, load_model
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.writer import write_recordings
from signals import make_noise


@pytest.fixture(scope="module")
def model(get_model_path):
    return load_model(get_model_path("physical"))


def get_reasons(verdicts):
    return {verdict.reason for verdict in verdicts}


def clip_samples(iq, fraction_of_rms):
    limit = fraction_of_rms * iq.std()
    return iq.view(np.float32).clip(-limit, limit).view(np.complex64)


def test_a_named_burst_has_no_reason(model, query_examples):
    verdict = model.identify([query_examples[0].burst])[0].to_dict()
    assert verdict["emitter_id"] == "radio01"
    assert verdict["signal_class"] == "psk"
    assert abs(verdict["carrier_frequency"] - 433.92e6) < 21e-6 * 433.92e6
    assert "reason" not in verdict
    assert not model.signal_classes[0].backend.is_crowded


@pytest.mark.parametrize(("shots", "max_confidence"), [(1, 0.3), (4, 0.1)])
def test_another_unit_with_the_same_payload_and_carrier_is_no_match(dataset_directory, shots, max_confidence):
    model = train(dataset_directory / "enrol", "physical", shots=shots)
    verdicts = model.identify(example.burst for example in load_dataset(dataset_directory / "strangers").examples)
    assert not any(verdict.known for verdict in verdicts)
    assert np.mean([verdict.reason == "no_match" for verdict in verdicts]) > 0.6
    assert np.median([verdict.confidence for verdict in verdicts]) < max_confidence


def test_one_radio_under_two_names_is_ambiguous_unless_abstention_is_off(tmp_path):
    write_recordings(simulate_scenario("radios", emitters=1, runs=12, bursts=1), tmp_path)
    (tmp_path / "test").rename(tmp_path / "twin")
    model = train(tmp_path, "physical", shots=4)
    bursts = [example.burst for example in load_dataset(tmp_path).examples]
    assert model.signal_classes[0].backend.is_crowded
    assert np.mean([verdict.reason == "ambiguous" for verdict in model.identify(bursts)]) > 0.8
    model.min_confidence = 0
    assert np.mean([verdict.known for verdict in model.identify(bursts)]) > 0.9


@pytest.mark.parametrize("method", ["physical", "fusion"])
def test_another_modulation_on_the_same_carrier_is_of_another_signal_class(get_model_path, method):
    rng = np.random.default_rng(0)
    bursts = []
    for _ in range(100):
        frequencies = np.repeat(rng.choice([-1, 1], 99), rng.integers(20, 300))[:1900] * rng.uniform(0.02, 0.06)
        bursts.append(np.pad(np.exp(2j * np.pi * np.cumsum(frequencies)), 64) + make_noise(2028, 0.05))
    verdicts = load_model(get_model_path(method)).identify(bursts)
    assert not any(verdict.known for verdict in verdicts)
    assert np.mean([verdict.reason == "other_signal_class" for verdict in verdicts]) > 0.8


def test_clipping_gets_no_name_unless_the_enrollment_was_clipped_too(
    model, dataset_directory, query_examples, tmp_path
):
    clipped_bursts = [clip_samples(example.burst.iq, 0.8) for example in query_examples]
    assert get_reasons(model.identify(clipped_bursts)) == {"clipped"}

    examples = load_dataset(dataset_directory / "enrol").examples
    np.savez(
        tmp_path / "clipped.npz",
        iq=[clip_samples(example.burst.iq, 0.8)[:2016] for example in examples],
        label=[example.label for example in examples],
        recording=[example.recording for example in examples],
        sample_rate=1e6,
    )
    verdicts = train(tmp_path / "clipped.npz", "physical").identify(clipped_bursts)
    assert np.mean([v.emitter_id == e.label for v, e in zip(verdicts, query_examples, strict=True)]) > 0.8


def make_collisions(examples, amplitude):
    """Yield bursts of radio01, with radio02 added to their second half at the relative `amplitude`."""
    for first, second in zip(examples[:8], examples[8:16], strict=True):
        iq = first.burst.iq / first.burst.iq.std()
        iq[1000:1950] += amplitude * second.burst.iq[200:1150] / second.burst.iq.std()
        yield iq


def test_a_second_transmitter_of_equal_power_is_a_collision(model, query_examples):
    verdicts = model.identify(make_collisions(query_examples, 1))
    assert np.mean([verdict.reason == "collision" for verdict in verdicts]) > 0.5


@pytest.mark.parametrize("amplitude", [0.3, 0.5, 0.8, 1, 1.2, 2])
def test_a_collision_never_gets_a_third_emitters_name(model, query_examples, amplitude):
    verdicts = model.identify(make_collisions(query_examples, amplitude))
    assert "radio03" not in {verdict.emitter_id for verdict in verdicts}
    assert not (0.5 < amplitude < 2 and any(verdict.known for verdict in verdicts))


def test_a_burst_far_weaker_than_the_enrollment_is_low_snr(model, query_examples):
    burst = query_examples[0].burst
    (verdict,) = model.identify([Burst(burst.iq + make_noise(len(burst.iq), burst.iq.std()), {"snr_db": 4.0})])
    assert verdict.reason == "low_snr"


def test_a_claim_is_verified_only_for_its_own_transmitter(model, dataset_directory, query_examples):
    def verify_claims(examples, get_claim):
        bursts = [Burst(example.burst.iq, {"claimed_id": get_claim(example.label)}) for example in examples]
        return np.mean([verdict.verified for verdict in model.identify(bursts)])

    impostors = load_dataset(dataset_directory / "strangers").examples
    assert verify_claims(query_examples, str) > 0.9
    assert verify_claims(query_examples, lambda label: "nobody") == 0
    assert verify_claims(impostors, lambda label: label.removeprefix("fake-")) == 0
    assert model.identify([query_examples[0].burst])[0].verified is None


def test_the_explanation_names_what_contradicts_an_impostor(model, dataset_directory, query_examples):
    impostor = load_dataset(dataset_directory / "strangers").examples[0].burst
    genuine_verdict, impostor_verdict = model.identify([query_examples[0].burst, impostor], explain=True)
    assert sum(abs(entry["share"]) for entry in genuine_verdict.explanation) == pytest.approx(1, abs=0.02)
    assert sum(entry["log_odds"] for entry in genuine_verdict.explanation) > 3
    strongest = impostor_verdict.explanation[0]
    assert strongest["share"] < 0
    assert abs(strongest["measured"] - strongest["expected"]) > 4 * strongest["std"]


def test_the_command_explains_and_takes_the_minimum_confidence(run_cli, model_path, dataset_directory):
    recording = dataset_directory / "test/radio01/run01"
    table = run_cli("identify", model_path, recording, "--explain").out
    assert table.count("carrier_offset") == 2
    record = json.loads(run_cli("identify", model_path, recording, "--explain", "--json").out.splitlines()[0])
    carrier = next(entry for entry in record["explanation"] if entry["feature"] == "carrier_offset")
    assert carrier["measured"] == pytest.approx(record["carrier_frequency"] - 433.92e6, abs=0.1)
    assert "from 0 to 1" in run_cli("identify", model_path, recording, "--min-confidence", 2, fails=True).error
