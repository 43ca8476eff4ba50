"""Features from a fit of the IEEE 802.11 legacy preamble, with a free channel, to the start of a burst."""

import math
from typing import NamedTuple

import numpy as np

from ...jit import compile_kernel
from ..base import CARRIER_OFFSET, MODULATION_QUALITY, Estimate, FeatureSpec
from ..impairments import MAX_STANDARD_ERROR, ImpairmentFit, convert_to_percent, get_compression_estimates
from .correlation import MIN_ENERGY, compute_energy
from .leakage import LEAKAGE_SPECS, get_leakage_estimates
from .legacy_preamble import FIELD_PERIOD_COUNT

# Times, in STF periods (0.8 µs in a 20 MHz channel).
_CHANNEL_RANGE = (-0.35, 0.65)  # From the strongest path.
_TRANSITION_RANGE = (-0.2, 0.7)  # From the LTF's start.
_SETTLING_TIME = 1.25  # From the STF's start.

_MIN_PHASE_DEGREE = 2
_PERIODS_PER_PHASE_DEGREE = 3.5  # The phase polynomial resolves the same time scale in a truncated preamble.
_MAX_NOISE_RATIO = 2.0  # A residual above this multiple of the STF's aperiodic power is model mismatch.
# The residual power at the transition that divides one transmit chain (about 0.02) from several (about 0.35).
_MULTI_CHAIN_RESIDUAL = 0.08
_PREDICTION_NOISE_GAIN = 2.0  # The noise at the transition, where the fit extrapolates, relative to that elsewhere.

PREAMBLE_SPECS = {
    **LEAKAGE_SPECS,
    "iq_imbalance_cos": FeatureSpec("%", within_std=0.35, between_std=0.7, receiver_std=0.3),
    "iq_imbalance_sin": FeatureSpec("%", within_std=0.35, between_std=0.7, receiver_std=0.3),
    "compression": FeatureSpec("%", within_std=0.7, between_std=1.3, receiver_std=0.7),
    "cyclic_shift": FeatureSpec("fraction", within_std=0.07, between_std=0.25, receiver_std=0.08),
    "amplitude_slope": FeatureSpec("%/period", within_std=0.1, between_std=0.2, receiver_std=0.04),
    "carrier_settling": FeatureSpec("deg/period²", within_std=0.18, between_std=0.3, receiver_std=0.2),
}
FEATURE_NAMES = (CARRIER_OFFSET, MODULATION_QUALITY, *PREAMBLE_SPECS)
_UNDETERMINED = (np.nan, np.nan)


class FitLayout(NamedTuple):
    """The parts of the preamble that a burst holds: the STF, the transition and the LTF.

    start, stop: the range of all three in the burst.
    stf_stop, ltf_start: the range of the transition, relative to `start`.
    waveform_start, waveform_stop: the range of the ideal preamble that reaches them through the channel taps.
    """

    start: int
    stop: int
    stf_stop: int
    ltf_start: int
    waveform_start: int
    waveform_stop: int


@compile_kernel()
def create_layout(sample_count: int, period: int, ltf_start: int) -> FitLayout:
    """`ltf_start` is the LTF's first sample on the strongest path, in a burst of `sample_count` samples."""
    first_delay, last_delay = _CHANNEL_RANGE
    half_tap_count = round(period * (last_delay - first_delay) / 2)
    field_length = FIELD_PERIOD_COUNT * period
    # The preamble's first sample, delayed to the center of the taps.
    origin = ltf_start - field_length + round(period * (first_delay + last_delay) / 2)
    start = max(ltf_start - field_length + math.ceil(_SETTLING_TIME * period), 0)
    stop = min(origin + 2 * field_length - half_tap_count, sample_count)
    return FitLayout(
        start=start,
        stop=stop,
        stf_stop=ltf_start + math.ceil(_TRANSITION_RANGE[0] * period) - start,
        ltf_start=ltf_start + math.ceil(_TRANSITION_RANGE[1] * period) - start,
        waveform_start=start - origin - half_tap_count,
        waveform_stop=stop - origin + half_tap_count,
    )


@compile_kernel()
def create_fit_mask(layout: FitLayout, period: int) -> tuple[np.ndarray, int]:
    """Return the mask of the samples to fit, which is empty if a field is too short, and the phase's degree.

    The transition between the fields is left out of the fit. Additional transmit chains send the fields cyclically
    shifted, which equals multipath everywhere else. The residual there therefore detects them through any channel.
    """
    ltf_length = layout.stop - layout.start - layout.ltf_start
    has_both_fields = min(layout.stf_stop, ltf_length) > period
    mask = np.empty(layout.stop - layout.start if has_both_fields else 0, np.bool_)
    for n in range(len(mask)):
        mask[n] = n < layout.stf_stop or n >= layout.ltf_start
    phase_degree = round((layout.stf_stop + ltf_length) / (_PERIODS_PER_PHASE_DEGREE * period))
    return mask, max(phase_degree, _MIN_PHASE_DEGREE)


