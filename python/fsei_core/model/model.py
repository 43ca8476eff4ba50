"""A trained identifier: its signal classes, and the settings of one run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..burst import Burst, convert_to_bursts, validate_emitter_name
from ..detection.config import DetectorConfig, merge_detector_configs
from ..errors import FseiError, require_integer, require_number
from ..limits import MAX_EMITTERS, MAX_NAME_LENGTH, MAX_SIGNAL_CLASSES
from ..parallel import MAX_THREAD_COUNT, map_chunks
from ..scoring.backend import DEFAULT_FALSE_REJECT_RATE, validate_false_reject_rate
from ..scoring.calibration import fit_backend
from ..scoring.decision import DEFAULT_MIN_CONFIDENCE, Verdict, validate_min_confidence
from ..scoring.gallery import Gallery
from ..tracking.tracker import Tracker
from .analyzer import AnalyzedBurst, BurstAnalyzer
from .class_selection import find_usable_classes, select_classes
from .cluster_gallery import ClusterGallery, is_cluster_id, validate_new_name
from .embedding import EmbeddedBursts, embed_bursts
from .enrollment import enroll_bursts
from .id_record import IdRecord, merge_ids
from .signal_class import NO_CLASS_INDEX, EncodedBatch, PreparedBurst, SignalClass
from .summary import summarize_model

if TYPE_CHECKING:
    from ..encoders.runner import EncoderRunner

MAX_PPM = 1000


@dataclass(eq=False)
class Model:
    """The fields up to `last_cluster_number` are stored. A model that has yet to learn has no signal class.

    has_later_enrollments: bursts were enrolled or emitters renamed after training, so retraining would lose them.
    clusters: of unknown bursts. `last_cluster_number` is the highest number that any has had.
    false_reject: the fraction of genuine bursts that may fail the test of fit; 0 turns that test off.
    min_confidence: the confidence that a name needs; 0 turns abstention off.
    ppm: the error of the receiver's oscillator, in parts per million.
    threads: the number of threads that analyze bursts; 0 selects every core that the process may use.
    """

    method: str
    signal_classes: tuple[SignalClass, ...]
    summary: dict[str, Any] = field(default_factory=dict)
    has_later_enrollments: bool = False
    id_records: tuple[IdRecord, ...] = ()
    clusters: tuple[ClusterGallery, ...] = ()
    last_cluster_number: int = 0
    false_reject: float = DEFAULT_FALSE_REJECT_RATE
    min_confidence: float = DEFAULT_MIN_CONFIDENCE
    ppm: float = 0.0
    threads: int = 0
    _runners: "list[EncoderRunner | None] | None" = field(default=None, init=False, repr=False)
    _device_options: tuple[str, str] = field(default=("auto", "auto"), init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.method, str) or len(self.method) > MAX_NAME_LENGTH:
            raise FseiError(f"method must be a name, not {self.method!r:.60}")
        _validate_sizes(self.signal_classes)
        require_integer("last_cluster_number", self.last_cluster_number, 0, 2**53)
        if unenrolled_ids := {record.emitter_id for record in self.id_records}.difference(self.emitters):
            raise FseiError(f"id_records names emitters that are not enrolled: {sorted(unenrolled_ids)!r:.60}")
        validate_false_reject_rate(self.false_reject)
        validate_min_confidence(self.min_confidence)
        require_number("ppm", self.ppm, -MAX_PPM, MAX_PPM)
        require_integer("threads", self.threads, 0, MAX_THREAD_COUNT)

    @property
    def emitters(self) -> tuple[str, ...]:
        return _list_emitters(self.signal_classes)

    @property
    def cluster_ids(self) -> tuple[str, ...]:
        return tuple(cluster_id for stored in self.clusters for cluster_id in stored.gallery.emitter_ids)

    @property
    def sample_rate(self) -> float:
        """The first signal class's, which is the rate of a stream that states none; 0 without emitters."""
        return self.signal_classes[0].analyzer.front_end.sample_rate if self.signal_classes else 0.0

    @property
    def center_frequency(self) -> float | None:
        return self.signal_classes[0].analyzer.front_end.center_frequency if self.signal_classes else None

    @property
    def ignores_carrier(self) -> bool:
        return any(signal_class.analyzer.front_end.ignore_carrier for signal_class in self.signal_classes)

    @property
    def has_encoder(self) -> bool:
        return any(signal_class.encoder for signal_class in self.signal_classes)

    @property
    def device(self) -> str:
        return next((str(runner.device) for runner in self._runners or () if runner), "cpu")

    def to(self, device: str, precision: str = "auto") -> "Model":
        """Run the encoders on `device`: auto, cpu or cuda."""
        self._runners = [None] * len(self.signal_classes)
        if self.has_encoder:
            from ..encoders.runner import EncoderRunner

            encoders = [signal_class.encoder for signal_class in self.signal_classes]
            self._runners = [
                EncoderRunner(encoder, device, precision, self.threads) if encoder else None for encoder in encoders
            ]
        elif device not in ("auto", "cpu"):
            from ..encoders.device import choose_device

            choose_device(device)
        self._device_options = (device, precision)
        return self

    def find_signal_class(self, analyzer: BurstAnalyzer) -> int | None:
        """Return the index of the signal class that measures bursts as `analyzer` does, or None."""
        digests = [signal_class.analyzer.digest for signal_class in self.signal_classes]
        return digests.index(analyzer.digest) if analyzer.digest in digests else None

    def get_detector_config(
        self, sample_rate: float, center_frequency: float | None = None, include_unenrolled: bool = False
    ) -> DetectorConfig:
        """Return one configuration that keeps the bursts of every signal class whole, and then splits them by class.

        With `include_unenrolled`, it also detects what the default configuration does, in the whole band.
        """
        configs = {
            index: self.signal_classes[index].get_detector_config(sample_rate, center_frequency, self.ppm)
            for index in find_usable_classes(self.signal_classes, sample_rate, center_frequency)
        }
        default_configs = [DetectorConfig()] if include_unenrolled or not configs else []
        merged = merge_detector_configs([*configs.values(), *default_configs])
        finer_indices = [index for index, config in configs.items() if config.max_gap < merged.max_gap]
        return replace(
            merged,
            subdivisions=tuple(
                (configs[index], self._make_class_test(index))
                for index in sorted(finer_indices, key=lambda index: configs[index].max_gap)
            ),
        )

    def identify(
        self,
        bursts: Iterable[Any],
        sample_rate: float | None = None,
        center_frequency: float | None = None,
        explain: bool = False,
    ) -> list[Verdict]:
        """Return a verdict for each burst, a `Burst` or a vector of complex samples, independently of the others.

        The tuning arguments fill in what a burst does not state. Without either, it is taken to be the model's.
        """
        return Tracker(self, adapt=False).identify(bursts, sample_rate, center_frequency, explain)

    def embed(
        self,
        bursts: Iterable[Any],
        sample_rate: float | None = None,
        center_frequency: float | None = None,
        include_inputs: bool = False,
    ) -> EmbeddedBursts:
        """Return the features and the embedding of each burst. The arguments are those of `identify`."""
        return embed_bursts(self, convert_to_bursts(bursts, sample_rate, center_frequency), include_inputs)

    def create_tracker(self) -> Tracker:
        """Return an identifier that follows the receivers' offsets and the emitters' drift from burst to burst."""
        return Tracker(self)

    def analyze_burst(self, burst: Burst) -> tuple[int, AnalyzedBurst]:
        return self.analyze_batch([burst])[0]

    def analyze_batch(self, bursts: Sequence[Burst]) -> list[tuple[int, AnalyzedBurst]]:
        """Return for each burst the index of the signal class that it fits best, and its analysis by that class."""
        return select_classes(self.signal_classes, bursts, self.ppm)

    def prepare_burst(self, burst: Burst) -> PreparedBurst:
        return self.prepare_batch([burst])[0]

    def prepare_batch(self, bursts: Sequence[Burst]) -> list[PreparedBurst]:
        """Do the work that depends on no other burst. It is thread-safe, and the only step that rejects bad input."""
        class_count = len(self.signal_classes)  # Another thread may add a class during the analysis.
        analyses = self.analyze_batch(bursts)
        return [
            self.prepare_analyzed_burst(burst, *result, class_count)
            for burst, result in zip(bursts, analyses, strict=True)
        ]

    def prepare_stream(self, bursts: Iterable[Burst]) -> Iterator[PreparedBurst]:
        """Yield the prepared bursts in order, while `threads` threads work ahead."""
        return map_chunks(self.prepare_batch, bursts, self.threads)

    def prepare_analyzed_burst(
        self,
        burst: Burst,
        class_index: int,
        analysis: AnalyzedBurst,
        class_count: int,
        components: np.ndarray | None = None,
    ) -> PreparedBurst:
        inputs = None
        is_recognized = False
        if class_index != NO_CLASS_INDEX:
            signal_class = self.signal_classes[class_index]
            inputs = signal_class.make_encoder_inputs(analysis, components)
            is_recognized = analysis.fits_signal_class and not signal_class.analyzer.extractor.is_fallback
        analysis = analysis.drop_samples()
        return PreparedBurst(class_index, analysis, inputs, None if is_recognized else burst, class_count)

    def start_encoding(self, batch: Sequence[PreparedBurst]) -> Callable[[], dict[int, EncodedBatch]]:
        """Start each signal class's encoder. The function returned waits for each class's bursts, by its index."""
        runners = self._runners or self.to(*self._device_options)._runners or []
        pending = {}
        for class_index in {burst.class_index for burst in batch} - {NO_CLASS_INDEX}:
            bursts = [burst for burst in batch if burst.class_index == class_index]
            pending[class_index] = self.signal_classes[class_index].start_encoding(bursts, runners[class_index])
        return lambda: {class_index: wait_for_batch() for class_index, wait_for_batch in pending.items()}

    def enroll(
        self,
        name: str,
        bursts: Iterable[Any],
        sample_rate: float | None = None,
        center_frequency: float | None = None,
        force: bool = False,
    ) -> int:
        """Add an emitter, or more bursts of one. Return how many were enrolled, which excludes interference.

        Bursts that the model gives another emitter's name are refused, unless `force` is true.
        """
        name = validate_new_name(name)
        batch = list(self.prepare_stream(convert_to_bursts(bursts, sample_rate, center_frequency)))
        return enroll_bursts(self, name, batch, force)

    def add_bursts(self, analyzer: BurstAnalyzer, gallery: Gallery) -> None:
        """Enroll bursts that `analyzer` has measured, in its signal class. That is added if the model lacks it."""
        signal_classes = list(self.signal_classes)
        index = self.find_signal_class(analyzer)
        if index is None:
            backend = fit_backend(gallery, analyzer.create_priors())
            signal_classes.append(SignalClass(analyzer, DetectorConfig(), None, gallery, backend))
        else:
            gallery = signal_classes[index].gallery.concatenate(gallery).drop_old_refreshes()
            signal_classes[index] = signal_classes[index].replace_gallery(gallery)
        self.set_signal_classes(signal_classes)
        self.has_later_enrollments = True

    def forget(self, name: str) -> None:
        name = self._require_emitter(name)
        if len(self.emitters) == 1:
            raise FseiError(f"{name!r} is the model's only emitter; enroll another first")
        signal_classes = []
        for signal_class in self.signal_classes:
            gallery = signal_class.gallery
            if name not in gallery.emitter_ids:
                signal_classes.append(signal_class)
            elif len(gallery.emitter_ids) > 1:
                is_kept = gallery.emitter_indices != gallery.emitter_ids.index(name)
                signal_classes.append(signal_class.replace_gallery(gallery.select_rows(is_kept)))
        self.set_signal_classes(signal_classes)
        self.id_records = tuple(record for record in self.id_records if record.emitter_id != name)

    def rename(self, old_name: str, new_name: str, merge: bool = False) -> None:
        """Rename an emitter, or enroll a stored cluster as `new_name`.

        That may be an enrolled emitter for a cluster, or with `merge`.
        """
        new_name = validate_new_name(new_name)
        if is_cluster_id(old_name) and old_name not in self.emitters:
            self._enroll_cluster(old_name, new_name)
            return
        old_name = self._require_emitter(old_name)
        if new_name in self.emitters and (not merge or new_name == old_name):
            raise FseiError(f"{new_name!r} is enrolled already; choose another name, or join the two with --merge")
        if new_name in self.emitters:
            self.id_records = merge_ids(self.id_records, old_name, new_name)
        self.set_signal_classes(
            [signal_class.rename_emitter(old_name, new_name) for signal_class in self.signal_classes]
        )
        self.id_records = tuple(
            replace(record, emitter_id=new_name) if record.emitter_id == old_name else record
            for record in self.id_records
        )
        self.has_later_enrollments = True

    def set_signal_classes(self, signal_classes: Sequence[SignalClass]) -> None:
        """Replace the signal classes, and recompute the summary."""
        _validate_sizes(signal_classes)
        emitters = _list_emitters(signal_classes)
        ambiguous_emitters = [name for name in self.summary.get("ambiguous_emitters", ()) if name in emitters]
        self.summary = summarize_model(signal_classes, self.summary.get("strays", 0), ambiguous_emitters)
        if len(signal_classes) != len(self.signal_classes):
            self._runners = None
        self.signal_classes = tuple(signal_classes)

    def _enroll_cluster(self, cluster_id: str, name: str) -> None:
        stored = next((stored for stored in self.clusters if cluster_id in stored.gallery.emitter_ids), None)
        if stored is None:
            raise FseiError(
                f"the model has no cluster {cluster_id}, only {', '.join(self.cluster_ids) or 'none':.200}; "
                "`fsei watch` stores a cluster at its third burst, and `fsei identify` stores none"
            )
        gallery, others = stored.split_off_cluster(cluster_id)
        self.add_bursts(stored.analyzer, gallery.rename_emitter(cluster_id, name))
        self.clusters = tuple(filter(None, (others if item is stored else item for item in self.clusters)))

    def _require_emitter(self, name: str) -> str:
        name = validate_emitter_name(name)
        if name not in self.emitters:
            if owner := next((record.emitter_id for record in self.id_records if record.current_id == name), None):
                raise FseiError(f"{name!r} is an ID, not a name; its emitter is {owner!r}")
            raise FseiError(f"{name!r} is not enrolled; the emitters are {', '.join(self.emitters) or 'none':.200}")
        return name

    def _make_class_test(self, class_index: int) -> Callable[[Burst], bool]:
        def is_of_class(burst: Burst) -> bool:
            best_index, analysis = self.analyze_burst(burst)
            return best_index == class_index and analysis.fits_signal_class

        return is_of_class


def _list_emitters(signal_classes: Sequence[SignalClass]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for signal_class in signal_classes for name in signal_class.gallery.emitter_ids))


def _validate_sizes(signal_classes: Sequence[SignalClass]) -> None:
    if len(signal_classes) > MAX_SIGNAL_CLASSES:
        raise FseiError(f"a model can have at most {MAX_SIGNAL_CLASSES} signal classes, not {len(signal_classes):,}")
    if (emitter_count := len(_list_emitters(signal_classes))) > MAX_EMITTERS:
        raise FseiError(f"a model can have at most {MAX_EMITTERS:,} emitters, not {emitter_count:,}")
