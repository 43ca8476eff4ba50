"""Fragments, the bursts that are detected with max_gap=0: one pulse, one packet, or part of a continuous signal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from fsei_core import keys
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import detect_bursts
from fsei_core.dsp.active_intervals import find_active_intervals
from fsei_core.features.frequency import estimate_mean_frequency
from fsei_core.io.recording import Recording

_MAX_FRAGMENTS_PER_RECORDING = 2000
_MAX_FRAGMENT_SAMPLES = 2**19
_MAX_TEST_SAMPLES = 4096

_MIN_TONE_COHERENCE_SAMPLES = 24
_DRIFT_POLYNOMIAL_DEGREE = 5
_PHASE_AVERAGING_LENGTH = 4
_MIN_PHASE_COUNT = 16
_MAX_RESIDUAL_PHASE_STD = 0.35  # Radians. Alternating MSK symbols, the least of any modulation, leave 0.45.

_PEAK_AMPLITUDE_QUANTILE = 0.95
_MAX_CHIP_SECONDS = 5e-6


@dataclass(frozen=True, eq=False)
class Fragment:
    """`start`, `length` and `sample_rate` refer to the stream. `leading_iq` holds the first samples, at `iq_rate`."""

    start: int
    length: int
    sample_rate: float
    snr_db: float
    leading_iq: np.ndarray
    iq_rate: float

    @property
    def duration(self) -> float:
        return self.length / self.sample_rate

    @cached_property
    def is_coherent(self) -> bool:
        """Whether the phase is coherent, or the fragment is too short for its coherence time to be measured."""
        _, _, _, coherence_time = estimate_mean_frequency(self.leading_iq, find_active_intervals(self.leading_iq))
        return math.isnan(coherence_time) or coherence_time >= _MIN_TONE_COHERENCE_SAMPLES

    @cached_property
    def is_unmodulated(self) -> bool:
        """Whether the longest active interval is a carrier whose frequency is constant or drifts smoothly."""
        intervals = find_active_intervals(self.leading_iq).astype(int)
        start, stop = intervals[np.argmax(intervals[:, 1] - intervals[:, 0])]
        phase_count = (stop - start) // _PHASE_AVERAGING_LENGTH
        if phase_count < _MIN_PHASE_COUNT:
            return False
        iq = self.leading_iq[start : start + phase_count * _PHASE_AVERAGING_LENGTH].astype(complex)
        baseband = iq * np.exp(-1j * np.angle(np.vdot(iq[:-1], iq[1:])) * np.arange(len(iq)))
        phases = np.unwrap(np.angle(baseband.reshape(phase_count, -1).sum(axis=1)))
        times = np.arange(phase_count)
        drift = np.polynomial.Legendre.fit(times, phases, _DRIFT_POLYNOMIAL_DEGREE)
        return bool(np.std(phases - drift(times)) < _MAX_RESIDUAL_PHASE_STD)

    @cached_property
    def has_fast_envelope(self) -> bool:
        """Whether the amplitude changes every few microseconds, as in a packet of OFDM or of pulse positions."""
        amplitudes = np.abs(self.leading_iq)
        is_high = amplitudes > np.quantile(amplitudes, _PEAK_AMPLITUDE_QUANTILE) / 2
        rising_edge_count = np.count_nonzero(is_high[1:] & ~is_high[:-1])
        return bool(np.count_nonzero(is_high) < rising_edge_count * _MAX_CHIP_SECONDS * self.iq_rate)


def detect_fragments(recording: Recording, base_config: DetectorConfig) -> list[Fragment]:
    """Return the first fragments of `recording`, in stream order."""
    sample_rate = recording.require_sample_rate()
    config = replace(base_config, max_gap=0, max_duration=_MAX_FRAGMENT_SAMPLES / sample_rate)
    fragments = []
    for burst in islice(detect_bursts(recording, config), _MAX_FRAGMENTS_PER_RECORDING):
        start, stop = burst.stream_range
        leading_iq = burst.iq[:_MAX_TEST_SAMPLES].copy()
        snr_db = burst.meta.get(keys.SNR_DB, math.nan)
        fragments.append(Fragment(start, stop - start, sample_rate, snr_db, leading_iq, burst.meta[keys.SAMPLE_RATE]))
    return fragments
