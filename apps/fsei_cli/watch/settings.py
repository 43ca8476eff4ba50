"""The parsed options of fsei watch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WatchSettings:
    """Frequencies are in Hz. None selects a default, except that it means no decoder, no such output, and AGC."""

    model_path: Path
    source: str
    decoder_arguments: list[str] | None
    learn: bool
    log_path: Path | None
    record_directory: Path | None
    mqtt_url: str | None
    sample_rate: float | None
    center_frequency: float | None
    sample_format: str | None
    gain_db: float | None
    ppm: float
    receiver: str | None
    min_confidence: float | None
    false_reject: float | None
    max_gap: float | None
    threshold_db: float | None
    device: str
    channel: int | None
    layout: str | None
