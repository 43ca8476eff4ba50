import numpy as np
import pmt
import pytest
from gnuradio import blocks, fsei, gr

from flowgraphs import get_stored_messages, make_file_source, make_pdu, make_tag, run_messages, run_stream, unpack_pdu
from fsei_core import FseiError
from signals import make_tone_bursts

IQ = make_tone_bursts(200_000, [(30_000, 34_000), (100_000, 120_000), (197_000, 200_000)])


def run_detector(source, detector):
    return [unpack_pdu(message) for message in run_stream(source, detector, output="pdus")]


def make_tagged_source(*tags):
    return blocks.vector_source_c(IQ.tolist(), tags=tags)


def make_time_tag(offset, seconds, fraction):
    return make_tag(offset, "rx_time", pmt.make_tuple(pmt.from_uint64(seconds), pmt.from_double(fraction)))


def test_each_burst_is_published_completely_including_the_last(tmp_path):
    IQ.tofile(tmp_path / "a")
    bursts = run_detector(make_file_source(tmp_path / "a"), fsei.burst_detector(250e3))
    assert [metadata["start_sample"] for metadata, _ in bursts] == pytest.approx([30_000, 100_000, 197_000], abs=100)
    for metadata, iq in bursts:
        np.testing.assert_array_equal(iq, IQ[metadata["start_sample"] :][: metadata["sample_count"]])
        assert (metadata["sample_rate"], round(metadata["snr_db"])) == (250e3, 30)


def test_tags_give_each_burst_its_time_rate_and_frequency():
    tuning_tags = make_tag(0, "rx_rate", pmt.from_double(1e6)), make_tag(0, "rx_freq", pmt.from_double(868e6))
    metadata, _ = run_detector(
        make_tagged_source(make_time_tag(0, 1_700_000_000, 0.99), *tuning_tags), fsei.burst_detector(2e6)
    )[0]
    assert (metadata["sample_rate"], metadata["center_frequency"]) == (1e6, 868e6)
    assert metadata["rx_time"] == (1_700_000_001, pytest.approx(metadata["start_sample"] / 1e6 - 0.01))


@pytest.mark.parametrize("event", [make_tag(110_000, "rx_freq", pmt.from_double(1e8)), make_time_tag(110_000, 99, 0)])
def test_a_retune_or_an_overflow_ends_the_open_burst(event):
    bursts = [
        metadata
        for metadata, _ in run_detector(make_tagged_source(make_time_tag(0, 5, 0), event), fsei.burst_detector(250e3))
    ]
    assert bursts[1]["start_sample"] + bursts[1]["sample_count"] == bursts[2]["start_sample"] == 110_000


def test_invalid_tag_is_counted_and_the_next_valid_one_is_applied():
    detector = fsei.burst_detector(250e3)
    tags = make_tag(0, "rx_rate", pmt.intern("fast")), make_tag(60_000, "rx_rate", pmt.from_double(1e6))
    assert [metadata["sample_rate"] for metadata, _ in run_detector(make_tagged_source(*tags), detector)] == [1e6, 1e6]
    assert detector.malformed == 1


def test_the_threshold_can_be_set():
    detector = fsei.burst_detector(250e3)
    detector.set_threshold_db(40)
    assert run_detector(make_tagged_source(), detector) == []


@pytest.mark.parametrize("options", [{"sample_rate": 0}, {"max_gap": -1}, {"on_overload": "x"}, {"model_path": "no"}])
def test_invalid_settings_fail_at_construction(options):
    with pytest.raises(FseiError):
        fsei.burst_detector(**{"sample_rate": 1e6} | options)


def test_configured_tuning_applies_after_a_translating_decimator_and_tracks_retunes():
    radio_tags = [(0, "rx_rate", 2e6), (0, "rx_freq", 100e6), (60_000, "rx_freq", 101e6)]
    source = make_tagged_source(*(make_tag(offset, key, pmt.from_double(value)) for offset, key, value in radio_tags))
    bursts = run_detector(source, fsei.burst_detector(250e3, center_frequency=100.3e6))
    assert [(metadata["sample_rate"], metadata["center_frequency"]) for metadata, _ in bursts[:2]] == [
        (250e3, 100.3e6),
        (250e3, 101.3e6),
    ]


def test_unknown_source_frequency_keeps_the_configured_frequency(tmp_path):
    path = tmp_path / "a_250k.cf32"
    IQ.tofile(path)
    metadata, _ = run_detector(fsei.recording_source(path), fsei.burst_detector(250e3, center_frequency=1e8))[0]
    assert metadata["center_frequency"] == 1e8


@pytest.mark.parametrize(
    ("tagged_rate", "expected_rate"),
    [(260e3, 260e3), (300e3, 300e3), (240e3, 240e3), (2.4e6, 250e3), (0, 250e3), (-1, 250e3), (np.nan, 250e3)],
)
def test_a_rounded_rate_applies_and_a_decimated_or_unknown_one_does_not(tagged_rate, expected_rate):
    source = make_tagged_source(make_tag(0, "rx_rate", pmt.from_double(tagged_rate)))
    bursts = run_detector(source, fsei.burst_detector(250e3))
    assert [metadata["sample_rate"] for metadata, _ in bursts] == pytest.approx([expected_rate] * 3)


@pytest.mark.parametrize(("decimation", "expected_rate"), [(1, 1e6), (4, 250e3)])
def test_the_recording_source_rate_applies_unless_the_stream_is_decimated(tmp_path, decimation, expected_rate):
    path = tmp_path / "a_1000k.cf32"
    np.repeat(IQ, decimation).tofile(path)
    flowgraph = gr.top_block()
    detector = fsei.burst_detector(250e3)
    store = blocks.message_debug()
    flowgraph.connect(fsei.recording_source(path), blocks.keep_one_in_n(gr.sizeof_gr_complex, decimation), detector)
    flowgraph.msg_connect(detector, "pdus", store, "store")
    flowgraph.run()
    assert [unpack_pdu(message)[0]["sample_rate"] for message in get_stored_messages(store)] == [expected_rate] * 3


@pytest.mark.parametrize(("dtype", "scale", "offset"), [("u1", 127, 127.5), ("i1", 127, 0), ("<i2", 32767, 0)])
def test_integers_read_as_complex_floats_are_reported(tmp_path, capfd, dtype, scale, offset):
    integers = np.round(IQ.view(np.float32) * scale + offset).astype(dtype)
    integers.tofile(tmp_path / "a")
    run_detector(make_file_source(tmp_path / "a"), fsei.burst_detector(250e3))
    assert "".join(capfd.readouterr()).count("read as complex floats") == 1
    run_messages([make_pdu(integers.view(np.complex64)[:2000])], fsei.burst_sink(tmp_path / "set"), output=None)
    assert "read as complex floats" in "".join(capfd.readouterr())
