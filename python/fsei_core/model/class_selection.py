"""Finding the signal class of each burst."""

from collections.abc import Sequence

from ..burst import Burst, group_by_tuning
from ..errors import FseiError
from .analyzer import AnalyzedBurst, BurstAnalyzer, create_generic_analyzer
from .signal_class import NO_CLASS_INDEX, SignalClass


def find_usable_classes(
    signal_classes: Sequence[SignalClass], sample_rate: float | None, center_frequency: float | None
) -> list[int]:
    """Return the indices of the signal classes that an input can hold. Raise FseiError if each rejects it."""
    errors = [
        front_end.find_tuning_error(sample_rate or front_end.sample_rate, center_frequency)
        for front_end in (signal_class.analyzer.front_end for signal_class in signal_classes)
    ]
    if errors and all(errors):
        raise FseiError(errors[0])
    return [index for index, error in enumerate(errors) if not error]


def select_classes(
    signal_classes: Sequence[SignalClass], bursts: Sequence[Burst], ppm: float
) -> list[tuple[int, AnalyzedBurst]]:
    """Return for each burst the index of the signal class that it fits best, and its analysis by that class."""
    results: dict[int, tuple[int, AnalyzedBurst]] = {}
    for indices in group_by_tuning(bursts):
        group = [bursts[index] for index in indices]
        analyzers = _find_candidates(signal_classes, group[0])
        all_analyses = [analyzer.analyze_batch(group, ppm) for analyzer in analyzers.values()]
        for index, analyses in zip(indices, zip(*all_analyses, strict=True), strict=True):
            results[index] = _choose_analysis(signal_classes, dict(zip(analyzers, analyses, strict=True)))
    return [results[index] for index in range(len(bursts))]


def _find_candidates(signal_classes: Sequence[SignalClass], burst: Burst) -> dict[int, BurstAnalyzer]:
    """Return the analyzers of the classes that `burst` may belong to. The first rejects a channel outside all."""
    if not signal_classes:
        return {NO_CLASS_INDEX: create_generic_analyzer(burst.stream_sample_rate, burst.stream_center_frequency)}
    analyzers = [signal_class.analyzer for signal_class in signal_classes]
    if burst.is_channel:
        indices = [index for index, analyzer in enumerate(analyzers) if analyzer.front_end.contains_channel(burst)]
    else:
        indices = find_usable_classes(signal_classes, burst.sample_rate, burst.center_frequency)
    return {index: analyzers[index] for index in indices or [0]}


def _choose_analysis(
    signal_classes: Sequence[SignalClass], analyses: dict[int, AnalyzedBurst]
) -> tuple[int, AnalyzedBurst]:
    """Return the best of one burst's `analyses`, which are by the index of their signal class."""
    if len(analyses) == 1:
        return analyses.popitem()
    fitting = [index for index, analysis in analyses.items() if analysis.fits_signal_class]
    # A fallback extractor accepts almost any signal, so its class gets only what no specific one recognizes.
    specific = [index for index in fitting if not signal_classes[index].analyzer.extractor.is_fallback]
    fitting = specific or fitting
    if len(fitting) > 1:
        best = min(fitting, key=lambda index: signal_classes[index].compute_class_distance(analyses[index]))
    else:
        best = max(fitting or analyses, key=lambda index: analyses[index].modulation_quality)
    return best, analyses[best]
