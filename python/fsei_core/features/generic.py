"""The extractor for signals that no other one fits: the mean frequency, and whatever tones and pulses show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import require_number
from ..limits import MAX_FREQUENCY
from ..sampling import subsample_evenly
from .base import (
    CARRIER_OFFSET,
    MODULATION_QUALITY,
    FeatureEstimates,
    FeatureExtractor,
    FeatureSpec,
    PreprocessedBurst,
    estimate_trimmed_mean,
    get_common_specs,
)
from .edges import CLOCK_TOLERANCE, MIN_EDGE_COUNT, estimate_symbol_clock, find_nominal_clock, measure_rise_times
from .envelope import ENVELOPE_SPECS, measure_envelope
from .frequency import estimate_fsk_tones, estimate_mean_frequency

_MAX_FIT_BURST_COUNT = 24
_MIN_TONE_SEPARATION = 0.5
_MIN_TONE_SPACING = 0.01
_MIN_TONE_COHERENCE_TIME = 24
_MIN_CLOCK_COHERENCE = 0.6
_MAX_CLOCK_RATE = 0.5
_MIN_TURN_ON_COUNT = 4
_PULSE_WIDTH_TOLERANCE = 0.25


class _Keying(NamedTuple):
    """The tones of the longest active interval, in cycles per sample, and the edges that carry the data."""

    low_tone: float
    high_tone: float
    standard_error: float
    tone_separation: float
    edges: np.ndarray


@dataclass(frozen=True)
class GenericExtractor(FeatureExtractor):
    """`edge_rate` is the nominal clock of the signal's edges, in Hz, or 0 if there is none."""

    name = "generic"
    is_fallback = True
    edge_rate: float = 0.0

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "GenericExtractor":
        edge_trains = []
        for burst in subsample_evenly(bursts, _MAX_FIT_BURST_COUNT):
            center = estimate_mean_frequency(burst.iq, burst.active_intervals)[0]
            edge_trains.append(_analyze_keying(burst, center).edges)
        if np.median([len(edges) for edges in edge_trains]) < MIN_EDGE_COUNT:
            return cls()
        long_trains = [edges for edges in edge_trains if len(edges) >= MIN_EDGE_COUNT]
        return cls(find_nominal_clock(long_trains) * bursts[0].sample_rate)

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        return {
            **get_common_specs(carrier_frequency),
            **ENVELOPE_SPECS,
            "tone_separation": FeatureSpec("fraction", 0.15, 0.02, is_signal_class_feature=True),
            "carrier_drift": FeatureSpec("Hz", 2e-4 * sample_rate, 3e-4 * sample_rate),
            "fsk_deviation": FeatureSpec("Hz", 5e-4 * sample_rate, 3e-3 * sample_rate),
            "symbol_clock": FeatureSpec("ppm", 30, 300),
            "pulse_width": FeatureSpec("s", 1 / sample_rate, 2 / sample_rate),
            "turn_on_time": FeatureSpec("s", 1.5 / sample_rate, 2 / sample_rate),
            "turn_on_phase": FeatureSpec("deg", 2, 4),
        }

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        rate = burst.sample_rate
        center, center_error, drift, coherence_time = estimate_mean_frequency(burst.iq, burst.active_intervals)
        keying = _analyze_keying(burst, center)
        features = measure_envelope(burst.active_intervals, coherence_time)
        features[MODULATION_QUALITY] = (1.0, 0)
        features[CARRIER_OFFSET] = (center * rate, center_error * rate)
        features["tone_separation"] = (keying.tone_separation, 0)
        is_fsk = keying.tone_separation >= _MIN_TONE_SEPARATION
        is_tone = not is_fsk and not coherence_time < _MIN_TONE_COHERENCE_TIME
        if is_fsk:
            features[CARRIER_OFFSET] = ((keying.low_tone + keying.high_tone) / 2 * rate, keying.standard_error * rate)
            features["fsk_deviation"] = ((keying.high_tone - keying.low_tone) / 2 * rate, keying.standard_error * rate)
        if is_tone:
            features["carrier_drift"] = (drift * rate, 2 * center_error * rate)
        return features | self._measure_clock(keying.edges, rate) | _measure_pulses(burst, center, is_tone)

    def to_state(self) -> dict[str, Any]:
        return {"edge_rate": self.edge_rate}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "GenericExtractor":
        require_number("edge_rate", state["edge_rate"], 0, MAX_FREQUENCY)
        return cls(state["edge_rate"])

    def _measure_clock(self, edges: np.ndarray, sample_rate: float) -> FeatureEstimates:
        nominal = self.edge_rate / sample_rate
        if not 0 < nominal <= _MAX_CLOCK_RATE or len(edges) < MIN_EDGE_COUNT:
            return {}
        clock, standard_error, coherence = estimate_symbol_clock(
            edges, nominal * (1 - CLOCK_TOLERANCE), nominal * (1 + CLOCK_TOLERANCE)
        )
        if not coherence > _MIN_CLOCK_COHERENCE:
            return {}
        return {"symbol_clock": (1e6 * (clock / nominal - 1), 1e6 * standard_error / nominal)}


def _analyze_keying(burst: PreprocessedBurst, center: float) -> _Keying:
    intervals = burst.active_intervals
    start, stop = intervals[np.argmax(intervals[:, 1] - intervals[:, 0])].astype(int)
    low, high, standard_error, separation, transitions = estimate_fsk_tones(burst.iq[start:stop], center)
    if len(transitions) < MIN_EDGE_COUNT or high - low < _MIN_TONE_SPACING:
        separation = 0.0
    edges = transitions[2::2] if separation >= _MIN_TONE_SEPARATION else intervals[intervals[:, 0] > 0, 0]
    return _Keying(low, high, standard_error, separation, np.ascontiguousarray(edges))


def _measure_pulses(burst: PreprocessedBurst, carrier: float, is_tone: bool) -> FeatureEstimates:
    features: FeatureEstimates = {}
    intervals = burst.active_intervals
    rate = burst.sample_rate
    if len(intervals) >= MIN_EDGE_COUNT:
        # Only the shortest kind of pulse counts, because the mix of short and long ones is data.
        widths = np.sort(intervals[:, 1] - intervals[:, 0])
        short_widths = widths[np.abs(widths / widths[len(widths) // 5] - 1) < _PULSE_WIDTH_TOLERANCE]
        features["pulse_width"] = estimate_trimmed_mean(short_widths / rate)
    rise_times, rise_time_errors, phases = measure_rise_times(burst.iq, intervals, carrier, is_tone).T
    if len(rise_times):
        rise_time, standard_error = estimate_trimmed_mean(rise_times)
        if len(rise_times) < _MIN_TURN_ON_COUNT:
            standard_error = rise_time_errors.mean()
        features["turn_on_time"] = (rise_time / rate, standard_error / rate)
    if len(rise_times) >= _MIN_TURN_ON_COUNT and is_tone:
        features["turn_on_phase"] = estimate_trimmed_mean(np.degrees(phases))
    return features
