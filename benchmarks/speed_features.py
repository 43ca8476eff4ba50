"""Speed of each feature extractor, on a short and a long simulated burst of its kind, on one thread and on two."""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.signal import resample_poly
from threadpoolctl import threadpool_limits

from common import measure_median_times, measure_seconds, print_table
from fsei_core import Burst
from fsei_core.dsp.front_end import FrontEnd
from fsei_core.features.registry import EXTRACTOR_PATHS, load_extractor_type
from fsei_core.model.analyzer import BurstAnalyzer
from fsei_training.simulation.radios import Radio, draw_channel, generate_noise, simulate_burst
from fsei_training.simulation.waveforms.registry import WAVEFORMS

WAVEFORM_NAMES = {
    "ofdm": ["wifi"],
    "chirp": ["lora"],
    "ook": ["ook"],
    "pulse_position": ["mode-s"],
    "fsk": ["fsk", "ble"],
    "psk": ["qpsk", "16qam"],
    "reference": ["zigbee"],
    "generic": ["qpsk"],
}
SEED = 41
SNR_DB = 25
MULTIPATH_DB = -20
BURST_COUNT = 16
MARGIN_SAMPLES = 100
WIFI_PREAMBLE_SAMPLES = 256
# A long burst's number of packets, and its multiple of the waveform's sample rate.
DEFAULT_LONG_SHAPE = (4, 4)
LONG_SHAPES = {"mode-s": (1, 2)}  # Its extractor fits one carrier phase, and pulses of only a few samples.
BATCH_SECONDS = 0.03
ROUND_COUNT = 5


def simulate_packet(waveform_name, radio, rng):
    return simulate_burst(waveform_name, radio, rng, impulse_response=draw_channel(MULTIPATH_DB, rng))


def make_burst(waveform_name, is_long, rng):
    """Return a preprocessed burst from a random radio. A short one is one packet, or for WiFi its first samples."""
    waveform = WAVEFORMS[waveform_name]
    radio = Radio.create_random(rng, waveform)
    sample_rate = waveform.sample_rate
    if is_long:
        packet_count, oversampling = LONG_SHAPES.get(waveform_name, DEFAULT_LONG_SHAPE)
        packets = [np.pad(simulate_packet(waveform_name, radio, rng), MARGIN_SAMPLES) for _ in range(packet_count)]
        iq = resample_poly(np.concatenate(packets), oversampling, 1)
        sample_rate *= oversampling
    elif waveform_name == "wifi":
        iq = simulate_packet(waveform_name, radio, rng)[:WIFI_PREAMBLE_SAMPLES]
    else:
        iq = np.pad(simulate_packet(waveform_name, radio, rng), MARGIN_SAMPLES)
    iq = iq + generate_noise(len(iq), rng) * 10 ** (-SNR_DB / 20)
    return BurstAnalyzer(FrontEnd(sample_rate)).preprocess_burst(Burst(iq.astype(np.complex64)))


def measure_thread_seconds(function):
    """Return the CPU time of one call of `function`, which other processes affect less than the wall-clock time."""
    start_time = time.thread_time()
    function()
    return time.thread_time() - start_time


def measure_speedup(extractor, batch):
    """Return the throughput of two threads over that of one."""
    with ThreadPoolExecutor(2) as executor:
        durations = measure_median_times(
            {
                "serial": lambda: list(map(extractor.extract_batch, [batch, batch])),
                "parallel": lambda: list(executor.map(extractor.extract_batch, [batch, batch])),
            },
            ROUND_COUNT,
        )
    return durations["serial"] / durations["parallel"]


def benchmark_extractor(extractor_name):
    """Yield a table row for a short and a long burst of each of the extractor's waveforms."""
    for waveform_name in WAVEFORM_NAMES[extractor_name]:
        for is_long in (False, True):
            rng = np.random.default_rng(SEED)
            bursts = [make_burst(waveform_name, is_long, rng) for _ in range(BURST_COUNT)]
            workload = (extractor_name, waveform_name, f"{len(bursts[0].iq):,}")
            extractor = load_extractor_type(extractor_name).fit(bursts)
            if extractor is None:
                yield *workload, "does not fit", "–"
                continue
            extractor.extract_batch(bursts)  # Compiles or loads the kernels.
            batch = bursts * math.ceil(BATCH_SECONDS / measure_seconds(partial(extractor.extract_batch, bursts)))
            seconds = min(measure_thread_seconds(partial(extractor.extract_batch, batch)) for _ in range(ROUND_COUNT))
            yield *workload, f"{1e6 * seconds / len(batch):,.0f}", f"{measure_speedup(extractor, batch):.2f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extractors", nargs="+", choices=EXTRACTOR_PATHS, default=list(EXTRACTOR_PATHS))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        rows = [row for name in arguments.extractors for row in benchmark_extractor(name)]
    print_table("Feature extractors", ["extractor", "waveform", "samples", "µs per burst", "two threads"], rows)


if __name__ == "__main__":
    main()
