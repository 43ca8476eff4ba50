"""The lifetime of Python blocks.

GNU Radio holds only a borrowed reference to a Python block, and segfaults if the block is collected. It does not
report which flowgraph holds a block, but `connect` and `msg_connect` call the block's `to_basic_block`. That call
gives the connecting flowgraph a reference, so that the block is released with it. It is not released earlier,
because `disconnect_all` leaves the message connections of a flowgraph in place.
"""

import inspect
import weakref
from typing import Any

import gnuradio.gr as gr

_CHILDREN_ATTRIBUTE = "_fsei_children"

_blocks_without_parent: set[Any] = set()


class RetainedBlockMixin:
    """Keeps a block alive as long as its flowgraph. It must precede the GNU Radio base class."""

    def to_basic_block(self) -> Any:
        retain_in_parent(self)
        return super().to_basic_block()  # type: ignore[misc]


def retain_in_parent(block: Any) -> None:
    """Add `block` to the children of the flowgraph that is connecting it. Without one, retain it until exit."""
    parent = (find_connection_arguments() or {}).get("self")
    if parent is None:
        _blocks_without_parent.add(block)
    elif parent is not block:
        if _CHILDREN_ATTRIBUTE not in vars(parent):
            setattr(parent, _CHILDREN_ATTRIBUTE, set())
            if not isinstance(parent, gr.top_block):
                _retain_when_connected(parent)
        getattr(parent, _CHILDREN_ATTRIBUTE).add(block)


def _retain_when_connected(hier_block: Any) -> None:
    """Make `hier_block`, and so its children, live as long as the flowgraph that connects it."""
    # A strong reference would be a cycle, which delays the release until a full garbage collection.
    reference = weakref.ref(hier_block)
    implementation = hier_block._impl

    def to_basic_block() -> Any:
        retain_in_parent(reference())
        return implementation.to_basic_block()

    hier_block.to_basic_block = to_basic_block


def find_connection_arguments() -> dict[str, Any] | None:
    """Return the variables of the connection method on the call stack, or None. `self` is the connecting parent."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == gr.hier_block2.__module__ and "self" in frame.f_locals:
            return dict(frame.f_locals)
        frame = frame.f_back
    return None
