"""Filters, resampling and channel extraction, against direct implementations."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.signal import resample_poly

from fsei_core import FseiError
from fsei_core.detection.band_filter import BandFilter
from fsei_core.detection.channelizer import Channelizer, choose_decimation
from fsei_core.dsp.filters import apply_decimating_filter, shift_frequency
from fsei_core.dsp.resampling import resample_burst


def make_samples(sample_count, seed=0):
    """Return white noise of unit power."""
    components = np.random.default_rng(seed).standard_normal(2 * sample_count) / np.sqrt(2)
    return components.astype(np.float32).view(np.complex64)


def make_phasors(indices, frequency):
    return np.exp(2j * np.pi * frequency * indices).astype(np.complex64)


@pytest.mark.parametrize("sample_count", [50, 5000])
@pytest.mark.parametrize(("tap_count", "decimation"), [(1, 1), (33, 1), (50, 3), (5, 16), (41, 17)])
def test_decimating_filter_equals_the_correlation(sample_count, tap_count, decimation):
    iq = make_samples(sample_count)
    taps = make_samples(tap_count, seed=1)
    expected = np.correlate(iq, taps, "valid")[::decimation]
    np.testing.assert_allclose(apply_decimating_filter(iq, taps, decimation), expected, atol=1e-4)


@pytest.mark.parametrize("sample_count", [0, 63, 1_000_001])
def test_frequency_shift_accumulates_no_error(sample_count):
    iq = make_samples(sample_count)
    expected = iq * make_phasors(np.arange(sample_count), -0.1234)
    np.testing.assert_allclose(shift_frequency(iq, -0.1234), expected, rtol=1e-5)


@pytest.mark.parametrize("sample_count", [1, 1001])
@pytest.mark.parametrize("ratio", ["9", "1/2", "9/20", "12/5", "1/37", "3999/4000"])
def test_resampling_equals_that_of_scipy(sample_count, ratio):
    ratio = Fraction(ratio)
    iq = make_samples(sample_count)
    expected = resample_poly(iq, ratio.numerator, ratio.denominator)
    np.testing.assert_allclose(resample_burst(iq, ratio), expected, atol=1e-5)


@pytest.mark.parametrize("ratio", ["1/56", "3/200"])
def test_two_stage_resampling_keeps_the_passband_and_rejects_aliases(ratio):
    ratio = Fraction(ratio)
    indices = np.arange(20_000)
    passband_output = resample_burst(make_phasors(indices, 0.35 * float(ratio)), ratio)
    expected = make_phasors(np.arange(len(passband_output)), 0.35)
    np.testing.assert_allclose(passband_output[15:-15], expected[15:-15], atol=5e-3)
    for frequency in np.arange(0.65, 9, 0.25) * float(ratio):
        assert np.abs(resample_burst(make_phasors(indices, frequency), ratio)[15:-15]).max() < 3e-3


def test_resampling_rejects_an_oversized_result():
    with pytest.raises(FseiError, match="would exceed"):
        resample_burst(make_samples(20_000), Fraction(1000))


@pytest.mark.parametrize("width", [0.5, 0.1, 0.02, 0.004])
def test_band_filter_has_unit_gain_without_delay_and_rejects_other_frequencies(width):
    low = -0.31
    band_filter = BandFilter((low, low + width), 1.0)
    sample_count = 10 * band_filter.decimation + 1
    indices = np.arange(-band_filter.padding_length, sample_count + band_filter.padding_length)
    for frequency in np.linspace(low, low + width, 5):
        expected = make_phasors(np.arange(0, sample_count, band_filter.decimation), frequency)
        np.testing.assert_allclose(band_filter.filter_samples(make_phasors(indices, frequency)), expected, atol=5e-3)
    for frequency in np.linspace(low + 1.16 * width, low + 1 - 0.16 * width, 500):
        assert np.abs(band_filter.filter_samples(make_phasors(indices, frequency))).max() < 2e-3


@pytest.mark.parametrize("width", [0.5, 0.02])
def test_band_filter_states_its_noise_gain(width):
    band_filter = BandFilter((-0.1, width - 0.1), 1.0)
    power = np.mean(np.abs(band_filter.filter_samples(make_samples(400_000))) ** 2)
    assert power == pytest.approx(band_filter.noise_gain, rel=0.05)


@pytest.mark.parametrize(("start", "center"), [(0, 0.2), (12_345, -0.49), (719, 1.01)])
def test_channel_has_the_stream_samples_at_multiples_of_the_decimation(start, center):
    indices = start + np.arange(10_000)
    envelope = np.hanning(len(indices))
    iq = envelope * (make_phasors(indices, center + 0.015) + 10 * make_phasors(indices, center + 0.035))
    channelizer = Channelizer(iq, start, 64)
    channel_center = channelizer.round_frequency(center)
    decimation = choose_decimation(0.06)
    (channel,) = channelizer.extract_bands(channel_center + np.array([[-0.03, -0.02, 0.02, 0.03]]), decimation)
    expected = (envelope * make_phasors(indices, center + 0.015 - channel_center))[indices % decimation == 0]
    phase = np.angle(np.vdot(expected, channel))
    assert decimation == 16
    np.testing.assert_allclose(channel, expected * np.exp(1j * phase), atol=1e-4)
