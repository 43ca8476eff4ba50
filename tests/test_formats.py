import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import sigmf
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat, wavfile

from fsei_core import FseiError, load_model, open_recording
from fsei_core.detection.offline import detect_bursts
from fsei_core.io.discovery import find_recordings
from fsei_core.io.filename import parse_filename
from signals import make_tone, make_tone_bursts, read_capture, read_samples

IQ = make_tone_bursts(4000, [(1000, 3000)])
WAV_RIFF_SIZE_FIELD = slice(4, 8)
WAV_DATA_SIZE_FIELD = slice(40, 44)


def encode_samples(iq, dtype):
    """Return `iq` as rows of (I, Q) in `dtype`. Integer types map ±1 to full scale."""
    pairs = iq.view(np.float32).reshape(-1, 2).astype(float)
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return pairs.astype(dtype)
    half_range = 2.0 ** (8 * dtype.itemsize - 1)
    zero_level = half_range - 0.5 if dtype.kind == "u" else 0
    return (pairs * half_range + zero_level).round().astype(dtype)


def write_sigmf(
    base_path, data, datatype="cf32_le", global_fields=(), captures=({"core:sample_start": 0},), annotations=()
):
    """Write a SigMF pair, and return the path of its metadata file."""
    global_info = {"core:datatype": datatype, "core:version": "1.2.0", "core:sample_rate": 1e6, **dict(global_fields)}
    metadata = {"global": global_info, "captures": list(captures), "annotations": list(annotations)}
    meta_path = Path(f"{base_path}.sigmf-meta")
    meta_path.write_text(json.dumps(metadata))
    Path(f"{base_path}.sigmf-data").write_bytes(bytes(data))
    return meta_path


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("type_code", ["f4", "f8", "i4", "i2", "u4", "u2", "i1", "u1"])
def test_reads_every_complex_sigmf_datatype(tmp_path, type_code, byte_order):
    bit_count = 8 * int(type_code[1])
    datatype = f"c{type_code[0]}{bit_count}"
    if bit_count > 8:
        datatype += {"<": "_le", ">": "_be"}[byte_order]
    meta_path = write_sigmf(tmp_path / "a", encode_samples(IQ, byte_order + type_code).tobytes(), datatype)
    tolerance = max(2.0 ** (1 - bit_count), 1e-6)
    np.testing.assert_allclose(read_samples(open_recording(meta_path)), IQ, atol=tolerance)


@pytest.mark.parametrize("name", ["v1.2.sigmf-meta", "v1.2.sigmf-data", "v1.2"])
def test_opens_sigmf_pair_by_either_file_or_stem(tmp_path, name):
    write_sigmf(tmp_path / "v1.2", IQ)
    np.testing.assert_array_equal(read_samples(open_recording(tmp_path / name)), IQ)


@pytest.mark.parametrize("name", ["b.sigmf", "b.sigmf.gz", "b.sigmf.xz", "b.sigmf.zip"])
def test_reads_archives_written_by_sigmf_python(tmp_path, name):
    sigmf.fromfile(write_sigmf(tmp_path / "a", encode_samples(IQ, "<i2"), "ci16_le")).tofile(tmp_path / name)
    np.testing.assert_allclose(read_samples(open_recording(tmp_path / name)), IQ, atol=1e-4)


def test_reads_archive_written_by_tarfile(tmp_path):
    write_sigmf(tmp_path / "a", IQ)
    with tarfile.open(tmp_path / "b.sigmf", "w") as archive:
        for path in sorted(tmp_path.glob("a.*"), reverse=True):
            archive.add(path, f"a/{path.name}")
    np.testing.assert_array_equal(read_samples(open_recording(tmp_path / "b.sigmf")), IQ)


