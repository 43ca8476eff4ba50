"""Reader for NumPy, MATLAB and HDF5 arrays that contain one capture or a stack of presegmented bursts."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ...errors import FseiError
from ..fields import interpret_fields
from ..layout_check import is_continuous_at_midpoint, is_in_quadrature, is_real_signal, measure_row_coherence
from ..options import ReadOptions
from ..recording import Annotation, Recording, Segment
from ..samples import MappedRows, Rows, Samples, read_excerpts
from ..storage import StoredFile
from .variables import LOADERS, Variables

log = logging.getLogger(__name__)

CONTAINERS = tuple(LOADERS)
# Variable names, in order of precedence.
_SAMPLE_NAMES = ("iq", "x", "data", "samples", "signal")
_COMPONENT_NAMES = (("i", "q"), ("real", "imag"), ("re", "im"), ("r", "i"))
_LABEL_NAMES = ("label", "labels", "y")
_PER_BURST_NAMES = ("recording", "receiver", "day")

_NUMERIC_KINDS = "cfiu"
_MIN_BURST_LENGTH = 32  # A shorter axis is not time, if the other axis is longer.
_PROBE_ROW_COUNT = 64
_PROBE_LENGTH = 2**14
_ORIENTATION_PROBE_LENGTH = 512
_MIN_COHERENCE_MARGIN = 0.15


def read_arrays(file: StoredFile, container: str, options: ReadOptions, labels_path: Path | None = None) -> Recording:
    """Open an array file of one of CONTAINERS. The .npy file at `labels_path` takes precedence over labels in it."""
    path = file.display_path
    variables = LOADERS[container](file.path)
    if labels_path:
        variables["label"] = np.load(labels_path)
    if options.sample_format:
        log.warning("%s is a typed array; ignoring the specified format", path)
    frequencies = _pop_tuning_columns(variables)
    sample_array = _extract_sample_array(variables)
    label_array = _find_variable(variables, _LABEL_NAMES)
    bursts = _reshape_to_bursts(sample_array, label_array, options)
    metadata = interpret_fields((name, _get_scalar(value)) for name, value in variables.items())
    burst_count, _, column_count = bursts.shape
    is_complex = column_count == 2
    if frequencies is not None and len(frequencies) != burst_count:
        raise FseiError(f"it contains {burst_count} bursts, but {len(frequencies)} center frequencies")
    if label_array is None and frequencies is None and (burst_count == 1 or options.channel is not None):
        samples = Samples(_get_capture_rows(file, container, bursts), is_complex, channel_count=burst_count)
        return Recording(path, [Segment(0, samples, metadata.center_frequency, metadata.time)], metadata.sample_rate)

    center_frequencies = [metadata.center_frequency] * burst_count if frequencies is None else frequencies
    return _build_presegmented_recording(path, bursts, variables, center_frequencies, metadata.sample_rate)


def convert_arrays(name: str, iq: Any, variables: Variables, options: ReadOptions) -> Recording:
    """Return bursts in memory as a presegmented recording without a tuning. `variables` are named as in a file.

    `iq` is an array with the bursts on its first axis, or a sequence of bursts whose lengths may differ.
    """
    if not len(iq):
        raise FseiError("iq has no bursts")
    row_options = replace(options, layout=",".join(filter(None, (options.orientation or "rows", options.value_layout))))
    bursts: Any
    if isinstance(iq, Sequence) or np.asarray(iq).dtype == object:
        bursts = [_reshape_to_burst(np.asarray(burst), row_options) for burst in iq]
    else:
        bursts = _reshape_to_bursts(np.asarray(iq), None, row_options)
    return _build_presegmented_recording(Path(name), bursts, variables, [None] * len(bursts), None)


def _reshape_to_burst(array: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Return a view of shape samples × (I, Q), or samples × 1 for a real signal."""
    bursts = _reshape_to_bursts(array, None, options)
    if array.ndim == 0 or len(bursts) != 1:
        raise FseiError(f"each element of iq must be one burst, not an array of shape {array.shape}")
    return bursts[0]


