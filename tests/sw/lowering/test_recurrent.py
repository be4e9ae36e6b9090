"""LSTM and SVDF over several steps, with their states compared too."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import check, lower
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.passes import simplify
from litenpu.compiler.passes.recurrence import unroll_floats
from litenpu.compiler.prediction import predict
from litenpu.formats.boards import BOARDS
from tests.kit.compare import assert_lowering_exact, run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.recurrent import lstm, svdf, with_states


def one_lstm(seed=0, dtype="int8", shape=(1, 3, 5), units=7, **options):
    g = GraphBuilder(seed, dtype)
    return with_states(g, lstm(g, g.input(*shape), units, **options))


def one_svdf(seed=0, dtype="int8", shape=(1, 9), units=6, **options):
    g = GraphBuilder(seed, dtype)
    return with_states(g, svdf(g, g.input(*shape), units, **options))


def changed(graph, position, tensor=None, **fields):
    """With another operand in one place, or with other fields in the one that is there."""
    (operator,) = graph.operators
    inputs = list(operator.inputs)
    inputs[position] = replace(inputs[position], **fields) if fields else tensor
    return replace(graph, operators=(replace(operator, inputs=tuple(inputs)),))


def assert_steps_exact(graph, steps=6, boards=()):
    samples = sample_inputs(graph, count=steps)
    assert_lowering_exact(graph, samples)
    oracle = Oracle(graph)
    expected = [oracle.run(arrays) for arrays in samples]
    for board in boards:
        np.testing.assert_array_equal(run_graph(graph, samples, BOARDS[board]), expected, board)
    return np.array(expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("seed", range(12))
def test_lstms(seed, dtype):
    g = GraphBuilder(seed)
    options = {
        "time_major": g.pick(False, True),
        "cell_clip": g.pick(0.0, 10.0, 0.7, 1e-6, 1e9),
        "cell_scale": g.pick(2**-12, 2**-11, 2**-15, 2**-13, 2**-9, 1.0, 3e-4, 1e-4, 2**-20),
        "sums": g.pick(0.5, 2, 9),
    }
    shape = g.between(1, 9), g.between(1, 9), g.between(1, 40)
    assert_steps_exact(one_lstm(seed, dtype, shape, g.between(1, 40), **options), 3)


@pytest.mark.parametrize(
    ("dtype", "shape", "units", "time_major"),
    [("int8", (1, 8, 20), 20, False), ("int16", (2, 3, 5), 9, False), ("int8", (2, 3, 17), 70, True)],
)
def test_compiled_lstms(dtype, shape, units, time_major):
    graph = one_lstm(0, dtype, shape, units, time_major=time_major)
    assert len(np.unique(assert_steps_exact(graph, 3, ["ulx3s", "ulx3s-25f"]))) > 100


@pytest.mark.parametrize(("depth", "units"), [(65, 72), (33, 96)])
def test_one_step_of_an_lstm_whose_weights_exceed_their_memory(depth, units):
    graph = one_lstm(0, "int8", (1, 1, depth), units)
    network = lower(graph, BOARDS["ulx3s-25f"].config)
    assert any(layer.window.kernel != (1, 1) for layer in network.layers), "no outputs share a column"
    assert len(np.unique(assert_steps_exact(graph, 5, ["ulx3s-25f"]))) > 100


def test_weights_that_fit_in_int8_fit_in_int16():
    graph, board = one_lstm(0, "int16", (1, 2, 203), 130), BOARDS["ulx3s"]
    assert predict(compile_graph(graph, board), board).records[-1]["read_bytes"] < 20_000
    assert len(np.unique(assert_steps_exact(graph, 4, ["ulx3s"]))) > 100


def test_the_steps_of_an_lstm_share_their_weights():
    """They fill most of their memory, so a second layout of them would have to be loaded in each run."""
    board = BOARDS["ulx3s"]
    image = compile_graph(one_lstm(0, "int16", (1, 7, 8), 160), board)
    assert predict(image, board).records[-1]["read_bytes"] < 4 * 160 * 160


@pytest.mark.parametrize("state_type", ["int8", "int16"])
@pytest.mark.parametrize("seed", range(10))
def test_svdfs(seed, state_type):
    g = GraphBuilder(seed)
    options = {"rank": g.between(1, 3), "memory": g.pick(1, 2, 5, 8), "fill": g.pick(0.02, 0.25, 0.6)}
    shape, units = (g.between(1, 3), g.between(1, 40)), g.between(1, 40)
    graph = one_svdf(seed, "int8", shape, units, state_type=state_type, activation="RELU", **options)
    assert_steps_exact(graph, 10)


@pytest.mark.parametrize(
    ("state_type", "batch", "units", "rank", "memory"),
    [("int8", 1, 32, 1, 8), ("int8", 2, 150, 2, 30), ("int16", 2, 21, 2, 5), ("int16", 1, 43, 1, 32)],
)
def test_compiled_svdfs(state_type, batch, units, rank, memory):
    graph = one_svdf(0, "int8", (batch, 16), units, state_type=state_type, rank=rank, memory=memory, fill=0.1)
    assert len(np.unique(assert_steps_exact(graph, 10, ["ulx3s", "ulx3s-25f"]))) > 100


@pytest.mark.parametrize("state_type", ["int8", "int16"])
def test_sums_that_wrap(state_type):
    """The output's range is that of 32 bits, so that it shows where a sum has landed."""
    graph = one_svdf(units=40, memory=32, state_type=state_type, fill=0.6)
    (operator,) = graph.operators
    whole = replace(operator.output.quantisation, scales=(operator.input(3).scale * 2**24,), zero_points=(0,))
    graph = graph.with_tensors({operator.output: replace(operator.output, quantisation=whole)})
    graph = changed(graph, 3, data=np.resize([2**31 - 1, -(2**31), 2**31 - 9000], 40).astype(np.int32))
    first = assert_steps_exact(graph, 40, ["ulx3s"])[..., ::3]
    assert first.min() < -100 and first.max() > 100


