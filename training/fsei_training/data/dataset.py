"""A dataset of labeled bursts: loading, outlier removal, and selection that keeps recordings apart."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from fsei_core.burst import Burst
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import override_detector_config
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.errors import FseiError
from fsei_core.model.analyzer import AnalyzedBurst, BurstAnalyzer
from fsei_core.parallel import map_chunks
from fsei_core.sampling import subsample_evenly
from fsei_core.scoring.gallery import number_validation_groups
from fsei_core.scoring.outliers import find_outlier_bursts

from ..labeling.generated_names import NameOrigin, collect_generated_names
from .detector_config import create_slicing_config, estimate_detector_config
from .examples import Example, read_examples
from .published.layouts import find_published_dataset
from .sources import RecordingOptions, Source, are_two_npy_files, create_array_source, find_sources

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | tuple[Any, ...]
"""One path, several paths, or the arrays (iq, labels) or (iq, labels, recordings)."""
_TIMING_RECORDING_COUNT = 12
_MIN_TIMING_RECORDINGS_PER_LABEL = 3
_NO_OPTIONS = RecordingOptions()


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labeled bursts, with information on how they were loaded.

    examples: the received bursts.
    detectors: the configuration that detected each directory's bursts, by label; None is for annotated recordings.
        Presegmented recordings have none.
    augmented: bursts that were derived from `examples` by augmentation.
    outlier_count: the number of bursts that were removed as interference.
    ambiguous_emitters: emitters with so many outliers that those may have been their genuine bursts.
    generated_names: the origin of each label that `fsei label` generated.
    """

    examples: list[Example]
    detectors: dict[str | None, DetectorConfig] = field(default_factory=dict)
    augmented: list[Example] = field(default_factory=list)
    outlier_count: int = 0
    ambiguous_emitters: tuple[str, ...] = ()
    generated_names: dict[str, NameOrigin] = field(default_factory=dict)

    @property
    def emitter_ids(self) -> tuple[str, ...]:
        """The emitter ids, sorted."""
        return tuple(sorted({example.label for example in self.examples}))

    @property
    def emitter_indices(self) -> np.ndarray:
        """For each example, the index of its emitter in `emitter_ids`."""
        index_by_name = {name: index for index, name in enumerate(self.emitter_ids)}
        return np.array([index_by_name[example.label] for example in self.examples])

    def get_detector_config(self, name: str) -> DetectorConfig | None:
        return self.detectors.get(name, self.detectors.get(None))

    def select_examples(self, indices: Sequence[int] | np.ndarray) -> "Dataset":
        """Return the examples at `indices`, with the augmented bursts whose sources are all among them."""
        examples = [self.examples[index] for index in indices]
        source_ids = {source_id for example in examples for source_id in example.sources}
        augmented = [example for example in self.augmented if source_ids.issuperset(example.sources)]
        return replace(self, examples=examples, augmented=augmented)

    def compute_recording_indices(self) -> tuple[np.ndarray, bool]:
        """Return each example's recording index within its emitter, and whether any recording was segmented.

        An emitter's only recording is divided into consecutive segments, which count as recordings. Accuracy that is
        measured across such segments is optimistic.
        """
        return number_validation_groups(
            self.emitter_indices, np.array([example.recording for example in self.examples])
        )

    def split_into_segments(self) -> "Dataset":
        """Return a copy in which each segment from `compute_recording_indices` is a separate recording."""
        recording_indices, _ = self.compute_recording_indices()
        examples = [
            replace(example, recording=f"{example.label}/{recording_index}")
            for example, recording_index in zip(self.examples, recording_indices, strict=True)
        ]
        return replace(self, examples=examples)

    def get_indices_by_emitter(self) -> list[np.ndarray]:
        """Return the indices of each emitter's examples, in the order of `emitter_ids`."""
        indices_by_name = defaultdict(list)
        for index, example in enumerate(self.examples):
            indices_by_name[example.label].append(index)
        return [np.array(indices_by_name[name]) for name in sorted(indices_by_name)]

    def get_indices_by_tuning(self) -> list[np.ndarray]:
        """Return the indices of each emitter's examples at each sample rate and center frequency."""
        indices_by_key = defaultdict(list)
        for index, example in enumerate(self.examples):
            burst = example.burst
            indices_by_key[example.label, burst.stream_sample_rate or 0, burst.stream_center_frequency or 0].append(
                index
            )
        return [np.array(indices_by_key[key]) for key in sorted(indices_by_key)]

    def sample_shots(self, shots: int, rng: np.random.Generator) -> "Dataset":
        """Return up to `shots` random examples per emitter, from as many different recordings as possible."""
        selected_indices: list[int] = []
        for indices in self.get_indices_by_emitter():
            shuffled_indices = rng.permutation(indices)
            counts_by_recording = Counter[str]()
            ranks_in_recording = []
            for index in shuffled_indices:
                recording = self.examples[index].recording
                ranks_in_recording.append(counts_by_recording[recording])
                counts_by_recording[recording] += 1
            round_robin_order = np.argsort(ranks_in_recording, kind="stable")
            selected_indices.extend(shuffled_indices[round_robin_order[:shots]])
        return self.select_examples(sorted(selected_indices))


