"""Float operators in an integer model: exact on the integers, or on the host, or refused until calibrated."""

import numpy as np
import pytest

from litenpu.client.session import Session
from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import check, needs_calibration
from litenpu.emulator import Emulator
from litenpu.formats.boards import BOARDS
from litenpu.graph import Tensor
from litenpu.image import Image
from tests.kit.compare import assert_exact
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs


def real(g, kind, *operands, shape=None, **options):
    """A float operator."""
    output = g.tensor(shape or max((t.shape for t in operands if t), key=len), dtype="float32")
    return g.operator(kind, operands, output, **options)


def number(values):
    data = np.asarray(values, np.float32)
    return Tensor(f"c{data.sum()}", data.shape, data.dtype, data=data)


def places(graph):
    return [verdict.place for verdict in check(graph)]


def swish(g, x):
    return real(g, "MUL", x, real(g, "LOGISTIC", x))


def halves(g, x):
    outputs = tuple(g.tensor((1, 4, 4, 8), dtype="float32") for _ in range(2))
    return g.operator("SPLIT", (g.indices(3), x), outputs, num_splits=2)


def joined(g, x):
    other = real(g, "DEQUANTIZE", g.input(1, 4, 4, 16))
    parts = x, real(g, "NEG", other), number(np.linspace(-1, 1, 16).reshape(1, 4, 4, 1))
    return real(g, "CONCATENATION", *parts, shape=(1, 4, 4, 33), axis=3)


def pooled(g, x):
    sizes = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    return real(g, "MAX_POOL_2D", x, shape=(1, 2, 2, 16), padding="VALID", **sizes)


def padded(g, x):
    return real(g, "PAD", x, g.indices([[0, 0], [1, 0], [0, 1], [0, 0]]), shape=(1, 5, 5, 16))


def chosen(g, x):
    above = g.operator("GREATER", (x, number([0.25])), g.tensor(x.shape, dtype="bool"))
    true = Tensor("true", (1,), np.dtype(bool), data=np.ones(1, bool))
    truth = g.operator("LOGICAL_AND", (above, true), g.tensor(x.shape, dtype="bool"))
    return real(g, "SELECT_V2", truth, x, real(g, "NEG", x))


ISLANDS = {
    "nothing": lambda g, x: x,
    "one function": lambda g, x: real(g, "TANH", x),
    "a tensor with its own function": swish,
    "constants": lambda g, x: real(g, "SUB", number([0.3]), real(g, "MUL", x, number(np.full(16, 1.7)))),
    "a function of a part": lambda g, x: swish(g, halves(g, x)[1]),
    "a part of a function": lambda g, x: halves(g, swish(g, x))[0],
    "unlike parts": joined,
    "a choice with a constant truth": chosen,
    "a pool of a rising function": lambda g, x: real(g, "NEG", pooled(g, real(g, "TANH", x))),
    "a pool of another": lambda g, x: pooled(g, swish(g, x)),
    "padding before a function": lambda g, x: real(g, "LOGISTIC", padded(g, x)),
    "padding behind one": lambda g, x: padded(g, real(g, "LOGISTIC", x)),
}


@pytest.mark.parametrize("island", ISLANDS)
def test_an_island_is_exact_in_the_core(island):
    g = GraphBuilder(1)
    y = ISLANDS[island](g, real(g, "DEQUANTIZE", g.input(1, 4, 4, 16)))
    graph = g.graph(g.quantize(y, scale=1 / 64))
    assert not needs_calibration(graph)
    assert set(places(graph)) <= {"core", "folded"}
    samples = sample_inputs(graph)
    samples[0][0] = np.arange(256).astype(np.int8).reshape(1, 4, 4, 16)
    assert_exact(graph, samples)


@pytest.mark.parametrize(("source", "result"), [("int8", "int16"), ("int16", "int8"), ("int16", "int16")])
def test_an_island_of_int16(source, result):
    g = GraphBuilder(2)
    x = real(g, "DEQUANTIZE", g.input(1, 500, dtype=source))
    assert_exact(g.graph(g.quantize(real(g, "MUL", x, real(g, "RELU", x)), dtype=result)))


def test_floats_at_the_edges_are_moved_as_integers():
    g = GraphBuilder(3)
    x = real(
        g, "TRANSPOSE", g.input(1, 3, 4, 5, dtype="float32"), g.indices([0, 2, 3, 1]), shape=(1, 4, 5, 3)
    )
    y = real(g, "DEQUANTIZE", g.conv(g.quantize(x), 2))
    graph = g.graph(real(g, "RESHAPE", y, g.indices([1, 40]), shape=(1, 40)))
    assert places(graph) == ["core", "host", "core", "host", "folded"]
    assert_exact(graph)


def head_and_tail():
    """The tail also reads an input, and one output is the core's own."""
    g = GraphBuilder(4)
    x = g.input(1, 6, dtype="float32")
    y = g.dense(g.quantize(real(g, "MUL", x, number(np.arange(1, 7) / 4))), 6)
    masked = real(g, "MUL", real(g, "DEQUANTIZE", y), x)
    choice = g.operator("ARG_MAX", (masked, g.indices(1)), g.tensor((1,), dtype="int32"), output_type="INT32")
    return g.graph(
        masked, y, g.operator("RESHAPE", (choice, g.indices([1, 1])), g.tensor((1, 1), dtype="int32"))
    )


def test_a_head_and_a_tail_go_to_the_host():
    graph = head_and_tail()
    assert places(graph) == ["host", "host", "core", "host", "host", "host", "host"]
    assert not needs_calibration(graph)
    assert_exact(graph)


def test_an_image_keeps_them():
    graph, board = head_and_tail(), BOARDS["ulx3s"]
    image = Image.from_bytes(compile_graph(graph, board).to_bytes())
    [arrays] = sample_inputs(graph, count=1)
    for found, expected in zip(
        Session.load(Emulator(board), image).run(arrays).outputs, Oracle(graph).run(arrays), strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_float_input_with_two_scales():
    g = GraphBuilder(5)
    x = g.input(1, 9, dtype="float32")
    assert_exact(g.graph(g.dense(g.quantize(x), 3), g.dense(g.quantize(x), 4)))


def test_a_head_and_a_tail_between_integers():
    g = GraphBuilder(6)
    x = real(g, "SUB", real(g, "DEQUANTIZE", g.input(1, 5)), number(np.arange(5)))
    y = real(g, "DEQUANTIZE", g.dense(g.quantize(x), 5))
    graph = g.graph(g.quantize(real(g, "ADD", y, number(np.arange(5)))))
    assert places(graph) == ["host"] * 3 + ["core"] + ["host"] * 3
    assert_exact(graph)


def test_any_other_float_part_needs_calibration():
    g = GraphBuilder(7)
    x = real(g, "DEQUANTIZE", g.dense(g.input(1, 5), 5))
    graph = g.graph(g.dense(g.quantize(real(g, "MUL", x, number(np.arange(5)))), 2))
    assert needs_calibration(graph)
    assert "--calibrate" in check(graph)[2].reason


def test_a_float_network_is_never_left_to_the_host():
    g = GraphBuilder(8)
    x = real(g, "DEQUANTIZE", g.input(1, 5, dtype="uint8"))
    assert needs_calibration(g.graph(real(g, "FULLY_CONNECTED", x, number(np.eye(5)), None)))
