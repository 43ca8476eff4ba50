"""The PSK and QAM extractor against injected impairments, other waveforms and arbitrary samples."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsei_core import Burst
from fsei_core.dsp.filters import shift_frequency
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.errors import FseiError
from fsei_core.features.base import CARRIER_OFFSET, MIN_MODULATION_QUALITY, MODULATION_QUALITY
from fsei_core.features.psk import PskExtractor
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation import radios
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.waveforms.registry import WAVEFORMS
from fsei_training.simulation.writer import write_recordings
from signals import make_noise, make_tone

ORDERS = [2, 4, 8, 16, 64]
SYMBOL_RATE = 125e3
SYMBOL_COUNT = 240
RADIO = radios.Radio(oscillator_ppm=12, iq_gain_db=0.4, iq_phase_deg=-2, leakage=0.03 + 0.02j, turn_on_symbols=4)


def make_points(order):
    if order <= 8:
        return np.exp(2j * np.pi * np.arange(order) / order)
    levels = np.linspace(-1, 1, round(order**0.5))
    points = (levels[:, None] + 1j * levels).ravel()
    return points / points.std()


def preprocess_samples(iq, sample_rate):
    return BurstAnalyzer(FrontEnd(sample_rate)).preprocess_burst(Burst(iq.astype(np.complex64)))


def make_burst(order, radio=RADIO, oversampling=8, symbol_snr_db=40, seed=0, padding_count=0):
    """Return random symbols, of which the last `padding_count` are constant, in multipath and white noise."""
    rng = np.random.default_rng(seed)
    points = make_points(order)
    waveform = replace(
        WAVEFORMS["16qam"], sample_rate=oversampling * SYMBOL_RATE, encode=lambda payload: points[payload]
    )
    payload = np.pad(rng.integers(order, size=SYMBOL_COUNT - padding_count), (0, padding_count))
    iq = radios.apply_channel(radio.transmit(payload, rng, waveform), radios.draw_channel(-20, rng), rng)
    iq = np.pad(iq, round(12 * oversampling))
    noise_std = oversampling**0.5 * 10 ** (-symbol_snr_db / 20)
    return preprocess_samples(iq + noise_std * radios.generate_noise(len(iq), rng), waveform.sample_rate)


def extract_values(order, burst):
    return {name: value for name, (value, _) in PskExtractor(order, SYMBOL_RATE).extract_features(burst).items()}


def get_image_percent(radio):
    q_gain = 10 ** (radio.iq_gain_db / 20) * np.exp(1j * np.radians(radio.iq_phase_deg))
    return 100 * abs((1 - q_gain) / (1 + q_gain))


@pytest.mark.parametrize("oversampling", [2.5, 8, 32, 81.3])
@pytest.mark.parametrize("order", ORDERS)
def test_fit_finds_the_order_and_symbol_rate_of_one_burst(order, oversampling):
    extractor = PskExtractor.fit([make_burst(order, oversampling=oversampling, symbol_snr_db=34)])
    assert extractor.order == order
    assert extractor.symbol_rate == pytest.approx(SYMBOL_RATE, rel=0.001)


@pytest.mark.parametrize("oversampling", [4, 8, 81.3])
@pytest.mark.parametrize("order", [4, 8, 16, 64])
def test_features_equal_the_injected_impairments(order, oversampling):
    values = extract_values(order, make_burst(order, oversampling=oversampling))
    assert values[MODULATION_QUALITY] > 0.9
    assert values[CARRIER_OFFSET] == pytest.approx(RADIO.oscillator_ppm * 1e-6 * radios.CENTER_FREQUENCY, abs=1.5)
    assert values["iq_imbalance"] == pytest.approx(get_image_percent(RADIO), abs=0.25)
    assert values["carrier_leakage"] == pytest.approx(100 * abs(RADIO.leakage), abs=0.25)


@pytest.mark.parametrize("order", [16, 64])
def test_qam_leakage_angle_does_not_depend_on_the_payload_or_phase(order):
    expected = 100 * abs(RADIO.leakage) * np.exp(4j * np.angle(RADIO.leakage))
    for seed in range(4):
        values = extract_values(order, make_burst(order, seed=seed))
        assert complex(values["carrier_leakage_cos"], values["carrier_leakage_sin"]) == pytest.approx(expected, abs=0.8)


@pytest.mark.parametrize("order", [16, 64])
def test_qam_compression_is_the_cubic_coefficient_over_the_mean_gain(order):
    distortion = 0.03 * np.exp(0.4j)
    coefficient = distortion / WAVEFORMS["16qam"].cubic_residual_std
    waveform_kurtosis = 1.45
    expected = 100 * coefficient / (1 - waveform_kurtosis * coefficient)
    values = extract_values(order, make_burst(order, replace(RADIO, distortion=distortion)))
    assert complex(values["compression"], -values["am_to_pm"]) == pytest.approx(expected, abs=0.6)


@pytest.mark.parametrize("oversampling", [8, 32, 81.3])
def test_turn_on_time_does_not_depend_on_the_oversampling(oversampling):
    values = extract_values(4, make_burst(4, oversampling=oversampling))
    assert values["turn_on_time"] == pytest.approx(RADIO.turn_on_symbols / SYMBOL_RATE, rel=0.2)


@pytest.mark.parametrize("order", [4, 16])
def test_standard_errors_match_the_spread_between_bursts(order):
    extractor = PskExtractor(order, SYMBOL_RATE)
    estimates = [extractor.extract_features(make_burst(order, symbol_snr_db=30, seed=seed)) for seed in range(30)]
    for name in (CARRIER_OFFSET, "iq_imbalance", "carrier_leakage", "compression", "am_to_pm"):
        values, standard_errors = np.transpose([estimate[name] for estimate in estimates])
        assert 0.6 < values.std() / standard_errors.mean() < 1.6, name


@pytest.mark.parametrize("oversampling", [8, 32])
def test_a_frequency_shift_changes_only_the_carrier(oversampling):
    burst = make_burst(16, oversampling=oversampling)
    expected = extract_values(16, burst)
    expected[CARRIER_OFFSET] += 0.3 * burst.sample_rate
    assert extract_values(16, replace(burst, iq=shift_frequency(burst.iq, 0.3))) == pytest.approx(expected, abs=0.05)


def test_a_dc_offset_does_not_change_the_features_of_an_oversampled_burst():
    burst = make_burst(4, oversampling=80)
    values = extract_values(4, replace(burst, iq=burst.iq + np.complex64(0.2)))
    assert values["iq_imbalance"] == pytest.approx(get_image_percent(RADIO), abs=0.25)
    assert values["carrier_leakage"] == pytest.approx(100 * abs(RADIO.leakage), abs=0.25)
    assert complex(values["compression"], values["am_to_pm"]) == pytest.approx(0, abs=1)


def test_a_packet_is_demodulated_beside_a_shorter_one_and_with_constant_padding():
    burst = make_burst(4, padding_count=100)
    iq = np.concatenate((make_burst(4, seed=1).iq[:400], make_noise(500), burst.iq))
    values = extract_values(4, preprocess_samples(iq, burst.sample_rate))
    assert values["iq_imbalance"] == pytest.approx(get_image_percent(RADIO), abs=0.4)


@pytest.mark.parametrize("order", ORDERS)
def test_only_the_transmitted_order_fits(order):
    burst = make_burst(order)
    fitting_orders = [
        candidate
        for candidate in ORDERS
        if extract_values(candidate, burst)[MODULATION_QUALITY] >= MIN_MODULATION_QUALITY
    ]
    assert fitting_orders == [order]


@pytest.mark.parametrize("waveform_name", ["wifi", "zigbee", "ble", "lora", "mode-s", "ook", "fsk"])
def test_other_waveforms_are_rejected(waveform_name):
    rng = np.random.default_rng(0)
    waveform = WAVEFORMS[waveform_name]
    for _ in range(4):
        radio = radios.Radio.create_random(rng, waveform)
        channel = radios.draw_channel(-20, rng)
        iq = radios.simulate_burst(waveform_name, radio, rng, snr_db=25, impulse_response=channel)
        burst = preprocess_samples(iq, waveform.sample_rate)
        assert PskExtractor.fit([burst]) is None
        for order in ORDERS:
            quality, _ = PskExtractor(order, waveform.symbol_rate).extract_features(burst)[MODULATION_QUALITY]
            assert quality < MIN_MODULATION_QUALITY


@pytest.mark.parametrize("tone_amplitude", [0, 0.1, 10])
def test_noise_and_tones_are_rejected(tone_amplitude):
    burst = preprocess_samples(make_noise(2000) + tone_amplitude * make_tone(2000, 0.02), 1e6)
    assert PskExtractor.fit([burst]) is None
    assert max(extract_values(order, burst)[MODULATION_QUALITY] for order in ORDERS) < MIN_MODULATION_QUALITY


@given(
    pattern=st.lists(st.sampled_from([0, 1, -1, 1j, 1e-20, 3 - 2j]), min_size=1, max_size=200),
    hold_length=st.integers(1, 40),
    repeat_count=st.integers(1, 40),
    order=st.sampled_from(ORDERS),
    symbol_rate=st.sampled_from([1e-3, 5e3, 25e3, 125e3, 5e5, 1e9]),
)
def test_any_samples_give_finite_declared_features(pattern, hold_length, repeat_count, order, symbol_rate):
    burst = preprocess_samples(np.tile(np.repeat(pattern, hold_length), repeat_count), 1e6)
    for extractor in filter(None, (PskExtractor(order, symbol_rate), PskExtractor.fit([burst]))):
        features = extractor.extract_features(burst)
        assert {CARRIER_OFFSET, MODULATION_QUALITY} <= features.keys() <= extractor.get_feature_specs(1e6, 1e9).keys()
        assert np.isfinite(list(features.values())).all()


@pytest.mark.parametrize("order", ORDERS)
def test_state_round_trip(order):
    extractor = PskExtractor(order, SYMBOL_RATE)
    assert PskExtractor.from_state(extractor.to_state()) == extractor


@pytest.mark.parametrize(("key", "value"), [("order", 3), ("order", 32), ("order", "4"), ("symbol_rate", 0)])
def test_invalid_state_is_rejected(key, value):
    with pytest.raises(FseiError, match=key):
        PskExtractor.from_state({"order": 4, "symbol_rate": SYMBOL_RATE} | {key: value})


def test_ten_16qam_emitters_on_equal_carriers_are_identified(tmp_path):
    write_recordings(simulate_scenario("16qam", bursts=1, equal_carriers=True), tmp_path)
    model = train(tmp_path / "enrol", "physical")
    examples = load_dataset(tmp_path / "test").examples
    verdicts = model.identify([example.burst for example in examples])
    is_correct = [verdict.best_match == example.label for verdict, example in zip(verdicts, examples, strict=True)]
    assert np.mean(is_correct) >= 0.9