def load_dataset(
    data: Data,
    recording_options: RecordingOptions = _NO_OPTIONS,
    band: tuple[float, float] | None = None,
    detectors: dict[str | None, DetectorConfig] | None = None,
    keep_outliers: bool = False,
    generated_names: dict[str, NameOrigin] | None = None,
    slice_length: int | None = None,
) -> Dataset:
    """Return the labeled bursts in `data`. Interference is removed unless `keep_outliers`.

    `band` is in Hz, relative to the center frequency. A label that `detectors` lacks gets an estimated configuration.
    `generated_names` are those of another dataset whose labels must denote the same emitters.
    With `slice_length`, nothing is detected: the recordings are sliced into bursts of that many samples.
    """
    if _is_array_tuple(data):
        sources = [create_array_source(data, recording_options)]
    else:
        paths = _convert_to_paths(data)
        published = None if are_two_npy_files(paths) else find_published_dataset(paths)
        if published:
            dataset = Dataset(*published.read_examples(recording_options, slice_length))
            return dataset if keep_outliers else remove_outliers(dataset, band)
        sources = find_sources(paths, recording_options)
    generated_names = collect_generated_names((source.recording for source in sources), generated_names)
    if slice_length:
        config = create_slicing_config([source.recording for source in sources], slice_length)
        detectors = {source.label: config for source in sources}
    detectors = estimate_detectors(sources, band, detectors or {})
    detectors = {
        label: override_detector_config(config, recording_options.max_gap, recording_options.threshold_db)
        for label, config in detectors.items()
    }
    examples = read_examples(sources, detectors)
    received = [example for example in examples if not example.label_weights]
    augmented = [example for example in examples if example.label_weights]
    if not received:
        raise FseiError(f"the dataset holds only augmented bursts ({len(augmented)}), and none of their source bursts")
    dataset = Dataset(received, detectors, augmented, generated_names=generated_names)
    return dataset if keep_outliers else remove_outliers(dataset, band)


def _is_array_tuple(data: Data) -> TypeGuard[tuple[Any, ...]]:
    return isinstance(data, tuple) and bool(data) and not isinstance(data[0], str | os.PathLike)


def _convert_to_paths(data: Any) -> list[Path]:
    items = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise FseiError(f"data must be one path, several paths or a tuple (iq, labels), not this {type(data).__name__}")
    return [Path(item) for item in items]


def find_common_tuning(bursts: Sequence[Burst]) -> tuple[float, float | None]:
    """Return the lowest sample rate, whose band every burst covers, and the most common center frequency, in Hz."""
    sample_rate = min(burst.stream_sample_rate or np.inf for burst in bursts)
    frequency_counts = Counter(burst.stream_center_frequency for burst in bursts if burst.stream_center_frequency)
    return sample_rate, max(frequency_counts, key=frequency_counts.__getitem__, default=None)


