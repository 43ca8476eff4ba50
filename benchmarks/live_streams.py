"""Simulated wideband streams with known transmissions, and the enrollment bursts of their emitters."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.signal import resample_poly

from fsei_core import Burst
from fsei_training.data.dataset import Dataset
from fsei_training.data.examples import Example
from fsei_training.simulation import radios
from workloads import BURST_NOISE_STD, MULTIPATH_DB, PADDING_LENGTH, SEED

BURSTS_PER_SECOND = 200
STREAM_SECONDS = 0.4
SHOT_COUNT = 5
# Simultaneous transmissions start within this fraction of their duration.
MAX_DELAY_FRACTION = 0.5
# A transmission's time varies by this fraction of the period, so that it is not locked to the detector's updates.
JITTER_FRACTION = 0.25


@dataclass(frozen=True)
class Scenario:
    """QPSK emitters in a stream. Rates and frequencies are in Hz, and `channels` are relative to the stream's center.

    With one channel, the emitters take turns on it. Otherwise each has its own, and all transmit at the same time.
    The emitters are enrolled at `model_rate`: with the stream's tuning if that is its rate, else tuned to the channel.
    """

    description: str
    stream_rate: float
    model_rate: float
    symbol_rate: float
    channels: tuple[float, ...]
    emitter_count: int

    @property
    def simulation_rate(self):
        return self.symbol_rate * radios.SAMPLES_PER_SYMBOL

    @property
    def center_frequency(self):
        """The frequency at which the simulated oscillator errors have their size in ppm."""
        return radios.CENTER_FREQUENCY * self.simulation_rate / radios.SAMPLE_RATE

    def get_channel(self, address):
        return self.channels[address % len(self.channels)]


class Transmission(NamedTuple):
    """`start` and `stop` are sample indices, and `channel` is in Hz from the stream's center."""

    start: int
    stop: int
    channel: float
    emitter_id: str


def make_enrollment_dataset(scenario):
    """Return `SHOT_COUNT` bursts of each emitter, each from its own recording."""
    rng = np.random.default_rng([SEED, 0])
    rate = scenario.model_rate
    padding_length = round(PADDING_LENGTH * rate / scenario.simulation_rate)
    examples = []
    for address in range(scenario.emitter_count):
        channel = scenario.get_channel(address)
        tuning_offset = 0 if rate == scenario.stream_rate else channel
        metadata = {"sample_rate": rate, "center_frequency": scenario.center_frequency + tuning_offset}
        for shot in range(SHOT_COUNT):
            iq = np.pad(simulate_packet(scenario, address, rate, channel - tuning_offset, rng), padding_length)
            iq += generate_noise(scenario, len(iq), rate, rng)
            examples.append(Example(Burst(iq, dict(metadata)), get_emitter_id(address), f"{address}-{shot}"))
    return Dataset(examples)


def make_live_stream(scenario):
    """Return `STREAM_SECONDS` of samples that can be repeated, and their transmissions. None is an enrolled burst."""
    rng = np.random.default_rng([SEED, 1])
    rate = scenario.stream_rate
    iq = generate_noise(scenario, round(STREAM_SECONDS * rate), rate, rng)
    channel_count = len(scenario.channels)
    period = round(rate * channel_count / BURSTS_PER_SECOND)
    transmissions = []
    for period_start in range(0, len(iq), period):
        group_start = period_start + round(rng.uniform(1, 2) * JITTER_FRACTION * period)
        for _ in range(channel_count):
            address = len(transmissions) % scenario.emitter_count
            channel = scenario.get_channel(address)
            packet = simulate_packet(scenario, address, rate, channel, rng)
            delay = rng.uniform(0, MAX_DELAY_FRACTION * len(packet)) if channel_count > 1 else 0
            start = group_start + round(delay)
            iq[start : start + len(packet)] += packet
            transmissions.append(Transmission(start, start + len(packet), channel, get_emitter_id(address)))
    return iq, transmissions


def get_emitter_id(address):
    return f"radio{address}"


def simulate_packet(scenario, address, sample_rate, frequency, rng):
    """Return a noiseless packet of unit power at `sample_rate`, centered on `frequency`."""
    radio = radios.Radio.create_random(np.random.default_rng([SEED, address])).apply_drift(rng)
    impulse_response = radios.draw_channel(MULTIPATH_DB, rng)
    iq = radios.simulate_burst("qpsk", radio, rng, address=address, impulse_response=impulse_response)
    ratio = Fraction(sample_rate) / Fraction(scenario.simulation_rate)
    iq = resample_poly(iq, ratio.numerator, ratio.denominator)
    return (iq * np.exp(2j * np.pi * frequency / sample_rate * np.arange(len(iq)))).astype(np.complex64)


def generate_noise(scenario, sample_count, sample_rate, rng):
    """Return white noise whose density, and so the SNR per symbol, does not depend on `sample_rate`."""
    component_std = BURST_NOISE_STD * np.sqrt(sample_rate / scenario.simulation_rate / 2)
    return rng.standard_normal(2 * sample_count, np.float32).view(np.complex64) * np.float32(component_std)
