"""Converting a burst to the tuning, rate and band of a signal class."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..burst import Burst, check_tuning, pack_bursts
from ..detection.config import check_band
from ..errors import FseiError, require_number
from ..jit import compile_kernel
from ..limits import MAX_FREQUENCY
from .active_intervals import ENVELOPE_LENGTH, find_active_intervals
from .filters import Band, apply_bandpass, shift_frequency
from .packing import PackedArrays, pack_samples
from .resampling import resample_burst

_MAX_RESAMPLING_RATIO = 1000
_MAX_SPAN_SECONDS = 1e6
# An input must cover this fraction of the occupied band.
_MIN_COVERAGE = 0.6
# The samples at each end of a burst that are examined for the receiver's DC offset.
_MARGIN_LENGTH = 32
# The margins hold no signal if their variance is below this fraction of the burst's.
_MAX_MARGIN_VARIANCE_RATIO = 0.7
_MIN_DC_Z_SCORE = 3


@dataclass(frozen=True)
class FrontEnd:
    """Frequencies are in Hz from `center_frequency`, and times in seconds.

    occupied_band: what the enrolled emitters cover. An input that misses it is rejected.
    band: the passband, with a margin for drift. None passes everything.
    span: the only part of each burst that is used, counted from its turn-on.
    ignore_carrier: the carrier offset is not scored, and is removed from the encoder's input.
    keep_gain: leave the level and the DC offset as received, as HDA-DML's paper preset does.
    """

    sample_rate: float
    center_frequency: float | None = None
    occupied_band: Band | None = None
    band: Band | None = None
    span: tuple[float, float] | None = None
    ignore_carrier: bool = False
    keep_gain: bool = False

    def __post_init__(self) -> None:
        require_number("the sample rate", self.sample_rate, 1e-3, MAX_FREQUENCY)
        check_tuning(self.sample_rate, self.center_frequency)
        check_band(self.occupied_band)
        check_band(self.band)
        nyquist = self.sample_rate / 2
        if self.band and min(self.band[1], nyquist) <= max(self.band[0], -nyquist):
            raise FseiError(f"the band {self.band} is in Hz from the center, so it must be within ±{nyquist:,.0f} Hz")
        if self.span is not None:
            start, stop = self.span
            require_number("the span's start", start, 0, _MAX_SPAN_SECONDS)
            require_number("the span's end", stop, start + ENVELOPE_LENGTH / self.sample_rate, _MAX_SPAN_SECONDS)

    def get_frequency_offset(self, center_frequency: float | None, ppm: float) -> float:
        """Return how far above this front end's center an input is really tuned, in Hz."""
        tuned = center_frequency or self.center_frequency
        if not tuned:
            if ppm:
                raise FseiError("a ppm correction needs the center frequency; give it with --center-freq")
            return 0.0
        return tuned * (1 + ppm * 1e-6) - (self.center_frequency or tuned)

    def compute_coverage(self, sample_rate: float, center_frequency: float | None) -> float:
        """Return the fraction of the occupied band that an input covers."""
        offset = self.get_frequency_offset(center_frequency, 0)
        if self.occupied_band is None:
            return float(abs(offset) <= sample_rate / 2)
        low, high = self.occupied_band
        return max(min(high, offset + sample_rate / 2) - max(low, offset - sample_rate / 2), 0) / (high - low)

    def find_tuning_error(self, sample_rate: float, center_frequency: float | None) -> str | None:
        """Return why an input cannot be converted, or None if it can."""
        if self.compute_coverage(sample_rate, center_frequency) < _MIN_COVERAGE:
            center = self.center_frequency or 0
            low, high = self.occupied_band or (0.0, 0.0)
            tuned = center + self.get_frequency_offset(center_frequency, 0)
            return (
                f"the model's emitters occupy {center + low:,.0f} to {center + high:,.0f} Hz, but this input covers "
                f"{tuned - sample_rate / 2:,.0f} to {tuned + sample_rate / 2:,.0f} Hz; retune, or raise the sample rate"
            )
        return self._find_sample_rate_error(sample_rate)

    def contains_channel(self, burst: Burst) -> bool:
        """Return whether the center of `burst`, which is where a channel's signal is, lies in the passband."""
        low, high = self.band or (-self.sample_rate / 2, self.sample_rate / 2)
        return low <= self._get_burst_offset(burst, 0) <= high

    def _get_burst_offset(self, burst: Burst, ppm: float) -> float:
        return self.get_frequency_offset(burst.stream_center_frequency, ppm) + burst.relative_frequency

    def _find_sample_rate_error(self, sample_rate: float) -> str | None:
        if not 1 / _MAX_RESAMPLING_RATIO <= sample_rate / self.sample_rate <= _MAX_RESAMPLING_RATIO:
            return (
                f"the input's sample rate, {sample_rate:,.0f} S/s, differs from the model's, {self.sample_rate:,.0f} "
                f"S/s, by a factor of over {_MAX_RESAMPLING_RATIO}; resample it first"
            )
        return None

    def get_true_sample_rate(self, sample_rate: float | None, ppm: float) -> float:
        """Return the rate of preprocessed samples, which the oscillator's error and rounding move from the nominal."""
        sample_rate = sample_rate or self.sample_rate
        return float(sample_rate * (1 + ppm * 1e-6) * self._get_resampling_ratio(sample_rate))

    def preprocess_burst(self, burst: Burst, ppm: float = 0.0) -> np.ndarray:
        burst.validate_tuning()
        return self.preprocess_batch(pack_bursts([burst]), burst, ppm).data

    def preprocess_batch(self, samples: PackedArrays, first_burst: Burst, ppm: float = 0.0) -> PackedArrays:
        """Return the converted `samples` of bursts that are tuned as `first_burst` is.

        A channel need only hold its own signal; outside the passband it is zeros.
        """
        rate = first_burst.sample_rate or self.sample_rate
        if not first_burst.is_channel:
            error = self.find_tuning_error(rate, first_burst.center_frequency)
        elif self.contains_channel(first_burst):
            error = self._find_sample_rate_error(rate)
        else:
            return PackedArrays(np.zeros_like(samples.data), samples.offsets)
        if error:
            raise FseiError(error)
        if not self.keep_gain:
            samples = PackedArrays(_normalize_bursts(*samples), samples.offsets)
        offset = self._get_burst_offset(first_burst, ppm)
        if rate == self.sample_rate and not (offset or self.band or self.span):
            return samples
        return pack_samples([self._convert_samples(iq, rate, offset) for iq in samples.unpack()])

    def _convert_samples(self, iq: np.ndarray, rate: float, offset: float) -> np.ndarray:
        """Convert samples at `rate` whose center is `offset` Hz above this front end's."""
        ratio = self._get_resampling_ratio(rate)
        if ratio < 1 and offset:  # Shift at the higher of the two rates, where nothing aliases.
            iq = shift_frequency(iq, offset / rate)
        if ratio != 1:
            iq = resample_burst(iq, ratio)
        if ratio >= 1 and offset:
            iq = shift_frequency(iq, offset / self.sample_rate)
        if self.band:
            low, high = self.band
            iq = apply_bandpass(iq, max(low / self.sample_rate, -0.5), min(high / self.sample_rate, 0.5))
        return self._extract_span(iq, *self.span) if self.span else iq

    def _get_resampling_ratio(self, sample_rate: float) -> Fraction:
        if sample_rate == self.sample_rate:
            return Fraction(1)
        return Fraction(self.sample_rate / sample_rate).limit_denominator(4 * _MAX_RESAMPLING_RATIO)

    def _extract_span(self, iq: np.ndarray, start_time: float, stop_time: float) -> np.ndarray:
        turn_on = find_active_intervals(iq)[0, 0]
        start = round(turn_on + start_time * self.sample_rate)
        stop = round(turn_on + stop_time * self.sample_rate)
        if not start_time:  # The transient begins before half amplitude.
            start = max(start - _MARGIN_LENGTH, 0)
        return iq[start:stop] if start < len(iq) else np.zeros(1, np.complex64)


