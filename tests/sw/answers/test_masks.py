"""`--decode mask`."""

import numpy as np
import pytest
from PIL import Image

import litenpu
from tests.kit.litert import run_litert
from tests.kit.shared import shared_model, shared_path
from tests.sw.answers.kit import HEIGHT, SCENES, WIDTH, colour_segmenter, model_giving, refusal, run, scene
from tests.sw.answers.ssd import real


def classes(g, scores, dtype="int32"):
    output = g.tensor(scores.shape[:3], dtype=dtype)
    return g.operator("ARG_MAX", (scores, g.indices([3])), output, output_type=dtype.upper())


def green(g, scores):
    return g.slice(scores, *[slice(None)] * 3, slice(1, 2))


def logit(g, scores):
    half = g.constant(1, values=64, scale=1 / 128, zero_point=0)
    output = g.tensor((*scores.shape[:3], 1), 1 / 200, 0)
    return g.operator("SUB", (green(g, scores), half), output, fused_activation_function="NONE")


HEADS = {
    "scores": lambda g, x: x,
    "channels first": lambda g, x: g.transpose(x, 0, 3, 1, 2),
    "pixels in a row": lambda g, x: g.reshape(x, 1, HEIGHT * WIDTH, 3),
    "float scores": real,
    "int32 classes": classes,
    "int64 classes": lambda g, x: classes(g, x, "int64"),
    "a probability": green,
    "a logit": logit,
    "a float logit": lambda g, x: real(g, logit(g, x)),
    "a sigmoid": lambda g, x: g.unary("LOGISTIC", logit(g, x)),
}


def on_red(folder, name):
    return scene(folder / "photo.png", *SCENES[name], ground="red")


def assert_green(result, size, rectangle, pool=1):
    [region] = [each for each in result["mask"] if each["class"] == 1]
    pixel = pool * max(1, size[0] / WIDTH, size[1] / HEIGHT)
    np.testing.assert_allclose(region["box"], rectangle, atol=0.6 * pixel + 0.5)
    left, top, right, bottom = region["box"]
    assert 0.9 < region["pixels"] / (right - left) / (bottom - top) <= 1
    assert region["share"] == region["pixels"] / np.prod(size)


@pytest.mark.parametrize("head", HEADS)
def test_maps(cli, tmp_path, head):
    model = colour_segmenter(tmp_path / "model.tflite", HEADS[head])
    result = run(cli, model, on_red(tmp_path, "wide"), "--decode", "mask")
    assert_green(result, *SCENES["wide"][:2])


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize(("name", "head"), list(zip(SCENES, ["scores", "int32 classes"] * 3, strict=False)))
def test_a_mask_lies_on_the_upright_picture(cli, tmp_path, name, head, resize):
    model = colour_segmenter(tmp_path / "model.tflite", HEADS[head], pool=2)
    photo, saved = on_red(tmp_path, name), tmp_path / "out.npz"
    result = run(cli, model, photo, "--decode", "mask", "--resize", resize, "-o", saved)
    assert_green(result, *SCENES[name][:2], pool=2)
    mask = np.load(saved)["mask_0"]
    assert mask.shape == SCENES[name][0][::-1]
    assert np.unique(mask).tolist() == [-1, 0, 1][resize != "crop" :]


def test_a_picture_of_the_inputs_size_gets_each_pixels_best_class(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    with litenpu.connect("emulator") as npu:
        answer = npu.load(colour_segmenter(tmp_path / "model.tflite")).answer(pixels, decode="mask")
    np.testing.assert_array_equal(answer.mask, pixels.argmax(axis=2))


@pytest.mark.parametrize(
    ("head", "min_score", "least"), [("a probability", 0.9, 0.9), ("a logit", 0.6, 0.905)]
)
def test_the_threshold_is_a_probability(tmp_path, head, min_score, least):
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    with litenpu.connect("emulator") as npu:
        model = npu.load(colour_segmenter(tmp_path / "model.tflite", HEADS[head]))
        mask = model.answer(pixels, decode="mask", min_score=min_score).mask
    assert pixels[..., 1][mask == 1].min() / 255 == pytest.approx(least, abs=0.01)


@pytest.mark.parametrize("names", ["leaf", "background\nleaf"])
def test_names_may_leave_out_the_background_of_two(cli, tmp_path, names):
    (tmp_path / "names.txt").write_text(names)
    model, photo = colour_segmenter(tmp_path / "m.tflite", green), on_red(tmp_path, "wide")
    result = run(cli, model, photo, "--decode", "mask", "--names", tmp_path / "names.txt")
    assert [region["name"] for region in result["mask"]] == ["background", "leaf"]


@pytest.mark.parametrize(
    ("shape", "options", "fault"),
    [
        ((1, 10), "", "No output is a map of the input"),
        ((1, 8, 12, 3), "--min-score 0.3", "leave out --min-score"),
        ((1, 8, 12, 1), "--iou 0.3", "apply to boxes"),
    ],
)
def test_refusals(cli, tmp_path, shape, options, fault):
    model, photo = (
        model_giving(tmp_path / "m.tflite", np.zeros(shape)),
        on_red(tmp_path, "wide"),
    )
    assert fault in refusal(cli, model, photo, "--decode", "mask", *options.split())


@pytest.mark.full
def test_a_trained_segmenter_against_litert():
    path, mean, std = shared_model("person_deeplabv3.tflite"), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    with Image.open(shared_path("photos/calibration/astronaut_0.jpg")) as photo:
        pixels = np.asarray(photo.resize((256, 256)))
    with litenpu.connect("emulator") as npu:
        model = npu.load(path, mean=mean, std=std)
        mask, [port] = model.answer(pixels, decode="mask").mask, model.inputs
    steps = np.rint((pixels / 255 - mean) / std / port.scale + port.zero_point).clip(-128, 127)
    [scores] = run_litert(path.read_bytes(), [steps.astype(np.int8)[np.newaxis]])
    assert 0.1 < mask.mean() < 0.9
    assert np.mean(mask == (scores.squeeze() > 0)) > 0.97
