"""JSON Lines serialization of results, shared by the command line and the blocks."""

import json
import math
from typing import Any

import numpy as np


def format_json_line(record: dict[str, Any]) -> str:
    """Return `record` as one line of strict JSON, without a trailing newline."""
    return json.dumps(_convert_to_json_value(record), default=str)


def _convert_to_json_value(value: Any) -> Any:
    """Return `value` with arrays as lists, complex numbers as [real, imag], and NaN and infinity as None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, complex):
        value = value.real, value.imag
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
