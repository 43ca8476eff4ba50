"""A 433 MHz thermometer in the packet format of the Fine Offset WH2, which rtl_433 decodes by default."""

import numpy as np

from fsei_core.errors import require_integer, require_number

from .base import ModulatorImpairments, Waveform
from .coding import compute_crc, convert_to_bits
from .modulation import modulate_ook

MODEL_NAME = "Fineoffset-WH2"  # As rtl_433 prints it.

_SAMPLE_RATE = 250e3
_CHIP_DURATION = 500e-6
_SAMPLE_PERIOD_CHIPS = 1 / (_SAMPLE_RATE * _CHIP_DURATION)
_BIT_CHIPS = ((1, 1, 1, 0, 0), (1, 0, 0))
_PREAMBLE = 0xFF
_MESSAGE_TYPE = 4
_CRC_POLYNOMIAL = 0x31
_MAX_ID = 255
_TEMPERATURE_LIMITS_C = (-40, 60)
_HUMIDITY_LIMITS_PERCENT = (1, 99)


def make_frame(sensor_id: int, temperature_c: float, humidity_percent: int) -> np.ndarray:
    """Return 48 bits: the preamble, the type, the id, the sign and magnitude in 0.1 °C, the humidity and a CRC-8."""
    require_integer("sensor_id", sensor_id, 0, _MAX_ID)
    require_number("temperature_c", temperature_c, *_TEMPERATURE_LIMITS_C)
    require_integer("humidity_percent", humidity_percent, *_HUMIDITY_LIMITS_PERCENT)
    message = np.concatenate(
        (
            convert_to_bits(_MESSAGE_TYPE, 4),
            convert_to_bits(sensor_id, 8),
            convert_to_bits(int(temperature_c < 0), 1),
            convert_to_bits(round(abs(temperature_c) * 10), 11),
            convert_to_bits(humidity_percent, 8),
        )
    )
    return np.concatenate((convert_to_bits(_PREAMBLE, 8), message, compute_crc(message, _CRC_POLYNOMIAL, 8)))


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    return make_frame(address, rng.uniform(*_TEMPERATURE_LIMITS_C), int(rng.integers(*_HUMIDITY_LIMITS_PERCENT)))


def _encode_payload(bits: np.ndarray) -> np.ndarray:
    """Return an empty chip that holds the first edge, then a long pulse for each 0 and a short pulse for each 1."""
    return np.concatenate([(0,), *(_BIT_CHIPS[bit] for bit in bits)])


def _modulate_symbols(chips: np.ndarray, time: np.ndarray, impairments: ModulatorImpairments) -> np.ndarray:
    rise_time = impairments.turn_on_symbols * _SAMPLE_PERIOD_CHIPS
    return modulate_ook(chips, time, rise_time, _SAMPLE_PERIOD_CHIPS, impairments.pulse_width_error)


WH2 = Waveform(
    sample_rate=_SAMPLE_RATE,
    center_frequency=433.92e6,
    symbol_rate=1 / _CHIP_DURATION,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
    is_pulsed=True,
    has_tolerances=True,
)
