"""Passing a burst's ICVMD parts from one block to the next, so that the decomposition is done once."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import keys
from ..burst import Burst
from ..decomposition.config import IcvmdConfig
from ..dsp.packing import pack_samples
from ..errors import FseiError, require_number
from ..scoring.conditions import measure_clipped_fraction
from .analyzer import compute_components
from .file import compute_pipeline_hash
from .model import Model
from .schema import convert_to_state
from .signal_class import PreparedBurst


def encode_parts(iq: np.ndarray, config: IcvmdConfig) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the parts of `iq`, and the metadata that says how they were made."""
    metadata = {keys.PARTS: ",".join(config.part_names), keys.ICVMD_SETTINGS: _serialize_config(config)}
    return compute_components(iq, config), metadata


class DecompositionCodec:
    """Both ends hold the same model. The metadata names the signal class whose front end preprocessed the burst."""

    def __init__(self, model: Model) -> None:
        self._model = model
        encoders = [signal_class.encoder for signal_class in model.signal_classes]
        self.configs = [encoder.icvmd if encoder else None for encoder in encoders]
        self._hashes = [
            config and f"{compute_pipeline_hash(signal_class)}@{float(model.ppm)}"
            for signal_class, config in zip(model.signal_classes, self.configs, strict=True)
        ]

    def encode_burst(self, burst: Burst) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the preprocessed burst's parts and their metadata, or the burst itself if its class has none."""
        model = self._model
        burst = burst.validate()
        front_end = model.signal_classes[0].analyzer.front_end
        if len(model.signal_classes) == 1 and not front_end.ignore_carrier:  # Nothing needs the features yet.
            class_index = 0
            iq = front_end.preprocess_burst(burst, model.ppm)
        else:
            class_index, analyzed_burst = model.analyze_burst(burst)
            iq = analyzed_burst.iq
        config = self.configs[class_index]
        if config is None:
            return burst.iq, {}
        parts, metadata = encode_parts(iq, config)
        metadata[keys.PREPROCESSED_FOR] = self._hashes[class_index]
        metadata[keys.CLIPPED_FRACTION] = measure_clipped_fraction(burst.iq)
        return parts, metadata

    def prepare_batch(self, bursts: Sequence[Burst]) -> list[PreparedBurst]:
        """Prepare plain bursts, or ones that `encode_burst` or `encode_parts` made."""
        if any(keys.PARTS in burst.meta or keys.CENTER_FREQS in burst.meta for burst in bursts):
            return list(map(self._prepare_burst, bursts))
        return self._model.prepare_batch(bursts)

    def _prepare_burst(self, burst: Burst) -> PreparedBurst:
        model = self._model
        meta = burst.meta
        if keys.PARTS not in meta:
            if keys.CENTER_FREQS in meta:
                raise FseiError("this PDU holds modes; set the ICVMD block's output to parts")
            return model.prepare_burst(burst)
        class_index, config = self._find_signal_class(meta)
        iq = burst.validate().iq
        part_count = len(config.part_names)
        if len(iq) % part_count:
            raise FseiError(f"its {len(iq)} samples are not {part_count} parts of one length")
        parts = iq.reshape(part_count, -1)
        if keys.PREPROCESSED_FOR not in meta:
            return model.prepare_burst(Burst(parts.sum(0), meta))
        require_number(keys.CLIPPED_FRACTION, meta.get(keys.CLIPPED_FRACTION), 0, np.inf)
        analyzer = model.signal_classes[class_index].analyzer
        samples = pack_samples([parts.sum(0)])
        (analyzed_burst,) = analyzer.analyze_samples(samples, [meta], [meta[keys.CLIPPED_FRACTION]], model.ppm)
        prepared = model.prepare_analyzed_burst(burst, class_index, analyzed_burst, len(model.signal_classes), parts)
        return prepared._replace(unrecognized_burst=None)

    def _find_signal_class(self, meta: dict[str, Any]) -> tuple[int, IcvmdConfig]:
        if not any(self.configs):
            raise FseiError(f"this PDU holds ICVMD parts, which a {self._model.method} model does not take")
        for index, (config, pipeline_hash) in enumerate(zip(self.configs, self._hashes, strict=True)):
            is_same_pipeline = meta.get(keys.PREPROCESSED_FOR, pipeline_hash) == pipeline_hash
            if config and is_same_pipeline and meta.get(keys.ICVMD_SETTINGS) == _serialize_config(config):
                return index, config
        raise FseiError("the ICVMD block's settings do not match the model; give it the same model and ppm")


def _serialize_config(config: IcvmdConfig) -> str:
    return json.dumps(convert_to_state(config), default=float)
