"""The Hammerstein-model emitters of ICVMD-SAT (Eq. 2 and Table I). docs/methods.md lists the assumptions."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.signal import hilbert, lfilter

from fsei_core.errors import require_integer, require_number
from fsei_core.io.recording import Annotation

from .scenarios import SNR_LIMITS_DB
from .writer import SimulatedRecording

# Each emitter's third- and fifth-order coefficients, from Table I.
EMITTERS = (
    (0.1126, 0.2937),
    (0.2479, 0.1396),
    (0.3959, 0.1948),
    (0.5027, 0.2833),
    (0.1683, 0.4412),
    (0.3246, 0.3463),
    (0.4698, 0.3946),
)
# The coefficients of the emitters for pretraining.
AUXILIARY = ((0.18, 0.20), (0.30, 0.24), (0.42, 0.30), (0.24, 0.38), (0.38, 0.44))
MEMORY = (1, 0.1, -0.05, 0.02, -0.01, 0.005)  # The FIR taps that follow the nonlinearity.
MODULATIONS = ("cw", "lfm", "bpsk", "qpsk", "8psk", "msk")
SNRS_DB = tuple(range(-4, 21, 2))
LENGTH = 2100  # Samples per signal.
CARRIERS = (0.04, 0.08)  # The range of carrier frequencies, in cycles per sample.
SAMPLE_RATE = 1e6
_SYMBOL_PERIOD_RANGE_SAMPLES = (50, 100)
_SWEEP_WIDTH_RANGE = (0.005, 0.02)  # In cycles per sample.
_PSK_ORDERS = {"cw": 1, "bpsk": 2, "qpsk": 4, "8psk": 8}
_SIGNALS_PER_RECORDING = 50
_MIN_RECORDING_COUNT = 5
_MAX_BURST_COUNT = 100_000
# Each output directory, the prefix of its labels, and its emitters.
_SUBSETS = (("enrol", "radiation", EMITTERS), ("test", "radiation", EMITTERS), ("auxiliary", "other", AUXILIARY))


def _generate_phase(modulation: str, rng: np.random.Generator) -> np.ndarray:
    """Return the instantaneous phase, in radians, of a modulated carrier with random parameters and data."""
    sample_indices = np.arange(LENGTH)
    symbol_period = rng.uniform(*_SYMBOL_PERIOD_RANGE_SAMPLES)
    carrier_phase = 2 * np.pi * (rng.uniform(*CARRIERS) * sample_indices + rng.random())
    symbol_indices = (sample_indices / symbol_period + rng.random()).astype(int)
    symbol_count = symbol_indices[-1] + 1
    if modulation == "lfm":
        sweep_width = rng.uniform(*_SWEEP_WIDTH_RANGE)
        sweep_direction = rng.choice((-1, 1))
        return carrier_phase + np.pi * sweep_width * sweep_direction * (sample_indices - LENGTH / 2) ** 2 / LENGTH
    if modulation == "msk":
        symbols = rng.choice((-1, 1), symbol_count)
        return carrier_phase + np.pi / 2 / symbol_period * np.cumsum(symbols[symbol_indices])
    order = _PSK_ORDERS[modulation]
    symbols = rng.integers(order, size=symbol_count)
    return carrier_phase + 2 * np.pi / order * symbols[symbol_indices]


def apply_amplifier_model(signals: np.ndarray, coefficients: Sequence[complex] | np.ndarray) -> np.ndarray:
    """Apply Eq. 2 to unit-power `signals` along the last axis, and return the output scaled to unit power.

    `coefficients` are those of the third and the fifth order.
    """
    power = np.abs(signals) ** 2
    output = lfilter(MEMORY, 1, signals * (1 + coefficients[0] * power + coefficients[1] * power**2))
    return output / np.sqrt(np.mean(np.abs(output) ** 2, axis=-1, keepdims=True))


def generate_signals(
    coefficients: Sequence[float], signal_count: int, snr_db: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return analytic signals with and without noise, each `signal_count` × `LENGTH`. Rows cycle over `MODULATIONS`."""
    phases = np.array([_generate_phase(MODULATIONS[index % len(MODULATIONS)], rng) for index in range(signal_count)])
    # The input must be real: on a complex signal of constant envelope, Eq. 2 only changes the gain.
    clean_signals = apply_amplifier_model(np.sqrt(2) * np.cos(phases), coefficients)
    noisy_signals = clean_signals + rng.standard_normal(clean_signals.shape) * 10 ** (-snr_db / 20)
    return hilbert(noisy_signals).astype(np.complex64), hilbert(clean_signals).astype(np.complex64)


def simulate_hammerstein(seed: int = 0, bursts: int = 60, snr_db: float | None = None) -> Iterator[SimulatedRecording]:
    """Yield recordings in enrol/, test/ and auxiliary/, with `bursts` signals per emitter in each directory.

    Without `snr_db`, there is one such set for each of `SNRS_DB`.
    """
    require_integer("the number of bursts", bursts, 1, _MAX_BURST_COUNT)
    if snr_db is not None:
        require_number("the SNR", snr_db, *SNR_LIMITS_DB)
    rng = np.random.default_rng(seed)
    snrs_db = SNRS_DB if snr_db is None else (snr_db,)
    for subset_snr_db in snrs_db:
        for subset_name, label_prefix, emitters in _SUBSETS:
            directory = Path(f"{subset_snr_db:g}dB", subset_name)
            for emitter_number, coefficients in enumerate(emitters, start=1):
                signals, _ = generate_signals(coefficients, bursts, subset_snr_db, rng)
                yield from _split_into_recordings(signals, f"{label_prefix}{emitter_number}", directory)


def _split_into_recordings(signals: np.ndarray, label: str, directory: Path) -> Iterator[SimulatedRecording]:
    """Yield the rows of `signals` in several presegmented recordings, so that data can be split by recording."""
    recording_count = max(len(signals) // _SIGNALS_PER_RECORDING, _MIN_RECORDING_COUNT)
    recording_count = min(recording_count, len(signals))
    for run_number, run_signals in enumerate(np.array_split(signals, recording_count), start=1):
        annotations = [Annotation(index * LENGTH, LENGTH, label) for index in range(len(run_signals))]
        path = directory / label / f"run{run_number:02d}"
        yield SimulatedRecording(path, run_signals.ravel(), annotations, SAMPLE_RATE, is_presegmented=True)
