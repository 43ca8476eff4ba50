"""Mode S extended squitters (ADS-B, downlink format 17): 112 bits of pulse-position modulation."""

import numpy as np

from .base import ModulatorImpairments, Waveform
from .coding import compute_crc, convert_to_bits, convert_to_bytes
from .modulation import modulate_ook

_PREAMBLE_CHIPS = convert_to_bits(0b1010000101000000, 16)
_FORMAT_AND_CAPABILITY = 0x8D
_FIRST_AIRCRAFT_ADDRESS = 0xF00000
_AIRBORNE_POSITION_TYPE = 0x58
_DATA_LENGTH = 6
_CRC_POLYNOMIAL = 0xFFF409
_CRC_WIDTH = 24
# The standard allows a rise time of 0.05 to 0.1 µs, from 10% to 90%. The turn-on range maps onto that range.
_TURN_ON_RANGE_SYMBOLS = (1, 10)
_RISE_TIME_RANGE_CHIPS = (0.125, 0.25)
_FALL_TIME_CHIPS = 0.25


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return the 14 bytes of a message whose aircraft address ends in `address`, with its parity."""
    aircraft_address = (_FIRST_AIRCRAFT_ADDRESS + address).to_bytes(3, "big")
    header = bytes((_FORMAT_AND_CAPABILITY, *aircraft_address, _AIRBORNE_POSITION_TYPE))
    message = convert_to_bytes(header + rng.bytes(_DATA_LENGTH))
    return np.concatenate((message, np.packbits(compute_crc(np.unpackbits(message), _CRC_POLYNOMIAL, _CRC_WIDTH))))


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    """Return chips of 0.5 µs, with an empty one at each end to hold the outer edges."""
    bits = np.unpackbits(payload)
    return np.pad(np.concatenate((_PREAMBLE_CHIPS, np.column_stack((bits, 1 - bits)).ravel())), 1)


def _modulate_symbols(chips: np.ndarray, time: np.ndarray, impairments: ModulatorImpairments) -> np.ndarray:
    rise_time = float(np.interp(impairments.turn_on_symbols, _TURN_ON_RANGE_SYMBOLS, _RISE_TIME_RANGE_CHIPS))
    return modulate_ook(chips, time, rise_time, _FALL_TIME_CHIPS)


MODE_S = Waveform(
    sample_rate=20e6,
    center_frequency=1090e6,
    symbol_rate=2e6,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
    is_pulsed=True,
)
