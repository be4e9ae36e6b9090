"""ADD, SUB and MUL over every pair of int8 values, and over many of int16."""

import numpy as np
import pytest

from litenpu.compiler.operators import arithmetic
from tests.kit.compare import assert_exact, assert_lowering_exact
from tests.kit.graphs import GraphBuilder

EVERY_PAIR = [list(np.indices((256, 256)).astype(np.int8).reshape(2, 1, 64, 64, 16))]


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
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((1, 5, 1, 3), (1, 1, 4, 3)),
        ((1, 1, 1, 7), (1, 3, 2, 1)),
        ((), (2, 9)),
        ((1, 6), (6,)),
        ((2, 3, 4), (3, 4)),
    ],
    ids=str,
)
def test_broadcasting(shapes, kind, dtype):
    g = GraphBuilder(4, dtype)
    left, right = (g.input(*shape or (1,)) for shape in shapes)
    assert_exact(g.graph(g.binary(kind, left, right), g.binary(kind, g.constant(*shapes[0]), right)))


def test_an_operand_may_be_used_twice():
    g = GraphBuilder()
    x = g.conv(g.input(1, 5, 5, 3), 4)
    assert_exact(g.graph(g.binary("ADD", x, x), g.binary("MUL", x, x)))
