from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.power_detector import PowerDetector
from fsei_core.dsp.filters import apply_bandpass
from signals import make_noise, make_tone, make_tone_bursts

SAMPLE_RATE = 250e3
TONE_BAND = (10e3, 40e3)
MIN_LEADING_MARGIN = 32
MAX_MARGIN = 128


def run_detector(iq, chunk_boundaries=(), **options):
    detector = PowerDetector(DetectorConfig(**options), SAMPLE_RATE)
    bursts = []
    for chunk in np.split(iq, sorted(chunk_boundaries)):
        bursts += detector.push_samples(chunk)
    return bursts + detector.flush()


def get_intervals(bursts):
    return [(burst.meta["start_sample"], burst.meta["start_sample"] + len(burst.iq)) for burst in bursts]


def assert_intervals_match(bursts, expected_intervals):
    """Assert that each burst contains its expected interval and a leading margin, within MAX_MARGIN samples."""
    intervals = get_intervals(bursts)
    assert len(intervals) == len(expected_intervals), intervals
    for (start, stop), (expected_start, expected_stop) in zip(intervals, expected_intervals, strict=True):
        assert expected_start - MAX_MARGIN <= start <= max(expected_start - MIN_LEADING_MARGIN, 0)
        assert expected_stop <= stop <= expected_stop + MAX_MARGIN


@given(st.lists(st.integers(0, 60_000), max_size=30), st.sampled_from([None, TONE_BAND]))
def test_bursts_are_independent_of_chunk_boundaries(chunk_boundaries, band):
    iq = make_tone_bursts(60_000, [(9000, 12_000), (30_000, 30_500), (57_000, 60_000)])
    expected = run_detector(iq, band=band)
    actual = run_detector(iq, chunk_boundaries, band=band)
    assert len(expected) == 3
    assert [burst.meta for burst in actual] == [burst.meta for burst in expected]
    for burst, (start, stop) in zip(actual, get_intervals(actual), strict=True):
        np.testing.assert_array_equal(burst.iq, iq[start:stop])


def test_bursts_at_stream_start_and_end_are_detected():
    expected_intervals = [(0, 1500), (20_000, 23_000), (38_000, 40_000)]
    bursts = run_detector(make_tone_bursts(40_000, expected_intervals))
    assert_intervals_match(bursts, expected_intervals)
    assert [burst.meta["snr_db"] for burst in bursts] == pytest.approx([30] * 3, abs=1)


def test_pulse_train_is_detected_as_one_burst():
    pulses = [(start, start + 120) for start in range(10_000, 70_000, 3000)]
    assert_intervals_match(run_detector(make_tone_bursts(90_000, pulses)), [(10_000, 67_120)])


@pytest.mark.parametrize("gain", [0.1, 10])
def test_noise_floor_tracks_gain_step(gain):
    expected_intervals = [(90_000, 92_000)]
    iq = make_tone_bursts(120_000, expected_intervals)
    iq[41_234:] *= gain
    assert_intervals_match(run_detector(iq), expected_intervals)


def test_burst_is_detected_with_large_dc_offset():
    expected_intervals = [(20_000, 22_000)]
    iq = make_tone_bursts(50_000, expected_intervals) + 5
    assert_intervals_match(run_detector(iq), expected_intervals)


@pytest.mark.parametrize("carrier_start", [0, 20_000])
def test_continuous_carrier_is_split_into_contiguous_bursts(carrier_start):
    sample_count = 300_000
    max_duration = 0.1
    iq = make_tone_bursts(sample_count, [(carrier_start, sample_count)])
    intervals = get_intervals(run_detector(iq, max_duration=max_duration))
    assert intervals[0][0] <= carrier_start
    assert intervals[-1][1] == sample_count
    assert all(previous[1] == current[0] for previous, current in pairwise(intervals))
    assert max(stop - start for start, stop in intervals) <= max_duration * SAMPLE_RATE + MAX_MARGIN


@pytest.mark.parametrize("bandwidth", [1, 0.3, 0.05])
def test_white_or_filtered_noise_yields_no_bursts(bandwidth):
    iq = make_noise(1_000_000)
    if bandwidth < 1:
        iq = apply_bandpass(iq, 0.1, 0.1 + bandwidth)[5000:-5000]
    assert run_detector(iq) == []


@pytest.mark.parametrize("value", [0, 0.5])
def test_constant_input_yields_no_bursts(value):
    assert run_detector(np.full(50_000, value, np.complex64)) == []


def test_non_finite_samples_are_replaced():
    expected_intervals = [(20_000, 22_000)]
    iq = make_tone_bursts(50_000, expected_intervals)
    iq[[100, 21_000, 40_000]] = [np.nan, np.inf, -np.inf]
    bursts = run_detector(iq)
    assert_intervals_match(bursts, expected_intervals)
    assert np.isfinite(bursts[0].iq).all()


def test_stronger_out_of_band_signal_is_not_detected():
    iq = make_tone_bursts(80_000, [(20_000, 23_000)])
    iq[50_000:55_000] += 3 * make_tone(5000, -0.3) * np.hanning(5000)
    assert len(run_detector(iq)) == 2
    intervals = get_intervals(run_detector(iq, band=TONE_BAND))
    assert len(intervals) == 1
    start, stop = intervals[0]
    assert start < 20_000
    assert 23_000 < stop < 25_000


def test_detector_recovers_after_dc_offset_step():
    expected_intervals = [(200_000, 202_000), (250_000, 252_000)]
    iq = make_tone_bursts(300_000, expected_intervals)
    iq[30_000:] += 0.1
    # Until max_duration has elapsed, the step may be a carrier, so it is reported as the first burst.
    assert_intervals_match(run_detector(iq, max_duration=0.5)[1:], expected_intervals)


@pytest.mark.parametrize("band", [None, TONE_BAND, (23e3, 27e3)])
def test_a_burst_is_completed_by_the_last_missing_sample(band):
    iq = make_tone_bursts(1_000_000, [(300_000, 320_000)])
    detector = PowerDetector(DetectorConfig(band=band), SAMPLE_RATE)
    bursts = []
    start = 0
    while (stop := start + detector.missing_sample_count) <= len(iq):
        assert detector.push_samples(iq[start : stop - 1]) == []
        assert detector.missing_sample_count == 1
        bursts += detector.push_samples(iq[stop - 1 : stop])
        start = stop
    assert len(bursts) == 1
