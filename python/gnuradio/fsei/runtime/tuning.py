"""The sample rate and center frequency of a stream, from a block's parameters and a radio's tags."""

from typing import Any

from fsei_core.burst import check_tuning

RATE_TAG = "rx_rate"
FREQUENCY_TAG = "rx_freq"
TIME_TAG = "rx_time"

# A smaller ratio of the tagged rate to the configured rate is a radio that chose its nearest supported rate.
_MIN_DECIMATION = 1.5


def is_unknown_rate(value: Any) -> bool:
    """Return whether the value of an `rx_rate` tag is a placeholder: 0, negative or NaN."""
    return isinstance(value, int | float) and not value > 0


class TuningState:
    """The current `sample_rate` and `center_frequency`, in Hz. A frequency of None is unknown.

    Filters forward a radio's tags unchanged. So if the first sample is tagged with a much higher rate than the
    configured one, the stream is decimated and perhaps shifted: the configured values apply, and later tags are
    converted by the same decimation and frequency shift.
    """

    def __init__(self, sample_rate: float, center_frequency: float, default_sample_rate: float) -> None:
        self.sample_rate = sample_rate or default_sample_rate
        self.center_frequency = center_frequency or None
        self.decimation = 1.0
        self.configured_rate = sample_rate
        self._configured_frequency = self.center_frequency
        self._frequency_shift = 0.0
        self._is_unfiltered = False

    def set_tuning(self, sample_rate: float | None = None, center_frequency: float | None = None) -> None:
        """Apply values from a setter. None, or a `sample_rate` of 0, keeps the current value."""
        check_tuning(sample_rate or None, center_frequency)
        if sample_rate:
            self.sample_rate = sample_rate
        if center_frequency is not None:
            self.center_frequency = center_frequency or None
            self._configured_frequency = self.center_frequency

    def assume_unfiltered_stream(self) -> None:
        """Apply the tags as they are from now on, whatever the configured rate."""
        self._is_unfiltered = True
        self.decimation = 1.0
        self._frequency_shift = 0.0

    def apply_tags(self, tags: dict[str, Any], is_first_sample: bool) -> None:
        """Apply the `rx_rate` and `rx_freq` tags of one sample. An `rx_freq` of 0 means unknown."""
        rate = tags.get(RATE_TAG)
        frequency = tags.get(FREQUENCY_TAG)
        check_tuning(rate, frequency)
        may_be_decimated = is_first_sample and self.configured_rate and not self._is_unfiltered
        if may_be_decimated and rate and rate >= _MIN_DECIMATION * self.configured_rate:
            self.decimation = rate / self.configured_rate
            self._frequency_shift = 0.0
            if self._configured_frequency and frequency:
                self._frequency_shift = self._configured_frequency - frequency
        if rate:
            self.sample_rate = rate / self.decimation
        if frequency is not None:
            self.center_frequency = frequency + self._frequency_shift if frequency else self._configured_frequency
