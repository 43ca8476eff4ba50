import contextlib
import json
import struct
import zlib

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from fsei_core import FseiError, open_recording
from fsei_core.io.discovery import find_recordings
from fsei_core.io.fields import decode_text, interpret_fields, parse_fields, parse_quantity, parse_time
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import open_recordings
from signals import make_tone, read_samples
from test_formats import IQ, encode_samples, write_sigmf

NOON = 1704110400  # 2024-01-01T12:00:00Z
BINARY_AUXI = struct.pack("<16H9I", 2024, 1, 1, 1, 12, 0, 0, 0, *[0] * 8, 433_920_000, *[0] * 8)
XML_AUXI = (
    f'<?xml version="1.0"?><SDR-XML-Root><Definition RadioCenterFreq="433920000" UTCSeconds="{NOON}"/></SDR-XML-Root>'
)
BURSTS = np.stack([make_tone(200, frequency) for frequency in np.linspace(0.05, 0.2, 40)]).astype(np.complex64)
BURSTS *= np.exp(2j * np.pi * np.random.default_rng(0).random((40, 1))).astype(np.complex64)


def make_chunk(chunk_id, content, size=None):
    return chunk_id + struct.pack("<I", len(content) if size is None else size) + content + bytes(len(content) % 2)


def make_wav(*chunks):
    format_chunk = make_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, 250_000, 1_000_000, 4, 16))
    return make_chunk(b"RIFF", b"WAVE" + format_chunk + b"".join(chunks))


def make_sdriq(iq, bit_count=16, unix_time=NOON):
    header = struct.pack("<IQQII", 250_000, 433_920_000, unix_time, bit_count, 0)
    values = encode_samples(iq, "<i2") if bit_count == 16 else encode_samples(iq, "<i4") >> 8
    return header + struct.pack("<I", zlib.crc32(header)) + bytes(values)


def make_file_meta(iq):
    """Return one segment with an inline header, as File Meta Sink serializes it."""
    fields = {
        "bytes": struct.pack(">BQ", 11, iq.nbytes),
        "strt": struct.pack(">BQ", 11, 150),
        "cplx": b"\0",
        "type": struct.pack(">Bi", 3, 5),
        "size": struct.pack(">Bi", 3, 8),
        "rx_time": struct.pack(">BIBQBd", 12, 2, 11, NOON, 4, 0),
        "rx_rate": struct.pack(">Bd", 4, 250e3),
        "version": struct.pack(">Bi", 3, 0),
    }
    entries = [b"\x09\x07\x02" + struct.pack(">H", len(name)) + name.encode() + value for name, value in fields.items()]
    return b"".join(entries) + b"\x06\x06" + bytes(iq)


def get_tuning(recording):
    return recording.sample_rate, recording.segments[0].center_frequency


def read_bursts(recording):
    return np.stack([recording.read_burst(annotation).iq for annotation in recording.annotations])


@pytest.mark.parametrize("is_auxi_first", [True, False])
@pytest.mark.parametrize(
    "auxi", [BINARY_AUXI, XML_AUXI.encode() + bytes(3), XML_AUXI.encode("utf-16-le") + bytes(4)], ids=len
)
def test_reads_tuning_and_time_from_auxi_chunk(tmp_path, auxi, is_auxi_first):
    chunks = [make_chunk(b"auxi", auxi), make_chunk(b"data", bytes(encode_samples(IQ, "<i2")))]
    (tmp_path / "a.wav").write_bytes(make_wav(*(chunks if is_auxi_first else reversed(chunks))))
    recording = open_recording(tmp_path / "a.wav")
    assert (*get_tuning(recording), recording.segments[0].time) == (250e3, 433.92e6, (NOON, 0))
    np.testing.assert_allclose(read_samples(recording), IQ, atol=1e-4)


def test_reads_wav_whose_size_wrapped_at_4_gib(tmp_path):
    header = make_wav(make_chunk(b"data", b"", size=16_000))
    with (tmp_path / "a.wav").open("wb") as file:
        file.write(header)
        file.seek(2**32, 1)  # The file is sparse.
        file.write(bytes(encode_samples(IQ, "<i2")) + make_chunk(b"auxi", BINARY_AUXI))
    segment = open_recording(tmp_path / "a.wav").segments[0]
    assert (len(segment.samples), segment.center_frequency) == (2**30 + len(IQ), 433.92e6)
    np.testing.assert_allclose(segment.samples.read(2**30, 2**31), IQ, atol=1e-4)