@compile_kernel()
def _score_ltf(model: np.ndarray, residual: np.ndarray, layout: FitLayout, period: int, tap_count: int) -> float:
    """Return the fraction that the fit explains of the LTF, or of its difference from the STF if that is lower.

    The taps can fit any periodic signal to the STF, and a tone that continues or stops also passes one of these tests.
    """
    ltf_length = len(residual) - layout.ltf_start
    samples = np.empty(ltf_length, np.complex64)
    sample_differences = np.empty(ltf_length, np.complex64)
    residual_differences = np.empty(ltf_length, np.complex64)
    last_stf_index = layout.stf_stop - 1
    for n in range(ltf_length):
        ltf_index = layout.ltf_start + n
        stf_index = last_stf_index - (last_stf_index - ltf_index) % period
        samples[n] = model[ltf_index] + residual[ltf_index]
        sample_differences[n] = samples[n] - model[stf_index] - residual[stf_index]
        residual_differences[n] = residual[ltf_index] - residual[stf_index]
    unexplained_fraction = max(
        compute_energy(residual[layout.ltf_start :]) / compute_energy(samples),
        compute_energy(residual_differences) / compute_energy(sample_differences),
    )
    # The STF's lines determine about half of the taps, and the others can overfit a short LTF.
    overfit_correction = ltf_length / (ltf_length - tap_count / 2)
    return 1 - overfit_correction * unexplained_fraction


@compile_kernel()
def _estimate_carrier_bias(stf_residual: np.ndarray, residual_power: float, fitted_count: int, period: int) -> float:
    """Return the carrier error, in cycles per sample, from model mismatch, which does not average out as noise does.

    Some transmitters occasionally shift the LTF by a fraction of a sample, for example.
    """
    late_residual = stf_residual[period:]
    differences = np.empty(len(late_residual), np.complex64)
    for n in range(len(differences)):
        differences[n] = late_residual[n] - stf_residual[n]
    noise_power = compute_energy(differences) / (2 * len(differences))
    mismatch_power = max(residual_power - _MAX_NOISE_RATIO * noise_power, 0.0)
    return math.sqrt(mismatch_power) / (2 * np.pi * fitted_count)


@compile_kernel()
def _estimate_cyclic_shift(residual: np.ndarray, noise_power: float) -> Estimate:
    """Return the excess power of the transition's `residual`, mapped to 0 to 1, and its standard error."""
    prediction_noise_power = _PREDICTION_NOISE_GAIN * noise_power
    excess_power = max(compute_energy(residual) / len(residual) - prediction_noise_power, 0.0)
    power_error = math.sqrt(prediction_noise_power * (prediction_noise_power + 2 * excess_power) / len(residual))
    total_power = excess_power + _MULTI_CHAIN_RESIDUAL
    return excess_power / total_power, power_error * _MULTI_CHAIN_RESIDUAL / total_power**2


@compile_kernel()
def _estimate_amplitude_slope(residual: np.ndarray, model: np.ndarray, period: int) -> Estimate:
    """Return the amplitude's change over the STF, in percent per period, and its standard error."""
    correlation = 0.0
    regressor_energy = MIN_ENERGY
    for n in range(len(residual)):
        time = (n - (len(residual) - 1) / 2) / period
        correlation += time * (model[n].conjugate() * residual[n]).real
        regressor_energy += time * time * (model[n].conjugate() * model[n]).real
    noise_power = compute_energy(residual) / len(residual)
    return 100 * correlation / regressor_energy, 100 * math.sqrt(noise_power / (2 * regressor_energy))


@compile_kernel()
def _estimate_carrier_settling(phase: np.ndarray, noise_power: float, period: int) -> Estimate:
    """Return the second derivative of the STF's `phase`, in degrees per period², and its standard error."""
    time_variance = (len(phase) * len(phase) - 1) / (12 * period * period)
    correlation = 0.0
    regressor_energy = 0.0
    for n in range(len(phase)):
        time = (n - (len(phase) - 1) / 2) / period
        regressor = (time * time - time_variance) / 2
        correlation += regressor * phase[n]
        regressor_energy += regressor * regressor
    return math.degrees(correlation / regressor_energy), math.degrees(math.sqrt(noise_power / (2 * regressor_energy)))


@compile_kernel()
def compute_preamble_features(fit: ImpairmentFit, layout: FitLayout, period: int) -> tuple[Estimate, ...]:
    """Return the estimates of FEATURE_NAMES, with the carrier in cycles per sample. An undetermined one is NaN."""
    residual = fit.residual
    stf_residual = residual[: layout.stf_stop]
    ltf_residual = residual[layout.ltf_start :]
    fitted_count = len(stf_residual) + len(ltf_residual)
    noise_power = (compute_energy(stf_residual) + compute_energy(ltf_residual)) / fitted_count
    ltf_quality = _score_ltf(fit.model, residual, layout, period, len(fit.taps))
    carrier_bias = _estimate_carrier_bias(stf_residual, noise_power, fitted_count, period)
    cyclic_shift = _estimate_cyclic_shift(residual[layout.stf_stop : layout.ltf_start], noise_power)
    multi_chain_weight = cyclic_shift[0] ** 2 / (cyclic_shift[0] ** 2 + (1 - cyclic_shift[0]) ** 2)
    leakage_level, leakage_phase_cos, leakage_phase_sin = get_leakage_estimates(fit.leakage, multi_chain_weight)
    iq_imbalance = (_UNDETERMINED, _UNDETERMINED)
    if fit.iq_imbalance.standard_error < MAX_STANDARD_ERROR:
        iq_imbalance = convert_to_percent(*fit.iq_imbalance)
    compression = _UNDETERMINED
    if fit.compression.standard_error < MAX_STANDARD_ERROR:
        compression = get_compression_estimates(*fit.compression)[0]
    return (
        (fit.carrier, math.hypot(fit.carrier_error, carrier_bias)),
        (max(min(fit.explained_fraction, ltf_quality), 0.0), 0.0),
        leakage_level,
        leakage_phase_cos,
        leakage_phase_sin,
        iq_imbalance[0],
        iq_imbalance[1],
        compression,
        cyclic_shift,
        _estimate_amplitude_slope(stf_residual, fit.model, period),
        _estimate_carrier_settling(fit.phase[: layout.stf_stop], noise_power, period),
    )
