"""`--decode yolo`."""

import numpy as np
import pytest
from PIL import Image

import litenpu
from tests.kit.graphs import GraphBuilder
from tests.sw.answers.kit import (
    HEIGHT,
    SCENES,
    WIDTH,
    cell_boxes,
    colour_detector,
    fixed,
    model_giving,
    refusal,
    run,
    scene,
)
from tests.sw.cli.kit import save, save_model
from tests.sw.onnx.kit import Net

HUNDREDTHS = {"scale": 0.01, "zero_point": -128}
ROWS = [  # The centre, the size, and a score for each of two classes.
    (0.32, 0.50, 0.20, 0.40, 0.80, 0.00),  # It overlaps the next by 0.82.
    (0.30, 0.50, 0.20, 0.40, 0.90, 0.10),
    (0.30, 0.50, 0.20, 0.40, 0.00, 0.70),  # The same place, but another class.
    (0.90, 0.10, 0.40, 0.40, 0.30, 0.00),  # It leaves the picture.
    (0.60, 0.80, 0.10, 0.10, 0.00, 0.20),
]
BOXES = [(44, 30, 84, 70), (40, 30, 80, 70), (40, 30, 80, 70), (140, 0, 200, 30), (110, 75, 130, 85)]
"""Those rows in a picture of 200x100."""


def table(layout, count=40):
    rows = np.array(ROWS)
    if layout == "v5":  # Each score is the product of the row's and the class's.
        best = rows[:, 4:].max(axis=1, keepdims=True)
        rows = np.hstack([rows[:, :4], best, rows[:, 4:] == best])
    elif layout == "v10":
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]).clip(0)
        rows = np.column_stack([corners, rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)])[1:]
    rows = np.pad(rows, ((0, count - len(rows)), (0, 0)))
    return (rows.T if layout == "v8" else rows)[np.newaxis]


def assert_rows(result, numbers):
    assert [box["class"] for box in result["boxes"]] == [np.argmax(ROWS[n][4:]) for n in numbers]
    np.testing.assert_allclose(
        [box["score"] for box in result["boxes"]], [max(ROWS[n][4:]) for n in numbers], 1e-6
    )
    np.testing.assert_allclose(
        [box["box"] for box in result["boxes"]], [BOXES[n] for n in numbers], atol=1e-4
    )


@pytest.fixture
def photo(tmp_path):
    return scene(tmp_path / "photo.png", (200, 100), (0, 0, 9, 9))


@pytest.fixture
def v8(tmp_path):
    return model_giving(tmp_path / "v8.tflite", table("v8"), **HUNDREDTHS)


@pytest.mark.parametrize(
    ("values", "decode"),
    [
        (table("v8"), "yolo"),
        (table("v5"), "yolo"),
        (table("v10", 300), "yolo"),
        # Strides of 8, 16 and 32 cut the input into 32 cells, which tells the layout whatever the order.
        (table("v8", 32).transpose(0, 2, 1), "yolo"),
        (table("v5").transpose(0, 2, 1), "yolov5"),
        (table("v8").transpose(0, 2, 1), "yolov8"),
        (table("v10", 20), "yolov10"),
    ],
)
def test_layouts(cli, tmp_path, photo, values, decode):
    model = model_giving(tmp_path / "model.tflite", values, **HUNDREDTHS)
    assert_rows(run(cli, model, photo, "--decode", decode), [1, 2, 3])


def test_a_segmenting_yolo_gives_its_boxes(cli, tmp_path, photo):
    values = np.concatenate([table("v8"), np.full((1, 32, 40), 2)], axis=1)
    model = model_giving(tmp_path / "model.tflite", np.ones((1, 8, 12, 32)), values, **HUNDREDTHS)
    assert_rows(run(cli, model, photo, "--decode", "yolo"), [1, 2, 3])


@pytest.mark.parametrize(
    ("options", "numbers"),
    [("--iou 0.9", [1, 0, 2, 3]), ("--min-score 0.1", [1, 2, 3, 4]), ("--max-boxes 2", [1, 2])],
)
def test_thresholds(cli, v8, photo, options, numbers):
    assert_rows(run(cli, v8, photo, "--decode", "yolo", *options.split()), numbers)


def assert_covers(boxes, size, rectangle):
    """The green cells make up the rectangle, as nearly as cells can."""
    assert {box["class"] for box in boxes} == {1}
    corners = np.array([box["box"] for box in boxes])
    cell = 2 * max(1, size[0] / WIDTH, size[1] / HEIGHT)
    np.testing.assert_allclose([*corners[:, :2].min(0), *corners[:, 2:].max(0)], rectangle, atol=0.6 * cell)


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("name", SCENES)
def test_boxes_are_in_the_pixels_of_the_upright_picture(cli, tmp_path, name, resize):
    model, photo = colour_detector(tmp_path / "model.tflite"), scene(tmp_path / "photo.png", *SCENES[name])
    result = run(cli, model, photo, "--decode", "yolo", "--resize", resize, "--min-score", 0.5)
    assert_covers(result["boxes"], *SCENES[name][:2])


