"""What can be said of a model's accuracy from its own gallery. docs/formats.md lists the keys."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import bdtrc

from ..features.base import CARRIER_OFFSET
from ..scoring.backend import DEFAULT_FALSE_REJECT_RATE
from ..scoring.conditions import MIN_CLIPPED_FRACTION, Conditions
from ..scoring.decision import DEFAULT_MIN_CONFIDENCE
from ..scoring.feature_batch import compute_finite_median
from ..scoring.validation import score_held_out_bursts
from .signal_class import SignalClass

_MIN_FISHER_RATIO = 1.5
_MAX_COMPARED_TEMPLATES = 100
_MAX_CONFUSION_PAIRS = 5
_MIN_TESTED_BURST_COUNT = 10
# Accuracy counts as near chance below this fraction of the way from chance to 1.
_NEAR_CHANCE_FRACTION = 0.35
_MAX_P_VALUE = 0.01


class _Outcome(NamedTuple):
    """A held-out burst. `is_named_as_stranger` is with its own emitter left out, and None if that leaves none."""

    emitter_id: str
    recording_index: int
    best_match: str
    carrier_match: str
    is_named: bool
    is_named_as_stranger: bool | None


# An enrollment changes one signal class, and the others' outcomes still hold.
_outcomes_by_class: WeakKeyDictionary[SignalClass, list[_Outcome]] = WeakKeyDictionary()


def summarize_model(
    signal_classes: Sequence[SignalClass], outlier_count: int, ambiguous_emitters: Sequence[str]
) -> dict[str, Any]:
    """`outlier_count` and `ambiguous_emitters` describe the interference that training excluded."""
    outcomes = [outcome for signal_class in signal_classes for outcome in _get_outcomes(signal_class)]
    errors = [outcome for outcome in outcomes if outcome.best_match != outcome.emitter_id]
    confusion_counts = Counter(tuple(sorted((error.emitter_id, error.best_match))) for error in errors)
    conditions = np.concatenate([signal_class.gallery.conditions for signal_class in signal_classes])
    fisher_ratios: dict[str, float] = {}
    for signal_class in signal_classes:
        for name, ratio in _compute_fisher_ratios(signal_class):
            fisher_ratios[name] = max(ratio, fisher_ratios.get(name, 0))
    summary: dict[str, Any] = {
        "signal_classes": [_describe_class(signal_class) for signal_class in signal_classes],
        "bursts": len(conditions),
        "strays": outlier_count,
        "ambiguous_emitters": list(ambiguous_emitters),
        "clipped": int(np.sum(conditions[:, Conditions._fields.index("clipped_fraction")] > MIN_CLIPPED_FRACTION)),
        "held_out": len(outcomes),
        "accuracy": _compute_rate([o.best_match == o.emitter_id for o in outcomes]),
        "carrier_accuracy": _compute_rate([o.carrier_match == o.emitter_id for o in outcomes]),
        "named_correctly": _compute_rate([o.is_named and o.best_match == o.emitter_id for o in outcomes]),
        "named_wrongly": _compute_rate([o.is_named and o.best_match != o.emitter_id for o in outcomes]),
        "strangers_named": _compute_rate([o.is_named_as_stranger for o in outcomes]),
        "confused": [(*pair, count) for pair, count in confusion_counts.most_common(_MAX_CONFUSION_PAIRS)],
        "cues": sorted(fisher_ratios.items(), key=lambda item: -item[1]),
    }
    return summary | {
        "cautions": [*_warn_of_accuracy(signal_classes, outcomes), *_warn_of_data(signal_classes, summary)]
    }


def _get_outcomes(signal_class: SignalClass) -> list[_Outcome]:
    if signal_class not in _outcomes_by_class:
        _outcomes_by_class[signal_class] = _validate_class(signal_class)
    return _outcomes_by_class[signal_class]


def _validate_class(signal_class: SignalClass) -> list[_Outcome]:
    backend = signal_class.backend
    gallery = signal_class.gallery
    threshold = backend.get_threshold(DEFAULT_FALSE_REJECT_RATE)
    outcomes = []
    for burst in score_held_out_bursts(gallery, backend):
        posteriors = burst.compute_posteriors(backend)
        is_named = [
            bool(p.max() >= DEFAULT_MIN_CONFIDENCE and burst.get_outlier_score(int(p.argmax())) <= threshold)
            for p in posteriors
        ]
        outcomes.append(
            _Outcome(
                gallery.emitter_ids[burst.emitter_index],
                int(gallery.recording_indices[burst.row]),
                gallery.emitter_ids[posteriors[0].argmax()],
                gallery.emitter_ids[burst.nearest_carrier_index],
                is_named[0],
                is_named[1] if len(gallery.emitter_ids) > 1 else None,
            )
        )
    return outcomes


def _compute_rate(flags: Sequence[bool | None]) -> float | None:
    known_flags = [flag for flag in flags if flag is not None]
    return float(np.mean(known_flags)) if known_flags else None


def _describe_class(signal_class: SignalClass) -> dict[str, Any]:
    front_end = signal_class.analyzer.front_end
    return {
        "name": signal_class.name,
        "emitters": list(signal_class.gallery.emitter_ids),
        "sample_rate": front_end.sample_rate,
        "center_frequency": front_end.center_frequency,
        "encoder": signal_class.encoder and signal_class.encoder.architecture,
    }


def _compute_fisher_ratios(signal_class: SignalClass) -> Iterator[tuple[str, float]]:
    """Yield the features whose differences between emitters exceed one burst's variation, with that ratio."""
    backend = signal_class.backend
    values = backend.templates.features.values[:: 1 + len(backend.templates.weights) // _MAX_COMPARED_TEMPLATES]
    first, second = np.triu_indices(len(values), 1)
    if not len(first):
        return
    # The median pair, so that one unusual emitter does not make a feature look useful for all.
    between_variances = np.nan_to_num(compute_finite_median((values[first] - values[second]) ** 2))
    within_variances = backend.within_stds**2 + np.median(signal_class.gallery.features.standard_errors**2, 0)
    ratios = np.sqrt(between_variances / within_variances)
    for index in np.flatnonzero(backend.priors.is_scored & (ratios > _MIN_FISHER_RATIO)):
        yield backend.priors.feature_names[index], round(float(ratios[index]), 1)


def _warn_of_accuracy(signal_classes: Sequence[SignalClass], outcomes: list[_Outcome]) -> Iterator[str]:
    emitter_ids = dict.fromkeys(name for signal_class in signal_classes for name in signal_class.gallery.emitter_ids)
    chance = 1 / len(emitter_ids)
    accuracy = _compute_rate([outcome.best_match == outcome.emitter_id for outcome in outcomes]) or 0
    # The bursts of one recording tend to be right or wrong together, so recordings are what is counted.
    recording_count = len({(outcome.emitter_id, outcome.recording_index) for outcome in outcomes})
    p_value = bdtrc(round(accuracy * recording_count) - 1, recording_count, chance) if outcomes else 1
    tested_ids = {outcome.emitter_id for outcome in outcomes}
    burst_counts: Counter[str] = Counter()
    for gallery in (signal_class.gallery for signal_class in signal_classes):
        burst_counts.update(gallery.emitter_ids[index] for index in gallery.emitter_indices)
    untested_ids = [name for name in emitter_ids if name not in tested_ids and burst_counts[name] == 1]
    if len(emitter_ids) == 1:
        yield "With one emitter the model can only say whether a burst fits it, and nothing tested that on others."
    elif len(outcomes) >= _MIN_TESTED_BURST_COUNT and accuracy < chance + _NEAR_CHANCE_FRACTION * (1 - chance):
        yield "These emitters cannot be told apart: on held-out recordings the model does little better than chance."
    elif p_value > _MAX_P_VALUE:
        yield "There is too little data to know how well this model works. Record each emitter on more occasions."
    elif untested_ids:
        yield f"There is too little data to know how well {', '.join(untested_ids):.200} will be recognized."


def _warn_of_data(signal_classes: Sequence[SignalClass], summary: dict[str, Any]) -> Iterator[str]:
    if summary["ambiguous_emitters"]:
        yield (
            f"The recordings of {', '.join(summary['ambiguous_emitters']):.200} hold two kinds of signal, and the one "
            "that is on for longer was enrolled. If that is a neighbor, exclude it with --band."
        )
    if any(signal_class.gallery.get_validation_groups()[1] for signal_class in signal_classes):
        yield (
            "Some emitters have one recording only, so they were checked on other segments of it. "
            "That is optimistic: channel and drift did not change."
        )
    if [name for name, _ in summary["cues"]] == [CARRIER_OFFSET]:
        yield "Of the features, only the carrier offset differs. It drifts, and a software radio can copy it."
    if summary["clipped"]:
        yield (
            f"{summary['clipped']} of {summary['bursts']} bursts clip, which hides fingerprints. "
            "Lower the receiver's gain."
        )
