"""GNU Radio blocks that identify radio transmitters by their hardware fingerprints."""

from fsei_core.lazy import make_lazy_getattr

__all__ = [
    "burst_detector",
    "burst_sink",
    "claim_matcher",
    "classifier",
    "cutmix_sink",
    "icvmd",
    "identifier",
    "live_source",
    "monitor",
    "mqtt_sink",
    "recording_source",
    "rotation_sink",
    "rtl433_decoder",
    "verdict_log",
    "zeromq_sink",
]
# Importing a submodule binds its name in this package, so without the suffix it would shadow its block.
__getattr__ = make_lazy_getattr(__name__, **{name: f".{name}_block" for name in __all__})