@pytest.mark.parametrize("encoding", ["WAV PCM_24", "RF64 PCM_16", "WAVEX FLOAT", "W64 PCM_16", "FLAC PCM_16"])
def test_reads_second_channel_of_each_audio_encoding(tmp_path, encoding):
    file_format, subtype = encoding.split()
    frames = np.hstack([encode_samples(IQ, "f4"), encode_samples(-IQ, "f4")])
    soundfile.write(tmp_path / "a.wav", frames, 250_000, subtype, format=file_format)
    np.testing.assert_allclose(read_samples(open_recording(tmp_path / "a.wav", channel=1)), -IQ, atol=1e-4)


@pytest.mark.parametrize(("bit_count", "unix_time"), [(16, NOON), (24, NOON * 1000)])
def test_reads_sdriq(tmp_path, bit_count, unix_time):
    (tmp_path / "a.sdriq").write_bytes(make_sdriq(IQ, bit_count, unix_time))
    recording = open_recording(tmp_path / "a.sdriq")
    assert (*get_tuning(recording), recording.segments[0].time) == (250e3, 433.92e6, (NOON, 0))
    np.testing.assert_allclose(read_samples(recording), IQ, atol=1e-4)


SIGMF_SIDECAR = {
    "global": {"core:datatype": "ci16_le", "core:sample_rate": "500 kS/s"},
    "captures": {"core:sample_start": 0, "core:center_frequency": "433920000"},
}
SIDECARS = {
    "BBD_0001.C16 BBD_0001.TXT": "sample_rate=500000\r\ncenter_frequency=433920000\r\n",
    "a.iq a.xml": "<File><DataType>Complex Short</DataType><SampleRate>5e5</SampleRate>"
    "<CenterFrequency>433920000.000</CenterFrequency></File>",
    "a.bin a.bin.json": '{"radio": {"samp_rate": 5e5, "freq_mhz": 433.92}, "format": "sc16"}',
    "a.cs16 a.yaml": "# fs: 1\nsample rate: 500 kHz\ncentre frequency: 433.92 MHz\n",
    "a.bin a.json": json.dumps(SIGMF_SIDECAR),
    "a.dat a.sigmf-meta": json.dumps({"_metadata": SIGMF_SIDECAR}),
}


@pytest.mark.parametrize("names", SIDECARS)
def test_reads_sidecar(tmp_path, names):
    data_name, sidecar_name = names.split()
    encode_samples(IQ, "<i2").tofile(tmp_path / data_name)
    (tmp_path / sidecar_name).write_text(SIDECARS[names])
    (discovered_path,) = find_recordings(tmp_path)
    for path in (discovered_path, tmp_path / data_name):
        assert get_tuning(open_recording(path)) == (500e3, 433.92e6)
        np.testing.assert_allclose(read_samples(open_recording(path)), IQ, atol=1e-4)


def test_decoder_log_is_not_a_sidecar(tmp_path):
    IQ.tofile(tmp_path / "g001_433.92M_250k.cf32")
    (tmp_path / "g001_433.92M_250k.json").write_text('{"time": "@0.2s", "model": "x", "freq": 433.95}')
    assert get_tuning(open_recording(tmp_path / "g001_433.92M_250k.cf32")) == (250e3, 433.92e6)


def test_options_override_header_with_a_warning(tmp_path, caplog):
    path = write_sigmf(tmp_path / "a", IQ.astype(complex), captures=[{"core:frequency": 1e8}])
    with pytest.raises(FseiError, match="look like cf64"):
        open_recording(path)
    recording = open_recording(path, 2e6, 3e8, "cf64")
    assert get_tuning(recording) == (2e6, 3e8)
    np.testing.assert_array_equal(read_samples(recording), IQ)
    assert caplog.text.count("states the") == 3


def test_reads_one_or_every_channel(tmp_path, caplog):
    path = write_sigmf(tmp_path / "a", np.stack([IQ, -IQ], axis=1), global_fields={"core:num_channels": 2})
    first, second = open_recordings(path, ReadOptions(), every_channel=True)
    assert (first.path.name, second.path.name, caplog.text) == ("a.sigmf-meta#0", "a.sigmf-meta#1", "")
    np.testing.assert_array_equal(read_samples(second), -IQ)
    np.testing.assert_array_equal(read_samples(open_recording(path)), IQ)
    assert "--channel" in caplog.text
    with pytest.raises(FseiError, match="no channel 2"):
        open_recording(path, channel=2)


