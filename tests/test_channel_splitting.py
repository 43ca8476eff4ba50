"""Simultaneous transmissions: separation in frequency, channelized bursts, annotated bands and collisions."""

import json

import numpy as np
import pytest
from scipy.signal import resample_poly

from fsei_core import Burst, load_model
from fsei_core.detection.channel_splitting import TimeFrequencyDetector, split_channels
from fsei_core.detection.config import DetectorConfig
from fsei_core.io.recording import Annotation
from fsei_training.data.dataset import Dataset
from fsei_training.data.examples import Example
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation.radios import Radio, simulate_burst
from fsei_training.simulation.waveforms.registry import WAVEFORMS
from signals import make_noise, make_tone

SAMPLE_RATE = 10e6
CENTER_FREQUENCY = 433.92e6
CONFIG = DetectorConfig(max_gap=1e-4)
LEAD_IN = 40_000


def detect_bursts(iq, config=CONFIG, chunk_length=2**20):
    detector = TimeFrequencyDetector(config, SAMPLE_RATE, CENTER_FREQUENCY)
    bursts = []
    for start in range(0, len(iq), chunk_length):
        bursts += detector.push_samples(iq[start : start + chunk_length])
    return bursts + detector.flush()


def make_stream(transmissions, seed=0):
    """Return noise plus each (samples, delay, frequency in Hz, amplitude) of `transmissions`."""
    iq = make_noise(3 * LEAD_IN, seed=seed)
    for samples, delay, frequency, amplitude in transmissions:
        iq[LEAD_IN + delay :][: len(samples)] += amplitude * samples * make_tone(len(samples), frequency / SAMPLE_RATE)
    return iq


def make_packet(radio, rng):
    return resample_poly(simulate_burst("qpsk", radio, rng), 10, 1)


