"""Frequencies in cycles per sample, which are ambiguous by whole cycles."""

from typing import TypeVar

import numpy as np

_Frequency = TypeVar("_Frequency", float, np.ndarray)


def wrap_frequency(frequency: _Frequency) -> _Frequency:
    """Return the alias of `frequency` in [−½, ½)."""
    return (frequency + 0.5) % 1 - 0.5
