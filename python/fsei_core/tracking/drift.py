"""Following each emitter's slow drift, as one receiver measures it, from confident verdicts."""

from typing import NamedTuple

import numpy as np

from ..jit import compile_kernel
from ..kernel_types import declare_record, make_signature
from ..scoring.likelihood import TemplateArrays

MIN_UPDATE_CONFIDENCE = 0.95
NOT_TRACKED = -1
# The fraction of the way that one burst moves a template.
_UPDATE_RATE = 0.5
# The probability that an emitter is where it was last heard, and not where it was enrolled.
_TRACKED_WEIGHT = 0.5


class TrackedTemplates(NamedTuple):
    """The enrolled templates, followed by one for each emitter that has been heard, and by unused rows.

    The enrolled ones stay as they are, so an emitter that returns to them is recognized.

    source_rows: for each row, the enrolled template whose embedding it has.
    tracked_rows: for each emitter, its tracked template, or NOT_TRACKED.
    row_count: one element, the number of rows in use.
    """

    values: np.ndarray
    standard_errors: np.ndarray
    emitter_indices: np.ndarray
    weights: np.ndarray
    source_rows: np.ndarray
    tracked_rows: np.ndarray
    row_count: np.ndarray


TRACKED = declare_record(TrackedTemplates, "f8[:, ::1], f8[:, ::1], i8[::1], f8[::1], i8[::1], i8[::1], i8[::1]")


def create_tracked_templates(enrolled: TemplateArrays, emitter_count: int) -> TrackedTemplates:
    row_count = len(enrolled.weights)
    arrays = [np.concatenate((array, array[:emitter_count])) for array in enrolled]
    source_rows = np.arange(row_count + emitter_count)
    return TrackedTemplates._make((*arrays, source_rows, np.full(emitter_count, NOT_TRACKED), np.array([row_count])))


@compile_kernel()
def get_used_templates(tracked: TrackedTemplates) -> TemplateArrays:
    count = tracked.row_count[0]
    return TemplateArrays(
        tracked.values[:count],
        tracked.standard_errors[:count],
        tracked.emitter_indices[:count],
        tracked.weights[:count],
    )


@compile_kernel("void(f8[::1], f8[::1], f8)")
def interpolate_values(old: np.ndarray, new: np.ndarray, fraction: float) -> None:
    """Move `old` toward `new` by `fraction`, in place. Where one is NaN, the other stands."""
    for index in range(len(old)):
        if np.isnan(old[index]):
            old[index] = new[index]
        elif not np.isnan(new[index]):
            old[index] += fraction * (new[index] - old[index])


@compile_kernel(make_signature(TRACKED, "i8, f8[::1], f8[::1]"))
def move_template(tracked: TrackedTemplates, source_row: int, expected: np.ndarray, values: np.ndarray) -> None:
    """Put an emitter's tracked template between the `expected` values of its template `source_row` and `values`."""
    emitter_index = tracked.emitter_indices[source_row]
    row = tracked.tracked_rows[emitter_index]
    if row == NOT_TRACKED:
        row = tracked.row_count[0]
        for other_row in range(row):
            if tracked.emitter_indices[other_row] == emitter_index:
                tracked.weights[other_row] *= 1 - _TRACKED_WEIGHT
        for feature in range(len(values)):
            tracked.standard_errors[row, feature] = tracked.standard_errors[source_row, feature]
        tracked.row_count[0] += 1
        tracked.tracked_rows[emitter_index] = row
        tracked.emitter_indices[row] = emitter_index
        tracked.weights[row] = _TRACKED_WEIGHT
        tracked.source_rows[row] = source_row
    for feature in range(len(values)):
        step = 0.0 if np.isnan(values[feature]) else _UPDATE_RATE * (values[feature] - expected[feature])
        tracked.values[row, feature] = expected[feature] + step
