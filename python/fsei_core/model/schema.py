"""The stored keys of a model. They are listed here, so that renaming an attribute cannot change the file."""

from typing import Any, NamedTuple

from ..decomposition.config import IcvmdConfig
from ..detection.config import DetectorConfig
from ..dsp.front_end import FrontEnd
from ..encoders.checkpoint import EncoderCheckpoint
from ..features.base import FeatureExtractor
from ..features.registry import load_extractor_type
from ..scoring.backend import ScoringBackend, Templates
from ..scoring.feature_batch import FeatureBatch
from ..scoring.gallery import Gallery
from ..scoring.priors import EmbeddingPriors, ScoringPriors, TransferPriors
from .analyzer import BurstAnalyzer
from .cluster_gallery import ClusterGallery
from .id_record import IdRecord
from .model import Model
from .signal_class import SignalClass

State = dict[str, Any]


class Field(NamedTuple):
    """A key in the file. `attribute` is given where it differs, and `component` where the value is a stored class."""

    key: str
    component: type | None = None
    attribute: str | None = None
    is_optional: bool = False
    is_repeated: bool = False


def _list_fields(keys: str) -> tuple[Field, ...]:
    return tuple(map(Field, keys.split()))


# No other class is ever built from a file, except the extractors in their registry.
SCHEMA: dict[type, tuple[Field, ...]] = {
    Model: (
        Field("signal_classes", SignalClass, is_repeated=True),
        Field("id_records", IdRecord, is_repeated=True),
        Field("clusters", ClusterGallery, is_repeated=True),
        *_list_fields("method summary has_later_enrollments last_cluster_number"),
    ),
    IdRecord: _list_fields("emitter_id claimed_ids report_interval"),
    ClusterGallery: (Field("analyzer", BurstAnalyzer), Field("gallery", Gallery), Field("centroids", FeatureBatch)),
    SignalClass: (
        Field("analyzer", BurstAnalyzer),
        Field("detector", DetectorConfig),
        Field("encoder", EncoderCheckpoint, is_optional=True),
        Field("gallery", Gallery),
        Field("scoring", ScoringBackend, "backend"),
        Field("transfer_priors", TransferPriors, is_optional=True),
    ),
    BurstAnalyzer: (Field("front_end", FrontEnd), Field("extractor", FeatureExtractor), Field("rejects_noise")),
    FrontEnd: _list_fields("sample_rate center_frequency occupied_band band span ignore_carrier keep_gain"),
    DetectorConfig: _list_fields("threshold_db max_gap min_duration max_duration cell_length band is_continuous"),
    EncoderCheckpoint: (
        Field("icvmd", IcvmdConfig, is_optional=True),
        *_list_fields("architecture hyperparameters window_length use_leading_samples class_labels"),
        *_list_fields("weights embedding_mean whitening_matrix"),
    ),
    IcvmdConfig: _list_fields("n_modes alpha tau tol max_iter screen_db special_bands plain"),
    FeatureBatch: _list_fields("values standard_errors embeddings"),
    Gallery: (
        Field("features", FeatureBatch),
        *_list_fields("emitter_ids receivers emitter_indices receiver_indices recording_indices recording_counts"),
        *_list_fields("times conditions validation_distances is_refresh"),
    ),
    ScoringBackend: (
        Field("priors", ScoringPriors),
        Field("templates", Templates),
        *_list_fields(
            "within_stds between_stds receiver_offsets false_reject_rates outlier_score_quantiles is_crowded"
        ),
    ),
    Templates: (Field("features", FeatureBatch), *_list_fields("emitter_indices weights")),
    ScoringPriors: (
        Field("embedding", EmbeddingPriors),
        *_list_fields("feature_names units within_stds between_stds receiver_stds feature_weights carrier_frequency"),
        *_list_fields("degrees_of_freedom unenrolled_probability crowded_unenrolled_probability"),
        *_list_fields("missing_log_likelihood missing_z_score same_receiver_offsets other_receiver_offsets"),
    ),
    TransferPriors: (Field("with_features", EmbeddingPriors), Field("without_features", EmbeddingPriors)),
    EmbeddingPriors: _list_fields("weight genuine_distance log_distance_std neutral_distance"),
}


def convert_to_state(component: Any) -> State:
    if isinstance(component, FeatureExtractor):
        return {"name": component.name, "state": component.to_state()}
    state = {}
    for field in SCHEMA[type(component)]:
        value = getattr(component, field.attribute or field.key)
        if field.is_repeated:
            value = [convert_to_state(item) for item in value]
        elif field.component and value is not None:
            value = convert_to_state(value)
        state[field.key] = value
    return state


def build_component(component_type: type, state: State) -> Any:
    if component_type is FeatureExtractor:
        return load_extractor_type(state["name"]).from_state(state["state"])
    arguments = {}
    for field in SCHEMA[component_type]:
        value: Any = state.get(field.key) if field.is_optional else state[field.key]
        if field.component and field.is_repeated:
            value = tuple(build_component(field.component, item) for item in value)
        elif field.component and not (field.is_optional and value is None):
            value = build_component(field.component, value)
        arguments[field.attribute or field.key] = value
    return component_type(**arguments)
