"""Learning, events and clusters on real captures, played in order of time. docs/learning.md has the results."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import combinations, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pmt
from gnuradio import blocks, fsei, gr, pdu
from gnuradio.fsei.runtime.pmt_conversion import to_pdu, to_verdict_dictionary

from common import REAL_DATA, format_count, format_mean_and_std, print_table
from fsei_core import load_model, open_recording
from fsei_core.detection.config import DetectorConfig
from fsei_core.detection.offline import detect_bursts

SETS = ("sl109h", "watchman", "elv-ws2000", "tpms-toyota", "tpms-jansite", "wh31e", "mixed-band")
SAMPLE_RATE = 250e3
WARM_UP_CAPTURE_COUNT = 5
EVENT_BURST_LIMIT = 3
DONE_MESSAGE = pmt.cons(pmt.intern("done"), pmt.from_long(1))


class Traffic(NamedTuple):
    """The captures as one file, its bursts, and the longest burst and the sensor of each capture."""

    path: Path
    capture_stops: np.ndarray
    bursts: list
    main_bursts: list
    sensors: list[str]


def join_captures(name, directory):
    paths = sorted((REAL_DATA / name).rglob("*250k.cu8"), key=lambda path: path.name)
    stream_path = directory / f"{name}_433.92M_250k.cu8"
    stream_path.write_bytes(b"".join(path.read_bytes() for path in paths))
    capture_stops = np.cumsum([path.stat().st_size // 2 for path in paths])
    bursts = list(detect_bursts(open_recording(stream_path), DetectorConfig()))
    by_length = sorted(bursts, key=lambda burst: burst.stream_range[1] - burst.stream_range[0])
    longest = {int(np.searchsorted(capture_stops, np.mean(burst.stream_range))): burst for burst in by_length}
    indices = sorted(longest)
    return Traffic(
        stream_path,
        capture_stops[indices],
        bursts,
        [longest[index] for index in indices],
        [paths[index].parent.name for index in indices],
    )


def run_flowgraph(traffic, claimed_ids, model_path):
    """Return each capture's verdict, and each event with its capture's index. A `claimed_ids` entry may be None."""
    source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    matcher = fsei.claim_matcher(timeout=0.05)
    classifier = fsei.classifier(model_path, learn=True)
    stores = {"ids": blocks.message_debug(), "events": blocks.message_debug()}
    top_block = gr.top_block()
    top_block.msg_connect(source, "pdus", matcher, "pdus")
    top_block.msg_connect(matcher, "pdus", classifier, "pdus")
    for port, store in stores.items():
        top_block.msg_connect(classifier, port, store, "store")
    start_time = 1_700_000_000
    for burst, claimed_id in zip(traffic.main_bursts, claimed_ids, strict=True):
        if claimed_id:
            claim = {"claimed_id": claimed_id, "start_sample": int(np.mean(burst.stream_range))}
            matcher._post(pmt.intern("claims"), pmt.to_pmt(claim))
    for burst in traffic.bursts:
        seconds, fraction = divmod(burst.stream_range[0] / SAMPLE_RATE, 1)
        burst.meta["rx_time"] = (start_time + int(seconds), fraction)
        matcher._post(pmt.intern("pdus"), to_pdu(burst))
    source._post(pmt.intern("system"), DONE_MESSAGE)
    top_block.run()
    verdicts, events = (
        [to_verdict_dictionary(store.get_message(index)) for index in range(store.num_messages())]
        for store in stores.values()
    )
    verdicts = [verdicts[traffic.bursts.index(burst)] for burst in traffic.main_bursts]
    times = [verdict["time"] for verdict in verdicts]
    return verdicts, [(times.index(event["time"]), event) for event in events]


def measure_watch(traffic, model_path):
    """Pipe the captures into `fsei watch` with no model, and return one row of the table."""
    options = ["--sample-rate", "250k", "--center-freq", "433.92M", "--format", "cu8"]
    options += ["--decoder", "rtl_433", "--learn", "--json"]
    command = [Path(sys.executable).with_name("fsei"), "watch", model_path, "-", *options]
    output = subprocess.run(command, input=traffic.path.read_bytes(), capture_output=True, check=True).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    longest = {}
    for verdict in sorted((line for line in lines if "event" not in line), key=lambda line: line["sample_count"]):
        middle = (verdict["start_sample"] + verdict["sample_count"] / 2) * verdict.get("decimation", 1)
        longest[int(np.searchsorted(traffic.capture_stops, middle))] = verdict
    claims_by_sensor = defaultdict(Counter)
    for index, sensor in enumerate(traffic.sensors):
        claims_by_sensor[sensor][longest[index].get("claimed_id")] += 1
    capture_counts = Counter()
    is_named = []
    wrong_count = 0
    for index, sensor in enumerate(traffic.sensors):
        capture_counts[sensor] += 1
        is_own_name = longest[index]["emitter_id"] in claims_by_sensor[sensor]
        wrong_count += longest[index]["known"] and not is_own_name
        if capture_counts[sensor] > WARM_UP_CAPTURE_COUNT:
            is_named.append(is_own_name)
    alarms = Counter(line["event"] for line in lines if "event" in line)
    emitter_count = len(load_model(model_path).emitters)
    counts = (wrong_count, alarms["id_changed"], alarms["spoof_suspected"])
    return [len(capture_counts), emitter_count, format_count(is_named), *counts]


def find_second_half(traffic, sensor):
    indices = [index for index, name in enumerate(traffic.sensors) if name == sensor]
    return indices[len(indices) // 2 :]


def replace_ids(traffic, indices, claimed_id):
    return [claimed_id if index in indices else sensor for index, sensor in enumerate(traffic.sensors)]


def measure_id_change(traffic, sensor, model_path):
    """Return whether id_changed came in time, and whether the name held: no other name, and no second emitter."""
    indices = find_second_half(traffic, sensor)
    verdicts, events = run_flowgraph(traffic, replace_ids(traffic, indices, "new"), model_path)
    is_timely = any(
        (event["event"], event["emitter_id"]) == ("id_changed", sensor) and index in indices[:EVENT_BURST_LIMIT]
        for index, event in events
    )
    names = {verdicts[index]["emitter_id"] for index in indices}
    return is_timely, names - {"unknown"} == {sensor} and "new" not in load_model(model_path).emitters


def measure_spoof(traffic, attacker, victim, model_path):
    """Return whether spoof_suspected came in time, and whether none of the attacker's bursts entered the model."""
    indices = find_second_half(traffic, attacker)
    verdicts, events = run_flowgraph(traffic, replace_ids(traffic, indices, victim), model_path)
    is_timely = any(
        (event["event"], event["emitter_id"]) == ("spoof_suspected", victim) and index in indices[:EVENT_BURST_LIMIT]
        for index, event in events
    )
    spoof_times = [sum(traffic.main_bursts[index].meta["rx_time"]) for index in indices]
    stored_times = np.concatenate([item.gallery.times for item in load_model(model_path).signal_classes])
    is_verified = any(verdicts[index]["verified"] for index in indices)
    return is_timely, not is_verified and not np.isin(spoof_times, stored_times).any()


