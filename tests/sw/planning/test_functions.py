"""Functions, from the model to the emulator. `lowering/test_classifiers.py` has their arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler import compile_forms
from litenpu.compiler.layers import CpuKernel
from litenpu.compiler.lowering import check
from litenpu.formats.boards import BOARDS
from litenpu.formats.config import Config
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle
from tests.kit.softmaxes import each_softmax
from tests.sw.planning.races import checked_emulator

LARGE, NO_UNIT = BOARDS["ulx3s"], BOARDS["ulx3s-25f"]
CRAMPED = replace(LARGE, config=Config(4, 4, 4, 4096, 4096, 64, 128, 8, 16))


def run(graph, values, board=LARGE):
    """The first output, and the compilation."""
    forms, device = compile_forms(graph, board), checked_emulator(board)
    reply = device.run(device.load(forms.image.device), forms.image.pack_inputs([values]))
    return forms.image.unpack_outputs(reply.output)[0], forms


def in_core(graph, values, board=LARGE):
    output, forms = run(graph, values, board)
    assert not any(isinstance(layer, CpuKernel) for layer in forms.network.layers)
    return output


def scores(g, *shape):
    """Few different values, so that there are ties; a line of them all alike; and one with both extremes."""
    x, limits = g.input(*shape, scale=30 / 256**g.dtype.itemsize), np.iinfo(g.dtype)
    values = g.rng.choice(g.rng.integers(limits.min, limits.max, 40), shape).astype(g.dtype)
    lines = values.reshape(-1, shape[-1])
    if shape[-1] < 256:  # TFLite Micro aborts at more equal classes.
        lines[0] = lines[0, 0]
    lines[-1, [0, -1]] = limits.min, limits.max
    return x, values


@each_softmax
@pytest.mark.parametrize(
    ("shape", "board"),
    [
        ((3, 1), LARGE),
        ((1, 1001), LARGE),
        ((1, 4, 300, 16), LARGE),
        ((2, 3, 7, 300), CRAMPED),
        ((70, 3), CRAMPED),
    ],
    ids=["one class", "one line", "many lines", "long lines in tiles", "more lines than slots"],
)
def test_it_equals_tflite_micro(kind, dtype, output, shape, board):
    g = GraphBuilder(1, dtype)
    x, values = scores(g, *shape)
    options = {"beta": 1.0} if kind == "SOFTMAX" else {}
    graph = g.graph(g.operator(kind, (x,), g.tensor(shape, *output), **options))
    np.testing.assert_array_equal(in_core(graph, values, board), Oracle(graph).run([values])[0])


def test_a_softmax_of_thousands_of_classes():
    g = GraphBuilder(2)
    x, values = scores(g, 2, 5000)
    graph = g.graph(g.softmax(x))
    np.testing.assert_array_equal(in_core(graph, values), Oracle(graph).run([values])[0])
    assert (in_core(graph, np.full_like(values, 7)) == -128).all(), "the total saturates"


def test_a_log_softmax_of_16_bits_equals_the_kernel():
    g = GraphBuilder(3, "int16")
    x, values = scores(g, 50, 300)
    graph = g.graph(g.operator("LOG_SOFTMAX", (x,), g.tensor(x.shape, 20 / 32768)))
    for board in (LARGE, CRAMPED):
        np.testing.assert_array_equal(in_core(graph, values, board), run(graph, values, NO_UNIT)[0])


@pytest.mark.parametrize(("dtype", "index"), [("int8", "int32"), ("int16", "int64")])
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("board", [LARGE, NO_UNIT], ids=["core", "cpu"])
def test_arg_max_on_any_axis(dtype, index, axis, board):
    g = GraphBuilder(axis, dtype)
    x, values = scores(g, 2, 19, 3, 270)
    expected = values.argmax(axis).astype(index)
    graph = g.graph(g.operator("ARG_MAX", (x, g.indices(axis)), g.tensor(expected.shape, dtype=index)))
    np.testing.assert_array_equal(run(graph, values, board)[0], expected, strict=True)
    assert check(graph, board.config)[0].place == ("core" if board is LARGE else "cpu")


@pytest.mark.parametrize(("depth", "place"), [(2048, "core"), (2049, "cpu")])
def test_a_line_too_long_for_the_map_memory_goes_to_the_cpu(depth, place):
    g = GraphBuilder(4)
    x, values = scores(g, 3, depth)
    graph = g.graph(g.softmax(x))
    assert check(graph, CRAMPED.config)[0].place == place
    np.testing.assert_array_equal(run(graph, values, CRAMPED)[0], Oracle(graph).run([values])[0])


@pytest.mark.parametrize(
    "following",
    [
        lambda g, y: g.quantize(y, scale=0.01, zero_point=3),
        lambda g, y: g.max_pool(y, 2),
        lambda g, y: g.conv(g.depthwise(y, 3), 2, 1),
        lambda g, y: g.conv(y, 2, 3),
    ],
    ids=["table", "pool", "depthwise", "convolution"],
)
@pytest.mark.parametrize("middle", ["softmax", "prelu"])
def test_between_other_layers(middle, following):
    """They fuse with ordinary layers, or take turns with them, and must not treat these two alike."""
    for board, size in ((LARGE, 48), (CRAMPED, 8)):
        g = GraphBuilder(5)
        x = g.input(1, size, size, 3)
        graph = g.graph(following(g, getattr(g, middle)(g.conv(x, 32, 1))))
        values = g.rng.integers(-128, 128, x.shape, np.int8)
        np.testing.assert_array_equal(in_core(graph, values, board), Oracle(graph).run([values])[0])


def test_a_pools_clamp_holds_for_the_side_of_a_prelu_that_is_not_in_its_table():
    g = GraphBuilder(6)
    x = g.input(1, 8, 8, 4, scale=1 / 256, zero_point=0)
    y = g.operator("PRELU", (x, g.constant(4, scale=0.1, zero_point=0)), g.tensor(x.shape, 1 / 32, 0))
    graph, values = g.graph(g.average_pool(y, 2, activation="RELU_N1_TO_1")), np.full(x.shape, -99, np.int8)
    np.testing.assert_array_equal(in_core(graph, values), Oracle(graph).run([values])[0])
