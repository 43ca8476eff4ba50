"""Simulated auxiliary emitters, on which ICVMD-SAT pretrains its attention."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import hilbert

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.model.analyzer import compute_components
from fsei_core.sampling import subsample_evenly

from ..data.signal_analysis import is_analytic
from ..simulation.hammerstein import apply_amplifier_model
from ..simulation.radios import generate_noise
from .windowing import TrainingExample

AUXILIARY_EMITTER_COUNT = 5
_MAX_BURST_COUNT = 200
_MAX_SAMPLE_COUNT = 2**13
_COEFFICIENT_COUNT = 2  # Third and fifth order.
_MAX_COEFFICIENT = 0.6
_COMPLEX_COEFFICIENT_SCALE = 0.25
_AUXILIARY_LEAKAGES = 10 ** (np.linspace(-45, -25, AUXILIARY_EMITTER_COUNT) / 20)  # Relative amplitudes.
_PEAK_QUANTILE = 0.99
_EPSILON = 1e-9
_VALIDATION_STRIDE = 5


def has_real_samples(examples: Sequence[TrainingExample]) -> bool:
    """Return whether `examples` are analytic signals of real samples, which contain an amplifier's harmonics."""
    first_iq = examples[0].components.sum(0)[:_MAX_SAMPLE_COUNT]
    return is_analytic(np.abs(np.fft.fftshift(np.fft.fft(first_iq))) ** 2)


def simulate_auxiliary_examples(
    examples: Sequence[TrainingExample], config: EncoderCheckpoint, rng: np.random.Generator
) -> list[TrainingExample]:
    """Return the signal components of `examples` through random amplifiers, with new noise at the original SNR.

    For the periodic input, which hardly shows an amplifier's distortion, the emitters differ in carrier leakage too.
    The examples are ordered by emitter, and then by source burst.
    """
    source_examples = subsample_evenly(examples, _MAX_BURST_COUNT)
    is_real_signal = has_real_samples(source_examples)
    auxiliary_examples = []
    leakages = _AUXILIARY_LEAKAGES if config.encoder.period else np.zeros(AUXILIARY_EMITTER_COUNT)
    for target, leakage in zip(np.eye(AUXILIARY_EMITTER_COUNT), leakages, strict=True):
        coefficients = rng.uniform(0, _MAX_COEFFICIENT, _COEFFICIENT_COUNT)
        if not is_real_signal:
            phasors = np.exp(2j * np.pi * rng.random(_COEFFICIENT_COUNT))
            coefficients = coefficients * phasors * _COMPLEX_COEFFICIENT_SCALE
        for example in source_examples:
            intervals = example.active_intervals
            components = example.components[:, : int(intervals[0, 0]) + _MAX_SAMPLE_COUNT]
            length = components.shape[1]
            intervals = np.minimum(intervals[intervals[:, 0] < length], length)
            iq = _simulate_burst(components, coefficients, is_real_signal, rng)
            iq += np.float32(leakage * iq.std())
            auxiliary_examples.append(TrainingExample(compute_components(iq, config.icvmd), intervals, target))
    return auxiliary_examples


def split_auxiliary_examples(
    examples: Sequence[TrainingExample],
) -> tuple[list[TrainingExample], list[TrainingExample]]:
    """Split the result of `simulate_auxiliary_examples` by source burst into training and validation examples.

    A single source burst gives no validation examples.
    """
    source_count = len(examples) // AUXILIARY_EMITTER_COUNT
    training_examples = []
    validation_examples = []
    for index, example in enumerate(examples):
        if index % source_count % _VALIDATION_STRIDE == 1:
            validation_examples.append(example)
        else:
            training_examples.append(example)
    return training_examples, validation_examples


def _simulate_burst(
    components: np.ndarray, coefficients: np.ndarray, is_real_signal: bool, rng: np.random.Generator
) -> np.ndarray:
    signal = components[0] / max(float(np.quantile(np.abs(components[0]), _PEAK_QUANTILE)), _EPSILON)
    noise = generate_noise(len(signal), rng) * components[1:].sum(0).std() / max(components[0].std(), _EPSILON)
    if is_real_signal:
        amplifier_input = np.sqrt(2) * np.cos(np.angle(signal))
        iq = hilbert(apply_amplifier_model(amplifier_input, coefficients) + np.sqrt(2) * noise.real)
    else:
        iq = apply_amplifier_model(signal + _EPSILON, coefficients) + noise
    return iq.astype(np.complex64)