def test_two_real_sigmf_channels_are_iq_only_if_stated(tmp_path):
    data = encode_samples(IQ, "<i2")
    path = write_sigmf(tmp_path / "a", data, "ri16_le", {"core:num_channels": 2})
    with pytest.raises(FseiError, match="--layout interleaved"):
        open_recording(path)
    converter_fields = {"core:num_channels": 2, "core:recorder": "Official SigMF WAV converter"}
    converted_path = write_sigmf(tmp_path / "b", data, "ri16_le", converter_fields)
    for recording in (
        open_recording(path, layout="interleaved"),
        open_recording(path, sample_format="cs16"),
        open_recording(converted_path),
    ):
        np.testing.assert_allclose(read_samples(recording), IQ, atol=1e-4)


@pytest.mark.parametrize("frequency", [0, 0.01, -0.1, 0.25, 0.4])
def test_iq_pairs_with_an_extension_for_real_samples_need_a_format(tmp_path, frequency):
    iq = (0.5 * make_tone(4000, frequency)).astype(np.complex64)
    for name in ("a.s16", "2024-01-01_12-00-00_250000SPS_433920000Hz.s16"):
        encode_samples(iq, "<i2").tofile(tmp_path / name)
    np.testing.assert_allclose(read_samples(open_recording(tmp_path / name)), iq, atol=1e-4)
    with pytest.raises(FseiError, match="--format ci16 or --format ri16"):
        open_recording(tmp_path / "a.s16")


@pytest.mark.parametrize("frequency", [0.1, 0.24, 0.4])
def test_real_signal_needs_no_format(tmp_path, frequency):
    tone = make_tone(4000, frequency) * np.exp(0.5j)
    tone.real.astype("<f4").tofile(tmp_path / "a.f32")
    np.testing.assert_allclose(read_samples(open_recording(tmp_path / "a.f32"))[200:-200], tone[200:-200], atol=0.01)


@pytest.mark.parametrize("is_labeled", [True, False])
@pytest.mark.parametrize("is_transposed", [True, False])
def test_finds_orientation_of_matrix(tmp_path, is_transposed, is_labeled):
    labels = {"label": np.arange(len(BURSTS))} if is_labeled else {}
    savemat(tmp_path / "a.mat", {"iq": BURSTS.T if is_transposed else BURSTS, **labels})
    np.testing.assert_array_equal(read_bursts(open_recording(tmp_path / "a.mat")), BURSTS)


def test_reads_tuning_per_burst(tmp_path):
    np.savez(tmp_path / "a.npz", rx=BURSTS[:3], fs=[1e6] * 3, fc_mhz=[2402, 2426, 2480])
    recording = open_recording(tmp_path / "a.npz")
    assert recording.sample_rate == 1e6
    assert [segment.center_frequency for segment in recording.segments] == [2402e6, 2426e6, 2480e6]


def test_rejects_sigmf_whose_sample_rate_changes(tmp_path):
    captures = [{"sdrangel:sample_rate": 1e6}, {"core:sample_start": 2000, "sdrangel:sample_rate": 2e6}]
    with pytest.raises(FseiError, match="sample rate changes"):
        open_recording(write_sigmf(tmp_path / "a", IQ, captures=captures))


def test_ambiguous_matrix_needs_a_layout(tmp_path):
    noise = np.random.default_rng(0).standard_normal((128, 100)).astype(np.float32)
    np.save(tmp_path / "a.npy", noise)
    with pytest.raises(FseiError, match="--layout rows or --layout columns"):
        open_recording(tmp_path / "a.npy")
    with pytest.raises(FseiError, match="--layout interleaved or --layout planar"):
        open_recording(tmp_path / "a.npy", layout="rows")
    bursts = read_bursts(open_recording(tmp_path / "a.npy", layout="columns,interleaved"))
    np.testing.assert_array_equal(bursts, noise.T.copy().view(np.complex64))


def test_stack_of_real_bursts_needs_no_layout(tmp_path):
    np.save(tmp_path / "a.npy", BURSTS.real)
    assert read_bursts(open_recording(tmp_path / "a.npy")).shape == BURSTS.shape


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py", reason="h5py has no wheel for this Python")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_reads_hdf5_rows_of_all_i_then_all_q(h5py, tmp_path, compression):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=np.hstack([BURSTS.real, BURSTS.imag]), compression=compression)
        file["label"] = np.arange(len(BURSTS), dtype=float)[None]
        file["data"].attrs["sample_rate"] = 1e6
    recording = open_recording(tmp_path / "a.h5")
    np.testing.assert_array_equal(read_bursts(recording), BURSTS)
    assert (recording.sample_rate, recording.annotations[3].label) == (1e6, "3")


