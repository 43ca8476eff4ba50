"""The impairment chain of every waveform: a transmitter's hardware, a multipath channel and a receiver."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import fftconvolve

from .waveforms.base import ModulatorImpairments, Waveform
from .waveforms.registry import WAVEFORMS
from .waveforms.single_carrier import QPSK
from .waveforms.single_carrier import SYMBOLS_PER_PACKET as SYMBOLS_PER_PACKET

# The default waveform.
SAMPLE_RATE = QPSK.sample_rate
CENTER_FREQUENCY = QPSK.center_frequency
SAMPLES_PER_SYMBOL = round(QPSK.samples_per_symbol)
make_payload = QPSK.make_payload

_CHANNEL_TAP_COUNT = 8
_MULTIPATH_DECAY_SAMPLES = 3

# The bounds of the uniform distributions from which impairments are sampled.
_TRANSMITTER_OSCILLATOR_RANGE_PPM = (-20, 20)
_RECEIVER_OSCILLATOR_RANGE_PPM = (-2, 2)
_DRIFT_RANGE_PPM = (-1, 1)
_IQ_GAIN_RANGE_DB = (-0.5, 0.5)
_IQ_PHASE_RANGE_DEG = (-3, 3)
_LEAKAGE_RANGE_DB = (-45, -25)
_DISTORTION_RANGE_DB = (-35, -22)
_DISTORTION_PHASE_RANGE_RAD = (-0.5, 0.5)
_TURN_ON_RANGE_SYMBOLS = (1, 10)
_PULSE_WIDTH_ERROR_RANGE_CHIPS = (-0.05, 0.05)
_DEVIATION_ERROR_RANGE = (-0.05, 0.05)
_RECEIVER_DC_AMPLITUDE = 0.03


@dataclass(frozen=True)
class Radio:
    """One transmitter's impairments. The defaults describe an ideal transmitter.

    oscillator_ppm: the frequency error of both the carrier and the symbol clock.
    iq_gain_db, iq_phase_deg: the I/Q imbalance.
    leakage: the complex amplitude of the carrier leakage.
    distortion: the complex amplitude of the third-order distortion that is uncorrelated with the signal.
    turn_on_symbols: the duration of the linear amplitude ramp at the start of a packet. A pulsed waveform derives
        the rise time of every pulse from it instead.
    pulse_width_error: the time that an OOK sensor adds to every pulse, in chips.
    deviation_error: the relative error of an FSK sensor's frequency deviation.
    """

    oscillator_ppm: float = 0.0
    iq_gain_db: float = 0.0
    iq_phase_deg: float = 0.0
    leakage: complex = 0j
    distortion: complex = 0j
    turn_on_symbols: float = 0.0
    pulse_width_error: float = 0.0
    deviation_error: float = 0.0

    @classmethod
    def create_random(cls, rng: np.random.Generator, waveform: Waveform = QPSK) -> "Radio":
        """Return a transmitter of `waveform` with random impairments."""
        radio = cls(
            oscillator_ppm=rng.uniform(*_TRANSMITTER_OSCILLATOR_RANGE_PPM),
            iq_gain_db=rng.uniform(*_IQ_GAIN_RANGE_DB),
            iq_phase_deg=rng.uniform(*_IQ_PHASE_RANGE_DEG),
            leakage=10 ** (rng.uniform(*_LEAKAGE_RANGE_DB) / 20) * _generate_random_phasor(rng),
            distortion=(
                10 ** (rng.uniform(*_DISTORTION_RANGE_DB) / 20) * np.exp(1j * rng.uniform(*_DISTORTION_PHASE_RANGE_RAD))
            ),
            turn_on_symbols=rng.uniform(*_TURN_ON_RANGE_SYMBOLS),
        )
        if not waveform.has_tolerances:
            return radio
        return replace(
            radio,
            pulse_width_error=rng.uniform(*_PULSE_WIDTH_ERROR_RANGE_CHIPS),
            deviation_error=rng.uniform(*_DEVIATION_ERROR_RANGE),
        )

    def apply_drift(self, rng: np.random.Generator) -> "Radio":
        """Return a copy with a random change of the oscillator frequency, as between two recordings."""
        return replace(self, oscillator_ppm=self.oscillator_ppm + rng.uniform(*_DRIFT_RANGE_PPM))

    def transmit(self, payload: np.ndarray, rng: np.random.Generator, waveform: Waveform = QPSK) -> np.ndarray:
        """Return the baseband samples of a packet with `payload`, with a random timing offset of under one sample."""
        symbols = waveform.encode(payload)
        sample_indices = np.arange(round(len(symbols) * waveform.samples_per_symbol))
        clock_ratio = 1 + self.oscillator_ppm * 1e-6
        time_in_symbols = (sample_indices + rng.random()) * clock_ratio / waveform.samples_per_symbol
        impairments = ModulatorImpairments(self.turn_on_symbols, self.pulse_width_error, self.deviation_error)
        iq = waveform.modulate(symbols, time_in_symbols, impairments)
        iq = apply_iq_imbalance(iq, self.iq_gain_db, self.iq_phase_deg) + self.leakage
        iq = _apply_cubic_distortion(iq, self.distortion, waveform.cubic_residual_std)
        iq = _normalize_power(iq, waveform)
        if self.turn_on_symbols > 0 and not waveform.is_pulsed:
            iq = iq * np.minimum(time_in_symbols / self.turn_on_symbols, 1)
        carrier_offset = waveform.convert_ppm_to_cycles_per_sample(self.oscillator_ppm)
        return iq * np.exp(2j * np.pi * carrier_offset * sample_indices)


@dataclass(frozen=True)
class Receiver:
    """One receiver's impairments. The defaults describe an ideal receiver."""

    iq_gain_db: float = 0.0
    iq_phase_deg: float = 0.0
    dc_offset: complex = 0j
    oscillator_ppm: float = 0.0

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> "Receiver":
        """Return a receiver with random impairments and a temperature-compensated oscillator."""
        return cls(
            dc_offset=_RECEIVER_DC_AMPLITUDE * _generate_random_phasor(rng),
            iq_gain_db=rng.uniform(*_IQ_GAIN_RANGE_DB),
            iq_phase_deg=rng.uniform(*_IQ_PHASE_RANGE_DEG),
            oscillator_ppm=rng.uniform(*_RECEIVER_OSCILLATOR_RANGE_PPM),
        )

    def apply_impairments(self, iq: np.ndarray, waveform: Waveform = QPSK) -> np.ndarray:
        """Return `iq` with the receiver's tuning error, I/Q imbalance and DC offset."""
        tuning_error = waveform.convert_ppm_to_cycles_per_sample(self.oscillator_ppm)
        shifted_iq = iq * np.exp(-2j * np.pi * tuning_error * np.arange(len(iq)))
        return apply_iq_imbalance(shifted_iq, self.iq_gain_db, self.iq_phase_deg) + self.dc_offset


