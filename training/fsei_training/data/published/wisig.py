"""WiSig's compact subsets: a pickled dict in which data[tx][rx][day][equalized] has shape packets × 256 × (I, Q)."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fsei_core import keys
from fsei_core.errors import FseiError
from fsei_core.io.options import ReadOptions
from fsei_core.limits import MAX_NAME_LENGTH

from .groups import BurstGroup, build_metadata, read_iq_row

_SAMPLE_RATE = 25e6
_CENTER_FREQUENCY = 2462e6
_AXIS_KEYS = ("tx_list", "rx_list", "capture_date_list", "equalized_list")
_MAX_ARRAY_COUNT = 2**18  # The full dataset has 174 transmitters, 41 receivers and 4 days.


def matches_content(content: dict[Any, Any]) -> bool:
    return all(key in content for key in ("data", *_AXIS_KEYS))


def build_groups(path: Path, content: dict[Any, Any], options: ReadOptions) -> list[BurstGroup]:
    """Return one group per transmitter, receiver and day. `options.channel` selects a value of `equalized_list`."""
    transmitters, receivers, days, variants = (_get_names(content, key) for key in _AXIS_KEYS)
    if len(transmitters) * len(receivers) * len(days) > _MAX_ARRAY_COUNT:
        raise FseiError(f"it has more than {_MAX_ARRAY_COUNT:,} combinations of transmitter, receiver and day")
    variant = min(variants) if options.channel is None else str(options.channel)
    if variant not in variants:
        raise FseiError(f"there is no channel {variant}; equalized_list is {variants!r:.40}")
    variant_index = variants.index(variant)
    file_meta = build_metadata(path, options, _SAMPLE_RATE, _CENTER_FREQUENCY)
    groups = []
    for tx_index, rx_index, day_index in product(range(len(transmitters)), range(len(receivers)), range(len(days))):
        packets = content["data"][tx_index][rx_index][day_index][variant_index]
        if not len(packets):
            continue
        if not isinstance(packets, np.ndarray) or packets.shape[2:] != (2,) or packets.dtype.kind != "f":
            raise FseiError(f"data[{tx_index}][{rx_index}][{day_index}] is not real, of shape packets × samples × 2")
        meta = file_meta | {keys.RECEIVER: receivers[rx_index], keys.DAY: days[day_index]}
        # The id omits the file, because the subsets share packets.
        recording = f"WiSig receiver {receivers[rx_index]} on {days[day_index]}"
        read_burst = partial(read_iq_row, packets)
        groups.append(
            BurstGroup(transmitters[tx_index], recording, range(len(packets)), packets.shape[1], read_burst, meta)
        )
    return groups


def _get_names(content: dict[Any, Any], key: str) -> list[str]:
    values = content[key]
    is_valid = len(values) > 0 and all(isinstance(value, str | int | np.integer) for value in values)
    if not is_valid or max(len(str(value)) for value in values) > MAX_NAME_LENGTH:
        raise FseiError(f"{key} is not a list of names or integers")
    return [str(value) for value in values]
