"""Features of chirp spread spectrum, such as LoRa."""

from .extractor import ChirpExtractor

__all__ = ["ChirpExtractor"]
