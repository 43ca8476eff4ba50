"""The burst type (one transmission's samples and metadata) and its validation."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import keys
from .dsp.packing import PackedArrays, pack_samples
from .errors import FseiError, require_number
from .jit import compile_kernel
from .limits import MAX_BURST_SAMPLES, MAX_FREQUENCY, MAX_MAGNITUDE, MAX_NAME_LENGTH

_MIN_SAMPLE_RATE = 1e-3
_TUNING_DECIMALS = 3  # Removes rounding error, so that the channels of one stream report the same tuning.
_TUNING_KEYS = (keys.SAMPLE_RATE, keys.CENTER_FREQUENCY, keys.RELATIVE_FREQUENCY, keys.DECIMATION)
_UNPRINTABLE_CATEGORIES = ("Cc", "Cs")  # Unicode control characters and surrogates.

Timestamp = tuple[int, float]
"""Whole and fractional seconds, as in UHD. A single float64 cannot resolve one sample period."""


@dataclass(frozen=True, eq=False)
class Burst:
    """The complex samples of one transmission, and metadata under the keys in `fsei_core.keys`."""

    iq: np.ndarray
    meta: dict[str, Any] = field(default_factory=dict)

    @property
    def sample_rate(self) -> float | None:
        return self.meta.get(keys.SAMPLE_RATE)

    @property
    def center_frequency(self) -> float | None:
        return self.meta.get(keys.CENTER_FREQUENCY)

    @property
    def is_channel(self) -> bool:
        """Whether the burst was filtered out of a wider stream, and is centered on its own signal."""
        return keys.RELATIVE_FREQUENCY in self.meta

    @property
    def relative_frequency(self) -> float:
        """The burst's center frequency minus its stream's, in Hz."""
        return self.meta.get(keys.RELATIVE_FREQUENCY, 0.0)

    @property
    def stream_center_frequency(self) -> float | None:
        if not self.is_channel or not self.center_frequency:
            return self.center_frequency
        return round(self.center_frequency - self.relative_frequency, _TUNING_DECIMALS)

    @property
    def stream_sample_rate(self) -> float | None:
        if keys.DECIMATION not in self.meta or not self.sample_rate:
            return self.sample_rate
        return round(self.sample_rate * self.meta[keys.DECIMATION], _TUNING_DECIMALS)

    @property
    def stream_range(self) -> tuple[int, int]:
        """The start and stop index of a detected burst, in samples of its stream."""
        decimation = self.meta.get(keys.DECIMATION, 1)
        start = self.meta[keys.START_SAMPLE]
        return start * decimation, (start + len(self.iq)) * decimation

    def validate(self) -> "Burst":
        """Return this burst with contiguous complex64 samples. Raise FseiError if samples or tuning are invalid."""
        iq = _validate_shape(self.iq)
        # The kernels' signatures require writable, contiguous arrays.
        iq = np.ascontiguousarray(iq, np.complex64) if iq.flags.writeable else iq.astype(np.complex64)
        _validate_values(iq)
        self.validate_tuning()
        return Burst(iq, self.meta)

    def validate_tuning(self) -> None:
        check_tuning(self.sample_rate, self.center_frequency)
        require_number(keys.RELATIVE_FREQUENCY, self.relative_frequency, -MAX_FREQUENCY, MAX_FREQUENCY)
        if self.is_channel or keys.DECIMATION in self.meta:
            require_number(keys.DECIMATION, self.meta.get(keys.DECIMATION, 1), 1, MAX_FREQUENCY)
            check_tuning(self.stream_sample_rate, self.stream_center_frequency)


def pack_bursts(bursts: Sequence[Burst]) -> PackedArrays:
    """Return the samples of `bursts` as complex64. Raise FseiError if any is invalid."""
    packed = pack_samples([_validate_shape(burst.iq) for burst in bursts])
    _validate_values(packed.data)
    return packed


def group_by_tuning(bursts: Sequence[Burst]) -> list[list[int]]:
    """Return the indices of the bursts of each tuning. Raise FseiError if one is invalid."""
    groups: list[list[int]] = []
    groups_by_tuning: dict[tuple[Any, ...], list[int]] = {}
    for index, burst in enumerate(bursts):
        tuning = tuple(map(burst.meta.get, _TUNING_KEYS))
        try:
            group = groups_by_tuning.setdefault(tuning, [])
        except TypeError:  # A list or an array in the place of a number.
            group = []
        if not group:
            burst.validate_tuning()
            groups.append(group)
        group.append(index)
    return groups


def _validate_shape(samples: Any) -> np.ndarray:
    iq = np.asarray(samples)
    if iq.ndim != 1 or iq.dtype.kind != "c":
        raise FseiError(f"a burst must be a vector of complex samples, not {iq.dtype} of shape {iq.shape}")
    validate_burst_length(len(iq))
    return iq


def _validate_values(iq: np.ndarray) -> None:
    if not has_valid_samples(iq):
        raise FseiError(f"the burst contains NaN, infinite or absurdly large samples (above {MAX_MAGNITUDE:g})")


@compile_kernel("b1(c8[::1])")
def has_valid_samples(iq: np.ndarray) -> bool:
    """Return whether every I and Q value is finite and at most MAX_MAGNITUDE in absolute value."""
    interleaved = iq.view(np.float32)
    is_valid = True
    for n in range(len(interleaved)):
        is_valid &= abs(interleaved[n]) <= np.float32(MAX_MAGNITUDE)
    return is_valid


def validate_burst_length(sample_count: int) -> None:
    """Raise FseiError unless `sample_count` is a valid burst length."""
    if not 0 < sample_count <= MAX_BURST_SAMPLES:
        raise FseiError(f"a burst must have 1 to {MAX_BURST_SAMPLES:,} samples, not {sample_count:,}")


def check_tuning(sample_rate: float | None, center_frequency: float | None) -> None:
    """Raise FseiError if either value, in Hz, is out of range. None means unknown, and is valid."""
    if sample_rate is not None:
        require_number("the sample rate", sample_rate, _MIN_SAMPLE_RATE, MAX_FREQUENCY)
    if center_frequency is not None:
        require_number("the center frequency", center_frequency, -MAX_FREQUENCY, MAX_FREQUENCY)


def normalize_name(text: str) -> str:
    """Return `text` stripped and in Unicode form NFC, since macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", text).strip()


