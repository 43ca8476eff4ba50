"""FIR filters and frequency shifting."""

import math
from functools import lru_cache

import numpy as np

from ..jit import compile_kernel

Band = tuple[float, float]

# The width of the transition band outside each passband edge, as a fraction of the passband's width.
TRANSITION_FRACTION = 0.15
# Kaiser's design formulas at 60 dB of stopband attenuation.
_KAISER_BETA = 5.65
_KAISER_HALF_LENGTH_FACTOR = 1.82  # Half the filter length times the transition width.
_MAX_HALF_LENGTH = 2**14
# A first stage leaves this much of the decimation to a sharp filter, and pays only if its own factor is large enough.
MIN_SECOND_STAGE_DECIMATION = 4
MIN_FIRST_STAGE_DECIMATION = 8
# Beyond these limits, one dot product per output is faster than the polyphase form.
_MAX_POLYPHASE_DECIMATION = 16
_MIN_POLYPHASE_OUTPUT_COUNT = 64
_FILTER_BLOCK_LENGTH = 256  # Outputs. A block's samples and sums stay in the L1 cache.
_TAPS_PER_PASS = 4
_SHIFT_BLOCK_LENGTH = 64
_SINGULARITY_OFFSET = 1e-7  # Symbols. Avoids the root-raised-cosine formula's removable singularities.


@lru_cache(maxsize=64)
def design_bandpass_taps(low: float, high: float) -> np.ndarray:
    """Return the complex taps of a Kaiser-window filter with passband `low` to `high`, in cycles per sample."""
    return _design_kaiser_taps(low, high, TRANSITION_FRACTION * (high - low))


@lru_cache(maxsize=64)
def design_anti_alias_taps(low: float, high: float, decimation: int) -> np.ndarray:
    """Return the shortest filter that passes `low` to `high`, and rejects what `decimation` would alias into that."""
    return _design_kaiser_taps(low, high, 1 / decimation - (high - low))


def _design_kaiser_taps(low: float, high: float, transition_width: float) -> np.ndarray:
    half_length = min(int(_KAISER_HALF_LENGTH_FACTOR / transition_width) + 1, _MAX_HALF_LENGTH)
    n = np.arange(-half_length, half_length + 1)
    lowpass = np.sinc(n * min(high - low + transition_width, 1.0)) * np.kaiser(len(n), _KAISER_BETA)
    return (lowpass / lowpass.sum() * np.exp(1j * np.pi * (low + high) * n)).astype(np.complex64)


@compile_kernel()
def _filter_by_dot_products(iq: np.ndarray, taps: np.ndarray, decimation: int, output: np.ndarray) -> None:
    """Fill `output` with one dot product per sample, which vectorizes across the taps."""
    # On interleaved floats, the real and imaginary outputs are real dot products.
    interleaved = iq.view(np.float32)
    real_output_taps = taps.view(np.float32)
    imag_output_taps = (taps * np.complex64(1j)).view(np.float32)
    for output_index in range(len(output)):
        window = interleaved[2 * output_index * decimation :]
        real = np.float32(0)
        imag = np.float32(0)
        for n in range(len(real_output_taps)):
            real += window[n] * real_output_taps[n]
            imag += window[n] * imag_output_taps[n]
        output[output_index] = complex(real, imag)


@compile_kernel()
def _accumulate_branch(values: np.ndarray, taps: np.ndarray, real_sums: np.ndarray, imag_sums: np.ndarray) -> None:
    """Add the correlations of the interleaved `values` with the real and with the imaginary parts of `taps`."""
    for first_tap in range(0, len(taps), _TAPS_PER_PASS):
        # A tuple stays in registers, and an unsigned index needs no test for wraparound.
        pass_taps = (taps[first_tap], taps[first_tap + 1], taps[first_tap + 2], taps[first_tap + 3])
        for n in range(len(real_sums)):
            real_sum = real_sums[n]
            imag_sum = imag_sums[n]
            for lag in range(_TAPS_PER_PASS):
                value = values[np.uint64(n + 2 * (first_tap + lag))]
                real_sum += pass_taps[lag].real * value
                imag_sum += pass_taps[lag].imag * value
            real_sums[n] = real_sum
            imag_sums[n] = imag_sum


