"""Estimates the I/Q modulator's impairments against the ideal waveform of the decided symbols."""

import numpy as np
from scipy import fft

from ..base import FeatureEstimates, FeatureSpec
from ..impairments import ImpairmentFit, fit_impairments, get_impairment_features, get_impairment_specs
from .baseband import Baseband
from .transitions import Transitions

_MAX_SAMPLES = 4096
_MIN_SAMPLES = 128
_RAMP_SYMBOLS = 10  # Skipped, because the ideal waveform has no turn-on ramp.
# The waveform has rectangular frequency pulses. Near a modulation index of 0.5, any other pulse amounts to a linear
# filter (Laurent's decomposition), which the taps absorb together with the channel.
_TAP_COUNT = 15
_ZERO_PADDING_FACTOR = 4
_MIN_EXPLAINED_FRACTION = 0.6  # A symbol error inverts the rest of the waveform, and lowers the fraction.
_AMPLIFIER_FEATURES = ("compression", "am_to_pm")  # A constant envelope does not show them.


def get_modulator_specs() -> dict[str, FeatureSpec]:
    """Return the spec of every feature that `get_modulator_features` can return."""
    specs = get_impairment_specs(is_phase_known=False)
    return {name: spec for name, spec in specs.items() if name not in _AMPLIFIER_FEATURES}


def get_modulator_features(fit: ImpairmentFit) -> FeatureEstimates:
    """Return the features of the carrier leakage and the I/Q imbalance."""
    features = get_impairment_features(fit, is_phase_known=False)
    return {name: estimate for name, estimate in features.items() if name not in _AMPLIFIER_FEATURES}


def fit_modulator(
    iq: np.ndarray, baseband: Baseband, transitions: Transitions, period: float, deviation: float
) -> ImpairmentFit | None:
    """Return the fit of the longest packet in `iq`, or None if its phase cannot be rebuilt.

    `period` is in baseband samples, and `deviation` in radians per baseband sample.
    """
    is_selected = transitions.packet_indices == np.bincount(transitions.packet_indices).argmax()
    times = transitions.times[is_selected]
    phases = np.zeros(len(times))
    phases[1:] = deviation * np.cumsum(np.diff(times) * transitions.directions[is_selected][:-1])
    input_times = baseband.start + times * baseband.step
    start = max(int(input_times[0] + _RAMP_SYMBOLS * period * baseband.step), 0)
    stop = min(int(input_times[-1]), start + _MAX_SAMPLES, len(iq))
    if stop - start < _MIN_SAMPLES:
        return None
    phase = np.interp(np.arange(start, stop), input_times, phases).astype(np.float32)
    waveform = np.cos(phase) + 1j * np.sin(phase)

    length = fft.next_fast_len(_ZERO_PADDING_FACTOR * len(waveform))
    peak_bin = np.abs(fft.fft(iq[start:stop] * waveform.conj(), length)).argmax()
    coarse_carrier = (peak_bin / length + 0.5) % 1 - 0.5
    fit = fit_impairments(iq[start:stop], waveform, coarse_carrier, tap_count=_TAP_COUNT)
    return fit if fit and fit.explained_fraction >= _MIN_EXPLAINED_FRACTION else None
