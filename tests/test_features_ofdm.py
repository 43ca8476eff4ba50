"""The OFDM feature extractor, against injected values."""

import json

import numpy as np
import pytest
from scipy.signal import resample_poly

from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.errors import FseiError
from fsei_core.features.base import CARRIER_OFFSET, MODULATION_QUALITY, PreprocessedBurst
from fsei_core.features.ofdm import OfdmExtractor
from fsei_training import train
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.radios import Radio, draw_channel, generate_noise, simulate_burst
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.waveforms.registry import WAVEFORMS
from fsei_training.simulation.writer import write_recordings

WIFI = WAVEFORMS["wifi"]
RADIO = Radio(oscillator_ppm=12, iq_gain_db=0.4, iq_phase_deg=-2, leakage=0.03 - 0.04j)
CARRIER = RADIO.oscillator_ppm * 1e-6 * WIFI.center_frequency
FIELD_LENGTH = 160
PERIOD = 16
PREAMBLE_STATE = {"estimator": "legacy_preamble", "center": 0.0, "period": 16.0}
REPETITION_STATE = {"estimator": "repetition", "center": 0.0, "lag": 64, "window_length": 14}
PREAMBLE_EXTRACTOR = OfdmExtractor.from_state(PREAMBLE_STATE)
REPETITION_EXTRACTOR = OfdmExtractor.from_state(REPETITION_STATE)


def make_burst(iq, rng, sample_rate=WIFI.sample_rate, snr_db=35, margin=100):
    iq = np.pad(iq / iq.std(), margin)
    iq = (iq + generate_noise(len(iq), rng) * 10 ** (-snr_db / 20)).astype(np.complex64)
    return PreprocessedBurst(iq, find_active_intervals(iq), sample_rate)


def make_packet(rng, radio=RADIO, multipath_db=-6):
    return simulate_burst("wifi", radio, rng, impulse_response=draw_channel(multipath_db, rng))