@compile_kernel()
def _compute_moments(iq: np.ndarray) -> tuple[complex, float]:
    """Return the mean and the mean power."""
    values = iq.view(np.float32)
    real_sum = np.float64(0)
    imag_sum = np.float64(0)
    energy = np.float64(0)
    for n in range(len(iq)):
        real = np.float64(values[2 * n])
        imag = np.float64(values[2 * n + 1])
        real_sum += real
        imag_sum += imag
        energy += real * real + imag * imag
    return complex(real_sum, imag_sum) / len(iq), float(energy) / len(iq)


@compile_kernel()
def _estimate_dc_offset(iq: np.ndarray, variance: float) -> complex:
    """Return the receiver's DC offset if the margins on both sides of a burst with `variance` show one, or 0."""
    if len(iq) < 4 * _MARGIN_LENGTH:
        return 0j
    leading_mean, leading_power = _compute_moments(iq[:_MARGIN_LENGTH])
    trailing_mean, trailing_power = _compute_moments(iq[-_MARGIN_LENGTH:])
    mean = (leading_mean + trailing_mean) / 2
    noise_power = (leading_power + trailing_power) / 2 - abs(mean) ** 2
    is_significant = abs(mean) ** 2 > _MIN_DC_Z_SCORE**2 * noise_power / (2 * _MARGIN_LENGTH)
    # A burst without margins can start with a tone near DC, which is steady at one end only.
    is_steady = abs(leading_mean - trailing_mean) < abs(mean)
    return mean if is_significant and is_steady and noise_power < _MAX_MARGIN_VARIANCE_RATIO * variance else 0j


@compile_kernel("c8[::1](c8[::1], i8[::1])")
def _normalize_bursts(packed_iq: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Scale each burst to unit power, without the receiver's DC offset."""
    normalized = np.empty_like(packed_iq)
    for index in range(len(offsets) - 1):
        iq = packed_iq[offsets[index] : offsets[index + 1]]
        output = normalized[offsets[index] : offsets[index + 1]]
        mean, power = _compute_moments(iq)
        variance = power - abs(mean) ** 2
        dc_offset = _estimate_dc_offset(iq, variance)
        power = variance + abs(mean - dc_offset) ** 2
        gain = np.float32(power**-0.5 if power > 1e-70 else 0)
        for n in range(len(iq)):
            output[n] = (iq[n] - np.complex64(dc_offset)) * gain
    return normalized
