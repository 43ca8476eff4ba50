"""The least-squares impairment fit, against injected values."""

import numpy as np
import pytest

from fsei_core.features.impairments import fit_impairments, get_impairment_features, get_impairment_specs

IMBALANCE = 0.02 - 0.015j
LEAKAGE = -0.03 + 0.02j
COMPRESSION = -0.02 + 0.01j
CARRIER = 0.0123
CHANNEL = np.array([0.1j, 0, 0.8 - 0.4j, 0.3, -0.1j])
SAMPLE_COUNT = 2000


def generate_noise(rng, sample_count=SAMPLE_COUNT, bandwidth=1.0):
    spectrum = rng.standard_normal(sample_count) + 1j * rng.standard_normal(sample_count)
    spectrum[np.abs(np.fft.fftfreq(sample_count)) > bandwidth / 2] = 0
    noise = np.fft.ifft(spectrum)
    return noise / np.sqrt(np.mean(np.abs(noise) ** 2))


def transmit_waveform(waveform, rng, snr_db=30, noise_bandwidth=1.0):
    power = np.abs(waveform) ** 2
    distorted = waveform + IMBALANCE * waveform.conj() + LEAKAGE + COMPRESSION * waveform * (power - np.mean(power**2))
    phase = 2 * np.pi * CARRIER * np.arange(len(waveform)) + 0.4 * np.linspace(-1, 1, len(waveform)) ** 2
    noise = generate_noise(rng, len(waveform), noise_bandwidth) * 10 ** (-snr_db / 20)
    return (np.convolve(distorted, CHANNEL, "same") * np.exp(1j * phase) + noise).astype(np.complex64)


@pytest.mark.parametrize("bandwidth", [1.0, 0.1])
@pytest.mark.parametrize("dc_offset", [0, 0.2j])
def test_recovers_injected_values(bandwidth, dc_offset):
    rng = np.random.default_rng(0)
    waveform = generate_noise(rng, bandwidth=bandwidth)
    iq = transmit_waveform(waveform, rng) + dc_offset
    fit = fit_impairments(7 * iq, 3 * waveform, CARRIER + 0.4 / SAMPLE_COUNT)
    assert fit.carrier == pytest.approx(CARRIER, abs=2e-6)
    assert fit.explained_fraction > 0.99
    assert fit.iq_imbalance.value == pytest.approx(IMBALANCE, abs=0.003)
    assert fit.leakage.value == pytest.approx(LEAKAGE, abs=0.003)
    assert fit.compression.value == pytest.approx(COMPRESSION, abs=0.003)


@pytest.mark.parametrize("noise_bandwidth", [1.0, 0.3])
def test_standard_errors_match_the_scatter(noise_bandwidth):
    rng = np.random.default_rng(1)
    waveform = generate_noise(rng, 500, bandwidth=0.25)
    z_scores = []
    for _ in range(100):
        fit = fit_impairments(transmit_waveform(waveform, rng, 15, noise_bandwidth), waveform, CARRIER)
        z_scores.append(
            [
                (fit.carrier - CARRIER) / fit.carrier_error,
                (fit.iq_imbalance.value - IMBALANCE).real / fit.iq_imbalance.standard_error,
                (fit.leakage.value - LEAKAGE).imag / fit.leakage.standard_error,
                (fit.compression.value - COMPRESSION).real / fit.compression.standard_error,
            ]
        )
    assert np.sqrt(np.mean(np.square(z_scores), axis=0)) == pytest.approx(1, abs=0.25)


def test_mask_excludes_interference():
    rng = np.random.default_rng(2)
    waveform = generate_noise(rng)
    iq = transmit_waveform(waveform, rng)
    mask = np.ones(SAMPLE_COUNT, bool)
    mask[500:900] = False
    iq[~mask] = 10
    fit = fit_impairments(iq, waveform, CARRIER, mask=mask)
    assert fit.explained_fraction > 0.99
    assert fit.leakage.value == pytest.approx(LEAKAGE, abs=0.003)


def test_taps_equal_the_channel_through_a_mask_with_many_gaps():
    rng = np.random.default_rng(8)
    waveform = generate_noise(rng)
    mask = rng.random(SAMPLE_COUNT) < 0.6
    iq = transmit_waveform(waveform, rng, snr_db=45)
    fit = fit_impairments(np.where(mask, iq, 10), waveform, CARRIER, mask=mask)
    expected = np.pad(CHANNEL, 2)
    assert fit.taps / fit.taps[4] == pytest.approx(expected / expected[4], abs=0.002)


def test_omits_coefficients_that_the_waveform_does_not_determine():
    rng = np.random.default_rng(3)
    constant_envelope = np.exp(1j * np.cumsum(np.repeat(rng.choice([-1, 1], 500), 4)) * np.pi / 8)
    fit = fit_impairments(transmit_waveform(constant_envelope, rng), constant_envelope, CARRIER)
    assert fit.iq_imbalance.value == pytest.approx(IMBALANCE, abs=0.003)
    assert "compression" not in get_impairment_features(fit, is_phase_known=True)

    real_waveform = np.sqrt(2) * generate_noise(rng).real
    fit = fit_impairments(transmit_waveform(real_waveform, rng), real_waveform, CARRIER)
    expected_names = {"compression", "am_to_pm", "carrier_leakage"}
    assert get_impairment_features(fit, is_phase_known=False).keys() == expected_names


@pytest.mark.parametrize("is_phase_known", [True, False])
def test_every_feature_has_a_spec(is_phase_known):
    rng = np.random.default_rng(4)
    waveform = generate_noise(rng)
    fit = fit_impairments(transmit_waveform(waveform, rng), waveform, CARRIER)
    features = get_impairment_features(fit, is_phase_known=is_phase_known)
    assert features.keys() == get_impairment_specs(is_phase_known=is_phase_known).keys()
    assert features["compression"][0] == pytest.approx(-100 * COMPRESSION.real, abs=0.3)


@pytest.mark.parametrize("rotation", [0, 1, 2.5])
def test_arbitrary_phase_features_ignore_the_waveform_phase(rotation):
    rng = np.random.default_rng(5)
    waveform = generate_noise(rng)
    fit = fit_impairments(transmit_waveform(waveform, rng, 40), waveform * np.exp(1j * rotation), CARRIER)
    features = get_impairment_features(fit, is_phase_known=False)
    angle = np.angle(LEAKAGE**2 / IMBALANCE)
    assert features["iq_imbalance"][0] == pytest.approx(100 * abs(IMBALANCE), abs=0.1)
    assert features["carrier_leakage"][0] == pytest.approx(100 * abs(LEAKAGE), abs=0.1)
    assert features["leakage_angle_cos"][0] == pytest.approx(np.cos(angle), abs=0.05)
    assert features["leakage_angle_sin"][0] == pytest.approx(np.sin(angle), abs=0.05)


def test_noise_and_tones_are_unexplained():
    rng = np.random.default_rng(6)
    waveform = generate_noise(rng)
    for iq in (generate_noise(rng), np.exp(2j * np.pi * CARRIER * np.arange(SAMPLE_COUNT))):
        assert fit_impairments(iq, waveform, CARRIER).explained_fraction < 0.05


def test_short_or_silent_input_returns_none():
    waveform = generate_noise(np.random.default_rng(7))
    assert fit_impairments(waveform[:3], waveform[:3]) is None
    assert fit_impairments(np.zeros_like(waveform), waveform) is None
    assert fit_impairments(waveform, np.zeros_like(waveform)) is None
