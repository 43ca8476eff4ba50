"""The blocks that are connected to a message input port.

GNU Radio lists only the subscribers of output ports. But `msg_connect` and `msg_disconnect` call the destination's
`to_basic_block`, where their arguments are on the call stack.
"""

import weakref
from typing import Any

from .lifetime import find_connection_arguments


class PortSources:
    """The sources of the input `port` in the flowgraph that last connected the block, one per connection."""

    def __init__(self, port: str) -> None:
        self._port = port
        self._parent: weakref.ref[Any] | None = None
        self._sources: dict[tuple[int, str], Any] = {}

    def __len__(self) -> int:
        return len(self._sources)

    def get_blocks(self) -> list[Any]:
        """Return the source blocks, without a hierarchical parent that only forwards its own port."""
        return [block for block in self._sources.values() if block is not None]

    def record_connection(self, block: Any) -> None:
        """Record the connection or disconnection in progress. `block.to_basic_block` calls this."""
        arguments = find_connection_arguments()
        if arguments is None:
            return
        if self._parent is None or self._parent() is not arguments["self"]:
            self._parent = weakref.ref(arguments["self"])
            self._sources = {}
        if arguments.get("dst") is not block or str(arguments["dstport"]) != self._port:
            return
        source = arguments["src"]
        endpoint = (id(source), str(arguments["srcport"]))
        if arguments["func"].__name__ == "msg_disconnect":
            self._sources.pop(endpoint, None)
        else:
            self._sources[endpoint] = None if source is arguments["self"] else source