def make_ofdm_symbols(rng, fft_length, guard_length, subcarrier_count, symbol_count=40):
    subcarriers = np.setdiff1d(np.arange(-subcarrier_count // 2, subcarrier_count // 2 + 1), [0])
    spectra = np.zeros((symbol_count, fft_length), complex)
    spectra[:, subcarriers] = 1j ** rng.integers(4, size=(symbol_count, len(subcarriers)))
    symbols = np.fft.ifft(spectra)
    iq = np.hstack((symbols[:, -guard_length:], symbols)).ravel()
    return iq / iq.std()


def shift_carrier(iq, frequency):
    return iq * np.exp(2j * np.pi * frequency * np.arange(len(iq)))


def extract_values(extractor, burst):
    return {name: value for name, (value, _) in extractor.extract_features(burst).items()}


@pytest.mark.parametrize(
    ("up", "down", "sample_rate", "frequency_shift"),
    [(1, 1, 20e6, 0), (5, 4, 25e6, 2e6), (192, 125, 30.72e6, 0), (4, 1, 80e6, -17e6), (1, 1, 10e6, 0), (5, 4, 1e6, 0)],
)
def test_recovers_injected_values_at_any_sample_rate(up, down, sample_rate, frequency_shift):
    rng = np.random.default_rng(0)
    packets = [
        shift_carrier(resample_poly(make_packet(rng), up, down), frequency_shift / sample_rate) for _ in range(5)
    ]
    bursts = [make_burst(packet, rng, sample_rate) for packet in packets]
    extractor = OfdmExtractor.fit(bursts[:1])
    rows = [extract_values(extractor, burst) for burst in bursts]
    values = {name: np.median([row[name] for row in rows]) for name in extractor.get_feature_specs(sample_rate, 1e9)}

    clock_ratio = sample_rate * down / up / WIFI.sample_rate
    quadrature_gain = 10 ** (RADIO.iq_gain_db / 20) * np.exp(1j * np.radians(RADIO.iq_phase_deg))
    imbalance = (1 - quadrature_gain) / (1 + quadrature_gain)
    leakage = 2 * RADIO.leakage / (1 + quadrature_gain)
    assert values[MODULATION_QUALITY] > 0.98
    assert values[CARRIER_OFFSET] == pytest.approx(CARRIER * clock_ratio + frequency_shift, abs=150 * clock_ratio)
    assert values["iq_imbalance_cos"] == pytest.approx(100 * imbalance.real, abs=0.3)
    assert values["iq_imbalance_sin"] == pytest.approx(100 * imbalance.imag, abs=0.3)
    assert values["leakage_level"] == pytest.approx(20 * np.log10(abs(leakage)), abs=0.7)
    assert values["leakage_phase_cos"] == pytest.approx(np.cos(np.angle(leakage)), abs=0.07)
    assert values["leakage_phase_sin"] == pytest.approx(np.sin(np.angle(leakage)), abs=0.07)
    assert values["compression"] == pytest.approx(0, abs=0.5)


def test_recovers_compression():
    rng = np.random.default_rng(10)
    radio = Radio(distortion=0.04)
    values = extract_values(PREAMBLE_EXTRACTOR, make_burst(make_packet(rng, radio), rng, snr_db=45))
    assert values["compression"] == pytest.approx(100 * radio.distortion / WIFI.cubic_residual_std, abs=0.5)


def test_fits_a_truncated_preamble_without_margins():
    rng = np.random.default_rng(1)
    burst = make_burst(make_packet(rng)[PERIOD : FIELD_LENGTH + 3 * PERIOD], rng, margin=0)
    values = extract_values(OfdmExtractor.fit([burst]), burst)
    assert values[CARRIER_OFFSET] == pytest.approx(CARRIER, abs=500)
    assert values["leakage_level"] == pytest.approx(20 * np.log10(abs(RADIO.leakage)), abs=1.5)


def test_carrier_error_covers_a_timing_step_between_the_fields():
    rng = np.random.default_rng(12)
    oversampled = resample_poly(make_packet(rng, multipath_db=0), 2, 1)
    iq = np.concatenate((oversampled[: 2 * FIELD_LENGTH : 2], oversampled[2 * FIELD_LENGTH + 1 :: 2]))
    carrier, error = PREAMBLE_EXTRACTOR.extract_features(make_burst(iq, rng))[CARRIER_OFFSET]
    _, regular_error = PREAMBLE_EXTRACTOR.extract_features(make_burst(oversampled[::2], rng))[CARRIER_OFFSET]
    assert carrier == pytest.approx(CARRIER, abs=2 * error)
    assert error > 10 * regular_error


def test_finds_the_preamble_after_interference():
    rng = np.random.default_rng(2)
    iq = np.concatenate((generate_noise(100, rng), np.zeros(1000), make_packet(rng, multipath_db=-20)))
    values = extract_values(PREAMBLE_EXTRACTOR, make_burst(iq, rng))
    assert values[CARRIER_OFFSET] == pytest.approx(CARRIER, abs=300)


@pytest.mark.parametrize("extractor", [PREAMBLE_EXTRACTOR, REPETITION_EXTRACTOR])
def test_a_batch_gives_each_burst_its_own_features(extractor):
    rng = np.random.default_rng(14)
    bursts = [
        make_burst(make_packet(rng), rng),
        make_burst(generate_noise(300, rng), rng),
        make_burst(np.concatenate((generate_noise(100, rng), np.zeros(1000), make_packet(rng))), rng),
        make_burst(make_packet(rng)[:256], rng, sample_rate=10e6, margin=0),
    ]
    assert extractor.extract_batch(bursts) == [extractor.extract_features(burst) for burst in bursts]
    assert extractor.extract_batch([]) == []


def test_measures_amplitude_slope_and_carrier_settling():
    rng = np.random.default_rng(3)
    packet = make_packet(rng)[: 2 * FIELD_LENGTH + PERIOD]
    time = np.arange(len(packet)) / PERIOD - 5
    transient = (1 + 0.004 * time) * np.exp(1j * np.radians(-1.5) * time**2 / 2)
    steady_values = extract_values(PREAMBLE_EXTRACTOR, make_burst(packet, rng))
    values = extract_values(PREAMBLE_EXTRACTOR, make_burst(packet * transient, rng))
    assert steady_values["amplitude_slope"] == pytest.approx(0, abs=0.15)
    assert steady_values["carrier_settling"] == pytest.approx(0, abs=0.15)
    assert values["amplitude_slope"] == pytest.approx(0.4, abs=0.15)
    assert values["carrier_settling"] == pytest.approx(-1.5, abs=0.15)


@pytest.mark.parametrize("snr_db", [15, 35])
def test_distinguishes_a_second_transmit_chain_from_multipath(snr_db):
    rng = np.random.default_rng(4)
    packet = WIFI.encode(WIFI.make_payload(0, rng))[: 2 * FIELD_LENGTH]
    stf_period = packet[PERIOD : 2 * PERIOD]
    ltf_symbol = packet[-4 * PERIOD :]
    indices = np.arange(FIELD_LENGTH) + 4  # A cyclic shift of -200 ns.
    shifted = np.concatenate((stf_period.take(indices, mode="wrap"), ltf_symbol.take(indices - 32, mode="wrap")))
    one_chain = make_burst(packet + 1j * np.roll(packet, -4), rng, snr_db=snr_db)
    two_chains = make_burst(packet + 1j * shifted, rng, snr_db=snr_db)
    assert extract_values(PREAMBLE_EXTRACTOR, one_chain)["cyclic_shift"] < 0.2
    assert extract_values(PREAMBLE_EXTRACTOR, two_chains)["cyclic_shift"] > 0.6


@pytest.mark.parametrize(
    ("extractor", "names"),
    [
        (
            PREAMBLE_EXTRACTOR,
            [CARRIER_OFFSET, "iq_imbalance_cos", "compression", "amplitude_slope", "carrier_settling"],
        ),
        (REPETITION_EXTRACTOR, [CARRIER_OFFSET]),
    ],
)
def test_standard_errors_match_the_scatter(extractor, names):
    rng = np.random.default_rng(5)
    packet = make_packet(rng)
    rows = [extractor.extract_features(make_burst(packet, rng, snr_db=18)) for _ in range(60)]
    for name in names:
        values, standard_errors = np.transpose([row[name] for row in rows])
        assert 0.6 < values.std() / standard_errors.mean() < 1.6, name


@pytest.mark.parametrize(
    ("fft_length", "guard_length", "subcarrier_count", "carrier"),
    [(64, 16, 52, 0.002), (256, 32, 100, 0.0837), (1024, 72, 600, -0.0002)],
)
def test_uses_the_cyclic_prefix_without_a_preamble(fft_length, guard_length, subcarrier_count, carrier):
    rng = np.random.default_rng(6)
    iq = make_ofdm_symbols(rng, fft_length, guard_length, subcarrier_count, symbol_count=100) + 0.05j
    iq = shift_carrier(np.convolve(iq, draw_channel(-15, rng)[:3]), carrier)
    burst = make_burst(iq, rng, sample_rate=1e6, snr_db=25)
    extractor = OfdmExtractor.fit([burst])
    values = extract_values(extractor, burst)
    assert extractor.to_state()["lag"] == fft_length
    assert values[MODULATION_QUALITY] > 0.9
    assert values[CARRIER_OFFSET] == pytest.approx(carrier * 1e6, abs=0.002 * 1e6 / fft_length)
    assert values["leakage_level"] == pytest.approx(20 * np.log10(0.05), abs=3)


@pytest.mark.parametrize("kind", [*sorted(set(WAVEFORMS) - {"wifi"}), "noise", "narrowband noise", "tone"])
@pytest.mark.parametrize("snr_db", [8, 30])
def test_rejects_other_signals(kind, snr_db):
    rng = np.random.default_rng(7)
    if kind in WAVEFORMS:
        iq = simulate_burst(kind, RADIO, rng, impulse_response=draw_channel(-15, rng))
    elif kind == "tone":
        iq = shift_carrier(np.ones(3000), 1 / PERIOD)
    else:
        iq = np.convolve(generate_noise(3000, rng), np.ones(1 if kind == "noise" else 30))
    burst = make_burst(iq, rng, snr_db=snr_db)
    assert OfdmExtractor.fit([burst]) is None
    assert extract_values(PREAMBLE_EXTRACTOR, burst)[MODULATION_QUALITY] < 0.5
    assert extract_values(REPETITION_EXTRACTOR, burst)[MODULATION_QUALITY] < 0.5


@pytest.mark.parametrize("kind", ["ook", "fsk"])
def test_rejects_repeated_frames(kind):
    rng = np.random.default_rng(13)
    frame = simulate_burst(kind, RADIO, rng)[:3000]
    gap = np.zeros(len(frame) if kind == "fsk" else 100)
    assert OfdmExtractor.fit([make_burst(np.tile(np.append(frame, gap), 5), rng, snr_db=15)]) is None


def test_rejects_a_preamble_that_is_one_stf_line_off():
    rng = np.random.default_rng(8)
    burst = make_burst(shift_carrier(make_packet(rng), 1 / PERIOD), rng)
    assert extract_values(PREAMBLE_EXTRACTOR, burst)[MODULATION_QUALITY] < 0.5


@pytest.mark.parametrize("sample_count", [1, 2, 17, 70, 100, 130, 180, 200, 330, 5000])
def test_returns_finite_estimates_for_any_samples(sample_count):
    rng = np.random.default_rng(sample_count)
    packet = np.resize(make_packet(rng), sample_count + 100)
    impulses = np.where(rng.random(sample_count) < 0.02, 30, 0)
    signals = [np.zeros(sample_count), np.ones(sample_count), impulses, generate_noise(sample_count, rng)]
    signals += [packet[:sample_count], packet[100:], np.resize(packet[PERIOD : 2 * PERIOD], sample_count)]
    extractors = [PREAMBLE_EXTRACTOR, REPETITION_EXTRACTOR, OfdmExtractor.from_state(PREAMBLE_STATE | {"period": 12.5})]
    for iq in signals:
        iq = iq.astype(np.complex64)
        burst = PreprocessedBurst(iq, find_active_intervals(iq), WIFI.sample_rate)
        for extractor in filter(None, [*extractors, OfdmExtractor.fit([burst])]):
            features = extractor.extract_features(burst)
            assert {CARRIER_OFFSET, MODULATION_QUALITY} <= features.keys() <= extractor.get_feature_specs(1, 1).keys()
            assert np.isfinite(list(features.values())).all()


@pytest.mark.parametrize("start", [0, 2 * FIELD_LENGTH])
def test_state_round_trip(start):
    rng = np.random.default_rng(9)
    extractor = OfdmExtractor.fit([make_burst(make_packet(rng, multipath_db=-20)[start:], rng)])
    state = json.loads(json.dumps(extractor.to_state()))
    assert state["estimator"] == ("repetition" if start else "legacy_preamble")
    assert OfdmExtractor.from_state(state) == extractor


@pytest.mark.parametrize(
    ("state", "key", "value"),
    [
        (PREAMBLE_STATE, "estimator", "pilots"),
        (PREAMBLE_STATE, "center", 0.7),
        (PREAMBLE_STATE, "period", 0),
        (REPETITION_STATE, "lag", 1),
        (REPETITION_STATE, "window_length", 0),
    ],
)
def test_rejects_invalid_state(state, key, value):
    with pytest.raises(FseiError, match=key):
        OfdmExtractor.from_state(state | {key: value})


def test_identifies_ten_simulated_emitters_on_equal_carriers(tmp_path):
    write_recordings(simulate_scenario("wifi", seed=11, bursts=1, equal_carriers=True), tmp_path)
    model = train(tmp_path / "enrol", "physical", shots=5)
    examples = load_dataset(tmp_path / "test").examples
    verdicts = model.identify([example.burst for example in examples])
    assert {verdict.signal_class for verdict in verdicts} == {"ofdm"}
    is_correct = [verdict.best_match == example.label for verdict, example in zip(verdicts, examples, strict=True)]
    assert sum(is_correct) >= 45  # Of 50 transmissions, so that an undetected one counts as an error.
