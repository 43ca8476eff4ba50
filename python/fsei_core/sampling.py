"""Choosing a bounded number of items."""

import math
from collections.abc import Sequence

import numpy as np


def subsample_evenly(items: Sequence | np.ndarray, max_count: int) -> list:
    """Return at most `max_count` of `items`, at a constant stride from the first."""
    return list(items[:: max(math.ceil(len(items) / max_count), 1)])
