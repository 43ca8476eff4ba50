"""Separation of transmissions that overlap in time but not in frequency."""

from functools import cached_property

import numpy as np

from .. import keys
from ..burst import Burst, add_seconds
from ..dsp.aliasing import wrap_frequency
from ..dsp.filters import TRANSITION_FRACTION, Band
from ..jit import compile_kernel
from ..scoring.conditions import MIN_CLIPPED_FRACTION, measure_clipped_fraction
from .channelizer import Channelizer, choose_decimation
from .config import DetectorConfig, Subdivision
from .envelope import compute_moving_average, compute_power, estimate_on_power
from .power_detector import PowerDetector
from .signal_grouping import find_signal_bands
from .spectral_peaks import (
    MIN_FFT_SIZE,
    MIN_FRAME_COUNT,
    choose_fft_size,
    estimate_power_spectrum,
    find_peak_bands,
)
from .subdivision import select_subdivisions, subdivide_burst

# A channel is as wide as its neighbors allow, since a turn-on is wider than its signal, up to this many signal widths.
_MAX_CHANNEL_WIDTHS = 16
_STOPBAND_TO_PASSBAND_RATIO = 1 + 2 * TRANSITION_FRACTION
_CHANNEL_CORNERS = np.array([[-_STOPBAND_TO_PASSBAND_RATIO, -1, 1, _STOPBAND_TO_PASSBAND_RATIO]]) / 2
_NOISE_QUANTILE = 0.1
# The range of a channel's threshold, as fractions of its power while on. The minimum excludes neighbors' sidelobes.
_MIN_THRESHOLD = 1 / 30
_MAX_THRESHOLD = 1 / 2
# A shorter piece is a neighbor's switching transient.
_MIN_ACTIVE_CELLS = 2
_MARGIN_CELLS = 2
# The test for a constant envelope skips the margins and the transients, and finds a second signal down to -26 dB.
_EDGE_CELLS = 6
_ENVELOPE_BLOCK_COUNT = 16
_MIN_BEAT_RATIO = 0.0025
_NOISE_TOLERANCE = 1.5


class TimeFrequencyDetector(PowerDetector):
    """The detector of the blocks and the commands: it detects bursts in time, then splits each in frequency."""

    def push_samples(self, iq: np.ndarray) -> list[Burst]:
        return self._split_bursts(super().push_samples(iq))

    def flush(self) -> list[Burst]:
        return self._split_bursts(super().flush())

    @cached_property
    def _subdivisions(self) -> list[Subdivision]:
        return select_subdivisions(self, self._sample_rate)

    def _split_bursts(self, bursts: list[Burst]) -> list[Burst]:
        pieces = [piece for burst in bursts for piece in subdivide_burst(burst, self._subdivisions)]
        return [channel for piece in pieces for channel in split_channels(piece, self.config)]


def split_channels(burst: Burst, config: DetectorConfig) -> list[Burst]:
    """Return one retuned, decimated burst per transmission in order of time, or `burst` itself if it holds one.

    A clipped burst is not split: its intermodulation resembles further signals, and filtering would hide the clipping.
    """
    if config.is_continuous or len(burst.iq) < MIN_FRAME_COUNT * MIN_FFT_SIZE:
        return [burst]
    sample_rate = burst.meta[keys.SAMPLE_RATE]
    fft_size = choose_fft_size(len(burst.iq), sample_rate)
    spectrum = estimate_power_spectrum(burst.iq, fft_size)
    peak_bands = find_peak_bands(spectrum)
    if sum(_is_in_detection_band(band, config, sample_rate) for band in peak_bands) < 2:
        return [burst]
    if measure_clipped_fraction(burst.iq) > MIN_CLIPPED_FRACTION:
        return [burst]
    noise_density = float(np.quantile(spectrum, _NOISE_QUANTILE))
    if _has_constant_envelope(burst.iq, noise_density, config.cell_length):
        return [burst]
    channelizer = Channelizer(burst.iq, burst.meta[keys.START_SAMPLE], fft_size)
    bands = find_signal_bands(burst.iq, channelizer, peak_bands, fft_size)
    indices = [index for index, band in enumerate(bands) if _is_in_detection_band(band, config, sample_rate)]
    if len(indices) < 2:
        return [burst]
    pieces = []
    for index in indices:
        center, passband_width = _choose_channel(bands, index)
        channel = _extract_channel(burst, channelizer, center, passband_width)
        pieces += _segment_channel(channel, noise_density * passband_width, config)
    return sorted(pieces, key=lambda piece: piece.stream_range) or [burst]


@compile_kernel("b1(c8[::1], f8, i8)")
def _has_constant_envelope(iq: np.ndarray, noise_power: float, cell_length: int) -> bool:
    """Return whether the power varies no more than by noise. Two signals beat, but FSK and its sidelobes do not."""
    edge_length = _EDGE_CELLS * cell_length
    block_length = (len(iq) - 2 * edge_length) // _ENVELOPE_BLOCK_COUNT
    if block_length < cell_length:
        return False
    power_sums = np.zeros(_ENVELOPE_BLOCK_COUNT)
    squared_power_sums = np.zeros(_ENVELOPE_BLOCK_COUNT)
    for block in range(_ENVELOPE_BLOCK_COUNT):
        start = edge_length + block * block_length
        power = compute_power(iq[start : start + block_length])
        power_sums[block] = power.sum()
        squared_power_sums[block] = power_sums[block] * estimate_on_power(power)
    mean_power = power_sums.mean() / block_length
    max_variance = (squared_power_sums - 2 * mean_power * power_sums).max() / block_length + mean_power**2
    # A weak signal or noise of power p adds 2 p `mean_power` to the variance.
    return bool(max_variance < 2 * mean_power * (_NOISE_TOLERANCE * noise_power + _MIN_BEAT_RATIO * mean_power))


