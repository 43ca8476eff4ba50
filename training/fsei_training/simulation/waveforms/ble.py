"""Bluetooth Low Energy advertising packets (ADV_NONCONN_IND) on channel 37, with the LE 1M PHY."""

import numpy as np

from .base import ModulatorImpairments, Waveform
from .coding import compute_crc, convert_to_bits, convert_to_bytes, convert_to_levels
from .modulation import modulate_gfsk

_MODULATION_INDEX = 0.5
_BANDWIDTH_TIME = 0.5
_CHANNEL_INDEX = 37
_PREAMBLE_BITS = convert_to_bits(0xAA, 8, "little")
_ACCESS_ADDRESS_BITS = convert_to_bits(0x8E89BED6, 32, "little")
_PDU_TYPE = 0x42  # ADV_NONCONN_IND from a random address.
_STATIC_ADDRESS_PREFIX = 0xC0DE_5A00_0000
_ADDRESS_LENGTH = 6
# A flags structure, then the start of a manufacturer structure with the company identifier reserved for tests.
_ADVERTISING_DATA_HEADER = bytes.fromhex("020104 0bffffff")
_DATA_LENGTH = 8
_CRC_POLYNOMIAL = 0x00065B
_CRC_WIDTH = 24
_CRC_INITIAL_VALUE = 0x555555
_WHITENING_INITIAL_STATE = 0b1000000 | _CHANNEL_INDEX  # Position 0 of the standard's register is the highest bit.
_WHITENING_FEEDBACK_MASK = 0b1000100  # x⁷ + x⁴ + 1.


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return the bytes of a PDU whose advertiser address ends in `address`."""
    advertiser_address = (_STATIC_ADDRESS_PREFIX + address).to_bytes(_ADDRESS_LENGTH, "little")
    body = advertiser_address + _ADVERTISING_DATA_HEADER + rng.bytes(_DATA_LENGTH)
    return convert_to_bytes(bytes((_PDU_TYPE, len(body))) + body)


def _generate_whitening_bits(bit_count: int) -> np.ndarray:
    state = _WHITENING_INITIAL_STATE
    bits = []
    for _ in range(bit_count):
        state, bit = divmod(state, 2)
        if bit:
            state ^= _WHITENING_FEEDBACK_MASK
        bits.append(bit)
    return np.array(bits)


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    """Return the levels (±1) of the preamble, the access address, and the whitened PDU and CRC."""
    pdu_bits = np.unpackbits(payload, bitorder="little")
    bits = np.concatenate((pdu_bits, compute_crc(pdu_bits, _CRC_POLYNOMIAL, _CRC_WIDTH, _CRC_INITIAL_VALUE)))
    whitened_bits = bits ^ _generate_whitening_bits(len(bits))
    return convert_to_levels(np.concatenate((_PREAMBLE_BITS, _ACCESS_ADDRESS_BITS, whitened_bits)))


def _modulate_symbols(levels: np.ndarray, time: np.ndarray, _impairments: ModulatorImpairments) -> np.ndarray:
    return modulate_gfsk(levels, time, _MODULATION_INDEX, _BANDWIDTH_TIME)


BLE = Waveform(
    sample_rate=8e6,
    center_frequency=2402e6,
    symbol_rate=1e6,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
)
