"""Runs the commands and the Python in the user guides."""

import dataclasses
import re
import shlex
import shutil

import click
import numpy as np
import pytest
from PIL import Image

from litenpu.analysis.bench import Benchmark
from litenpu.cli import COMMANDS, litenpu
from litenpu.cli.demo import MODEL
from litenpu.soc.build import Build
from litenpu.soc.routed.timing import Clock, Crossing
from tests.kit import ROOT
from tests.sw.onnx.test_exporters import EXPORTED


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def lay_out_pictures(folder, classes):
    """The files that the guides assume a reader has."""
    rng = np.random.default_rng(0)
    names = ["cat", "dog", "fox", "owl", "yak"][:classes]
    (folder / "labels.txt").write_text("\n".join(names))
    for path in ["photo.jpg", *(f"{part}/{name}/1.png" for part in ("train", "test") for name in names)]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (18, 24, 3), np.uint8)).save(folder / path)


@pytest.mark.parametrize(
    ("page", "model", "classes"),
    [("keras.md", "classifier_keras.tflite", 5), ("pytorch.md", "mobile_dynamo.onnx", 4)],
)
def test_commands(cli, sim_target, tmp_path, monkeypatch, page, model, classes):
    monkeypatch.chdir(tmp_path)
    lay_out_pictures(tmp_path, classes)
    shutil.copy(EXPORTED / model, f"model{(EXPORTED / model).suffix}")
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("lab-pc:1234", sim_target).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("litenpu ")]
    assert len(commands) >= 4
    for command in commands:
        outcome = cli(*command)
        assert outcome.status == 0, outcome.err


def test_python(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks("python-api.md", "python")), {})
    assert re.fullmatch(r"0 \d+\n0\n", capsys.readouterr().out)


def test_the_tutorial_quotes_real_output(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    quoted = 0
    for language, text in re.findall(
        r"```(sh|text)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    ):
        if language == "sh":
            output = cli(*text.replace("lenet.lnpu", str(tmp_path / "lenet.lnpu")).split()[1:]).out
        else:
            assert re.search(".*".join(map(re.escape, text.split("..."))), output), text
            quoted += 1
    assert quoted >= 6


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_option(name):
    page = (ROOT / "docs" / "cli.md").read_text()
    assert f"litenpu {name}" in page
    for parameter in litenpu.get_command(None, name).params:
        assert not isinstance(parameter, click.Option) or parameter.opts[0] in page


def test_the_reference_has_every_field_of_the_reports():
    rows = dict(re.findall(r"^\| `(\w+)` \| (`.*)", (ROOT / "docs" / "cli.md").read_text(), re.MULTILINE))
    for command, records in {"build": (Build, Clock, Crossing), "bench": (Benchmark,)}.items():
        names = {field.name for record in records for field in dataclasses.fields(record)}
        assert names <= set(re.findall(r"`(\w+)`", rows[command]))


def test_comparing_with_tflite_micro(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL, "model.tflite")
    np.save("input.npy", np.random.default_rng(0).integers(-128, 128, (1, 32, 32, 1), np.int8))
    [command], [comparison] = blocks("operators.md", "sh"), blocks("operators.md", "python")
    assert cli(*command.split()[1:]).status == 0
    exec(comparison, {})
