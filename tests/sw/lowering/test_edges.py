"""The inputs and outputs of a model: floats, uint8, mixed widths, and ports that share their bytes."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import check
from litenpu.graph import Quantisation
from tests.kit.compare import assert_exact, assert_lowering_exact
from tests.kit.graphs import GraphBuilder


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_float_edges(dtype):
    g = GraphBuilder(0, dtype)
    x = g.quantize(g.input(1, 8, 8, 4, dtype="float32"))
    y = g.conv(x, 3)
    graph = g.graph(*(g.operator("DEQUANTIZE", (t,), g.tensor(t.shape, dtype="float32")) for t in (y, x)), y)
    assert [verdict.place for verdict in check(graph)] == ["host", "core", "host", "host"]
    ties = ((np.arange(256) - 127.5) * x.scale).astype(np.float32).reshape(x.shape)
    assert_exact(graph, [[ties], [ties * 1000]])


def test_uint8_edges():
    g = GraphBuilder()
    pixels = g.input(1, 8, 8, 4, dtype="uint8", scale=1 / 255, zero_point=0)
    y = g.conv(g.quantize(pixels, scale=1 / 255, zero_point=-128), 5, 3)
    scores = g.quantize(g.softmax(y), dtype="uint8", scale=1 / 256, zero_point=0)
    assert_exact(g.graph(scores, g.quantize(g.depthwise(y), dtype="uint8")))


def test_between_int8_and_int16():
    g = GraphBuilder(0, "int16")
    wide = g.conv(g.quantize(g.input(1, 5, 7, 3, dtype="int8")), 4, 3)
    assert_exact(g.graph(g.quantize(wide, dtype="int8"), wide))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("gain", [0.0013, 0.4, 0.5, 0.99999, 1, 1.7, 256, 9000.3])
def test_int32_outputs(dtype, gain):
    values = np.arange(-32768, 32768).astype(dtype)[np.newaxis]
    for zero_point, offset in (0, 0), (values.min(), 0), (values.max(), -123456):
        g = GraphBuilder(0, dtype)
        x = g.input(*values.shape, zero_point=int(zero_point))
        scale = Quantisation((x.scale / gain,), (offset,))
        y = g.operator("QUANTIZE", (x,), replace(g.tensor(x.shape, dtype="int32"), quantisation=scale))
        (assert_exact if offset and gain > 1000 else assert_lowering_exact)(g.graph(y), [[values]])


def test_outputs_that_share_their_bytes():
    g = GraphBuilder()
    x, unused = g.input(1, 3, 4, 5), g.input(1, 2)
    y = g.conv(x, 2)
    graph = g.graph(g.reshape(x, 1, 60), y, g.reshape(y, 1, 24))
    assert unused in graph.inputs
    assert_exact(graph)
