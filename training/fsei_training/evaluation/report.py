"""The evaluation report: a self-contained HTML page with a table of metrics and plots."""

import base64
import textwrap
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.manifold import TSNE

from ..figures import create_figure, escape_label, render_figure
from .results import format_result_table

_STYLE = """body{font:16px/1.5 system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem}
table{border-collapse:collapse}td,th{padding:.2rem .8rem;text-align:right;border-bottom:1px solid #ccc}
td:first-child,th:first-child{text-align:left}img{max-width:100%}"""
_FIGURE_SIZE_INCHES = (5, 4)
_ACCURACY_LIMITS = (0, 1.03)
_LABEL_LINE_LENGTH = 28
# The confusion matrix grows with the number of emitters and the length of their names.
_CELL_SIZE_INCHES = 0.3
_CHARACTER_WIDTH_INCHES = 0.065
_MAX_TICK_LABEL_COUNT = 30
_MAX_LEGEND_ENTRY_COUNT = 12
_MIN_TSNE_POINT_COUNT = 4
_MAX_TSNE_PERPLEXITY = 30
_COLOR_CYCLE_LENGTH = 10
_MARKERS = "os^"


def render_report(title: str, results: list[dict[str, Any]], trials: list[dict[str, Any]]) -> str:
    """Return the HTML page for `trials` and their pooled `results`."""
    headings, *rows = format_result_table(results)
    html_rows = [_render_table_row("th", headings)] + [_render_table_row("td", row) for row in rows]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
