"""The FSK extractor's features against injected values, and its rejection of other waveforms."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.features.base import CARRIER_OFFSET, MIN_MODULATION_QUALITY, MODULATION_QUALITY, PreprocessedBurst
from fsei_core.features.fsk import FskExtractor
from fsei_core.features.registry import fit_feature_extractor
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.radios import Radio, draw_channel, generate_noise, simulate_burst
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.waveforms.registry import WAVEFORMS
from fsei_training.simulation.writer import write_recordings

SAMPLE_RATE = 250e3
MARGIN_SAMPLES = 100
SPECS = FskExtractor().get_feature_specs(SAMPLE_RATE, 433.92e6)


def make_burst(iq, sample_rate=SAMPLE_RATE):
    iq = np.ascontiguousarray(iq, np.complex64)
    return PreprocessedBurst(iq, find_active_intervals(iq), sample_rate)


def add_noise(iq, rng, snr_db=25):
    padded_iq = np.pad(iq, MARGIN_SAMPLES)
    return padded_iq + generate_noise(len(padded_iq), rng) * 10 ** (-snr_db / 20)


def apply_clipping(iq):
    """Return `iq` from a converter that it overdrives by 14 dB."""
    return np.clip(5 * iq.real, -1, 1) + 1j * np.clip(5 * iq.imag, -1, 1)


def modulate_fsk(bits, symbol_rate=10e3, deviation=30e3, carrier=5e3, drift=0.0, bandwidth_time=2.0):
    """Return Gaussian-filtered FSK, whose carrier changes by `drift` Hz per unit of ln(time)."""
    oversampling = int(np.ceil(64 * symbol_rate / SAMPLE_RATE))
    rate = oversampling * SAMPLE_RATE
    time = np.arange(int(len(bits) * rate / symbol_rate)) / rate
    edges = np.arange(len(bits) + 1) / symbol_rate
    integral = np.interp(time, edges, np.append(0, np.cumsum(2 * bits - 1)) / symbol_rate)
    std = np.sqrt(np.log(2)) / (2 * np.pi * bandwidth_time) * rate / symbol_rate
    cycles = deviation * gaussian_filter1d(integral, std, mode="nearest") + carrier * time
    cycles += drift * np.cumsum(np.log(time + 1 / rate) - np.log(time[-1]) + 1) / rate
    return np.exp(2j * np.pi * cycles[::oversampling])


def extract_features(iq, sample_rate=SAMPLE_RATE):
    return FskExtractor().extract_features(make_burst(iq, sample_rate))


def extract_values(iq, sample_rate=SAMPLE_RATE):
    return {name: value for name, (value, _) in extract_features(iq, sample_rate).items()}


def assert_tones(values, symbol_rate=10e3, deviation=30e3, carrier=5e3):
    assert values[MODULATION_QUALITY] > 0.8
    assert values[CARRIER_OFFSET] == pytest.approx(carrier, abs=0.005 * deviation)
    assert np.exp(values["log_deviation"] / 100) == pytest.approx(deviation, rel=0.01)
    assert np.exp(values["log_symbol_rate"] / 1e6) == pytest.approx(symbol_rate, rel=2e-4)


def simulate_standard_burst(name, radio, rng, snr_db=25):
    iq = simulate_burst(name, radio, rng, impulse_response=draw_channel(-20, rng))
    return make_burst(add_noise(iq, rng, snr_db), WAVEFORMS[name].sample_rate)


@pytest.mark.parametrize(
    ("symbol_rate", "deviation", "carrier", "bandwidth_time"),
    [
        (125e3, 31.25e3, 3e3, 4.0),
        (100e3, 25e3, -8e3, 0.5),
        (31e3, 5e3, 40e3, 0.5),
        (19.2e3, 9.6e3, -60e3, 0.5),
        (17.24e3, 61e3, 25e3, 2.0),
        (2e3, 4e3, 90e3, 1.0),
        (210, 30e3, -20e3, 20.0),
    ],
)
def test_tones_and_symbol_rate_match_injected_values(symbol_rate, deviation, carrier, bandwidth_time):
    rng = np.random.default_rng(0)
    iq = modulate_fsk(rng.integers(2, size=200), symbol_rate, deviation, carrier, bandwidth_time=bandwidth_time)
    assert_tones(extract_values(add_noise(iq, rng)), symbol_rate, deviation, carrier)


@pytest.mark.parametrize("one_probability", [0.25, 0.75])
def test_unbalanced_payload_and_long_lead_in_do_not_move_the_carrier(one_probability):
    rng = np.random.default_rng(1)
    bits = np.concatenate((np.zeros(300, int), rng.random(200) < one_probability))
    assert_tones(extract_values(add_noise(modulate_fsk(bits), rng)))


def test_clipping_does_not_change_the_features():
    rng = np.random.default_rng(2)
    iq = add_noise(modulate_fsk(rng.integers(2, size=200)), rng, snr_db=35)
    assert_tones(extract_values(apply_clipping(iq)))


def test_dc_offset_does_not_change_the_features():
    rng = np.random.default_rng(15)
    iq = modulate_fsk(rng.integers(2, size=400), symbol_rate=50e3, deviation=12.5e3, bandwidth_time=0.5)
    assert_tones(extract_values(add_noise(iq, rng) + 0.3 - 0.3j), symbol_rate=50e3, deviation=12.5e3)


def test_burst_without_margins_or_noise_is_measured():
    assert_tones(extract_values(modulate_fsk(np.random.default_rng(3).integers(2, size=200))))


def test_narrow_signal_is_measured_below_the_full_band_noise():
    rng = np.random.default_rng(4)
    iq = modulate_fsk(rng.integers(2, size=400), symbol_rate=1e3, deviation=2e3)
    assert_tones(extract_values(add_noise(iq, rng, snr_db=-1)), symbol_rate=1e3, deviation=2e3)


@pytest.mark.parametrize("drift", [-200, 0, 80])
def test_carrier_drift_matches_injected_value(drift):
    rng = np.random.default_rng(5)
    iq = modulate_fsk(rng.integers(2, size=400), drift=drift)
    assert extract_values(add_noise(iq, rng))["carrier_drift"] == pytest.approx(drift, abs=6)


@pytest.mark.parametrize("amplitude", [-2.0, 0.0, 1.0])
def test_settling_phase_matches_injected_value(amplitude):
    rng = np.random.default_rng(16)
    iq = modulate_fsk(np.concatenate((np.zeros(10, int), rng.integers(2, size=200))))
    time_in_symbols = np.arange(len(iq)) / 25
    iq = iq * np.exp(-1j * amplitude * np.exp(-time_in_symbols))
    expected = amplitude * (np.exp(-0.25) - np.exp(-4))  # The phase gained from 0.25 to 4 symbols.
    assert extract_values(add_noise(iq, rng, snr_db=35))["settling_phase"] == pytest.approx(expected, abs=0.1)


def test_clock_instability_between_frames_raises_the_symbol_rate_error():
    rng = np.random.default_rng(6)

    def estimate_error(symbol_rates):
        frames = [add_noise(modulate_fsk(rng.integers(2, size=200), rate), rng) for rate in symbol_rates]
        return extract_features(np.concatenate(frames))["log_symbol_rate"][1]

    assert estimate_error([10e3, 10e3, 10e3, 10e3]) < 30
    assert estimate_error([10003, 9997, 10003, 9997]) == pytest.approx(300, rel=0.2)


def test_keying_without_a_clock_has_tones_and_an_uncertain_symbol_rate():
    rng = np.random.default_rng(7)
    bits = np.repeat(np.arange(100) % 2, rng.integers(10, 40, size=100))
    features = extract_features(add_noise(modulate_fsk(bits, symbol_rate=100e3), rng))
    assert features[MODULATION_QUALITY][0] > 0.8
    assert features[CARRIER_OFFSET][0] == pytest.approx(5e3, abs=100)
    assert features["log_symbol_rate"][1] > 1e4


def test_standard_errors_match_the_scatter():
    rng = np.random.default_rng(8)
    estimates = [extract_features(add_noise(modulate_fsk(rng.integers(2, size=150)), rng, 15)) for _ in range(40)]
    for name in (CARRIER_OFFSET, "log_symbol_rate", "log_deviation", "carrier_drift"):
        values, errors = np.transpose([features[name] for features in estimates])
        assert 0.5 < values.std() / errors.mean() < 2, name


@pytest.mark.parametrize("name", ["ble", "zigbee"])
def test_modulator_features_match_injected_values(name):
    radio = Radio(oscillator_ppm=12, iq_gain_db=0.4, leakage=0.03j, turn_on_symbols=8)
    burst = simulate_standard_burst(name, radio, np.random.default_rng(9), snr_db=35)
    values = extract_values(burst.iq, burst.sample_rate)
    waveform = WAVEFORMS[name]
    gain = 10 ** (radio.iq_gain_db / 20)
    assert values[CARRIER_OFFSET] == pytest.approx(12e-6 * waveform.center_frequency, abs=100)
    assert values["iq_imbalance"] == pytest.approx(100 * (gain - 1) / (gain + 1), rel=0.15)
    assert values["carrier_leakage"] == pytest.approx(3, rel=0.15)
    assert np.exp(values["log_rise_time"] / 100) == pytest.approx(8 / waveform.symbol_rate, rel=0.2)


@pytest.mark.parametrize("name", list(WAVEFORMS))
@pytest.mark.parametrize("snr_db", [12, 30])
def test_only_frequency_keyed_waveforms_fit(name, snr_db):
    rng = np.random.default_rng(10)
    bursts = [simulate_standard_burst(name, Radio.create_random(rng, WAVEFORMS[name]), rng, snr_db) for _ in range(3)]
    is_fsk = name in ("fsk", "ble", "zigbee")
    for burst in bursts:
        quality, _ = FskExtractor().extract_features(burst)[MODULATION_QUALITY]
        assert (quality >= MIN_MODULATION_QUALITY) == is_fsk
    assert (FskExtractor.fit(bursts) is not None) == is_fsk
    if is_fsk:
        assert fit_feature_extractor(bursts).name == "fsk"


def test_noise_tones_and_sweeps_have_low_quality():
    rng = np.random.default_rng(11)
    time = np.arange(4000)
    tone = np.exp(0.3j * time)
    signals = {
        "noise": generate_noise(len(time), rng),
        "tone": tone,
        "tone with a DC offset": tone + 0.4,
        "repeated sweep": np.exp(1j * np.cumsum(time % 100 / 100 - 0.5)),
    }
    for name, iq in signals.items():
        assert extract_values(add_noise(iq, rng))[MODULATION_QUALITY] < MIN_MODULATION_QUALITY, name


def test_clipped_tones_have_low_quality_at_any_frequency():
    rng = np.random.default_rng(14)
    for frequency in rng.uniform(-np.pi, np.pi, 100):
        iq = add_noise(apply_clipping(np.exp(1j * frequency * np.arange(2000))), rng)
        assert extract_values(iq)[MODULATION_QUALITY] < MIN_MODULATION_QUALITY, frequency


def test_any_samples_give_finite_features():
    rng = np.random.default_rng(12)
    signals = [np.zeros(1), np.zeros(500), np.ones(500), np.eye(1, 500, 250)[0]]
    for _ in range(300):
        symbol_rate = SAMPLE_RATE / rng.uniform(1.5, 20)
        bits = rng.random(rng.integers(2, 120)) < rng.random()
        iq = modulate_fsk(bits, symbol_rate, symbol_rate * 10 ** rng.uniform(-1, 0.5), rng.uniform(-1e5, 1e5))
        iq = iq + generate_noise(len(iq), rng) * 10 ** rng.uniform(-4, 0.5)
        gap_start = rng.integers(len(iq))
        iq[gap_start : gap_start + rng.integers(60)] = 0
        signals.append(iq)
    for iq in signals:
        features = extract_features(iq)
        assert {CARRIER_OFFSET, MODULATION_QUALITY} <= features.keys() <= SPECS.keys()
        assert np.isfinite(list(features.values())).all()
        assert 0 <= features[MODULATION_QUALITY][0] <= 1


def test_state_round_trip_keeps_the_features():
    rng = np.random.default_rng(13)
    burst = make_burst(add_noise(modulate_fsk(rng.integers(2, size=200)), rng))
    extractor = FskExtractor.fit([burst])
    assert FskExtractor.from_state(extractor.to_state()).extract_features(burst) == extractor.extract_features(burst)


@pytest.mark.parametrize("name", ["zigbee", "ble", "fsk"])
def test_identifies_ten_simulated_emitters_on_equal_carriers(name, tmp_path):
    write_recordings(simulate_scenario(name, seed=21, bursts=1, equal_carriers=True), tmp_path)
    model = train(tmp_path / "enrol", "physical", shots=5)
    examples = load_dataset(tmp_path / "test").examples
    verdicts = model.identify([example.burst for example in examples])
    assert {verdict.signal_class for verdict in verdicts} == {"fsk"}
    is_correct = [verdict.best_match == example.label for verdict, example in zip(verdicts, examples, strict=True)]
    assert sum(is_correct) >= 45  # Of 50 transmissions, so that an undetected one counts as an error.
