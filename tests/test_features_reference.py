"""The reference extractor, on multicarrier bursts with a shared preamble and a random payload."""

import numpy as np
import pytest

from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.errors import FseiError
from fsei_core.features.base import CARRIER_OFFSET, MIN_MODULATION_QUALITY, MODULATION_QUALITY, PreprocessedBurst
from fsei_core.features.reference import ReferenceExtractor

SAMPLE_RATE = 1e6
PREAMBLE_LENGTH = 400
BANDWIDTH = 0.6


def generate_noise(rng, sample_count, bandwidth=BANDWIDTH):
    spectrum = rng.standard_normal(sample_count) + 1j * rng.standard_normal(sample_count)
    spectrum[np.abs(np.fft.fftfreq(sample_count)) > bandwidth / 2] = 0
    noise = np.fft.ifft(spectrum)
    return noise / np.sqrt(np.mean(np.abs(noise) ** 2))


PREAMBLE = generate_noise(np.random.default_rng(100), PREAMBLE_LENGTH)
OTHER_PREAMBLE = generate_noise(np.random.default_rng(101), PREAMBLE_LENGTH)


def wrap_samples(iq):
    iq = np.ascontiguousarray(iq, np.complex64)
    return PreprocessedBurst(iq, find_active_intervals(iq), SAMPLE_RATE)


def make_burst(rng, preamble=PREAMBLE, carrier=0.0, imbalance=0j, leakage=0j, oversampling=1):
    """Return a burst at 30 dB with a random payload, length, delay, phase and echo."""
    iq = np.concatenate((preamble, generate_noise(rng, rng.integers(300, 900))))
    iq = np.pad(iq + imbalance * iq.conj() + leakage, (rng.integers(50, 200), 100))
    frequencies = np.fft.fftfreq(len(iq))
    echo = 0.2 * np.exp(2j * np.pi * (rng.random() - frequencies))
    spectrum = np.zeros(oversampling * len(iq), complex)
    bins = np.rint(frequencies * len(iq)).astype(int)
    spectrum[bins] = np.fft.fft(iq) * (1 + echo) * np.exp(2j * np.pi * frequencies * rng.random())
    iq = oversampling * np.fft.ifft(spectrum)
    iq *= np.exp(2j * np.pi * (carrier / SAMPLE_RATE * np.arange(len(iq)) + rng.random()))
    return wrap_samples(iq + 0.03 * generate_noise(rng, len(iq), 1))


def draw_emitter(rng):
    imbalance, leakage = 0.02 * (rng.standard_normal(2) + 1j * rng.standard_normal(2))
    return {"carrier": 20e3 + rng.uniform(-3e3, 3e3), "imbalance": imbalance, "leakage": leakage}


def get_quality(extractor, burst):
    return extractor.extract_features(burst)[MODULATION_QUALITY][0]


def get_carrier(extractor, burst):
    return extractor.extract_features(burst)[CARRIER_OFFSET][0]


@pytest.fixture(scope="module")
def extractor():
    """Fitted on one burst of each of eight emitters."""
    rng = np.random.default_rng(0)
    return ReferenceExtractor.fit([make_burst(rng, **draw_emitter(rng)) for _ in range(8)])


def test_reference_is_the_shared_part(extractor):
    assert len(extractor.templates[0].reference.waveform) == pytest.approx(PREAMBLE_LENGTH, abs=20)


@pytest.mark.parametrize("carrier", [21e3, 17e3, -150e3])
def test_carrier_is_absolute(extractor, carrier):
    burst = make_burst(np.random.default_rng(1), carrier=carrier)
    assert get_carrier(extractor, burst) == pytest.approx(carrier, abs=150)
    assert get_quality(extractor, burst) > 0.9


@pytest.mark.parametrize(("parameter", "feature"), [("imbalance", "iq_imbalance"), ("leakage", "carrier_leakage")])
def test_impairments_follow_injected_differences(extractor, parameter, feature):
    rng = np.random.default_rng(2)
    values = []
    for injected in (0.02j, 0.02j, 0.05 + 0.02j):
        features = extractor.extract_features(make_burst(rng, carrier=20e3, **{parameter: injected}))
        values.append(complex(features[f"{feature}_cos"][0], features[f"{feature}_sin"][0]))
    assert abs(values[1] - values[0]) < 1
    assert abs(values[2] - values[0]) == pytest.approx(5, abs=1)


def test_identifies_emitters_on_equal_carriers():
    rng = np.random.default_rng(3)
    emitters = [draw_emitter(rng) | {"carrier": 20e3} for _ in range(8)]
    enrolled_bursts = [make_burst(rng, **emitter) for emitter in emitters]
    extractor = ReferenceExtractor.fit(enrolled_bursts)
    names = ["iq_imbalance_cos", "iq_imbalance_sin", "carrier_leakage_cos", "carrier_leakage_sin"]

    def extract_vector(burst):
        features = extractor.extract_features(burst)
        return np.array([features[name][0] for name in names])

    gallery = np.array([extract_vector(burst) for burst in enrolled_bursts])
    for index, emitter in enumerate(emitters):
        assert np.linalg.norm(gallery - extract_vector(make_burst(rng, **emitter)), axis=1).argmin() == index


