"""The features of PSK and QAM transmitters, measured by blind demodulation."""

from .extractor import PskExtractor

__all__ = ["PskExtractor"]
