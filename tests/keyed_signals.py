"""On-off keyed and FSK bursts whose hardware parameters are known exactly. Times are in seconds."""

import numpy as np

from fsei_training.simulation.radios import generate_noise

SAMPLE_RATE = 250e3
MARGIN_SAMPLES = 96
NOISE_STD = 0.02


def add_margins_and_noise(iq, rng):
    padded = np.pad(iq * np.exp(2j * np.pi * rng.random()), MARGIN_SAMPLES)
    return (padded + NOISE_STD * generate_noise(len(padded), rng)).astype(np.complex64)


def make_ook_burst(
    rng, carrier=20e3, pulse_width=400e-6, clock_ppm=0.0, rise_time=24e-6, carrier_slope=0.0, turn_on_phase=0.0
):
    """Return 24 pulses, 1 ms or 2 ms apart. `carrier_slope` is in Hz/s and `turn_on_phase` in radians."""
    starts = np.cumsum(np.append(0, rng.integers(1, 3, 23))) * 1e-3 / (1 + clock_ppm * 1e-6)
    time = np.arange(round((starts[-1] + pulse_width + rise_time) * SAMPLE_RATE)) / SAMPLE_RATE
    pulse_time = time - starts[np.searchsorted(starts, time, side="right") - 1]
    envelope = np.clip(np.minimum(pulse_time, pulse_width + rise_time - pulse_time) / rise_time, 0, 1)
    phase = 2 * np.pi * (carrier * time + carrier_slope / 2 * (time - time.mean()) ** 2)
    phase += turn_on_phase * (pulse_time < pulse_width / 4)
    return add_margins_and_noise(envelope * np.exp(1j * phase), rng)


def make_fsk_burst(rng, carrier=10e3, deviation=25e3, clock_ppm=0.0):
    """Return 160 random bits of 2-FSK at 5 kBd."""
    bits = rng.choice((-1, 1), 160)
    symbol_rate = 5e3 * (1 + clock_ppm * 1e-6)
    oversampling = 16
    time = np.arange(int(len(bits) / symbol_rate * SAMPLE_RATE) * oversampling) / (SAMPLE_RATE * oversampling)
    frequency = carrier + deviation * bits[(time * symbol_rate).astype(int)]
    phase = 2 * np.pi * np.cumsum(frequency) / (SAMPLE_RATE * oversampling)
    return add_margins_and_noise(np.exp(1j * phase[::oversampling]), rng)
