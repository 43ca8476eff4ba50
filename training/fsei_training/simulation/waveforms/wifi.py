"""IEEE 802.11a/g OFDM data frames at 12 Mbit/s (QPSK, code rate 1/2)."""

import zlib

import numpy as np
from scipy.special import i0

from .base import ModulatorImpairments, Waveform
from .coding import convert_to_bits, convert_to_bytes, convert_to_levels, generate_lfsr_states
from .modulation import shape_pulses

_FFT_LENGTH = 64
_GUARD_LENGTH = 16
_TRAINING_FIELD_LENGTH = 160
_SUBCARRIERS = np.arange(-26, 27)
_PILOT_SUBCARRIERS = np.array([-21, -7, 7, 21])
_PILOT_VALUES = np.array([1, 1, 1, -1])
_DATA_SUBCARRIERS = np.setdiff1d(_SUBCARRIERS, [0, *_PILOT_SUBCARRIERS])
_USED_SUBCARRIER_COUNT = 52
_SHORT_TRAINING_SUBCARRIERS = np.arange(-24, 25, 4)
_SHORT_TRAINING_VALUES = np.sqrt(13 / 6) * (1 + 1j) * np.array([1, -1, 1, -1, -1, 1, 0, -1, -1, 1, 1, 1, 1])
_LONG_TRAINING_VALUES = np.concatenate(
    (
        [1, 1, -1, -1, 1, 1, -1, 1, -1, 1, 1, 1, 1, 1, 1, -1, -1, 1, 1, -1, 1, -1, 1, 1, 1, 1],
        [0],
        [1, -1, -1, 1, 1, -1, 1, -1, 1, -1, -1, -1, -1, -1, 1, 1, -1, -1, 1, -1, 1, -1, 1, 1, 1, 1],
    )
)

_RATE_BITS = (0, 1, 0, 1)
_LENGTH_BIT_COUNT = 12
_SERVICE_BIT_COUNT = 16
_TAIL_BIT_COUNT = 6
_DATA_BITS_PER_SYMBOL = 48
_INTERLEAVER_COLUMN_COUNT = 16
_CODE_GENERATORS = (0o133, 0o171)
_CONSTRAINT_LENGTH = 7
_SCRAMBLER_TAP_MASK = 0b1001000  # x⁷ + x⁴ + 1.
_SCRAMBLER_PERIOD = 127
_PILOT_SCRAMBLER_STATE = 0b1111111

_FRAME_CONTROL_AND_DURATION = bytes((0x08, 0x01, 0x2C, 0x00))  # A data frame to the access point, and 44 µs.
_ACCESS_POINT_ADDRESS = bytes.fromhex("02ffffffff00")
_LOCAL_ADDRESS_PREFIX = bytes.fromhex("020000")
_SEQUENCE_NUMBER_COUNT = 4096
_BODY_LENGTH = 32
_FCS_LENGTH = 4