def simulate_burst(
    waveform_name: str,
    radio: Radio,
    rng: np.random.Generator,
    *,
    address: int = 0,
    snr_db: float | None = None,
    impulse_response: np.ndarray | None = None,
) -> np.ndarray:
    """Return one packet of `WAVEFORMS[waveform_name]` from `radio`, with unit power and random data, timing and phase.

    There is no noise without `snr_db`, and no multipath without `impulse_response` (see `draw_channel`).
    """
    waveform = WAVEFORMS[waveform_name]
    iq = radio.transmit(waveform.make_payload(address, rng), rng, waveform)
    iq = apply_channel(iq, np.ones(1) if impulse_response is None else impulse_response, rng, waveform)
    if snr_db is None:
        return iq
    return iq + generate_noise(len(iq), rng) * 10 ** (-snr_db / 20)


def apply_iq_imbalance(iq: np.ndarray, gain_db: float, phase_deg: float) -> np.ndarray:
    """Return `iq` with its quadrature component scaled by `gain_db` and rotated by `phase_deg`."""
    return iq.real + 1j * 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg)) * iq.imag


def generate_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return complex Gaussian noise of unit power."""
    return rng.standard_normal(2 * sample_count).view(complex) / np.sqrt(2)


def draw_channel(multipath_db: float, rng: np.random.Generator) -> np.ndarray:
    """Return a random impulse response of 8 samples: a unit tap, then taps of mean total power `multipath_db`."""
    delay_profile = np.exp(-np.arange(1, _CHANNEL_TAP_COUNT) / _MULTIPATH_DECAY_SAMPLES)
    tap_stds = np.sqrt(delay_profile / delay_profile.sum())
    multipath_taps = generate_noise(len(tap_stds), rng) * tap_stds * 10 ** (multipath_db / 20)
    return np.append(1, multipath_taps)


def apply_channel(
    iq: np.ndarray, impulse_response: np.ndarray, rng: np.random.Generator, waveform: Waveform = QPSK
) -> np.ndarray:
    """Return `iq` convolved with `impulse_response`, with unit power and a random phase."""
    return _normalize_power(fftconvolve(iq, impulse_response), waveform) * _generate_random_phasor(rng)


def _normalize_power(iq: np.ndarray, waveform: Waveform) -> np.ndarray:
    """Return `iq` with unit power: within the pulses for a pulsed waveform, else over the whole packet."""
    if not waveform.is_pulsed:
        return iq / iq.std()
    amplitudes = np.abs(iq)
    return iq / np.median(amplitudes[amplitudes > amplitudes.max() / 2])


def _apply_cubic_distortion(iq: np.ndarray, amplitude: complex, residual_std: float | None) -> np.ndarray:
    """Return `iq` minus a third-order term, scaled by `amplitude` / `residual_std` (see `Waveform`)."""
    cubic_term = iq * np.abs(iq) ** 2
    if residual_std is None:
        orthogonal_component = cubic_term - iq * np.vdot(iq, cubic_term) / np.vdot(iq, iq)
        residual_std = orthogonal_component.std()
    return iq - amplitude * cubic_term / residual_std


def _generate_random_phasor(rng: np.random.Generator) -> complex:
    return np.exp(2j * np.pi * rng.random())