def _build_presegmented_recording(
    path: Path,
    bursts: np.ndarray | list[np.ndarray],
    variables: Variables,
    center_frequencies: Sequence[float | None],
    sample_rate: float | None,
) -> Recording:
    """Return one segment and one annotation for each of `bursts`, which have the shape samples × components."""
    label_array = _find_variable(variables, _LABEL_NAMES)
    labels = None if label_array is None else _convert_to_strings(label_array, len(bursts), "labels")
    columns = {
        name: _convert_to_strings(_repeat_scalar(variables[name], len(bursts)), len(bursts), f"{name}s")
        for name in _PER_BURST_NAMES
        if name in variables
    }
    segments = []
    annotations = []
    start = 0
    for index, burst in enumerate(bursts):
        label = None if labels is None else labels[index]
        fields = {name: column[index] for name, column in columns.items()}
        segments.append(Segment(start, Samples(burst, is_complex=burst.shape[1] == 2), center_frequencies[index]))
        annotations.append(Annotation(start, len(burst), label, fields))
        start += len(burst)
    return Recording(path, segments, sample_rate, annotations, is_presegmented=True)


def _find_variable(variables: Variables, names: tuple[str, ...]) -> np.ndarray | None:
    """Return the first of `names` that is in `variables`, or None."""
    return next((variables[name] for name in names if name in variables), None)


def _pop_tuning_columns(variables: Variables) -> list[float] | None:
    """Reduce constant per-burst tuning to scalars. Pop and return the center frequencies, in Hz, if they vary."""
    frequencies = None
    for name, values in list(variables.items()):
        unit = interpret_fields([(name, 1.0)])
        if values.size < 2 or not (unit.sample_rate or unit.center_frequency):
            continue
        distinct_values = np.unique(values)
        if len(distinct_values) == 1:
            variables[name] = distinct_values
        elif unit.center_frequency:
            frequencies = (variables.pop(name).ravel() * unit.center_frequency).tolist()
        else:
            raise FseiError(f"its sample rate changes between bursts: {name} has {len(distinct_values)} values")
    return frequencies


def _get_scalar(array: np.ndarray) -> object:
    """Return the only element of `array`, or None if it has another size."""
    if array.size != 1:
        return None
    value = array.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_sample_array(array: np.ndarray) -> bool:
    return array.size > 2 and (array.dtype.kind in _NUMERIC_KINDS or array.dtype.names is not None)


def _extract_sample_array(variables: Variables) -> np.ndarray:
    """Return the variable with a conventional name, or separate I and Q, or else pop the only large numeric one."""
    sample_array = _find_variable(variables, _SAMPLE_NAMES)
    if sample_array is not None:
        return sample_array
    candidates = [name for name, value in variables.items() if _is_sample_array(value)]
    for names in _COMPONENT_NAMES:
        if all(name in candidates for name in names):
            return np.stack([variables[name] for name in names], axis=-1)
    if len(candidates) > 1:
        candidates = [name for name in candidates if name not in _LABEL_NAMES + _PER_BURST_NAMES]
    if len(candidates) != 1:
        raise FseiError(f"cannot determine which array ({', '.join(variables)}) contains the samples; name it iq")
    return variables.pop(candidates[0])


def _merge_component_fields(array: np.ndarray) -> np.ndarray:
    """Return an array of records with I and Q fields as an array with a last axis for them."""
    fields = {name.lower(): name for name in array.dtype.names or ()}
    for names in _COMPONENT_NAMES:
        if set(names) == set(fields):
            return structured_to_unstructured(array[[fields[name] for name in names]])
    return array


def _reshape_to_bursts(array: np.ndarray, labels: np.ndarray | None, options: ReadOptions) -> np.ndarray:
    """Return a view of shape bursts × samples × (I, Q), or bursts × samples × 1 for real signals."""
    array = _merge_component_fields(array)
    if array.dtype.kind not in _NUMERIC_KINDS or array.size == 0:
        raise FseiError(f"it contains no samples, but {array.dtype} of shape {array.shape}")
    original_shape = array.shape
    array = np.atleast_1d(array.squeeze())
    if array.dtype.kind == "c":
        array = array[..., None].view(array.real.dtype)
    elif 2 in array.shape and array.ndim > 1 and not (array.ndim == 2 and _has_no_iq_axis(array, options)):
        # With two bursts, two axes have size 2. The burst axis comes first in every known dataset.
        iq_axis = max(axis for axis, size in enumerate(array.shape) if size == 2)
        array = np.moveaxis(array, iq_axis, -1)
    else:
        array = array[..., None]
    if array.ndim > 3:
        raise FseiError(
            f"its shape {original_shape} is neither samples nor bursts × samples, with or without an I/Q axis"
        )
    if array.ndim == 2:
        array = array[None]
    elif (options.orientation or _infer_orientation(array, labels)) == "columns":
        array = array.swapaxes(0, 1)
    return array if array.shape[2] == 2 else _apply_value_layout(array[..., 0], options.value_layout)


def _has_no_iq_axis(matrix: np.ndarray, options: ReadOptions) -> bool:
    """Return whether `options` state that the two rows or columns of `matrix` are separate signals."""
    return matrix.size > 4 and options.value_layout is not None


