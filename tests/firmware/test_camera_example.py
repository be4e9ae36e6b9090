"""The example in which two models take turns, by interrupt, on a camera's frames."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from litenpu import Camera
from litenpu.cli import execute
from litenpu.formats.c_header import c_array
from litenpu.inputs.pictures import Pixels
from litenpu.models import compile_sharing, read_model
from litenpu.soc.sim import Options, Simulator
from tests.kit import ROOT
from tests.kit.frames import picture, quantised
from tests.kit.oracle import Oracle
from tests.soc.kit import small_board

FOLDER, LENET = ROOT / "examples/firmware", ROOT / "examples/lenet5/original_int8.tflite"
SEGMENTS = {
    "a": np.s_[12:18, 30:50],
    "b": np.s_[12:33, 44:50],
    "c": np.s_[27:48, 44:50],
    "d": np.s_[42:48, 30:50],
    "e": np.s_[27:48, 30:36],
    "f": np.s_[12:33, 30:36],
    "g": np.s_[27:33, 30:50],
}
DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg")


def expected_reports():
    """For each run, the model's name, its class and its score."""
    whistle, lenet = onnxruntime.InferenceSession(FOLDER / "whistle.onnx"), Oracle(LENET.read_bytes())
    for number, lit in enumerate(DIGITS):
        sound = np.where(np.arange(64) & (16 if number == 2 else 4), 90, -90).astype(np.float32) / 128
        score = round(128 * whistle.run(None, {"sound": sound[None]})[0].item())
        yield "wake", 0, pytest.approx(score, abs=1)  # ONNX Runtime rounds in floats.
        if score >= 32:
            frame = np.zeros((60, 80), "<u2")
            for segment in lit:
                frame[SEGMENTS[segment]] = 0xFFE0
            pixels = picture(frame.view(np.uint8), Camera("rgb565", 80, 60, crop=(10, 0, 60, 60)), 32, 32, 1)
            (scores,) = lenet.run([quantised(pixels, lenet.graph.inputs[0])[None]])
            yield "vision", scores.argmax(), scores.max()


def check(console):
    assert console.endswith("finished with status 0\n")
    reports = re.findall(r"(\w+): class (\d+), score (-?\d+), (\w+),", console)
    for (name, best, score, _), expected in zip(reports, expected_reports(), strict=True):
        assert (name, int(best), int(score)) == expected
    assert [temperature for *_, temperature in reports] == ["cold"] * 2 + ["warm"] * 7
    rows = list(map(int, re.findall(r"with (\d+) rows", console)))
    assert min(rows[:2] + rows[3:]) > 2, "the CPU worked while the classifier ran"


def test_on_a_small_core_with_caches(tmp_path):
    vision = read_model(LENET).with_camera(Camera("rgb565", 80, 60), Pixels(resize="crop"))
    compiled = compile_sharing([vision, read_model(FOLDER / "whistle.onnx")], small_board())
    for name, each in zip(("vision", "wake"), compiled, strict=True):
        (tmp_path / f"{name}.h").write_text(c_array(each.image.device, name))
    program = [shutil.copy(FOLDER / "camera.c", tmp_path)]
    with Simulator(small_board(), program=program, options=Options(caches=True)) as soc:
        check(soc.console(until="finished"))


@pytest.mark.full
def test_by_the_commands_in_the_docs(tmp_path, monkeypatch):
    page = (ROOT / "docs/own-firmware.md").read_text()
    folder, compiling, running = map(shlex.split, re.search(r"    cd (.*)\n(.*)\n(.*)", page).groups())
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path / folder[0])
    assert execute(compiling[1:]) == 0
    check(
        subprocess.run([sys.executable, *running[1:]], stdout=subprocess.PIPE, text=True, check=True).stdout
    )
