import os

import numpy as np
import pmt
import pytest
from gnuradio import blocks, fsei, gr

from flowgraphs import run_chain, unpack_pdu
from fsei_core import Burst, FseiError, open_recording
from fsei_core.io.dataset_writer import DatasetWriter
from signals import read_capture


def test_the_stream_has_the_samples_the_tuning_and_the_labels(dataset_directory):
    path = dataset_directory / "test/radio01/run01"
    flowgraph = gr.top_block()
    sink = blocks.vector_sink_c()
    flowgraph.connect(fsei.recording_source(path, repeat=True), blocks.head(gr.sizeof_gr_complex, 70_000), sink)
    flowgraph.run()
    np.testing.assert_array_equal(sink.data(), np.resize(read_capture(path.parent), 70_000))
    labels = [(annotation.start, "label", "radio01") for annotation in open_recording(path).annotations]
    tags = sorted((tag.offset, str(tag.key), pmt.to_python(tag.value)) for tag in sink.tags())
    assert tags[:4] == [(0, "rx_freq", 433.92e6), (0, "rx_rate", 1e6), *labels]


def test_pdus_are_labeled_by_annotation_or_directory(dataset_directory, model_path, tmp_path):
    (tmp_path / "data/shed").mkdir(parents=True)
    read_capture(dataset_directory / "test/radio01").tofile(tmp_path / "data/shed/a.cf32")
    for path, labels in (
        (dataset_directory / "test/radio02/run01", ["radio02"] * 2),
        (tmp_path / "data", ["shed"] * 2),
    ):
        messages = run_chain(fsei.recording_source(path, "pdus", 1e6, model_path=model_path), output="pdus")
        assert [unpack_pdu(message)[0]["label"] for message in messages] == labels


def test_unreadable_recording_fails_at_construction(dataset_directory, model_path, tmp_path):
    read_capture(dataset_directory / "test/radio01").tofile(tmp_path / "a.cf32")
    for name, error_pattern in (("a.cf32", "sample rate"), ("b.cf32", "no such file")):
        with pytest.raises(FseiError, match=error_pattern):
            fsei.recording_source(tmp_path / name)
    with pytest.raises(FseiError, match="a.cf32.*retune"):
        fsei.recording_source(tmp_path, "pdus", 1e6, 868e6, model_path=model_path)


@pytest.fixture
def stored_bursts(tmp_path):
    """Bursts of several lengths, tunings and labels, in `tmp_path` as a sink writes them. They fill several chunks."""
    bursts = []
    writer = DatasetWriter(tmp_path)
    for index, length in enumerate([2048, 100_000, 5, 3000] * 3 + [100] * 300):
        meta = {"sample_rate": 1e6, "center_frequency": 433e6 + index % 2, "rx_time": (1_700_000_000 + index, 0.25)}
        bursts.append(Burst(np.arange(length, dtype=np.complex64) + 1j * index, meta | {"label": f"radio{index % 3}"}))
        writer.add(bursts[-1], bursts[-1].meta["label"])
    writer.close()
    return bursts


def test_each_stored_burst_is_tagged_in_the_stream(stored_bursts, tmp_path):
    flowgraph = gr.top_block()
    sink = blocks.vector_sink_c()
    flowgraph.connect(fsei.recording_source(tmp_path), sink)
    flowgraph.run()
    np.testing.assert_array_equal(sink.data(), np.concatenate([burst.iq for burst in stored_bursts]))
    meta_keys = {"rx_rate": "sample_rate", "rx_freq": "center_frequency", "rx_time": "rx_time", "label": "label"}
    expected = []
    start = 0
    for burst in stored_bursts:
        expected += [(start, tag_key, burst.meta[meta_key]) for tag_key, meta_key in meta_keys.items()]
        start += len(burst.iq)
    assert sorted((tag.offset, str(tag.key), pmt.to_python(tag.value)) for tag in sink.tags()) == sorted(expected)


def test_each_stored_burst_is_published_with_its_own_metadata(stored_bursts, tmp_path):
    messages = run_chain(fsei.recording_source(tmp_path, "pdus"), output="pdus")
    for message, burst in zip(messages, stored_bursts, strict=True):
        metadata, iq = unpack_pdu(message)
        np.testing.assert_array_equal(iq, burst.iq)
        assert metadata.items() >= (burst.meta | {"sample_count": len(iq)}).items()


def test_a_file_that_is_truncated_during_playback_is_reported(stored_bursts, tmp_path):
    source = fsei.recording_source(tmp_path, "pdus")
    os.truncate(tmp_path / "bursts-00001.sigmf-data", 2**20)
    assert 0 < len(run_chain(source, output="pdus")) < len(stored_bursts)
    assert source.malformed == 1
