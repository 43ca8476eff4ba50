"""A 433 MHz thermometer with pulse-width modulation, in the packet format of the AcuRite 592TXR."""

import numpy as np

from .base import ModulatorImpairments, Waveform
from .coding import compute_parity
from .modulation import modulate_ook

_SAMPLE_RATE = 125e3
_CHIP_DURATION = 204e-6
_SAMPLE_PERIOD_CHIPS = 1 / (_SAMPLE_RATE * _CHIP_DURATION)
_SYNC_CHIPS = np.tile((1, 1, 1, 0, 0, 0), 4)
_BIT_CHIPS = np.array([(1, 0, 0), (1, 1, 0)])
_CHANNEL_A_PREFIX = 0xC000
_MESSAGE_TYPE = 0x44  # Temperature and humidity, with a good battery.
_HUMIDITY_RANGE_PERCENT = (20, 90)
_TEMPERATURE_CODE_RANGE = (900, 1350)  # In steps of 0.1 °C from −100 °C.


def _make_payload(address: int, rng: np.random.Generator) -> np.ndarray:
    """Return 7 bytes: the channel and the 14-bit `address`, four 7-bit fields with even parity, and their sum."""
    humidity = int(rng.integers(*_HUMIDITY_RANGE_PERCENT))
    temperature_code = int(rng.integers(*_TEMPERATURE_CODE_RANGE))
    message = list((_CHANNEL_A_PREFIX | address).to_bytes(2, "big"))
    for field in (_MESSAGE_TYPE, humidity, *divmod(temperature_code, 128)):
        message.append((compute_parity(field) << 7) | field)
    return np.array([*message, sum(message) % 256], np.uint8)


def _encode_payload(payload: np.ndarray) -> np.ndarray:
    """Return an empty chip that holds the first edge, four sync pulses, and one pulse per bit."""
    return np.concatenate(([0], _SYNC_CHIPS, _BIT_CHIPS[np.unpackbits(payload)].ravel()))


def _modulate_symbols(chips: np.ndarray, time: np.ndarray, impairments: ModulatorImpairments) -> np.ndarray:
    # The transmitter turns on for every pulse, within a fraction of a chip, so the turn-on counts sample periods.
    rise_time = impairments.turn_on_symbols * _SAMPLE_PERIOD_CHIPS
    return modulate_ook(chips, time, rise_time, _SAMPLE_PERIOD_CHIPS, impairments.pulse_width_error)


OOK = Waveform(
    sample_rate=_SAMPLE_RATE,
    center_frequency=433.92e6,
    symbol_rate=1 / _CHIP_DURATION,
    make_payload=_make_payload,
    encode=_encode_payload,
    modulate=_modulate_symbols,
    is_pulsed=True,
    has_tolerances=True,
)
