"""LoRa packets: spreading factor 7, 125 kHz, an explicit header, code rate 4/5 and a payload CRC."""

import binascii

import numpy as np

from .base import ModulatorImpairments, Waveform
from .coding import compute_parity, convert_to_bytes, generate_lfsr_states
from .modulation import get_symbol_indices, integrate_symbols

_SPREADING_FACTOR = 7
_CHIPS_PER_CHIRP = 2**_SPREADING_FACTOR
_PREAMBLE_SHIFTS = (0,) * 8
_SYNC_WORD_SHIFTS = (8, 16)  # The private sync word 0x12: each nibble times 8.
_DOWN_CHIRP_CHIP_COUNT = 9 * _CHIPS_PER_CHIRP // 4
_DATA_LENGTH = 3
_HEADER_FLAGS = 0b0011  # Code rate 4/5, and a CRC.
_HEADER_CHECKSUM_MASKS = (0x12F, 0x257, 0x49A, 0x8E1, 0xF00)  # From the checksum's lowest bit to its highest.
_WHITENING_INITIAL_STATE = 0xFF
_WHITENING_TAP_MASK = 0b10111000
# Each bit of a codeword is the parity of the nibble under one mask.
_HEADER_CODE_MASKS = (0b0001, 0b0010, 0b0100, 0b1000, 0b0111, 0b1110, 0b1011, 0b1101)
_PAYLOAD_CODE_MASKS = (0b0001, 0b0010, 0b0100, 0b1000, 0b1111)


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return two bytes of `address`, then random bytes."""
    return convert_to_bytes(address.to_bytes(2, "little") + rng.bytes(_DATA_LENGTH))


def _make_header_nibbles(byte_count: int) -> list[int]:
    """Return the length, the flags and their checksum: five nibbles, which fill the first block at SF7."""
    fields = (byte_count << 4) | _HEADER_FLAGS
    checksum = sum(compute_parity(fields & mask) << index for index, mask in enumerate(_HEADER_CHECKSUM_MASKS))
    return [*divmod(byte_count, 16), _HEADER_FLAGS, *divmod(checksum, 16)]


def _make_payload_nibbles(payload: np.ndarray) -> list[int]:
    """Return the whitened `payload` and its CRC, low nibble first, padded to whole blocks."""
    data = payload.tobytes()
    crc = binascii.crc_hqx(data[:-2], 0) ^ int.from_bytes(data[-2:], "big")
    whitened_bytes = payload ^ generate_lfsr_states(_WHITENING_INITIAL_STATE, _WHITENING_TAP_MASK, len(payload))
    frame = np.concatenate((whitened_bytes, convert_to_bytes(crc.to_bytes(2, "little"))))
    nibbles = np.column_stack((frame & 0xF, frame >> 4)).ravel()
    return np.pad(nibbles, (0, -len(nibbles) % _SPREADING_FACTOR)).tolist()


def _encode_block(nibbles: list[int], code_masks: tuple[int, ...]) -> list[int]:
    """Return one chirp shift per codeword bit: Hamming code, diagonal interleaver and inverse Gray code."""
    shifts = []
    for bit_index, mask in enumerate(code_masks):
        value = 0
        for column in range(len(nibbles)):
            nibble = nibbles[(bit_index - column - 1) % len(nibbles)]
            value = (value << 1) | compute_parity(nibble & mask)
        # The header has fewer bits than the spreading factor, so its shifts are 4 apart.
        binary_value = _decode_gray(value) << (_SPREADING_FACTOR - len(nibbles))
        shifts.append((binary_value + 1) % _CHIPS_PER_CHIRP)
    return shifts


def _decode_gray(value: int) -> int:
    binary_value = 0
    while value:
        binary_value ^= value
        value >>= 1
    return binary_value


def _compute_up_chirp_chips(shifts: list[int]) -> np.ndarray:
    """Return one row per chip: its mean frequency in cycles per chip, and the frequency's change over the chip."""
    frequency_bins = np.add.outer(shifts, np.arange(_CHIPS_PER_CHIRP)).ravel() % _CHIPS_PER_CHIRP
    frequencies = (frequency_bins + 0.5) / _CHIPS_PER_CHIRP - 0.5
    return np.column_stack((frequencies, np.full(len(frequencies), 1 / _CHIPS_PER_CHIRP)))


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    """Return the chips of the preamble, the sync word, 2.25 down-chirps, the header and the data."""
    shifts = _encode_block(_make_header_nibbles(len(payload)), _HEADER_CODE_MASKS)
    nibbles = _make_payload_nibbles(payload)
    for start in range(0, len(nibbles), _SPREADING_FACTOR):
        shifts += _encode_block(nibbles[start : start + _SPREADING_FACTOR], _PAYLOAD_CODE_MASKS)
    preamble = _compute_up_chirp_chips([*_PREAMBLE_SHIFTS, *_SYNC_WORD_SHIFTS])
    down_chirps = -preamble[:_DOWN_CHIRP_CHIP_COUNT]
    return np.vstack((preamble, down_chirps, _compute_up_chirp_chips(shifts)))


def _modulate_symbols(chips: np.ndarray, time: np.ndarray, _impairments: ModulatorImpairments) -> np.ndarray:
    frequencies, slopes = chips.T
    indices = get_symbol_indices(time, len(chips))
    time_in_chip = time - indices
    cycles = integrate_symbols(frequencies, time) + slopes[indices] * time_in_chip * (time_in_chip - 1) / 2
    return np.exp(2j * np.pi * cycles)


LORA = Waveform(
    sample_rate=250e3,
    center_frequency=868.1e6,
    symbol_rate=125e3,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
)
