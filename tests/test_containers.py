import bz2
import gc
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import zstandard

from fsei_core import FseiError, open_recording
from fsei_core.io import storage
from fsei_core.io.discovery import find_recordings
from fsei_core.io.options import ReadOptions
from fsei_core.io.reader import open_recordings
from signals import read_samples
from test_formats import IQ, encode_samples, write_sigmf

COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstandard.compress}


def write_archive(path, contents_by_name):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents_by_name.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, {".gz": "w:gz", ".coco": "w:bz2"}.get(path.suffix, "w")) as archive:
        for name, content in contents_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_reads_compressed_capture_of_several_frames(tmp_path, suffix):
    path = tmp_path / f"gamutrf_recording1643863029_100000000Hz_2000000sps.s16{suffix}"
    path.write_bytes(b"".join(COMPRESSORS[suffix](bytes(half)) for half in np.split(encode_samples(IQ, "<i2"), 2)))
    assert find_recordings(tmp_path) == [path]
    recording = open_recording(path)
    assert (recording.path, recording.sample_rate, recording.segments[0].center_frequency) == (path, 2e6, 1e8)
    np.testing.assert_allclose(read_samples(recording), IQ, atol=1e-4)


def test_reads_compressed_sigmf_pair(tmp_path):
    write_sigmf(tmp_path / "a", IQ)
    for path in list(tmp_path.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    (path,) = find_recordings(tmp_path)
    np.testing.assert_array_equal(read_samples(open_recording(path)), IQ)


def test_reads_start_of_truncated_gzip_file(tmp_path, caplog):
    (tmp_path / "a.cf32.gz").write_bytes(gzip.compress(bytes(IQ))[:-5000])
    iq = read_samples(open_recording(tmp_path / "a.cf32.gz"))
    np.testing.assert_array_equal(iq[:3000], IQ[:3000])
    assert "a.cf32.gz is truncated" in caplog.text


def test_temporary_file_exists_as_long_as_its_samples(tmp_path):
    (tmp_path / "a.cf32.gz").write_bytes(gzip.compress(bytes(IQ)))
    samples = open_recording(tmp_path / "a.cf32.gz").segments[0].samples
    gc.collect()
    np.testing.assert_array_equal(samples.read(0, len(IQ)), IQ)
    temporary_path = samples.rows.file.path
    del samples
    gc.collect()
    assert not temporary_path.exists()


@pytest.mark.parametrize("name", ["set.sigmf", "set.sigmf.gz", "set.sigmf.zip"])
def test_pairs_each_recording_of_an_archive_with_its_metadata(tmp_path, name):
    write_sigmf(tmp_path / "a", IQ, captures=[{"core:frequency": 1e8}])
    write_sigmf(tmp_path / "b", b"header" + bytes(-IQ), captures=[{"core:frequency": 2e8, "core:header_bytes": 6}])
    path = write_archive(tmp_path / name, {f"set/{path.name}": path.read_bytes() for path in tmp_path.iterdir()})
    first, second = open_recordings(path, ReadOptions())
    assert [recording.segments[0].center_frequency for recording in (first, second)] == [1e8, 2e8]
    np.testing.assert_array_equal(read_samples(first), IQ)
    np.testing.assert_array_equal(read_samples(open_recording(second.path)), -IQ)
    with pytest.raises(FseiError, match="2 recordings; name one"):
        open_recording(path)


def test_reads_urh_archive(tmp_path):
    recording = open_recording(write_archive(tmp_path / "a-1MSps.coco", {"tmp/tmpfile": bytes(IQ)}))
    assert recording.sample_rate == 1e6
    np.testing.assert_array_equal(read_samples(recording), IQ)


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_members_are_extracted_only_to_the_temporary_directory(tmp_path, name):
    member_names = [f"{tmp_path}/b.cf32", f"../../..{tmp_path}/c.cf32"]
    path = write_archive(tmp_path / name, dict.fromkeys(member_names, bytes(IQ)))
    assert len(open_recordings(path, ReadOptions())) == 2
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", [*(f"a.cf32{suffix}" for suffix in COMPRESSORS), "a.zip", "a.tar.gz"])
def test_rejects_container_above_the_size_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(storage, "MAX_ARRAY_BYTES", IQ.nbytes - 1)
    path = tmp_path / name
    if "cf32" in name:
        path.write_bytes(COMPRESSORS[path.suffix](bytes(IQ)))
    else:
        write_archive(path, {"a.cf32": bytes(IQ[:2000]), "b.cf32": bytes(IQ[2000:])})
    with pytest.raises(FseiError, match="uncompressed size exceeds"):
        open_recordings(path, ReadOptions())


@pytest.mark.parametrize("sample_format", [None, "cf32"])
@pytest.mark.parametrize(
    "content",
    [pickle.dumps({"data": IQ}, 0), pickle.dumps({"data": IQ}), b"7z\xbc\xaf\x27\x1c" + bytes(IQ)],
    ids=["text pickle", "binary pickle", "7z"],
)
def test_unsupported_container_is_never_read_as_samples(tmp_path, content, sample_format):
    (tmp_path / "a.dat").write_bytes(content)
    with pytest.raises(FseiError, match="it is a (Python pickle|7z file)") as error:
        open_recording(tmp_path / "a.dat", sample_format=sample_format)
    assert "--format" not in str(error.value)


def test_discovery_names_skipped_files_that_may_contain_samples(tmp_path, caplog):
    for name in ("a.cf32", "b.samples", "c.zip", "plot.png"):
        IQ.tofile(tmp_path / name)
    (tmp_path / "run.sh").write_text("rtl_sdr a.cu8\n" * 100)
    assert find_recordings(tmp_path) == [tmp_path / "a.cf32"]
    assert "skipping b.samples, c.zip;" in caplog.text


def test_discovery_reads_each_linked_directory_once(tmp_path, caplog):
    for name in ("set/a", "other"):
        (tmp_path / name).mkdir(parents=True)
        IQ.tofile(tmp_path / name / "x.cf32")
    (tmp_path / "set/a/parent").symlink_to(tmp_path)
    (tmp_path / "set/b").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "set/a")
    assert find_recordings(tmp_path / "set") == [tmp_path / "set/a/x.cf32", tmp_path / "set/b/x.cf32"]
    assert caplog.text.count("skipping") == 2
