"""Old uint8 models against LiteRT's reference kernels, and float models with small constants."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import needs_calibration
from litenpu.compiler.passes import simplify
from litenpu.graph import Quantisation, Tensor
from litenpu.models import prepare_model
from tests.kit.compare import assert_outputs, run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert
from tests.kit.oracle import sample_inputs
from tests.kit.writer import tensors_of, write_tflite


def as_uint8(graph, rng):
    """The int8 graph in the old form, in which weights have a zero point too."""
    weights = {each.inputs[1] for each in graph.operators if "CONV" in each.kind or "FULLY" in each.kind}

    def old(tensor):
        zero_point = int(rng.choice([117, 135])) if tensor in weights else tensor.zero_point + 128
        data = None if tensor.data is None else (tensor.data.astype(int) + 128).astype(np.uint8)
        quantisation = Quantisation((tensor.scale,), (zero_point,))
        return replace(tensor, dtype=np.dtype("uint8"), quantisation=quantisation, data=data)

    return graph.with_tensors(
        {tensor: old(tensor) for tensor in tensors_of(graph) if tensor.dtype == np.int8}
    )


def joined(g, x):
    return g.operator("CONCATENATION", (x, g.input(*x.shape)), g.tensor((1, 8, 8, 12)), axis=3)


OLD = {"per_channel": False}
UINT8 = {
    "convolution": lambda g, x: g.conv(x, 9, 3, 2, activation="RELU6", **OLD),
    "depthwise": lambda g, x: g.depthwise(x, multiplier=2, **OLD),
    "dense": lambda g, x: g.dense(x, 40, **OLD),
    "transposed": lambda g, x: g.transpose_conv(x, 3, **OLD),
    "even average": lambda g, x: g.average_pool(x, 2, activation="RELU6"),
    "odd average": lambda g, x: g.average_pool(x, 3),
    "padded average": lambda g, x: g.average_pool(x, 3, 1, "SAME"),
    "max pool": lambda g, x: g.max_pool(g.pad(x, (0, 0), (1, 1), (2, 0), (0, 0)), 2),
    "mean": lambda g, x: g.reduce("MEAN", x),
    "concatenation": joined,
    "softmax": lambda g, x: g.softmax(g.reshape(x, 8, 48)),
    "nearest": lambda g, x: g.resize(x, 11, 16),
    "bilinear": lambda g, x: g.move("RESIZE_BILINEAR", x, (1, 16, 16, 6), (16, 16), align_corners=False),
    **{kind: lambda g, x, k=kind: g.binary(k, x, g.input(*x.shape)) for kind in ("ADD", "SUB", "MUL")},
    **{k: lambda g, x, k=k: g.unary(k, x) for k in ("RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH")},
}


@pytest.mark.parametrize("layer", UINT8)
def test_uint8(layer):
    g = GraphBuilder(3)
    graph = as_uint8(g.graph(UINT8[layer](g, g.input(1, 8, 8, 6))), g.rng)
    samples = sample_inputs(graph, count=6)
    assert_outputs(graph, samples, [run_litert(graph, arrays) for arrays in samples])


def float_dense(g, weights):
    x = g.input(1, 32, dtype="float32")
    return g.graph(g.operator("FULLY_CONNECTED", (x, weights, None), g.tensor((1, 6), dtype="float32")))


def float16_model(g):
    values = g.rng.normal(0, 1, (6, 32)).astype(np.float16)
    halves = Tensor("halves", values.shape, values.dtype, data=values)
    return float_dense(g, g.operator("DEQUANTIZE", (halves,), g.tensor((6, 32), dtype="float32"))), values


def dynamic_range_model(g):
    scales = np.float32(np.arange(1, 7) / 300)
    weights = replace(g.constant(6, 32), quantisation=Quantisation(tuple(scales.tolist()), (0,) * 6))
    return float_dense(g, weights), weights.data * scales[:, None]


@pytest.mark.parametrize("model", [float16_model, dynamic_range_model])
def test_small_constants_make_a_float_model(model, tmp_path):
    g = GraphBuilder(1)
    graph, weights = model(g)
    assert needs_calibration(graph)
    np.testing.assert_array_equal(simplify(graph).operators[0].input(1).data, weights)

    (tmp_path / "model.tflite").write_bytes(write_tflite(graph))
    samples = g.rng.uniform(-1, 1, (64, 1, 32)).astype(np.float32)
    source = prepare_model(tmp_path / "model.tflite", samples)
    [[found]], expected = run_graph(source.graph, [[samples[0]]]), samples @ weights.T
    np.testing.assert_allclose(found, expected[0], atol=0.01 * np.ptp(expected))
