"""The interface of a feature extractor, and the data that it takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

CARRIER_OFFSET = "carrier_offset"
MODULATION_QUALITY = "modulation_quality"
# A burst belongs to a signal class if its modulation quality reaches this value.
MIN_MODULATION_QUALITY = 0.5
# Converts ppm to Hz where the center frequency is unknown: a carrier is typically this many times the sample rate.
DEFAULT_CARRIER_TO_RATE_RATIO = 1000

Estimate = tuple[float, float]
FeatureEstimates = dict[str, Estimate]
"""Each feature's value and standard error. A feature that could not be estimated is absent."""


class FeatureSpec(NamedTuple):
    """A feature's unit and priors. Scoring starts from the priors and moves to what the enrolled bursts show.

    within_std: the typical variation of one emitter between recordings (another day, position or payload),
        beyond the standard error of one burst.
    between_std: the typical variation between emitters of one model.
    receiver_std: the further variation when another receiver is used.
    is_signal_class_feature: it describes the waveform and not the unit, so every method uses it.
    """

    unit: str
    within_std: float
    between_std: float
    receiver_std: float = 0.0
    is_signal_class_feature: bool = False


@dataclass(frozen=True, eq=False)
class PreprocessedBurst:
    """A burst at its signal class's tuning, band and rate, with about unit power.

    iq: contiguous complex64 samples.
    active_intervals: the start and stop sample of each interval where the transmitter is on. There is at least one.
    sample_rate: in Hz, corrected for the receiver's known oscillator error.
    """

    iq: np.ndarray
    active_intervals: np.ndarray
    sample_rate: float

    @property
    def active_sample_count(self) -> float:
        return float(np.sum(self.active_intervals[:, 1] - self.active_intervals[:, 0]))


class FeatureExtractor(ABC):
    """Estimates the features of one kind of waveform. To add one, subclass this and list it in `registry`."""

    name: ClassVar[str]
    """The signal class in verdicts, and the extractor's key in model files."""
    is_fallback: ClassVar[bool] = False
    """It accepts waveforms of many kinds, so training gives it only the emitters that no specific extractor fits."""

    @classmethod
    @abstractmethod
    def fit(cls, bursts: Sequence[PreprocessedBurst]) -> "FeatureExtractor | None":
        """Return an extractor for `bursts`, or None if most of them are of another kind.

        The bursts, as few as one, have one sample rate and come from one or several emitters.
        """

    @abstractmethod
    def get_feature_specs(self, sample_rate: float, carrier_frequency: float) -> dict[str, FeatureSpec]:
        """Return the spec of every feature that `extract_features` can return. Both arguments are in Hz."""

    @abstractmethod
    def extract_features(self, burst: PreprocessedBurst) -> FeatureEstimates:
        """Return the estimates for any finite samples, without raising.

        They always include CARRIER_OFFSET, in Hz, and MODULATION_QUALITY, which scores from 0 to 1 how well
        the burst fits this signal class.
        """

    def extract_batch(self, bursts: Sequence[PreprocessedBurst]) -> list[FeatureEstimates]:
        """Return `extract_features` of each burst, in order. A subclass may override this with a faster equivalent."""
        return [self.extract_features(burst) for burst in bursts]

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """Return the stored parameters: JSON values and real NumPy arrays under explicit keys."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any]) -> "FeatureExtractor":
        """Build the extractor from `to_state`'s result. Raise FseiError if a value is out of range."""


def get_common_specs(carrier_frequency: float) -> dict[str, FeatureSpec]:
    """Return the specs of the two features that every extractor has, for a crystal oscillator."""
    ppm = 1e-6 * carrier_frequency
    return {
        CARRIER_OFFSET: FeatureSpec("Hz", within_std=0.7 * ppm, between_std=10 * ppm),
        MODULATION_QUALITY: FeatureSpec("fraction", within_std=0.15, between_std=0.02, is_signal_class_feature=True),
    }


def estimate_trimmed_mean(values: np.ndarray) -> tuple[float, float]:
    """Return the interquartile mean of `values` and its standard error."""
    trim_count = len(values) // 4
    central_values = np.sort(values)[trim_count : len(values) - trim_count]
    interquartile_range = central_values[-1] - central_values[0]
    return float(central_values.mean()), float(interquartile_range / np.sqrt(len(values)))
