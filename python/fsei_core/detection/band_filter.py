"""The filter that limits a stream to the detection band."""

import numpy as np

from ..dsp.filters import (
    MIN_FIRST_STAGE_DECIMATION,
    MIN_SECOND_STAGE_DECIMATION,
    TRANSITION_FRACTION,
    Band,
    apply_decimating_filter,
    design_anti_alias_taps,
    design_bandpass_taps,
)
from ..errors import FseiError

_MIN_NORMALIZED_BANDWIDTH = 1e-4


class BandFilter:
    """Filters to `band` (Hz) and decimates, in up to two stages. It has none if the band is nearly the whole stream.

    decimation: the number of input samples per output sample.
    padding_length: the input samples that an output needs on each side of its own.
    noise_gain: the ratio of the output power to the input power for white noise.
    """

    def __init__(self, band: Band | None, sample_rate: float) -> None:
        self._stages = [] if band is None else _design_stages(band, sample_rate)
        self.decimation = 1
        self.padding_length = 0
        self.noise_gain = 1.0
        for taps, decimation in self._stages:
            self.padding_length += len(taps) // 2 * self.decimation
            # An earlier stage is flat in the band, so it keeps the noise density.
            self.noise_gain = float(np.sum(np.abs(taps) ** 2)) / self.decimation
            self.decimation *= decimation

    def filter_samples(self, padded_iq: np.ndarray) -> np.ndarray:
        """Return the output for all of `padded_iq` except `padding_length` samples at each end."""
        iq = padded_iq
        for taps, decimation in self._stages:
            iq = apply_decimating_filter(iq, taps, decimation)
        return iq


def _design_stages(band: Band, sample_rate: float) -> list[tuple[np.ndarray, int]]:
    """Return the taps and the decimation factor of each stage."""
    low = max(band[0] / sample_rate, -0.5)
    high = min(band[1] / sample_rate, 0.5)
    if high - low < _MIN_NORMALIZED_BANDWIDTH:
        raise FseiError(
            f"the band {band[0]:,.0f} to {band[1]:,.0f} Hz is outside a stream at {sample_rate:,.0f} S/s, "
            f"or narrower than {_MIN_NORMALIZED_BANDWIDTH * sample_rate:g} Hz; check the tuning and the sample rate"
        )
    transition_width = TRANSITION_FRACTION * (high - low)
    bandwidth = high - low + transition_width
    if bandwidth >= 1:
        return []
    decimation = int(1 / bandwidth)
    max_second_decimation = min(decimation // MIN_FIRST_STAGE_DECIMATION, 2 * MIN_SECOND_STAGE_DECIMATION)
    if max_second_decimation < MIN_SECOND_STAGE_DECIMATION:
        return [(design_bandpass_taps(low, high), decimation)]
    # The sharp filter takes about 28 multiplications per input sample, and the anti-alias filter about 5.
    candidates = range(MIN_SECOND_STAGE_DECIMATION, max_second_decimation + 1)
    second_decimation = min(candidates, key=lambda factor: decimation % factor)
    first_decimation = decimation // second_decimation
    return [
        (design_anti_alias_taps(low - transition_width, high + transition_width, first_decimation), first_decimation),
        (design_bandpass_taps(low * first_decimation, high * first_decimation), second_decimation),
    ]