def test_two_contents_share_one_carrier_scale():
    rng = np.random.default_rng(4)
    preambles = (PREAMBLE, OTHER_PREAMBLE)
    extractor = ReferenceExtractor.fit([make_burst(rng, preamble, **draw_emitter(rng)) for preamble in 6 * preambles])
    for preamble in preambles:
        assert get_carrier(extractor, make_burst(rng, preamble, 19e3)) == pytest.approx(19e3, abs=200)


def test_oversampled_signal_is_decimated():
    rng = np.random.default_rng(5)
    extractor = ReferenceExtractor.fit([make_burst(rng, carrier=200e3, oversampling=12) for _ in range(3)])
    assert extractor.decimation >= 8
    low, high = (get_carrier(extractor, make_burst(rng, carrier=carrier, oversampling=12)) for carrier in (2e5, 23e4))
    assert high - low == pytest.approx(30e3, abs=5)


def test_one_burst_gives_its_repeated_part():
    rng = np.random.default_rng(6)
    preamble = np.tile(generate_noise(rng, 40), 8)
    extractor = ReferenceExtractor.fit([make_burst(rng, preamble)])
    low, high = (get_carrier(extractor, make_burst(rng, preamble, carrier)) for carrier in (0, 2e3))
    assert high - low == pytest.approx(2e3, abs=30)


def test_another_address_matches_a_prefix():
    rng = np.random.default_rng(7)
    enrolled_header = np.concatenate((PREAMBLE[:200], OTHER_PREAMBLE))
    extractor = ReferenceExtractor.fit([make_burst(rng, enrolled_header) for _ in range(3)])
    enrolled_burst = make_burst(rng, enrolled_header)
    other_burst = make_burst(rng, PREAMBLE[:200], carrier=2e3)
    assert get_quality(extractor, other_burst) > MIN_MODULATION_QUALITY
    assert get_carrier(extractor, other_burst) - get_carrier(extractor, enrolled_burst) == pytest.approx(2e3, abs=300)


def make_unrelated_burst(kind, rng):
    n = np.arange(1500)
    bits = np.repeat(rng.choice([-1, 1], len(n)), 4)[n]
    signals = {
        "noise": generate_noise(rng, len(n)),
        "tone": np.exp(0.1j * n),
        "chirp": np.exp(1j * np.pi * 0.5 * (n - 750) ** 2 / 1500),
        "bpsk": bits,
        "msk": np.exp(1j * np.pi / 8 * np.cumsum(bits)),
    }
    return wrap_samples(signals[kind] + 0.05 * generate_noise(rng, len(n), 1))


@pytest.mark.parametrize("kind", ["noise", "tone", "chirp", "bpsk", "msk"])
def test_rejects_signals_without_a_usable_shared_part(extractor, kind):
    rng = np.random.default_rng(8)
    bursts = [make_unrelated_burst(kind, rng) for _ in range(6)]
    for burst_count in (1, 2, 6):
        assert ReferenceExtractor.fit(bursts[:burst_count]) is None
    assert max(get_quality(extractor, burst) for burst in bursts) < 0.2


@pytest.mark.parametrize("sample_count", [1, 2, 63, 70, 300, 5000])
def test_any_samples_give_finite_features(extractor, sample_count):
    rng = np.random.default_rng(sample_count)
    impulse = np.zeros(sample_count)
    impulse[-1] = 1
    signals = (
        np.zeros(sample_count),
        np.ones(sample_count),
        impulse,
        rng.random(sample_count),
        PREAMBLE[:sample_count],
    )
    for burst in map(wrap_samples, signals):
        for candidate in filter(None, (extractor, ReferenceExtractor.fit([burst, burst]))):
            features = candidate.extract_features(burst)
            assert {CARRIER_OFFSET, MODULATION_QUALITY} <= features.keys()
            assert features.keys() <= candidate.get_feature_specs(SAMPLE_RATE, 1e9).keys()
            assert np.isfinite(list(features.values())).all()


def test_state_round_trip(extractor):
    burst = make_burst(np.random.default_rng(9), carrier=20e3)
    restored = ReferenceExtractor.from_state(extractor.to_state())
    assert restored.extract_features(burst) == extractor.extract_features(burst)


@pytest.mark.parametrize(
    "change", [{"decimation": 0}, {"lengths": []}, {"starts": [0, 0]}, {"interleaved_samples": np.zeros(4)}]
)
def test_invalid_state_is_rejected(extractor, change):
    with pytest.raises(FseiError):
        ReferenceExtractor.from_state(extractor.to_state() | change)
