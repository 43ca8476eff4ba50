"""Features of any signal whose bursts share a part, measured against a reference waveform learned from them."""

from .extractor import ReferenceExtractor

__all__ = ["ReferenceExtractor"]
