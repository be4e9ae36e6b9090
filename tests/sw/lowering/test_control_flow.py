"""WHILE and IF, whose subgraphs are put in their place."""

from dataclasses import replace

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

from litenpu.compiler.lowering import check
from litenpu.errors import InputError
from litenpu.importers import read_tflite
from tests.kit.compare import assert_outputs
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import sample_inputs
from tests.kit.writer import write_tflite


def subgraph(operands, build):
    g = GraphBuilder(1)
    g.inputs += [replace(each, name=f"operand {n}", data=None) for n, each in enumerate(operands)]
    return g.graph(*build(g, *g.inputs))


def looped(g, operands, condition, body, last):
    """The file of a model that ends in `last` of a loop's results."""
    results = tuple(replace(each, name=f"result {n}", data=None) for n, each in enumerate(operands))
    g.operator("WHILE", operands, results, cond_subgraph_index=1, body_subgraph_index=2)
    return write_tflite(g.graph(last(*results)), subgraph(operands, condition), subgraph(operands, body))


def below(limit):
    return lambda g, count, *_: [g.operator("LESS", (count, g.indices(limit)), g.tensor((), dtype="bool"))]


def plus(g, count, amount):
    result = g.tensor(count.shape, dtype="int32")
    return g.operator("ADD", (count, g.indices(amount)), result, fused_activation_function="NONE")


def cell(g, count, hidden, steps):
    """A recurrent layer as Keras's is converted, with floats between its steps."""
    row = g.operator("GATHER", (steps, count), g.tensor(steps.shape[1:], dtype="float32"), axis=0)
    parts = [g.dense(g.quantize(each, scale=1 / 32), 6) for each in (row, hidden)]
    return plus(g, count, 1), real(g, g.unary("TANH", g.binary("ADD", *parts))), steps


def real(g, tensor):
    return g.operator("DEQUANTIZE", (tensor,), g.tensor(tensor.shape, dtype="float32"))


def recurrent(condition):
    g = GraphBuilder()
    start = replace(g.tensor((1, 6), dtype="float32"), data=np.zeros((1, 6), np.float32))
    operands = g.indices(0), start, real(g, g.input(5, 1, 4))
    return looped(g, operands, condition, cell, lambda _, hidden, __: g.dense(g.quantize(hidden), 3))


def assert_like_micro(data):
    graph, micro = read_tflite(data), runtime.Interpreter.from_bytes(data, arena_size=1 << 16)
    samples, expected = sample_inputs(graph, count=5), []
    for inputs in samples:
        for position, array in enumerate(inputs):
            micro.set_input(array, position)
        micro.invoke()
        expected.append([np.array(micro.get_output(0))])
    assert {verdict.place for verdict in check(graph)} <= {"core", "folded"}
    assert_outputs(graph, samples, expected)


@pytest.mark.parametrize("steps", [1, 5])
def test_a_recurrent_layer_as_a_loop(steps):
    assert_like_micro(recurrent(below(steps)))


def test_a_list_that_grows_by_slices_of_no_fixed_size():
    def body(g, count, rows, x):
        def part(start, size):
            return g.operator("SLICE", (rows, start, size), g.like(rows, (1, 4)))

        def pair(first, second):
            result = g.tensor((2,), dtype="int32")
            return g.operator("PACK", (first, g.indices(second)), result, values_count=2)

        after, x = plus(g, count, 1), g.operator("REVERSE_V2", (x, g.indices([1])), g.like(x))
        parts = part(g.indices([0, 0]), pair(count, -1)), x, part(pair(after, 0), g.indices([-1, -1]))
        return after, g.operator("CONCATENATION", parts, g.like(rows, (1, 4)), axis=0), x

    g = GraphBuilder()
    x = g.input(1, 4)
    operands = g.indices(0), replace(g.like(x, (3, 4)), data=np.zeros((3, 4), np.int8)), x
    graph = read_tflite(looped(g, operands, below(3), body, lambda _, rows, __: rows))
    rows = np.array([[4, 3, 2, 1], [1, 2, 3, 4], [4, 3, 2, 1]], np.int8)
    assert_outputs(graph, [[rows[1:2]]], [[rows]])


def test_both_branches():
    g = GraphBuilder()
    truth, x = g.input(1, dtype="bool"), g.input(1, 8)
    result = g.operator("IF", (truth, x), g.like(x), then_subgraph_index=1, else_subgraph_index=2)
    branches = (subgraph([x], lambda g, x, kind=kind: [g.unary(kind, x)]) for kind in ("RELU", "ABS"))
    assert_like_micro(write_tflite(g.graph(result), *branches))


def test_a_loop_that_the_input_ends_is_refused():
    g = GraphBuilder(0, "int32")
    data = looped(g, [g.input()], below(9), lambda g, count: [plus(g, count, 1)], lambda count: count)
    [verdict] = check(read_tflite(data))
    assert "constants alone must decide how often it runs" in verdict.reason


@pytest.mark.full
def test_a_loop_that_never_ends_is_refused():
    with pytest.raises(InputError, match="over the limit of 10,000"):
        read_tflite(recurrent(lambda g, *_: [g.constant(values=True, dtype="bool")]))


def test_a_loop_that_calls_itself_is_refused():
    def body(g, count):
        return g.operator("WHILE", (count,), (replace(count),), cond_subgraph_index=1, body_subgraph_index=2)

    g = GraphBuilder(0, "int32")
    with pytest.raises(InputError, match="damaged"):
        read_tflite(looped(g, [g.input()], below(9), body, lambda count: count))
