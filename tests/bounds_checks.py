"""Enables Numba bounds checking, so that an out-of-bounds access fails its test. Import before Numba."""

import os
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[1]
# Numba's cache does not distinguish checked kernels from unchecked ones, so these have their own directory.
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(PROJECT_ROOT / ".pytest_cache" / "numba")}
