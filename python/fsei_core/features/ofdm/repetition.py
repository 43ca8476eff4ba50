"""Features of any OFDM waveform, from the samples that it repeats: cyclic prefixes or a periodic preamble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from ...dsp.filters import shift_frequency
from ..base import CARRIER_OFFSET, MODULATION_QUALITY, FeatureEstimates, FeatureSpec, PreprocessedBurst
from .correlation import (
    compute_coherence,
    compute_correlation_magnitude,
    compute_energy,
    convert_to_frequency,
    estimate_band,
    find_repetition_lag,
)
from .leakage import LEAKAGE_LEVEL, LEAKAGE_SPECS, estimate_leakage_level

MAX_LAG = 8192

_MAX_SAMPLES = 2**15
_COARSE_BIN_COUNT = 64
# The bandwidth at the resolution of a subcarrier, relative to the coarse one. Spectral lines make it small.
_MIN_SPECTRAL_FLATNESS = 0.3
_MIN_SUBCARRIER_COUNT = 12
# In independent samples. Unrelated windows of this length reach _MIN_COHERENCE with a probability of about 1e-4.
_WINDOW_LENGTH = 12
_MIN_COHERENCE = 0.75
_CONTROL_LAG_FRACTION = 0.618  # Far from every simple fraction, so no multiple of a shorter period.
_MIN_REPEATED_WINDOWS = 0.5  # The coherent windows, in window lengths, at which the quality is 0.5.
# The quality rises from 0 to 1 between these values of E|x|⁴ / (E|x|²)². OFDM has 2, and filtered 16QAM about 1.45.
_KURTOSIS_RANGE = (1.5, 1.75)
# Likewise for (E|x|)² / E|x|². OFDM has π/4, and a keyed signal with the same kurtosis about 0.5.
_FORM_FACTOR_RANGE = (0.66, 0.74)
# The quality falls from 1 to 0 between these correlations at the control lag. The carrier of a pulse train has 0.5.
_CONTROL_CORRELATION_RANGE = (0.15, 0.3)
_NEIGHBOR_BIN_COUNT = 4  # On each side of the carrier.


def get_active_samples(burst: PreprocessedBurst) -> np.ndarray:
    """Return the samples from the first turn-on to the last turn-off, up to a limit."""
    start = int(burst.active_intervals[0, 0])
    stop = math.ceil(burst.active_intervals[-1, 1])
    return burst.iq[start : min(stop, start + _MAX_SAMPLES)]


@dataclass(frozen=True)
class RepetitionEstimator:
    """Finds the windows that recur `lag` samples later, and takes the carrier from their phase advance.

    center: the center of the band, in cycles per sample. It selects among carriers that are 1 / `lag` apart.
    """

    lag: int
    window_length: int
    center: float

    @classmethod
    def create(cls, bursts: Sequence[PreprocessedBurst]) -> "RepetitionEstimator | None":
        """Return the estimator for the strongest repetition in `bursts`, or None if their spectrum is not OFDM's."""
        segments = [get_active_samples(burst) for burst in bursts]
        _, bandwidth = estimate_band(segments, _COARSE_BIN_COUNT)
        window_length = math.ceil(_WINDOW_LENGTH / bandwidth)
        min_lag = window_length // 2
        max_lag = min(max(map(len, segments)) // 2, MAX_LAG)
        if max_lag < min_lag:
            return None
        lag = find_repetition_lag(segments, min_lag, max_lag)
        center, fine_bandwidth = estimate_band(segments, 2 * lag)
        if fine_bandwidth < _MIN_SPECTRAL_FLATNESS * bandwidth or fine_bandwidth * lag < _MIN_SUBCARRIER_COUNT:
            return None
        return cls(lag, window_length, center)

    def get_feature_specs(self) -> dict[str, FeatureSpec]:
        return {LEAKAGE_LEVEL: LEAKAGE_SPECS[LEAKAGE_LEVEL]}

    def extract_batch(self, bursts: Sequence[PreprocessedBurst]) -> list[FeatureEstimates]:
        """Return each burst's estimates, which are empty if nothing repeats."""
        return [self._extract_features(burst) for burst in bursts]

    def _extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        iq = shift_frequency(get_active_samples(burst), -self.center)
        coherence = compute_coherence(iq, self.lag, self.window_length)
        repeat_indices = np.flatnonzero(np.abs(coherence) > _MIN_COHERENCE)
        repeats = coherence[repeat_indices]
        if not len(repeats):
            return {}
        # A window that covers only part of a repetition has a much noisier phase.
        incoherence = 1 - np.minimum(np.abs(repeats), 1) ** 2 + np.finfo(np.float32).eps
        weights = incoherence**-2
        carrier = convert_to_frequency(weights @ repeats, self.lag)
        effective_window_count = weights.sum() ** 2 / (weights @ weights)
        # Adjacent windows share their samples, so each run of them counts as one.
        run_count = 1 + np.count_nonzero(np.diff(repeat_indices) > 1)
        independent_count = _WINDOW_LENGTH * max(
            min(run_count, effective_window_count), effective_window_count / self.window_length
        )
        phase_error = math.sqrt(np.average(incoherence, weights=weights) / (2 * independent_count))
        carrier_error = phase_error / (2 * np.pi * self.lag)
        return {
            CARRIER_OFFSET: ((self.center + carrier) * burst.sample_rate, carrier_error * burst.sample_rate),
            MODULATION_QUALITY: (self._score_quality(iq, len(repeats)), 0.0),
            LEAKAGE_LEVEL: _measure_leakage(shift_frequency(iq, -carrier)),
        }

    def _score_quality(self, iq: np.ndarray, repeat_count: int) -> float:
        """Return near 1 for a Gaussian waveform that repeats at `lag`, but not at an unrelated lag."""
        control_lag = round(_CONTROL_LAG_FRACTION * self.lag)
        control_coherence = compute_coherence(iq, control_lag, self.window_length)
        control_count = np.count_nonzero(np.abs(control_coherence) > _MIN_COHERENCE)
        excess_count = max(repeat_count - 2 * control_count, 0)
        contrast = excess_count / (repeat_count + _MIN_REPEATED_WINDOWS * self.window_length)
        kurtosis = len(iq) * compute_energy(iq * iq) / compute_energy(iq) ** 2
        form_factor = np.abs(iq).sum() ** 2 / (len(iq) * compute_energy(iq))
        scores = [
            contrast,
            np.interp(kurtosis, _KURTOSIS_RANGE, (0, 1)),
            np.interp(form_factor, _FORM_FACTOR_RANGE, (0, 1)),
            np.interp(compute_correlation_magnitude(iq, control_lag), _CONTROL_CORRELATION_RANGE, (1, 0)),
        ]
        return float(np.min(np.array(scores)))


def _measure_leakage(iq: np.ndarray) -> tuple[float, float]:
    """Return the level of the spectral line at zero frequency. The adjacent bins give its standard error."""
    amplitudes = np.abs(fft.fft(iq)) / math.sqrt(len(iq) * compute_energy(iq))
    neighbors = np.concatenate((amplitudes[1 : 1 + _NEIGHBOR_BIN_COUNT], amplitudes[-_NEIGHBOR_BIN_COUNT:]))
    return estimate_leakage_level(float(amplitudes[0]), math.sqrt(np.mean(neighbors**2) / 2))
