"""`--draw`."""

import numpy as np
import pytest
from PIL import Image

import litenpu
from tests.sw.answers.kit import SCENES, colour_segmenter, model_giving, refusal, run, scene
from tests.sw.cli.kit import save

ONE_BOX = np.pad([[[0.5], [0.6], [0.4], [0.4], [0.8]]], ((0, 0), (0, 0), (0, 39)))
SCORES = np.array([[0.2, 0.8, 0]])


def changes(result, size, rectangle, ground="black"):
    """Which pixels of the drawing differ from the upright scene's."""
    plain = Image.new("RGB", size, ground)
    plain.paste((0, 255, 0), rectangle)
    with Image.open(result["drawing"]) as drawing:
        assert drawing.size == size and not drawing.getexif()
        return (np.asarray(drawing) != np.asarray(plain)).any(axis=2)


def test_a_box_and_its_tag(cli, tmp_path):
    size, rectangle, _ = SCENES["on its side"]
    model, photo = (
        model_giving(tmp_path / "m.tflite", ONE_BOX),
        scene(tmp_path / "a.png", *SCENES["on its side"]),
    )
    changed = changes(run(cli, model, photo, "--decode", "yolo", "--draw", tmp_path / "a/b"), size, rectangle)
    outline = np.zeros_like(changed)
    outline[80:160, 45:105] = True
    outline[81:159, 46:104] = False
    np.testing.assert_array_equal(changed[80:], outline[80:])
    assert changed[68:80, 45].all() and not changed[:68].any()


def test_a_mask_tints_its_pixels_and_dims_what_was_cropped(cli, tmp_path):
    size, rectangle, _ = SCENES["wide"]
    model, photo = (
        colour_segmenter(tmp_path / "m.tflite"),
        scene(tmp_path / "a.png", size, rectangle, 1, "red"),
    )
    options = ("--decode", "mask", "--resize", "crop", "--draw", tmp_path / "out", "-o", tmp_path / "out.npz")
    changed = changes(run(cli, model, photo, *options), size, rectangle, "red")
    np.testing.assert_array_equal(changed[12:], np.load(tmp_path / "out.npz")["mask_0"][12:] != 0)


def test_python_draws_the_class_as_the_command_does(cli, tmp_path):
    model, photo = model_giving(tmp_path / "m.tflite", SCORES), scene(tmp_path / "a.png", *SCENES["wide"])
    names = ["a", "a long name " * 20, "c"]
    (tmp_path / "names.txt").write_text("\n".join(names))
    result = run(cli, model, photo, "--draw", tmp_path / "out", "--names", tmp_path / "names.txt")
    changed = changes(result, *SCENES["wide"][:2])
    assert changed[:12, 0].all() and not changed[12:].any()
    with litenpu.connect("emulator") as npu, Image.open(result["drawing"]) as drawing:
        answer = npu.load(model).answer(photo)
        np.testing.assert_array_equal(answer.draw(names), drawing)
        assert answer.draw().tobytes() != drawing.tobytes()
        assert answer.draw(["", "Fußgänger"]) == answer.draw(["", "Fussganger"]) != answer.draw()
        assert answer.draw(["", "猫"]) == answer.draw()


@pytest.mark.parametrize(
    ("mode", "size"), [("L", (1, 1)), ("P", (3, 500)), ("RGBA", (40, 9)), ("I;16", (20, 20))]
)
def test_any_picture_keeps_its_size(tmp_path, mode, size):
    picture = Image.new(mode, size)
    with litenpu.connect("emulator") as npu:
        for path, decode in [
            (model_giving(tmp_path / "boxes.tflite", ONE_BOX), "yolo"),
            (colour_segmenter(tmp_path / "mask.tflite"), "mask"),
        ]:
            for resize in ("crop", "pad"):
                assert npu.load(path, resize=resize).answer(picture, decode=decode).draw().size == size


def test_only_earlier_drawings_are_replaced(cli, tmp_path):
    (tmp_path / "more").mkdir()
    photos = [scene(tmp_path / name, *SCENES["small"]) for name in ("a.png", "more/a.png", "b.jpg", "b.png")]
    model, before = model_giving(tmp_path / "m.tflite", SCORES), [photo.read_bytes() for photo in photos]
    for _ in range(2):
        outcome = cli("run", model, *photos[:3], "--draw", tmp_path, "--target", "emulator", "--json")
        drawings = [each["drawing"] for each in outcome.json["results"]]
        assert drawings == [str(tmp_path / name) for name in ("a-2.png", "a-3.png", "b-2.png")]
    assert [photo.read_bytes() for photo in photos] == before


def test_refusals(cli, tmp_path):
    model, photo = model_giving(tmp_path / "m.tflite", SCORES), scene(tmp_path / "a.png", *SCENES["small"])
    array = save(tmp_path / "x.npy", np.zeros((32, 48, 3), np.int8))
    assert "no picture to draw on" in refusal(cli, model, array, "--draw", tmp_path / "out")
    assert "Cannot make the folder" in refusal(cli, model, photo, "--draw", photo)
    detector = model_giving(tmp_path / "boxes.tflite", ONE_BOX)
    assert "pass --decode" in refusal(cli, detector, photo, "--draw", tmp_path / "out")
    with litenpu.connect("emulator") as npu, pytest.raises(litenpu.InputError, match="nothing to draw on"):
        npu.load(model).answer(np.load(array)).draw()
