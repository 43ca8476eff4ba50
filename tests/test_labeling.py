import json
import os
import time
from pathlib import Path

import numpy as np
import pytest

from fsei_core import Burst, FseiError
from fsei_core.decoding.times import parse_time_zone
from fsei_core.io.reader import open_recording
from fsei_training.data.dataset import load_dataset
from fsei_training.labeling.table_labels import read_table_labels
from signals import read_capture

SAMPLE_RATE = 1000
BURST_LENGTH = 20
START_UNIX_TIME = 1717156800  # 2024-05-31 12:00:00 UTC.
UNKNOWN = "unknown"
TWO_DAYS = {"days/mon/g001.cu8": [0.1], "days/tue/g001.cu8": [0.1]}


@pytest.fixture
def set_local_time_zone():
    original_zone = os.environ.get("TZ")

    def set_zone(zone):
        os.environ.pop("TZ", None)
        if zone is not None:
            os.environ["TZ"] = zone
        time.tzset()

    yield set_zone
    set_zone(original_zone)


@pytest.fixture
def read_labels(tmp_path, monkeypatch):
    """A function that returns a table's labels for bursts at the given seconds, in one recording or by path."""
    monkeypatch.chdir(tmp_path)

    def read(text, start_times=(0.5, 2.5), time_zone=None):
        start_times_by_path = start_times if isinstance(start_times, dict) else {"capture.cu8": start_times}
        bursts = []
        for path, times in start_times_by_path.items():
            for start_time in times:
                metadata = {
                    "file": path,
                    "sample_rate": SAMPLE_RATE,
                    "start_sample": round(start_time * SAMPLE_RATE),
                    "rx_time": (START_UNIX_TIME + int(start_time), start_time % 1),
                }
                bursts.append(Burst(np.ones(BURST_LENGTH, np.complex64), metadata))
        Path("table").write_bytes(text.encode())
        zone = parse_time_zone(time_zone) if time_zone else None
        return read_table_labels(Path("table"), list(map(Path, start_times_by_path)), bursts, 1.0, zone)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Survey, time and id\n\ntime,id\n0.5,007\n2.5,=1+1\n",
        "sep=;\r\nTime;ID\r\n0,5;007\r\n\r\n2,5;=1+1\r\n;\r\n",
        "# Exported today\nid\ttime\n007\t5e-1\n# Second run\nid\tnote\ttime\n=1+1\tx\t@2.5s\n",
        "time,id,model\n0.5,007,A\n2.5,=1+1,B\n",
        "time,id\n2024-05-31T17:30:00.5+0530,007\n2024-05-31 12:00:02.500000000Z,=1+1\n",
        "time;id\n31.05.2024 12:00:00;007\n5/31/2024 12:00:02;=1+1\n",
        "time,id\n1717156800.5,007\n1717156802.5,=1+1\n",
        '[\n{"time": 0.5, "id": "007"},\n{"time": 2.5, "id": "=1+1"}\n]',
    ],
)
def test_table_layouts_give_the_same_labels(read_labels, text):
    assert read_labels(text) == ["007", "=1+1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when,who\n0.5,a\n", "no header row"),
        ("time,id\n0.5,a\n01/02/2024 12:00:00,b\n", "line 3: .* the day or the month"),
        ("time,id\n0,5,a\n", "line 2 has 3 fields"),
        ('time,id\n"1,234",a\n', "thousands or decimals"),
        ('time,id,note\n0.5,a,"open\n2.5,b,\n', "line 2 is not valid CSV"),
        ("time,id,id\n0.5,a,b\n", "2 columns named `id`"),
        ("time,id\n0.5,1.37E+08\n", "rounded the id"),
        ("time,id\n1717156800500,a\n", "milliseconds"),
        ("time,id\n2024-05-31 14:00:00.5,a\n", "check --time-zone"),
    ],
)
def test_ambiguous_table_is_rejected_with_the_cause(read_labels, text, message):
    with pytest.raises(FseiError, match=message):
        read_labels(text)


