"""Enrollment with the analyzer, encoder and population statistics of a model of other emitters."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import shorten

import numpy as np

from fsei_core.errors import FseiError
from fsei_core.model.analyzer import AnalyzedBurst
from fsei_core.model.file import StrPath, read_model
from fsei_core.model.signal_class import SignalClass

from .data.dataset import Dataset
from .embedding_calibration import attach_encoder, compute_held_out_distances
from .methods import METHODS
from .recipe import Recipe
from .signal_classes import UNASSIGNED, assign_to_analyzers

log = logging.getLogger(__name__)

_MAX_EMITTER_LIST_LENGTH = 200  # Characters.


def require_unseen_emitters(pretrained: StrPath, test_emitter_ids: Iterable[str]) -> None:
    """Raise FseiError if the model at `pretrained` contains any of `test_emitter_ids`, which would inflate a score."""
    shared_ids = sorted(set(read_model(pretrained).emitters).intersection(test_emitter_ids))
    if shared_ids:
        raise FseiError(
            f"the pretrained model {pretrained} contains {len(shared_ids)} of the test emitters "
            f"({_format_names(shared_ids)}); pretrain on other emitters, "
            "or rename these if they are different transmitters"
        )


def match_pretrained_classes(dataset: Dataset, recipe: Recipe) -> tuple[list[tuple[Dataset, SignalClass]], Dataset]:
    """Return the examples of each signal class of `recipe.pretrained` that has any, and those of none.

    A class without the encoder that the method needs matches nothing. Raise FseiError if no example matches, or if
    an option contradicts a matched class.
    """
    assert recipe.pretrained
    base_classes = [base for base in read_model(recipe.pretrained).signal_classes if _can_serve_method(base, recipe)]
    if not base_classes:
        raise FseiError(
            f"{recipe.pretrained} has no encoder for method {recipe.method}, or no emitters; pretrain with that method"
        )
    assignments = assign_to_analyzers(dataset, [base.analyzer for base in base_classes], recipe)
    matches = []
    for index, base in enumerate(base_classes):
        if index in assignments:
            _check_options(base, recipe)
            matches.append((dataset.select_examples(np.flatnonzero(assignments == index)), base))
    remainder = dataset.select_examples(np.flatnonzero(assignments == UNASSIGNED))
    if remainder.examples:
        message = (
            f"the bursts of {_format_names(remainder.emitter_ids)} differ in waveform or tuning from the signal "
            f"classes of {recipe.pretrained} ({'; '.join(map(_describe_class, base_classes))})"
        )
        if not matches:
            raise FseiError(f"{message}; train without pretrained")
        log.warning("%s, so they are trained without it", message)
    return matches, remainder


def transfer_encoder(
    signal_class: SignalClass, base: SignalClass, bursts: Sequence[AnalyzedBurst], recipe: Recipe
) -> SignalClass:
    """Return `signal_class`, whose gallery holds `bursts`, with the encoder of `base` if the method uses one."""
    method = METHODS[recipe.method]
    if base.encoder is None or not method.trainer_module:
        return signal_class
    from .encoders.inference import compute_embeddings

    encoder = replace(base.encoder, class_labels=())
    inputs = (base.make_encoder_inputs(burst, None) for burst in bursts)
    embeddings = compute_embeddings(encoder, (windows for windows in inputs if windows is not None), recipe.device)
    gallery = signal_class.gallery
    distances = compute_held_out_distances(embeddings, gallery.emitter_indices, gallery.get_validation_groups()[0])
    # A model of few emitters could hold out none. The new emitters, which its encoder never saw, then calibrate it.
    priors = None
    if transfer := base.transfer_priors:
        priors = transfer.with_features if method.uses_features else transfer.without_features
    signal_class = replace(signal_class, transfer_priors=transfer)
    return attach_encoder(signal_class, encoder, embeddings, distances, method, priors)


def _check_options(base: SignalClass, recipe: Recipe) -> None:
    front_end = base.analyzer.front_end
    for option in ("band", "span", "ignore_carrier"):
        value = getattr(recipe, option)
        if value and not np.array_equal(value, getattr(front_end, option)):
            raise FseiError(
                f"{option} is {value}, but {recipe.pretrained} was trained with {getattr(front_end, option)}; "
                "omit the option, or pretrain with it"
            )


def _can_serve_method(base: SignalClass, recipe: Recipe) -> bool:
    method = METHODS[recipe.method]
    if method.uses_features:
        return True
    return base.encoder is not None and base.encoder.encoder.uses_icvmd == (method.trainer_module == "icvmd_sat")


def _describe_class(signal_class: SignalClass) -> str:
    front_end = signal_class.analyzer.front_end
    center_text = f" around {front_end.center_frequency:,.0f} Hz" if front_end.center_frequency else ""
    return f"{signal_class.name} at {front_end.sample_rate:,.0f} S/s{center_text}"


def _format_names(names: Sequence[str]) -> str:
    return shorten(", ".join(names), _MAX_EMITTER_LIST_LENGTH)
