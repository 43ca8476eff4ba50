"""The extractors for on-off keying: pulse trains, and pulse position with pulses of a few samples."""

from .pulse_position import PulsePositionExtractor
from .pulse_train import OokExtractor

__all__ = ["OokExtractor", "PulsePositionExtractor"]