@pytest.mark.parametrize("file", ["tue/g001.cu8", "./days/tue/g001", r"D:\tue\g001.cu8", "/moved/tue/g001.cu8"])
def test_directory_selects_among_recordings_of_one_name(read_labels, file):
    assert read_labels(f"file,time,id\n{file},0.1,a\n", TWO_DAYS) == [UNKNOWN, "a"]


def test_name_of_several_recordings_is_rejected(read_labels):
    with pytest.raises(FseiError, match="may be days/mon/g001.cu8 or days/tue/g001.cu8"):
        read_labels("file,time,id\ng001.cu8,0.1,a\n", TWO_DAYS)


@pytest.mark.parametrize("other_file", ["north/tue/g001.cu8", "south/mon/g001.cu8"])
def test_row_of_another_directory_labels_nothing(read_labels, caplog, other_file):
    text = f"file,time,id\nnorth/mon/g001.cu8,0.5,a\n{other_file},2.5,b\n"
    assert read_labels(text, {"north/mon/g001.cu8": [0.5, 2.5]}) == ["a", UNKNOWN]
    assert "line 3): the file has a recording's name, but is in another directory" in caplog.text


@pytest.mark.parametrize("time_text", ["5", "1717156805", "1717156805.0", "2024-05-31 12:00:05"])
def test_truncated_time_labels_the_burst_in_its_second(read_labels, time_text):
    assert read_labels(f"time,id\n{time_text},a\n", [4.9, 5.8]) == [UNKNOWN, "a"]


@pytest.mark.parametrize(
    ("rows", "start_times", "expected_labels"),
    [
        ("5,a\n5,a", [5.2, 5.6], ["a", "a"]),
        ("5,a", [4.7, 6.5], ["a", UNKNOWN]),
        ("1,a\n2,b\n3,c", [0.99, 1.99, 2.99], ["a", "b", "c"]),
        ("5,a\n8.5,b", [4.99, 5.8, 8.5], ["a", UNKNOWN, "b"]),
        ("2024-05-31 12:01,a", [59.9, 100], [UNKNOWN, "a"]),
    ],
)
def test_whole_times_that_are_unambiguous(read_labels, rows, start_times, expected_labels):
    assert read_labels(f"time,id\n{rows}\n", start_times) == expected_labels


@pytest.mark.parametrize("rows", ["5,a", "5,a\n5,b", "5,a\n5,unknown"])
def test_second_with_several_candidates_stays_unlabeled(read_labels, caplog, rows):
    assert read_labels(f"time,id\n{rows}\n9,c\n", [5.1, 5.7, 9.5]) == [UNKNOWN, UNKNOWN, "c"]
    assert "several bursts or ids fit it" in caplog.text


def test_conflicting_and_similar_ids_are_reported(read_labels, caplog):
    assert read_labels("time,id\n0.5,shed\n0.5,b\n2.5,Shed\n") == [UNKNOWN, "Shed"]
    assert "capture.cu8 at 0.500 s): several ids match" in caplog.text
    assert "['Shed', 'shed']" in caplog.text


def test_id_of_several_devices_gives_several_names(read_labels):
    text = "time,model,id,channel\n0.5,A,7,\n2.5,B,7,1\n4.5,B,7,2\n6.5,B,8,1\n"
    assert read_labels(text, [0.5, 2.5, 4.5, 6.5]) == ["A-7", "B-7-ch1", "B-7-ch2", "8"]


@pytest.mark.parametrize(
    "text",
    [
        'rtl_433 version 22.11\n{"time" : "@0.0s", "enabled" : 3, "stats" : []}\n'
        '{"tag" : "mon/g001.cu8", "time" : "@0.100000s", "model" : "Door", "code" : "ab"}\n'
        '{"tag" : "mon/g001.cu8", "time" : "@0.100000s", "model" : "Tank", "id" : 0}\n'
        '{"tag" : "tue/g001.cu8", "time" : "@0.100000s", "model" : "Rain", "id" : 5, "channel" : "A"}\n{"tag" : "tu',
        "time,msg,codes,tag,model,id\n@0.100000s,,,mon/g001.cu8,Tank,0\n"
        "time,msg,codes,tag,model,id,channel\n@0.100000s,,,tue/g001.cu8,Rain,5,A\n",
    ],
)
def test_rtl_433_logs_are_read_unedited(read_labels, text):
    assert read_labels(text, TWO_DAYS) == ["Tank-0", "Rain-5-chA"]


