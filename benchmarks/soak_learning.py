"""A simulated day of a learning classifier: its memory and its model must stop growing, and its events be true."""

import argparse
import heapq
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pmt
from gnuradio import fsei, gr
from gnuradio.fsei.runtime.message_block import MessageBlock
from gnuradio.fsei.runtime.pmt_conversion import to_pdu, to_verdict_dictionary

from common import print_table
from fsei_core import Burst, load_model
from fsei_core.tracking.activity import ActivityTable
from fsei_training.simulation.radios import Radio
from fsei_training.simulation.sensors import CENTER_FREQUENCY, SAMPLE_RATE, simulate_sensor_stream
from fsei_training.simulation.waveforms.wh2 import WH2
from soak import read_resident_megabytes

START_TIME = 1_700_000_000
SECONDS_PER_HOUR = 3600
BURST_LENGTH = 6000  # The first pulses of a packet, which keeps the run short.
NOISE_STD = 0.02
OSCILLATOR_RANGE_PPM = 240  # Of SAW resonators.
FALSE_DECODE_PROBABILITY = 0.01
PASSERBY_PROBABILITY = 0.002
BATTERY_CHANGES_PER_DEVICE = 0.1
MAX_QUEUE_DEPTH = 256


def simulate_packet(rng):
    radio = replace(Radio.create_random(rng, WH2), oscillator_ppm=rng.uniform(-1, 1) * OSCILLATOR_RANGE_PPM)
    return simulate_sensor_stream([(radio, 1)], int(rng.integers(2**32)), 60, gap_seconds=0.001)[:BURST_LENGTH]


def generate_traffic(device_count, hours, truth):
    """Yield the bursts in order of time. `truth` gets the device of every ID, and the number of battery changes."""
    rng = np.random.default_rng(0)
    packets = [simulate_packet(rng) for _ in range(device_count)]
    intervals = rng.uniform(50, 70, device_count)
    duration = hours * SECONDS_PER_HOUR
    change_times = rng.uniform(SECONDS_PER_HOUR, duration / BATTERY_CHANGES_PER_DEVICE, device_count)
    truth["battery changes"] = int(np.sum(change_times < duration))
    noise = NOISE_STD * rng.standard_normal(2**21, np.float32).view(np.complex64)
    schedule = sorted((rng.uniform(0, interval), device) for device, interval in enumerate(intervals))
    while schedule[0][0] < duration:
        seconds, device = schedule[0]
        heapq.heapreplace(schedule, (seconds + intervals[device], device))
        packet = packets[device]
        claimed_id = f"wh2/{device}" if seconds < change_times[device] else f"wh2/{device}b"
        if rng.random() < FALSE_DECODE_PROBABILITY:
            claimed_id = f"wh2/x{rng.integers(2**32)}"
        elif rng.random() < PASSERBY_PROBABILITY:
            packet = simulate_packet(rng)
            claimed_id = f"wh2/x{rng.integers(2**32)}"
        meta = {
            "sample_rate": SAMPLE_RATE,
            "center_frequency": CENTER_FREQUENCY,
            "rx_time": (START_TIME + int(seconds), float(seconds % 1)),
            "claimed_id": claimed_id,
            "decoded": {"temperature_C": float(rng.normal(20, 5))},
        }
        noise_start = rng.integers(len(noise) - BURST_LENGTH)
        yield Burst(packet + noise[noise_start : noise_start + BURST_LENGTH], meta)


class TrafficSource(MessageBlock):
    def __init__(self, bursts):
        super().__init__("traffic_source", "poll", ("pdus",))
        self.bursts = bursts
        self.is_exhausted = False

    def start(self):
        super().start()
        self.schedule_resume()
        return True

    def is_flow_controlled(self):
        return True

    def has_pending_work(self):
        return not self.is_exhausted

    def have_sources_finished(self):
        return True

    def process_next_batch(self):
        if self.get_queue_depth() > MAX_QUEUE_DEPTH:
            time.sleep(0.01)
            return
        pdus = [to_pdu(burst) for _, burst in zip(range(64), self.bursts, strict=False)]
        self.publish_messages("pdus", pdus)
        self.is_exhausted = not pdus


class ResultCounter(MessageBlock):
    """Feeds the monitor's table, counts the results, and samples the memory once per simulated hour."""

    def __init__(self, port):
        super().__init__("result_counter", port)
        self.table = ActivityTable()
        self.counts = Counter()
        self.megabytes_by_hour = {}

    def process_messages(self, messages):
        for result in map(to_verdict_dictionary, messages):
            is_own = result["emitter_id"].rstrip("b") == result["claimed_id"].rstrip("b")
            if "event" in result:
                self.counts[result["event"] + ("" if is_own else ", of another device")] += 1
                continue
            self.table.add_verdict(result)
            if "/x" not in result["claimed_id"]:
                self.counts["bursts with a true ID"] += 1
                self.counts["named correctly" if is_own else "named wrongly"] += result["known"]
            hour = (result["rx_time"][0] - START_TIME) // SECONDS_PER_HOUR
            if hour not in self.megabytes_by_hour:
                self.megabytes_by_hour[hour] = round(read_resident_megabytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--hours", type=int, default=24)
    arguments = parser.parse_args()
    truth = {}
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.fsei")
        source = TrafficSource(generate_traffic(arguments.devices, arguments.hours, truth))
        classifier = fsei.classifier(model_path, learn=True)
        counters = {port: ResultCounter(port) for port in ("ids", "events")}
        top_block = gr.top_block()
        top_block.msg_connect(source, "pdus", classifier, "pdus")
        for port, counter in counters.items():
            top_block.msg_connect(classifier, pmt.intern(port), counter, pmt.intern(port))
        top_block.run()
        model = load_model(model_path)
        totals = {"emitters": len(model.emitters), "clusters": len(model.cluster_ids), **truth}
        totals["model, kB"] = model_path.stat().st_size // 1000
    totals |= {**counters["ids"].counts, **counters["events"].counts, "dropped": classifier.dropped}
    print_table("A simulated day", ["quantity", "count"], totals.items())
    megabytes = counters["ids"].megabytes_by_hour
    print_table("Memory", ["hour", *megabytes], [["MB", *megabytes.values()]])


if __name__ == "__main__":
    main()
