"""Simulated inputs and models for the speed benchmarks."""

import math

import numpy as np

from fsei_core import Burst, save_model
from fsei_training.data.dataset import Dataset
from fsei_training.data.examples import Example
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation import radios
from fsei_training.simulation.waveforms.wifi import WIFI

SEED = 200
PACKET_LENGTH = radios.SYMBOLS_PER_PACKET * radios.SAMPLES_PER_SYMBOL
PADDING_LENGTH = 64
WIFI_PREAMBLE_LENGTH = 256
MULTIPATH_DB = -20
BURST_NOISE_STD = 0.056  # An SNR of 25 dB.
STREAM_NOISE_COMPONENT_STD = 0.04  # Of I and of Q: the same noise power as in a burst.


def make_radio_dataset(emitter_count, bursts_per_emitter, burst_length=2048, rate=radios.SAMPLE_RATE):
    """Return a dataset with one recording per burst, at the sample rate `rate` in Hz.

    An emitter's impairments depend only on its index, so all datasets have the same emitters.
    """
    rng = np.random.default_rng(bursts_per_emitter)
    examples = []
    for address in range(emitter_count):
        radio = radios.Radio.create_random(np.random.default_rng([SEED, address]))
        for burst_index in range(bursts_per_emitter):
            burst = Burst(simulate_burst(radio, address, burst_length, rng), {"sample_rate": rate})
            examples.append(Example(burst, f"radio{address:04d}", f"{address}-{burst_index}"))
    return Dataset(examples)


def make_wifi_dataset(emitter_count, bursts_per_emitter):
    """Return the first 256 samples of 802.11 packets, each in a recording and a channel of its own."""
    rng = np.random.default_rng(bursts_per_emitter)
    meta = {"sample_rate": WIFI.sample_rate, "center_frequency": WIFI.center_frequency}
    examples = []
    for address in range(emitter_count):
        radio = radios.Radio.create_random(np.random.default_rng([SEED, address]), WIFI)
        for burst_index in range(bursts_per_emitter):
            channel = radios.draw_channel(MULTIPATH_DB, rng)
            iq = radios.simulate_burst("wifi", radio, rng, snr_db=25, impulse_response=channel)
            burst = Burst(iq[:WIFI_PREAMBLE_LENGTH].astype(np.complex64), meta)
            examples.append(Example(burst, f"card{address:04d}", f"{address}-{burst_index}"))
    return Dataset(examples)


def simulate_burst(radio, address, burst_length, rng):
    """Return `burst_length` noisy samples: consecutive packets, with padding at both ends."""
    signal_length = burst_length - 2 * PADDING_LENGTH
    packet_count = math.ceil(signal_length / PACKET_LENGTH)
    packets = [radio.transmit(radios.make_payload(address, rng), rng) for _ in range(packet_count)]
    signal = radios.apply_channel(np.concatenate(packets), radios.draw_channel(MULTIPATH_DB, rng), rng)
    noise = BURST_NOISE_STD * radios.generate_noise(burst_length, rng)
    return (np.pad(signal[:signal_length], PADDING_LENGTH) + noise).astype(np.complex64)


def train_and_save_model(path, dataset, **recipe_options):
    """Return a model that is also saved at `path`. By default it is trained on the CPU, without validation."""
    default_options = {"device": "cpu", "validate": False}
    model = fit_model(dataset, Recipe(**(default_options | recipe_options)))
    save_model(model, path)
    return model


def make_stream(dataset, burst_count, burst_period):
    """Return noise with one burst of `dataset` every `burst_period` samples."""
    components = np.random.default_rng(SEED).standard_normal(2 * burst_count * burst_period, np.float32)
    iq = components.view(np.complex64) * STREAM_NOISE_COMPONENT_STD
    start = burst_period // 2
    for index, period_iq in enumerate(iq.reshape(burst_count, burst_period)):
        burst_iq = dataset.examples[index % len(dataset.examples)].burst.iq
        period_iq[start : start + len(burst_iq)] = burst_iq
    return iq
