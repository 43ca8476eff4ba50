"""Throughput and latency of the blocks in real flowgraphs."""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pmt
import torch
from gnuradio import blocks, fsei, gr
from gnuradio.fsei.runtime.pmt_conversion import to_burst, to_dictionary, to_pdu
from threadpoolctl import threadpool_limits

import peers
from common import measure_median_times, print_table
from fsei_core import Burst, icvmd
from fsei_core.parallel import count_allowed_cores
from fsei_training.simulation import hammerstein
from fsei_training.simulation.sensors import create_sensor_radios, simulate_sensor_stream
from workloads import SEED, make_radio_dataset, make_stream, make_wifi_dataset, train_and_save_model

POLL_INTERVAL_SECONDS = 0.005
STREAM_SAMPLE_RATE = 20e6
BURST_PERIOD_SAMPLES = 100_000
DETECTOR_BURST_COUNT = 1000
WIFI_BURST_COUNT = 6000
THREAD_COUNTS = sorted({1, count_allowed_cores()})


def run_messages(block, messages, output="ids"):
    """Queue `messages` on `pdus`, run until `block` has published as many on `output`, and return those."""
    top_block = gr.top_block()
    store = blocks.message_debug()
    top_block.msg_connect(block, output, store, "store")
    for message in messages:
        block._post(pmt.intern("pdus"), message)
    top_block.start()
    while store.num_messages() < len(messages):
        time.sleep(POLL_INTERVAL_SECONDS)
    top_block.stop()
    top_block.wait()
    top_block.disconnect_all()
    return [store.get_message(index) for index in range(len(messages))]


def compute_best_matches(classifier, pdus):
    return [to_dictionary(message)["best_match"] for message in run_messages(classifier, pdus)]


def compare_with_onnx(workload, classifiers, peer_model, pdus, example_pdu):
    """Yield a row for each of `classifiers`, by thread count, against the faster ONNX block that this count allows."""
    example_inputs = peer_model.prepare_burst(to_burst(example_pdu)).inputs
    blocks_by_name = {("fsei", count): classifier for count, classifier in classifiers.items()}
    for count in classifiers:
        blocks_by_name["onnx", count] = peers.create_onnx_block_type(peer_model, example_inputs, count)()
    functions = {name: partial(run_messages, block, pdus) for name, block in blocks_by_name.items()}
    seconds = measure_median_times(functions, 3)
    for count in classifiers:
        peer_seconds = min(seconds["onnx", peer_count] for peer_count in classifiers if peer_count <= count)
        yield (
            f"`classifier`, {workload}, threads={count}",
            f"{len(pdus) / seconds['fsei', count]:,.0f} bursts/s",
            f"ONNX Runtime block: {len(pdus) / peer_seconds:,.0f} bursts/s",
            f"{peer_seconds / seconds['fsei', count]:.1f}×",
        )


def create_classifiers(model_path):
    return {count: fsei.classifier(model_path, "cpu", threads=count) for count in THREAD_COUNTS}


