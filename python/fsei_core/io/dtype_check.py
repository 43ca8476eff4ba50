"""Heuristics that detect a wrong datatype."""

import numpy as np

from ..errors import FseiError
from ..limits import MAX_MAGNITUDE
from .samples import Samples

STREAM_PROBE_LENGTH = 1024
_MIN_PROBED_STREAM_VALUES = 32
_PROBE_LENGTH = 2**15  # Samples read at each of the start, middle and end of the file.
_MIN_PROBED_SAMPLES = 256

_MIN_PLAUSIBLE_FLOAT = 1e-20
_MAX_IMPLAUSIBLE_FRACTION = 0.2

# Distances and steps are fractions of the integer type's range.
_EDGE_DISTANCE = 0.15
_MIN_EDGE_FRACTION = 0.3
_CENTER_DISTANCE = 0.35
_MAX_CENTER_FRACTION = 0.02
_WRAPAROUND_STEP = 0.7
_MIN_WRAPAROUND_FRACTION = 0.1

_FLOAT32_MANTISSA_BITS = 23
_FLOAT32_EXPONENT_MASK = 0xFF
_FLOAT32_SIGN_BIT = 31
_MIN_TYPICAL_EXPONENT = 100  # Biased: 127 is the exponent of 1.0.
_MAX_TYPICAL_EXPONENT = 145
_MIN_TYPICAL_FRACTION = 0.97
_MIN_NEGATIVE_FRACTION = 0.1
_MAX_NEGATIVE_FRACTION = 0.9

_TYPICAL_FLOAT_RANGE = (1e-12, 1e12)
_MAX_TYPICAL_LOW_WORD_FRACTION = 0.5

_SMALL_BYTE = 32  # A quarter of uniformly distributed bytes have a smaller magnitude.
_UNIFORM_SMALL_FRACTION_RANGE = (0.22, 0.28)
_MIN_SMALL_FRACTION = 0.6
_MAX_SIGN_EXTENDED_FRACTION = 0.6
_BYTE_SPREAD_RATIO_RANGE = (0.7, 1.4)


