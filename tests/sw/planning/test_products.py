"""Products of matrices against TFLite Micro, on large and on tiny cores."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler import compile_forms, compile_graph
from litenpu.compiler.prediction import predict
from litenpu.formats.commands import Region
from litenpu.graph import Graph
from litenpu.importers import read_tflite
from tests.kit.compare import assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.shared import shared_model
from tests.kit.transformers import TransformerBuilder, transformer
from tests.sw.planning.networks import CORES
from tests.sw.planning.test_random import assert_matches_oracle, core_for, seeds


def random_product(seed):
    """Each operand is an input, a constant, a map that can stay on chip, or a transposed one."""
    g = GraphBuilder(seed, "int16" if seed % 5 == 4 else "int8")
    rows, depth, columns = (g.pick(1, 2, 7, 16, 19, 33, 70) for _ in range(3))
    most = 150 * core_for(seed).config.macs // g.dtype.itemsize**2
    rows = max(1, min(rows, most // depth // columns))
    batch, constant = [g.between(1, 3) for _ in range(g.pick(0, 1, 1, 2, 3))], g.pick(0, 1, 2, 2, 2, 2)
    batch = batch if 10 * rows * depth * columns < most else batch[:1]
    adjoint, operands = [g.pick(False, True) for _ in "xy"], []
    for position, sizes in enumerate([(rows, depth), (depth, columns)]):
        shape = [g.pick(size, size, 1) for size in batch[g.pick(0, 0, 1) :]]
        shape += sizes[::-1] if adjoint[position] else sizes
        zero = g.pick(None, None, -128, 127, 0) if g.dtype == np.int8 else 0
        order = g.rng.permutation(len(shape)).tolist()
        if position == constant:
            operands.append(g.constant(*shape, zero_point=zero))
        elif g.pick(False, False, True):
            operands.append(g.transpose(g.input(*np.take(shape, np.argsort(order)), zero_point=zero), *order))
        else:
            x = g.input(*shape, zero_point=zero)
            operands.append(g.quantize(x, scale=x.scale, zero_point=zero) if g.pick(False, True) else x)
    return g.graph(g.matmul(*operands, *adjoint))


@pytest.mark.parametrize("seed", seeds(18, 600))
def test_random_product(seed):
    assert_matches_oracle(random_product(seed), core_for(seed), count=3)


@pytest.mark.parametrize("zero_points", [(-128, -128), (127, -128), (127, 127)], ids=str)
def test_long_sums_of_extremes(zero_points):
    """The corrections then have four bytes, and each sum has several terms."""
    g = GraphBuilder()
    left, right = (
        g.input(size, 900, zero_point=zero) for size, zero in zip((3, 18), zero_points, strict=True)
    )
    output = g.tensor((3, 18), left.scale * right.scale * 900 * 255)
    graph = g.graph(g.operator("BATCH_MATMUL", (left, right), output, adj_y=True))
    assert_matches_oracle(graph, CORES["default"], count=4)


@pytest.mark.parametrize(
    ("core", "sizes", "dtype"),
    [
        ("default", (21, 40, 5), "int8"),
        ("25f", (70, 32, 2), "int8"),
        pytest.param("default", (9, 24, 2), "int16", marks=pytest.mark.full),
        pytest.param("default", (130, 128, 4), "int8", marks=pytest.mark.full),
    ],
    ids=str,
)
def test_transformers(core, sizes, dtype):
    assert_matches_oracle(transformer(*sizes, dtype=dtype), CORES[core], count=1)


def test_tokens_that_exceed_the_map_memory_cascade_through_a_normalisation():
    g = TransformerBuilder()
    graph = g.graph(g.layer_norm(g.input(1, 200, 192)))
    assert compile_forms(graph, CORES["default"]).plan.sizes[Region.SCRATCH] == 0


def each_result(graph, inputs):
    """Every tensor, from one operator at a time, since TFLite Micro lacks GELU."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for operator in graph.operators:
        maps = tuple(dict.fromkeys(tensor for tensor in operator.inputs if tensor in values))
        alone, given = Graph(maps, operator.outputs, (operator,)), [values[tensor] for tensor in maps]
        results = run_litert(alone, given) if operator.kind == "GELU" else Oracle(alone).run(given)
        values |= zip(operator.outputs, results, strict=True)
    return values


@pytest.mark.full
def test_the_keyword_transformer():
    """Its output saturates, so each block's result is compared too."""
    graph = read_tflite(shared_model("keyword_transformer_int8.tflite").read_bytes())
    board, (inputs,) = CORES["default"], sample_inputs(graph, count=1)
    assert predict(compile_graph(graph, board), board).warm < 500_000
    expected = each_result(graph, inputs)
    inner = [each.output for each in graph.operators if each.kind == "ADD" and each.output.shape[-1] > 1]
    graph = replace(graph, outputs=(*graph.outputs, *inner))
    assert_outputs(graph, [inputs], [[expected[tensor] for tensor in graph.outputs]])


def vision_transformer(side, width, class_token):
    g = TransformerBuilder()
    x = g.conv(g.input(1, 4 * side, 4 * side, 3), width, kernel=4, stride=4)
    x = g.reshape(x, 1, side * side, width)
    x = g.concatenate([x, g.constant(1, 1, width)], 1) if class_token else x
    x = g.layer_norm(g.block(g.binary("ADD", x, g.constant(*x.shape)), heads=2))
    return g.graph(
        g.slice(x, slice(None), slice(0, 1), slice(None)) if class_token else g.reduce("MEAN", x, (1,))
    )


@pytest.mark.full
@pytest.mark.parametrize("class_token", [False, True])
def test_vision_transformers(class_token):
    assert_matches_oracle(vision_transformer(12, 96, class_token), CORES["default"], count=1)
