"""IEEE 802.15.4 data frames in the 2.4 GHz band: 32-chip spreading and O-QPSK with half-sine pulses."""

import numpy as np

from .base import ModulatorImpairments, Waveform
from .coding import compute_crc, convert_to_bits, convert_to_bytes, convert_to_levels
from .modulation import get_symbol_indices

_SYNCHRONIZATION_HEADER = bytes.fromhex("00000000a7")
_FRAME_CONTROL = bytes.fromhex("4188")  # A data frame within one PAN, with short addresses.
_PAN_AND_DESTINATION = bytes.fromhex("621affff")
_DATA_LENGTH = 4
_CRC_POLYNOMIAL = 0x1021
_CRC_WIDTH = 16
_SYMBOL_ZERO_CHIPS = convert_to_bits(0b11011001110000110101001000101110, 32)
# Symbols 1 to 7 are cyclic shifts of symbol 0. Symbols 8 to 15 are symbols 0 to 7 with their odd chips inverted.
_SHIFTED_CHIPS = np.array([np.roll(_SYMBOL_ZERO_CHIPS, 4 * symbol) for symbol in range(8)])
_CHIP_TABLE = np.vstack((_SHIFTED_CHIPS, _SHIFTED_CHIPS ^ np.tile((0, 1), 16)))


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return the bytes of a MAC frame from the short address `address`, with its FCS."""
    header = _FRAME_CONTROL + rng.bytes(1) + _PAN_AND_DESTINATION + address.to_bytes(2, "little")
    frame = convert_to_bytes(header + rng.bytes(_DATA_LENGTH))
    crc_bits = compute_crc(np.unpackbits(frame, bitorder="little"), _CRC_POLYNOMIAL, _CRC_WIDTH)
    return np.concatenate((frame, np.packbits(crc_bits, bitorder="little")))


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    """Return the chips, even ones real and odd ones imaginary, and a zero during which the last pulse ends."""
    packet = convert_to_bytes(_SYNCHRONIZATION_HEADER + bytes([len(payload)]) + payload.tobytes())
    symbols = np.column_stack((packet & 0xF, packet >> 4)).ravel()
    chips = convert_to_levels(_CHIP_TABLE[symbols].ravel()).astype(complex)
    chips[1::2] *= 1j
    return np.append(chips, 0)


def _modulate_symbols(chips: np.ndarray, time: np.ndarray, _impairments: ModulatorImpairments) -> np.ndarray:
    """Return the sum of the pulses, each two chips long. At index −1, the final zero precedes the first chip."""
    indices = get_symbol_indices(time, len(chips))
    angles = np.pi / 2 * (time - indices)
    return chips[indices] * np.sin(angles) + chips[indices - 1] * np.cos(angles)


ZIGBEE = Waveform(
    sample_rate=8e6,
    center_frequency=2425e6,
    symbol_rate=2e6,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
)