def check_datatype(samples: Samples, datatype: str) -> None:
    """Raise FseiError if the distribution of the stored values contradicts `datatype`."""
    offsets = {0, max(len(samples) // 2 - _PROBE_LENGTH, 0), max(len(samples) - _PROBE_LENGTH, 0)}
    values = np.concatenate([samples.rows[offset : offset + _PROBE_LENGTH] for offset in offsets])
    if len(values) >= _MIN_PROBED_SAMPLES and (cause := _diagnose_datatype(values)):
        raise FseiError(f"its contents are not {datatype}: {cause}. Specify the datatype with --format")


def check_stream_datatype(iq: np.ndarray) -> None:
    """Raise FseiError if the first STREAM_PROBE_LENGTH samples of `iq` look like 8-bit or 16-bit integers."""
    values = iq[:STREAM_PROBE_LENGTH].view(np.float32)
    with np.errstate(invalid="ignore"):
        values = values[values != 0]
    if len(values) < _MIN_PROBED_STREAM_VALUES or not np.isfinite(values).any():
        return
    implausible_fraction = _measure_implausible_fraction(values)
    if implausible_fraction > _MAX_IMPLAUSIBLE_FRACTION:
        raise FseiError(
            "the samples look like bytes or integers (cu8, cs8, cs16) read as complex floats: "
            f"{implausible_fraction:.0%} of the values are huge, tiny or NaN. "
            "Read the file with recording_source, or convert the type before this block"
        )


def _diagnose_datatype(values: np.ndarray) -> str | None:
    """Return a description of the apparent datatype of `values`, or None if their dtype is plausible."""
    if values.dtype.kind == "f":
        return _diagnose_floats(values)
    if values.dtype.itemsize > 2:
        return None
    if _has_float32_bit_patterns(values):
        return "they look like cf32"
    if _has_wrong_signedness(values):
        return "they look unsigned" if values.dtype.kind == "i" else "they look signed"
    if values.dtype == "<i2" and _has_independent_bytes(values):
        return "they look like cs8"
    if values.dtype == "i1" and values.shape[1] == 2 and _has_low_and_high_bytes(values):
        return "they look like cs16"
    return None


def _diagnose_floats(values: np.ndarray) -> str | None:
    if values.dtype.str in ("<f4", "<f8"):
        word_pairs = np.frombuffer(values.tobytes(), "<f4", values.nbytes // 8 * 2).reshape(-1, 2)
        is_informative = np.isfinite(word_pairs[:, 1]) & (word_pairs.view("<u4")[:, 1] != 0)
        word_pairs = word_pairs.compress(is_informative, axis=0)  # Several times as fast as indexing.
        if len(word_pairs) >= _MIN_PROBED_SAMPLES:
            # The low word of a float64 is part of its mantissa: arbitrary bits, or zero.
            typical_low_fraction = _measure_typical_fraction(word_pairs[:, 0])
            has_doubles = (
                typical_low_fraction < _MAX_TYPICAL_LOW_WORD_FRACTION
                and _measure_typical_fraction(word_pairs.view("<f8")) > _MIN_TYPICAL_FRACTION
            )
            if values.dtype.itemsize == 4 and has_doubles:
                return "they look like cf64"
            has_singles = typical_low_fraction > _MIN_TYPICAL_FRACTION and _has_float32_bit_patterns(word_pairs[:, 0])
            if values.dtype.itemsize == 8 and has_singles:
                return "they look like cf32"
    return "they look like integers read as floats" if _has_implausible_magnitudes(values) else None


def _measure_typical_fraction(values: np.ndarray) -> float:
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values)
        return float(np.mean((magnitudes > _TYPICAL_FLOAT_RANGE[0]) & (magnitudes < _TYPICAL_FLOAT_RANGE[1])))


def _has_independent_bytes(values: np.ndarray) -> bool:
    """The low byte of a 16-bit sample is uniform, or else small and sign-extended. An 8-bit I is neither."""
    low, high = np.frombuffer(values.tobytes(), np.int8).reshape(-1, 2).astype(int).T
    is_small = (low != 0) & (np.abs(low) < _SMALL_BYTE)
    min_ratio, max_ratio = _BYTE_SPREAD_RATIO_RANGE
    return bool(
        np.mean(is_small) > _MIN_SMALL_FRACTION
        and np.mean(high[is_small] == low[is_small] >> 7) < _MAX_SIGN_EXTENDED_FRACTION
        and min_ratio * low.std() < high.std() < max_ratio * low.std()
    )


def _has_low_and_high_bytes(values: np.ndarray) -> bool:
    """If 16-bit samples are read as 8-bit pairs, I is uniformly distributed while Q is small."""
    small_fractions = np.mean(np.abs(values.astype(int)) < _SMALL_BYTE, axis=0)
    min_fraction, max_fraction = _UNIFORM_SMALL_FRACTION_RANGE
    is_uniform = min_fraction < small_fractions[0] < max_fraction and len(np.unique(values[:, 0])) == 2**8
    return bool(is_uniform and small_fractions[1] > _MIN_SMALL_FRACTION)


def _has_implausible_magnitudes(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        values = values[np.isfinite(values) & (values != 0)]
    return values.size > 0 and _measure_implausible_fraction(values) > _MAX_IMPLAUSIBLE_FRACTION


def _measure_implausible_fraction(values: np.ndarray) -> float:
    """The high byte of an integer becomes a float's exponent, so values near zero become huge, tiny or NaN."""
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values)
        is_plausible = (magnitudes >= _MIN_PLAUSIBLE_FLOAT) & (magnitudes <= MAX_MAGNITUDE)
    return float(np.mean(~is_plausible))


def _has_wrong_signedness(values: np.ndarray) -> bool:
    """Noise concentrates at the center of the integer range, or at both edges if the signedness is wrong."""
    limits = np.iinfo(values.dtype)
    normalized = (values.astype(float) - limits.min) / (limits.max - limits.min)
    edge_distance = np.minimum(normalized, 1 - normalized)
    return bool(
        np.mean((edge_distance > 0) & (edge_distance < _EDGE_DISTANCE)) > _MIN_EDGE_FRACTION
        and np.mean(edge_distance > _CENTER_DISTANCE) < _MAX_CENTER_FRACTION
        # A strong carrier also concentrates at the edges, but does not wrap around between samples.
        and np.mean(np.abs(np.diff(normalized, axis=0)) > _WRAPAROUND_STEP) > _MIN_WRAPAROUND_FRACTION
    )


def _has_float32_bit_patterns(values: np.ndarray) -> bool:
    """Float32 samples have both signs and a narrow range of exponents; reinterpreted integers do not."""
    words = np.frombuffer(values.tobytes(), "<u4", values.nbytes // 4)
    words = words[words != 0]
    if words.size == 0:
        return False
    exponents = (words >> _FLOAT32_MANTISSA_BITS) & _FLOAT32_EXPONENT_MASK
    is_typical = (exponents > _MIN_TYPICAL_EXPONENT) & (exponents < _MAX_TYPICAL_EXPONENT)
    return bool(
        np.mean(is_typical) > _MIN_TYPICAL_FRACTION
        and _MIN_NEGATIVE_FRACTION < np.mean(words >> _FLOAT32_SIGN_BIT) < _MAX_NEGATIVE_FRACTION
    )
