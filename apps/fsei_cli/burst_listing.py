"""Measures the bursts of a recording for `fsei inspect`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from fsei_core.burst import Burst
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import DetectorConfigFactory, override_config_factory
from fsei_core.detection.spectral_peaks import estimate_occupied_band
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.features.base import CARRIER_OFFSET
from fsei_core.features.registry import fit_feature_extractor
from fsei_core.io.recording import Recording
from fsei_core.model.analyzer import AnalyzedBurst, BurstAnalyzer
from fsei_core.model.model import Model
from fsei_core.scoring.conditions import MIN_CLIPPED_FRACTION
from fsei_training.data.detector_config import estimate_detector_config

from .burst_reader import read_bursts
from .console import show_progress

_FIT_BURST_COUNT = 8  # Without a model, the feature extractor is fitted to this many leading bursts.

_Analysis = tuple[Burst, AnalyzedBurst, EncoderCheckpoint | None]
"""A received burst, its measurements, and the encoder of its signal class."""


@dataclass
class BurstListing:
    """The per-burst output for a recording. Only the selected burst's samples are retained, to bound memory."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    selected_burst: AnalyzedBurst | None = None
    selected_encoder: EncoderCheckpoint | None = None


def list_bursts(
    recording: Recording, model: Model | None, selected_number: int, max_gap: float | None, threshold_db: float | None
) -> BurstListing:
    """Detect and analyze every burst of `recording`. `selected_number` counts from 1."""
    sample_rate = recording.require_sample_rate()
    config_factory = model.get_detector_config if model else _create_detector_config_factory(recording)
    listing = BurstListing()
    with show_progress() as on_progress:
        bursts = read_bursts([recording], override_config_factory(config_factory, max_gap, threshold_db), on_progress)
        analyses = _analyze_with_model(bursts, model) if model else _analyze_without_model(bursts, sample_rate)
        for number, (burst, analyzed_burst, encoder) in enumerate(analyses, start=1):
            listing.rows.append(_describe_burst(number, burst, analyzed_burst, sample_rate))
            if number == selected_number:
                listing.selected_burst = analyzed_burst
                listing.selected_encoder = encoder
    return listing


def _analyze_with_model(bursts: Iterator[Burst], model: Model) -> Iterator[_Analysis]:
    for burst in bursts:
        class_index, analyzed_burst = model.analyze_burst(burst)
        yield burst, analyzed_burst, model.signal_classes[class_index].encoder if model.has_encoder else None


def _analyze_without_model(bursts: Iterator[Burst], sample_rate: float) -> Iterator[_Analysis]:
    leading_bursts = list(islice(bursts, _FIT_BURST_COUNT))
    analyzer = _fit_default_analyzer(leading_bursts, sample_rate)
    for burst in chain(leading_bursts, bursts):
        yield burst, analyzer.analyze_burst(burst), None


def _create_detector_config_factory(recording: Recording) -> DetectorConfigFactory:
    """Return a factory that gives the configuration estimated from `recording` for every tuning."""
    config = estimate_detector_config([recording], DetectorConfig())
    return lambda sample_rate, center_frequency: config


def _fit_default_analyzer(bursts: list[Burst], sample_rate: float) -> BurstAnalyzer:
    """Return an analyzer fitted to the modulation of `bursts`: a coherent carrier estimate needs it."""
    analyzer = BurstAnalyzer(FrontEnd(sample_rate))
    if not bursts:
        return analyzer
    return replace(analyzer, extractor=fit_feature_extractor([analyzer.preprocess_burst(burst) for burst in bursts]))


def _describe_burst(number: int, burst: Burst, analyzed_burst: AnalyzedBurst, sample_rate: float) -> dict[str, Any]:
    """Return the burst's metadata and measurements. Times are in seconds, and frequencies in Hz from the center."""
    start, stop = burst.stream_range
    low, high = estimate_occupied_band(burst.iq, burst.sample_rate or sample_rate)
    return burst.meta | {
        "burst": number,
        "start_time": start / sample_rate,
        "duration": (stop - start) / sample_rate,
        "lower_edge": burst.relative_frequency + low,
        "upper_edge": burst.relative_frequency + high,
        "carrier_offset": float(analyzed_burst.features[CARRIER_OFFSET][0]),
        "pulses": len(analyzed_burst.active_intervals),
        "clipped": bool(analyzed_burst.conditions.clipped_fraction > MIN_CLIPPED_FRACTION),
    }
