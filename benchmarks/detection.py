"""The burst detector on dense traffic, against rtl_433's decoders, and on noise with gain steps.

Usage: detection.py [mode-s] [rtl-433] [noise]. The first two need the real recordings, and the second needs rtl_433.
"""

import json
import subprocess
import sys
from collections import defaultdict

import numpy as np

from common import REAL_DATA, format_count, print_table
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import detect_bursts
from fsei_core.detection.power_detector import PowerDetector
from fsei_core.io.reader import open_recording
from fsei_training.data.detector_config import estimate_detector_config

MODE_S_FIRST_LONG_FORMAT = 16
MODE_S_SHORT_FRAME_SAMPLES = 128
MODE_S_LONG_FRAME_SAMPLES = 240
MIN_FRAME_COVERAGE = 0.95
# rtl_433 reports the start of a package, which can precede the first strong pulse.
DECODE_TIME_TOLERANCE = 0.005
MAX_BURSTS_PER_FRAME = 2
NOISE_SAMPLE_RATE = 250_000
NOISE_SECONDS = 3600
GAIN_RANGE_DB = 30
GAIN_INTERVAL_SECONDS = (0.5, 10)


def detect_intervals(path):
    """Return the bursts' (start, stop) rows in samples, as `fsei inspect` detects them, and the sample rate."""
    recording = open_recording(path)
    bursts = detect_bursts(recording, estimate_detector_config([recording], DetectorConfig()))
    intervals = [burst.stream_range for burst in bursts]
    return np.array(intervals).reshape(-1, 2), recording.require_sample_rate()


def measure_mode_s():
    directory = REAL_DATA / "adsb"
    starts, formats = np.loadtxt(directory / "modes1-frames.csv", int, delimiter=",", skiprows=1, usecols=(0, 1)).T
    lengths = np.where(formats >= MODE_S_FIRST_LONG_FORMAT, MODE_S_LONG_FRAME_SAMPLES, MODE_S_SHORT_FRAME_SAMPLES)
    intervals, _ = detect_intervals(directory / "modes1_1090M_2000k.cu8")
    # Bursts × frames: the fraction of the frame that the burst covers.
    coverage = (np.minimum(intervals[:, 1:], starts + lengths) - np.maximum(intervals[:, :1], starts)) / lengths
    frame_counts = (coverage > 1 - MIN_FRAME_COVERAGE).sum(axis=1)
    has_own_burst = (coverage[frame_counts == 1] >= MIN_FRAME_COVERAGE).any(axis=0)
    row = (len(intervals), format_count(has_own_burst), format_count(frame_counts[frame_counts > 0] > 1))
    print_table("Mode S", ("bursts", "frames with a burst of their own", "bursts over a frame that hold two"), [row])


def decode_frame_times(path):
    """Return the time in seconds of each frame that rtl_433 decodes."""
    result = subprocess.run(["rtl_433", "-F", "json", "-r", path], capture_output=True, text=True, check=True)
    return np.array([float(json.loads(line)["time"].strip("@s")) for line in result.stdout.splitlines()])


def measure_rtl_433():
    results_by_set = defaultdict(list)
    for path in sorted(REAL_DATA.rglob("*.cu8")):
        frame_times = decode_frame_times(path)
        if not len(frame_times):
            continue
        intervals, sample_rate = detect_intervals(path)
        starts, stops = intervals.T[:, :, np.newaxis] / sample_rate
        is_covering = (starts - DECODE_TIME_TOLERANCE <= frame_times) & (frame_times <= stops)
        set_name = path.relative_to(REAL_DATA).parts[0]
        results_by_set[set_name].append((is_covering.any(), len(intervals), len(frame_times)))
    rows = []
    for set_name, results in results_by_set.items():
        is_covered, burst_counts, frame_counts = np.array(results).T
        is_within_limit = burst_counts <= MAX_BURSTS_PER_FRAME * frame_counts
        bursts_per_frame = f"{burst_counts.sum() / frame_counts.sum():.2f}"
        rows.append((set_name, format_count(is_covered), bursts_per_frame, format_count(is_within_limit)))
    headings = ("set", "captures with a burst at a decoded time", "bursts per frame", "captures with at most 2")
    print_table("Captures that rtl_433 decodes", headings, rows)


def measure_noise():
    rng = np.random.default_rng(0)
    detector = PowerDetector(DetectorConfig(), NOISE_SAMPLE_RATE)
    remaining_count = NOISE_SECONDS * NOISE_SAMPLE_RATE
    burst_count = 0
    gain_count = 0
    while remaining_count:
        sample_count = min(int(rng.uniform(*GAIN_INTERVAL_SECONDS) * NOISE_SAMPLE_RATE), remaining_count)
        noise = rng.standard_normal(2 * sample_count, np.float32)
        noise *= 10 ** (-rng.uniform(0, GAIN_RANGE_DB) / 20)
        burst_count += len(detector.push_samples(noise.view(np.complex64)))
        remaining_count -= sample_count
        gain_count += 1
    burst_count += len(detector.flush())
    row = (NOISE_SECONDS, f"{NOISE_SAMPLE_RATE:,}", gain_count - 1, burst_count)
    print_table("Noise with gain steps", ("seconds", "sample rate, S/s", "gain steps", "bursts"), [row])


MEASUREMENTS = {"mode-s": measure_mode_s, "rtl-433": measure_rtl_433, "noise": measure_noise}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[name]()
