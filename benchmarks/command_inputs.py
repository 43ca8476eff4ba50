"""Writes one simulated input of speed_commands.py. Its name selects the kind, and `size` the amount."""

import argparse
from pathlib import Path

import numpy as np

import workloads
from fsei_training.simulation import radios, sensors

SEED = 731
SAMPLE_RATE = 1e6

CHUNKS_PER_GIGABYTE = 10
BURSTS_PER_CHUNK = 125
BURST_PERIOD_SAMPLES = 100_000

BURST_LENGTH = 2000
SIMULATED_RADIO_COUNT = 50
SIMULATED_BURSTS_PER_RADIO = 8
BURSTS_PER_EMITTER = 4
BURSTS_PER_RECORDING = 2
MAX_CARRIER_SHIFT = 0.01  # Cycles per sample.
ADDED_NOISE_STD = 0.02

SENSOR_COUNT = 10
LONG_PACKETS_PER_SECOND = 6
# The LaCrosse TX29-IT sends 5 ms of FSK, so ten packets fit in a second. A WH2 packet alone lasts 0.1 s.
TX29_HEADER = bytes([0xAA, 0xAA, 0xAA, 0x2D, 0xD4])
TX29_BIT_RATE = 17_241
TX29_DEVIATION_HZ = 30e3
TX29_CARRIER_RANGE_HZ = (-20e3, 20e3)
TX29_CRC_POLYNOMIAL = 0x131
TX29_AMPLITUDE = 0.5
TX29_NOISE_STD = 0.03


def write_recording(path, gigabytes):
    """Write a stream of five radios as cf32."""
    dataset = workloads.make_radio_dataset(5, 4)
    chunk = workloads.make_stream(dataset, BURSTS_PER_CHUNK, BURST_PERIOD_SAMPLES).tobytes()
    with path.open("wb") as file:
        for _ in range(max(round(CHUNKS_PER_GIGABYTE * gigabytes), 1)):
            file.write(chunk)


def repeat_simulated_bursts(indices, rng):
    """Return one row for each of `indices`: a simulated burst, radio by radio and cyclically, with new noise."""
    dataset = workloads.make_radio_dataset(SIMULATED_RADIO_COUNT, SIMULATED_BURSTS_PER_RADIO, BURST_LENGTH)
    simulated = np.stack([example.burst.iq for example in dataset.examples])
    iq = simulated[indices % len(simulated)]
    for burst in iq:
        burst += ADDED_NOISE_STD * rng.standard_normal(2 * BURST_LENGTH, np.float32).view(np.complex64)
    return iq


def write_unlabeled_bursts(path, burst_count):
    iq = repeat_simulated_bursts(np.arange(int(burst_count)), np.random.default_rng(SEED))
    np.savez(path, iq=iq, label=["unknown"] * len(iq), sample_rate=SAMPLE_RATE)


def write_emitters(path, emitter_count):
    """Write labeled bursts. Each emitter is one of the simulated radios, at a carrier of its own."""
    rng = np.random.default_rng(SEED)
    indices = np.arange(int(emitter_count) * BURSTS_PER_EMITTER)
    iq = repeat_simulated_bursts(indices, rng)
    for bursts in iq.reshape(-1, BURSTS_PER_EMITTER, BURST_LENGTH):
        bursts *= np.exp(2j * np.pi * rng.uniform(-MAX_CARRIER_SHIFT, MAX_CARRIER_SHIFT) * np.arange(BURST_LENGTH))
    labels = [f"radio{index}" for index in indices // BURSTS_PER_EMITTER]
    np.savez(path, iq=iq, label=labels, recording=indices // BURSTS_PER_RECORDING, sample_rate=SAMPLE_RATE)


def make_tx29_frame(sensor_id):
    """Return the bytes of a packet with a 6-bit `sensor_id`, 21.5 °C and 50% humidity."""
    payload = bytes([0x90 | sensor_id >> 2, (sensor_id & 3) << 6 | 0x06, 0x15, 50])
    crc = 0
    for byte in payload:
        crc ^= byte
        for _ in range(8):
            crc <<= 1
            if crc & 0x100:
                crc ^= TX29_CRC_POLYNOMIAL
    return TX29_HEADER + payload + bytes([crc])


def modulate_tx29_packet(sensor_id, carrier_hz):
    bits = np.unpackbits(np.frombuffer(make_tx29_frame(sensor_id), np.uint8))
    bit_indices = (np.arange(int(len(bits) * SAMPLE_RATE / TX29_BIT_RATE)) * TX29_BIT_RATE / SAMPLE_RATE).astype(int)
    frequencies = carrier_hz + np.where(bits[bit_indices], TX29_DEVIATION_HZ, -TX29_DEVIATION_HZ)
    return TX29_AMPLITUDE * np.exp(2j * np.pi * np.cumsum(frequencies) / SAMPLE_RATE)


def write_short_packets(path, seconds):
    """Write a cu8 stream in which each of SENSOR_COUNT thermometers sends one packet a second."""
    rng = np.random.default_rng(SEED)
    carriers_hz = np.linspace(*TX29_CARRIER_RANGE_HZ, SENSOR_COUNT)
    packets = [modulate_tx29_packet(index + 1, carrier_hz) for index, carrier_hz in enumerate(carriers_hz)]
    period_length = int(SAMPLE_RATE / SENSOR_COUNT)
    start = period_length // 2
    with path.open("wb") as file:
        for packet in packets * int(seconds):
            iq = TX29_NOISE_STD * radios.generate_noise(period_length, rng)
            iq[start : start + len(packet)] += packet * np.exp(2j * np.pi * rng.random())
            file.write(sensors.convert_to_cu8(iq.astype(np.complex64)))


def write_long_packets(path, seconds):
    """Write a cu8 stream in which LONG_PACKETS_PER_SECOND WH2 thermometers each send about one packet a second."""
    sensor_radios = sensors.create_sensor_radios(LONG_PACKETS_PER_SECOND, SEED)
    transmissions = [(radio, index + 1) for index, radio in enumerate(sensor_radios)]
    with path.open("wb") as file:
        for second in range(int(seconds)):
            iq = sensors.simulate_sensor_stream(transmissions, SEED + second, sample_rate=SAMPLE_RATE)
            file.write(sensors.convert_to_cu8(iq))


def main():
    writers = {
        "small": write_recording,
        "large": write_recording,
        "bursts": write_unlabeled_bursts,
        "emitters": write_emitters,
        "tx29": write_short_packets,
        "wh2": write_long_packets,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help=f"its name starts with one of {', '.join(writers)}")
    parser.add_argument("size", type=float, help="in gigabytes, bursts, emitters or seconds")
    arguments = parser.parse_args()
    kind = arguments.path.stem.partition("_")[0]
    writers[kind](arguments.path, arguments.size)


if __name__ == "__main__":
    main()
