"""A buffer of a stream's most recent samples, addressed by stream index."""

import numpy as np

from ..jit import compile_kernel
from ..limits import MAX_MAGNITUDE

_MIN_CAPACITY = 2**16
# Capacities as multiples of the required length. The spare capacity makes compaction infrequent.
_MIN_CAPACITY_FACTOR = 2
_GROWTH_FACTOR = 3


@compile_kernel("i8(Array(f4, 1, 'C', readonly=True), f4[::1])")
def _copy_valid_values(source: np.ndarray, destination: np.ndarray) -> int:
    """Copy `source`, replacing NaN and values beyond MAX_MAGNITUDE with zero. Return the number replaced."""
    invalid_count = np.int32(0)
    for n in range(len(source)):
        is_valid = abs(source[n]) <= np.float32(MAX_MAGNITUDE)
        destination[n] = source[n] if is_valid else np.float32(0)
        invalid_count = np.int32(invalid_count + np.int32(not is_valid))
    return int(invalid_count)


class SampleBuffer:
    """Holds the samples from stream index `start` up to `stop`. `padding_length` zeros precede index 0."""

    def __init__(self, padding_length: int) -> None:
        self.start = -padding_length
        self.stop = 0
        self._samples = np.zeros(max(_MIN_CAPACITY_FACTOR * padding_length, _MIN_CAPACITY), np.complex64)
        self._origin = self.start  # The stream index of `_samples[0]`.

    def append_samples(self, iq: np.ndarray) -> int:
        """Append a copy of `iq`, replacing invalid I and Q values with zero. Return the number replaced."""
        if self.stop + len(iq) - self._origin > len(self._samples):
            self._reserve_capacity(len(iq))
        self.stop += len(iq)
        destination = self.get_view(self.stop - len(iq), self.stop)
        return _copy_valid_values(iq.view(np.float32), destination.view(np.float32))

    def get_view(self, start: int, stop: int) -> np.ndarray:
        """Return the samples from stream index `start` up to `stop`. The next append invalidates the view."""
        return self._samples[start - self._origin : stop - self._origin]

    def discard_before(self, index: int) -> None:
        """Allow the samples before stream index `index` to be overwritten."""
        self.start = max(self.start, index)

    def _reserve_capacity(self, additional_length: int) -> None:
        """Move the retained samples to the start of the array, and enlarge it if necessary."""
        retained = self.get_view(self.start, self.stop)
        required_length = len(retained) + additional_length
        if _MIN_CAPACITY_FACTOR * required_length > len(self._samples):
            self._samples = np.empty(_GROWTH_FACTOR * required_length, np.complex64)
        self._samples[: len(retained)] = retained
        self._origin = self.start