<p>Means over {results[0]["trials"]} trials, tested on recordings that were not used for training. The confidence
interval covers the sampling of shots, not of test data. The method “carrier” is the baseline: it selects the emitter
with the nearest carrier offset. Open-set metrics require unknown emitters: those that a trial excludes from training,
or that occur only in the test data.</p>
<table>{"".join(html_rows)}</table>
{"".join(_render_plots(results, trials))}</html>
"""


def _render_table_row(cell_tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{cell_tag}>{escape(cell)}" for cell in cells)


def _render_plots(results: list[dict[str, Any]], trials: list[dict[str, Any]]) -> Iterator[str]:
    """Yield an <img> element for each plot that has data. All but the first show the largest shot count."""
    max_shots = max(result["shots"] for result in results)
    max_shot_results = [result for result in results if result["shots"] == max_shots]
    yield _render_plot(_plot_accuracy_by_shots, results)
    if max_shot_results[0]["accuracy_by_snr"]:
        yield _render_plot(_plot_accuracy_by_snr, max_shot_results)
    yield _render_plot(_plot_confusion_matrix, max_shot_results[0], _get_matrix_size(max_shot_results[0]["emitters"]))

    trials_with_points = [trial for trial in trials if trial["shots"] == max_shots and "points" in trial]
    if trials_with_points and _can_compute_tsne(np.array(trials_with_points[0]["points"])):
        yield _render_plot(_plot_tsne, trials_with_points[0])

    results_with_roc = [result for result in max_shot_results if "roc" in result]
    if results_with_roc:
        yield _render_plot(_plot_roc_curves, results_with_roc)


def _render_plot(
    plot_data: Callable[[Axes, Any], None], data: Any, size_inches: tuple[float, float] = _FIGURE_SIZE_INCHES
) -> str:
    """Return an <img> element that embeds the plot of `data` as a PNG image."""
    figure = create_figure(*size_inches)
    axes = figure.subplots()
    plot_data(axes, data)
    encoded_image = base64.b64encode(render_figure(figure)).decode()
    return f'<img alt="{escape(axes.get_title())}" src="data:image/png;base64,{encoded_image}">\n'


def _plot_accuracy_by_shots(axes: Axes, results: list[dict[str, Any]]) -> None:
    sorted_results = sorted(results, key=lambda result: result["shots"])
    for method in dict.fromkeys(result["method"] for result in results):
        method_results = [result for result in sorted_results if result["method"] == method]
        shot_counts = [result["shots"] for result in method_results]
        means = [result["accuracy"]["mean"] for result in method_results]
        half_widths = [result["accuracy"]["ci95"] or 0 for result in method_results]
        axes.errorbar(shot_counts, means, half_widths, marker="o", capsize=3, label=method)
    ticks = sorted({result["shots"] for result in results})
    axes.set(title="Accuracy against shots", xlabel="shots", xticks=ticks, ylim=_ACCURACY_LIMITS)
    axes.legend()


def _plot_accuracy_by_snr(axes: Axes, results: list[dict[str, Any]]) -> None:
    for result in results:
        snrs_db, accuracies = np.transpose(result["accuracy_by_snr"])
        axes.plot(snrs_db, accuracies, marker="o", label=result["method"])
    axes.set(title="Accuracy against SNR", xlabel="test burst power over added noise, dB", ylim=_ACCURACY_LIMITS)
    axes.legend()


def _get_matrix_size(emitter_ids: list[str]) -> tuple[float, float]:
    label_width = _CHARACTER_WIDTH_INCHES * min(max(map(len, emitter_ids)), _LABEL_LINE_LENGTH)
    side = _CELL_SIZE_INCHES * min(len(emitter_ids), _MAX_TICK_LABEL_COUNT) + label_width + 1
    return max(side, _FIGURE_SIZE_INCHES[0]), max(side, _FIGURE_SIZE_INCHES[1])


def _plot_confusion_matrix(axes: Axes, result: dict[str, Any]) -> None:
    counts = np.array(result["confusion"])
    row_totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(counts / row_totals, cmap="Blues", vmin=0, vmax=1)
    tick_labels = [_format_emitter_label(emitter_id) for emitter_id in result["emitters"]]
    if len(tick_labels) <= _MAX_TICK_LABEL_COUNT:
        axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=90, fontsize=8)
        axes.set_yticks(range(len(tick_labels)), tick_labels, fontsize=8)
        for row, column in np.argwhere(counts):
            color = "white" if counts[row, column] > row_totals[row, 0] / 2 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color, fontsize=7)
    axes.set(title=f"Confusion matrix: {result['method']}", xlabel="best match", ylabel="true emitter")


def _can_compute_tsne(points: np.ndarray) -> bool:
    return len(points) >= _MIN_TSNE_POINT_COUNT and bool(points.std(axis=0).any())


def _plot_tsne(axes: Axes, trial: dict[str, Any]) -> None:
    points = np.array(trial["points"])
    labels = np.array(trial["point_labels"])
    perplexity = min(_MAX_TSNE_PERPLEXITY, (len(points) - 1) / 3)  # t-SNE uses 3 × perplexity neighbors.
    projected_points = TSNE(perplexity=perplexity, init="random", random_state=0).fit_transform(points)
    for label, emitter_id in enumerate(trial["emitters"]):
        x, y = projected_points[labels == label].T
        marker = _MARKERS[label // _COLOR_CYCLE_LENGTH % len(_MARKERS)]
        axes.scatter(x, y, s=14, marker=marker, label=_format_emitter_label(emitter_id))
    axes.set(title=f"t-SNE of the test bursts: {trial['method']}", xticks=[], yticks=[])
    if len(trial["emitters"]) <= _MAX_LEGEND_ENTRY_COUNT:
        axes.legend(fontsize=7)


def _plot_roc_curves(axes: Axes, results: list[dict[str, Any]]) -> None:
    for result in results:
        false_accept_rates, true_accept_rates = result["roc"]
        axes.plot(false_accept_rates, true_accept_rates, label=result["method"])
    axes.set(title="ROC", xlabel="false accept rate (unknown emitters)", ylabel="true accept rate (enrolled emitters)")
    axes.legend()


def _format_emitter_label(emitter_id: str) -> str:
    return escape_label(textwrap.fill(emitter_id, _LABEL_LINE_LENGTH))
