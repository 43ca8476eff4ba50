"""The on-off keying extractors, against pulse trains with injected values and against other kinds of signal."""

import numpy as np
import pytest

from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.errors import FseiError
from fsei_core.features.base import CARRIER_OFFSET, MIN_MODULATION_QUALITY, MODULATION_QUALITY, PreprocessedBurst
from fsei_core.features.ook import OokExtractor, PulsePositionExtractor
from fsei_core.features.registry import fit_feature_extractor
from fsei_training.simulation.radios import Radio, draw_channel, generate_noise, simulate_burst
from fsei_training.simulation.waveforms.registry import WAVEFORMS

SAMPLE_RATE = 250e3
CARRIER = 31_000.0
SHORT_WIDTH = 120.3
PERIOD = 480.7
TIME_CONSTANT = 4 * PERIOD
EXTRACTORS = (OokExtractor(), PulsePositionExtractor(pulse_width=10))


def make_burst(iq, sample_rate=SAMPLE_RATE):
    iq = np.ascontiguousarray(iq, np.complex64)
    return PreprocessedBurst(iq, find_active_intervals(iq), sample_rate)


def add_noise(iq, snr_db, rng):
    return iq + generate_noise(len(iq), rng) * 10 ** (-snr_db / 20)


def make_pulse_train(
    seed=0,
    pulse_count=100,
    long_fraction=0.5,
    snr_db=30,
    carrier=CARRIER,
    short_width=SHORT_WIDTH,
    period=PERIOD,
    rise_time=1.0,
    turn_on_phase=0.0,
    phase_curvature=0.0,
    warm_up_drift=0.0,
    duty_cycle_pulling=0.0,
    frequency_jitter=0.0,
    turn_off_shift=0.0,
):
    """Return pulse-width modulation from an oscillator that starts each pulse with a random phase."""
    rng = np.random.default_rng(seed)
    starts = 300 + rng.random() + period * np.arange(pulse_count)
    widths = np.where(rng.random(pulse_count) < long_fraction, 3 * short_width, short_width)
    iq = np.zeros(round(starts[-1] + period + 300), complex)
    for index, (start, width) in enumerate(zip(starts, widths, strict=True)):
        ages = start - starts[:index]
        duty_cycle = np.sum(np.exp((widths[:index] - ages) / TIME_CONSTANT) - np.exp(-ages / TIME_CONSTANT))
        frequency = carrier + frequency_jitter * rng.standard_normal() + duty_cycle_pulling * duty_cycle
        frequency += warm_up_drift * np.log1p((start - starts[0]) / TIME_CONSTANT)
        indices = np.arange(int(start - rise_time), int(start + width + 2))
        times = indices - start
        envelope = np.clip(times / rise_time + 0.5, 0, 1) * np.clip(width - times + 0.5, 0, 1)
        # The plateau lasts from 2/16 to 15/16 of the short pulse.
        positions = (times / short_width - 8.5 / 16) / (6.5 / 16)
        degrees = turn_on_phase * (times < short_width / 10) + phase_curvature * (1.5 * positions**2 - 0.5)
        cycles = frequency * times / SAMPLE_RATE + degrees / 360 + rng.random()
        cycles += turn_off_shift * np.maximum(times - width + short_width / 7, 0) / SAMPLE_RATE
        iq[indices] = envelope * np.exp(2j * np.pi * cycles)
    return add_noise(iq, snr_db, rng)


def simulate_packet(waveform_name, radio, rng, snr_db=25):
    iq = simulate_burst(waveform_name, radio, rng, impulse_response=draw_channel(-20, rng))
    return make_burst(add_noise(np.pad(iq, 100), snr_db, rng), WAVEFORMS[waveform_name].sample_rate)


def extract_features(iq):
    return OokExtractor().extract_features(make_burst(iq))


def get_quality(extractor, burst):
    return extractor.extract_features(burst)[MODULATION_QUALITY][0]


def assert_same_features(actual, expected, ignored_names=()):
    """Assert that the features differ by no more than their standard errors and priors allow."""
    specs = OokExtractor().get_feature_specs(SAMPLE_RATE, 433.92e6)
    assert actual.keys() == expected.keys() == specs.keys()
    for name in specs.keys() - set(ignored_names):
        tolerance = 3 * np.hypot(actual[name][1], expected[name][1]) + specs[name].within_std
        assert actual[name][0] == pytest.approx(expected[name][0], abs=tolerance), name


