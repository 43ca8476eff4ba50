import json
import threading

import numpy as np
import pmt
import pytest
from gnuradio import blocks, fsei, gr
from gnuradio.fsei.runtime.model_access import ModelRunner

from flowgraphs import TIMEOUT_SECONDS, MessageCollector, get_values, make_file_source, run_stream
from fsei_core import FseiError, open_recording
from signals import read_capture

OVERLOAD_BURST_COUNT = 1500


class VerdictCollector(MessageCollector):
    def wait_until_identified_as(self, emitter_id, consecutive_count=10, max_message_count=5000):
        """Wait for consecutive verdicts with `emitter_id`. Verdicts that were already in flight may precede them."""
        match_count = 0
        for _ in range(max_message_count):
            verdict = pmt.to_python(self.messages.get(timeout=TIMEOUT_SECONDS))
            match_count = match_count + 1 if verdict["emitter_id"] == emitter_id else 0
            if match_count == consecutive_count:
                return
        pytest.fail(f"no {consecutive_count} consecutive verdicts of {emitter_id!r} in {max_message_count} messages")


class ArraySource(gr.sync_block):
    """Streams `iq`, and sets `exhausted` once the last sample is in the output buffer."""

    def __init__(self, iq):
        gr.sync_block.__init__(self, "array_source", None, [np.complex64])
        self.remaining_samples = iq
        self.exhausted = threading.Event()

    def work(self, input_items, output_items):
        chunk = self.remaining_samples[: len(output_items[0])]
        if not len(chunk):
            self.exhausted.set()
            return -1
        output_items[0][: len(chunk)] = chunk
        self.remaining_samples = self.remaining_samples[len(chunk) :]
        return len(chunk)


@pytest.fixture
def overload_stream(query_examples):
    return np.tile(np.pad(query_examples[0].burst.iq, (0, 3000)), OVERLOAD_BURST_COUNT)


def run_identify_command(run_cli, model_path, path):
    return [json.loads(line) for line in run_cli("identify", model_path, path, "--json").out.splitlines()]


@pytest.mark.parametrize("method", ["physical", "fusion", "icvmd-sat"])
def test_verdicts_match_the_identify_command(run_cli, get_model_path, dataset_directory, tmp_path, method):
    path = tmp_path / "a_1000k.cf32"
    captures = [iq / iq[:5000].std() for iq in map(read_capture, sorted(dataset_directory.glob("test/*")))]
    np.concatenate(captures)[:-12_000].tofile(path)  # The last burst ends with the file.
    expected = run_identify_command(run_cli, get_model_path(method), path)
    messages = run_stream(make_file_source(path), fsei.identifier(get_model_path(method), 1e6))
    assert len(messages) == 6
    for message, record in zip(messages, expected, strict=True):
        actual = pmt.to_python(message)
        assert actual.pop("time") > 1.7e9  # The host's, since the file states none.
        assert actual | {"file": str(path)} == pytest.approx(record, abs=0.02)


def test_stream_outside_the_model_band_is_rejected(model_path):
    with pytest.raises(FseiError, match="retune"):
        fsei.identifier(model_path, 1e6, center_frequency=868e6)


def test_wait_mode_classifies_every_burst(get_model_path, overload_stream, tmp_path):
    overload_stream.tofile(tmp_path / "a")
    identifier = fsei.identifier(get_model_path("icvmd-sat"), 1e6, on_overload="wait")
    assert len(run_stream(make_file_source(tmp_path / "a"), identifier)) == OVERLOAD_BURST_COUNT
    assert identifier.dropped == 0