def test_an_svdf_without_a_bias():
    graph = changed(one_svdf(), 3, data=np.zeros(6, np.int32))
    samples = sample_inputs(graph)
    np.testing.assert_array_equal(run_graph(changed(graph, 3), samples), assert_steps_exact(graph, 3))


def with_options(graph, **options):
    (operator,) = graph.operators
    return replace(graph, operators=(replace(operator, options={**operator.options, **options}),))


def per_channel(graph, position):
    weights = graph.operators[0].input(position)
    scales, zero_points = (weights.scale,) * weights.shape[0], (0,) * weights.shape[0]
    return changed(
        graph, position, quantisation=replace(weights.quantisation, scales=scales, zero_points=zero_points)
    )


VECTOR = GraphBuilder().constant(7, dtype="int16")
REFUSED = {
    "coupled input and forget gate": changed(one_lstm(), 1),
    "peepholes": changed(one_lstm(), 10, VECTOR),
    "a projection": changed(one_lstm(), 16, VECTOR),
    "layer normalisation": changed(one_lstm(), 21, VECTOR),
    "diagonal": with_options(one_lstm(), diagonal_recurrent_tensors=True),
    "other than TANH": with_options(one_lstm(), fused_activation_function="RELU"),
    "input gate lacks": changed(one_lstm(), 12),
    "in place of (7, 7)": changed(one_lstm(), 6, VECTOR),
    "int8 with one scale each": per_channel(one_lstm(), 2),
    "between 2^-30 and 2": one_lstm(cell_scale=4),
    "rank does not divide": with_options(one_svdf(), rank=4),
    "must have one scale each": per_channel(one_svdf(), 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal(message):
    (verdict,) = check(REFUSED[message])
    assert message in verdict.reason


def float_steps(graph, samples):
    """The results of each step, from the records' `compute`."""
    values = {state.before: state.initial for state in graph.states}
    for arrays in samples:
        values |= zip(graph.inputs, arrays, strict=True)
        for operator in graph.operators:
            record, operands = (
                OPERATORS[operator.kind],
                [t and values.get(t, t.data) for t in operator.inputs],
            )
            values |= zip(operator.outputs, record.apply(record.complete(operator), operands), strict=True)
        yield [values[tensor] for tensor in graph.outputs]
        values |= {state.before: values[state.after] for state in graph.states}


@pytest.mark.parametrize(
    "graph",
    [
        one_lstm(0, "float32", (2, 3, 5), cell_clip=0.6),
        one_lstm(1, "float32", (4, 3, 2), time_major=True, cell_clip=0.0),
        one_svdf(2, "float32", (2, 9), rank=2, activation="RELU"),
        one_svdf(3, "float32", memory=1),
    ],
)
def test_floats_mean_the_same_whole_and_unrolled(graph):
    samples, oracle, plain = sample_inputs(graph, count=6), Oracle(graph), unroll_floats(simplify(graph))
    expected = [oracle.run(arrays) for arrays in samples]
    assert graph.operators[0].kind not in {operator.kind for operator in plain.operators}
    for each in (graph, plain):
        np.testing.assert_allclose(list(float_steps(each, samples)), expected, atol=1e-5)