def _is_in_detection_band(band: Band, config: DetectorConfig, sample_rate: float) -> bool:
    center = wrap_frequency((band[0] + band[1]) / 2) * sample_rate
    return config.band is None or config.band[0] <= center <= config.band[1]


def _choose_channel(bands: list[Band], index: int) -> tuple[float, float]:
    """Return the center and the passband width for `bands[index]`. The stopband starts halfway to a neighbor."""
    low, high = bands[index]
    gap_below = (low - bands[index - 1][1]) % 1
    gap_above = (bands[(index + 1) % len(bands)][0] - high) % 1
    signal_width = high - low
    available_width = (signal_width + min(gap_below, gap_above)) / _STOPBAND_TO_PASSBAND_RATIO
    passband_width = min(max(available_width, signal_width), _MAX_CHANNEL_WIDTHS * signal_width)
    return wrap_frequency((low + high) / 2), passband_width


def _extract_channel(burst: Burst, channelizer: Channelizer, center: float, passband_width: float) -> Burst:
    """Return `burst` shifted down by about `center` (cycles per sample), filtered without delay, and decimated."""
    center = channelizer.round_frequency(center)
    decimation = choose_decimation(passband_width * _STOPBAND_TO_PASSBAND_RATIO)
    (iq,) = channelizer.extract_bands(center + passband_width * _CHANNEL_CORNERS, decimation)
    sample_rate = burst.meta[keys.SAMPLE_RATE]
    # The first sample's stream index is a multiple of the decimation, so `start_sample` is exact at the new rate.
    skipped_count = -burst.meta[keys.START_SAMPLE] % decimation
    metadata = burst.meta | {
        keys.START_SAMPLE: (burst.meta[keys.START_SAMPLE] + skipped_count) // decimation,
        keys.SAMPLE_RATE: sample_rate / decimation,
        keys.DECIMATION: decimation,
        keys.RELATIVE_FREQUENCY: center * sample_rate,
    }
    if burst.center_frequency:
        metadata[keys.CENTER_FREQUENCY] = burst.center_frequency + center * sample_rate
    if keys.RX_TIME in metadata:
        metadata[keys.RX_TIME] = add_seconds(burst.meta[keys.RX_TIME], skipped_count / sample_rate)
    return Burst(iq, metadata)


def _segment_channel(channel: Burst, noise_power: float, config: DetectorConfig) -> list[Burst]:
    """Return the bursts in `channel`. It has too little lead-in for the time-domain detector's noise estimate."""
    sample_rate = channel.meta[keys.SAMPLE_RATE]
    power = compute_moving_average(compute_power(channel.iq), config.cell_length)
    on_power = estimate_on_power(power)
    threshold = noise_power * 10 ** (config.threshold_db / 10)
    threshold = min(max(threshold, _MIN_THRESHOLD * on_power), _MAX_THRESHOLD * on_power)
    margin = _MARGIN_CELLS * config.cell_length
    max_gap = max(config.max_gap * sample_rate, margin)
    min_active_count = max(config.min_duration * sample_rate, _MIN_ACTIVE_CELLS * config.cell_length)
    bursts = []
    for first, last, active_count, power_sum in _group_active_samples(power, threshold, max_gap):
        if active_count < min_active_count:
            continue
        start = max(first - margin, 0)
        stop = min(last + 1 + margin, len(power))
        active_power = power_sum / active_count
        snr = max(active_power - noise_power, active_power / 10) / max(noise_power, active_power * 1e-10)
        bursts.append(_slice_channel(channel, start, stop, round(float(10 * np.log10(snr)), 2)))
    return bursts


@compile_kernel("(f8[::1], f8, f8)")
def _group_active_samples(power: np.ndarray, threshold: float, max_gap: float) -> list[tuple[int, int, int, float]]:
    """Return the first index, last index, count and power sum of each group of samples above `threshold`."""
    groups = []
    first = 0
    last = 0
    active_count = 0
    power_sum = 0.0
    for n in range(len(power)):
        if power[n] <= threshold:
            continue
        if active_count and n - last > max_gap:
            groups.append((first, last, active_count, power_sum))
            active_count = 0
            power_sum = 0.0
        if not active_count:
            first = n
        last = n
        active_count += 1
        power_sum += power[n]
    if active_count:
        groups.append((first, last, active_count, power_sum))
    return groups


def _slice_channel(channel: Burst, start: int, stop: int, snr_db: float) -> Burst:
    metadata = channel.meta | {
        keys.START_SAMPLE: channel.meta[keys.START_SAMPLE] + start,
        keys.SAMPLE_COUNT: stop - start,
        keys.SNR_DB: snr_db,
    }
    if keys.RX_TIME in metadata:
        metadata[keys.RX_TIME] = add_seconds(channel.meta[keys.RX_TIME], start / channel.meta[keys.SAMPLE_RATE])
    if stop < len(channel.iq):
        metadata.pop(keys.CUT_SHORT, None)
    return Burst(channel.iq[start:stop].copy(), metadata)
