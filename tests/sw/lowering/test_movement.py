"""Data movement, against TFLite Micro or, where that lacks the operator, numpy."""

import itertools

import numpy as np
import pytest

from litenpu.graph import Tensor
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
    "GATHER_ND": lambda g, x: g.move(
        "GATHER_ND", x, (2, 2, 8), [[[0, 3, 1], [0, 0, 5]], [[0, 3, 2], [0, 3, 1]]]
    ),
    "batch_dims": lambda g, x: g.move(
        "GATHER",
        g.reshape(x, 4, 2, 3, 8),
        (4, 2, 2, 8),
        [[2, 0], [1, 1], [0, 1], [2, 2]],
        axis=2,
        batch_dims=-1,
    ),
    "REVERSE_V2": lambda g, x: g.move("REVERSE_V2", x, x.shape, [-1, 2]),
    "SPACE_TO_BATCH_ND": lambda g, x: g.move("SPACE_TO_BATCH_ND", x, (6, 2, 2, 8), [2, 3], [[0, 0], [0, 0]]),
    "BATCH_TO_SPACE_ND": lambda g, x: g.move(
        "BATCH_TO_SPACE_ND", g.reshape(x, 12, 2, 4, 2), (2, 3, 9, 2), [2, 3], [[1, 0], [1, 2]]
    ),
    "in one axis": lambda g, x: g.move("BATCH_TO_SPACE_ND", g.reshape(x, 4, 6, 8), (1, 21, 8), [4], [[2, 1]]),
    "DYNAMIC_UPDATE_SLICE": lambda g, x: g.operator(
        "DYNAMIC_UPDATE_SLICE", (x, g.input(1, 2, 3, 4), g.indices([0, 1, 9, -2])), g.like(x)
    ),
    "FILL": lambda g, x: g.operator("FILL", (g.indices([3, 5]), g.reshape(g.input(1))), g.like(x, (3, 5))),
    "ZEROS_LIKE": lambda g, x: g.concatenate([x, g.move("ZEROS_LIKE", x, x.shape)]),
    "DEPTH_TO_SPACE": lambda g, x: g.move("DEPTH_TO_SPACE", x, (1, 8, 12, 2), block_size=2),
    "SPACE_TO_DEPTH": lambda g, x: g.move("SPACE_TO_DEPTH", x, (1, 2, 3, 32), block_size=2),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_movements(name):
    g = GraphBuilder()
    assert_exact(g.graph(OTHERS[name](g, g.input(1, 4, 6, 8))))


def test_padding_on_the_way_to_a_batch():
    g = GraphBuilder()
    x = g.input(2, 3, 4, 2)
    graph = g.graph(g.move("SPACE_TO_BATCH_ND", x, (8, 2, 4, 2), [2, 2], [[1, 0], [1, 3]]))

    def phases(maps):
        padded = np.pad(maps, [(0, 0), (1, 0), (1, 3), (0, 0)], constant_values=x.zero_point)
        return np.concatenate([padded[:, row::2, column::2] for row in (0, 1) for column in (0, 1)])

    assert_like_numpy(graph, phases)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1, 5003), [1]), ((2, 131, 3), [1]), ((9, 70, 11, 2), [0, 1, 2]), ((67, 300), [0, 1])],
)
def test_long_axes_are_reversed_in_few_layers(shape, axes):
    g = GraphBuilder()
    graph = g.graph(g.move("REVERSE_V2", g.input(*shape), shape, axes))
    assert len(assert_lowering_exact(graph).layers) < 150


def test_a_long_mirror():
    g = GraphBuilder()
    graph = g.graph(g.move("MIRROR_PAD", g.input(1, 400), (1, 800), [[0, 0], [200, 200]], mode="REFLECT"))
    assert len(assert_lowering_exact(graph).layers) < 100
    assert_exact(graph)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int32", "int64"])
