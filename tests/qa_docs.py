"""The manual's `sh` and `python` code blocks, and its links. Installation commands are in `text` blocks."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from fsei_core import load_model
from fsei_core.encoders import registry

ROOT = Path(__file__).parents[1]


def run_code_blocks(page, run_cli):
    """Run the shell and Python code blocks of `page` in order, and return the output of each `fsei` command."""
    outputs = []
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        commands = (shlex.split(line, comments=True) for line in code.splitlines())
        outputs += [run_cli(*words[1:]).out for words in commands if words[0] == "fsei"]
    return outputs


def test_tutorial_commands_identify_the_emitters(run_cli, tmp_path):
    table = next(output for output in run_code_blocks("docs/tutorial.md", run_cli) if output.startswith("file"))
    assert [line.split()[3] for line in table.splitlines()[1:]] == ["radio02"] * 2 + ["unknown"] * 2
    log_lines = (tmp_path / "verdicts.jsonl").read_text().splitlines()
    assert [json.loads(line)["emitter_id"] for line in log_lines] == ["radio02"] * 2


def test_research_examples_run(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "ENCODER_CLASSES", dict(registry.ENCODER_CLASSES))
    run_code_blocks("docs/research.md", run_cli)
    model = load_model(tmp_path / "tiny.fsei")
    assert model.signal_classes[0].encoder.architecture == "tiny"
    assert model.summary["accuracy"] > 0.8
    with np.load(tmp_path / "bursts.npz") as arrays:
        assert sorted(set(arrays["label"])) == list(model.emitters)


def test_readme_commands_identify_the_emitters(run_cli, dataset_directory, tmp_path):
    shutil.copytree(dataset_directory, tmp_path / "demo")
    assert run_code_blocks("README.md", run_cli)[-1].count("radio03") > 16


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
