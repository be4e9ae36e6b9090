"""Frames go into the core as cameras give them, and become what a few lines of numpy make of them."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image as Picture

import litenpu
from litenpu import Camera, InputError
from litenpu.cli import execute
from litenpu.compiler import compile_graph
from litenpu.compiler.prediction import predict
from litenpu.formats.boards import BOARDS
from litenpu.formats.frames import PIXEL_FORMATS
from litenpu.inputs.camera import with_camera
from litenpu.inputs.pictures import Pixels
from tests.kit.compare import run_graph
from tests.kit.frames import picture, quantised, random_frame
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle
from tests.soc.kit import small_board
from tests.sw.answers.ssd import ssd_model
from tests.sw.cli.kit import FLOAT_LENET, save_model

ULX3S = BOARDS["ulx3s"]
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def passing(*shape, dtype="int8", scale=1 / 255, zero_point=-128):
    """A model that gives its input."""
    g = GraphBuilder(0, dtype)
    x = g.input(*shape, scale=scale, zero_point=zero_point)
    return g.graph(g.reshape(x, 1, x.size))


def converted(graph, camera, frame, board=ULX3S, **pixels):
    ((values,),) = run_graph(with_camera(graph, camera, Pixels(**pixels)), [[frame]], board)
    return values.reshape(graph.inputs[0].shape)[0]


def assert_converts(graph, camera, frame, board=ULX3S, **normalisation):
    (tensor,) = graph.inputs
    expected = quantised(picture(frame, camera, *tensor.shape[1:]), tensor, **normalisation)
    actual = converted(graph, camera, frame, board, **normalisation)
    np.testing.assert_array_equal(actual, expected, str(camera), strict=True)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", PIXEL_FORMATS)
def test_each_format_with_a_pitch_and_a_crop(name, channels):
    camera = Camera(name, 26, 14, pitch=107, crop=(3, 1, 20, 12))
    assert_converts(passing(1, 8, 8, channels), camera, random_frame(camera))


@pytest.mark.parametrize("channels", [1, 3])
def test_every_word_of_rgb565(channels):
    frame = np.arange(1 << 16, dtype="<u2").view(np.uint8).reshape(256, 256, 2)
    assert_converts(passing(1, 256, 256, channels), Camera("rgb565", 256, 256), frame)


@pytest.mark.parametrize(
    ("name", "red_then_blue"),
    [
        ("rgb565", "00f8 1f00"),
        ("rgb565-be", "f800 001f"),
        ("bgr565", "1f00 00f8"),
        ("rgb888", "ff0000 0000ff"),
        ("bgrx8888", "0000ff77 ff000077"),
        ("yuyv", "4c554cff 1dff1d6b"),
        ("uyvy", "554cff4c ff1d6b1d"),
        ("yvyu-limited", "51f0515a 296e29f0"),
    ],
)
def test_red_and_blue_as_cameras_send_them(name, red_then_blue):
    frame = np.frombuffer(bytes.fromhex(red_then_blue), np.uint8)
    camera = Camera(name, 4 if "y" in name else 2, 1)
    pixels = converted(passing(1, 1, 2, 3), camera, frame).astype(int) + 128
    np.testing.assert_allclose(pixels, [[[255, 0, 0], [0, 0, 255]]], atol=1)


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.full) for n in range(5, 200))]
)
def test_any_sizes_on_any_core(seed):
    rng = random.Random(seed)
    width, height, name = 2 * rng.randint(1, 40), rng.randint(1, 30), rng.choice(list(PIXEL_FORMATS))
    left, top = rng.randrange(width), rng.randrange(height)
    crop = rng.choice([None, (left, top, rng.randint(1, width - left), rng.randint(1, height - top))])
    camera = Camera(name, width, height, rng.choice([None, 4 * width + rng.randrange(9)]), crop)
    graph = passing(1, rng.randint(1, 12), rng.randint(5, 40), rng.choice([1, 3]))
    assert_converts(graph, camera, random_frame(camera), rng.choice([*BOARDS.values(), small_board()]))


@pytest.mark.parametrize("name", ["rgb565", "rgb888"])
@pytest.mark.parametrize(
    ("tensor", "normalisation"),
    [
        ({"scale": 1 / 127.5, "zero_point": -1}, {"mean": (0.5,), "std": (0.5,)}),
        ({"dtype": "uint8", "scale": 1 / 128, "zero_point": 128}, {"mean": (0.5,), "std": (0.5,)}),
        ({"scale": 0.0187, "zero_point": -14}, IMAGENET),
        ({"scale": 0.011, "zero_point": 5}, IMAGENET),
        ({}, {"mean": (0.1, 0.2, 0.3), "std": (0.8, 0.7, 0.6)}),
        ({"dtype": "int16", "scale": 1 / 32767, "zero_point": 0}, {}),
        ({"dtype": "int16", "scale": 8.1e-5, "zero_point": 0}, IMAGENET),
    ],
)
def test_each_level_is_normalised_and_quantised(name, tensor, normalisation):
    camera, ramp = Camera(name, 16, 16), np.arange(256, dtype=np.uint8)
    frame = ramp.repeat(camera.shape[2]).reshape(camera.shape)
    assert_converts(passing(1, 16, 16, 3, **tensor), camera, frame, **normalisation)


def test_resize_crop_keeps_the_middle():
    camera, graph = Camera("yuyv", 32, 24, crop=(0, 2, 31, 20)), passing(1, 10, 10, 3)
    frame = random_frame(camera)
    expected = quantised(picture(frame, replace(camera, crop=(5, 2, 20, 20)), 10, 10, 3), graph.inputs[0])
    np.testing.assert_array_equal(converted(graph, camera, frame, resize="crop"), expected)


@pytest.mark.parametrize(("size", "shown"), [((32, 16), (6, 12)), ((16, 48), (12, 4)), ((4, 5), (5, 4))])
def test_resize_pad_centres_on_black(size, shown):
    camera, graph = Camera("rgb565", *size), passing(1, 12, 12, 3, scale=0.0187, zero_point=-14)
    frame = random_frame(camera)
    borders = [((12 - side) // 2, (13 - side) // 2) for side in shown]
    pixels = np.pad(picture(frame, camera, *shown, 3), [*borders, (0, 0)])
    actual = converted(graph, camera, frame, resize="pad", **IMAGENET)
    np.testing.assert_array_equal(actual, quantised(pixels, graph.inputs[0], **IMAGENET))


def classifier_of(g, pictures):
    return g.graph(g.dense(g.conv(pictures, 4, kernel=3, stride=2), 5))


def channels_first(g):
    return classifier_of(g, g.transpose(g.input(1, 3, 6, 8), 0, 2, 3, 1))


def read_twice(g):
    x = g.input(1, 3, 6, 8)
    return g.graph(g.dense(x, 4), g.transpose(x, 0, 2, 3, 1))


def unsigned(g):
    return classifier_of(g, g.quantize(g.input(1, 6, 8, 3, dtype="uint8", scale=1 / 255, zero_point=0)))


def flat(g):
    return g.graph(g.dense(g.input(1, 49), 5))


def beside_a_vector(g):
    vector = g.input(1, 4)
    return g.graph(g.dense(vector, 2), g.conv(g.input(1, 6, 8, 3), 2))


@pytest.mark.parametrize(
    ("model", "size", "order"),
    [
        (channels_first, (6, 8, 3), (2, 0, 1)),
        (read_twice, (6, 8, 3), (2, 0, 1)),
        (unsigned, (6, 8, 3), (0, 1, 2)),
        (flat, (7, 7, 1), (0, 1, 2)),
        (beside_a_vector, (6, 8, 3), (0, 1, 2)),
    ],
)
def test_a_model_gives_tflite_micros_answer_to_the_picture(model, size, order):
    oracle, camera = Oracle(model(GraphBuilder())), Camera("rgb565-be", 20, 15)
    *others, tensor = oracle.graph.inputs
    frame, given = random_frame(camera), [np.ones(each.shape, each.dtype) for each in others]
    values = quantised(picture(frame, camera, *size), tensor).transpose(order).reshape(tensor.shape)
    (outputs,) = run_graph(with_camera(oracle.graph, camera, Pixels()), [[*given, frame]])
    for actual, expected in zip(outputs, oracle.run([*given, values]), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_calibrated_model_answers_a_frame_as_it_answers_the_picture():
    camera = Camera("yuyv", 64, 48)
    samples, frame = np.load(FLOAT_LENET.with_name("samples.npy"))[:8], random_frame(camera)
    with litenpu.connect("emulator") as npu:
        options = {"calibrate": samples, "bits": 8, "mean": 0.1, "std": 0.9}
        plain, seeing = npu.load(FLOAT_LENET, **options), npu.load(FLOAT_LENET, camera=camera, **options)
        assert (seeing.inputs[0].shape, seeing.inputs[0].dtype) == ((48, 64, 2), np.uint8)
        answer = plain.answer(Picture.fromarray(picture(frame, camera, 32, 32, 1)[..., 0]))
        np.testing.assert_array_equal(seeing.run(frame).outputs[0], answer.result.outputs[0])


def test_boxes_and_masks_are_in_the_frames_pixels(tmp_path):
    camera = Camera("grey", 40, 30, crop=(20, 4, 16, 16))
    frame = random_frame(camera)
    seen = Picture.fromarray(picture(frame, camera, 8, 8, 3))
    g = GraphBuilder()
    segmenter = g.graph(g.conv(g.input(1, 8, 8, 3, scale=1 / 255, zero_point=-128), 2))
    with litenpu.connect("emulator") as npu:
        path = ssd_model(tmp_path / "ssd.tflite", "int8")
        expected, boxes = npu.load(path).answer(seen).boxes, npu.load(path, camera=camera).answer(frame).boxes
        path = save_model(tmp_path / "masks.tflite", segmenter)
        own = npu.load(path).answer(seen.resize((16, 16), Picture.Resampling.NEAREST), decode="mask").mask
        mask = npu.load(path, camera=camera).answer(frame, decode="mask").mask
    assert [box.score for box in boxes] == [box.score for box in expected] != []
    inside = np.array([box.box for box in boxes]).clip([20, 4] * 2, [36, 20] * 2)
    np.testing.assert_allclose(inside, 2 * np.array([box.box for box in expected]) + [20, 4] * 2, atol=0.2)
    assert mask.shape == (30, 40)
    np.testing.assert_array_equal(np.argwhere(mask >= 0), np.add(np.argwhere(own >= 0), [4, 20]))


def test_an_image_keeps_its_camera_on_another_board(tmp_path, capsys):
    oracle, camera = Oracle(unsigned(GraphBuilder())), Camera("uyvy", 20, 15, 48, (2, 1, 16, 12))
    model, image = save_model(tmp_path / "net.tflite", oracle.graph), tmp_path / "net.lnpu"
    options = ["--camera", "UYVY:20x15", "--pitch", "48", "--crop", "2,1,16,12", "--std", "2"]
    assert execute(["compile", str(model), *options, "-o", str(image)]) == 0
    frame = random_frame(camera)
    values = quantised(picture(frame, camera, 6, 8, 3), oracle.graph.inputs[0], std=2)
    with litenpu.connect("emulator", board="ulx3s-25f") as npu:
        np.testing.assert_array_equal(npu.load(image).run(frame).outputs, oracle.run([values[None]]))
    assert execute(["compile", str(image), "--board", "ulx3s-25f", "-o", str(tmp_path / "net.h")]) == 0
    assert "#define NET_INPUT_BYTES 720\n" in (tmp_path / "net.h").read_text()
    assert execute(["compile", str(image), *options, "-o", str(image)]) == 2
    assert "takes a camera's frames already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--camera rgb565", "write it as rgb565:320x240"),
        ("--camera nv12:8x8", "There is no pixel format 'nv12'; choose rgb565"),
        ("--camera grey:0x8", "A frame cannot be 0x8"),
        ("--camera grey:8x5000", "from 1 to 4096"),
        ("--camera yuyv:9x8", "give an even width"),
        ("--camera rgb565:8x8 --pitch 8", "The pitch counts bytes, and cannot be 8; give from 16"),
        ("--camera grey:8x8 --crop 4,0,5,8", "is no part of 8x8 pixels"),
        ("--camera grey:8x8 --crop 4x4", "write it as 40,0,240,240"),
        ("--pitch 64", "need --camera"),
        ("--camera grey:8x8 --mean 0.1,0.2", "give --mean and --std one value, or one a channel"),
    ],
)
def test_wrong_options_are_refused_by_name(options, message, tmp_path, capsys):
    model = save_model(tmp_path / "net.tflite", passing(1, 4, 4, 3))
    assert execute(["compile", str(model), *options.split(), "-o", str(tmp_path / "net.h")]) == 2
    assert message in re.sub(r"\s+", " ", capsys.readouterr().err)


@pytest.mark.parametrize("shape", [(1, 40), (2, 8, 8, 3), (1, 8, 8, 4)])
def test_a_model_without_pictures_is_refused(shape):
    with pytest.raises(InputError, match="needs one input that holds a grey or RGB picture"):
        with_camera(passing(*shape), Camera("grey", 8, 8), Pixels())


@pytest.mark.parametrize("channels", [1, 3])
def test_a_96x96_frame_of_rgb565_takes_under_30000_cycles(channels):
    g = GraphBuilder()
    graph = g.graph(g.max_pool(g.conv(g.input(1, 96, 96, channels), 8, kernel=3, stride=2), 8))
    image = compile_graph(with_camera(graph, Camera("rgb565", 96, 96), Pixels()), ULX3S)
    ends = np.diff([0, *(record["cycles"] for record in predict(image, ULX3S).records)])
    own = ["CAMERA" in image.layers[layer].name for layer in image.order]
    assert 0 < ends[own].sum() < 30_000
