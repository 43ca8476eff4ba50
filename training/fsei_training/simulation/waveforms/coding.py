"""Bit-level helpers of the packet formats. Bits are arrays of 0 and 1, in the order of transmission."""

from typing import Literal

import numpy as np

BitOrder = Literal["big", "little"]


def convert_to_bytes(data: bytes) -> np.ndarray:
    """Return `data` as an array of uint8."""
    return np.frombuffer(data, np.uint8)


def convert_to_bits(value: int, bit_count: int, bit_order: BitOrder = "big") -> np.ndarray:
    """Return the lowest `bit_count` bits of `value`. With "big", the most significant bit is first."""
    bits = np.array([(value >> index) & 1 for index in range(bit_count)], np.uint8)
    return bits[::-1] if bit_order == "big" else bits


def convert_to_levels(bits: np.ndarray) -> np.ndarray:
    """Return −1.0 for each 0 and +1.0 for each 1."""
    return 2.0 * bits - 1


def compute_parity(value: int) -> int:
    """Return 1 if `value` has an odd number of set bits, else 0."""
    return value.bit_count() % 2


def compute_crc(bits: np.ndarray, polynomial: int, width: int, initial_value: int = 0) -> np.ndarray:
    """Return the `width` CRC bits of `bits`, highest power first. `polynomial` omits its highest power."""
    register = initial_value
    for bit in bits.tolist():
        feedback = (register >> (width - 1)) ^ bit
        register = (register << 1) % (1 << width)
        if feedback:
            register ^= polynomial
    return convert_to_bits(register, width)


def generate_lfsr_states(state: int, tap_mask: int, state_count: int) -> np.ndarray:
    """Return `state` and its successors in a Fibonacci LFSR that shifts left and feeds back the bits in `tap_mask`."""
    states = []
    for _ in range(state_count):
        states.append(state)
        state = ((state << 1) | compute_parity(state & tap_mask)) % (1 << tap_mask.bit_length())
    return np.array(states)