def _infer_orientation(array: np.ndarray, labels: np.ndarray | None) -> str:
    """Return "rows" or "columns" for the bursts on the first two axes. Raise FseiError if it is ambiguous."""
    row_count, column_count = array.shape[:2]
    if labels is not None:
        label_shape = np.atleast_1d(labels.squeeze()).shape
        if column_count not in label_shape:
            return "rows"
        if row_count not in label_shape:
            return "columns"
    if min(row_count, column_count) < _MIN_BURST_LENGTH:
        return "rows" if row_count <= column_count else "columns"

    block = array[:_ORIENTATION_PROBE_LENGTH, :_ORIENTATION_PROBE_LENGTH].astype(float)
    block -= block.mean(axis=(0, 1))
    matrix = block[..., 0] + 1j * block[..., 1] if block.shape[2] == 2 else block[..., 0]
    row_margin = measure_row_coherence(matrix) - measure_row_coherence(matrix.T)
    # Repeats of one waveform are coherent across the bursts too, so the shape must not contradict the result.
    if row_margin > _MIN_COHERENCE_MARGIN or (row_margin > -_MIN_COHERENCE_MARGIN and row_count < column_count):
        return "rows"
    if row_margin < -_MIN_COHERENCE_MARGIN and row_count >= column_count:
        return "columns"
    raise FseiError(
        f"the bursts of its {row_count:,} × {column_count:,} matrix may be the rows or the columns; "
        "specify --layout rows or --layout columns"
    )


def _apply_value_layout(rows: np.ndarray, value_layout: str | None) -> np.ndarray:
    """Return rows of real values as bursts × samples × (I, Q), or bursts × samples × 1."""
    value_layout = value_layout or _infer_value_layout(rows)
    if value_layout == "real":
        return rows[..., None]
    if rows.shape[1] % 2:
        raise FseiError(f"the layout {value_layout} needs an even number of values, not {rows.shape[1]:,}")
    if value_layout == "interleaved":
        return rows.reshape(len(rows), -1, 2)
    return rows.reshape(len(rows), 2, -1).swapaxes(1, 2)


def _infer_value_layout(rows: np.ndarray) -> str:
    """Return "real" or "planar" if the values show it. Otherwise raise FseiError."""
    if rows.shape[1] % 2:
        return "real"
    probe_rows = rows[:: math.ceil(len(rows) / _PROBE_ROW_COUNT)]
    if len(rows) == 1:
        if is_real_signal(read_excerpts(rows[0])):
            return "real"
    elif is_real_signal(probe_rows[:, :_PROBE_LENGTH]) and is_continuous_at_midpoint(probe_rows):
        return "real"
    first_halves, second_halves = np.hsplit(probe_rows, 2)
    if is_in_quadrature(first_halves[:, :_PROBE_LENGTH], second_halves[:, :_PROBE_LENGTH]):
        return "planar"
    raise FseiError(
        "its values may be real samples, I/Q pairs, or all I and then all Q; "
        "specify --layout real, --layout interleaved or --layout planar"
    )


def _get_capture_rows(file: StoredFile, container: str, channels: np.ndarray) -> Rows:
    """Return the rows for channels × samples × components. A .npy file is mapped per slice, to bound memory use."""
    rows = channels.swapaxes(0, 1)
    is_mapped = container == "npy" and isinstance(rows, np.memmap) and rows.filename is not None
    if is_mapped and rows.flags.c_contiguous:
        return MappedRows(file, rows.dtype, rows[0].size, file.size - rows.nbytes, len(rows))
    return rows.reshape(len(rows), -1)


def _repeat_scalar(values: np.ndarray, burst_count: int) -> np.ndarray:
    """Return `values`, or one copy per burst if it has a single element."""
    return np.repeat(values, burst_count) if values.size == 1 else values


def _convert_to_strings(values: np.ndarray, burst_count: int, variable_name: str) -> list[str]:
    """Return one string per burst from text, numbers, or one-hot rows or columns."""
    values = np.atleast_1d(values.squeeze())
    if values.ndim == 2 and len(values) != burst_count:
        values = values.T
    is_one_hot = values.ndim == 2 and values.dtype.kind in "biuf" and np.all(values.sum(axis=1) == 1)
    if is_one_hot:
        values = values.argmax(axis=1)
    if values.shape != (burst_count,):
        raise FseiError(f"it contains {burst_count} bursts, but {variable_name} of shape {values.shape}")
    if values.dtype.kind == "f" and np.all(values == values.round()):
        values = values.astype(int)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]
