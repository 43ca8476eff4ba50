"""Reading the model formats of earlier releases."""

from dataclasses import replace

import numpy as np

from ..detection.config import DetectorConfig
from ..encoders.checkpoint import EncoderCheckpoint
from ..features.base import MODULATION_QUALITY
from ..scoring.calibration import fit_backend
from ..scoring.conditions import Conditions
from ..scoring.feature_batch import FeatureBatch
from ..scoring.gallery import UNNAMED_RECEIVER, Gallery
from ..scoring.priors import EmbeddingPriors, ScoringPriors
from .analyzer import BurstAnalyzer
from .model import Model
from .schema import State, build_component
from .signal_class import SignalClass

_FRONT_END_KEYS = {"occupied": "occupied_band"}
_DETECTOR_KEYS = {"smoothing": "cell_length"}
_ENCODER_KEYS = {
    "shape": "hyperparameters",
    "window": "window_length",
    "from_start": "use_leading_samples",
    "head_names": "class_labels",
    "centre": "embedding_mean",
    "projection": "whitening_matrix",
}
# Format 1 has no neutral distance. It is taken to be this many log-spreads beyond the genuine distance.
_NEUTRAL_Z_SCORE = 2


def migrate_format_1(state: State) -> Model:
    """Format 1 has one signal class, and templates in the place of bursts. Each becomes one row of the gallery."""
    analyzer = _migrate_analyzer(state["observer"])
    network = state["network"]
    encoder = None if network is None else build_component(EncoderCheckpoint, _rename_keys(network, _ENCODER_KEYS))
    keying_name = MODULATION_QUALITY if state["observer"]["waveform"]["psk_order"] else "tone_separation"
    stored_names = [keying_name if name == "keying" else name for name in state["gallery"]["calibration"]["cues"]]
    priors = _migrate_priors(state["gallery"]["calibration"], stored_names, analyzer)
    gallery = _migrate_gallery(state["gallery"], stored_names, priors, is_clipped=bool(state["summary"]["clipped"]))
    detector_state = _rename_keys(state["detector"], _DETECTOR_KEYS)
    detector = build_component(DetectorConfig, {**detector_state, "is_continuous": False})
    signal_class = SignalClass(analyzer, detector, encoder, gallery, fit_backend(gallery, priors))
    # Format 1 does not record whether emitters were enrolled after training.
    return Model(state["method"], (signal_class,), dict(state["summary"]), has_later_enrollments=True)


def _rename_keys(state: State, new_keys: dict[str, str]) -> State:
    return {new_keys.get(key, key): value for key, value in state.items()}


def _migrate_analyzer(state: State) -> BurstAnalyzer:
    waveform = state["waveform"]
    sample_rate = state["front_end"]["sample_rate"]
    if waveform["psk_order"]:
        psk_state = {"order": waveform["psk_order"], "symbol_rate": waveform["symbol_rate"] * sample_rate}
        extractor = {"name": "psk", "state": psk_state}
    else:
        extractor = {"name": "generic", "state": {"edge_rate": waveform["edge_rate"] * sample_rate}}
    front_end = _rename_keys(state["front_end"], _FRONT_END_KEYS)
    return build_component(BurstAnalyzer, state | {"front_end": front_end, "extractor": extractor})


def _migrate_priors(calibration: State, stored_names: list[str], analyzer: BurstAnalyzer) -> ScoringPriors:
    """The spreads that format 1 fitted to the enrolled bursts become the within-emitter priors."""
    specs = analyzer.get_feature_specs()
    for name, spread in zip(stored_names, calibration["spread"].tolist(), strict=True):
        if name in specs:
            specs[name] = specs[name]._replace(within_std=spread)
    embedding = EmbeddingPriors(
        calibration["embedding_weight"],
        calibration["own_distance"],
        calibration["distance_spread"],
        calibration["own_distance"] * float(np.exp(min(_NEUTRAL_Z_SCORE * calibration["distance_spread"], 10))),
    )
    return replace(ScoringPriors.from_specs(specs, stored_names, analyzer.carrier_frequency), embedding=embedding)


def _migrate_gallery(state: State, stored_names: list[str], priors: ScoringPriors, is_clipped: bool) -> Gallery:
    templates = state["templates"]
    counts = state["counts"]
    # A template's stored error is that of its median; a row's is that of one recording.
    standard_errors = templates["errors"] * np.sqrt(counts)[:, None]
    estimates = [
        dict(zip(stored_names, zip(values, errors, strict=True), strict=True))
        for values, errors in zip(templates["values"], standard_errors, strict=True)
    ]
    conditions = Conditions(snr_db=np.nan, clipped_fraction=float(is_clipped), level_step_db=np.nan)
    return Gallery(
        state["names"],
        (UNNAMED_RECEIVER,),
        FeatureBatch.from_estimates(estimates, priors.feature_names, templates["embeddings"]),
        emitter_indices=state["owners"],
        receiver_indices=np.zeros(len(counts), int),
        recording_indices=np.arange(len(counts)),
        recording_counts=counts,
        times=np.full(len(counts), np.nan),
        conditions=np.tile(conditions, (len(counts), 1)),
        validation_distances=np.zeros((len(counts), 0), np.float32),
        is_refresh=np.zeros(len(counts), bool),
    )