# The DAC's reconstruction filter: a Kaiser-windowed sinc that is flat over the used subcarriers.
_FILTER_HALF_SPAN = 12
_FILTER_KAISER_BETA = 7.0
_GAUSSIAN_CUBIC_RESIDUAL_STD = float(np.sqrt(2))


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return the bytes of a MAC frame whose transmitter address ends in `address`, with its FCS."""
    sequence_control = int(rng.integers(_SEQUENCE_NUMBER_COUNT)) << 4
    fields = (
        _FRAME_CONTROL_AND_DURATION,
        _ACCESS_POINT_ADDRESS,
        _LOCAL_ADDRESS_PREFIX + address.to_bytes(3, "big"),
        _ACCESS_POINT_ADDRESS,
        sequence_control.to_bytes(2, "little"),
        rng.bytes(_BODY_LENGTH),
    )
    frame = b"".join(fields)
    return convert_to_bytes(frame + zlib.crc32(frame).to_bytes(_FCS_LENGTH, "little"))


def _generate_scrambler_bits(state: int, bit_count: int) -> np.ndarray:
    return generate_lfsr_states(state, _SCRAMBLER_TAP_MASK, bit_count + 1)[1:] % 2


def _make_signal_bits(byte_count: int) -> np.ndarray:
    """Return the SIGNAL field: rate, a reserved bit, length, even parity and tail."""
    bits = np.concatenate((_RATE_BITS, [0], convert_to_bits(byte_count, _LENGTH_BIT_COUNT, "little")))
    return np.concatenate((bits, [bits.sum() % 2], np.zeros(_TAIL_BIT_COUNT, int)))


def _make_data_bits(payload: np.ndarray) -> np.ndarray:
    """Return the scrambled DATA field: SERVICE, `payload`, tail and padding."""
    payload_bits = np.unpackbits(payload, bitorder="little")
    tail_start = _SERVICE_BIT_COUNT + len(payload_bits)
    tail_stop = tail_start + _TAIL_BIT_COUNT
    bits = np.zeros(tail_stop + -tail_stop % _DATA_BITS_PER_SYMBOL, int)
    bits[_SERVICE_BIT_COUNT:tail_start] = payload_bits
    # The standard requires a pseudorandom nonzero state. The FCS supplies one.
    scrambler_state = 1 + int(payload[-1]) % _SCRAMBLER_PERIOD
    bits ^= _generate_scrambler_bits(scrambler_state, len(bits))
    bits[tail_start:tail_stop] = 0
    return bits


def _encode_and_interleave(bits: np.ndarray, bits_per_subcarrier: int) -> np.ndarray:
    """Return coded levels (±1), one row per OFDM symbol. The second permutation is the identity up to QPSK."""
    branches = [
        np.convolve(bits, convert_to_bits(generator, _CONSTRAINT_LENGTH))[: len(bits)] % 2
        for generator in _CODE_GENERATORS
    ]
    coded_bit_count = len(_DATA_SUBCARRIERS) * bits_per_subcarrier
    row_count = coded_bit_count // _INTERLEAVER_COLUMN_COUNT
    blocks = np.column_stack(branches).reshape(-1, row_count, _INTERLEAVER_COLUMN_COUNT)
    return convert_to_levels(blocks.transpose(0, 2, 1).reshape(-1, coded_bit_count))


def _synthesize_field(subcarriers: np.ndarray, values: np.ndarray, guard_length: int, length: int) -> np.ndarray:
    """Return `length` + 1 samples of a cyclic field. The first and last are halved, to overlap the adjacent fields."""
    spectrum = np.zeros(_FFT_LENGTH, complex)
    spectrum[subcarriers] = values
    period = np.fft.ifft(spectrum, norm="forward") / np.sqrt(_USED_SUBCARRIER_COUNT)
    samples = period[(np.arange(length + 1) - guard_length) % _FFT_LENGTH]
    samples[[0, -1]] /= 2
    return samples


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    """Return the DAC samples of the short and long training fields, the SIGNAL symbol and the data symbols."""
    signal_points = _encode_and_interleave(_make_signal_bits(len(payload)), bits_per_subcarrier=1)
    data_levels = _encode_and_interleave(_make_data_bits(payload), bits_per_subcarrier=2)
    data_points = (data_levels[:, 0::2] + 1j * data_levels[:, 1::2]) / np.sqrt(2)
    points = np.vstack((signal_points, data_points))
    pilot_polarities = -convert_to_levels(_generate_scrambler_bits(_PILOT_SCRAMBLER_STATE, len(points)))

    fields = [
        _synthesize_field(_SHORT_TRAINING_SUBCARRIERS, _SHORT_TRAINING_VALUES, 0, _TRAINING_FIELD_LENGTH),
        _synthesize_field(_SUBCARRIERS, _LONG_TRAINING_VALUES, 2 * _GUARD_LENGTH, _TRAINING_FIELD_LENGTH),
    ]
    subcarriers = np.concatenate((_DATA_SUBCARRIERS, _PILOT_SUBCARRIERS))
    for symbol_points, polarity in zip(points, pilot_polarities, strict=True):
        values = np.concatenate((symbol_points, polarity * _PILOT_VALUES))
        fields.append(_synthesize_field(subcarriers, values, _GUARD_LENGTH, _GUARD_LENGTH + _FFT_LENGTH))
    for previous_field, field in zip(fields, fields[1:], strict=False):
        field[0] += previous_field[-1]
    return np.concatenate([field[:-1] for field in fields])


def _evaluate_reconstruction_filter(offsets: np.ndarray) -> np.ndarray:
    window_argument = np.sqrt(np.maximum(1 - (offsets / _FILTER_HALF_SPAN) ** 2, 0))
    return np.sinc(offsets) * i0(_FILTER_KAISER_BETA * window_argument) / i0(_FILTER_KAISER_BETA)


def _modulate_symbols(samples: np.ndarray, time: np.ndarray, _impairments: ModulatorImpairments) -> np.ndarray:
    padded_samples = np.pad(samples, (0, _FILTER_HALF_SPAN + 1))  # The end must not wrap into the start.
    return shape_pulses(padded_samples, time, _evaluate_reconstruction_filter, _FILTER_HALF_SPAN)


WIFI = Waveform(
    sample_rate=20e6,
    center_frequency=2437e6,
    symbol_rate=20e6,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
    cubic_residual_std=_GAUSSIAN_CUBIC_RESIDUAL_STD,
)
