"""What converters write around an operator is folded away, and the result stays TFLite Micro's."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import check, lower
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.passes import settle_shapes
from litenpu.graph import Graph
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs, run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.random_graphs import LAYERS, random_graph
from tests.sw.lowering.test_movement import OTHERS


def test_shape_arithmetic_of_an_open_batch():
    g = GraphBuilder()
    x = g.conv(g.input(1, 4, 5, 3), 2)
    shape = g.operator("SHAPE", (x,), g.tensor((4,), dtype="int32"), out_type="INT32")
    bounds = [g.indices([value]) for value in (0, 1, 1)]
    batch = g.operator("STRIDED_SLICE", (shape, *bounds), g.tensor((), dtype="int32"), shrink_axis_mask=1)
    width = g.operator(
        "MUL", (batch, g.indices(40)), g.tensor((), dtype="int32"), fused_activation_function="NONE"
    )
    flat = g.operator("PACK", (batch, width), g.tensor((2,), dtype="int32"), values_count=2)
    graph = g.graph(g.dense(g.operator("RESHAPE", (x, flat), g.like(x, (1, 40))), 3))
    assert [verdict.place for verdict in check(graph)] == ["core", *["folded"] * 5, "core"]
    assert_exact(graph)


@pytest.mark.parametrize("activation", ["NONE", "RELU6"])
def test_a_dense_layer_whose_weights_are_a_map(activation):
    g = GraphBuilder()
    operands = g.input(1, 7, 24), g.quantize(g.input(5, 24)), None
    options = {"fused_activation_function": activation, "keep_num_dims": True}
    assert_exact(g.graph(g.operator("FULLY_CONNECTED", operands, g.tensor((1, 7, 5), 0.9), **options)))


def vague(graph):
    """The graph as a converter stores it if it cannot tell the input's shape from a RESHAPE onwards."""
    g = GraphBuilder()
    stored = {}
    for source in graph.inputs:
        shape = g.operator("SHAPE", (source,), g.tensor((len(source.shape),), dtype="int32"))
        stored[source] = g.operator("RESHAPE", (source, shape), g.like(source, (1,) * len(source.shape)))
    for operator in graph.operators:
        inputs = [stored.get(tensor, tensor) for tensor in operator.inputs]
        known = [t.shape for t in inputs] if OPERATORS[operator.kind].elementwise else []
        is_told = all(a.shape == b.shape for a, b in zip(inputs, operator.inputs, strict=True) if a)
        for tensor in operator.outputs:
            shape = tensor.shape if is_told else np.broadcast_shapes((1,) * len(tensor.shape), *known)
            stored[tensor] = replace(tensor, shape=shape)
        g.operator(operator.kind, inputs, tuple(map(stored.get, operator.outputs)), **operator.options)
    return Graph(graph.inputs, tuple(stored.get(t, t) for t in graph.outputs), tuple(g.operators))


def test_shapes_that_the_converter_could_not_tell():
    graphs = [random_graph(seed, [kind], 1) for seed in range(2) for kind in LAYERS]
    for movement in OTHERS.values():
        g = GraphBuilder()
        graphs.append(g.graph(movement(g, g.input(1, 4, 6, 8))))
    graphs.append(
        dilated((1, 9, 8, 2), (2, 3), ((1, 2), (6, 0)), lambda g, x: g.conv(x, 5, 3, padding="VALID"))
    )
    for graph in graphs:
        samples = sample_inputs(graph, count=1)
        assert [t.shape for t in settle_shapes(vague(graph)).outputs] == [t.shape for t in graph.outputs]
        assert_outputs(vague(graph), samples, run_graph(graph, samples))


def dilated(shape, block, paddings, layer, pad_apart=False):
    """`layer` between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND, which crops what made the size divisible."""
    g, block, paddings = GraphBuilder(), np.array(block), np.array(paddings)
    x = g.input(*shape, zero_point=-77)
    crops = np.stack([0 * block, -(paddings.sum(1) + shape[1:-1]) % block], 1)
    paddings += crops
    phases = (block.prod(), *((paddings.sum(1) + shape[1:-1]) // block), shape[-1])
    if pad_apart:
        x, paddings = g.pad(x, (0, 0), *paddings, (0, 0)), 0 * paddings
    y = layer(g, g.move("SPACE_TO_BATCH_ND", x, phases, block, paddings))
    merged = (1, *(block * y.shape[1:-1] - crops.sum(1)), y.shape[-1])
    return g.graph(g.move("BATCH_TO_SPACE_ND", y, merged, block, crops))


def assert_one_dilated_layer(dilation, *arguments):
    """TFLite Micro's SPACE_TO_BATCH_ND pads with whatever its memory holds, so there a PAD does it."""
    graph, oracle = dilated(*arguments), Oracle(dilated(*arguments, pad_apart=True))
    assert [layer.window.dilation for layer in lower(graph).layers] == [dilation]
    samples = sample_inputs(graph)
    assert_outputs(graph, samples, [oracle.run(arrays) for arrays in samples])


@pytest.mark.parametrize("paddings", [((0, 0), (0, 0)), ((2, 2), (3, 3)), ((1, 2), (6, 0))], ids=str)
@pytest.mark.parametrize("depthwise", [False, True])
def test_dilation_by_space_to_batch(depthwise, paddings):
    def layer(g, x):
        return g.depthwise(x, 3, padding="VALID") if depthwise else g.conv(x, 5, 3, padding="VALID")

    assert_one_dilated_layer((2, 3), (1, 11, 13, 3), (2, 3), paddings, layer)


@pytest.mark.parametrize(
    ("unit_axis", "kernel", "dilation"), [(1, (1, 3), (1, 4)), (2, (3, 1), (4, 1))], ids=str
)
def test_a_causal_1d_convolution(unit_axis, kernel, dilation):
    def layer(g, x):
        y = g.conv(
            g.move("EXPAND_DIMS", x, np.insert(x.shape, unit_axis, 1), [unit_axis]),
            5,
            kernel,
            padding="VALID",
        )
        return g.reshape(y, *np.delete(y.shape, unit_axis))

    assert_one_dilated_layer(dilation, (1, 21, 3), (4,), ((8, 0),), layer)


@pytest.mark.parametrize("layer", ["conv", "depthwise", "max_pool", "average_pool"])
def test_a_pad_joins_the_window(layer):
    g = GraphBuilder(3)
    padded = g.pad(g.input(1, 8, 9, 3), (0, 0), (1, 2), (0, 1), (0, 0))
    options = {"channels": 4} if layer == "conv" else {}
    graph = g.graph(getattr(g, layer)(padded, kernel=3, stride=2, padding="VALID", **options))
    assert len(assert_lowering_exact(graph).layers) == 1
    assert len(assert_lowering_exact(graph, fuse=False).layers) > 1
    assert_exact(graph)
