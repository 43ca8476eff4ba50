"""Features of OFDM bursts."""

from .extractor import OfdmExtractor

__all__ = ["OfdmExtractor"]