def test_reads_captures_with_offset_and_header_bytes(tmp_path):
    captures = [
        {"core:sample_start": 500, "core:header_bytes": 13, "core:frequency": 1e8},
        {"core:sample_start": 2500, "core:header_bytes": 7, "core:datetime": "2024-01-01T00:00:01.25Z"},
    ]
    data = b"x" * 13 + bytes(IQ[:2000]) + b"y" * 7 + bytes(IQ[2000:]) + b"end"
    global_fields = {"core:offset": 500, "core:trailing_bytes": 3}
    annotation = {"core:sample_start": 1500, "core:sample_count": 100, "core:label": "a"}
    meta_path = write_sigmf(
        tmp_path / "a", data, global_fields=global_fields, captures=captures, annotations=[annotation]
    )
    recording = open_recording(meta_path)
    np.testing.assert_array_equal(read_samples(recording), IQ)
    np.testing.assert_array_equal(recording.read_burst(recording.annotations[0]).iq, IQ[1000:1100])
    assert [(segment.start, segment.center_frequency, segment.time) for segment in recording.segments] == [
        (0, 1e8, None),
        (2000, None, (1704067201, 0.25)),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_metadata_with_bom_utf16_and_crlf(tmp_path, encoding):
    meta_path = write_sigmf(tmp_path / "a", IQ, annotations=[{"core:sample_start": 0, "core:label": "LABEL"}])
    meta_path.write_text(meta_path.read_text().replace("LABEL", "café").replace(",", ",\r\n"), encoding)
    assert open_recording(meta_path).annotations[0].label == "café"


def make_raw_writer(dtype):
    return lambda path, iq: encode_samples(iq, dtype).tofile(path)


def make_wav_writer(dtype):
    return lambda path, iq: wavfile.write(path, 1_000_000, encode_samples(iq, dtype))


WRITERS_BY_FILENAME = {
    "g001_433.92M_1000k.cu8": make_raw_writer("u1"),
    "G001_433.92M_1000K.CS8": make_raw_writer("i1"),
    "mon café 433.92M 1000k.cs16": make_raw_writer("<i2"),
    "gqrx_20240101_120000_433920000_1000000_fc.raw": make_raw_writer("<f4"),
    "HackRF-20240101_120000-433_92MHz-1MSps-1MHz.complex16s": make_raw_writer("i1"),
    "RTL-SDR-20240101_120000-433_92MHz-1MSps-1MHz.complex16u": make_raw_writer("u1"),
    "USRP-20240101_120000-433_92MHz-1MSps-1MHz.complex32s": make_raw_writer("<i2"),
    "x_1Msps_433.92MHz.cfile": make_raw_writer("<f4"),
    "baseband_433920000Hz_12-00-00_01-01-2024.wav": make_wav_writer("<i2"),
    "SDRSharp_20240101_120000Z_433920kHz_IQ.WAV": make_wav_writer("u1"),
    "SDRSharp_20240101_120000Z_433920000Hz_IQ.wav": make_wav_writer("<f4"),
    "complex_433.92M_1000k.npy": np.save,
    "last_433.92M_1000k.npy": lambda path, iq: np.save(path, encode_samples(iq, "f4")),
    "first_433.92M_1000k.npy": lambda path, iq: np.save(path, encode_samples(iq, "f8").T.copy()),
    "fortran_433.92M_1000k.npy": lambda path, iq: np.save(path, encode_samples(iq, "i2").T),
    "a.npz": lambda path, iq: np.savez_compressed(path, iq=iq, sample_rate=1e6, center_frequency=433.92e6),
    "a.mat": lambda path, iq: savemat(path, {"rx": iq[:, None].astype(complex), "Fs": 1e6, "Fc": 433.92e6}),
}


@pytest.mark.parametrize("name", WRITERS_BY_FILENAME)
def test_identification_is_independent_of_file_format(dataset_directory, model_path, tmp_path, name):
    iq = read_capture(dataset_directory / "test/radio02")
    WRITERS_BY_FILENAME[name](tmp_path / name, iq * np.float32(0.9 / np.abs(iq).max()))
    model = load_model(model_path)

    def identify_recording(path):
        return model.identify(detect_bursts(open_recording(path), model.get_detector_config))

    expected_starts = [result.start_sample for result in identify_recording(dataset_directory / "test/radio02/run01")]
    results = identify_recording(tmp_path / name)
    actual_fields = [(result.emitter_id, result.sample_rate, result.center_frequency) for result in results]
    assert actual_fields == [("radio02", 1e6, 433.92e6)] * 2
    assert [result.start_sample for result in results] == pytest.approx(expected_starts, abs=64)


def test_converts_real_recording_to_analytic_signal(tmp_path):
    wavfile.write(tmp_path / "a.wav", 48000, make_tone(5000, 0.2).real)
    segment = open_recording(tmp_path / "a.wav").segments[0]
    iq = np.concatenate(list(segment.read_chunks(700)))
    np.testing.assert_allclose(iq[200:-200], make_tone(5000, 0.2)[200:-200], atol=0.01)


@pytest.mark.parametrize(
    ("name", "sample_rate", "center_frequency"),
    [
        ("g003_868.3M_1024k.cu8", 1.024e6, 868.3e6),
        ("capture.cu8", None, None),
        ("antenna_2M.cf32", None, None),
        ("a_250k_1000k.cf32", None, None),
        ("run12k3.cf32", None, None),
        ("garden_1m_250k.cu8", 250e3, None),
        ("dev_868M_1MHz.cf32", None, 868e6),
        ("cap_2MHz_433.92MHz.cf32", None, 433.92e6),
        ("fsk_4.8k_433M_2M.cf32", None, None),
        ("cap_433920k_2.4M.cu8", None, None),
    ],
)
def test_parse_filename_returns_only_unambiguous_values(name, sample_rate, center_frequency):
    metadata = parse_filename(Path(name))
    assert (metadata.sample_rate, metadata.center_frequency) == (sample_rate, center_frequency)


@given(st.lists(st.sampled_from([*"0123456789._-kMG é", "Hz", "sps", "gqrx_", "_fc", "9" * 99])).map("".join))
def test_parsed_sample_rate_is_positive_or_none(stem):
    sample_rate = parse_filename(Path(f"a{stem}.cu8")).sample_rate
    assert sample_rate is None or sample_rate > 0


def test_missing_metadata_error_names_the_option(tmp_path):
    path = tmp_path / "a.bin"
    IQ.tofile(path)
    with pytest.raises(FseiError, match="--format"):
        open_recording(path)
    with pytest.raises(FseiError, match="--sample-rate"):
        open_recording(path, sample_format="cf32").require_sample_rate()
    assert open_recording(path, 2e6, sample_format="cf32").require_sample_rate() == 2e6


@pytest.mark.parametrize(
    ("actual_dtype", "name", "cause"),
    [
        ("u1", "a.cf32", "integers read as floats"),
        ("i2", "a.cf32", "integers read as floats"),
        ("f4", "a.cu8", "look like cf32"),
        ("f4", "a.cs16", "look like cf32"),
        ("u1", "a.cs8", "look unsigned"),
        ("i1", "a.cu8", "look signed"),
        ("f8", "a.cf32", "look like cf64"),
        ("f4", "a.cf64", "look like cf32"),
        ("i1", "a.cs16", "look like cs8"),
        ("i2", "a.cs8", "look like cs16"),
    ],
)
def test_rejects_data_that_contradicts_its_extension(tmp_path, actual_dtype, name, cause):
    encode_samples(make_tone_bursts(20_000, [(5000, 9000)]) * 2, actual_dtype).tofile(tmp_path / name)
    with pytest.raises(FseiError, match=cause):
        open_recording(tmp_path / name)


@pytest.mark.parametrize("name", ["a.cf32", "a.wav"])
def test_reads_complete_samples_of_truncated_file(tmp_path, caplog, name):
    path = tmp_path / name
    write_file = make_wav_writer("<f4") if name == "a.wav" else make_raw_writer("<f4")
    write_file(path, IQ)
    path.write_bytes(path.read_bytes()[:-803])  # 100 samples of 8 bytes, and part of another.
    np.testing.assert_array_equal(read_samples(open_recording(path)), IQ[:-101])
    assert "truncated" in caplog.text


def test_reads_wav_with_placeholder_length_or_zero_length(tmp_path, caplog):
    path = tmp_path / "a.wav"
    make_wav_writer("<i2")(path, IQ)
    content = bytearray(path.read_bytes())
    content[WAV_RIFF_SIZE_FIELD] = b"\xff" * 4
    content[WAV_DATA_SIZE_FIELD] = b"\xff" * 4
    path.write_bytes(content)
    np.testing.assert_allclose(read_samples(open_recording(path)), IQ, atol=1e-4)
    content[WAV_DATA_SIZE_FIELD] = bytes(4)
    content[WAV_RIFF_SIZE_FIELD] = bytes(4)
    path.write_bytes(content)
    np.testing.assert_allclose(read_samples(open_recording(path)), IQ, atol=1e-4)
    assert "states 0 bytes" in caplog.text


@pytest.mark.parametrize("content", [b"", b"not a recording"])
@pytest.mark.parametrize("name", ["a.wav", "a.npy", "a.npz", "a.mat", "a.sigmf", "a.sigmf-meta", "a.sigmf-data"])
def test_error_names_empty_or_invalid_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FseiError, match=name):
        open_recording(tmp_path / name)


def test_rejects_pickled_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", iq=np.array([{}], object))
    with pytest.raises(FseiError, match="pickle"):
        open_recording(tmp_path / "a.npz")


def test_find_recordings_skips_duplicates_and_non_recordings(tmp_path):
    write_sigmf(tmp_path / "a", IQ)
    for name in (".DS_Store", "._b.cu8", "README", "README.md", "b.json", "B.CU8", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"xx")
    assert [path.name for path in find_recordings(tmp_path)] == ["B.CU8", "a.sigmf-meta"]