def test_drop_mode_discards_and_counts_the_oldest_bursts(model_path, overload_stream, monkeypatch):
    source = ArraySource(overload_stream)
    classify_items = ModelRunner.classify_items

    def classify_after_end_of_stream(*arguments):
        assert source.exhausted.wait(TIMEOUT_SECONDS)
        return classify_items(*arguments)

    monkeypatch.setattr(ModelRunner, "classify_items", classify_after_end_of_stream)
    identifier = fsei.identifier(model_path, 1e6, on_overload="drop")
    start_samples = get_values(run_stream(source, identifier), "start_sample")

    assert identifier.malformed == 0
    assert len(start_samples) + identifier.dropped == OVERLOAD_BURST_COUNT
    # Only the blocked batch (64 bursts), the queue (256) and the bursts in the stream buffer can remain.
    assert identifier.dropped > 1000
    burst_period = len(overload_stream) // OVERLOAD_BURST_COUNT
    newest_indices = [round(start_sample / burst_period) for start_sample in start_samples[-100:]]
    assert newest_indices == list(range(OVERLOAD_BURST_COUNT - 100, OVERLOAD_BURST_COUNT))


def test_lock_stop_restart_and_control_while_running(model_path, dataset_directory):
    original_bytes = model_path.read_bytes()
    flowgraph = gr.top_block()
    identifier = fsei.identifier(model_path, 1e6)
    collector = VerdictCollector()
    source = make_file_source(dataset_directory / "strangers/fake-radio01/run01.sigmf-data", repeat=True)
    flowgraph.connect(source, blocks.throttle(gr.sizeof_gr_complex, 3e6), identifier)
    flowgraph.msg_connect(identifier, "ids", collector, "ids")
    flowgraph.start()
    try:
        assert set(get_values(collector.wait_for_messages(6), "emitter_id")) == {"unknown"}
        identifier.enroll_next("new", 2)
        flowgraph.lock()
        flowgraph.unlock()
        collector.wait_until_identified_as("new")
        flowgraph.stop()
        flowgraph.wait()
        assert model_path.read_bytes() != original_bytes
        model_path.write_bytes(original_bytes)
        identifier.reload()
        flowgraph.start()
        collector.wait_until_identified_as("unknown")
    finally:
        flowgraph.stop()
        flowgraph.wait()
    assert identifier.malformed == 0


@pytest.mark.parametrize(("name", "is_detached"), [("inline.dat", False), ("detached.cf32", True)])
def test_file_meta_recordings_open_without_options(run_cli, model_path, dataset_directory, tmp_path, name, is_detached):
    iq = read_capture(dataset_directory / "test/radio02")
    extras = pmt.to_pmt({"rx_freq": 433.92e6})
    sink = blocks.file_meta_sink(
        gr.sizeof_gr_complex, str(tmp_path / name), 1e6, 1, blocks.GR_FILE_FLOAT, True, 1000, extras, is_detached
    )
    flowgraph = gr.top_block()
    flowgraph.connect(blocks.vector_source_c(iq.tolist()), sink)
    flowgraph.run()
    sink.close()
    actual = run_identify_command(run_cli, model_path, name)
    expected = run_identify_command(run_cli, model_path, dataset_directory / "test/radio02/run01")
    for key in ("emitter_id", "start_sample", "confidence", "center_frequency"):
        assert [record[key] for record in actual] == [record[key] for record in expected]


def test_stop_loses_no_detected_burst(model_path, dataset_directory, tmp_path):
    flowgraph = gr.top_block()
    detector = fsei.burst_detector(0, model_path)
    classifier = fsei.classifier(model_path)
    collector = MessageCollector()
    flowgraph.connect(make_file_source(dataset_directory / "test/radio01/run01.sigmf-data", repeat=True), detector)
    for consumer in (classifier, fsei.burst_sink(tmp_path / "bursts")):
        flowgraph.msg_connect(detector, "pdus", consumer, "pdus")
    for consumer in (collector, fsei.verdict_log(tmp_path / "log")):
        flowgraph.msg_connect(classifier, "ids", consumer, "ids")
    flowgraph.start()
    collector.wait_for_messages(100)
    flowgraph.stop()
    flowgraph.wait()
    burst_count = sum(len(open_recording(file).annotations) for file in tmp_path.glob("bursts/*-meta"))
    assert len((tmp_path / "log").read_text().splitlines()) == burst_count