def estimate_detectors(
    sources: Sequence[Source], band: tuple[float, float] | None, known: dict[str | None, DetectorConfig]
) -> dict[str | None, DetectorConfig]:
    """Return a configuration for each label, since emitters of different kinds need different timing."""
    recordings_by_label = defaultdict(list)
    for source in sources:
        if not source.recording.is_presegmented:
            recordings_by_label[source.label].append(source.recording)
    count = max(_TIMING_RECORDING_COUNT // max(len(recordings_by_label), 1), _MIN_TIMING_RECORDINGS_PER_LABEL)
    return {
        label: known.get(label)
        or estimate_detector_config(subsample_evenly(recordings, count), DetectorConfig(band=band))
        for label, recordings in recordings_by_label.items()
    }


def remove_outliers(dataset: Dataset, band: tuple[float, float] | None) -> Dataset:
    """Return `dataset` without its all-zero bursts and the bursts that are outliers within their emitter."""
    groups = [_select_nonzero_examples(dataset, indices) for indices in dataset.get_indices_by_tuning()]
    bursts = (dataset.examples[index].burst for indices in groups for index in indices)
    analyses = map_chunks(partial(_analyze_generically, band=band), bursts)
    inlier_indices: list[int] = []
    ambiguous_emitters = []
    for indices in groups:
        examples = [dataset.examples[index] for index in indices]
        is_outlier = _find_outlier_examples(examples, islice(analyses, len(examples)), band)
        inlier_indices.extend(indices[~is_outlier])
        if _are_outliers_dominant(examples, is_outlier):
            ambiguous_emitters.append(examples[0].label)
    return replace(
        dataset.select_examples(sorted(inlier_indices)),
        outlier_count=len(dataset.examples) - len(inlier_indices),
        ambiguous_emitters=tuple(dict.fromkeys(ambiguous_emitters)),
    )


def _select_nonzero_examples(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """Return those of one emitter's `indices` whose bursts are not all zeros. Raise FseiError if there is none."""
    nonzero_indices = [index for index in indices if dataset.examples[index].burst.iq.any()]
    if not nonzero_indices:
        raise FseiError(f"all samples in the bursts of {dataset.examples[indices[0]].label} are zero")
    return np.array(nonzero_indices)


def _make_generic_analyzer(tuning: tuple[float, float | None], band: tuple[float, float] | None) -> BurstAnalyzer:
    return BurstAnalyzer(FrontEnd(*tuning, band=band))


def _analyze_generically(bursts: list[Burst], band: tuple[float, float] | None) -> list[AnalyzedBurst]:
    """Analyze each burst at its own tuning."""
    analyses = []
    for tuning, group in groupby(bursts, lambda burst: find_common_tuning([burst])):
        analyses += _make_generic_analyzer(tuning, band).analyze_batch(list(group))
    return analyses


def _find_outlier_examples(
    examples: list[Example], analyses: Iterable[AnalyzedBurst], band: tuple[float, float] | None
) -> np.ndarray:
    """Return a Boolean mask of the outliers among one emitter's `examples`, which have one tuning."""
    analyzer = _make_generic_analyzer(find_common_tuning([examples[0].burst]), band)
    features = []
    active_sample_counts = []
    for analyzed_burst in analyses:
        features.append(analyzed_burst.features)
        active_sample_counts.append(analyzed_burst.active_sample_count)
    recordings = [example.recording for example in examples]
    specs = analyzer.get_feature_specs()
    return find_outlier_bursts(features, active_sample_counts, recordings, specs, analyzer.front_end.sample_rate)


def _are_outliers_dominant(examples: list[Example], is_outlier: np.ndarray) -> bool:
    """Return whether at least half of `examples` are outliers, and these occur in most of the recordings."""
    recordings = np.array([example.recording for example in examples])
    return 2 * is_outlier.sum() >= len(examples) and 2 * len(set(recordings[is_outlier])) > len(set(recordings))