@compile_kernel()
def _filter_by_branches(iq: np.ndarray, taps: np.ndarray, decimation: int, output: np.ndarray) -> None:
    """Fill `output` with the sum of the polyphase branches, which vectorizes across the outputs."""
    branch_length = _TAPS_PER_PASS * math.ceil(len(taps) / (decimation * _TAPS_PER_PASS))
    branch_taps = np.zeros((decimation, branch_length), np.complex64)
    for index in range(len(taps)):
        branch_taps[index % decimation, index // decimation] = taps[index]
    # Each sample is moved as one 64-bit word.
    words = iq.view(np.int64)
    branch_words = np.empty(_FILTER_BLOCK_LENGTH + branch_length, np.int64)
    branch_values = branch_words.view(np.float32)
    for start in range(0, len(output), _FILTER_BLOCK_LENGTH):
        block = output[start : start + _FILTER_BLOCK_LENGTH].view(np.float32)
        real_sums = np.zeros(len(block), np.float32)
        imag_sums = np.zeros(len(block), np.float32)
        for branch in range(decimation):
            first_index = start * decimation + branch
            word_count = min((len(words) - first_index + decimation - 1) // decimation, len(branch_words))
            for n in range(word_count):
                branch_words[n] = words[np.uint64(first_index + n * decimation)]
            branch_words[word_count:] = 0
            _accumulate_branch(branch_values, branch_taps[branch], real_sums, imag_sums)
        for n in range(len(block) // 2):
            block[2 * n] = real_sums[2 * n] + imag_sums[2 * n + 1]
            block[2 * n + 1] = real_sums[2 * n + 1] - imag_sums[2 * n]


@compile_kernel("c8[::1](c8[::1], c8[::1], i8)")
def apply_decimating_filter(iq: np.ndarray, taps: np.ndarray, decimation: int) -> np.ndarray:
    """Return every `decimation`-th sample of the correlation of `iq` with `taps`, where they overlap fully."""
    output = np.empty(max((len(iq) - len(taps)) // decimation + 1, 0), np.complex64)
    if decimation <= _MAX_POLYPHASE_DECIMATION and len(output) >= _MIN_POLYPHASE_OUTPUT_COUNT:
        _filter_by_branches(iq, taps, decimation, output)
    else:
        _filter_by_dot_products(iq, taps, decimation, output)
    return output


@compile_kernel("c8[::1](c8[::1], c8[::1], i8)")
def apply_centered_filter(iq: np.ndarray, taps: np.ndarray, decimation: int) -> np.ndarray:
    """Return `apply_decimating_filter` with zero delay, for an odd number of `taps` and zeros beyond both ends."""
    return apply_decimating_filter(pad_samples(iq, len(taps) // 2, len(taps) // 2), taps, decimation)


@compile_kernel()
def pad_samples(iq: np.ndarray, leading_length: int, trailing_length: int) -> np.ndarray:
    """Return a copy of `iq` with zeros before and after it."""
    padded = np.empty(leading_length + len(iq) + trailing_length, np.complex64)
    padded[:leading_length] = 0
    padded[leading_length + len(iq) :] = 0
    # This loop is several times faster than Numba's slice assignment.
    source = iq.view(np.float32)
    destination = padded[leading_length:].view(np.float32)
    for n in range(len(source)):
        destination[n] = source[n]
    return padded


def apply_bandpass(iq: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `iq` filtered to `low` to `high`, in cycles per sample, with zero delay and the same length."""
    return apply_centered_filter(np.require(iq, np.complex64, ("C", "W")), design_bandpass_taps(low, high), 1)


@compile_kernel("c8[::1](c8[::1], f8)")
def shift_frequency(iq: np.ndarray, frequency: float) -> np.ndarray:
    """Return `iq` with its spectrum shifted up by `frequency`, in cycles per sample."""
    output = np.empty_like(iq)
    phasor_step = np.exp(2j * np.pi * frequency)
    # Each phasor is the product of its block's and one from a table, so no sample depends on the previous one.
    table = np.empty(_SHIFT_BLOCK_LENGTH, np.complex64)
    block_step = 1 + 0j
    for n in range(_SHIFT_BLOCK_LENGTH):
        table[n] = block_step
        block_step *= phasor_step
    block_phasor = 1 + 0j
    for start in range(0, len(iq), _SHIFT_BLOCK_LENGTH):
        phasor = np.complex64(block_phasor)
        for n in range(min(_SHIFT_BLOCK_LENGTH, len(iq) - start)):
            index = np.uint64(start + n)
            output[index] = iq[index] * (phasor * table[n])
        block_phasor *= block_step
    return output


def evaluate_root_raised_cosine(time: np.ndarray, roll_off: float) -> np.ndarray:
    """Return the unit-energy root-raised-cosine pulse at `time`, in symbols."""
    t = time + _SINGULARITY_OFFSET
    numerator = np.sin(np.pi * t * (1 - roll_off)) + 4 * roll_off * t * np.cos(np.pi * t * (1 + roll_off))
    return numerator / (np.pi * t * (1 - (4 * roll_off * t) ** 2))
