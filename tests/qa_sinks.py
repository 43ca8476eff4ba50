"""burst_sink, rotation_sink and cutmix_sink."""

import subprocess
import sys

import numpy as np
import pmt
import pytest
import sigmf
from gnuradio import fsei

from flowgraphs import limit_file_size, make_pdu, run_chain, run_messages
from fsei_core import open_recording
from fsei_training import train
from signals import make_noise


def read_bursts(directory):
    recordings = map(open_recording, sorted(directory.glob("*.sigmf-meta")))
    return [
        (annotation, recording.read_burst(annotation))
        for recording in recordings
        for annotation in recording.annotations
    ]


@pytest.mark.parametrize(("sink", "count"), [("burst_sink", 24), ("rotation_sink", 96), ("cutmix_sink", 47)])
def test_a_recorded_set_is_valid_sigmf_and_trains_a_model(dataset_directory, query_examples, tmp_path, sink, count):
    run_chain(fsei.recording_source(dataset_directory / "enrol", "pdus"), getattr(fsei, sink)(tmp_path), output=None)
    sigmf.fromfile(tmp_path / "bursts-00001").validate()
    assert len(read_bursts(tmp_path)) == count
    model = train(tmp_path, steps=20)
    verdicts = model.identify(example.burst for example in query_examples)
    assert [verdict.best_match for verdict in verdicts] == [example.label for example in query_examples]


def test_labels_come_from_the_pdu_or_the_block_and_nothing_is_overwritten(tmp_path):
    sink = fsei.burst_sink(tmp_path / "set", "first")
    run_messages([make_pdu(make_noise(9)), pmt.PMT_T, make_pdu(make_noise(9), label="../own")], sink, output=None)
    sink.set_label("second")
    run_messages([make_pdu(make_noise(9))], sink, output=None)
    run_messages([make_pdu(make_noise(9))], fsei.burst_sink(tmp_path / "set"), output=None)
    assert [annotation.label for annotation, _ in read_bursts(tmp_path / "set")] == ["first", "../own", "second", None]
    assert sink.malformed == 1 and [path.name for path in tmp_path.iterdir()] == ["set"]


def test_rotations_reference_their_source_burst(tmp_path):
    run_messages([make_pdu(make_noise(9))], fsei.rotation_sink(tmp_path, "a"), output=None)
    annotations, bursts = zip(*read_bursts(tmp_path), strict=True)
    np.testing.assert_array_equal(
        [burst.iq for burst in bursts], [make_noise(9) * phasor for phasor in (1, 1j, -1, -1j)]
    )
    assert all(annotation.fields["sources"] == annotations[0].fields["sources"] for annotation in annotations)


def test_a_mixture_keeps_both_labels_the_weight_and_both_sources(tmp_path):
    first_iq = make_noise(500, seed=1)
    second_iq = make_noise(500, seed=2)
    run_messages(
        [make_pdu(first_iq, label="a"), make_pdu(second_iq, label="b")], fsei.cutmix_sink(tmp_path), output=None
    )
    (first, _), (second, _), (annotation, mixed) = read_bursts(tmp_path)
    assert (annotation.label, annotation.fields["other_label"]) == ("b", "a")
    assert 1 > annotation.fields["weight"] == pytest.approx(np.mean(mixed.iq == second_iq))
    assert annotation.fields["sources"] == second.fields["sources"] + first.fields["sources"]


SCRIPT_PROLOGUE = """
import os, resource, sys, threading
from gnuradio import blocks, fsei, gr
flowgraph = gr.top_block()
sink = fsei.burst_sink(sys.argv[1], "a")
source = blocks.file_source(gr.sizeof_gr_complex, sys.argv[2])
detector = fsei.burst_detector(1e6, max_gap=1e-3)
flowgraph.connect(source, detector)
flowgraph.msg_connect(detector, "pdus", sink, "pdus")
"""


def run_recorder(script_body, output_directory, dataset_directory):
    recording_path = dataset_directory / "test/radio01/run01.sigmf-data"
    return subprocess.run([sys.executable, "-c", SCRIPT_PROLOGUE + script_body, output_directory, recording_path])


def test_sigkill_loses_no_burst_older_than_one_second(dataset_directory, tmp_path):
    # A second upstream block that never finishes keeps the sink open, as a live radio would.
    script_body = """flowgraph.msg_connect(fsei.icvmd(), "pdus", sink, "pdus")
threading.Timer(1.5, os.kill, (os.getpid(), 9)).start()
flowgraph.run()"""
    process = run_recorder(script_body, tmp_path, dataset_directory)
    assert process.returncode == -9 and len(read_bursts(tmp_path)) == 2


def test_write_failure_keeps_the_earlier_bursts(dataset_directory, tmp_path):
    script_body = """resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))
flowgraph.run()
sys.exit(sink.malformed)"""
    process = run_recorder(script_body, tmp_path, dataset_directory)
    ((_, burst),) = read_bursts(tmp_path)
    assert process.returncode == 1 and burst.iq.nbytes == (tmp_path / "bursts-00001.sigmf-data").stat().st_size


def test_every_written_burst_is_readable_when_the_metadata_no_longer_fits(tmp_path):
    sink = fsei.burst_sink(tmp_path, "a")
    with limit_file_size(100_000):
        run_messages([make_pdu(make_noise(9))] * 400, sink, output=None)
    bursts = read_bursts(tmp_path)
    assert 0 < sink.malformed == 400 - len(bursts) < 300
    assert sum(burst.iq.nbytes for _, burst in bursts) == (tmp_path / "bursts-00001.sigmf-data").stat().st_size
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".sigmf-data", ".sigmf-meta"]


def test_an_uptime_is_not_recorded_as_a_date(tmp_path):
    pdus = [make_pdu(make_noise(9), rx_time=(seconds, 0.5)) for seconds in (86_400, 1_700_000_000)]
    run_messages(pdus, fsei.burst_sink(tmp_path), output=None)
    dates = [capture.get("core:datetime") for capture in sigmf.fromfile(tmp_path / "bursts-00001").get_captures()]
    assert dates == [None, "2023-11-14T22:13:20.500000000Z"]
