"""The burst detector's parameters and their validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..burst import Burst
from ..errors import FseiError, require_integer, require_number
from ..limits import MAX_FREQUENCY

Subdivision = tuple["DetectorConfig", Callable[[Burst], bool]]


@dataclass(frozen=True)
class DetectorConfig:
    """Detection parameters. The defaults detect an ISM-band sensor's pulse train as one burst.

    threshold_db: the minimum ratio of a cell's power to the noise floor, in dB.
    max_gap: the maximum inactive interval within one burst, in seconds.
    min_duration: bursts with less time above the threshold, in seconds, are dropped.
    max_duration: longer signals are split into bursts of this duration, in seconds.
    cell_length: the number of samples averaged for each threshold comparison.
    band: the lower and upper edge of the detection band, in Hz from the center frequency; None is the full band.
    is_continuous: the whole stream is taken for signal, and is sliced into bursts of `max_duration`.
    subdivisions: configurations with a shorter `max_gap`, each with a test for the bursts that it applies to.
    """

    threshold_db: float = 6.0
    max_gap: float = 0.02
    min_duration: float = 0.0
    max_duration: float = 2.0
    cell_length: int = 32
    band: tuple[float, float] | None = None
    is_continuous: bool = False
    subdivisions: tuple[Subdivision, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        require_number("threshold_db", self.threshold_db, 0.1, 200)
        require_number("max_gap", self.max_gap, 0, 1e9)
        require_number("max_duration", self.max_duration, 1e-12, 1e9)
        require_number("min_duration", self.min_duration, 0, self.max_duration)
        require_integer("cell_length", self.cell_length, 4, 4096)
        check_band(self.band)


def merge_detector_configs(configs: Sequence[DetectorConfig]) -> DetectorConfig:
    """Return the configuration that detects, and keeps whole, every burst that one of `configs` does."""
    bands = [config.band for config in configs if config.band]
    union = (min(low for low, _ in bands), max(high for _, high in bands)) if len(bands) == len(configs) else None
    return DetectorConfig(
        min(config.threshold_db for config in configs),
        max(config.max_gap for config in configs),
        min(config.min_duration for config in configs),
        max(config.max_duration for config in configs),
        min(config.cell_length for config in configs),
        union,
        all(config.is_continuous for config in configs),
    )


def check_band(band: tuple[float, float] | None) -> None:
    """Raise FseiError unless `band` is None or two frequencies in ascending order."""
    if band is None:
        return
    for edge in band:
        require_number("each edge of the band", edge, -MAX_FREQUENCY, MAX_FREQUENCY)
    if len(band) != 2 or band[0] >= band[1]:
        raise FseiError(f"the band must be a lower and a higher frequency, not {band}")
