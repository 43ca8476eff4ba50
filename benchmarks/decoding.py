"""How many real captures `rtl433_decoder` decodes, compared with rtl_433 on the whole file, and its CPU time."""

import argparse
import json
import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pmt
from gnuradio import blocks, fsei, gr
from gnuradio.fsei.runtime.pmt_conversion import read_entries, to_pdu

from common import REAL_DATA, format_count, print_table
from fsei_core import keys
from fsei_core.burst import Burst
from fsei_core.decoding.messages import format_device_id
from fsei_training.simulation.sensors import create_sensor_radios, simulate_sensor_stream

DATA_SETS = ("sl109h", "mixed-band", "watchman", "elv-ws2000", "tpms-jansite", "tpms-toyota", "wh31e")
CAPTURE_SAMPLE_RATE = 250_000
TIMED_BURST_COUNT = 200
BURSTS_PER_SECOND = 10


def parse_center_frequency(path):
    """Return the frequency in a name such as 012_315M_250k.cu8, in Hz, or rtl_433's default."""
    megahertz = [float(word[:-1]) for word in path.stem.split("_") if word.endswith("M")]
    return 1e6 * (megahertz[0] if megahertz else 433.92)


def decode_whole_file(path):
    """Return the ids that rtl_433 finds. It reads standard input, because it takes a path with .ook for pulse data."""
    tuning = ["-f", f"{parse_center_frequency(path):.0f}", "-s", str(CAPTURE_SAMPLE_RATE)]
    command = ["rtl_433", "-c", os.devnull, *tuning, "-F", "json", "-r", "cu8:-"]
    output = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=True).stdout
    return {format_device_id(json.loads(line)) for line in output.splitlines()} - {None}


def decode_bursts(path, decoder):
    """Return the ids that `decoder` finds in the bursts of the default detector."""
    source = fsei.recording_source(str(path), center_frequency=parse_center_frequency(path))
    detector = fsei.burst_detector(CAPTURE_SAMPLE_RATE, center_frequency=parse_center_frequency(path))
    store = blocks.message_debug()
    flowgraph = gr.top_block()
    flowgraph.connect(source, detector)
    flowgraph.msg_connect(detector, "pdus", decoder, "pdus")
    flowgraph.msg_connect(decoder, "pdus", store, "store")
    flowgraph.run()
    ids = set()
    for index in range(store.num_messages()):
        ids.update(read_entries(pmt.car(store.get_message(index)), [keys.CLAIMED_ID]).values())
    return ids


def compare_data_set(directory, decoder, lists_differences):
    """Return a table row for the captures in `directory`."""
    results = []
    for path in sorted(directory.rglob("*.cu8")):
        expected = decode_whole_file(path)
        actual = decode_bursts(path, decoder)
        results.append((expected, actual))
        if lists_differences and expected != actual:
            print(f"{path.relative_to(directory.parent)}: whole file {sorted(expected)}, block {sorted(actual)}")
    return [
        directory.name,
        format_count(bool(expected) for expected, _ in results),
        format_count(bool(actual) for _, actual in results),
        sum(bool(expected & actual) for expected, actual in results),
        sum(bool(actual - expected) for expected, actual in results),
    ]


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_cpu_time(sample_rate):
    """Return a table row with the CPU time per simulated burst of 0.1 s."""
    transmission = (create_sensor_radios(1)[0], 1)
    iq = simulate_sensor_stream([transmission], gap_seconds=0.0002, sample_rate=sample_rate)
    pdu = to_pdu(Burst(iq, {keys.SAMPLE_RATE: sample_rate}))
    decoder = fsei.rtl433_decoder()
    start_times = np.array([time.process_time(), get_child_cpu_seconds()])
    decoder.process_messages([pdu] * TIMED_BURST_COUNT)
    decoder.stop()
    seconds = (np.array([time.process_time(), get_child_cpu_seconds()]) - start_times) / TIMED_BURST_COUNT
    load = seconds.sum() * BURSTS_PER_SECOND
    return [f"{sample_rate / 1e3:g} kS/s", *(f"{1e3 * value:.1f} ms" for value in seconds), f"{load:.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=REAL_DATA, help="the directory of the data sets")
    parser.add_argument("--sets", nargs="*", default=DATA_SETS, help="the names of the data sets")
    parser.add_argument("--differences", action="store_true", help="list the captures whose ids differ")
    options = parser.parse_args()
    decoder = fsei.rtl433_decoder()
    directories = [options.data / name for name in options.sets if (options.data / name).is_dir()]
    rows = [compare_data_set(directory, decoder, options.differences) for directory in directories]
    print_table("Captures with an id", ["data set", "whole file", "block", "same id", "another id"], rows)
    rows = [measure_cpu_time(sample_rate) for sample_rate in (250e3, 1e6)]
    print_table("CPU time per burst", ["rate", "block", "rtl_433", f"one core, {BURSTS_PER_SECOND} bursts/s"], rows)


if __name__ == "__main__":
    main()