def benchmark_networks(directory):
    cases = (("paper's CVCNN", "hda-dml", 6000, 100), ("TCN-SAM", "icvmd-sat", 2048, 1000))
    for name, method, burst_length, burst_count in cases:
        model_path = directory / f"{method}.fsei"
        pdus = [to_pdu(example.burst) for example in make_radio_dataset(4, burst_count // 4, burst_length).examples]
        dataset = make_radio_dataset(4, 8, burst_length)
        model = train_and_save_model(model_path, dataset, method=method, preset="paper", steps=40)
        classifiers = create_classifiers(model_path)
        float32_classifier = fsei.classifier(model_path, "cpu", precision="float32")
        best_matches = compute_best_matches(classifiers[1], pdus)
        agreement = np.mean(np.equal(best_matches, compute_best_matches(float32_classifier, pdus)))
        workload = f"{name}, {burst_length} samples ({agreement:.1%} as in float32)"
        yield from compare_with_onnx(workload, classifiers, model, pdus, pdus[0])
        if model.signal_classes[0].encoder.icvmd:
            parts = run_messages(fsei.icvmd(model_path), pdus, "pdus")
            yield from compare_with_onnx(f"{name}, behind `icvmd`", classifiers, model, parts, pdus[0])


def benchmark_wifi(directory):
    """Ten enrolled cards and two strangers, in random order. The peer runs the paper's CVCNN on the same preambles."""
    dataset = make_wifi_dataset(10, 5)
    model_path = directory / "wifi.fsei"
    model = train_and_save_model(model_path, dataset, validate=True)
    peer_model = train_and_save_model(directory / "peer.fsei", dataset, method="hda-dml", preset="paper", steps=5)
    examples = make_wifi_dataset(12, 40).examples
    examples = [examples[index] for index in np.random.default_rng(SEED).integers(len(examples), size=WIFI_BURST_COUNT)]
    pdus = [to_pdu(example.burst) for example in examples]
    classifiers = create_classifiers(model_path)
    pairs = zip(compute_best_matches(classifiers[1], pdus), examples, strict=True)
    accuracy = np.mean([name == example.label for name, example in pairs if example.label in model.emitters])
    workload = f"WiFi, 256 samples, {'with' if model.has_encoder else 'no'} network ({accuracy:.1%} correct)"
    yield from compare_with_onnx(workload, classifiers, peer_model, pdus, pdus[0])


def benchmark_decoding(directory):
    """Whole packets of 0.1 s through `rtl433_decoder`, `claim_matcher` and a learning `classifier`."""
    radios = create_sensor_radios(5)
    for sample_rate, burst_count in ((250e3, 200), (2e6, 20)):
        packets = [
            simulate_sensor_stream([(radio, index)], index, gap_seconds=0.002, sample_rate=sample_rate)
            for index, radio in enumerate(radios)
        ]
        pdus = []
        for index in range(burst_count):
            meta = {"sample_rate": sample_rate, "start_sample": index * round(sample_rate)}
            pdus.append(to_pdu(Burst(packets[index % len(packets)], meta)))
        decoder = fsei.rtl433_decoder()
        decoded_pdus = run_messages(decoder, pdus, "pdus")
        learner = fsei.classifier(directory / f"learned{sample_rate:.0f}.fsei", learn=True)
        functions = {
            "`rtl433_decoder`": partial(run_messages, decoder, pdus, "pdus"),
            "`claim_matcher`, no claims": partial(run_messages, fsei.claim_matcher(timeout=0.001), pdus, "pdus"),
            "`classifier`, learning": partial(run_messages, learner, decoded_pdus),
        }
        for name, seconds in measure_median_times(functions, 3).items():
            yield f"{name}, {len(packets[0]):,} samples", f"{burst_count / seconds:,.0f} bursts/s", "", ""


def benchmark_live_source(directory):
    for sample_count in (10**6, 10**8):
        path = directory / "live.cu8"
        path.write_bytes(np.random.default_rng(SEED).bytes(2 * sample_count))
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as writer:
            top_block = gr.top_block()
            start_time = time.perf_counter()
            source = fsei.live_source(f"/dev/fd/{writer.stdout.fileno()}", 1e6, sample_format="cu8")
            top_block.connect(source, blocks.null_sink(gr.sizeof_gr_complex))
            top_block.run()
            throughput = sample_count / (time.perf_counter() - start_time) / 1e6
        yield f"`live_source`, a pipe of {sample_count:,} cu8 samples", f"{throughput:,.0f} MS/s", "", ""


def benchmark_icvmd(directory):
    signals = hammerstein.generate_signals(hammerstein.EMITTERS[2], 2000, 4, np.random.default_rng(SEED))[0]
    block = fsei.icvmd()
    pdus = [to_pdu(Burst(signal)) for signal in signals]
    functions = {
        "block": lambda: run_messages(block, pdus, "pdus"),
        "function": lambda: [icvmd(signal).parts for signal in signals],
    }
    seconds = measure_median_times(functions, 15)
    megasamples = signals.size / 1e6
    yield (
        "`icvmd`, 2100 samples",
        f"{megasamples / seconds['block']:.1f} MS/s",
        f"the function: {megasamples / seconds['function']:.1f} MS/s",
        f"{seconds['function'] / seconds['block']:.2f}×",
    )


def benchmark_detector(directory):
    path = directory / "detector.cf32"
    make_stream(make_radio_dataset(4, 4), DETECTOR_BURST_COUNT, BURST_PERIOD_SAMPLES).tofile(path)

    def run_fsei_detector():
        top_block = gr.top_block()
        detector = fsei.burst_detector(STREAM_SAMPLE_RATE, max_gap=1e-4)
        store = blocks.message_debug()
        top_block.connect(blocks.file_source(gr.sizeof_gr_complex, str(path)), detector)
        top_block.msg_connect(detector, "pdus", store, "store")
        top_block.run()
        assert store.num_messages() == DETECTOR_BURST_COUNT

    def run_standard_detector():
        top_block = gr.top_block()
        peers.connect_standard_detector(top_block, blocks.file_source(gr.sizeof_gr_complex, str(path)), 0.02)
        top_block.run()

    seconds = measure_median_times({"fsei": run_fsei_detector, "standard": run_standard_detector}, 3)
    megasamples = DETECTOR_BURST_COUNT * BURST_PERIOD_SAMPLES / 1e6
    yield (
        "`burst_detector`",
        f"{megasamples / seconds['fsei']:.0f} MS/s",
        f"standard blocks: {megasamples / seconds['standard']:.0f} MS/s",
        f"{seconds['standard'] / seconds['fsei']:.1f}×",
    )


def measure_sink_seconds(sink, port, pdus):
    top_block = gr.top_block()
    top_block.msg_connect(fsei.icvmd(), "pdus", sink, port)  # A block runs only if it is connected.
    for pdu in pdus:
        sink._post(pmt.intern(port), pdu)
    start_time = time.perf_counter()
    top_block.start()
    top_block.stop()
    top_block.wait()
    return time.perf_counter() - start_time


def measure_source_seconds(path, output):
    top_block = gr.top_block()
    start_time = time.perf_counter()
    source = fsei.recording_source(path, output)
    if output == "stream":
        top_block.connect(source, blocks.null_sink(gr.sizeof_gr_complex))
    else:
        top_block.msg_connect(source, "pdus", blocks.message_debug(), "store")
    top_block.run()
    return time.perf_counter() - start_time


def benchmark_sinks_and_source(directory):
    sink_ports = {"burst_sink": "pdus", "rotation_sink": "pdus", "cutmix_sink": "pdus", "verdict_log": "ids"}
    for burst_length, burst_count in ((2048, 2000), (1_000_000, 15)):
        iq = np.resize(make_radio_dataset(1, 1).examples[0].burst.iq, burst_length)
        pdus = [to_pdu(Burst(iq, {"sample_rate": 1e6, "label": "a", "emitter_id": "a"}))] * burst_count
        for name, port in sink_ports.items():
            sink = getattr(fsei, name)(str(directory / f"{name}{burst_length}"))
            seconds = measure_sink_seconds(sink, port, pdus)
            yield f"`{name}`, {burst_length:,} samples", f"{burst_count / seconds:,.0f} bursts/s", "", ""
        for output in ("stream", "pdus"):
            seconds = measure_source_seconds(directory / f"burst_sink{burst_length}", output)
            throughput = f"{burst_length * burst_count / seconds / 1e6:,.0f} MS/s"
            yield f"`recording_source`, {output}, bursts of {burst_length:,}", throughput, "", ""


def main():
    benchmarks = {
        "wifi": benchmark_wifi,
        "networks": benchmark_networks,
        "icvmd": benchmark_icvmd,
        "detector": benchmark_detector,
        "decoding": benchmark_decoding,
        "live": benchmark_live_source,
        "others": benchmark_sinks_and_source,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="PART", help=", ".join(benchmarks))
    names = parser.parse_args().only or benchmarks
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        rows = [row for name in names for row in benchmarks[name](Path(temporary_directory))]
    print_table("Flowgraphs", ["workload", "gr-fsei", "baseline", "ratio"], rows)


if __name__ == "__main__":
    main()
