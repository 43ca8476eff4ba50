"""The options that override or complete what a recording states."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ..errors import FseiError, require_choice, require_integer
from .samples import parse_datatype

log = logging.getLogger(__name__)

VALUE_LAYOUTS = ("real", "interleaved", "planar")
ORIENTATIONS = ("rows", "columns")
_MAX_CHANNEL = 2**16


@dataclass(frozen=True)
class ReadOptions:
    """Values that take precedence over a file's own. The sample rate and the center frequency are in Hz.

    `channel` counts from 0. `layout` is one of VALUE_LAYOUTS, one of ORIENTATIONS, or both with a comma between.
    """

    sample_rate: float | None = None
    center_frequency: float | None = None
    sample_format: str | None = None
    channel: int | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        if self.channel is not None:
            require_integer("channel", self.channel, 0, _MAX_CHANNEL)
        for word in self._split_layout():
            require_choice("layout", word, VALUE_LAYOUTS + ORIENTATIONS)

    @property
    def value_layout(self) -> str | None:
        """How stored real values form samples, or None if it is not specified."""
        return self._find_layout_word(VALUE_LAYOUTS)

    @property
    def orientation(self) -> str | None:
        """Whether a matrix has consecutive samples in its rows or its columns, or None if it is not specified."""
        return self._find_layout_word(ORIENTATIONS)

    def choose_datatype(self, path: Path, stated_datatype: str | None) -> str:
        """Return `sample_format`, or else `stated_datatype`. Log a warning if they differ."""
        datatype = self.sample_format or stated_datatype
        if datatype is None:
            raise FseiError("it does not state its datatype; specify it with --format (cf32, cs16, cs8 or cu8)")
        if stated_datatype and not _is_same_datatype(datatype, stated_datatype):
            log.warning("%s states the datatype %s; reading it as %s", path, stated_datatype, datatype)
        return datatype

    def _split_layout(self) -> list[str]:
        return [word.strip() for word in self.layout.split(",")] if self.layout else []

    def _find_layout_word(self, choices: tuple[str, ...]) -> str | None:
        words = [word for word in self._split_layout() if word in choices]
        if len(words) > 1:
            raise FseiError(f"layout takes only one of {', '.join(choices)}, not {self.layout!r}")
        return words[0] if words else None


def _is_same_datatype(datatype: str, stated_datatype: str) -> bool:
    parsed_datatype = parse_datatype(datatype)
    try:
        return parse_datatype(stated_datatype) == parsed_datatype
    except FseiError:
        return False
