"""What converters write around an operator is folded away, and the result stays TFLite Micro's."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import check, lower
from litenpu.graph import Operator
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs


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


def dilated(g, x, block, paddings, layer):
    """`layer` between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND, which crops what made the size divisible."""
    block, paddings = np.array(block), np.array(paddings)
    crops = np.stack([0 * block, -(paddings.sum(1) + x.shape[1:-1]) % block], 1)
    sizes = ((paddings + crops).sum(1) + x.shape[1:-1]) // block
    y = layer(g.move("SPACE_TO_BATCH_ND", x, (block.prod(), *sizes, x.shape[-1]), block, paddings + crops))
    return g.move(
        "BATCH_TO_SPACE_ND", y, (1, *(block * y.shape[1:-1] - crops.sum(1)), y.shape[-1]), block, crops
    )


@pytest.mark.parametrize("paddings", [((0, 0), (0, 0)), ((2, 2), (3, 3)), ((1, 2), (6, 0))], ids=str)
@pytest.mark.parametrize("depthwise", [False, True])
def test_dilation_by_space_to_batch(depthwise, paddings):
    g = GraphBuilder()

    def layer(x):
        return g.depthwise(x, 3, padding="VALID") if depthwise else g.conv(x, 5, 3, padding="VALID")

    graph = g.graph(dilated(g, g.input(1, 11, 13, 3, zero_point=0), (2, 3), paddings, layer))
    assert [layer.window.dilation for layer in lower(graph).layers] == [(2, 3)]
    assert_exact(graph)


def test_space_to_batch_pads_with_the_zero_point():
    """TFLite Micro's own pads with 0, so its dilated convolution gives the expected values."""
    g = GraphBuilder()
    x = g.input(1, 11, 13, 3, zero_point=-77)
    graph = g.graph(dilated(g, x, (2, 2), ((2, 2), (2, 2)), lambda x: g.conv(x, 5, 3, padding="VALID")))
    inner = graph.operators[1]
    options = {**inner.options, "padding": "SAME", "dilation_h_factor": 2, "dilation_w_factor": 2}
    twin = Operator("CONV_2D", (x, *inner.inputs[1:]), graph.outputs, options)
    oracle, samples = Oracle(replace(graph, operators=(twin,))), sample_inputs(graph)
    assert_outputs(graph, samples, [oracle.run(arrays) for arrays in samples])


@pytest.mark.parametrize("unit_axis", [1, 2])
def test_a_causal_1d_convolution(unit_axis):
    g = GraphBuilder()

    def layer(x):
        wide = g.move("EXPAND_DIMS", x, np.insert(x.shape, unit_axis, 1), [unit_axis])
        y = g.conv(wide, 5, (1, 3) if unit_axis == 1 else (3, 1), padding="VALID")
        return g.reshape(y, *np.delete(y.shape, unit_axis))

    graph = g.graph(dilated(g, g.input(1, 21, 3, zero_point=0), (4,), ((8, 0),), layer))
    assert len(lower(graph).layers) == 1
    assert_exact(graph)


@pytest.mark.parametrize("layer", ["conv", "depthwise", "max_pool", "average_pool"])
def test_a_pad_joins_the_window(layer):
    g = GraphBuilder(3)
    padded = g.pad(g.input(1, 8, 9, 3), (0, 0), (1, 2), (0, 1), (0, 0))
    options = {"channels": 4} if layer == "conv" else {}
    graph = g.graph(getattr(g, layer)(padded, kernel=3, stride=2, padding="VALID", **options))
    assert len(assert_lowering_exact(graph).layers) == 1
    assert len(assert_lowering_exact(graph, fuse=False).layers) > 1
    assert_exact(graph)
