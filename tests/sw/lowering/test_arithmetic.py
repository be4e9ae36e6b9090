"""Operators of two maps over every pair of int8 values, and over many of int16."""

import numpy as np
import pytest

from litenpu.compiler.operators import arithmetic
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import sample_inputs

EVERY_PAIR = [list(np.indices((256, 256)).astype(np.int8).reshape(2, 1, 64, 64, 16))]


def binary(g, kind, left, right):
    shape = np.broadcast_shapes(left.shape, right.shape)
    if kind == "SQUARED_DIFFERENCE":
        scale = (left.scale + right.scale) ** 2 * 256**g.dtype.itemsize / 8
        return g.operator(kind, (left, right), g.tensor(shape, scale))
    if kind in ("MAXIMUM", "MINIMUM"):
        return g.operator(kind, (left, right), g.like(left, shape))
    return g.binary(kind, left, right)


def pair_graph(seed, kind, dtype="int8", scales=None):
    g = GraphBuilder(seed, dtype)
    left, right, result = scales or (
        None,
        g.rng.uniform(1, 100) ** g.pick(1, -1) * 10 / 256**g.dtype.itemsize,
        None,
    )
    operands = [g.input(1, 64, 64, 16, scale=scale) for scale in (left, right)]
    if result is None:
        return g.graph(g.binary(kind, *operands, g.pick("NONE", "RELU", "RELU6")))
    output = g.tensor(operands[0].shape, result)
    return g.graph(g.operator(kind, operands, output, fused_activation_function="NONE"))


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
def test_int8_sums_are_exact_and_nearly_always_one_pass(kind):
    passes = [len(assert_lowering_exact(pair_graph(seed, kind), EVERY_PAIR).layers) for seed in range(40)]
    assert passes.count(1) >= 38


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
def test_the_second_pass_is_exact(kind, monkeypatch):
    monkeypatch.setattr(arithmetic, "fit_sum", lambda *_: None)
    for seed in range(8):
        assert len(assert_lowering_exact(pair_graph(seed, kind), EVERY_PAIR).layers) == 2
    assert_exact(pair_graph(0, kind), EVERY_PAIR)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["ADD", "SUB"])
@pytest.mark.parametrize(
    "scales",
    [
        (1, 1, 1),
        (1, 1, 2),
        (0.1, 0.1, 0.4),
        (1, 0.5, 3),
        (1, 1e-5, 1),
        (1e-12, 1, 1),
        (1, 1, 1e-3),
        (1, 1, 1e4),
    ],
    ids=str,
)
def test_ties_and_lopsided_scales(scales, kind, dtype):
    assert_lowering_exact(pair_graph(0, kind, dtype, scales), EVERY_PAIR if dtype == "int8" else None)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_many_pairs(kind, dtype):
    for seed in range(50, 55):
        assert_lowering_exact(pair_graph(seed, kind, dtype), EVERY_PAIR if dtype == "int8" else None)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((1, 5, 1, 3), (1, 1, 4, 3)),
        ((1, 1, 1, 7), (1, 3, 2, 1)),
        ((), (2, 9)),
        ((1, 6), (6,)),
        ((2, 3, 4), (3, 4)),
        ((20,), (1, 30, 1)),
    ],
    ids=str,
)
def test_broadcasting(shapes, kind, dtype):
    g = GraphBuilder(4, dtype)
    left, right = (g.input(*shape or (1,)) for shape in shapes)
    assert_exact(g.graph(binary(g, kind, left, right), binary(g, kind, g.constant(*shapes[0]), right)))


def test_an_operand_may_be_used_twice():
    g = GraphBuilder()
    x = g.conv(g.input(1, 5, 5, 3), 4)
    assert_exact(g.graph(g.binary("ADD", x, x), g.binary("MUL", x, x)))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"])
@pytest.mark.parametrize("ratio", [1, 0.5, 3 / 256, 0.37, 2.9, 1e-4])
def test_limits_and_squared_differences(ratio, kind, dtype):
    g = GraphBuilder(int(ratio * 100), dtype)
    operands = [g.input(1, 64, 64, 16, scale=scale) for scale in (0.125, 0.125 * ratio)]
    assert_lowering_exact(g.graph(binary(g, kind, *operands)), EVERY_PAIR if dtype == "int8" else None)


def test_the_square_of_the_widest_int16_difference():
    g = GraphBuilder(0, "int16")
    operands = [g.input(1, 64, scale=1) for _ in "xy"]
    graph = g.graph(g.operator("SQUARED_DIFFERENCE", operands, g.tensor((1, 64), 2**17.1)))
    assert len(assert_lowering_exact(graph).layers) == 4


def quotient_graph(seed, scales, shapes=((1, 64, 64, 16),) * 2):
    g = GraphBuilder(seed)
    left, right = (g.input(*shape, scale=scale) for shape, scale in zip(shapes, scales, strict=False))
    output = g.tensor(np.broadcast_shapes(*shapes), scales[2])
    return g.graph(g.operator("DIV", (left, right), output, fused_activation_function=g.pick("NONE", "RELU")))


def without_zero(graph, samples):
    zero = graph.inputs[1].zero_point
    return [[x, np.where(y == zero, y + 1, y)] for x, y in samples]


@pytest.mark.parametrize(
    "scales",
    [
        (0.1, 0.07, 0.013),
        (0.03, 0.011, 0.0021),
        (0.5, 0.013, 0.41),
        (1, 1, 1 / 64),
        (1, 1, 1 / 100),
        (25, 0.25, 1),
    ],
    ids=str,
)
def test_every_quotient(scales):
    graph = quotient_graph(1, scales)
    passes = len(assert_lowering_exact(graph, without_zero(graph, EVERY_PAIR)).layers)
    assert passes == 9 or scales[0] == 25, "only quotients that lie on ties need mending"


@pytest.mark.parametrize("shapes", [((2, 9, 20), (2, 9, 1)), ((20,), (3, 20)), ((5, 1), (1, 7))], ids=str)
def test_broadcast_quotients(shapes):
    graph = quotient_graph(2, (0.1, 0.07, 0.013), shapes)
    assert_exact(graph, without_zero(graph, sample_inputs(graph)))


@pytest.mark.parametrize("scale", [0.01, 37])
def test_division_by_zero_saturates_and_small_quotients_vanish(scale):
    g = GraphBuilder()
    operands = [g.input(5, scale=1, zero_point=0) for _ in "xy"]
    graph = g.graph(g.operator("DIV", operands, g.tensor((5,), scale, 0)))
    x, y, expected = np.array([[-1, 0, 1, 1, -1], [0, 0, 0, 127, 127], [-128, 0, 127, 0, 0]], np.int8)
    expected[3:] = np.rint(x[3:] / y[3:] / scale)
    assert_outputs(graph, [[x, y]], [[expected]])


@pytest.mark.parametrize(("count", "zero_point"), [(2, 0), (3, -7), (9, 20)])
def test_sums_of_many(count, zero_point):
    g = GraphBuilder(count)
    operands = [g.input(1, 7, 9, 5, scale=0.1, zero_point=zero_point) for _ in range(count)]
    assert_exact(g.graph(g.operator("ADD_N", operands, g.tensor(operands[0].shape, 0.077 * count))))


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
def test_int16_sums_with_scales_that_are_powers_of_two(kind):
    g = GraphBuilder(0, "int16")
    operands = [g.input(1, 999, scale=scale) for scale in (2**-12, 2**-15)]
    assert_exact(g.graph(g.operator(kind, operands, g.tensor((1, 999), 2**-12), pot_scale_int16=True)))
