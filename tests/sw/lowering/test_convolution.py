"""Layers with weights: rounding on its boundaries, batches, and the largest windows."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.graph import Quantisation
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert

CHANNELS = 600
LAYERS = {
    "conv": lambda g, x, **options: g.conv(x, CHANNELS, **options),
    "depthwise": lambda g, x, **options: g.depthwise(x, 1, multiplier=CHANNELS, **options),
    "dense": lambda g, x, **options: g.dense(x, CHANNELS, **options),
    "transpose_conv": lambda g, x, **options: g.transpose_conv(x, CHANNELS, 1, 1, **options),
}


def on_boundaries(g, gain):
    """Give the last layer weights of 1, about this gain, and biases that put each sum next to a tie."""
    operator = g.operators[-1]
    weights, bias = operator.input(1), operator.inputs[-1]
    scales = (
        g.rng.uniform(0.5, 1, len(weights.quantisation.scales))
        * gain
        * operator.output.scale
        / g.inputs[0].scale
    )
    scales = scales.astype(np.float32).astype(float)
    gains = scales * g.inputs[0].scale / operator.output.scale
    ties = g.rng.integers(-60, 60, CHANNELS) + 0.5
    biases = Quantisation(tuple(scales * g.inputs[0].scale), bias.quantisation.zero_points)
    changes = {
        weights: replace(
            weights,
            data=np.ones_like(weights.data),
            quantisation=replace(weights.quantisation, scales=tuple(scales)),
        ),
        bias: replace(bias, data=np.rint(ties / gains).astype(bias.dtype), quantisation=biases),
    }
    g.operators[-1] = replace(
        operator, inputs=tuple(changes.get(tensor, tensor) for tensor in operator.inputs)
    )


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize(
    ("layer", "dtype", "bias"),
    [
        *((layer, "int8", "int32") for layer in LAYERS),
        *((layer, "int16", "int64") for layer in LAYERS),
        *((layer, "int16", "int32") for layer in ("conv", "dense")),
    ],
)
def test_biases_on_rounding_boundaries(layer, dtype, bias, per_channel):
    """With a tiny gain, one step of the input is less than the multiplier's last bit is worth."""
    for seed, gain in enumerate([1e-7, 1e-7, 1e-3, 0.5, 3]):
        g = GraphBuilder(seed, dtype)
        x = g.input(1, 1, 1, 1, zero_point=0)
        y = LAYERS[layer](g, x, per_channel=per_channel, bias=bias)
        on_boundaries(g, gain)
        assert_lowering_exact(g.graph(y), [[np.full(x.shape, value, dtype)] for value in range(-3, 4)])


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("layer", ["conv", "dense", "transpose_conv"])
def test_no_bias(layer, dtype, per_channel):
    g = GraphBuilder(1, dtype)
    y = LAYERS[layer](g, g.input(1, 4, 4, 1), bias=None, per_channel=per_channel)
    assert_lowering_exact(g.graph(y))


@pytest.mark.parametrize("activation", ["RELU", "RELU6"])
def test_transposed_convolution_with_an_activation(activation):
    g = GraphBuilder()
    assert_exact(g.graph(g.transpose_conv(g.input(1, 5, 4, 3), 7, activation=activation)))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_batch(dtype):
    g = GraphBuilder(2, dtype)
    x = g.transpose_conv(g.max_pool(g.conv(g.input(3, 7, 6, 2), 5, 3), 2), 4)
    x = g.binary("MUL", x, g.reduce("MEAN", x))
    assert_exact(g.graph(g.softmax(g.dense(g.average_pool(x, 3, 2, "SAME"), 6))))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("size", "window"),
    [
        ((40, 50), {"kernel": 32, "stride": 16}),
        ((37, 45), {"kernel": (37, 45), "padding": "VALID"}),
        ((1, 1100), {"kernel": (1, 1100), "padding": "VALID"}),
        ((1100, 1), {"kernel": (1100, 1), "padding": "VALID"}),
        ((1030, 2), {"kernel": (2, 1), "dilation": (1023, 1), "padding": "VALID"}),
        ((2, 600), {"kernel": (1, 3), "dilation": (1, 500)}),
        ((1, 900), {"kernel": (1, 64), "stride": (1, 2)}),
        ((4000, 1), {"kernel": (400, 1), "stride": (160, 1), "padding": "VALID"}),
        ((1, 5200), {"kernel": (1, 1030), "stride": (1, 4100)}),
        ((1, 5000), {"kernel": (1, 3), "dilation": (1, 2048)}),
        ((70, 70), {"kernel": 35, "stride": 35}),
    ],
    ids=str,
)
def test_the_largest_windows(size, window, dtype):
    g = GraphBuilder(3, dtype)
    x = g.input(1, *size, 3)
    assert_exact(g.graph(g.conv(x, 2, **window), g.depthwise(x, **window)))


@pytest.mark.parametrize("along", [lambda n: (n, 1), lambda n: (1, n)], ids=["down", "across"])
def test_long_pools_and_a_long_transposed_kernel(along):
    g = GraphBuilder()
    x = g.input(1, *along(700), 3)
    pooled = g.average_pool(x, along(100), along(40), "SAME")
    largest = g.max_pool(x, along(160), along(70))
    assert_exact(g.graph(largest, pooled, g.transpose_conv(pooled, 2, along(50), along(20))))


def test_a_fused_tanh_has_no_effect():
    g = GraphBuilder()
    assert_exact(g.graph(g.dense(g.conv(g.input(1, 4, 4, 3), 5, activation="TANH"), 9, "TANH")))


@pytest.mark.parametrize("layer", LAYERS)
def test_weights_with_a_zero_point(layer):
    """LiteRT's uint8 kernels heed one."""

    def unsigned(tensor, zero_point):
        data = None if tensor.data is None else (tensor.data.astype(int) + 128).astype(np.uint8)
        scale = replace(tensor.quantisation, zero_points=(zero_point,))
        return replace(tensor, dtype=np.dtype("uint8"), quantisation=scale, data=data)

    for is_on_boundaries in (False, True):
        g = GraphBuilder(4)
        x = g.input(1, 3, 2, 1, zero_point=0 if is_on_boundaries else None)
        y = LAYERS[layer](g, x, per_channel=False)
        if is_on_boundaries:
            on_boundaries(g, 1e-5)
        weights = g.operators[-1].input(1)
        graph = g.graph(y).with_tensors({weights: unsigned(weights, 128 if is_on_boundaries else 99)})
        old = graph.with_tensors({t: unsigned(t, t.zero_point + 128) for t in (x, y)})
        values = g.rng.integers(-128, 128, x.shape).astype(np.int8) // (64 if is_on_boundaries else 1)
        [expected] = run_litert(old, [values.view(np.uint8) ^ 128])
        assert_outputs(graph, [[values]], [[(expected ^ 128).view(np.int8)]])
        assert_outputs(old, [[values.view(np.uint8) ^ 128]], [[expected]])


@pytest.mark.parametrize("stated", ["INT32", "INT64"])
@pytest.mark.parametrize("bias", [None, "int64"])
@pytest.mark.parametrize("kind", ["conv", "dense", "transpose_conv"])
def test_the_option_that_sets_the_width_of_sums(kind, bias, stated):
    g = GraphBuilder(0, "int16")
    y = getattr(g, kind)(g.input(4, 4, 4, 4), 64, bias=bias)
    g.operators[-1].options["quantized_bias_type"] = stated
    assert_lowering_exact(g.graph(y))
