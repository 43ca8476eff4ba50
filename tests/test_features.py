"""Each physical feature against the value that was injected."""

from dataclasses import replace

import numpy as np
import pytest

from fsei_core import Burst
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.features.generic import GenericExtractor
from fsei_core.features.psk import PskExtractor
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_training.simulation import radios
from keyed_signals import SAMPLE_RATE, make_fsk_burst, make_ook_burst

IDEAL_RADIO = radios.Radio(0.0, 0.0, 0.0, 0j, 0j, 1.0)


def extract_values(iq, sample_rate, extractor):
    estimates = BurstAnalyzer(FrontEnd(sample_rate), extractor).analyze_burst(Burst(iq)).features
    return {name: value for name, (value, _) in estimates.items()}


def extract_ook_values(**parameters):
    iq = make_ook_burst(np.random.default_rng(0), **parameters)
    return extract_values(iq, SAMPLE_RATE, GenericExtractor(edge_rate=1e3))


def extract_fsk_values(**parameters):
    iq = make_fsk_burst(np.random.default_rng(0), **parameters)
    return extract_values(iq, SAMPLE_RATE, GenericExtractor(edge_rate=5e3))


def extract_psk_values(**impairments):
    rng = np.random.default_rng(0)
    transmitted = replace(IDEAL_RADIO, **impairments).transmit(radios.make_payload(0, rng), rng)
    received = np.pad(radios.apply_channel(transmitted, radios.draw_channel(-20, rng), rng), 64)
    iq = (received + 0.003 * radios.generate_noise(len(received), rng)).astype(np.complex64)
    return extract_values(
        iq,
        radios.SAMPLE_RATE,
        PskExtractor.from_state({"order": 4, "symbol_rate": radios.SAMPLE_RATE / radios.SAMPLES_PER_SYMBOL}),
    )


@pytest.mark.parametrize(
    ("parameter", "injected", "feature", "expected", "tolerance"),
    [
        ("carrier", -31e3, "carrier_offset", -31e3, 10),
        ("pulse_width", 350e-6, "pulse_width", 350e-6, 1 / SAMPLE_RATE),
        ("pulse_width", 460e-6, "pulse_width", 460e-6, 1 / SAMPLE_RATE),
        ("clock_ppm", 4000, "symbol_clock", 4000, 30),
    ],
)
def test_ook_features(parameter, injected, feature, expected, tolerance):
    assert extract_ook_values(**{parameter: injected})[feature] == pytest.approx(expected, abs=tolerance)


def test_turn_on_time_follows_the_rise_time():
    fast = extract_ook_values(rise_time=20e-6)["turn_on_time"]
    slow = extract_ook_values(rise_time=48e-6)["turn_on_time"]
    assert slow - fast == pytest.approx(28e-6, abs=3e-6)


def test_turn_on_phase_is_proportional_to_the_injected_phase():
    """The carrier estimate absorbs about half of a phase step."""
    small = extract_ook_values(turn_on_phase=0.15)["turn_on_phase"]
    large = extract_ook_values(turn_on_phase=-0.3)["turn_on_phase"]
    assert 0.4 < small / np.degrees(0.15) < 1
    assert large / small == pytest.approx(-2, rel=0.15)


def test_carrier_drift_is_the_change_between_the_two_halves():
    duration = len(make_ook_burst(np.random.default_rng(0))) / SAMPLE_RATE
    assert extract_ook_values(carrier_slope=2e4)["carrier_drift"] == pytest.approx(2e4 * duration / 2, rel=0.15)


@pytest.mark.parametrize(
    ("parameter", "injected", "feature", "tolerance"),
    [
        ("carrier", -17e3, "carrier_offset", 150),
        ("deviation", 12e3, "fsk_deviation", 250),
        ("deviation", 30e3, "fsk_deviation", 600),
        ("clock_ppm", -2500, "symbol_clock", 60),
    ],
)
def test_fsk_features(parameter, injected, feature, tolerance):
    assert extract_fsk_values(**{parameter: injected})[feature] == pytest.approx(injected, abs=tolerance)


def test_psk_carrier():
    expected = 15e-6 * radios.CENTER_FREQUENCY
    assert extract_psk_values(oscillator_ppm=15)["carrier_offset"] == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("gain_db", "phase_deg"), [(0.5, 0), (0, 3), (-0.3, -2)])
def test_psk_iq_imbalance_is_the_image_amplitude_in_percent(gain_db, phase_deg):
    q_gain = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
    actual = extract_psk_values(iq_gain_db=gain_db, iq_phase_deg=phase_deg)["iq_imbalance"]
    assert actual == pytest.approx(100 * abs((1 - q_gain) / (1 + q_gain)), abs=0.15)


@pytest.mark.parametrize("angle", [0.1, 0.6])
def test_psk_carrier_leakage_and_its_angle(angle):
    values = extract_psk_values(leakage=0.04 * np.exp(1j * angle))
    assert values["carrier_leakage"] == pytest.approx(4, abs=0.3)
    # The simulated constellation is 45 degrees from the demodulator's, which negates the fourth power.
    actual = complex(values["carrier_leakage_cos"], values["carrier_leakage_sin"])
    assert actual == pytest.approx(-4 * np.exp(4j * angle), abs=0.6)


@pytest.mark.parametrize("angle", [-0.5, 0.5])
def test_psk_compression_and_am_to_pm_have_the_angle_and_scale_of_the_distortion(angle):
    weak, strong = (extract_psk_values(distortion=level * np.exp(1j * angle)) for level in (0.01, 0.02))
    weak, strong = (complex(values["compression"], -values["am_to_pm"]) for values in (weak, strong))
    assert np.angle(strong) == pytest.approx(angle, abs=0.12)
    assert abs(strong / weak) == pytest.approx(2, rel=0.12)


def test_psk_turn_on_time():
    expected = 6 * radios.SAMPLES_PER_SYMBOL / radios.SAMPLE_RATE
    assert extract_psk_values(turn_on_symbols=6)["turn_on_time"] == pytest.approx(expected, rel=0.2)


def test_signal_class_features_separate_pulse_trains_from_fsk():
    ook = extract_ook_values()
    fsk = extract_fsk_values()
    assert ook["duty_cycle"] == pytest.approx(10 * np.log10(0.4 / 1.5), abs=0.7)
    assert ook["run_length"] == pytest.approx(10 * np.log10(400e-6 * SAMPLE_RATE), abs=0.1)
    assert fsk["duty_cycle"] == 0
    assert fsk["coherence_time"] < 3 < ook["coherence_time"]
    assert ook["tone_separation"] < 0.5 < fsk["tone_separation"]
