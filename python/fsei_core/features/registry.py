"""The one table of feature extractors. Each is imported on first use, which shortens the start-up."""

import pkgutil
from collections.abc import Iterator, Sequence

from ..errors import require_choice
from .base import FeatureExtractor, PreprocessedBurst

# In the order in which training tries them: a waveform can pass for a later kind, but not for an earlier one.
EXTRACTOR_PATHS = {
    "ofdm": "ofdm:OfdmExtractor",
    "chirp": "chirp:ChirpExtractor",
    "ook": "ook:OokExtractor",
    "pulse_position": "ook:PulsePositionExtractor",
    "fsk": "fsk:FskExtractor",
    "psk": "psk:PskExtractor",
    "reference": "reference:ReferenceExtractor",
    "generic": "generic:GenericExtractor",
}


def load_extractor_type(name: str) -> type[FeatureExtractor]:
    require_choice("the feature extractor", name, EXTRACTOR_PATHS)
    return pkgutil.resolve_name(f"{__package__}.{EXTRACTOR_PATHS[name]}")


def iterate_extractor_types() -> Iterator[type[FeatureExtractor]]:
    return map(load_extractor_type, EXTRACTOR_PATHS)


def fit_feature_extractor(bursts: Sequence[PreprocessedBurst]) -> FeatureExtractor:
    """Return the first extractor that fits `bursts`. The generic one fits any."""
    return next(filter(None, (extractor_type.fit(bursts) for extractor_type in iterate_extractor_types())))


def fit_specific_extractor(bursts: Sequence[PreprocessedBurst]) -> FeatureExtractor | None:
    """Return the first extractor that fits `bursts` and is no fallback, or None."""
    specific_types = (extractor_type for extractor_type in iterate_extractor_types() if not extractor_type.is_fallback)
    return next(filter(None, (extractor_type.fit(bursts) for extractor_type in specific_types)), None)
