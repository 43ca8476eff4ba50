"""The chirp extractor: it demodulates a burst, rebuilds the ideal waveform and fits the burst to it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from ...dsp.filters import apply_decimating_filter, design_bandpass_taps, shift_frequency
from ...errors import FseiError, require_integer, require_number
from ...limits import MAX_FREQUENCY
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
from ..impairments import Coefficient, ImpairmentFit, fit_impairments, get_impairment_features, get_impairment_specs
from ..packets import find_longest_packet
from .demodulation import MIN_OVERSAMPLING, demodulate_chirps
from .parameters import (
    MAX_OVERSAMPLING,
    MAX_SPREADING_FACTOR,
    MIN_SPREADING_FACTOR,
    estimate_chirp_rate,
    list_candidate_parameters,
)

_MAX_FIT_BURSTS = 9
_MAX_SEARCHED_BURSTS = 3
_MAX_COARSE_SAMPLES = 2**18
_MAX_SYMBOL_COUNT = 24
# The symbol clock is not tracked. Over this many chips, an error of 20 ppm amounts to a third of a chip.
_MAX_CHIP_COUNT = 2**14
_MAX_GAP_SYMBOLS = 0.5  # A shorter gap between active intervals is a fade.
_MIN_DECIMATED_OVERSAMPLING = 2
_PASSBAND_HALF_WIDTH = 0.7  # In bandwidths.
_CENTER_STEP = 1 / 16  # In bandwidths. Few distinct passbands keep the filter cache effective.
_TURN_ON_CHIPS = 12
_TAP_COUNT = 11
_BLOCK_COUNT = 32
_FFT_PADDING = 4
_NEIGHBOR_BINS = [-4, -3, -2, -1, 1, 2, 3, 4]
# The carrier's priors in ppm, for temperature-compensated oscillators and for crystals. LoRa radios have either.
_CARRIER_BETWEEN_STDS = (1.0, 10.0)
_CARRIER_WITHIN_STDS = (0.015, 0.7)
_MAD_TO_STD = 1.48
_MIN_IMPAIRMENT_Z_SCORE = 3
# A constant envelope shows no compression.
_IMPAIRMENT_SPECS = {
    name: spec
    for name, spec in get_impairment_specs(is_phase_known=True).items()
    if name.startswith(("iq_imbalance", "carrier_leakage"))
}


class _Segment(NamedTuple):
    """The analyzed part of a burst. `center` is its approximate carrier, in cycles per chip."""

    iq: np.ndarray
    oversampling: float
    center: float


class _Analysis(NamedTuple):
    """A burst that fits the extractor's parameters. `carrier` and `carrier_error` are in bins."""

    quality: float
    carrier: float
    carrier_error: float
    alias_period: int
    impairments: ImpairmentFit