def test_reads_matlab_7_3(h5py, tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["rx"] = BURSTS.T.copy().view([("real", "<f4"), ("imag", "<f4")])
        file["Fs"] = [[1e6]]
        for dataset in file.values():
            dataset.attrs["MATLAB_class"] = np.bytes_("single")
    recording = open_recording(tmp_path / "a.mat")
    np.testing.assert_array_equal(read_bursts(recording), BURSTS)
    assert recording.sample_rate == 1e6


def test_rejects_hdf5_above_the_size_limit(h5py, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("iq", (2**30,), np.complex64, compression="gzip")
    with pytest.raises(FseiError, match="exceeds 4 GiB"):
        open_recording(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("text", "expected_time"),
    [
        ("2024-01-01T13:00:00+0100", (NOON, 0)),
        ("2024-01-01T12:00:000Z", (NOON, 0)),
        ("2024-01-01 12:00:00,5z", (NOON, 0.5)),
        ("20240101T120000Z", (NOON, 0)),
        ("2024-01-01T11:59:60Z", (NOON, 0)),
        ("last Monday", None),
    ],
)
def test_sigmf_date_spelling_does_not_reject_recording(tmp_path, caplog, text, expected_time):
    path = write_sigmf(tmp_path / "a", IQ, captures=[{"core:datetime": text}])
    assert open_recording(path).segments[0].time == expected_time
    assert ("ignoring core:datetime" in caplog.text) == (expected_time is None)


def test_reads_old_sigmf_labels_and_skips_invalid_annotation(tmp_path, caplog):
    annotations = [{"core:sample_start": "1000", "core:description": "a"}, {"core:sample_start": -1}]
    (annotation,) = open_recording(write_sigmf(tmp_path / "a", IQ, annotations=annotations)).annotations
    assert (annotation.start, annotation.label) == (1000, "a")
    assert "ignoring 1 annotations" in caplog.text


@pytest.mark.parametrize("origin", [0, 500])
def test_sigmf_offset_moves_captures_and_annotations_alike(tmp_path, origin):
    captures = [{"core:sample_start": origin}, {"core:sample_start": origin + 2000}]
    annotations = [{"core:sample_start": origin + 2000}]
    recording = open_recording(write_sigmf(tmp_path / "a", IQ, "cf32", {"core:offset": 500}, captures, annotations))
    assert recording.segments[1].start == recording.annotations[0].start == 2000


SEED_FILES = {
    "a.wav": make_wav(make_chunk(b"auxi", BINARY_AUXI), make_chunk(b"data", bytes(encode_samples(IQ[:64], "<i2")))),
    "a.sdriq": make_sdriq(IQ[:64]),
    "a.dat": make_file_meta(IQ[:64]),
}


@pytest.mark.parametrize("name", SEED_FILES)
def test_corrupt_header_is_rejected_or_readable(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(SEED_FILES[name])
    assert len(open_recording(path)) == 64

    @given(st.dictionaries(st.integers(0, 150), st.integers(0, 255), max_size=3), st.integers(0, 300))
    def check_corruption(bytes_by_offset, removed_byte_count):
        content = bytearray(SEED_FILES[name])
        for offset, value in bytes_by_offset.items():
            content[offset] = value
        path.write_bytes(content[: len(content) - removed_byte_count])
        try:
            recording = open_recording(path)
        except FseiError:
            return
        assert 0 < len(read_samples(recording)) == len(recording) <= len(content)

    check_corruption()


@given(st.lists(st.sampled_from([*'0123456789.-+eTZ:=,<>/{}" \n\0', "fs", "fc", "MHz", "2024-01-01T"])).map("".join))
def test_parsed_fields_are_valid_or_absent(text):
    quantity = parse_quantity(text)
    assert quantity is None or np.isfinite(quantity)
    time = parse_time(text)
    assert time is None or (time[0] >= 0 and 0 <= time[1] < 1)
    with contextlib.suppress(FseiError):
        sample_rate = interpret_fields(parse_fields(decode_text(text.encode()))).sample_rate
        assert sample_rate is None or sample_rate > 0
