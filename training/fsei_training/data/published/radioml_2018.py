"""RadioML 2018: an HDF5 file with the frames in `X`, their one-hot modulations in `Y` and their SNRs in `Z`."""

from functools import partial
from pathlib import Path

import numpy as np

from fsei_core.errors import FseiError
from fsei_core.io.formats.variables import check_uncompressed_size
from fsei_core.io.options import ReadOptions

from .groups import BurstGroup, build_metadata, find_indices_by_value, read_iq_row
from .hdf5 import open_datasets, read_shapes

_NOMINAL_SAMPLE_RATE = 1e6
_LABEL_CHUNK_LENGTH = 2**16
# The order of the columns of `Y`. The dataset's classes.txt has another, which is wrong.
_MODULATIONS = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK", "16APSK", "32APSK", "64APSK", "128APSK"),
    *("16QAM", "32QAM", "64QAM", "128QAM", "256QAM", "AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC"),
    *("FM", "GMSK", "OQPSK"),
)


def matches_file(path: Path) -> bool:
    shapes = read_shapes(path)
    return set(shapes) == {"X", "Y", "Z"} and shapes["X"][2:] == (2,) and len(shapes["Y"]) == 2


def open_groups(path: Path, options: ReadOptions) -> list[BurstGroup]:
    """Return one group per modulation and SNR. Unless `Y` has the published columns, the labels are their indices."""
    datasets = open_datasets(path)
    frames = datasets["X"]
    one_hot_rows = datasets["Y"]
    if not 0 < len(frames) == len(one_hot_rows) == datasets["Z"].size:
        raise FseiError(f"X, Y and Z have the shapes {frames.shape}, {one_hot_rows.shape} and {datasets['Z'].shape}")
    check_uncompressed_size(one_hot_rows.nbytes + datasets["Z"].nbytes)
    chunk_starts = range(0, len(frames), _LABEL_CHUNK_LENGTH)
    columns = np.concatenate([one_hot_rows[start : start + _LABEL_CHUNK_LENGTH].argmax(1) for start in chunk_starts])
    snrs_db = datasets["Z"][()].ravel()
    meta = build_metadata(path, options, _NOMINAL_SAMPLE_RATE)
    read_burst = partial(read_iq_row, frames)
    groups = []
    for column, rows in find_indices_by_value(columns).items():
        label = _MODULATIONS[column] if one_hot_rows.shape[1] == len(_MODULATIONS) else str(column)
        for snr_db, indices in find_indices_by_value(snrs_db[rows]).items():
            recording = f"{path} at {snr_db:g} dB"
            groups.append(BurstGroup(label, recording, rows[indices], frames.shape[1], read_burst, meta))
    return groups
