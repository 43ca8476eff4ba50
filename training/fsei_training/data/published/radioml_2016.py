"""RadioML 2016: a pickled dict of arrays of shape frames × (I, Q) × samples, keyed by (modulation, SNR)."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fsei_core.errors import FseiError
from fsei_core.io.options import ReadOptions

from .groups import BurstGroup, build_metadata, read_iq_row

_SAMPLE_RATE = 200e3  # Of the generator's channel model.


def matches_content(content: dict[Any, Any]) -> bool:
    return bool(content) and all(isinstance(key, tuple) and len(key) == 2 for key in content)


def build_groups(path: Path, content: dict[Any, Any], options: ReadOptions) -> list[BurstGroup]:
    meta = build_metadata(path, options, _SAMPLE_RATE)
    groups = []
    for (modulation, snr_db), frames in content.items():
        label = modulation.decode() if isinstance(modulation, bytes) else str(modulation)
        if not isinstance(frames, np.ndarray) or frames.ndim != 3 or frames.shape[1] != 2 or frames.dtype.kind != "f":
            raise FseiError(f"the value for {label:.40} is not a real array of shape frames × 2 × samples")
        read_burst = partial(read_iq_row, frames.swapaxes(1, 2))
        recording = f"{path} at {snr_db:g} dB"
        groups.append(BurstGroup(label, recording, range(len(frames)), frames.shape[2], read_burst, meta))
    return sorted(groups, key=lambda group: (group.label, group.recording))
