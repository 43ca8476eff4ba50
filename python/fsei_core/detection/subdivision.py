"""Detection for several signal classes: a burst found with the longest gap is cut again with its class's own."""

from collections.abc import Sequence

from .. import keys
from ..burst import Burst
from .config import Subdivision
from .power_detector import PowerDetector


def select_subdivisions(detector: PowerDetector, sample_rate: float) -> list[Subdivision]:
    """Return the `subdivisions` of the detector's configuration that resolve a shorter gap than it does."""
    return [
        (config, is_of_class)
        for config, is_of_class in detector.config.subdivisions
        if PowerDetector(config, sample_rate).max_gap_length < detector.max_gap_length
    ]


def subdivide_burst(burst: Burst, subdivisions: Sequence[Subdivision]) -> list[Burst]:
    """Return the pieces of the first subdivision that divides `burst` and applies to them, or else `burst` itself."""
    meta = burst.meta
    for config, is_of_class in subdivisions:
        detector = PowerDetector(
            config, meta[keys.SAMPLE_RATE], burst.center_frequency, meta[keys.START_SAMPLE], meta.get(keys.RX_TIME)
        )
        pieces = detector.push_samples(burst.iq) + detector.flush()
        if len(pieces) > 1 and is_of_class(max(pieces, key=lambda piece: len(piece.iq))):
            return pieces
    return [burst]
