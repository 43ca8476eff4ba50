"""The extractor for a continuous carrier that is keyed in pulses of a few samples, such as Mode S."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...errors import require_number
from ...jit import compile_kernel
from ...sampling import subsample_evenly
from ..base import (
    CARRIER_OFFSET,
    MIN_MODULATION_QUALITY,
    MODULATION_QUALITY,
    FeatureEstimates,
    FeatureExtractor,
    FeatureSpec,
    PreprocessedBurst,
    get_common_specs,
)
from .common import find_peak_frequencies, get_active_samples, score_criterion

_MAX_FIT_BURST_COUNT = 15
_MIN_SAMPLE_COUNT = 48
_ITERATION_COUNT = 3
# The envelope of these signals changes within this many samples; that of a pulse train or a tone seldom does.
_KEYING_LAG = 6
# The values at which each criterion of the modulation quality scores 0 and 1.
_COHERENCE_LIMITS = (0.3, 0.6)
_KEYING_LIMITS = (0.12, 0.2)

# Leakage is measured only where pulses have this many samples, because shorter ones smear into their gaps.
_MIN_RESOLVED_WIDTH = 6
_MAX_PULSE_WIDTH = 1024
_SHORT_PULSE_QUANTILE = 0.3
_SMOOTHING_WINDOW = np.full(3, 1 / 3)
# The parts of a gap that edges and multipath reach, in pulse widths after and before a pulse.
_TRAILING_GUARD = 0.9
_LEADING_GUARD = 0.4
_MIN_OFF_SAMPLE_COUNT = 16
_LEAKAGE_SPEC = FeatureSpec("fraction", within_std=0.002, between_std=0.018, receiver_std=0.005)


class _CarrierFit(NamedTuple):
    """The frequency and its standard error in cycles per sample, and the samples without frequency and phase."""

    frequency: float
    standard_error: float
    baseband: np.ndarray
    quality: float


@dataclass(frozen=True)
class PulsePositionExtractor(FeatureExtractor):
    """It fits one carrier to all pulses, because a single pulse is too short to show a frequency.

    pulse_width: of the shortest pulses in samples, or 0 if they are too short for leakage to be measured.
    """

    name = "pulse_position"
    pulse_width: int = 0

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "PulsePositionExtractor | None":
        fits = [_fit_carrier(burst) for burst in subsample_evenly(bursts, _MAX_FIT_BURST_COUNT)]
        if np.median([fit.quality for fit in fits]) < MIN_MODULATION_QUALITY:
            return None
        widths = [_measure_pulse_width(fit.baseband) for fit in fits if fit.quality >= MIN_MODULATION_QUALITY]
        pulse_width = round(float(np.median(widths)))
        return cls(pulse_width if _MIN_RESOLVED_WIDTH <= pulse_width <= _MAX_PULSE_WIDTH else 0)

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        specs = get_common_specs(carrier_frequency)
        if self.pulse_width:
            specs |= {"gap_leakage_i": _LEAKAGE_SPEC, "gap_leakage_q": _LEAKAGE_SPEC}
        return specs

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        fit = _fit_carrier(burst)
        features = {
            CARRIER_OFFSET: (fit.frequency * burst.sample_rate, fit.standard_error * burst.sample_rate),
            MODULATION_QUALITY: (fit.quality, 0.0),
        }
        if self.pulse_width and fit.quality > 0:
            features |= _measure_leakage(fit.baseband, self.pulse_width)
        return features

    def to_state(self) -> dict[str, Any]:
        return {"pulse_width": self.pulse_width}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PulsePositionExtractor":
        require_number("pulse_width", state["pulse_width"], 0, _MAX_PULSE_WIDTH)
        return cls(int(state["pulse_width"]))


def _fit_carrier(burst: PreprocessedBurst) -> _CarrierFit:
    samples = get_active_samples(burst.iq, burst.active_intervals)
    frequency = float(find_peak_frequencies(samples))
    if np.count_nonzero(samples) < _MIN_SAMPLE_COUNT:
        return _CarrierFit(frequency, 1 / len(samples), samples, 0.0)
    frequency, standard_error, baseband = _refine_carrier(samples, frequency)
    return _CarrierFit(frequency, standard_error, baseband, _score_modulation(baseband))


@compile_kernel("Tuple((f8, f8, c16[::1]))(c8[::1], f8)")
def _refine_carrier(samples: np.ndarray, frequency: float) -> tuple[float, float, np.ndarray]:
    """Fit a linear phase by Gauss-Newton from a coarse `frequency`. Return the first three fields of `_CarrierFit`."""
    amplitudes = np.empty(len(samples))
    energy = 0.0
    center = 0.0
    for n in range(len(samples)):
        amplitudes[n] = np.sqrt(float(samples[n].real) ** 2 + float(samples[n].imag) ** 2)
        energy += amplitudes[n] ** 2
        center += n * amplitudes[n] ** 2
    center /= energy
    baseband = np.empty(len(samples), np.complex128)
    standard_error = 0.0
    for _ in range(_ITERATION_COUNT):
        phasor_step = complex(np.cos(2 * np.pi * frequency), -np.sin(2 * np.pi * frequency))
        phasor = 1 + 0j
        total = 0j
        for n in range(len(samples)):
            baseband[n] = samples[n] * phasor
            total += amplitudes[n] * baseband[n]
            phasor *= phasor_step
        phase = np.arctan2(total.imag, total.real)
        rotation = complex(np.cos(phase), -np.sin(phase))
        gradient = 0.0
        gradient_variance = 0.0
        curvature = 1e-300
        for n in range(len(samples)):
            baseband[n] *= rotation
            derivative = 2 * np.pi * (n - center) * amplitudes[n]
            gradient += derivative * baseband[n].imag
            gradient_variance += (derivative * baseband[n].imag) ** 2
            curvature += derivative**2
        frequency += gradient / curvature
        standard_error = np.sqrt(gradient_variance) / curvature
    return frequency, standard_error, baseband


def _score_modulation(baseband: np.ndarray) -> float:
    """Score from 0 to 1 whether `baseband` is real and positive, unlike PSK, and keyed rapidly, unlike a tone."""
    power = np.vdot(baseband, baseband).real
    coherence = (baseband.real @ np.abs(baseband.real) - baseband.imag @ baseband.imag) / power
    changes = baseband[_KEYING_LAG:] - baseband[:-_KEYING_LAG]
    # Noise changes both components equally, so it cancels.
    keying = (changes.real @ changes.real - changes.imag @ changes.imag) / (2 * power)
    return min(score_criterion(coherence, _COHERENCE_LIMITS), score_criterion(keying, _KEYING_LIMITS))


def _find_pulse_samples(baseband: np.ndarray) -> tuple[np.ndarray, float]:
    """Return which samples are above half of the pulses' amplitude, and that amplitude."""
    envelope = np.convolve(baseband.real, _SMOOTHING_WINDOW, "same")
    amplitude = float(envelope @ envelope / np.abs(envelope).sum())
    is_on = envelope > amplitude / 2
    return is_on, float(np.median(envelope[is_on])) if is_on.any() else amplitude


def _measure_pulse_width(baseband: np.ndarray) -> float:
    edges = np.flatnonzero(np.diff(_find_pulse_samples(baseband)[0], prepend=False, append=False))
    return float(np.quantile(edges[1::2] - edges[::2], _SHORT_PULSE_QUANTILE)) if len(edges) else 0.0


def _measure_leakage(baseband: np.ndarray, pulse_width: int) -> FeatureEstimates:
    """Return the carrier that remains in the gaps, as a complex fraction of the pulses' amplitude."""
    is_on, amplitude = _find_pulse_samples(baseband)
    leading_count = round(_LEADING_GUARD * pulse_width)
    guard = np.ones(leading_count + 1 + round(_TRAILING_GUARD * pulse_width))
    is_off = np.convolve(is_on, guard)[leading_count : leading_count + len(is_on)] == 0
    leakages = baseband[is_off] / amplitude
    if len(leakages) < _MIN_OFF_SAMPLE_COUNT:
        return {}
    leakage = complex(leakages.mean())
    standard_error = float(leakages.std() / np.sqrt(2 * len(leakages)))
    return {"gap_leakage_i": (leakage.real, standard_error), "gap_leakage_q": (leakage.imag, standard_error)}
