"""Throughput, latency and accuracy of `identifier` in a real flowgraph, with the default model.

A burst closes when the source is due to deliver the last sample that the detector needs to complete it. The latency
from then on includes the stream buffer, detection, channel splitting, queuing, classification and the delivery of the
message. The latency from the end of the transmission also includes the detector's look-ahead.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pmt
from gnuradio import blocks, fsei, gr
from gnuradio.fsei.runtime.pmt_conversion import to_dictionary
from threadpoolctl import threadpool_limits

from common import print_table
from fsei_core.detection.channel_splitting import TimeFrequencyDetector
from live_streams import STREAM_SECONDS, Scenario, make_enrollment_dataset, make_live_stream
from workloads import train_and_save_model

EIGHT_CHANNELS = tuple(np.arange(-7e6, 8e6, 2e6).tolist())
SCENARIOS = {
    "narrow": Scenario("125 kBd, a 1 MS/s model", 56e6, 1e6, 125e3, (10e6,), 5),
    "medium": Scenario("7 MBd", 56e6, 56e6, 7e6, (0.0,), 5),
    "wide": Scenario("14 MBd", 56e6, 56e6, 14e6, (0.0,), 5),
    "channels": Scenario("eight channels of 125 kBd, one signal class", 20e6, 20e6, 125e3, EIGHT_CHANNELS, 8),
    "classes": Scenario("eight channels of 125 kBd, eight 1 MS/s classes", 20e6, 1e6, 125e3, EIGHT_CHANNELS, 8),
}
POLL_INTERVAL_SECONDS = 0.02
# The duration of the stream by which a verdict may follow its transmission, in the queue or in the detector.
MAX_QUEUED_SECONDS = 10
MAX_LOOK_AHEAD_SECONDS = 0.1
SOURCE_CHUNK_SECONDS = 0.5e-3
CLOSING_RESOLUTION_SECONDS = 1e-4
LATENCY_QUANTILE = 0.99


class VerdictRecorder(gr.basic_block):
    """Records each message with its arrival time."""

    def __init__(self):
        gr.basic_block.__init__(self, "verdict_recorder", None, None)
        self.arrivals = []
        self.message_port_register_in(pmt.intern("ids"))
        self.set_msg_handler(pmt.intern("ids"), self.on_message)

    def on_message(self, message):
        self.arrivals.append((time.perf_counter(), message))

    def has_verdict_after(self, sample_index):
        return bool(self.arrivals) and get_stream_range(to_dictionary(self.arrivals[-1][1]))[0] > sample_index


class Run(NamedTuple):
    """`arrivals` holds each verdict with its time in seconds from the stream's first sample.

    max_source_lag: the longest time in seconds by which the source was behind real time, which a radio must buffer.
    core_count: the CPU time of the whole process, including the source, per second of the stream.
    """

    arrivals: list[tuple[float, dict]]
    dropped_count: int
    max_source_lag: float
    core_count: float


def run_flowgraph(scenario, model_path, stream_path, seconds, is_real_time):
    """Repeat the stream until the first `seconds` of it have their verdicts."""
    rate = scenario.stream_rate
    chain = [blocks.file_source(gr.sizeof_gr_complex, str(stream_path), True)]
    if is_real_time:
        chunk_length = round(SOURCE_CHUNK_SECONDS * rate)
        chain[0].set_log_level("warn")
        chain[0].set_min_output_buffer(4 * chunk_length)
        chain.append(blocks.throttle(gr.sizeof_gr_complex, rate))
        chain[1].set_max_noutput_items(chunk_length)
    on_overload = "drop" if is_real_time else "wait"
    identifier = fsei.identifier(model_path, rate, scenario.center_frequency, "cpu", on_overload=on_overload)
    recorder = VerdictRecorder()
    top_block = gr.top_block()
    top_block.connect(*chain, identifier)
    top_block.msg_connect(identifier, "ids", recorder, "ids")

    start_cpu_time = time.process_time()
    start_time = time.perf_counter()
    top_block.start()
    delivered_seconds = 0
    clock_offsets = []
    while delivered_seconds < seconds + MAX_QUEUED_SECONDS and not recorder.has_verdict_after(seconds * rate):
        time.sleep(POLL_INTERVAL_SECONDS)
        delivered_seconds = chain[-1].nitems_written(0) / rate
        clock_offsets.append(time.perf_counter() - delivered_seconds)
    top_block.stop()
    top_block.wait()
    core_count = (time.process_time() - start_cpu_time) / delivered_seconds
    if is_real_time:
        start_time = min(clock_offsets)  # The throttle's clock starts later than `start` is called.
    arrivals = [(arrival_time - start_time, to_dictionary(message)) for arrival_time, message in recorder.arrivals]
    return Run(arrivals, identifier.dropped, max(clock_offsets) - start_time, core_count)


def get_stream_range(metadata):
    """Return the start and stop index of a burst or a verdict, in samples of the stream."""
    decimation = metadata.get("decimation", 1)
    return metadata["start_sample"] * decimation, (metadata["start_sample"] + metadata["sample_count"]) * decimation


def find_closing_times(scenario, model, iq, seconds):
    """Return the stream time at which each burst closes, by its stream range. The chunking does not affect it."""
    rate = scenario.stream_rate
    detector = TimeFrequencyDetector(model.get_detector_config(rate, scenario.center_frequency), rate)
    chunk_length = round(CLOSING_RESOLUTION_SECONDS * rate)
    closing_times = {}
    for start in range(0, round((seconds + MAX_LOOK_AHEAD_SECONDS) * rate), chunk_length):
        for burst in detector.push_samples(iq[start % len(iq) :][:chunk_length]):
            closing_times[burst.stream_range] = start / rate
    return closing_times


def match_transmissions(scenario, run, transmissions, seconds):
    """Return (transmission, arrival time, verdict) for the verdicts of the first `seconds`; None if none matches."""
    loop_length = round(STREAM_SECONDS * scenario.stream_rate)
    matches = []
    for arrival_time, verdict in run.arrivals:
        midpoint = sum(get_stream_range(verdict)) // 2
        if midpoint >= seconds * scenario.stream_rate:
            continue
        loop_start = midpoint - midpoint % loop_length
        frequency = verdict.get("relative_frequency", scenario.channels[0])
        candidates = [item for item in transmissions if item.start <= midpoint - loop_start < item.stop]
        match = min(candidates, key=lambda item: abs(item.channel - frequency), default=None)
        if match:
            match = match._replace(start=loop_start + match.start, stop=loop_start + match.stop)
        matches.append((match, arrival_time, verdict))
    return matches


def format_accuracy(matches, transmission_count):
    """Return the fraction of the transmissions that were named correctly, and the number of wrong names."""
    named = [(match, verdict["emitter_id"]) for match, _, verdict in matches if verdict["known"]]
    correct = [match for match, emitter_id in named if match and match.emitter_id == emitter_id]
    return (
        f"{len(matches):,} of {transmission_count:,}: "
        f"{len(set(correct)) / transmission_count:.1%} correct, {len(named) - len(correct)} wrong"
    )


def format_latencies(latencies):
    median, upper_quantile = 1e3 * np.quantile(latencies, (0.5, LATENCY_QUANTILE))
    return f"{median:.1f}, {upper_quantile:.1f} ms"


def benchmark_scenario(scenario, directory, loop_count):
    """Return one table row. The stream is repeated `loop_count` times in each of the two runs."""
    rate = scenario.stream_rate
    seconds = loop_count * STREAM_SECONDS
    model_path = directory / "model.fsei"
    stream_path = directory / "stream.cf32"
    model = train_and_save_model(model_path, make_enrollment_dataset(scenario))
    iq, transmissions = make_live_stream(scenario)
    iq.tofile(stream_path)
    closing_times = find_closing_times(scenario, model, iq, seconds)

    unthrottled_run = run_flowgraph(scenario, model_path, stream_path, seconds, is_real_time=False)
    last_arrival_time, last_verdict = unthrottled_run.arrivals[-1]
    throughput = get_stream_range(last_verdict)[1] / last_arrival_time

    run = run_flowgraph(scenario, model_path, stream_path, seconds, is_real_time=True)
    matches = match_transmissions(scenario, run, transmissions, seconds)
    return (
        f"{rate / 1e6:.0f} MS/s, {scenario.description}",
        f"{throughput / 1e6:.0f} MS/s",
        f"{run.core_count:.2f}",
        run.dropped_count,
        f"{1e3 * run.max_source_lag:.1f} ms",
        format_latencies([arrival - closing_times[get_stream_range(verdict)] for _, arrival, verdict in matches]),
        format_latencies([arrival - match.stop / rate for match, arrival, _ in matches if match]),
        format_accuracy(matches, loop_count * len(transmissions)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--seconds", type=float, default=10, help="the duration of the stream in each run")
    arguments = parser.parse_args()
    loop_count = max(round(arguments.seconds / STREAM_SECONDS), 1)
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        names = arguments.only or SCENARIOS
        rows = [benchmark_scenario(SCENARIOS[name], Path(directory), loop_count) for name in names]
    headings = [
        "stream",
        "unthrottled",
        "cores in use",
        "dropped bursts",
        "largest source lag",
        "latency after closing (median, 99%)",
        "after the transmission",
        "verdicts",
    ]
    print_table("`identifier`, 200 bursts a second; in real time from the third column on", headings, rows)


if __name__ == "__main__":
    main()