@dataclass(frozen=True)
class ChirpExtractor(FeatureExtractor):
    """Estimates the carrier, I/Q imbalance and carrier leakage of LoRa symbols.

    bandwidth: the chip rate, in Hz.
    is_inverted: the data symbols are down-chirps, as in a LoRaWAN downlink.
    expected_carrier: in Hz. It selects the alias where a burst determines the carrier only modulo a few bins.
    carrier_std: the spread of the training bursts' carriers, in Hz. It indicates the type of oscillator.
    has_impairments: the training bursts show I/Q imbalance or carrier leakage. A radio that modulates its synthesizer
        directly has neither, so those features would only add noise.
    """

    name = "chirp"
    spreading_factor: int
    bandwidth: float
    is_inverted: bool = False
    expected_carrier: float = 0.0
    carrier_std: float = 0.0
    has_impairments: bool = True

    @classmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "ChirpExtractor | None":
        bursts = subsample_evenly(bursts, _MAX_FIT_BURSTS)
        for burst in subsample_evenly(bursts, _MAX_SEARCHED_BURSTS):
            extractor = cls._search_parameters(burst)
            if extractor is None:
                continue
            analyses = list(filter(None, map(extractor._analyze_burst, bursts)))
            if 2 * len(analyses) > len(bursts):
                return extractor._fit_hardware(analyses)
        return None

    @classmethod
    def _search_parameters(cls, burst: PreprocessedBurst) -> "ChirpExtractor | None":
        """Return the extractor that demodulates `burst` best, or None if none does."""
        start = int(burst.active_intervals[0, 0])
        stop = int(burst.active_intervals[-1, 1])
        chirp_rate = estimate_chirp_rate(burst.iq[start:stop][:_MAX_COARSE_SAMPLES])
        if chirp_rate is None:
            return None
        qualities = {}
        for spreading_factor, bandwidth in list_candidate_parameters(chirp_rate, burst.sample_rate):
            for is_inverted in (False, True):
                extractor = cls(spreading_factor, bandwidth, is_inverted)
                if analysis := extractor._analyze_burst(burst):
                    qualities[extractor] = analysis.quality
        return max(qualities, key=qualities.__getitem__, default=None)

    def _fit_hardware(self, analyses: list[_Analysis]) -> "ChirpExtractor":
        """Return a copy with the fields that describe the transmitters of `analyses`."""
        carriers = np.array([analysis.carrier for analysis in analyses]) * self._signed_bin_width
        z_scores = [
            max(
                abs(value) / error for value, error in (analysis.impairments.iq_imbalance, analysis.impairments.leakage)
            )
            for analysis in analyses
        ]
        return replace(
            self,
            expected_carrier=_average_aliases(analyses) * self._signed_bin_width,
            carrier_std=_MAD_TO_STD * float(np.median(np.abs(carriers - np.median(carriers)))),
            has_impairments=bool(np.median(z_scores) > _MIN_IMPAIRMENT_Z_SCORE),
        )

    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        ppm = 1e-6 * carrier_frequency
        between_std = float(np.clip(self.carrier_std / ppm, *_CARRIER_BETWEEN_STDS))
        within_std = float(np.interp(between_std, _CARRIER_BETWEEN_STDS, _CARRIER_WITHIN_STDS))
        specs = get_common_specs(carrier_frequency) | self._impairment_specs
        specs[CARRIER_OFFSET] = FeatureSpec("Hz", within_std * ppm, between_std * ppm)
        return specs

    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        analysis = self._analyze_burst(burst)
        if analysis is None:
            mean_frequency = _estimate_mean_frequency(burst.iq[:_MAX_COARSE_SAMPLES]) * burst.sample_rate
            return {CARRIER_OFFSET: (mean_frequency, self.bandwidth / 4), MODULATION_QUALITY: (0.0, 0.0)}
        bin_width = self._signed_bin_width
        estimates = get_impairment_features(analysis.impairments, is_phase_known=True)
        features = {name: estimate for name, estimate in estimates.items() if name in self._impairment_specs}
        features[CARRIER_OFFSET] = (analysis.carrier * bin_width, analysis.carrier_error * abs(bin_width))
        features[MODULATION_QUALITY] = (analysis.quality, 0.0)
        return features

    def to_state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ChirpExtractor":
        require_integer("spreading_factor", state["spreading_factor"], MIN_SPREADING_FACTOR, MAX_SPREADING_FACTOR)
        require_number("bandwidth", state["bandwidth"], 1e-7, MAX_FREQUENCY)
        require_number("expected_carrier", state["expected_carrier"], -MAX_FREQUENCY, MAX_FREQUENCY)
        require_number("carrier_std", state["carrier_std"], 0, MAX_FREQUENCY)
        for name in ("is_inverted", "has_impairments"):
            if not isinstance(state[name], bool):
                raise FseiError(f"{name} must be true or false, not {state[name]!r:.60}")
        return cls(**{field.name: state[field.name] for field in fields(cls)})

    @property
    def _impairment_specs(self) -> dict[str, FeatureSpec]:
        return _IMPAIRMENT_SPECS if self.has_impairments else {}

    @property
    def _chip_count(self) -> int:
        return 1 << self.spreading_factor

    @property
    def _signed_bin_width(self) -> float:
        """Hz per bin. It is negative for inverted chirps, whose complex conjugate is analyzed."""
        bin_width = self.bandwidth / self._chip_count
        return -bin_width if self.is_inverted else bin_width

    def _analyze_burst(self, burst: PreprocessedBurst) -> _Analysis | None:
        """Demodulate `burst` and fit it to the rebuilt waveform. Return None if it does not match."""
        iq, oversampling, center = self._extract_segment(burst)
        centered_iq = shift_frequency(iq, -center / oversampling)
        expected_carrier = self.expected_carrier / self._signed_bin_width
        demodulation = demodulate_chirps(centered_iq, oversampling, self._chip_count, expected_carrier)
        if demodulation is None or demodulation.correlation < MIN_MODULATION_QUALITY:
            return None

        times = np.arange(len(iq)) / oversampling
        waveform, mask = demodulation.build_waveform(times)
        mask &= times >= _TURN_ON_CHIPS
        samples_per_symbol = self._chip_count * oversampling
        coarse_carrier = center / oversampling + demodulation.carrier / samples_per_symbol
        coarse_carrier = _refine_carrier(iq, waveform * mask, coarse_carrier)
        fit = fit_impairments(iq, waveform, coarse_carrier, tap_count=_TAP_COUNT, mask=mask)
        # Half the bandwidth with a quarter of the chips has the same chirp rate, so only this fit rejects it.
        if fit is None or fit.explained_fraction < MIN_MODULATION_QUALITY**2:
            return None
        leakage_error = max(fit.leakage.standard_error, _estimate_leakage_error(iq, waveform, mask, fit))
        return _Analysis(
            quality=fit.explained_fraction**0.5,
            carrier=fit.carrier * samples_per_symbol,
            carrier_error=math.hypot(fit.carrier_error * samples_per_symbol, demodulation.integer_carrier_error),
            alias_period=demodulation.alias_period,
            impairments=fit._replace(leakage=Coefficient(fit.leakage.value, leakage_error)),
        )

    def _extract_segment(self, burst: PreprocessedBurst) -> _Segment:
        """Return the first symbols of the longest transmission in `burst`, at under four samples per chip."""
        oversampling = float(np.clip(burst.sample_rate / self.bandwidth, 0.5, 2 * MAX_OVERSAMPLING))
        start, stop = find_longest_packet(burst.active_intervals, _MAX_GAP_SYMBOLS * self._chip_count * oversampling)
        max_length = round(min(_MAX_SYMBOL_COUNT * self._chip_count, _MAX_CHIP_COUNT) * oversampling)
        iq = burst.iq[max(int(start), 0) : int(stop)][:max_length]
        if self.is_inverted:
            iq = iq.conj()
        if oversampling < MIN_OVERSAMPLING:
            return _Segment(iq, oversampling, 0.0)
        center = round(_estimate_mean_frequency(iq) * oversampling / _CENTER_STEP) * _CENTER_STEP
        decimation = max(int(round(oversampling, 2) / _MIN_DECIMATED_OVERSAMPLING), 1)
        if decimation > 1:
            # The band is not shifted, so the receiver's DC offset stays at zero frequency, where the fit expects it.
            low = (center - _PASSBAND_HALF_WIDTH) / oversampling
            high = (center + _PASSBAND_HALF_WIDTH) / oversampling
            iq = apply_decimating_filter(iq, design_bandpass_taps(low, high), decimation)
        return _Segment(iq, oversampling / decimation, center)


