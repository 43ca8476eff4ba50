"""The message connections between the blocks of this package."""

import threading
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import pmt

from .pmt_conversion import to_symbol

# GNU Radio identifies a subscriber only by name, so the Python objects have to be looked up.
_input_ports: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()
_input_ports_lock = threading.Lock()


def register_input_port(block: Any, port: str) -> None:
    """Make `block` discoverable by the blocks that are connected to its `port`."""
    with _input_ports_lock:
        _input_ports.setdefault(block, set()).add(port)


def find_downstream_blocks(block: Any, output_ports: Iterable[str]) -> list[Any]:
    """Return the registered blocks that subscribe to `output_ports` of `block`, whose flowgraph has been started."""
    subscribers = {subscriber for port in output_ports for subscriber in _list_subscribers(block, port)}
    with _input_ports_lock:
        candidates = [(candidate, port) for candidate, ports in _input_ports.items() for port in ports]
    blocks = [
        candidate
        for candidate, port in candidates
        if (candidate.alias(), port) in subscribers or (candidate.symbol_name(), port) in subscribers
    ]
    return list(dict.fromkeys(blocks))


def unsubscribe_all(block: Any, output_ports: Iterable[str]) -> None:
    """Remove the subscribers of `output_ports`. GNU Radio subscribes the connected blocks again at each start.

    It leaves those of earlier flowgraphs subscribed, and publishing to a destroyed block raises.
    """
    for output_port in output_ports:
        for name, input_port in _list_subscribers(block, output_port):
            block.message_port_unsub(to_symbol(output_port), pmt.cons(pmt.intern(name), to_symbol(input_port)))


def _list_subscribers(block: Any, output_port: str) -> list[tuple[str, str]]:
    """Return the block name and input port of each subscriber to `output_port`."""
    subscribers = block.message_subscribers(to_symbol(output_port))
    if pmt.is_null(subscribers):
        return []
    pairs = [pmt.nth(index, subscribers) for index in range(pmt.length(subscribers))]
    return [(str(pmt.car(pair)), str(pmt.cdr(pair))) for pair in pairs]
