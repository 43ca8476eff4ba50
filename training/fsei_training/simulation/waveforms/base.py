"""The interface between a waveform and the impairment chain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# The std of the part of x·|x|² that is orthogonal to x, for unit-power QPSK with a roll-off of 0.35.
_QPSK_CUBIC_RESIDUAL_STD = 0.38


@dataclass(frozen=True)
class ModulatorImpairments:
    """The impairments that act inside a modulator. `Radio` describes the fields."""

    turn_on_symbols: float
    pulse_width_error: float
    deviation_error: float


@dataclass(frozen=True)
class Waveform:
    """A packet format and its modulation.

    sample_rate, center_frequency: in Hz.
    symbol_rate: in Hz. A symbol is a chip for spread and pulsed waveforms, and a DAC sample for OFDM.
    make_payload: (address, rng) to the content of one packet: the sender's address and random data.
    encode: a payload to the symbols of the whole packet, one per row.
    modulate: (symbols, time in symbols, impairments) to baseband samples, of unit power while the carrier is on.
    cubic_residual_std: the std of the part of x·|x|² that is orthogonal to the signal x. It converts a distortion
        level to an amplifier coefficient; None measures it on each packet. A constant envelope has no such part, so
        the default selects the amplifier that would distort QPSK by that level.
    is_pulsed: the carrier is keyed, so the turn-on shapes every pulse, and power is measured within the pulses.
    has_tolerances: the design is a low-cost sensor, whose pulse width or deviation differs between units.
    """

    sample_rate: float
    center_frequency: float
    symbol_rate: float
    make_payload: Callable[[int, np.random.Generator], np.ndarray]
    encode: Callable[[np.ndarray], np.ndarray]
    modulate: Callable[[np.ndarray, np.ndarray, ModulatorImpairments], np.ndarray]
    cubic_residual_std: float | None = _QPSK_CUBIC_RESIDUAL_STD
    is_pulsed: bool = False
    has_tolerances: bool = False

    @property
    def samples_per_symbol(self) -> float:
        """The nominal number of samples in one symbol."""
        return self.sample_rate / self.symbol_rate

    def convert_ppm_to_cycles_per_sample(self, oscillator_ppm: float) -> float:
        """Return the carrier offset that an oscillator error of `oscillator_ppm` causes."""
        return oscillator_ppm * 1e-6 * self.center_frequency / self.sample_rate
