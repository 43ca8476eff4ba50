"""The registry entry of a user's `torch.nn.Module`."""

from functools import cache
from typing import TYPE_CHECKING, ClassVar

from .. import periodic_input
from ..base import SampleEncoder

if TYPE_CHECKING:
    from .model import PluginModule


class PluginEncoder(SampleEncoder):
    """`network_class(channel_count, length)` maps (window, channel, time) to (window, embedding)."""

    network_class: ClassVar[type]

    def build_module(self) -> "PluginModule":
        from .model import PluginModule

        length = self.hyperparameters["length"]
        if self.period:
            length = periodic_input.count_time_steps(length, self.period)
        return PluginModule(self.network_class, self.channel_count, length, self.hyperparameters["classes"])


@cache
def create_plugin_encoder(network_class: type) -> type[PluginEncoder]:
    """Return the encoder class for `network_class`, the same one on every call."""
    attributes = {
        "network_class": network_class,
        "accepts_periodic_input": bool(getattr(network_class, "accepts_periodic_input", False)),
    }
    return type(network_class.__name__, (PluginEncoder,), attributes)
