"""A 915 MHz thermometer with continuous-phase 2-FSK, in the packet format of the Ambient Weather WH31E."""

import numpy as np

from .base import ModulatorImpairments, Waveform
from .coding import compute_crc, convert_to_bytes, convert_to_levels
from .modulation import modulate_gfsk

_BIT_DURATION = 58e-6
_DEVIATION = 35e3  # In Hz, to each side of the carrier.
_BANDWIDTH_TIME = 1.0  # Models the finite loop bandwidth of the synthesizer.
_PREAMBLE_AND_SYNC_WORD = convert_to_bytes(bytes.fromhex("aaaaaaaaaa 2dd4"))
_TRAILER = convert_to_bytes(bytes(1))
_FAMILY_CODE = 0x30
_HUMIDITY_RANGE_PERCENT = (20, 90)
_TEMPERATURE_CODE_RANGE = (300, 750)  # In steps of 0.1 °C from −40 °C.
_CRC_POLYNOMIAL = 0x31
_CRC_WIDTH = 8


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return 7 bytes: the family, the low byte of `address`, temperature, humidity, a CRC and a sum."""
    humidity = int(rng.integers(*_HUMIDITY_RANGE_PERCENT))
    temperature_code = int(rng.integers(*_TEMPERATURE_CODE_RANGE))
    message = [_FAMILY_CODE, address % 256, *divmod(temperature_code, 256), humidity]
    crc_bits = compute_crc(np.unpackbits(np.array(message, np.uint8)), _CRC_POLYNOMIAL, _CRC_WIDTH)
    message += np.packbits(crc_bits).tolist()
    return np.array([*message, sum(message) % 256], np.uint8)


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    return convert_to_levels(np.unpackbits(np.concatenate((_PREAMBLE_AND_SYNC_WORD, payload, _TRAILER))))


def _modulate_symbols(levels: np.ndarray, time: np.ndarray, impairments: ModulatorImpairments) -> np.ndarray:
    modulation_index = 2 * _DEVIATION * (1 + impairments.deviation_error) * _BIT_DURATION
    return modulate_gfsk(levels, time, modulation_index, _BANDWIDTH_TIME)


FSK = Waveform(
    sample_rate=250e3,
    center_frequency=915e6,
    symbol_rate=1 / _BIT_DURATION,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
    has_tolerances=True,
)
