"""The published datasets that are pickles, which only their contents distinguish."""

from pathlib import Path

from fsei_core.errors import FseiError
from fsei_core.io.formats.pickles import load_pickle
from fsei_core.io.options import ReadOptions
from fsei_core.io.signatures import SIGNATURE_BYTES, identify_container

from . import radioml_2016, wisig
from .groups import BurstGroup

SUFFIXES = (".pkl", ".pickle")


def matches_file(path: Path) -> bool:
    if path.suffix.lower() != ".dat":  # RadioML's generator uses this extension.
        return path.suffix.lower() in SUFFIXES
    try:
        with path.open("rb") as file:
            return identify_container(file.read(SIGNATURE_BYTES)) == "pickle"
    except OSError:
        return False


def open_groups(path: Path, options: ReadOptions) -> list[BurstGroup]:
    content = load_pickle(path)
    for module in (wisig, radioml_2016):
        if isinstance(content, dict) and module.matches_content(content):
            groups = module.build_groups(path, content, options)
            # A stored sample takes several bytes, so only repeated references to one array can exceed this.
            if sum(len(group.indices) * group.burst_length for group in groups) > path.stat().st_size:
                raise FseiError("it has more samples than bytes, so it repeats its arrays")
            return groups
    raise FseiError("it is a Python pickle, but neither WiSig nor RadioML; save its arrays with numpy.savez")
