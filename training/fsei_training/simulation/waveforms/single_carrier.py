"""QPSK and 16QAM packets with root-raised-cosine pulses: a QPSK preamble, an address and random data."""

from dataclasses import replace
from functools import partial

import numpy as np

from fsei_core.dsp.filters import evaluate_root_raised_cosine

from .base import ModulatorImpairments, Waveform
from .modulation import shape_pulses

SYMBOLS_PER_PACKET = 240
_PREAMBLE = np.array([0, 2, 0, 2, 1, 3, 1, 3, 0, 1, 2, 3, 3, 1, 0, 2])
_ADDRESS_SYMBOL_COUNT = 16
_ROLL_OFF = 0.35
_PULSE_HALF_SPAN_SYMBOLS = 6
_QPSK_POINTS = np.exp(0.5j * np.pi * (np.arange(4) + 0.5))
_QAM_LEVELS = np.array([-3, -1, 3, 1]) / np.sqrt(10)  # Gray-coded, for unit mean power.
_QAM_POINTS = (_QAM_LEVELS[:, None] + 1j * _QAM_LEVELS).ravel()
_QAM_CUBIC_RESIDUAL_STD = 0.66


def _make_payload(address: int, rng: np.random.Generator, order: int) -> np.ndarray:
    """Return symbols from 0 to `order` − 1: a field that depends only on `address`, then random data."""
    address_symbols = np.random.default_rng(address).integers(order, size=_ADDRESS_SYMBOL_COUNT)
    data_symbol_count = SYMBOLS_PER_PACKET - len(_PREAMBLE) - _ADDRESS_SYMBOL_COUNT
    return np.concatenate((address_symbols, rng.integers(order, size=data_symbol_count)))


def _encode_payload(payload: np.ndarray, constellation: np.ndarray) -> np.ndarray:
    return np.concatenate((_QPSK_POINTS[_PREAMBLE], constellation[payload]))


def _modulate_symbols(symbols: np.ndarray, time: np.ndarray, _impairments: ModulatorImpairments) -> np.ndarray:
    return shape_pulses(
        symbols, time, lambda offsets: evaluate_root_raised_cosine(offsets, _ROLL_OFF), _PULSE_HALF_SPAN_SYMBOLS
    )


QPSK = Waveform(
    sample_rate=1e6,
    center_frequency=433.92e6,
    symbol_rate=125e3,
    make_payload=partial(_make_payload, order=len(_QPSK_POINTS)),
    encode=partial(_encode_payload, constellation=_QPSK_POINTS),
    modulate=_modulate_symbols,
    cubic_residual_std=None,
)
QAM16 = replace(
    QPSK,
    make_payload=partial(_make_payload, order=len(_QAM_POINTS)),
    encode=partial(_encode_payload, constellation=_QAM_POINTS),
    cubic_residual_std=_QAM_CUBIC_RESIDUAL_STD,
)