@pytest.mark.parametrize(
    ("parameters", "name", "expected", "tolerance"),
    [
        ({}, CARRIER_OFFSET, CARRIER, 3),
        ({"carrier": -124_950, "frequency_jitter": 100}, CARRIER_OFFSET, -124_950, 40),
        ({}, "pulse_width", np.log(SHORT_WIDTH / SAMPLE_RATE), 2e-3),
        ({"short_width": 118}, "pulse_width", np.log(118 / SAMPLE_RATE), 2e-3),
        ({}, "pulse_period", np.log(PERIOD / SAMPLE_RATE), 2e-4),
        ({"rise_time": 30}, "turn_on_time", 30 / SHORT_WIDTH, 0.03),
        ({"turn_on_phase": -20}, "turn_on_phase", -20, 1),
        ({"turn_on_phase": 177, "snr_db": 10}, "turn_on_phase", 177, 2.5),
        ({"phase_curvature": 5}, "phase_curvature", 5, 0.2),
        ({"warm_up_drift": -60}, "warm_up_drift", -60, 4),
        ({"duty_cycle_pulling": 900}, "duty_cycle_pulling", 900, 40),
        ({"frequency_jitter": 70}, "frequency_jitter", 70, 15),
    ],
)
def test_feature_equals_injected_value(parameters, name, expected, tolerance):
    assert extract_features(make_pulse_train(**parameters))[name][0] == pytest.approx(expected, abs=tolerance)


def test_carrier_that_slides_by_kilohertz_is_followed():
    features = extract_features(make_pulse_train(warm_up_drift=-4000))
    assert features[MODULATION_QUALITY][0] > 0.9
    assert features["warm_up_drift"][0] == pytest.approx(-4000, rel=0.01)
    assert features["frequency_jitter"][0] < 10


@pytest.mark.parametrize(
    "changes",
    [{"long_fraction": 0.1}, {"long_fraction": 0.8}, {"pulse_count": 40}, {"snr_db": 10}, {"carrier": -80_000}],
    ids=str,
)
def test_features_do_not_depend_on_payload_noise_or_tuning(changes):
    hardware = {"turn_on_phase": 10, "warm_up_drift": -60, "duty_cycle_pulling": 500, "frequency_jitter": 30}
    expected = extract_features(make_pulse_train(**hardware))
    actual = extract_features(1e-3j * make_pulse_train(seed=1, **hardware, **changes))
    assert_same_features(actual, expected, [CARRIER_OFFSET] if "carrier" in changes else [])


def test_frequency_shift_before_turn_off_is_accepted():
    assert extract_features(make_pulse_train(turn_off_shift=30_000))[MODULATION_QUALITY][0] > 0.9


def test_clipping_leaves_the_features():
    # Near a multiple of an eighth of the sample rate, harmonics alias onto the carrier and add about 10 Hz of jitter.
    iq = make_pulse_train(carrier=20_000, warm_up_drift=-60, phase_curvature=2)
    clipped = np.clip(iq.real, -0.6, 0.6) + 1j * np.clip(iq.imag, -0.6, 0.6)
    assert_same_features(extract_features(clipped), extract_features(iq))


def test_pulses_of_another_transmitter_are_ignored():
    iq = make_pulse_train(long_fraction=0)
    interference = make_pulse_train(seed=1, pulse_count=15, long_fraction=0, carrier=-50_000, snr_db=100)
    mixture = iq.copy()
    mixture[240 : 240 + len(interference)] += interference
    assert_same_features(extract_features(mixture), extract_features(iq))


def test_preamble_of_shorter_pulses_leaves_the_features():
    iq = make_pulse_train(pulse_count=50)
    preamble = make_pulse_train(pulse_count=8, long_fraction=0, short_width=70, period=200)
    assert_same_features(extract_features(np.concatenate((preamble, iq))), extract_features(iq))


def test_standard_errors_match_the_scatter():
    estimates = [extract_features(make_pulse_train(seed, snr_db=15)) for seed in range(30)]
    for name in (CARRIER_OFFSET, "pulse_width", "turn_on_phase", "phase_curvature", "warm_up_drift"):
        values, standard_errors = np.transpose([features[name] for features in estimates])
        assert 0.5 < values.std() / standard_errors.mean() < 2, name


@pytest.mark.parametrize("snr_db", [10, 25, 60])
@pytest.mark.parametrize(("waveform_name", "extractor"), [("ook", EXTRACTORS[0]), ("mode-s", EXTRACTORS[1])])
def test_simulated_standard_gets_its_extractor_and_carrier(waveform_name, extractor, snr_db):
    rng = np.random.default_rng(2)
    waveform = WAVEFORMS[waveform_name]
    radios = [Radio.create_random(rng, waveform) for _ in range(5)]
    bursts = [simulate_packet(waveform_name, radio, rng, snr_db) for radio in radios]
    assert fit_feature_extractor(bursts).name == extractor.name
    for radio, burst in zip(radios, bursts, strict=True):
        features = extractor.extract_features(burst)
        assert features[MODULATION_QUALITY][0] >= MIN_MODULATION_QUALITY
        carrier_ppm = 1e6 * features[CARRIER_OFFSET][0] / waveform.center_frequency
        assert carrier_ppm == pytest.approx(radio.oscillator_ppm, abs=0.5)


