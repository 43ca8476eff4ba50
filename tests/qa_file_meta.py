import numpy as np
import pmt
import pytest
from gnuradio import blocks, gr

from fsei_core import FseiError, open_recording
from signals import make_tone_bursts, read_samples

IQ = make_tone_bursts(4000, [(1000, 3000)])
SAMPLE_RATE = 1000.0
MAX_SEGMENT_LENGTH = 700


def record_file_meta(path, tags=(), is_detached=False, vector_length=1):
    """Write IQ with File Meta Sink. `tags` are (offset, key, PMT value)."""
    stream_tags = [
        gr.tag_utils.python_to_tag((offset, pmt.intern(key), value, pmt.PMT_F)) for offset, key, value in tags
    ]
    source = blocks.vector_source_c(IQ, False, vector_length, stream_tags)
    sink = blocks.file_meta_sink(
        IQ.itemsize * vector_length,
        str(path),
        SAMPLE_RATE,
        1,
        blocks.GR_FILE_FLOAT,
        True,
        MAX_SEGMENT_LENGTH,
        pmt.make_dict(),
        is_detached,
    )
    top_block = gr.top_block()
    top_block.connect(source, sink)
    top_block.run()
    sink.close()
    return path


@pytest.mark.parametrize("is_detached", [False, True])
def test_only_retunes_and_time_gaps_start_a_segment(tmp_path, is_detached):
    tags = [
        (500, "mark", pmt.PMT_T),
        (1500, "mark", pmt.PMT_F),
        (2000, "rx_freq", pmt.from_long(433_920_000)),
        (2500, "rx_freq", pmt.from_long(5_800_000_000)),
        (3000, "rx_time", pmt.make_tuple(pmt.from_uint64(100), pmt.from_double(0))),
        (3500, "rx_freq", pmt.from_uint64(868_000_000)),
    ]
    recording = open_recording(record_file_meta(tmp_path / "a.dat", tags, is_detached))
    np.testing.assert_array_equal(read_samples(recording), IQ)
    assert [(segment.start, segment.center_frequency) for segment in recording.segments] == [
        (0, None),
        (2000, 433.92e6),
        (2500, 5.8e9),
        (3000, 5.8e9),
        (3500, 868e6),
    ]
    assert [sum(segment.time) for segment in recording.segments] == pytest.approx([0, 2, 2.5, 100, 100.5])


def test_vector_items_need_a_channel_or_a_layout(tmp_path):
    path = record_file_meta(tmp_path / "a.dat", vector_length=2)
    with pytest.raises(FseiError, match="vectors of 2 cf32"):
        open_recording(path)
    np.testing.assert_array_equal(read_samples(open_recording(path, channel=1)), IQ[1::2])
    np.testing.assert_array_equal(read_samples(open_recording(path, layout="rows")), IQ)