def validate_emitter_name(text: object) -> str:
    """Return the normalized name. Raise FseiError if it is empty, too long, unprintable or reserved."""
    name = normalize_name(text) if isinstance(text, str) else ""
    has_valid_length = 0 < len(name) <= MAX_NAME_LENGTH
    if not has_valid_length or any(unicodedata.category(char) in _UNPRINTABLE_CATEGORIES for char in name):
        raise FseiError(f"an emitter's name must be 1 to {MAX_NAME_LENGTH} printable characters, not {text!r:.60}")
    if name.lower() == keys.UNKNOWN:
        raise FseiError(f"the name {name!r} is reserved for bursts that match no emitter; choose another")
    return name


def add_seconds(time: Timestamp, seconds: float) -> Timestamp:
    """Return `time` plus `seconds`, with the fractional part in [0, 1)."""
    carry, fraction = divmod(time[1] + seconds, 1.0)
    return time[0] + int(carry), fraction


def convert_to_bursts(
    items: Iterable[Any], sample_rate: float | None, center_frequency: float | None
) -> Iterator[Burst]:
    """Yield `items`, bursts or sample vectors or a single one of these, with the tuning that they do not state."""
    tuning = {keys.SAMPLE_RATE: sample_rate, keys.CENTER_FREQUENCY: center_frequency}
    defaults = {key: value for key, value in tuning.items() if value is not None}
    is_one_vector = isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype != object
    for item in [items] if isinstance(items, Burst) or is_one_vector else items:
        yield (
            Burst(item.iq, defaults | item.meta) if isinstance(item, Burst) else Burst(np.asarray(item), dict(defaults))
        )
