"""Data movement, against TFLite Micro or, where that lacks the operator, numpy."""

import itertools

import numpy as np
import pytest

from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import sample_inputs

both_types = pytest.mark.parametrize("dtype", ["int8", "int16"])


def assert_like_numpy(graph, function):
    samples = sample_inputs(graph, count=1)
    assert_outputs(graph, samples, [[function(*samples[0])]])


@both_types
def test_every_transposition(dtype):
    for order in itertools.permutations(range(4)):
        g = GraphBuilder(0, dtype)
        assert_exact(g.graph(g.transpose(g.input(2, 3, 7, 5), *order)))


@both_types
@pytest.mark.parametrize("channels", [1, 3, 16, 37])
def test_between_nchw_and_nhwc(channels, dtype):
    g = GraphBuilder(0, dtype)
    pixels = g.transpose(g.input(1, channels, 13, 23), 0, 2, 3, 1)
    assert_exact(g.graph(pixels, g.transpose(pixels, 0, 3, 1, 2)))


@pytest.mark.parametrize(("channels", "layers"), [(12, 1), (200, 2)])
def test_a_channel_shuffle_is_few_layers(channels, layers):
    g = GraphBuilder()
    graph = g.graph(g.transpose(g.input(1, 7, 9, 2, channels), 0, 1, 2, 4, 3))
    assert len(assert_lowering_exact(graph).layers) == layers
    assert_exact(graph)


@both_types
def test_keras_upsampling(dtype):
    g = GraphBuilder(0, dtype)
    x = g.reshape(g.input(1, 5, 7, 6), 1, 5, 1, 7, 6)
    x = g.reshape(g.move("TILE", x, (1, 5, 2, 7, 6), (1, 1, 2, 1, 1)), 1, 10, 7, 1, 6)
    x = g.reshape(g.move("TILE", x, (1, 10, 7, 3, 6), (1, 1, 1, 3, 1)), 1, 10, 21, 6)
    assert_like_numpy(g.graph(x), lambda a: a.repeat(2, 1).repeat(3, 2))


def test_tiling_every_axis():
    g = GraphBuilder()
    x = g.move("TILE", g.input(2, 3, 4, 5), (4, 9, 8, 15), (2, 3, 2, 3))
    assert_like_numpy(g.graph(x), lambda a: np.tile(a, (2, 3, 2, 3)))


OTHERS = {
    "SLICE": lambda g, x: g.move("SLICE", x, (1, 2, 3, 5), (0, 1, 3, 2), (1, 2, -1, 5)),
    "shrinking": lambda g, x: g.move(
        "STRIDED_SLICE",
        x,
        (1, 6, 8),
        (0, -1, 0, 0),
        (0, 0, 0, 0),
        (1, 1, 1, 1),
        end_mask=13,
        shrink_axis_mask=2,
    ),
    "BROADCAST_TO": lambda g, x: g.move("BROADCAST_TO", x, (3, 4, 6, 8), (3, 4, 6, 8)),
    "SQUEEZE": lambda g, x: g.move("SQUEEZE", x, (4, 6, 8), squeeze_dims=[0]),
    "EXPAND_DIMS": lambda g, x: g.move("EXPAND_DIMS", x, (1, 4, 1, 6, 8), [2]),
    "PACK": lambda g, x: g.operator("PACK", (x, x), g.like(x, (1, 4, 2, 6, 8)), values_count=2, axis=2),
    "UNPACK": lambda g, x: g.operator(
        "UNPACK", (x,), tuple(g.like(x, (1, 6, 8)) for _ in range(4)), num=4, axis=1
    )[2],
    "SPLIT_V": lambda g, x: g.operator(
        "SPLIT_V",
        (x, g.indices([3, 5]), g.indices(3)),
        (g.like(x, (1, 4, 6, 3)), g.like(x, (1, 4, 6, 5))),
        num_splits=2,
    )[1],
    "PADV2": lambda g, x: g.operator(
        "PADV2",
        (
            x,
            g.indices([[0, 0], [1, 0], [0, 2], [0, 0]]),
            g.constant(1, values=77, scale=x.scale, zero_point=x.zero_point),
        ),
        g.like(x, (1, 5, 8, 8)),
    ),
    "REFLECT": lambda g, x: g.move(
        "MIRROR_PAD", x, (1, 7, 9, 8), [[0, 0], [1, 2], [3, 0], [0, 0]], mode="REFLECT"
    ),
    "SYMMETRIC": lambda g, x: g.move(
        "MIRROR_PAD", x, (1, 9, 6, 9), [[0, 0], [4, 1], [0, 0], [1, 0]], mode="SYMMETRIC"
    ),
    "GATHER": lambda g, x: g.move("GATHER", x, (1, 4, 6, 5), [7, 0, 0, 3, 4], axis=3),
    "DEPTH_TO_SPACE": lambda g, x: g.move("DEPTH_TO_SPACE", x, (1, 8, 12, 2), block_size=2),
    "SPACE_TO_DEPTH": lambda g, x: g.move("SPACE_TO_DEPTH", x, (1, 2, 3, 32), block_size=2),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_movements(name):
    g = GraphBuilder()
    assert_exact(g.graph(OTHERS[name](g, g.input(1, 4, 6, 8))))


def test_a_slice_with_an_ellipsis_and_a_new_axis():
    g = GraphBuilder()
    bounds = (0, 0, 1), (0, 0, 7), (1, 1, 2)
    x = g.move("STRIDED_SLICE", g.input(2, 3, 8), (2, 3, 1, 3), *bounds, ellipsis_mask=1, new_axis_mask=2)
    assert_like_numpy(g.graph(x), lambda a: a[..., None, 1:7:2])


def test_producers_write_into_a_concatenation():
    g = GraphBuilder()
    x = g.input(1, 6, 5, 3)
    inner = g.concatenate([g.conv(x, 4), g.unary("TANH", g.conv(x, 5, 3))])
    graph = g.graph(g.concatenate([g.depthwise(x), inner]))
    assert [layer.kind for layer in assert_lowering_exact(graph).layers] == [
        "convolution",
        "convolution",
        "depthwise",
    ]
    assert_exact(graph)


def test_a_concatenation_of_unequal_scales():
    g = GraphBuilder()
    a, b = g.input(1, 16, 16, scale=0.11, zero_point=7), g.input(1, 16, 3, scale=0.19, zero_point=-20)
    y = g.operator("CONCATENATION", (a, b), g.like(b, (1, 16, 19)), axis=2)
    assert_like_numpy(
        g.graph(y), lambda a, b: np.dstack([(np.rint((a - 7.0) * 11 / 19) - 20).astype(np.int8), b])
    )