def _estimate_mean_frequency(iq: np.ndarray) -> float:
    """Return the mean frequency in cycles per sample."""
    return float(np.angle(np.vdot(iq[:-1], iq[1:]))) / (2 * np.pi)


def _refine_carrier(iq: np.ndarray, waveform: np.ndarray, carrier: float) -> float:
    """Return the frequency near `carrier`, in cycles per sample, at which `iq` correlates best with `waveform`."""
    spectrum = np.fft.fft(_sum_blocks(shift_frequency(iq, -carrier) * waveform.conj()), _FFT_PADDING * _BLOCK_COUNT)
    frequencies = np.fft.fftfreq(len(spectrum), len(iq) / _BLOCK_COUNT)
    return carrier + float(frequencies[np.argmax(np.abs(spectrum))])


def _sum_blocks(samples: np.ndarray) -> np.ndarray:
    return np.add.reduceat(samples, np.arange(_BLOCK_COUNT) * len(samples) // _BLOCK_COUNT)


def _filter_waveform(waveform: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Return `np.convolve(waveform, taps, "same")` for an odd number of `taps`, in single precision and faster."""
    padding = np.zeros(len(taps) // 2, np.complex64)
    padded_waveform = np.concatenate((padding, waveform, padding))
    return apply_decimating_filter(padded_waveform, taps[::-1].conj().astype(np.complex64), 1)


def _estimate_leakage_error(iq: np.ndarray, waveform: np.ndarray, mask: np.ndarray, fit: ImpairmentFit) -> float:
    """Return the standard error of the leakage from the residual's spectral density next to the carrier.

    A receiver's DC notch is too narrow for the taps. It leaves a residual there that depends on the symbols.
    """
    samples = shift_frequency(iq, -fit.carrier)[mask]
    model = _filter_waveform(waveform, fit.taps)[mask]
    gain = np.vdot(model, samples) / np.vdot(model, model)
    spectrum = np.fft.fft(_sum_blocks(samples / gain - model)) / len(samples)
    return float(np.sqrt(np.mean(np.abs(spectrum[_NEIGHBOR_BINS]) ** 2) / 2))


def _average_aliases(analyses: list[_Analysis]) -> float:
    """Return the circular mean of the ambiguous carriers, in bins, or 0 if there are none."""
    ambiguous = [analysis for analysis in analyses if analysis.alias_period]
    if not ambiguous:
        return 0.0
    period = max(analysis.alias_period for analysis in ambiguous)
    carriers = np.array([analysis.carrier for analysis in ambiguous if analysis.alias_period == period])
    return float(np.angle(np.exp(2j * np.pi * carriers / period).sum()) * period / (2 * np.pi))
