"""The `srcid` of the recording source's `rx_rate` tags.

A filter forwards a tag unchanged, so the name of its source does not show whether the stream was decimated. The
`srcid` therefore also holds the first samples, which the receiving block compares with its input.
"""

from typing import Any

import numpy as np
import pmt

from .pmt_conversion import to_symbol

_SOURCE_NAME = "fsei_recording_source"
_SAMPLE_COUNT = 16


def make_source_id(iq: np.ndarray) -> Any:
    """Return the `srcid` for a tag on the first sample of `iq`."""
    samples = iq[:_SAMPLE_COUNT].tolist()
    return pmt.cons(to_symbol(_SOURCE_NAME), pmt.init_c32vector(len(samples), samples))


def is_unfiltered_recording(source_id: Any, iq: np.ndarray) -> bool:
    """Return whether `source_id` is the recording source's, and `iq` starts with the samples that it tagged."""
    if source_id is None or not pmt.is_pair(source_id) or not pmt.eq(pmt.car(source_id), to_symbol(_SOURCE_NAME)):
        return False
    tagged_iq = pmt.c32vector_elements(pmt.cdr(source_id))[: len(iq)]
    return np.array_equal(tagged_iq, iq[: len(tagged_iq)], equal_nan=True)
