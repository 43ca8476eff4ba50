"""One kind of waveform in a model, with its own tuning, detector timing, features, encoder and emitters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..burst import Burst
from ..detection.config import DetectorConfig
from ..encoders.checkpoint import EncoderCheckpoint
from ..errors import FseiError
from ..scoring.backend import ScoringBackend
from ..scoring.calibration import fit_backend
from ..scoring.conditions import ConditionLimits, Conditions
from ..scoring.feature_batch import FeatureBatch
from ..scoring.gallery import Gallery
from ..scoring.likelihood import NO_EMITTER
from ..scoring.priors import TransferPriors
from .analyzer import AnalyzedBurst, BurstAnalyzer, compute_components

if TYPE_CHECKING:
    from ..encoders.runner import EncoderRunner

NO_CLASS_INDEX = -1
"""The class index of every burst while a model has no emitters."""


class PreparedBurst(NamedTuple):
    """A burst that is ready for its signal class's encoder.

    unrecognized_burst: the received burst, which is kept only if no specific extractor of the model recognizes it.
    class_count: the number of signal classes that the model had.
    """

    class_index: int
    analyzed_burst: AnalyzedBurst
    inputs: np.ndarray | None
    unrecognized_burst: Burst | None
    class_count: int


class EncodedBatch(NamedTuple):
    """`chosen_indices` holds the emitter that the encoder's head chose if that head decides, or else NO_EMITTER."""

    features: FeatureBatch
    chosen_indices: np.ndarray


@dataclass(frozen=True, eq=False)
class SignalClass:
    analyzer: BurstAnalyzer
    detector: DetectorConfig
    encoder: EncoderCheckpoint | None
    gallery: Gallery
    backend: ScoringBackend
    transfer_priors: TransferPriors | None = None

    def __post_init__(self) -> None:
        features = self.gallery.features
        templates = self.backend.templates
        row_count = len(features)
        emitter_count = len(self.gallery.emitter_ids)
        embedding_size = self.encoder.whitening_matrix.shape[1] if self.encoder else 0
        feature_count = len(self.backend.priors.feature_names)
        shapes = {
            "the gallery's values": (features.values.shape, (row_count, feature_count)),
            "the gallery's standard errors": (features.standard_errors.shape, (row_count, feature_count)),
            "the gallery's embeddings": (features.embeddings.shape, (row_count, embedding_size)),
            "the gallery's conditions": (self.gallery.conditions.shape, (row_count, len(Conditions._fields))),
            "the templates' embeddings": (
                templates.features.embeddings.shape,
                (len(templates.weights), embedding_size),
            ),
            "receiver_offsets": (self.backend.receiver_offsets.shape, (len(self.gallery.receivers),)),
        }
        for name, (actual, expected) in shapes.items():
            if actual != expected:
                raise FseiError(f"{name} have shape {actual}, expected {expected}")
        if not np.array_equal(np.unique(templates.emitter_indices), np.arange(emitter_count)):
            raise FseiError(f"the templates' emitter_indices do not cover 0 to {emitter_count - 1}")
        if self.encoder and self.encoder.class_labels not in ((), self.gallery.emitter_ids):
            raise FseiError("the encoder's class labels differ from the gallery's emitters")

    @property
    def name(self) -> str:
        return self.analyzer.extractor.name

    @cached_property
    def emitter_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.gallery.emitter_ids)}

    @cached_property
    def condition_limits(self) -> ConditionLimits:
        return ConditionLimits.from_enrollment(self.gallery.conditions)

    def get_detector_config(self, sample_rate: float, center_frequency: float | None, ppm: float) -> DetectorConfig:
        """Return the detector's configuration for a stream that may be tuned otherwise than the enrollment."""
        front_end = self.analyzer.front_end
        offset = front_end.get_frequency_offset(center_frequency, ppm)
        if front_end.band is None and sample_rate <= front_end.sample_rate:
            return self.detector
        low, high = front_end.band or (-front_end.sample_rate / 2, front_end.sample_rate / 2)
        return replace(self.detector, band=(low - offset, high - offset))

    def compute_class_distance(self, burst: AnalyzedBurst) -> float:
        """Return the outlier score per feature against the nearest template, which compares across signal classes."""
        priors = self.backend.priors
        features = FeatureBatch.from_estimates([burst.features], priors.feature_names)
        scores = self.backend.compute_outlier_scores(features, self.backend.templates.features)
        feature_count = max(int(np.isfinite(features.values[0, priors.is_scored]).sum()), 1)
        return float(scores.min()) / feature_count

    def make_encoder_inputs(self, burst: AnalyzedBurst, components: np.ndarray | None) -> np.ndarray | None:
        if self.encoder is None:
            return None
        if components is None:
            components = compute_components(burst.iq, self.encoder.icvmd)
        return self.encoder.make_inputs(components, burst.active_intervals)

    def start_encoding(
        self, batch: Sequence[PreparedBurst], runner: "EncoderRunner | None"
    ) -> Callable[[], EncodedBatch]:
        """Start the encoder. The function returned waits for it."""
        estimates = [burst.analyzed_burst.features for burst in batch]
        names = self.backend.priors.feature_names
        encoder = self.encoder
        no_choices = np.full(len(batch), NO_EMITTER)
        if encoder is None or runner is None:
            return lambda: EncodedBatch(FeatureBatch.from_estimates(estimates, names), no_choices)
        wait_for_outputs = runner.start([burst.inputs for burst in batch if burst.inputs is not None])

        def wait_for_features() -> EncodedBatch:
            embeddings, log_probabilities = wait_for_outputs()
            features = FeatureBatch.from_estimates(estimates, names, encoder.whiten_embeddings(embeddings))
            return EncodedBatch(features, log_probabilities.argmax(1) if encoder.class_labels else no_choices)

        return wait_for_features

    def replace_gallery(self, gallery: Gallery) -> "SignalClass":
        """Return this class, calibrated for `gallery`.

        The encoder's head, which cannot follow, no longer decides.
        """
        encoder = self.encoder and replace(self.encoder, class_labels=())
        return replace(self, encoder=encoder, gallery=gallery, backend=fit_backend(gallery, self.backend.priors))

    def rename_emitter(self, old_name: str, new_name: str) -> "SignalClass":
        gallery = self.gallery.rename_emitter(old_name, new_name)
        if len(gallery.emitter_ids) < len(self.gallery.emitter_ids):
            return self.replace_gallery(gallery)
        if self.encoder and self.encoder.class_labels:
            return replace(self, gallery=gallery, encoder=replace(self.encoder, class_labels=gallery.emitter_ids))
        return replace(self, gallery=gallery)