def onnx_detector(path):
    """As `colour_detector`, but as Ultralytics' ONNX files are: float, channels first, and in pixels."""
    net = Net((1, 3, HEIGHT, WIDTH))
    means = net.Conv(
        "x0", np.eye(3)[..., None, None] * np.full((2, 2), 2.0), np.full(3, -4.0), strides=[2, 2]
    )
    scores = net.Reshape(net.Sigmoid(means), np.array([1, 3, -1]))
    shifts = net.Reshape(net.Conv("x0", net.normal(4, 3, 2, 2) / 50, strides=[2, 2]), np.array([1, 4, -1]))
    return net.save(net.Concat(net.Add(shifts, cell_boxes().T[np.newaxis]), scores, axis=1), path)


def test_onnx_in_pixels(cli, tmp_path):
    model, photo = onnx_detector(tmp_path / "model.onnx"), scene(tmp_path / "photo.png", *SCENES["wide"])
    levels = np.random.default_rng(0).random((10, 3, HEIGHT // 2, WIDTH // 2), np.float32)
    samples = save(tmp_path / "samples.npy", levels.repeat(2, axis=2).repeat(2, axis=3))
    options = ("--decode", "yolo", "--resize", "pad", "--min-score", 0.5)
    result = run(cli, model, photo, "--calibrate", samples, *options)
    assert_covers(result["boxes"], *SCENES["wide"][:2])
    assert result["boxes"][0]["score"] == pytest.approx(1 / (1 + np.exp(-4)), abs=0.01)

    assert cli("compile", model, "--calibrate", samples, "-o", tmp_path / "model.lnpu").status == 0
    assert run(cli, tmp_path / "model.lnpu", photo, *options) == result


def test_without_a_picture_boxes_keep_the_models_units(cli, tmp_path):
    g = GraphBuilder()
    model = save_model(
        tmp_path / "m.tflite", g.graph(fixed(g, g.input(1, 5, 6, 2), table("v8"), **HUNDREDTHS))
    )
    result = run(cli, model, save(tmp_path / "x.npy", np.zeros((5, 6, 2), np.int8)), "--decode", "yolo")
    np.testing.assert_allclose(result["boxes"][-1]["box"], (0.7, -0.1, 1.1, 0.3), atol=1e-6)


def test_text_and_names(cli, tmp_path, v8, photo):
    (tmp_path / "names.txt").write_text("cat\nhot dog\n")
    options = (v8, photo, "--decode", "yolo", "--names", tmp_path / "names.txt")
    assert [box["name"] for box in run(cli, *options)["boxes"]] == ["cat", "hot dog", "cat"]
    outcome = cli("run", *options, "--target", "emulator")
    assert "3 boxes" in outcome.out
    assert "0.7000  hot dog at (40, 30)..(80, 70)" in outcome.out
    assert "Warning" not in outcome.err


def test_python_takes_a_file_an_image_or_pixels(tmp_path):
    size, rectangle, _ = SCENES["on its side"]
    photo = scene(tmp_path / "photo.png", *SCENES["on its side"])
    with litenpu.connect("emulator") as npu, Image.open(photo) as image:
        model = npu.load(colour_detector(tmp_path / "model.tflite"), resize="pad")
        sources = (photo, str(photo), image, np.rot90(np.asarray(image), -1))
        first, *others = (model.answer(each, decode="yolo", min_score=0.5).boxes for each in sources)
    assert_covers([{"box": box.box, "class": box.class_id} for box in first], size, rectangle)
    assert others == [first] * 3


@pytest.mark.parametrize(
    ("values", "quantisation", "warning"),
    [
        (table("v8") * 0, {"scale": 0.5, "zero_point": -128}, "share steps of 0.5"),
        (np.concatenate([table("v8"), np.full((1, 9, 40), 0.5)], axis=1), HUNDREDTHS, "key points"),
    ],
)
def test_doubtful_scores_get_a_warning(cli, tmp_path, photo, values, quantisation, warning):
    model = model_giving(tmp_path / "model.tflite", values, **quantisation)
    assert warning in cli("run", model, photo, "--decode", "yolo", "--target", "emulator").err


@pytest.mark.parametrize(
    ("values", "options", "fault"),
    [
        (np.zeros((1, 10)), "--decode yolo", "No output is a table of YOLO boxes"),
        (np.zeros((1, HEIGHT, WIDTH, 1)), "--decode yolo", "No output is a table of YOLO boxes"),
        (np.zeros((1, 4, 6, 18)), "--decode yolo", "head included"),
        (table("v8") * 2.5, "--decode yolo", "the scores span 0..2.25"),
        (table("v8"), "--decode mask", "No output is a map"),
        (table("v8"), "--iou 0.5", "pass --decode too"),
        (table("v8"), "--decode yolo --min-score 25", "numbers from 0 to 1"),
        (table("v8"), "--decode yolo --iou nan", "numbers from 0 to 1"),
        (table("v8"), "--decode yolo --max-boxes 0", "give 1 or more"),
    ],
)
def test_refusals(cli, tmp_path, photo, values, options, fault):
    model = model_giving(tmp_path / "model.tflite", values, **HUNDREDTHS)
    assert fault in refusal(cli, model, photo, *options.split())
