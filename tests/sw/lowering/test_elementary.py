"""Roots, powers, exponentials, waves and roundings, over every input value."""

import numpy as np
import pytest

from litenpu.compiler.lowering import check, lower
from litenpu.formats.boards import BOARDS
from tests.kit.compare import assert_lowering_exact, assert_outputs, run_graph
from tests.kit.evaluator import Evaluation
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert
from tests.kit.oracle import Oracle, sample_inputs
from tests.sw.lowering.test_activations import every_value


def some_values(g):
    """All of int8. Of int16, where a table may be slow, those around 0 and at the ends, and a few more."""
    if g.dtype == np.int8:
        return every_value("int8")
    others = g.rng.integers(-32768, 32768, 1000)
    return np.array([[-32768, 32767, *range(-2, 300), *others]], np.int16)


@pytest.mark.parametrize(("kind", "dtype"), [("RSQRT", "int8"), ("RSQRT", "int16"), ("ELU", "int8")])
def test_like_tflite_micro(kind, dtype):
    for seed in range(60 if dtype == "int8" else 3):
        g = GraphBuilder(seed, dtype)
        values, zero_point = every_value(dtype), g.pick(-128, None) if dtype == "int8" else 0
        x = g.input(*values.shape, scale=10 ** g.rng.uniform(-2, 3) / 256, zero_point=zero_point)
        scale = 10 ** g.rng.uniform(-3, -1) * (x.scale**-0.5 if kind == "RSQRT" else 1)
        scale /= 256 ** (g.dtype.itemsize - 1)
        inputs = np.maximum(values, x.zero_point) if kind == "RSQRT" else values
        assert_lowering_exact(g.graph(g.operator(kind, (x,), g.tensor(x.shape, scale))), [[inputs]])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SQRT", {}),
        ("EXP", {}),
        ("LOG", {}),
        ("GELU", {"approximate": False}),
        ("GELU", {"approximate": True}),
    ],
    ids=str,
)
def test_like_litert(kind, options, dtype):
    for seed in range(30 if dtype == "int8" else 3):
        g = GraphBuilder(seed, dtype)
        values = some_values(g) if kind == "SQRT" else every_value(dtype)
        x = g.input(*values.shape, scale=10 ** g.rng.uniform(-0.5, 1.5) / 256**g.dtype.itemsize)
        graph = g.graph(g.operator(kind, (x,), g.tensor(x.shape), **options))
        inputs = [np.maximum(values, x.zero_point) if kind == "SQRT" else values]
        np.testing.assert_array_equal(Evaluation(lower(graph), inputs).outputs, run_litert(graph, inputs))


@pytest.mark.parametrize(
    ("kind", "function", "reach", "steps"),
    [
        ("ELU", lambda x: np.where(x < 0, np.exp(x) - 1, x), 9, 2),
        ("SQUARE", np.square, 3, 3),
        ("SIN", np.sin, 7, 8),
        ("SIN", np.sin, 700, 0.6),
        ("COS", np.cos, 7, 8),
        ("NEG", np.negative, 5, 0.5),
        ("HARD_SWISH", lambda x: x * (x + 3).clip(0, 6) / 6, 5, 1.2),
        ("HARD_SWISH", lambda x: x * (x + 3).clip(0, 6) / 6, 400, 0.6),
        ("FLOOR", np.floor, 8, 0.5),
        ("SIGN", np.sign, 5, 0.5),
    ],
)
def test_int16_that_tflite_lacks(kind, function, reach, steps):
    g = GraphBuilder(0, "int16")
    values = some_values(g)
    x = g.input(*values.shape, scale=reach / 32768)
    reals = function(values * x.scale)
    y = g.operator(kind, (x,), g.tensor(x.shape, np.abs(reals).max() / 30000))
    [[result]] = run_graph(g.graph(y), [[values]])
    assert np.abs(result - reals / y.scale).max() <= steps


@pytest.mark.parametrize("board", ["ulx3s", "ulx3s-25f"])
@pytest.mark.parametrize(("kind", "shape"), [("GELU", (1, 9, 7, 5)), ("RSQRT", (1, 3, 7))])
def test_int16_tables_run_in_every_core(kind, shape, board):
    g = GraphBuilder(0, "int16")
    graph = g.graph(g.unary(kind, g.unary("ABS", g.input(*shape))))
    assert {verdict.place for verdict in check(graph, BOARDS[board].config)} == {"core"}
    [inputs] = sample_inputs(graph, count=1)
    expected = run_litert(graph, inputs) if kind == "GELU" else Oracle(graph).run(inputs)
    np.testing.assert_array_equal(run_graph(graph, [inputs], BOARDS[board]), [expected])


@pytest.mark.parametrize("kind", ["SQUARE", "SIN", "COS", "FLOOR", "CEIL", "ROUND"])
def test_like_tflite_micros_float_kernel(kind):
    values = every_value("int8")
    g = GraphBuilder(3)
    x, y = g.input(*values.shape, scale=1 / 16), g.tensor(values.shape, 0.043)
    real = g.operator("DEQUANTIZE", (x,), g.tensor(x.shape, dtype="float32"))
    real = g.operator(kind, (real,), g.tensor(x.shape, dtype="float32"))
    expected = Oracle(g.graph(g.operator("QUANTIZE", (real,), y))).run([values])
    g.operators.clear()
    assert_outputs(g.graph(g.operator(kind, (x,), y)), [[values]], [expected])


@pytest.mark.parametrize("exponent", [2, 3, -1, 0.5, -0.5, 1.7])
def test_power(exponent):
    g, values = GraphBuilder(), every_value("int8")
    x = g.input(*values.shape, scale=0.0213, zero_point=-9)
    given = g.constant(1, values=np.sign(exponent) * 127, scale=abs(exponent) / 127, zero_point=0)
    y = g.operator("POW", (x, given), g.tensor(x.shape, 0.0571, -20))
    with np.errstate(all="ignore"):
        reals = np.nan_to_num(((values + 9.0) * x.scale) ** exponent, posinf=1e9)
    expected = (np.rint(reals / y.scale) - 20).clip(-128, 127).astype(np.int8)
    assert_outputs(g.graph(y), [[values]], [[expected]])


@pytest.mark.parametrize("board", ["ulx3s", "ulx3s-25f"])
def test_an_int16_inverse_root_saturates_from_zero_down(board):
    g = GraphBuilder(0, "int16")
    x, values = g.input(1, 4, scale=1 / 64), np.array([[-32768, -1, 0, 4]], np.int16)
    graph = g.graph(g.operator("RSQRT", (x,), g.tensor(x.shape, 1 / 16)))
    np.testing.assert_array_equal(
        run_graph(graph, [[values]], BOARDS[board]), [[[[32767, 32767, 32767, 64]]]]
    )
