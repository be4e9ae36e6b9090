"""Roots, powers, exponentials, waves and roundings, over every input value."""

import numpy as np
import pytest

from tests.kit.compare import assert_lowering_exact, assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle
from tests.sw.lowering.test_activations import every_value


@pytest.mark.parametrize(("kind", "dtype"), [("RSQRT", "int8"), ("ELU", "int8")])
def test_like_tflite_micro(kind, dtype):
    values = every_value(dtype)
    for seed in range(60):
        g = GraphBuilder(seed, dtype)
        x = g.input(*values.shape, scale=10 ** g.rng.uniform(-2, 3) / 256, zero_point=g.pick(-128, None))
        scale = 10 ** g.rng.uniform(-3, -1) * (x.scale**-0.5 if kind == "RSQRT" else 1)
        inputs = np.maximum(values, x.zero_point) if kind == "RSQRT" else values
        assert_lowering_exact(g.graph(g.operator(kind, (x,), g.tensor(x.shape, scale))), [[inputs]])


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
