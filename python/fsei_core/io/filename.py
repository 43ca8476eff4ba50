"""Parsing of the datatype, sample rate and center frequency from a file name."""

import re
from pathlib import Path

from .metadata import StatedMetadata

META_SUFFIX = ".sigmf-meta"
DATA_SUFFIX = ".sigmf-data"
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
_EXTENSIONS_BY_DATATYPE = {
    "cf32": "cf32 fc32 cfile complex coco",
    "cf64": "cf64 fc64",
    "ci32": "cs32 ci32 sc32 c32",
    "ci16": "cs16 ci16 sc16 c16 complex32s",
    "cu16": "cu16 complex32u",
    "ci8": "cs8 ci8 sc8 c8 complex16s",
    "cu8": "cu8 uc8 data complex16u",
    "rf32": "f32",
    "rf64": "f64",
    "ri16": "s16",
    "ri8": "s8",
    "ru8": "u8",
}
DATATYPES_BY_EXTENSION = {
    extension: datatype for datatype, extensions in _EXTENSIONS_BY_DATATYPE.items() for extension in extensions.split()
}
RAW_SUFFIXES = (".raw", ".bin", ".dat", ".iq", "", *(f".{extension}" for extension in DATATYPES_BY_EXTENSION))

SI_MULTIPLIERS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
_GQRX_PATTERN = re.compile(r"gqrx_\d{8}_\d{6}_(\d+)_(\d+)_fc")
# SatDump and gamutRF write I/Q pairs to .s16 and the like.
_IQ_RECORDER_PATTERN = re.compile(r"\d\d-\d\d-\d\d(?:-\d+)?_\d+SPS_\d+Hz|^gamutrf_recording")
# URH writes the decimal point as an underscore, in hyphen-separated fields: -433_92MHz-.
_URH_DECIMAL_PATTERN = re.compile(r"(?<=-)(\d{1,3})_(\d+[kmg](?:hz|sps))", re.IGNORECASE)
_QUANTITY_PATTERN = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([kmg]?)(hz|sps|)(?![a-z\d])", re.ASCII | re.IGNORECASE)


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix before any compression suffix: .cu8 for a.CU8.gz."""
    return strip_compression_suffix(path).suffix.lower()


def parse_filename(path: Path) -> StatedMetadata:
    """Return the unambiguous metadata in a name from gqrx, rtl_433, URH, SDR++, SDR#, SatDump or gamutRF."""
    path = strip_compression_suffix(path)
    datatype = DATATYPES_BY_EXTENSION.get(path.suffix.lower()[1:])
    if match := _GQRX_PATTERN.search(path.stem.lower()):
        return StatedMetadata(datatype or "cf32", float(match[2]) or None, float(match[1]))
    if datatype and _IQ_RECORDER_PATTERN.search(path.stem):
        datatype = "c" + datatype[1:]
    quantities = _parse_quantities(path.stem)

    def get_values(*units: str) -> list[float]:
        return [value for value, unit in quantities if unit in units and value > 0]

    # rtl_433 ends a name with the frequency and the rate: 433.92M_250k. A single 2M may be either, and 2m a distance.
    bare_prefixes = [unit for _, unit in quantities if unit in ("k", "M")]
    is_rtl_433 = bare_prefixes[-1:] == ["k"]
    sample_rates = set(get_values("sps"))
    if not sample_rates and is_rtl_433:
        sample_rates = set(get_values("k"))

    center_frequency = None
    if sample_rates or get_values("hz"):
        # URH and others also include the bandwidth, which is the smaller value.
        center_frequency = max(get_values("hz", "M"), default=None)
    sample_rate = sample_rates.pop() if len(sample_rates) == 1 else None
    return StatedMetadata(datatype, sample_rate, center_frequency)


def _parse_quantities(stem: str) -> list[tuple[float, str]]:
    """Return (value, unit) for each number in `stem`. The unit is "hz", "sps" or, failing those, the SI prefix."""
    quantities = []
    for number, prefix, unit in _QUANTITY_PATTERN.findall(_URH_DECIMAL_PATTERN.sub(r"\1.\2", stem)):
        value = round(float(number) * SI_MULTIPLIERS[prefix.lower()], 3)
        quantities.append((value, unit.lower() or prefix.replace("K", "k")))
    return quantities
