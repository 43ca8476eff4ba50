"""Test signals with known properties. Frequencies are in cycles per sample."""

import numpy as np

from fsei_training.simulation.radios import generate_noise

BURST_AMPLITUDE = 0.32  # 30 dB above the default level of make_noise.


def make_noise(sample_count, level=0.01, seed=0):
    """Return complex Gaussian noise with RMS amplitude `level`."""
    return (level * generate_noise(sample_count, np.random.default_rng(seed))).astype(np.complex64)


def make_tone(sample_count, frequency):
    return np.exp(2j * np.pi * frequency * np.arange(sample_count)).astype(np.complex64)


def make_tone_bursts(sample_count, spans, frequency=0.1, seed=0):
    """Return noise plus a tone at 30 dB SNR in each (start, stop) of `spans`."""
    iq = make_noise(sample_count, seed=seed)
    for start, stop in spans:
        iq[start:stop] += BURST_AMPLITUDE * make_tone(stop - start, frequency)
    return iq


def read_samples(recording):
    """Return the samples of all the segments of `recording` as one array."""
    return np.concatenate([chunk for segment in recording.segments for chunk in segment.read_chunks()])


def read_capture(directory):
    """Return the samples of the first simulated recording in `directory`: two bursts at 1 MS/s and 433.92 MHz."""
    return np.fromfile(directory / "run01.sigmf-data", np.complex64)
