"""Choice of a radio's tuning from a model's signal classes."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from ..dsp.front_end import FrontEnd
from ..errors import FseiError
from .signal_class import SignalClass

# The highest rate at which an RTL-SDR loses no samples. A signal class's own rate may exceed it.
_MAX_WIDENED_SAMPLE_RATE = 2.4e6
_USABLE_BANDWIDTH_FRACTION = 0.8  # The radio's anti-aliasing filter attenuates the rest.
_SAMPLE_RATES = (250e3, 1.024e6, 1.4e6, 1.8e6, 2.048e6, _MAX_WIDENED_SAMPLE_RATE)
_FULL_COVERAGE = 0.99


class Tuning(NamedTuple):
    """In S/s and Hz."""

    sample_rate: float
    center_frequency: float


def choose_tuning(
    signal_classes: Sequence[SignalClass], sample_rate: float | None, center_frequency: float | None
) -> Tuning:
    """Complete the values that are None, so as to cover the most signal classes, and then the most emitters.

    A class's own tuning is preferred, since a receiver's response depends on its tuning. Raise FseiError if the
    model does not state a missing value.
    """
    if sample_rate and center_frequency:
        return Tuning(sample_rate, center_frequency)
    front_ends = [signal_class.analyzer.front_end for signal_class in signal_classes]
    candidates = list(_generate_candidates(front_ends, sample_rate, center_frequency))
    if not candidates:
        options = [] if sample_rate or front_ends else ["--sample-rate"]
        options += [] if center_frequency else ["--center-freq"]
        raise FseiError(f"the model does not state the radio's tuning; specify {' and '.join(options)}")

    def compute_score(tuning: Tuning) -> tuple[int, int]:
        covered_classes = [
            signal_class
            for signal_class in signal_classes
            if signal_class.analyzer.front_end.compute_coverage(*tuning) >= _FULL_COVERAGE
        ]
        return len(covered_classes), sum(len(signal_class.gallery.emitter_ids) for signal_class in covered_classes)

    return max(candidates, key=compute_score)  # The first of equal candidates.


def _generate_candidates(
    front_ends: list[FrontEnd], sample_rate: float | None, center_frequency: float | None
) -> Iterator[Tuning]:
    """Yield each class's own tuning, and then those that span two classes, by ascending rate."""
    for front_end in front_ends:
        if frequency := center_frequency or front_end.center_frequency:
            yield Tuning(sample_rate or front_end.sample_rate, frequency)
    bands = [_get_absolute_band(front_end) for front_end in front_ends if front_end.center_frequency]
    spanning_tunings = []
    for first_band, second_band in combinations_with_replacement(bands, 2):
        low = min(first_band[0], second_band[0])
        high = max(first_band[1], second_band[1])
        frequency = center_frequency or float(round((low + high) / 2))
        min_rate = 2 * max(high - frequency, frequency - low) / _USABLE_BANDWIDTH_FRACTION
        if rate := sample_rate or next((rate for rate in _SAMPLE_RATES if rate >= min_rate), None):
            spanning_tunings.append(Tuning(rate, frequency))
    yield from sorted(spanning_tunings)


def _get_absolute_band(front_end: FrontEnd) -> tuple[float, float]:
    assert front_end.center_frequency
    low, high = front_end.occupied_band or (0.0, 0.0)
    return front_end.center_frequency + low, front_end.center_frequency + high
