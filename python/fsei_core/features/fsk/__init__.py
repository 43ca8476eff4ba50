"""Features of two-tone frequency modulation: FSK, GFSK, MSK and half-sine O-QPSK."""

from .extractor import FskExtractor

__all__ = ["FskExtractor"]
