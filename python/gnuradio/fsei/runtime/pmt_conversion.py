"""Conversion between PMT messages and Python values."""

import ctypes
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pmt

from fsei_core import keys
from fsei_core.burst import Burst, has_valid_samples, validate_burst_length
from fsei_core.errors import FseiError
from fsei_core.io.dtype_check import check_stream_datatype
from fsei_core.io.timestamps import format_utc_time, is_timestamp
from fsei_core.limits import MAX_NAME_LENGTH

from .pmt_text import SymbolPool, read_text

# The blocks read only these metadata keys. The others pass through unconverted.
_TEXT_KEYS = (
    keys.FILE,
    keys.LABEL,
    keys.CLAIMED_ID,
    keys.RECEIVER,
    keys.PARTS,
    keys.ICVMD_SETTINGS,
    keys.PREPROCESSED_FOR,
)
_NUMERIC_KEYS = (
    keys.START_SAMPLE,
    keys.SAMPLE_RATE,
    keys.CENTER_FREQUENCY,
    keys.RELATIVE_FREQUENCY,
    keys.DECIMATION,
    keys.RX_TIME,
    keys.CENTER_FREQS,
    keys.SNR_DB,
    keys.CLIPPED_FRACTION,
)
_READ_KEYS = (*_NUMERIC_KEYS, *_TEXT_KEYS)
_SAMPLE_BYTES = np.dtype(np.complex64).itemsize
_INTEGER_RANGE = range(-(2**63), 2**64)

# Received text has its own pools, so that it cannot exhaust the one for the emitters' names.
_GENERAL_SYMBOLS = SymbolPool(max_count=2**16, max_length=4096)
_NESTED_KEY_SYMBOLS = SymbolPool(max_count=4096, max_length=MAX_NAME_LENGTH)
_SYMBOLS_BY_KEY = {
    keys.CLAIMED_ID: SymbolPool(max_count=4096, max_length=MAX_NAME_LENGTH),
    keys.DECODED: SymbolPool(max_count=4096, max_length=MAX_NAME_LENGTH),
}

to_symbol = cache(pmt.intern)
# PMT's own conversions build a Python list of the samples; copying through the pointer is 100 times as fast.
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_vector(iq: np.ndarray) -> Any:
    """Return a PMT c32vector with a flattened copy of `iq`."""
    iq = np.ascontiguousarray(iq, np.complex64)
    vector = pmt.make_c32vector(iq.size, 0j)
    if iq.size:
        destination = _get_capsule_pointer(pmt.uniform_vector_writable_elements(vector, 0), None)
        ctypes.memmove(destination, iq.ctypes.data, iq.nbytes)
    return vector


def to_pmt(value: Any, symbols: SymbolPool = _GENERAL_SYMBOLS) -> Any:
    """Return the PMT for a metadata value, whose text is interned in `symbols` while that has capacity.

    An integer becomes a uint64, as in UHD's `rx_time`; a long if it is negative; and text if it fits neither.
    A list becomes a vector. None and an empty dictionary both become nil.
    """
    if isinstance(value, str):
        return symbols.convert_text(value)
    if isinstance(value, bool):
        return pmt.from_bool(value)
    if isinstance(value, float):
        return pmt.from_double(value)
    if isinstance(value, int):
        if value not in _INTEGER_RANGE:
            return symbols.convert_text(str(value))
        return pmt.from_long(value) if value < 0 else pmt.from_uint64(value)
    if isinstance(value, tuple):
        return pmt.make_tuple(*(to_pmt(item, symbols) for item in value))
    if isinstance(value, list):
        vector = pmt.make_vector(len(value), pmt.PMT_NIL)
        for index, item in enumerate(value):
            pmt.vector_set(vector, index, to_pmt(item, symbols))
        return vector
    if isinstance(value, dict):
        dictionary = pmt.make_dict()
        for key, item in value.items():
            dictionary = pmt.dict_add(dictionary, _NESTED_KEY_SYMBOLS.convert_text(str(key)), to_pmt(item, symbols))
        return dictionary
    return pmt.PMT_NIL if value is None else pmt.to_pmt(value)


def add_entries(dictionary: Any, entries: dict[str, Any], removed_keys: Iterable[str] = ()) -> Any:
    """Return the PMT `dictionary` without `removed_keys`, and with `entries` added or replaced."""
    if present_keys := _list_keys(dictionary):
        for key in present_keys.intersection(chain(entries, removed_keys)):
            dictionary = pmt.dict_delete(dictionary, to_symbol(key))
    for key, value in entries.items():
        # Unlike `dict_add`, this does not search the dictionary.
        dictionary = pmt.acons(to_symbol(key), to_pmt(value, _SYMBOLS_BY_KEY.get(key, _GENERAL_SYMBOLS)), dictionary)
    return dictionary


def add_pdu_entries(pdu: Any, entries: dict[str, Any]) -> Any:
    """Return a PDU that shares the samples of `pdu`, with `entries` added to its metadata."""
    return pmt.cons(add_entries(pmt.car(pdu), entries), pmt.cdr(pdu))


