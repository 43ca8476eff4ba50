"""The figure of `fsei inspect --plot`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fsei_core.decomposition.icvmd import decompose_signal
from fsei_core.detection.spectral_peaks import estimate_power_spectrum
from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.io.recording import Recording
from fsei_core.model.analyzer import AnalyzedBurst, compute_components
from fsei_training.figures import create_figure

_FIGURE_WIDTH_INCHES = 10
_PANEL_HEIGHT_INCHES = 2.4
_LINE_WIDTH = 0.7
_LEGEND_FONT_SIZE = 7

_SPECTROGRAM_COLUMN_COUNT = 1000
_MAX_CHUNK_LENGTH = 2**18  # Samples per column; bounds the memory of one read.
_MIN_POWER = 1e-20  # Keeps the logarithm of an all-zero chunk finite.

_FFT_SIZE = 256
_SPECTRUM_RANGE_DB = 80
_SPECTRUM_TICK_DB = 20
_HZ_PER_KHZ = 1e3

_COMPONENT_SAMPLE_COUNT = 2100
_LEAD_IN_SAMPLE_COUNT = 64  # Plotted before the first active interval.


def plot_recording(
    recording: Recording,
    burst_rows: list[dict[str, Any]],
    burst: AnalyzedBurst | None,
    encoder: EncoderCheckpoint | None,
) -> Figure:
    """Plot the spectrogram of `recording`, with a box for each of `burst_rows`, the rows of `fsei inspect --json`.

    If `encoder` uses ICVMD, further panels show the modes, the components and the attention of `burst`.
    """
    if burst is None or encoder is None or encoder.icvmd is None:
        figure = create_figure(_FIGURE_WIDTH_INCHES, 2 * _PANEL_HEIGHT_INCHES)
        _plot_spectrogram(figure.subplots(), recording, burst_rows)
        return figure

    config = encoder.icvmd
    sample_rate = burst.sample_rate
    decomposition = decompose_signal(burst.iq, config)
    start_sample = max(int(burst.active_intervals[0, 0]) - _LEAD_IN_SAMPLE_COUNT, 0)

    figure, panels = _create_panels(4)
    _plot_spectrogram(panels[0], recording, burst_rows)
    _plot_mode_spectra(panels[1], decomposition.modes, decomposition.center_freqs, sample_rate)
    _plot_components(panels[2], decomposition.parts, config.part_names, start_sample)
    _plot_attention(panels[3], encoder, burst)
    panels[3].set_xlim(panels[2].get_xlim())
    return figure


def _create_panels(panel_count: int) -> tuple[Figure, list[Axes]]:
    figure = create_figure(_FIGURE_WIDTH_INCHES, _PANEL_HEIGHT_INCHES * panel_count)
    return figure, list(figure.subplots(panel_count, squeeze=False)[:, 0])


def _plot_spectrogram(axes: Axes, recording: Recording, burst_rows: list[dict[str, Any]]) -> None:
    sample_rate = recording.require_sample_rate()
    chunk_length = min(max(len(recording) // _SPECTROGRAM_COLUMN_COUNT, _FFT_SIZE), _MAX_CHUNK_LENGTH)
    times = []
    spectra = []
    for segment in recording.segments:
        for chunk_index, chunk in enumerate(segment.read_chunks(chunk_length)):
            times.append((segment.start + chunk_index * chunk_length) / sample_rate)
            spectra.append(np.fft.fftshift(estimate_power_spectrum(np.nan_to_num(chunk), _FFT_SIZE)))
    times.append(len(recording) / sample_rate)
    frequencies = (np.arange(_FFT_SIZE + 1) - (_FFT_SIZE + 1) / 2) * sample_rate / _FFT_SIZE / _HZ_PER_KHZ
    if spectra:
        power_db = 10 * np.log10(np.maximum(np.transpose(spectra), _MIN_POWER))
        axes.pcolormesh(times, frequencies, power_db, vmin=np.median(power_db), rasterized=True)
    for row in burst_rows:
        corner = (row["start_time"], row["lower_edge"] / _HZ_PER_KHZ)
        height = (row["upper_edge"] - row["lower_edge"]) / _HZ_PER_KHZ
        axes.add_patch(Rectangle(corner, row["duration"], height, fill=False, edgecolor="red"))
    axes.set(title="The recording and its bursts", xlabel="s", ylabel="kHz from the center")


def _plot_mode_spectra(axes: Axes, modes: np.ndarray, center_frequencies: np.ndarray, sample_rate: float) -> None:
    """Plot each mode's power spectral density. `center_frequencies` is in cycles per sample."""
    for mode, center_frequency in zip(modes, center_frequencies, strict=True):
        label = f"{center_frequency * sample_rate / _HZ_PER_KHZ:.1f}"
        axes.psd(mode, NFFT=_FFT_SIZE, Fs=sample_rate / _HZ_PER_KHZ, label=label)
    max_db = axes.get_ylim()[1]
    axes.set(title="Modes, by center in kHz", xlabel="kHz", ylabel="dB", ylim=(max_db - _SPECTRUM_RANGE_DB, max_db))
    axes.set_yticks(np.round(max_db, -1) - np.arange(0, _SPECTRUM_RANGE_DB, _SPECTRUM_TICK_DB))
    axes.legend(fontsize=_LEGEND_FONT_SIZE, ncols=2, loc="upper left", bbox_to_anchor=(1, 1))


def _plot_components(axes: Axes, components: np.ndarray, names: Sequence[str], start_sample: int) -> None:
    visible_components = components[:, start_sample : start_sample + _COMPONENT_SAMPLE_COUNT]
    for component, name in zip(visible_components, names, strict=True):
        axes.plot(start_sample + np.arange(len(component)), np.abs(component), linewidth=_LINE_WIDTH, label=name)
    axes.set(title="Parts", xlabel="sample", ylabel="amplitude")
    axes.legend(fontsize=_LEGEND_FONT_SIZE, loc="upper left", bbox_to_anchor=(1, 1))


def _plot_attention(axes: Axes, encoder: EncoderCheckpoint, burst: AnalyzedBurst) -> None:
    """Plot the attention weight of each segment of each window, scaled so that uniform attention is 1."""
    import torch

    from fsei_core.encoders.periodic_input import STEPS_PER_PERIOD
    from fsei_core.encoders.runner import load_module
    from fsei_core.encoders.tcn_sam.input import POOL_SIZE
    from fsei_core.encoders.tcn_sam.model import SEGMENT_LENGTH, TcnSam

    module = load_module(encoder)
    assert isinstance(module, TcnSam)
    components = compute_components(burst.iq, encoder.icvmd)
    inputs = encoder.make_inputs(components, burst.active_intervals)
    with torch.no_grad():
        _, attention_weights = module.encode_segments(torch.from_numpy(inputs))
    window_starts = encoder.find_window_starts(components, burst.active_intervals)
    period = encoder.encoder.period
    samples_per_step = period // STEPS_PER_PERIOD if period else POOL_SIZE
    segment_length = SEGMENT_LENGTH // POOL_SIZE * samples_per_step
    for window_start, weights in zip(window_starts, attention_weights.numpy(), strict=True):
        segment_edges = window_start + segment_length * np.arange(len(weights) + 1)
        axes.stairs(weights * len(weights), segment_edges, color="C0", fill=True)
    axes.set(title="Attention (1 is an even share)", xlabel="sample", ylabel="weight")
