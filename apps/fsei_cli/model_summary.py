"""Prints a model's parameters and its training summary."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .console import print_table

if TYPE_CHECKING:
    from fsei_core.detection.config import DetectorConfig
    from fsei_core.encoders.checkpoint import EncoderCheckpoint
    from fsei_core.model.model import Model
    from fsei_core.model.signal_class import SignalClass

_MAX_LISTED_FEATURE_COUNT = 5


def print_training_summary(summary: dict[str, Any]) -> None:
    """Print the burst count, held-out accuracy, confusion pairs, best features and warnings of `Model.summary`."""
    for signal_class in summary.get("signal_classes", ()):  # Format 1 has no such key, nor the rates below.
        encoder_text = f", with a {signal_class['encoder']} encoder" if signal_class["encoder"] else ""
        print(
            f"Signal class {signal_class['name']}: {len(signal_class['emitters'])} emitters at "
            f"{signal_class['sample_rate']:,.0f} S/s{encoder_text}."
        )
    outlier_text = f"; {summary['strays']} more were set aside as interference" if summary["strays"] else ""
    print(f"Trained on {summary['bursts']} bursts{outlier_text}.")
    if summary["held_out"]:
        print(
            f"Held-out accuracy: {summary['accuracy']:.0%} of {summary['held_out']} bursts "
            f"(carrier offset alone: {summary['carrier_accuracy']:.0%})."
        )
    if summary.get("named_correctly") is not None:
        stranger_rate = summary["strangers_named"]
        stranger_text = (
            "" if stranger_rate is None else f" Strangers named, with each emitter left out: {stranger_rate:.0%}."
        )
        print(
            f"Named correctly: {summary['named_correctly']:.0%}; "
            f"wrongly: {summary['named_wrongly']:.0%}.{stranger_text}"
        )
    for first_emitter, second_emitter, confusion_count in summary["confused"]:
        print(f"Confused: {first_emitter} with {second_emitter}, {confusion_count} times.")
    if summary["cues"]:
        best_features = summary["cues"][:_MAX_LISTED_FEATURE_COUNT]
        feature_list = ", ".join(f"{name.replace('_', ' ')} {ratio:g}×" for name, ratio in best_features)
        print(f"Features, by the spread between emitters over that of one: {feature_list}.")
    for warning in summary["cautions"]:
        print(f"Caution: {warning}")


def print_model(model: "Model") -> None:
    """Print the table of the model's parameters, followed by its training summary."""
    print_table([("method", model.method)])
    for signal_class in model.signal_classes:
        print()
        print_table(_format_signal_class_rows(signal_class))
    if model.id_records:
        print()
        id_rows = [(record.emitter_id, ", ".join(record.claimed_ids)) for record in model.id_records]
        print_table([("emitter", "IDs, the latest last"), *id_rows])
    if model.clusters:
        print()
        print_table([("cluster", "signal class", "carrier, Hz"), *_format_cluster_rows(model)])
    print()
    if model.emitters:
        print_training_summary(model.summary)
    else:
        print("No emitter is enrolled yet.")


def describe_model(model: "Model") -> dict[str, Any]:
    """Return the object that `fsei inspect MODEL --json` prints."""
    return {
        "method": model.method,
        "emitters": model.emitters,
        "ids": {record.emitter_id: record.claimed_ids for record in model.id_records},
        "clusters": model.cluster_ids,
        "summary": model.summary,
    }


def _format_cluster_rows(model: "Model") -> Iterator[tuple[str, str, str]]:
    for stored in model.clusters:
        analyzer = stored.analyzer
        offsets = stored.centroids.values[:, analyzer.create_priors().carrier_index]
        for cluster_id, offset in zip(stored.gallery.emitter_ids, offsets, strict=True):
            yield cluster_id, analyzer.extractor.name, f"{(analyzer.front_end.center_frequency or 0) + offset:,.0f}"


def _format_signal_class_rows(signal_class: "SignalClass") -> list[tuple[str, str]]:
    front_end = signal_class.analyzer.front_end
    rows = [
        ("signal class", signal_class.name),
        ("emitters", ", ".join(signal_class.gallery.emitter_ids)),
        ("sample rate", f"{front_end.sample_rate:,.0f} S/s"),
        ("center frequency", f"{front_end.center_frequency:,.0f} Hz" if front_end.center_frequency else "not known"),
        ("band", "{:,.0f} to {:,.0f} Hz from the center".format(*front_end.band) if front_end.band else "all"),
        ("span", "{:g} to {:g} s".format(*front_end.span) if front_end.span else "the whole burst"),
        ("carrier offset", "ignored" if front_end.ignore_carrier else "used"),
        ("bursts", _format_detector_config(signal_class.detector)),
    ]
    if any(signal_class.gallery.receivers):
        rows.append(("receivers", ", ".join(name or "(unnamed)" for name in signal_class.gallery.receivers)))
    return rows + (_format_encoder_rows(signal_class.encoder) if signal_class.encoder else [])


def _format_detector_config(config: "DetectorConfig") -> str:
    return (
        f"{config.threshold_db:g} dB over the noise, on for {config.min_duration:.3g} s or more, "
        f"gaps up to {config.max_gap:.3g} s, cut at {config.max_duration:.3g} s"
    )


def _format_encoder_rows(encoder: "EncoderCheckpoint") -> list[tuple[str, str]]:
    weight_count = sum(weight.size for weight in encoder.weights.values())
    description = f"{encoder.architecture}, {weight_count:,} weights, windows of {encoder.window_length} samples"
    rows = [("network", description)]
    if encoder.icvmd:
        rounded_alpha = tuple(map(round, encoder.icvmd.alpha))
        rows.append(("ICVMD", f"modes {encoder.icvmd.n_modes}, alpha {rounded_alpha}"))
    return rows