def measure_clusters(traffic, left_out, model_path):
    """Return the purity of each left-out sensor's largest cluster, and the fraction of its bursts in that cluster."""
    claimed_ids = [None if sensor in left_out else sensor for sensor in traffic.sensors]
    run_flowgraph(traffic, claimed_ids, model_path)
    model = load_model(model_path)
    model.clusters = ()
    verdicts = model.create_tracker().identify(traffic.main_bursts)
    pairs = Counter((verdict.cluster_id, sensor) for verdict, sensor in zip(verdicts, traffic.sensors, strict=True))
    results = []
    for sensor in left_out:
        counts = Counter({cluster_id: n for (cluster_id, name), n in pairs.items() if name == sensor and cluster_id})
        cluster_id, count = (counts.most_common(1) or [(None, 0)])[0]
        cluster_size = sum(n for (other_id, _), n in pairs.items() if other_id == cluster_id)
        results.append((count / max(cluster_size, 1), count / traffic.sensors.count(sensor)))
    return results


def measure_scenarios(traffic, directory):
    def get_new_path():
        shutil.rmtree(directory / "models", ignore_errors=True)
        (directory / "models").mkdir()
        return directory / "models" / "model.fsei"

    sensors = sorted(set(traffic.sensors))
    changes = [measure_id_change(traffic, sensor, get_new_path()) for sensor in sensors]
    spoofs = [measure_spoof(traffic, *pair, get_new_path()) for pair in permutations(sensors, 2)]
    clusters = [row for pair in combinations(sensors, 2) for row in measure_clusters(traffic, pair, get_new_path())]
    purities, completeness = zip(*clusters, strict=True)
    counts = [format_count(column) for rows in (changes, spoofs) for column in zip(*rows, strict=True)]
    return [*counts, f"{100 * min(purities):.0f}", format_mean_and_std(completeness)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watch", nargs="*", default=SETS, help="The sets to pipe into fsei watch.")
    parser.add_argument("--scenarios", nargs="*", default=("sl109h", "watchman", "elv-ws2000"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        rows = [
            [name, *measure_watch(join_captures(name, directory), directory / f"{name}.fsei")]
            for name in arguments.watch
        ]
        headings = ["set", "devices", "emitters", "named after five", "wrong", "id_changed", "spoof_suspected"]
        print_table("fsei watch --decoder rtl_433 --learn", headings, rows)
        rows = [[name, *measure_scenarios(join_captures(name, directory), directory)] for name in arguments.scenarios]
        headings = ["set", "id_changed", "name holds", "spoof_suspected", "template stays", "purity", "completeness"]
        print_table("Changed IDs, spoofs and clusters", headings, rows)


if __name__ == "__main__":
    main()