def test_other_types_move_as_bytes(dtype):
    g, kind = GraphBuilder(), np.dtype(dtype)
    values = g.rng.integers(0, 2 if dtype == "bool" else 2**63, (2, 3, 20)).astype(kind)

    def then(name, source, shape, *more, **options):
        return g.operator(name, (source, *more), Tensor(f"t{len(g.operators)}", shape, kind), **options)

    g.inputs.append(x := Tensor("x", values.shape, kind))
    filler = Tensor("filler", (1,), kind, data=values.ravel()[values.argmax() :][:1])
    y = then("PADV2", x, (2, 4, 21), g.indices([[0, 0], [1, 0], [0, 1]]), filler)
    y = then("TRANSPOSE", y, (2, 21, 4), g.indices([0, 2, 1]))
    y = then("GATHER", y, (2, 21, 3), g.indices([3, 1, 1]), axis=2)
    y = then("CONCATENATION", y, (2, 21, 6), then("REVERSE_V2", y, y.shape, g.indices([1])), axis=2)
    y = then("SLICE", y, (1, 20, 5), g.indices([1, 0, 1]), g.indices([1, 20, 5]))
    picked = np.pad(values, [(0, 0), (1, 0), (0, 1)], constant_values=values.max()).swapaxes(1, 2)[
        ..., [3, 1, 1]
    ]
    assert_outputs(g.graph(y), [[values]], [[np.dstack([picked, picked[:, ::-1]])[1:, :20, 1:]]])


LOOK_UPS = {
    "GATHER": ((300, 5), (2, 7), (2, 7, 5), [300], {}),
    "GATHER along the last axis": ((3, 40), (6,), (3, 6), [40], {"axis": 1}),
    "GATHER in batches": ((2, 9, 4), (2, 3), (2, 3, 4), [9], {"axis": 1, "batch_dims": 1}),
    "GATHER_ND": ((5, 7, 3), (4, 2), (4, 3), [5, 7], {}),
    "GATHER_ND of one element": ((1, 48, 45, 17), (5, 4), (5,), [1, 48, 45, 17], {}),
    "GATHER among a prime number": ((17_011,), (3,), (3,), [17_011], {}),
    "EMBEDDING_LOOKUP": ((1000, 2, 4), (9,), (9, 2, 4), [1000], {}),
}


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("name", LOOK_UPS)
def test_indices_that_are_an_input(name, constant):
    g, (shape, picks, result, sizes, options) = GraphBuilder(), LOOK_UPS[name]
    indices, table = g.input(*picks, dtype="int32"), (g.constant if constant else g.input)(*shape)
    operands = (table, indices)[:: -1 if name == "EMBEDDING_LOOKUP" else 1]
    graph = g.graph(g.operator(name.split()[0], operands, g.like(table, result), **options))
    samples = sample_inputs(graph, count=2)
    samples[0][0], samples[1][0] = (
        n.astype(np.int32) for n in (samples[0][0] % sizes, np.full(picks, sizes) - 1)
    )
    assert_exact(graph, samples)


def test_indices_out_of_range_give_zeros():
    g = GraphBuilder(0, "int16")
    table, indices = g.constant(4, 3), np.array([2, -1, 4, 65538, 98304, -65534, -(2**31)], np.int32)
    graph = g.graph(g.operator("GATHER", (table, g.input(7, dtype="int32")), g.like(table, (7, 3))))
    assert_outputs(graph, [[indices]], [[np.pad(table.data[2:3], [(0, 6), (0, 0)])]])


def test_indices_that_an_operator_gives():
    g = GraphBuilder()
    best = g.operator(
        "ARG_MAX", (g.input(5, 12), g.indices(1)), g.tensor((5,), dtype="int32"), output_type="INT32"
    )
    colours = g.constant(12, 3)
    assert_exact(g.graph(g.operator("GATHER", (colours, best), g.like(colours, (5, 3)))))


def test_a_slice_whose_ends_count_from_its_starts():
    g = GraphBuilder()
    bounds = (-3, 4, 1), (2, -3, 4), (1, -1, 2)
    x = g.move("STRIDED_SLICE", g.input(4, 6, 8), (2, 3, 2), *bounds, offset=True)
    assert_like_numpy(g.graph(x), lambda a: a[1:3, 4:1:-1, 1:5:2])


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
