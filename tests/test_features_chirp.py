"""The chirp extractor, against injected carriers and impairments."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter, resample_poly

from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.errors import FseiError
from fsei_core.features.base import CARRIER_OFFSET, MIN_MODULATION_QUALITY, MODULATION_QUALITY, PreprocessedBurst
from fsei_core.features.chirp import ChirpExtractor
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.radios import Radio, draw_channel, generate_noise, simulate_burst
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.waveforms.registry import WAVEFORMS
from fsei_training.simulation.writer import write_recordings

BANDWIDTH = 125e3
CENTER_FREQUENCY = 868.1e6
STEPS_PER_CHIP = 16
# Positions in a packet, in symbols.
DELIMITER_START = 10
HEADER_START = 12.25
PAYLOAD_START = 20.25


def generate_packet(rng, spreading_factor=7, oversampling=2, start=0, length=24):
    """Return `length` symbols from symbol `start`, with random data and timing, by integrating the frequency."""
    chip_count = 2**spreading_factor
    header = 4 * rng.choice(chip_count // 4, 8, replace=False) + 1
    shifts = np.concatenate(([0] * 8, [8, 16], header, rng.integers(chip_count, size=20)))
    steps = (np.arange(chip_count * STEPS_PER_CHIP) + 0.5) / STEPS_PER_CHIP
    chirps = np.add.outer(shifts, steps) % chip_count / chip_count - 0.5
    delimiter = -chirps[:3].ravel()[: 9 * len(steps) // 4]
    frequencies = np.concatenate((chirps[:DELIMITER_START].ravel(), delimiter, chirps[DELIMITER_START:].ravel()))
    cycles = np.append(0, np.cumsum(frequencies)) / STEPS_PER_CHIP
    times = start * chip_count + rng.random() + np.arange(int(length * chip_count * oversampling)) / oversampling
    return np.exp(2j * np.pi * np.interp(times * STEPS_PER_CHIP, np.arange(len(cycles)), cycles))


def make_burst(iq, sample_rate):
    iq = iq.astype(np.complex64)
    return PreprocessedBurst(iq, find_active_intervals(iq), sample_rate)


def receive_burst(iq, rng, oversampling=2, carrier=0.0, snr_db=20):
    sample_rate = BANDWIDTH * oversampling
    iq = iq * np.exp(2j * np.pi * (carrier / sample_rate * np.arange(len(iq)) + rng.random()))
    return make_burst(iq + generate_noise(len(iq), rng) * 10 ** (-snr_db / 20), sample_rate)


def get_coefficient(features, name):
    return complex(features[f"{name}_cos"][0], features[f"{name}_sin"][0]) / 100


@pytest.mark.parametrize(
    ("spreading_factor", "oversampling"), [(5, 2), (6, 3), (7, 1), (7, 1.6), (7, 19.2), (8, 8), (9, 1), (12, 2)]
)
def test_fit_finds_the_spreading_factor_and_bandwidth(spreading_factor, oversampling):
    rng = np.random.default_rng(1)
    burst = receive_burst(generate_packet(rng, spreading_factor, oversampling), rng, oversampling, carrier=100)
    extractor = ChirpExtractor.fit([burst])
    assert (extractor.spreading_factor, extractor.is_inverted) == (spreading_factor, False)
    assert extractor.bandwidth == pytest.approx(BANDWIDTH)
    assert extractor.extract_features(burst)[CARRIER_OFFSET][0] == pytest.approx(100, abs=3)


@pytest.mark.parametrize("oversampling", [2, 2.5, 8])
def test_carrier_is_absolute_from_any_start(oversampling):
    rng = np.random.default_rng(2)
    for start in np.arange(0, 25, 0.35):
        carrier = rng.uniform(-30e3, 30e3)
        burst = receive_burst(generate_packet(rng, 7, oversampling, start, 7), rng, oversampling, carrier)
        features = ChirpExtractor(7, BANDWIDTH).extract_features(burst)
        assert features[CARRIER_OFFSET][0] == pytest.approx(carrier, abs=5), start
        assert features[MODULATION_QUALITY][0] > 0.95, start


@pytest.mark.parametrize(
    ("start", "carrier", "expected_carrier"), [(4.3, 7300, 0), (HEADER_START, 1500, 0), (PAYLOAD_START, 3200, 3000)]
)
def test_carrier_at_one_sample_per_chip(start, carrier, expected_carrier):
    rng = np.random.default_rng(3)
    extractor = ChirpExtractor(7, BANDWIDTH, expected_carrier=expected_carrier)
    for _ in range(10):
        iq = receive_burst(generate_packet(rng, 7, 4, start, 9), rng, 4, carrier).iq
        burst = make_burst(resample_poly(iq, 1, 4), BANDWIDTH)
        assert extractor.extract_features(burst)[CARRIER_OFFSET][0] == pytest.approx(carrier, abs=5)


def test_fit_keeps_ambiguous_carriers_on_one_alias():
    rng = np.random.default_rng(4)
    carriers = np.array([430, 470, 510, 550])  # On both sides of half a bin.
    bursts = [receive_burst(generate_packet(rng, 7, 1, PAYLOAD_START, 9), rng, 1, carrier) for carrier in carriers]
    extractor = ChirpExtractor.fit(bursts)
    estimates = [extractor.extract_features(burst)[CARRIER_OFFSET][0] for burst in bursts]
    np.testing.assert_allclose(np.diff(estimates), np.diff(carriers), atol=5)


def test_inverted_chirps():
    rng = np.random.default_rng(5)
    burst = receive_burst(generate_packet(rng).conj(), rng, carrier=9000)
    extractor = ChirpExtractor.fit([burst])
    assert extractor.is_inverted
    assert extractor.extract_features(burst)[CARRIER_OFFSET][0] == pytest.approx(9000, abs=1)


@pytest.mark.parametrize(("start", "length"), [(0, 24), (0.4, 7), (PAYLOAD_START + 0.6, 12)])
def test_impairments_through_multipath(start, length):
    rng = np.random.default_rng(6)
    imbalance = 0.03 - 0.02j
    leakage = -0.02 + 0.04j
    iq = generate_packet(rng, start=start, length=length)
    iq = lfilter(draw_channel(-15, rng), 1, iq + imbalance * iq.conj() + leakage)
    features = ChirpExtractor(7, BANDWIDTH).extract_features(receive_burst(iq, rng, carrier=-12e3, snr_db=30))
    assert get_coefficient(features, "iq_imbalance") == pytest.approx(imbalance, abs=0.005)
    assert get_coefficient(features, "carrier_leakage") == pytest.approx(leakage, abs=0.005)


@pytest.mark.parametrize("snr_db", [5, 20])
def test_standard_errors_match_the_scatter(snr_db):
    rng = np.random.default_rng(7)
    bursts = [receive_burst(generate_packet(rng, length=16), rng, carrier=5000, snr_db=snr_db) for _ in range(30)]
    estimates = [ChirpExtractor(7, BANDWIDTH).extract_features(burst) for burst in bursts]
    for name, expected in {CARRIER_OFFSET: 5000, "iq_imbalance_cos": 0, "carrier_leakage_sin": 0}.items():
        values, errors = np.array([features[name] for features in estimates]).T
        assert 0.5 < np.sqrt(np.mean(((values - expected) / errors) ** 2)) < 1.6, name


def test_dc_notch_does_not_pass_for_leakage():
    rng = np.random.default_rng(8)
    z_scores = []
    for _ in range(20):
        iq = receive_burst(generate_packet(rng, start=PAYLOAD_START, length=10), rng, carrier=300, snr_db=35).iq
        burst = make_burst(lfilter([1, -1], [1, -0.98], iq), 2 * BANDWIDTH)
        value, error = ChirpExtractor(7, BANDWIDTH).extract_features(burst)["carrier_leakage_cos"]
        z_scores.append(value / error)
    assert np.std(z_scores) < 2


@pytest.mark.parametrize("leakage", [0, 0.02])
def test_impairments_are_features_only_if_the_training_bursts_show_them(leakage):
    rng = np.random.default_rng(12)
    bursts = [receive_burst(generate_packet(rng) + leakage, rng, carrier=5000) for _ in range(3)]
    features = ChirpExtractor.fit(bursts).extract_features(bursts[0])
    assert ("carrier_leakage_cos" in features) == (leakage > 0)


def test_carrier_priors_follow_the_type_of_oscillator():
    rng = np.random.default_rng(9)

    def fit_carrier_spec(step):
        bursts = [receive_burst(generate_packet(rng), rng, carrier=step * index) for index in range(-2, 3)]
        return ChirpExtractor.fit(bursts).get_feature_specs(2 * BANDWIDTH, CENTER_FREQUENCY)[CARRIER_OFFSET]

    assert fit_carrier_spec(100).within_std < 50
    assert fit_carrier_spec(8000).within_std > 500


@pytest.mark.parametrize("kind", [*sorted(WAVEFORMS.keys() - {"lora"}), "noise", "tone"])
def test_other_kinds_are_rejected(kind):
    rng = np.random.default_rng(10)
    if kind in WAVEFORMS:
        iq = simulate_burst(kind, Radio(), rng, snr_db=25)
    else:
        iq = generate_noise(4000, rng) if kind == "noise" else np.exp(0.1j * np.arange(4000))
    burst = make_burst(iq, 2 * BANDWIDTH)
    assert ChirpExtractor.fit([burst]) is None
    for extractor in (ChirpExtractor(5, 2 * BANDWIDTH), ChirpExtractor(5, BANDWIDTH / 4), ChirpExtractor(7, BANDWIDTH)):
        assert extractor.extract_features(burst)[MODULATION_QUALITY][0] < MIN_MODULATION_QUALITY


def test_any_samples_give_finite_features():
    rng = np.random.default_rng(11)
    for _ in range(200):
        spreading_factor = int(rng.integers(5, 8))
        oversampling = rng.choice([1, 1.3, 2, 5])
        extractor = ChirpExtractor(spreading_factor, BANDWIDTH)
        iq = generate_packet(rng, spreading_factor, oversampling, rng.uniform(0, 20), 8)
        iq = iq[: int(len(iq) ** rng.uniform(0, 2))] * rng.choice([0, 1e-20, 1, 1, 1])
        iq[rng.integers(len(iq)) :] *= rng.choice([0, 1, 30])
        burst = make_burst(iq + rng.choice([0, 0, 1]) * generate_noise(len(iq), rng), BANDWIDTH * oversampling)
        ChirpExtractor.fit([burst])
        features = extractor.extract_features(burst)
        assert {CARRIER_OFFSET, MODULATION_QUALITY} <= features.keys()
        assert features.keys() <= extractor.get_feature_specs(burst.sample_rate, CENTER_FREQUENCY).keys()
        assert np.isfinite(list(features.values())).all()


def test_state_round_trip():
    extractor = ChirpExtractor(9, BANDWIDTH, is_inverted=True, expected_carrier=-20.0, carrier_std=300.0)
    assert ChirpExtractor.from_state(json.loads(json.dumps(extractor.to_state()))) == extractor


@pytest.mark.parametrize(
    ("name", "value"),
    [("spreading_factor", 13), ("bandwidth", 0), ("is_inverted", 1), ("expected_carrier", np.nan), ("carrier_std", -1)],
)
def test_invalid_state_is_rejected(name, value):
    with pytest.raises(FseiError, match=name):
        ChirpExtractor.from_state(ChirpExtractor(7, BANDWIDTH).to_state() | {name: value})


def test_ten_emitters_on_equal_carriers_are_identified(tmp_path):
    write_recordings(simulate_scenario("lora", seed=3, bursts=1, equal_carriers=True), tmp_path)
    model = train(tmp_path / "enrol", "physical", shots=5)
    examples = load_dataset(tmp_path / "test").examples
    verdicts = model.identify([example.burst for example in examples])
    assert {verdict.signal_class for verdict in verdicts} == {"chirp"}
    is_correct = [verdict.best_match == example.label for verdict, example in zip(verdicts, examples, strict=True)]
    assert np.mean(is_correct) >= 0.9
