"""Whole SSD models, against LiteRT: the network on the device, and its last operator on the host."""

import numpy as np
import pytest
from PIL import Image

import litenpu
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert
from tests.sw.answers.kit import refusal, run
from tests.sw.answers.ssd import ssd, ssd_model
from tests.sw.cli.kit import save

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def expected(model, order=(0, 1, 2, 3)):
    """LiteRT's boxes as x0, y0, x1, y1 in 0..1, its classes and its scores."""
    is_old = model.stem == "uint8"
    outputs = run_litert(
        model.read_bytes(), [(PIXELS if is_old else (PIXELS ^ 128).view(np.int8))[np.newaxis]]
    )
    boxes, classes, scores, count = (outputs[order.index(n)][0] for n in range(4))
    assert count == 10
    return boxes[:, [1, 0, 3, 2]].clip(0, 1), classes, scores


@pytest.mark.parametrize(
    ("form", "options"),
    [("uint8", {"shaped": False}), ("int8", {"order": (2, 0, 3, 1)}), ("int8", {"use_regular_nms": True})],
)
def test_boxes_need_no_option(cli, tmp_path, photo, form, options):
    model = ssd_model(tmp_path / f"{form}.tflite", form, **options)
    boxes, classes, scores = expected(model, options.get("order", (0, 1, 2, 3)))
    result = run(cli, model, photo)
    np.testing.assert_allclose([box["box"] for box in result["boxes"]], boxes * 8, atol=1e-5)
    assert [(box["class"], box["score"]) for box in result["boxes"]] == list(
        zip(classes, scores, strict=True)
    )
    assert run(cli, model, photo, "--decode", "yolo") == result
    assert cli("compile", model, "-o", tmp_path / "model.lnpu").status == 0
    assert run(cli, tmp_path / "model.lnpu", photo) == result


def test_run_and_check_say_what_the_host_does(cli, tmp_path, photo):
    model = ssd_model(tmp_path / "model.tflite", "uint8")
    outcome = cli("run", model, photo, "--target", "emulator", "--verify")
    assert "The host computes CUSTOM 'TFLite_Detection_PostProcess' after" in outcome.err
    assert cli("check", model, "--json").json["operators"][-1]["place"] == "host"


def test_python_gives_the_models_own_outputs_and_boxes(tmp_path):
    path = ssd_model(tmp_path / "int8.tflite", "int8")
    scores = expected(path)[2]
    with litenpu.connect("emulator") as npu:
        model = npu.load(path)
        assert [each.shape for each in model.outputs] == [(1, 10, 4), (1, 10), (1, 10), (1,)]
        answer = model.answer(PIXELS, min_score=scores[3], max_boxes=9)
    np.testing.assert_array_equal(answer.result.outputs[2][0], scores)
    assert [box.score for box in answer.boxes] == scores[scores >= scores[3]][:9].tolist()


@pytest.mark.parametrize("names", ["cat\ndog\nfox", "???\ncat\ndog\nfox"])
def test_names_may_start_with_the_background(cli, tmp_path, photo, names):
    (tmp_path / "names.txt").write_text(names)
    result = run(cli, ssd_model(tmp_path / "m.tflite", "int8"), photo, "--names", tmp_path / "names.txt")
    assert {(box["class"], box["name"]) for box in result["boxes"]} <= {(0, "cat"), (1, "dog"), (2, "fox")}


def test_a_float_one_is_calibrated(cli, tmp_path, photo):
    g = GraphBuilder(0, "float32")
    x = g.input(1, 8, 8, 3)

    def head():
        weights, bias = (g.constant(*s, values=g.rng.normal(0, 1, s)) for s in [(4, 1, 1, 3), (4,)])
        options = {"padding": "SAME", "stride_h": 1, "stride_w": 1, "fused_activation_function": "NONE"}
        y = g.operator("CONV_2D", (x, weights, bias), g.tensor((1, 8, 8, 4)), **options)
        return g.operator("RESHAPE", (y, g.indices((1, 64, 4))), g.tensor((1, 64, 4)))

    model = tmp_path / "model.tflite"
    model.write_bytes(ssd(g, head(), g.operator("LOGISTIC", (head(),), g.tensor((1, 64, 4)))))
    boxes, classes, scores, _ = run_litert(model.read_bytes(), [PIXELS[np.newaxis] / np.float32(255)])
    samples = save(tmp_path / "samples.npy", g.rng.random((20, 8, 8, 3), np.float32))
    best = run(cli, model, photo, "--calibrate", samples)["boxes"][0]
    assert (best["class"], best["score"]) == (classes[0, 0], pytest.approx(scores[0, 0], abs=0.01))
    assert np.abs(boxes[0][:, [1, 0, 3, 2]].clip(0, 1) * 8 - best["box"]).max(axis=1).min() < 0.1


def test_it_has_no_mask(cli, tmp_path, photo):
    assert "gives boxes" in refusal(cli, ssd_model(tmp_path / "m.tflite", "int8"), photo, "--decode", "mask")