def make_fsk(deviation, symbol_length):
    symbols = np.random.default_rng(0).choice([-1, 1], 20_000 // symbol_length)
    return np.exp(2j * np.pi * np.cumsum(deviation * np.repeat(symbols, symbol_length)))


def test_simultaneous_bursts_get_their_own_tuning_and_bounds_in_any_chunking():
    rng = np.random.default_rng(0)
    packet = make_packet(Radio.create_random(rng), rng)
    transmissions = [(packet, 0, -2e6, 0.3), (make_fsk(0.01, 200), 5000, 1e6, 0.1)]
    iq = make_stream(transmissions)
    bursts = detect_bursts(iq)
    for burst, (samples, delay, frequency, _) in zip(bursts, transmissions, strict=True):
        start, stop = burst.stream_range
        assert burst.center_frequency == pytest.approx(CENTER_FREQUENCY + frequency, abs=30e3)
        assert burst.sample_rate < SAMPLE_RATE / 2
        assert -400 < start - (LEAD_IN + delay) < 100
        assert abs(stop - (LEAD_IN + delay + len(samples))) < 500
    for expected, actual in zip(bursts, detect_bursts(iq, chunk_length=7001), strict=True):
        assert actual.meta == expected.meta and np.array_equal(actual.iq, expected.iq)


def test_a_narrow_class_with_a_nominally_shorter_gap_does_not_hide_other_channels():
    packet = make_fsk(0.002, 300)
    iq = make_stream([(packet, 0, 1e6, 0.2), (packet, 30_000, 1e6, 0.2), (packet, 15_000, -2e6, 0.2)])
    narrow_config = DetectorConfig(max_gap=0.99 * CONFIG.max_gap, band=(0.9e6, 1.1e6))
    config = DetectorConfig(max_gap=CONFIG.max_gap, subdivisions=((narrow_config, lambda burst: True),))
    frequencies = [burst.relative_frequency for burst in detect_bursts(iq, config)]
    assert frequencies == pytest.approx([1e6, -2e6, 1e6], abs=30e3)


@pytest.mark.parametrize("kind", ["slow fsk", "fast fsk", "image", "harmonic", "clipped", *WAVEFORMS])
def test_one_transmitter_is_not_split(kind):
    rng = np.random.default_rng(0)
    narrow_fsk = make_fsk(0.002, 300) * make_tone(19_800, 0.09)
    signals = {
        "slow fsk": make_fsk(0.2, 400),
        "fast fsk": make_fsk(0.05, 20),
        "image": narrow_fsk + 0.2 * narrow_fsk.conj(),
        "harmonic": narrow_fsk + 0.3 * narrow_fsk**-3,
        "clipped": narrow_fsk.view(float).clip(-0.3, 0.3).view(complex),
    }
    if kind in WAVEFORMS:
        samples = simulate_burst(kind, Radio.create_random(rng, WAVEFORMS[kind]), rng)
    else:
        samples = signals[kind]
    iq = (np.pad(samples, 64) + make_noise(len(samples) + 128)).astype(np.complex64)
    burst = Burst(iq, {"sample_rate": SAMPLE_RATE, "start_sample": 0})
    assert split_channels(burst, CONFIG) == [burst]


def test_eight_emitters_at_once_are_named_as_well_as_alone():
    rng = np.random.default_rng(1)
    radios = [Radio.create_random(rng) for _ in range(8)]
    frequencies = np.linspace(-4.2e6, 4.2e6, len(radios))
    examples = []
    for index, radio in enumerate(radios):
        for run in range(5):
            iq = make_stream([(make_packet(radio.apply_drift(rng), rng), 0, frequencies[index], 0.1)], rng)
            examples += [Example(burst, str(index), f"{index}-{run}") for burst in detect_bursts(iq)]
    model = fit_model(Dataset(examples), Recipe("physical", validate=False))
    config = model.get_detector_config(SAMPLE_RATE, CENTER_FREQUENCY)

    def identify_transmissions(transmissions):
        verdicts = model.identify(detect_bursts(make_stream(transmissions, rng), config))
        return {verdict.emitter_id for verdict in verdicts if verdict.known}

    alone_count = 0
    together_count = 0
    for max_delay in (1, 3000, 8000) * 2:
        amplitudes = rng.permutation(np.geomspace(0.04, 0.4, len(radios)))
        transmissions = [
            (make_packet(radio.apply_drift(rng), rng), rng.integers(max_delay), frequency, amplitude)
            for radio, frequency, amplitude in zip(radios, frequencies, amplitudes, strict=True)
        ]
        alone_count += sum(len(identify_transmissions([transmission])) for transmission in transmissions)
        together_count += len(identify_transmissions(transmissions))
    print(f"Of 48 bursts, {alone_count} were named alone and {together_count} together.")
    assert alone_count >= 40 and together_count >= alone_count


def test_channel_is_identified_in_the_passband_and_unknown_outside_it(model_path, query_examples):
    model = load_model(model_path)
    example = query_examples[0]
    iq = resample_poly(example.burst.iq * make_tone(len(example.burst.iq), -0.01), 1, 2)
    inside, outside = model.identify(
        Burst(iq, {"sample_rate": 5e5, "center_frequency": CENTER_FREQUENCY + offset, "relative_frequency": offset})
        for offset in (1e4, 1.01e6)
    )
    assert inside.emitter_id == example.label
    assert not outside.known


def test_stronger_overlapping_burst_is_a_collision(model_path, query_examples):
    first = query_examples[0].burst
    second = query_examples[-1].burst
    delay = len(first.iq) // 2
    gain = 3 * np.std(first.iq) / np.std(second.iq)
    iq = np.pad(first.iq, (0, delay + len(second.iq) - len(first.iq))) + gain * np.pad(second.iq, (delay, 0))
    (verdict,) = load_model(model_path).identify([Burst(iq, first.meta)])
    assert verdict.reason == "collision"


@pytest.mark.parametrize(
    ("edges", "expected"),
    [((433.93e6, 433.94e6), (10e3, 20e3)), ((-5e3, 5e3), (-5e3, 5e3)), ((433e6, 435e6), None), ((9e6, 1e7), None)],
)
def test_annotation_edges_are_converted_to_baseband(edges, expected):
    assert Annotation(0, 1, "a", frequency_edges=edges).get_baseband_edges(CENTER_FREQUENCY, 250e3) == expected


def test_inspect_prints_json_and_obeys_the_detector_options(run_cli, dataset_directory):
    def inspect_bursts(*options):
        output = run_cli("inspect", dataset_directory / "test/radio01/run01", "--json", *options).out
        return [json.loads(line) for line in output.splitlines()]

    first, _ = inspect_bursts("--plot")
    assert first["lower_edge"] < first["carrier_offset"] < first["upper_edge"]
    assert len(inspect_bursts("--max-gap", 0.1)) == 1
    assert inspect_bursts("--threshold", 60) == []


def test_train_stores_the_detector_options(run_cli, dataset_directory):
    options = ("--method", "physical", "--max-gap", 0.001, "--threshold", 9)
    run_cli("train", dataset_directory / "enrol", "-o", "site.fsei", *options)
    detector = load_model("site.fsei").signal_classes[0].detector
    assert (detector.max_gap, detector.threshold_db) == (0.001, 9)
