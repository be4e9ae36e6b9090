"""Runs the guides to a classifier, a detector and a wake word, on small models under their names."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.kit.shared import shared_model, shared_path
from tests.sw.answers.kit import colour_detector, colour_segmenter, scene, wake_word, write_burst
from tests.sw.answers.ssd import ssd_model
from tests.sw.answers.test_boxes import onnx_detector
from tests.sw.onnx.test_exporters import EXPORTED
from tests.test_guides import blocks


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(cli, page, target="emulator"):
    """What each `litenpu` command of a page prints."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("lab-pc:1234", target).splitlines()
    outcomes = [cli(*shlex.split(line)[1:]) for line in lines if line.startswith("litenpu ")]
    assert [each.err for each in outcomes if each.status] == []
    return [each.out for each in outcomes]


def lay_out_photos():
    Path("photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (10, 4, 6, 3), np.uint8)):
        Image.fromarray(pixels).resize((48, 32), Image.Resampling.NEAREST).save(f"photos/{number}.png")


def test_a_classifier(cli):
    lay_out_photos()
    scene("photo.jpg", (90, 60), (20, 20, 50, 40))
    shutil.copy(EXPORTED / "mobile_dynamo.onnx", "model.onnx")
    Path("labels.txt").write_text("cat\ndog\nfox\nowl")
    assert re.match(r"photo.jpg: class \d \((cat|dog|fox|owl)\)", follow(cli, "timm.md")[2])
    assert Path("seen/photo.png").exists()


@pytest.mark.full
def test_a_classifier_from_timm(cli):
    Path("model.onnx").symlink_to(shared_model("mobilenetv3_small_100.onnx"))
    Path("photos").symlink_to(shared_path("photos/calibration"))
    Path("photo.jpg").symlink_to(shared_path("photos/test/chelsea_0.jpg"))
    Path("labels.txt").write_text("\n".join("cat" if 281 <= n <= 285 else "other" for n in range(1000)))
    assert re.match(r"photo.jpg: class \d+ \(cat\)", follow(cli, "timm.md")[2])


def test_a_detector(cli, capsys):
    lay_out_photos()
    scene("street.jpg", (96, 64), (40, 20, 48, 28))
    model = onnx.load(onnx_detector(Path("yolo.onnx")))
    onnx.helper.set_model_props(model, {"names": "{0: 'brick', 1: 'leaf', 2: 'sky'}"})
    onnx.save(model, "yolo.onnx")
    colour_detector(Path("yolo.tflite"))
    ssd_model(Path("ssd.tflite"), "uint8")
    colour_segmenter(Path("deeplab.tflite"))

    exec("\n".join(blocks("detector.md", "python")), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1"] * 4
    _, from_onnx, from_tflite, from_ssd, _ = follow(cli, "detector.md")
    assert "leaf at (40, 20)..(44, 24)" in from_onnx
    assert len(json.loads(from_tflite)["results"][0]["boxes"]) == 4
    assert re.match(r"street.jpg: \d+ boxes", from_ssd)
    assert np.load("masks.npz")["mask_0"][24, 44] == 1
    assert all(Path(name).exists() for name in ("boxes.png", "found/street.png", "masks/street.png"))


def assert_wakes(cli, capsys, target):
    text, on_the_soc, accuracy = follow(cli, "wake-word.md", target)
    [result] = json.loads(on_the_soc)["results"]
    assert result["cycles"] > 0
    assert text.startswith(f"hello.wav: class 1, peak {result['peak']:.3f} at {result['peak_seconds']:.2f} s")
    assert accuracy.startswith("Accuracy 100.00%: 2 of 2")
    exec("\n".join(blocks("wake-word.md", "python")), {})
    assert capsys.readouterr().out.startswith("Woken at")
    return text


def test_a_wake_word(cli, capsys, sim_target):
    wake_word(Path("okay_nabu.tflite"))
    for name, start in {"hello.wav": 0.2, "test/0/a.wav": None, "test/1/b.wav": 0.3}.items():
        write_burst(Path(name), start)
    assert_wakes(cli, capsys, sim_target)


@pytest.mark.full
def test_okay_nabu(cli, capsys, sim_target):
    Path("okay_nabu.tflite").symlink_to(shared_model("okay_nabu.tflite"))
    names = {"hello.wav": "okay_nabu", "test/0/a.wav": "good_morning_everyone", "test/1/b.wav": "okay_nabu"}
    for name, recording in names.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(shared_path(f"audio/{recording}.wav"))
    assert [assert_wakes(cli, capsys, sim_target)] == blocks("wake-word.md", "text")
