"""The blocks' interface to model files. No other module of this package uses `Model` or `LiveModel`."""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.decomposition.config import IcvmdConfig
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import DetectorConfigFactory, override_detector_config
from fsei_core.errors import FseiError
from fsei_core.io.timestamps import get_unix_time
from fsei_core.jit import load_kernels
from fsei_core.model.decomposition_codec import DecompositionCodec, encode_parts
from fsei_core.model.file import read_model
from fsei_core.model.kernels import load_model_kernels
from fsei_core.scoring.decision import Verdict
from fsei_core.tracking.events import Event
from fsei_core.tracking.live_model import LiveModel
from fsei_core.tracking.tracker import BATCH_SIZE

PartEncoder = Callable[[Burst], tuple[np.ndarray, dict[str, Any]]]


class ModelRunner:
    """A loaded model that classifies on a block's thread, and can be changed from any other."""

    def __init__(self, model_path: str, threads: int, **options: Any) -> None:
        """`options` are the arguments of `LiveModel`."""
        self._live_model = LiveModel(model_path, threads=threads, **options)

    @property
    def sample_rate(self) -> float:
        return self._live_model.model.sample_rate

    def get_detector_config(self, sample_rate: float, center_frequency: float | None) -> DetectorConfig:
        return self._live_model.model.get_detector_config(sample_rate, center_frequency)

    def print_device(self, block_name: str) -> None:
        # GNU Radio's logger writes to standard output, which the verdict log also uses.
        model = self._live_model.model
        print(f"{block_name}: running {model.method} on {model.device}", file=sys.stderr)

    def apply_thread_limit(self) -> None:
        """Turn off PyTorch's own threads, which would compete with the model's. Call this on the block's thread."""
        if self._live_model.model.has_encoder:
            import torch

            torch.set_num_threads(1)

    def classify_items(
        self,
        items: list[Any],
        to_burst: Callable[[Any], Burst],
        reject_item: Callable[[Any, Exception], None],
    ) -> Generator[list[tuple[Any, Verdict]], None, None]:
        """Yield batches of the valid items with their verdicts, while other threads prepare the next ones."""
        converted_items: deque[Any] = deque()
        arrival_time = time.time()

        def convert_items() -> Iterator[Burst]:
            for item in items:
                try:
                    burst = to_burst(item)
                except Exception as error:
                    reject_item(item, error)
                    continue
                burst.meta[keys.TIME] = get_unix_time(burst.meta) or arrival_time
                converted_items.append(item)
                yield burst

        live_model = self._live_model
        with live_model.lock:
            live_model.synchronize()
            valid_items = []
            batch = []
            for prepared in live_model.prepare_stream(convert_items()):
                if isinstance(prepared, Exception):
                    reject_item(converted_items.popleft(), prepared)
                    continue
                valid_items.append(converted_items.popleft())
                batch.append(prepared)
                if len(batch) == BATCH_SIZE:
                    yield list(zip(valid_items, live_model.classify_batch(batch), strict=True))
                    valid_items = []
                    batch = []
            yield list(zip(valid_items, live_model.classify_batch(batch), strict=True))
            live_model.autosave_changes()

    def take_events(self) -> list[Event]:
        return self._live_model.take_events()

    def rename(self, old_name: str, new_name: str) -> None:
        self._live_model.rename(old_name, new_name)

    def enroll_next(self, name: str, count: int) -> None:
        self._live_model.enroll_next(name, count)

    def save_model(self) -> None:
        self._live_model.save()

    def save_on_stop(self) -> None:
        self._live_model.save_on_stop()

    def set_min_confidence(self, min_confidence: float) -> None:
        self._live_model.set_min_confidence(min_confidence)

    def reload_model(self, model_path: str | None = None) -> None:
        """Load `model_path`, or the current file if it is None."""
        self._live_model.reload(model_path)

    def set_false_reject(self, false_reject: float) -> None:
        self._live_model.set_false_reject(false_reject)


def read_model_sample_rate(model_path: str) -> float:
    return read_model(model_path).sample_rate


def create_detector_config_factory(
    model_path: str, include_unenrolled: bool = False, **overrides: Any
) -> DetectorConfigFactory:
    """Return a factory of the model's detector config, or the default one, with the `overrides` that are not None."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if not model_path:
        return lambda sample_rate, center_frequency: DetectorConfig(**overrides)
    model = read_model(model_path)
    if len(model.signal_classes) > 1 or include_unenrolled:  # The detector analyzes the bursts that it subdivides.
        load_model_kernels(model, type(model))

    def get_config(sample_rate: float, center_frequency: float | None) -> DetectorConfig:
        config = replace(model.get_detector_config(sample_rate, center_frequency, include_unenrolled), **overrides)
        return override_detector_config(config, overrides.get("max_gap"), overrides.get("threshold_db"))

    return get_config


def create_part_encoder(model_path: str, ppm: float, options: dict[str, Any]) -> tuple[PartEncoder, IcvmdConfig]:
    """Return a burst-to-parts function and its config: the model's, which `options` must match, or else `options`."""
    config = IcvmdConfig(**options)
    if not model_path:
        load_kernels(Burst, encode_parts)
        return lambda burst: encode_parts(burst.validate().iq, config), config
    model = replace(read_model(model_path), ppm=ppm)
    codec = DecompositionCodec(model)
    model_configs = list(filter(None, codec.configs))
    if not model_configs:
        raise FseiError(f"{model_path} is a {model.method} model, which has no ICVMD settings")
    for model_config in model_configs:
        if replace(model_config, **options) != model_config:
            raise FseiError(f"the ICVMD settings {options} do not match those of {model_path}: {model_config}")
    load_model_kernels(model, type(model), DecompositionCodec)
    return codec.encode_burst, model_configs[0]
