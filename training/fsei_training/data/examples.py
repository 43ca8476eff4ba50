"""Extraction of labeled bursts from recordings."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from fsei_core import keys
from fsei_core.burst import Burst, validate_emitter_name
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import detect_bursts, match_annotations
from fsei_core.errors import FseiError, require_number, wrap_errors
from fsei_core.io.recording import Annotation
from fsei_core.limits import MAX_TRAINING_SAMPLES

from .sources import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    """One labeled burst.

    label: the emitter id.
    recording: the id of the original recording. A split never divides a recording.
    sources: the id of this burst or, for an augmented burst, the ids of the bursts that it was derived from.
    label_weights: for an augmented burst, each emitter's weight (their sum is 1); empty for a received burst.
    """

    burst: Burst
    label: str
    recording: str
    sources: tuple[str, ...] = ()
    label_weights: dict[str, float] = field(default_factory=dict)


def read_examples(sources: list[Source], detectors: dict[str | None, DetectorConfig]) -> list[Example]:
    """Return the labeled bursts of all `sources`, detected with the configuration for each source's label.

    Raise FseiError if there are none, or none for a source's label.
    """
    examples: list[Example] = []
    sample_count = 0
    for source in sources:
        previous_example_count = len(examples)
        with wrap_errors(f"cannot use {source.recording.path}"):
            for example in _extract_examples(source, detectors.get(source.label, DetectorConfig())):
                examples.append(example)
                sample_count += len(example.burst.iq)
                if sample_count > MAX_TRAINING_SAMPLES:
                    raise FseiError(f"the bursts exceed {MAX_TRAINING_SAMPLES:,} samples in total; use fewer")
        if len(examples) == previous_example_count:
            log.warning("no burst was found in %s", source.recording.path)
    expected_labels = {source.label for source in sources if source.label}
    missing_labels = expected_labels - {example.label for example in examples}
    if missing_labels:
        raise FseiError(f"no burst was found for {', '.join(sorted(missing_labels))}; see `fsei inspect FILE --plot`")
    if not examples:
        raise FseiError("the recordings hold no labeled burst")
    return examples


def _extract_examples(source: Source, config: DetectorConfig) -> Iterator[Example]:
    recording = source.recording
    if not source.label:
        for annotation, burst in match_annotations(recording, config):
            yield _make_annotated_example(source, annotation, burst)
    elif recording.is_presegmented:
        for annotation in recording.annotations:
            yield _make_annotated_example(source, annotation, recording.read_burst(annotation))
    else:
        for burst in detect_bursts(recording, config):
            yield Example(burst, source.label, str(recording.path))


def _make_annotated_example(source: Source, annotation: Annotation, burst: Burst) -> Example:
    """Return `burst` with the provenance and label weights in `annotation`. The source's label takes precedence."""
    label = validate_emitter_name(source.label or annotation.label)
    fields = annotation.fields
    recording_id = str(fields.get("recording", source.recording.path))
    source_ids = tuple(map(str, fields.get("sources", ())))
    stated_meta = {key: fields[key] for key in (keys.RECEIVER, keys.DAY) if fields.get(key) is not None}
    example = Example(Burst(burst.iq, stated_meta | burst.meta).validate(), label, recording_id, source_ids)
    if not annotation.is_augmented:
        return example
    other_label = validate_emitter_name(fields.get("other_label", label))
    weight = fields.get("weight", 1.0)
    require_number("fsei:weight", weight, 0, 1)
    label_weights = {label: 1.0} if other_label == label else {label: weight, other_label: 1 - weight}
    return replace(example, label_weights=label_weights)
