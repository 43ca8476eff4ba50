import json
import os
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from fsei_core import FseiError, load_model, save_model
from fsei_core.model.file import FORMAT_VERSION, compute_checksum
from fsei_core.model.schema import SCHEMA

STORED_DIRECTORY = Path(__file__).parent / "stored"
UNUSUAL_VALUES = [None, True, -1, 0, 1, 1e300, 2**70, float("nan"), "x", [], [1], [2, 1], {}, {"$tensor": "method"}]


def rewrite_model(source_path, target_path, change=lambda description: None, **header):
    """Write a changed file with a valid checksum, as a faulty or hostile program could."""
    with safetensors.safe_open(source_path, "np") as file:
        header = file.metadata() | header
    tensors = safetensors.numpy.load_file(source_path)
    description = json.loads(header["description"])
    change(description)
    text = json.dumps(description)
    header |= {"description": text, "sha256": compute_checksum(text, tensors)}
    safetensors.numpy.save_file(tensors, target_path, header)
    return target_path


@pytest.mark.parametrize("method", ["physical", "fusion", "icvmd-sat"])
def test_saving_again_changes_no_verdict(get_model_path, query_examples, tmp_path, method):
    bursts = [example.burst for example in query_examples]
    model = load_model(get_model_path(method))
    save_model(model, tmp_path / "again.fsei")
    assert load_model(tmp_path / "again.fsei").identify(bursts) == model.identify(bursts)


def test_the_schema_stores_every_field_but_the_settings_of_a_run():
    unstored = {
        field.name
        for component_type, schema_fields in SCHEMA.items()
        for field in fields(component_type)
        if field.init and field.name not in {stored.attribute or stored.key for stored in schema_fields}
    }
    assert unstored == {"false_reject", "min_confidence", "ppm", "threads", "subdivisions"}


@pytest.mark.parametrize(("name", "numbers"), [("fusion", [1, 2, 3]), ("icvmd-sat", [2, 2, 3])])
def test_psk_models_of_format_1_keep_their_best_matches_and_summary(name, numbers):
    model = load_model(STORED_DIRECTORY / f"format-1-{name}.fsei", precision="float32", min_confidence=0)
    assert model.emitters == ("radio01", "radio02", "radio03")
    assert model.summary["bursts"] == 24
    verdicts = model.identify(np.load(STORED_DIRECTORY / "format-1-bursts.npz")["iq"], sample_rate=1e6)
    assert [verdict.emitter_id for verdict in verdicts] == [f"radio0{number}" for number in numbers]


def test_a_model_of_format_1_is_confident_and_takes_enrollments(dataset_directory, run_cli, tmp_path):
    path = tmp_path / "old.fsei"
    path.write_bytes((STORED_DIRECTORY / "format-1-fusion.fsei").read_bytes())
    run_cli("enroll", path, "new", dataset_directory / "strangers/fake-radio01")
    model = load_model(path, precision="float32")
    assert model.emitters == ("radio01", "radio02", "radio03", "new")
    verdicts = model.identify(np.load(STORED_DIRECTORY / "format-1-bursts.npz")["iq"], sample_rate=1e6)
    assert [verdict.emitter_id for verdict in verdicts] == ["radio01", "radio02", "radio03"]


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_truncated_or_altered_file_is_rejected(get_model_path, tmp_path_factory, position, is_truncated):
    content = bytearray(get_model_path("fusion").read_bytes())
    index = int(position * len(content))
    content[index] ^= 0xFF
    path = tmp_path_factory.getbasetemp() / "bad.fsei"
    path.write_bytes(content[:index] if is_truncated else content)
    with pytest.raises(FseiError, match="bad.fsei: it is damaged"):
        load_model(path)


def test_missing_foreign_newer_and_huge_files_are_rejected(model_path, tmp_path):
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "foreign")
    rewrite_model(model_path, tmp_path / "newer", fsei_format=str(FORMAT_VERSION + 1))
    os.truncate(model_path, 2**31)
    causes = {"missing": "no such file", "foreign": "other program", "newer": "upgrade", model_path.name: "larger than"}
    for name, cause in causes.items():
        with pytest.raises(FseiError, match=f"{name}.*{cause}"):
            load_model(tmp_path / name)


@pytest.mark.parametrize("sizes", [{"channels": 60_000}, {"hidden": 10**12}, {"stages": 10**9}])
def test_huge_layer_sizes_are_rejected_before_anything_is_allocated(tmp_path, sizes):
    source_path = STORED_DIRECTORY / "format-1-fusion.fsei"
    path = rewrite_model(source_path, tmp_path / "a.fsei", lambda state: state["network"]["shape"].update(sizes))
    with pytest.raises(FseiError, match="a.fsei"):
        load_model(path)


@settings(max_examples=300)
@given(
    st.randoms(use_true_random=False),
    st.sampled_from(UNUSUAL_VALUES),
    st.sampled_from(["fusion", "icvmd-sat", "format 1"]),
)
def test_any_description_works_or_is_rejected(get_model_path, query_examples, tmp_path_factory, random, value, kind):
    def replace_random_value(node):
        keys = [key for key in node if key != "weights"] if isinstance(node, dict) else range(len(node))
        key = random.choice(keys)
        if isinstance(node[key], dict | list) and node[key] and random.random() < 0.9:
            replace_random_value(node[key])
        else:
            node[key] = value

    source_path = STORED_DIRECTORY / "format-1-fusion.fsei" if kind == "format 1" else get_model_path(kind)
    path = rewrite_model(source_path, tmp_path_factory.getbasetemp() / "unusual.fsei", replace_random_value)
    with suppress(FseiError):
        model = load_model(path, "cpu")
        model.get_detector_config(1e6)
        assert 0 <= model.identify([query_examples[0].burst])[0].confidence <= 1
