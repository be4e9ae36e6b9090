"""Detectors, segmenters and a wake word model that need no training, and inputs for them."""

from dataclasses import replace

import numpy as np
import soundfile
from PIL import ExifTags, Image

from litenpu.graph import State
from tests.kit.graphs import GraphBuilder
from tests.sw.cli.kit import save_model

WIDTH, HEIGHT = 48, 32
UNIT = {"scale": 1 / 255, "zero_point": -128}


def picture_input(g):
    return g.input(1, HEIGHT, WIDTH, 3, **UNIT)


def fixed(g, x, values, **quantisation):
    """A map that is computed from `x`, but is these real values whatever `x` holds."""
    values = np.asarray(values)
    output = g.tensor(values.shape, **quantisation)
    steps = np.rint(values / output.scale) + output.zero_point
    table = replace(g.like(output), data=steps.astype(output.dtype))
    nothing = g.constant(1, values=output.zero_point, dtype=output.dtype, **quantisation)
    mean = g.reshape(g.reduce("MEAN", g.reduce("MEAN", x), axes=(3,)), 1)
    zero = g.operator("MUL", (mean, nothing), g.like(output, (1,)), fused_activation_function="NONE")
    return g.operator("ADD", (table, zero), output, fused_activation_function="NONE")


def model_giving(path, *outputs, **quantisation):
    g = GraphBuilder()
    x = picture_input(g)
    return save_model(path, g.graph(*(fixed(g, x, each, **(quantisation or UNIT)) for each in outputs)))


def cell_boxes(side=2):
    """The centre and size of each square cell of the input, in its pixels."""
    y, x = np.mgrid[side / 2 : HEIGHT : side, side / 2 : WIDTH : side].reshape(2, -1)
    return np.column_stack([x, y, np.full((len(x), 2), side)])


def colour_detector(path):
    """As YOLOv8 in a `.tflite`: each cell is a box, and its red, green and blue are its scores."""
    g, boxes = GraphBuilder(), cell_boxes() / (WIDTH, HEIGHT, WIDTH, HEIGHT)
    scores = g.reshape(g.average_pool(picture_input(g), 2), 1, len(boxes), 3)
    places = g.constant(1, *boxes.shape, values=np.rint(boxes * 255) - 128, **UNIT)
    return save_model(path, g.graph(g.transpose(g.concatenate([places, scores]), 0, 2, 1)))


def colour_segmenter(path, finish=lambda g, scores: scores, pool=1):
    """Each pixel's red, green and blue are its scores."""
    g = GraphBuilder()
    return save_model(path, g.graph(finish(g, g.average_pool(picture_input(g), pool))))


def scene(path, size, box, orientation=1, ground="black"):
    """A green rectangle. The file holds it turned, as a camera's may."""
    picture, exif = Image.new("RGB", size, ground), Image.Exif()
    picture.paste((0, 255, 0), box)
    exif[ExifTags.Base.Orientation] = orientation
    turn = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 5: Image.Transpose.TRANSPOSE}
    (picture.transpose(turn[orientation]) if orientation > 1 else picture).save(path, exif=exif)
    return path


SCENES = {
    "wide": ((300, 100), (110, 20, 170, 70), 1),
    "tall": ((120, 260), (20, 100, 70, 150), 1),
    "small": ((30, 24), (6, 8, 16, 18), 1),
    "on its side": ((150, 200), (80, 60, 140, 110), 6),
    "mirrored": ((200, 150), (30, 60, 100, 120), 5),
}


def wake_word(path, dtype="int8"):
    """It wakes when the mean of its last six frames is above 3."""
    g, is_float = GraphBuilder(dtype=dtype), dtype == "float32"

    def operate(kind, operands, shape, *quantisation, **options):
        return g.operator(kind, operands, g.tensor(shape, *quantisation), **options)

    x = g.input(1, 3, 40, scale=26 / 255, zero_point=-128)
    before = replace(x, name="earlier frames")
    window = operate("CONCATENATION", (before, x), (1, 6, 40), x.scale, -128, axis=1)
    state = State(before, x, np.full(x.shape, 0 if is_float else -128, dtype))
    weights = g.constant(1, 240, values=1 / 120 if is_float else 1, scale=1 / 120, zero_point=0)
    unit = {"scale": x.scale / 120, "zero_point": 0, "dtype": "int32"}
    bias = g.constant(1, values=-6) if is_float else g.constant(1, values=-6 / unit["scale"], **unit)
    logit = operate(
        "FULLY_CONNECTED", (window, weights, bias), (1, 1), 0.2, 0, fused_activation_function="NONE"
    )
    score = operate("LOGISTIC", (logit,), (1, 1), 1 / 256, -128)
    return save_model(path, replace(g.graph(score), states=(state,)))


def write_burst(path, start):
    """0.6 s of silence, with 0.2 s of noise from `start` on unless that is None."""
    samples = np.zeros(9600)
    if start is not None:
        samples[round(start * 16000) :][:3200] = np.random.default_rng(0).normal(0, 0.1, 3200)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16000)
    return path


def run(cli, *arguments):
    """The one result of `litenpu run`, without the time that it took."""
    [result] = cli("run", *arguments, "--target", "emulator", "--json").json["results"]
    del result["wall_seconds"]
    return result


def refusal(cli, *arguments):
    return cli("run", *arguments, "--target", "emulator").refusal()