@pytest.mark.parametrize("leakage", [0j, 0.04 + 0j, -0.02 + 0.03j])
def test_gap_leakage_equals_injected_value(leakage):
    burst = simulate_packet("mode-s", Radio(oscillator_ppm=12, leakage=leakage), np.random.default_rng(6), snr_db=35)
    features = PulsePositionExtractor.fit([burst]).extract_features(burst)
    assert complex(features["gap_leakage_i"][0], features["gap_leakage_q"][0]) == pytest.approx(leakage, abs=0.006)


def test_pulses_of_about_one_sample_give_the_carrier_alone():
    rng = np.random.default_rng(7)
    iq = simulate_burst("mode-s", Radio(oscillator_ppm=-90), rng)
    decimated = iq[: len(iq) // 8 * 8].reshape(-1, 8).mean(1)
    burst = make_burst(add_noise(np.pad(decimated, 20), 15, rng), WAVEFORMS["mode-s"].sample_rate / 8)
    features = PulsePositionExtractor.fit([burst]).extract_features(burst)
    assert features.keys() == {CARRIER_OFFSET, MODULATION_QUALITY}
    assert features[CARRIER_OFFSET][0] == pytest.approx(-90 * 1090, abs=400)


@pytest.mark.parametrize("waveform_name", sorted(WAVEFORMS.keys() - {"ook", "mode-s"}))
def test_other_standards_are_rejected_singly_and_in_repeated_packets(waveform_name):
    rng = np.random.default_rng(3)
    burst = simulate_packet(waveform_name, Radio.create_random(rng, WAVEFORMS[waveform_name]), rng)
    repeated = make_burst(np.tile(burst.iq, 10), burst.sample_rate)
    for extractor in EXTRACTORS:
        assert extractor.fit([burst]) is None
        assert extractor.fit([repeated]) is None


@pytest.mark.parametrize("symbol_length", [4, 40, 200])
def test_noise_tones_and_fading_envelopes_are_rejected(symbol_length):
    rng = np.random.default_rng(4)
    window = np.hanning(2 * symbol_length + 1) / symbol_length
    signals = {
        "noise": generate_noise(100 * symbol_length, rng),
        "tone": np.pad(np.exp(0.3j * np.arange(100 * symbol_length)), 100),
        "narrowband noise": np.convolve(np.repeat(generate_noise(200, rng), symbol_length), window),
        "BPSK": np.convolve(np.repeat(rng.choice([-1, 1], 200), symbol_length), window),
    }
    for name, iq in signals.items():
        for extractor in EXTRACTORS:
            assert get_quality(extractor, make_burst(add_noise(iq, 30, rng))) < MIN_MODULATION_QUALITY, name


@pytest.mark.parametrize("extractor", EXTRACTORS, ids=lambda extractor: extractor.name)
def test_any_samples_give_finite_features(extractor):
    rng = np.random.default_rng(5)
    specs = extractor.get_feature_specs(SAMPLE_RATE, 433.92e6)
    for _ in range(300):
        run_lengths = rng.choice(rng.integers(1, 90, 2), rng.integers(1, 80))
        levels = rng.choice([0, 1, 1, rng.random(), -1], len(run_lengths))
        if rng.random() < 0.5:
            levels[::2] = 0
        iq = np.repeat(levels, run_lengths)[: rng.choice([1, 2, 50, 10_000, 10_000, 10_000])]
        iq = iq * np.exp(1j * rng.choice([0, np.pi, rng.random()]) * np.arange(len(iq)))
        features = extractor.extract_features(make_burst(add_noise(iq, rng.choice([0, 20, np.inf]), rng)))
        assert {CARRIER_OFFSET, MODULATION_QUALITY} <= features.keys() <= specs.keys()
        values, standard_errors = np.transpose(list(features.values()))
        assert np.isfinite(values).all()
        assert np.isfinite(standard_errors).all()
        assert (standard_errors >= 0).all()


@pytest.mark.parametrize("extractor", EXTRACTORS, ids=lambda extractor: extractor.name)
def test_state_round_trip(extractor):
    assert type(extractor).from_state(extractor.to_state()) == extractor


def test_state_out_of_range_is_rejected():
    with pytest.raises(FseiError, match="pulse_width"):
        PulsePositionExtractor.from_state({"pulse_width": -1})
