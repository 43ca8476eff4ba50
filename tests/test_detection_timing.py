"""Burst boundaries for neighbors, dense traffic, noise-like signals and coarse quantization."""

import numpy as np
import pytest

from fsei_core import FseiError
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import detect_bursts
from fsei_core.io.reader import open_recording
from fsei_training.data.dataset import load_dataset
from fsei_training.data.detector_config import estimate_detector_config
from fsei_training.data.sources import RecordingOptions
from fsei_training.recipe import Recipe
from signals import BURST_AMPLITUDE, make_noise, make_tone, make_tone_bursts
from test_detection import SAMPLE_RATE, TONE_BAND, assert_intervals_match, get_intervals, run_detector

CHUNK_BOUNDARIES = range(777, 100_000, 3001)


def make_ofdm(sample_count):
    """Return QPSK on 52 of 64 subcarriers with a 16-sample cyclic prefix, at the power of a test burst."""
    rng = np.random.default_rng(1)
    symbols = np.zeros((sample_count // 80 + 1, 64), complex)
    symbols[:, np.r_[1:27, 38:64]] = 1j ** rng.integers(4, size=(len(symbols), 52))
    iq = np.fft.ifft(symbols)[:, np.r_[48:64, 0:64]].ravel()[:sample_count]
    return (BURST_AMPLITUDE * iq / iq.std()).astype(np.complex64)


def make_envelope(length, pulse_length):
    return np.resize(np.repeat([1, 0], pulse_length), length)


def write_recording(directory, iq, sample_rate):
    path = directory / "capture.cf32"
    iq.astype(np.complex64).tofile(path)
    return open_recording(path, sample_rate=sample_rate)


def detect_with_estimated_config(directory, iq, sample_rate):
    recording = write_recording(directory, iq, sample_rate)
    return list(detect_bursts(recording, estimate_detector_config([recording], DetectorConfig())))


@pytest.mark.parametrize("pulse_length", [200, 6200], ids=["pulse trains", "packets"])
@pytest.mark.parametrize(
    ("gain", "frequency", "expected_intervals"),
    [
        (1, 0.1, [(10_000, 23_700)]),
        (3, 0.1, [(10_000, 16_200), (17_500, 23_700)]),
        (1, 0.14, [(10_000, 16_200), (17_500, 23_700)]),
    ],
)
def test_neighbors_are_split_only_at_level_or_carrier_step(pulse_length, gain, frequency, expected_intervals):
    envelope = BURST_AMPLITUDE * make_envelope(6200, pulse_length)
    iq = make_noise(50_000)
    iq[10_000:16_200] += envelope * make_tone(6200, 0.1)
    iq[17_500:23_700] += gain * envelope * make_tone(6200, frequency)
    assert_intervals_match(run_detector(iq), expected_intervals)
    assert_intervals_match(run_detector(iq, CHUNK_BOUNDARIES), expected_intervals)


def test_neighbors_are_split_within_detection_band():
    iq = make_tone_bursts(80_000, [(20_000, 35_000), (38_000, 53_000)])
    iq[38_000:53_000] += 2 * BURST_AMPLITUDE * make_tone(15_000, 0.1)
    (_, first_stop), (second_start, _) = get_intervals(run_detector(iq, CHUNK_BOUNDARIES, band=TONE_BAND))
    assert 35_000 < first_stop < second_start < 38_000


@pytest.mark.parametrize(("unit_length", "drift"), [(175, 0.12), (1500, 0), (1500, 0.12)])
def test_train_of_long_or_drifting_pulses_is_one_burst(tmp_path, unit_length, drift):
    rng = np.random.default_rng(0)
    frame_count = 4
    parts = [np.zeros(10_000)]
    for _ in range(frame_count):
        for width in rng.integers(1, 3, 13):
            frequencies = 0.1 + drift * np.exp(-np.arange(width * unit_length) / unit_length)
            parts.append(BURST_AMPLITUDE * np.exp(2j * np.pi * np.cumsum(frequencies)))
            parts.append(np.zeros((3 - width) * unit_length))
        parts.append(np.zeros(35 * unit_length))
    iq = np.concatenate(parts)
    assert len(detect_with_estimated_config(tmp_path, iq + make_noise(len(iq)), SAMPLE_RATE)) == frame_count


def test_pulse_position_frames_10_microseconds_apart_are_resolved(tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(200, 60))
    frames = np.stack((bits, 1 - bits), axis=-1).reshape(len(bits), -1)
    envelope = np.pad(frames, ((0, 0), (10, 10))).ravel()
    iq = make_noise(len(envelope)) + BURST_AMPLITUDE * envelope * make_tone(len(envelope), 0.02)
    intervals = np.array(get_intervals(detect_with_estimated_config(tmp_path, iq, 2e6)))
    frame_starts = 10 + 140 * np.arange(len(frames))
    assert len(intervals) == len(frames)
    assert (intervals[:, 0] <= frame_starts).all()
    assert (intervals[:, 1] >= frame_starts + 120).all()


@pytest.mark.parametrize("interval", [(20_000, 29_000), (20_000, 70_000), (0, 70_000), (20_000, 90_300)])
def test_band_filling_ofdm_is_not_taken_for_gain_step(interval):
    start, stop = interval
    iq = make_noise(90_300)
    iq[start:stop] += make_ofdm(stop - start)
    assert_intervals_match(run_detector(iq), [interval])
    assert run_detector(iq)[0].meta == run_detector(iq, CHUNK_BOUNDARIES)[0].meta


def test_periodic_interference_is_not_taken_for_ofdm():
    iq = make_noise(100_000) + np.resize(make_noise(100, level=0.005, seed=1), 100_000)
    assert run_detector(iq) == []


def test_carrier_at_center_frequency_is_detected_whole():
    expected_intervals = [(30_000, 280_000)]
    assert_intervals_match(run_detector(make_tone_bursts(320_000, expected_intervals, 0)), expected_intervals)


@pytest.mark.parametrize("gain", [0.1, 10])
def test_gain_step_that_scales_dc_offset_yields_no_bursts(gain):
    iq = make_noise(120_000) + 0.025
    iq[41_234:] *= gain
    assert run_detector(iq) == []


@pytest.mark.parametrize("band", [None, TONE_BAND])
@pytest.mark.parametrize("noise_steps", [0.18, 0.24, 0.4])
def test_noise_under_one_converter_step_yields_no_bursts(noise_steps, band):
    iq = make_noise(200_000, noise_steps)
    iq[100_000:104_000] += 20 * make_tone(4000, 0.1)
    ((start, stop),) = get_intervals(run_detector(np.round(iq) / 127, band=band))
    assert 99_000 < start < 100_000
    assert 104_000 < stop < 105_000


@pytest.mark.parametrize("pulse_length", [50, 3050])
def test_burst_with_almost_no_lead_in_is_detected(pulse_length):
    iq = make_noise(3130)
    iq[40:3090] += BURST_AMPLITUDE * make_envelope(3050, pulse_length) * make_tone(3050, 0.1)
    assert_intervals_match(run_detector(iq), [(40, 3090)])


@pytest.mark.parametrize(("slice_length", "expected_length"), [(None, 2**15), (5000, 5000)])
def test_continuous_recordings_are_sliced(tmp_path, slice_length, expected_length):
    sample_count = 5 * 2**15
    (tmp_path / "radio").mkdir()
    (make_ofdm(sample_count) + make_noise(sample_count)).tofile(tmp_path / "radio/run.cf32")
    dataset = load_dataset(tmp_path, RecordingOptions(5e6), keep_outliers=True, slice_length=slice_length)
    lengths = [len(example.burst.iq) for example in dataset.examples]
    assert sum(lengths) == sample_count
    assert set(lengths[:-1]) == {expected_length}


def test_too_short_slice_is_rejected():
    with pytest.raises(FseiError, match="slice_length"):
        Recipe(slice_length=3)


def test_long_packets_with_short_gap_are_not_merged(tmp_path):
    packet_length = 35_000
    symbols = np.repeat(np.random.default_rng(0).choice([-1, 1], packet_length // 10), 10)
    expected_intervals = [(10_000, 45_000), (46_500, 81_500)]
    iq = make_noise(100_000)
    for start, stop in expected_intervals:
        iq[start:stop] += BURST_AMPLITUDE * symbols
    config = estimate_detector_config([write_recording(tmp_path, iq[:46_000], SAMPLE_RATE)], DetectorConfig())
    assert_intervals_match(run_detector(iq, max_gap=config.max_gap), expected_intervals)