def test_rtl_433_log_of_several_files_needs_their_names(read_labels):
    with pytest.raises(FseiError, match="rtl_433 -K PATH"):
        read_labels('{"time" : "@0.1s", "model" : "Tank", "id" : 1}', TWO_DAYS)


def test_rtl_433_local_time_needs_a_time_zone(read_labels, set_local_time_zone):
    set_local_time_zone("CET-2")
    text = '{"time" : "2024-05-31 14:00:02", "model" : "Tank", "id" : 1}'
    with pytest.raises(FseiError, match="may be local time or UTC"):
        read_labels(text)
    assert read_labels(text, time_zone="+02:00") == [UNKNOWN, "Tank-1"]
    assert read_labels(text, time_zone="Europe/Berlin") == [UNKNOWN, "Tank-1"]
    assert read_labels("time,id\n2024-05-31 12:00:02,a\n") == [UNKNOWN, "a"]
    with pytest.raises(FseiError, match="change in that hour"):
        read_labels("time,id\n2024-10-27 02:30:00,a\n", time_zone="Europe/Berlin")


@pytest.fixture
def day_directories(dataset_directory, tmp_path):
    """Two directories, each with a different radio's recording under the same file name."""
    directories = [tmp_path / "days/mon", tmp_path / "days/tue"]
    for directory, emitter_name in zip(directories, ["radio01", "radio02"], strict=True):
        directory.mkdir(parents=True)
        read_capture(dataset_directory / "enrol" / emitter_name).tofile(directory / "g001_433.92M_1000k.cf32")
    return directories


def test_label_records_each_source_file_and_time(run_cli, day_directories):
    Path("ids.csv").write_text("file,time,id\ntue/g001_433.92M_1000k.cf32,0.0,a\n")
    run_cli("label", "days", "--csv", "ids.csv", "--time-zone", "UTC", "-o", "sorted")
    output = open_recording("sorted/bursts-00001")
    assert [annotation.label for annotation in output.annotations] == [None, None, "a", None]
    for annotation in output.annotations:
        assert not Path(annotation.fields["source_file"]).is_absolute()
        source_iq = np.fromfile(Path("days", annotation.fields["source_file"]), np.complex64)
        start = round(annotation.fields["source_time"] * output.sample_rate)
        np.testing.assert_array_equal(source_iq[start : start + annotation.count], output.read_burst(annotation).iq)


def test_generated_names_of_different_runs_never_merge(run_cli, day_directories, model_path, monkeypatch, tmp_path):
    outputs = [tmp_path / "first", tmp_path / "second"]
    for directory, output_directory in zip(day_directories, outputs, strict=True):
        monkeypatch.chdir(directory)
        run_cli("label", "g001_433.92M_1000k.cf32", "--emitters", 1, "-o", output_directory)
    message = "both contain emitter01, from different runs"
    assert message in run_cli("train", *outputs, "-o", "m.fsei", "--method", "physical", fails=True).error
    assert message in run_cli("enroll", model_path, "emitter01", *outputs, fails=True).error
    assert message in run_cli("evaluate", outputs[0], "--test", outputs[1], fails=True).error

    meta_paths = [directory / "bursts-00001.sigmf-meta" for directory in outputs]
    for meta_path in meta_paths:  # Release 0.1.0 wrote neither field.
        metadata = json.loads(meta_path.read_text())
        for annotation in metadata["annotations"]:
            del annotation["fsei:clustering"], annotation["fsei:source_file"]
        meta_path.write_text(json.dumps(metadata))
    with pytest.raises(FseiError, match=message):
        load_dataset(outputs)

    for meta_path in meta_paths:
        meta_path.write_text(meta_path.read_text().replace("emitter01", "shed"))
    dataset = load_dataset(outputs, keep_outliers=True)
    assert dataset.emitter_ids == ("shed",)
    assert len({example.recording for example in dataset.examples}) == 2
