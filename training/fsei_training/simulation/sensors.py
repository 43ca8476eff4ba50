"""Streams of simulated thermometers that rtl_433 decodes.

A battery change is the same radio with a new id, and a spoof is another radio with the same id.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsei_core.errors import require_number, wrap_errors
from fsei_core.io.atomic import write_atomically

from .radios import Radio, apply_channel, generate_noise
from .scenarios import SNR_LIMITS_DB
from .waveforms.wh2 import MODEL_NAME, WH2, make_frame

SAMPLE_RATE = WH2.sample_rate
CENTER_FREQUENCY = WH2.center_frequency
FILE_NAME = "air_433.92M_250k.cu8"

_OSCILLATOR_RANGE_PPM = (10, 55)  # On one side, because a carrier at the center would merge with a DC offset.
_AMPLITUDE = 0.5
_CU8_MIDPOINT = 127.5

_SENSOR_IDS = (23, 87, 142)
_TEMPERATURES_C = (21.5, 4.0, 17.0)
_HUMIDITIES_PERCENT = (45, 80, 60)
_TEMPERATURE_STEP_C = 0.1
_ROUND_COUNT = 11
_BATTERY_CHANGE_ROUND = 6
_IDS_AFTER_BATTERY_CHANGE = (23, 201, 142)
_SPOOFED_BURST_COUNT = 3
_SPOOFED_TEMPERATURE_C = 35.0


class Transmission(NamedTuple):
    """One packet: the hardware that sends it, its 8-bit id, and its reading."""

    radio: Radio
    sensor_id: int
    temperature_c: float = 20.0
    humidity_percent: int = 50


def format_claimed_id(sensor_id: int) -> str:
    """Return the `claimed_id` that `rtl433_decoder` gives to a packet with `sensor_id`."""
    return f"{MODEL_NAME}/{sensor_id}"


def create_sensor_radios(count: int, seed: int = 0) -> list[Radio]:
    """Return `count` transmitters with random impairments, and with evenly spaced carriers in random order."""
    rng = np.random.default_rng(seed)
    oscillator_errors = rng.permutation(np.linspace(*_OSCILLATOR_RANGE_PPM, count))
    return [replace(Radio.create_random(rng, WH2), oscillator_ppm=float(ppm)) for ppm in oscillator_errors]


def simulate_sensor_stream(
    transmissions: Iterable[tuple],
    seed: int = 0,
    snr_db: float = 25.0,
    gap_seconds: float = 0.06,
    sample_rate: float = SAMPLE_RATE,
) -> np.ndarray:
    """Return complex64 noise with one packet of about 0.1 s per transmission, and `gap_seconds` around each.

    A transmission is a `Transmission`, or a tuple of its fields.
    """
    require_number("the SNR", snr_db, *SNR_LIMITS_DB)
    rng = np.random.default_rng(seed)
    waveform = replace(WH2, sample_rate=sample_rate)
    gap = np.zeros(round(gap_seconds * sample_rate))
    parts = [gap]
    for fields in transmissions:
        radio, sensor_id, temperature_c, humidity_percent = Transmission(*fields)
        packet = radio.transmit(make_frame(sensor_id, temperature_c, humidity_percent), rng, waveform)
        parts += [apply_channel(packet, np.ones(1), rng, waveform), gap]
    iq = np.concatenate(parts)
    noise = generate_noise(len(iq), rng) * 10 ** (-snr_db / 20)
    return (_AMPLITUDE * (iq + noise)).astype(np.complex64)


def convert_to_cu8(iq: np.ndarray) -> bytes:
    """Return the complex64 samples `iq` as an RTL-SDR delivers them, clipped at ±1."""
    values = (np.clip(iq.view(np.float32), -1, 1) + 1) * _CU8_MIDPOINT
    return np.rint(values).astype(np.uint8).tobytes()


def list_scenario_transmissions(seed: int = 0) -> list[Transmission]:
    """Return the packets of three sensors. The second changes its id, and a fourth radio then spoofs the first."""
    *radios, spoofing_radio = create_sensor_radios(len(_SENSOR_IDS) + 1, seed)
    transmissions = []
    for round_index in range(_ROUND_COUNT):
        if round_index == _ROUND_COUNT - 1:
            spoofed_packet = Transmission(spoofing_radio, _SENSOR_IDS[0], _SPOOFED_TEMPERATURE_C)
            transmissions += [spoofed_packet] * _SPOOFED_BURST_COUNT
        sensor_ids = _SENSOR_IDS if round_index < _BATTERY_CHANGE_ROUND else _IDS_AFTER_BATTERY_CHANGE
        for index, radio in enumerate(radios):
            temperature_c = _TEMPERATURES_C[index] + _TEMPERATURE_STEP_C * round_index
            transmissions.append(Transmission(radio, sensor_ids[index], temperature_c, _HUMIDITIES_PERCENT[index]))
    return transmissions


def write_sensor_scenario(output_directory: Path, seed: int = 0, snr_db: float = 25.0) -> Path:
    """Write the stream of `list_scenario_transmissions` as one cu8 file, and return its path."""
    iq = simulate_sensor_stream(list_scenario_transmissions(seed), seed, snr_db)
    path = output_directory / FILE_NAME
    with wrap_errors(f"cannot create {output_directory}"):
        output_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(path, convert_to_cu8(iq))
    return path
