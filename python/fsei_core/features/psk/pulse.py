"""The root-raised-cosine pulse: its matched filter, and the distortion that an amplifier adds to it."""

import numpy as np

from ...dsp.filters import evaluate_root_raised_cosine
from ...jit import compile_kernel

_ROLL_OFF = 0.35  # The most common value. The equalizer compensates for any other pulse.
_HALF_SPAN = 4  # Symbols.
_TABLE_RESOLUTION = 64  # Entries per symbol.
_TABLE_TIMES = np.arange(-_HALF_SPAN * _TABLE_RESOLUTION, _HALF_SPAN * _TABLE_RESOLUTION + 2) / _TABLE_RESOLUTION
_PULSE_TABLE = evaluate_root_raised_cosine(_TABLE_TIMES, _ROLL_OFF).astype(np.float32)
_HALF_SYMBOL_TAPS = _PULSE_TABLE[: -1 : _TABLE_RESOLUTION // 2].copy()
_FRACTION_BITS = 32  # The table index is a fixed-point number, which is faster than a conversion per tap.


@compile_kernel()
def apply_matched_filter(iq: np.ndarray, first_time: float, symbol_rate: float, symbol_count: int) -> np.ndarray:
    """Return two outputs per symbol, from `first_time` in samples. `symbol_rate` is in symbols per sample."""
    output = np.zeros(2 * symbol_count, np.complex64)
    index_step = np.uint64(symbol_rate * _TABLE_RESOLUTION * 2**_FRACTION_BITS)
    for output_index in range(len(output)):
        time = first_time + output_index / (2 * symbol_rate)
        start = max(int(np.ceil(time - _HALF_SPAN / symbol_rate)), 0)
        stop = max(int(np.floor(time + _HALF_SPAN / symbol_rate)) + 1, 0)
        first_index = ((start - time) * symbol_rate + _HALF_SPAN) * _TABLE_RESOLUTION + 0.5
        table_index = np.uint64(first_index * 2**_FRACTION_BITS)
        window = iq[start:stop]
        real = np.float32(0)
        imag = np.float32(0)
        for n in range(len(window)):
            tap = _PULSE_TABLE[table_index >> np.uint64(_FRACTION_BITS)]
            real += tap * window[n].real
            imag += tap * window[n].imag
            table_index += index_step
        output[output_index] = complex(real * symbol_rate, imag * symbol_rate)
    return output


@compile_kernel()
def compute_cubic_term(symbols: np.ndarray) -> np.ndarray:
    """Return the matched filter's output for x·|x|², where x carries `symbols`, without its projection on them."""
    waveform = np.zeros(2 * len(symbols) + len(_HALF_SYMBOL_TAPS), np.complex128)
    for k in range(len(symbols)):
        window = waveform[2 * k :]
        for n in range(len(_HALF_SYMBOL_TAPS)):
            window[n] += complex(symbols[k].real * _HALF_SYMBOL_TAPS[n], symbols[k].imag * _HALF_SYMBOL_TAPS[n])
    for n in range(len(waveform)):
        waveform[n] *= waveform[n].real ** 2 + waveform[n].imag ** 2
    cubic_term = np.empty(len(symbols), np.complex128)
    correlation = 0j
    energy = 0.0
    for k in range(len(symbols)):
        window = waveform[2 * k :]
        real = 0.0
        imag = 0.0
        for n in range(len(_HALF_SYMBOL_TAPS)):
            real += window[n].real * _HALF_SYMBOL_TAPS[n]
            imag += window[n].imag * _HALF_SYMBOL_TAPS[n]
        cubic_term[k] = complex(real / 2, imag / 2)
        correlation += cubic_term[k] * symbols[k].conjugate()
        energy += symbols[k].real ** 2 + symbols[k].imag ** 2
    gain = correlation * (1 / energy)
    for k in range(len(symbols)):
        cubic_term[k] -= gain * symbols[k]
    return cubic_term