def read_entries(dictionary: Any, selected_keys: Iterable[str]) -> dict[str, Any]:
    """Return the entries of the PMT `dictionary` under `selected_keys`, except those that are absent or nil."""
    entries = {}
    for key in filter(_list_keys(dictionary).__contains__, selected_keys):
        value = to_python(pmt.dict_ref(dictionary, to_symbol(key), pmt.PMT_NIL))
        if value is not None:
            entries[key] = value
    return entries


def _list_keys(dictionary: Any) -> frozenset[str]:
    """Return the keys that are symbols. Most messages have the same, so this is faster than searching for each."""
    return _parse_keys(pmt.serialize_str(pmt.dict_keys(dictionary)))


@lru_cache
def _parse_keys(serialized_keys: bytes) -> frozenset[str]:
    key_list = pmt.deserialize_str(serialized_keys)
    names = set()
    while pmt.is_pair(key_list):
        with suppress(UnicodeDecodeError):
            names.add(read_text(pmt.car(key_list)))
        key_list = pmt.cdr(key_list)
    return frozenset(filter(None, names))


def to_pdu(burst: Burst) -> Any:
    """Return a PDU with the metadata and samples of `burst`."""
    return pmt.cons(add_entries(pmt.make_dict(), burst.meta), to_vector(burst.iq))


def to_python(value: Any) -> Any:
    """Return the Python value of a PMT, or its string representation if it has none."""
    if pmt.is_real(value):
        return pmt.to_double(value)
    if pmt.is_uint64(value):
        return pmt.to_uint64(value)
    if (text := read_text(value)) is not None:
        return text
    try:
        if pmt.is_tuple(value):
            return tuple(to_python(pmt.tuple_ref(value, index)) for index in range(pmt.length(value)))
        if pmt.is_vector(value):
            return [to_python(pmt.vector_ref(value, index)) for index in range(pmt.length(value))]
        if pmt.is_dict(value) and not pmt.is_null(value):
            return _read_dictionary(value)
        return pmt.to_python(value)
    except (ValueError, TypeError, RuntimeError):
        return str(value)


def to_dictionary(message: Any) -> dict[str, Any]:
    """Return the entries of a dictionary, of a PDU's metadata, or of one (key . value) pair from a GRC widget."""
    if pmt.is_pdu(message):
        message = pmt.car(message)
    if pmt.is_pair(message) and pmt.is_symbol(pmt.car(message)):
        return {to_python(pmt.car(message)): to_python(pmt.cdr(message))}
    if not pmt.is_dict(message):
        raise FseiError("the message is not a dictionary, a PDU or a (key . value) pair")
    return _read_dictionary(message)


def _read_dictionary(dictionary: Any) -> dict[str, Any]:
    entries = {}
    while pmt.is_pair(dictionary):
        entry = pmt.car(dictionary)
        entries[str(to_python(pmt.car(entry)))] = to_python(pmt.cdr(entry))
        dictionary = pmt.cdr(dictionary)
    # A PMT dictionary is a list with the newest entry first.
    return dict(reversed(entries.items()))


def to_verdict_dictionary(message: Any) -> dict[str, Any]:
    """Return the entries of a verdict or an event, with `time` as text. Raise `FseiError` for any other message."""
    entries = to_dictionary(message)
    if "emitter_id" not in entries:
        raise FseiError("the message is not a verdict: the key emitter_id is missing")
    if isinstance(entries.get(keys.TIME), float):  # It travels as a number, because PMT never frees a string.
        entries[keys.TIME] = format_utc_time(entries[keys.TIME])
    return entries


def require_pdu(message: Any) -> None:
    if not pmt.is_pdu(message):
        raise FseiError("the message is not a PDU: expected a pair of a dictionary and a uniform vector")


def to_burst(pdu: Any, default_metadata: dict[str, Any] | None = None) -> Burst:
    """Return the burst in `pdu`, whose own metadata takes precedence over `default_metadata`."""
    burst = read_pdu(pdu, default_metadata)
    iq = burst.iq.copy()
    if not has_valid_samples(iq):
        check_stream_datatype(iq)
    return Burst(iq, burst.meta)


def read_pdu(pdu: Any, default_metadata: dict[str, Any] | None = None) -> Burst:
    """As `to_burst`, with read-only samples that are not examined. It keeps the GIL, which is slow to regain."""
    require_pdu(pdu)
    vector = pmt.cdr(pdu)
    if not pmt.is_c32vector(vector):
        raise FseiError("the PDU's vector is not a c32vector: expected complex float32 samples")
    sample_count = pmt.length(vector)
    validate_burst_length(sample_count)
    address = _get_capsule_pointer(pmt.uniform_vector_elements(vector, 0), None)
    iq = np.frombuffer(ctypes.string_at(address, sample_count * _SAMPLE_BYTES), np.complex64)

    metadata = dict(default_metadata or {})
    for key, value in read_entries(pmt.car(pdu), _READ_KEYS).items():
        metadata[key] = str(value) if key in _TEXT_KEYS else value
    if not is_timestamp(metadata.get(keys.RX_TIME)):
        metadata.pop(keys.RX_TIME, None)
    return Burst(iq, metadata)
