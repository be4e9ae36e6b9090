"""Indices, counts and truths, against TFLite Micro, or LiteRT where that lacks the kernel."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.numbers import Numbers
from litenpu.compiler.layers import Binding, Network
from litenpu.compiler.lowering import check, lower
from litenpu.formats.config import Config
from tests.cores.bench import Bench, build
from tests.cores.programs import SMALL
from tests.cores.test_layers import BOARD, run_image
from tests.kit.compare import assert_exact, assert_lowering_exact, assert_outputs
from tests.kit.evaluator import Evaluation
from tests.kit.graphs import GraphBuilder
from tests.kit.litert import run_litert
from tests.kit.oracle import sample_inputs

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def awkward(dtype, bits=None):
    """Numbers of every length, and those next to a carry."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    bits = bits or limits.bits - 1
    near = [
        sign * (1 << n) + step for n in (0, 7, 8, 15, 16, 31, 32, 47) for sign in (1, -1) for step in (-1, 0)
    ]
    anywhere = rng.integers(-(2**bits), 2**bits, 16) >> rng.integers(0, bits, 16)
    values = [n for n in (*near, *anywhere.tolist(), 2**bits - 1, -(2**bits)) if -(2**bits) <= n < 2**bits]
    return np.array(values).astype(dtype)


def plain(g, kind, *operands, dtype=None, **options):
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    result = g.tensor(shape, dtype=dtype or operands[-1].dtype)
    return g.operator(kind, operands, replace(result, quantisation=None), **options)


def pairs(kind, left, right, result=None, constant=False, **options):
    """A graph that takes each of `left` with each of `right`, and its inputs."""
    g = GraphBuilder(0, left.dtype)
    first = g.input(len(left), 1)
    second = g.constant(*right.shape, values=right) if constant else g.input(*right.shape)
    graph = g.graph(plain(g, kind, first, second, dtype=result, **options))
    return graph, [left[:, None], right][: len(graph.inputs)]


def assert_lowered(graph, inputs, expected):
    np.testing.assert_array_equal(Evaluation(lower(graph), inputs).outputs[0], expected, strict=True)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"])
def test_int32_arithmetic_wraps_around(kind, constant):
    graph, inputs = pairs(kind, awkward("int32"), awkward("int32"), constant=constant)
    assert_lowering_exact(graph, [inputs])


@pytest.mark.parametrize(
    ("kind", "function"),
    [("ADD", np.add), ("SUB", np.subtract), ("MUL", np.multiply), ("MAXIMUM", np.maximum)],
)
def test_int64_arithmetic(kind, function):
    graph, inputs = pairs(kind, awkward("int64"), awkward("int64"))
    assert_lowered(graph, inputs, function(*inputs))


FORMULAS = [
    lambda a, b, _: a * b - a,
    lambda a, b, n: (a + b) * n + 5,
    lambda a, b, n: a - b >> abs(n) % 40,
    lambda a, _, n: a // n + a % n,
    lambda a, b, _: abs(a) - b,
]


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.full)], ids=str)
def test_numbers_within_any_bounds(seeds):
    """Their bounds decide which digits and carries there are. Python's integers have no such cases."""
    for seed in seeds:
        g = GraphBuilder(seed, "int64")
        sources, result, edges = [g.input(12), g.input(12)], g.tensor((12,)), awkward("int64", 48)
        builder, inputs = Builder(g.graph(result), Config()), []
        for source in sources:
            low, high = builder.bounds[builder.buffer(source)] = sorted(g.rng.choice(edges, 2).tolist())
            inputs.append(np.array([low, high, *g.rng.choice(edges, 5), *g.rng.integers(low, high + 1, 5)]))
            inputs[-1] = g.rng.permutation(inputs[-1].clip(low, high))
        ours, theirs = list(map(Numbers(builder, (12,)).read, sources)), [n.astype(object) for n in inputs]
        for _ in range(2):
            formula, constant = g.pick(*FORMULAS), int(g.rng.choice(edges)) or 48
            ours, theirs = ([formula(*each, constant), each[0]] for each in (ours, theirs))
        assert ours[0].low <= theirs[0].min() and theirs[0].max() <= ours[0].high
        ours[0].write(result)
        ports = [tuple(Binding(t, builder.buffer(t)) for t in each) for each in (sources, [result])]
        [actual] = Evaluation(Network(*ports, tuple(builder.layers)), inputs).outputs
        np.testing.assert_array_equal(actual.view(np.uint64), theirs[0] % 2**64)


def test_a_fused_activation_of_integers():
    graph, inputs = pairs("SUB", awkward("int32"), awkward("int32"), fused_activation_function="RELU6")
    assert_exact(graph, [inputs])


@pytest.mark.parametrize("kind", ["ABS", "NEG"])
def test_functions_of_one_integer(kind):
    g, values = GraphBuilder(0, "int32"), awkward("int32")
    graph = g.graph(plain(g, kind, g.input(len(values))))
    assert_lowered(graph, [values], run_litert(graph, [values])[0])


@pytest.mark.parametrize("divisors", [[1], [48], [-7], [65536], [2**31 - 1], [3, -100_000], None], ids=str)
@pytest.mark.parametrize("kind", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
def test_division(kind, divisors):
    values = awkward("int32")
    right = np.array(divisors or values[(values != 0) & (values != -1)], np.int32)
    graph, inputs = pairs(kind, values, right, constant=bool(divisors))
    quotients = values[:, None].astype(np.int64) // right
    expected = {"FLOOR_DIV": quotients, "FLOOR_MOD": values[:, None] - quotients * right}
    if kind == "DIV":
        assert_lowering_exact(graph, [inputs])
    else:
        assert_lowered(graph, inputs, expected[kind].astype(np.int32))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("kind", COMPARISONS)
def test_comparisons(kind, dtype):
    values = np.arange(-128, 128, dtype=dtype) if dtype == "int8" else awkward(dtype)
    some = values[:: len(values) // 16]
    for right, constant in (some, False), (some, True), (values[9:10], True):
        graph, inputs = pairs(kind, values, right, "bool", constant)
        assert_lowering_exact(graph, [inputs])


@pytest.mark.parametrize("result", ["int8", "uint8", "int16", "int32", "uint32", "int64", "bool"])
@pytest.mark.parametrize("source", ["int8", "uint8", "int16", "int32", "uint32", "int64", "bool"])
def test_casts(source, result):
    g, values = GraphBuilder(0, source), awkward("int64").astype(source)
    g.inputs.append(x := replace(g.tensor(values.shape), quantisation=None))
    assert_lowered(g.graph(plain(g, "CAST", x, dtype=result)), [values], values.astype(result))


def test_a_cast_in_an_old_uint8_model_takes_the_stored_numbers():
    g = GraphBuilder(0, "uint8")
    graph = g.graph(plain(g, "CAST", g.max_pool(g.input(1, 4, 4, 3), 2), dtype="int32"))
    [inputs] = sample_inputs(graph, count=1)
    assert_outputs(graph, [inputs], [run_litert(graph, inputs)])


@pytest.mark.parametrize(
    ("source", "scale", "result"),
    [("int8", 0.7, "int8"), ("int32", 0.184, "int8"), ("int32", 9.0, "int8"), ("int32", 0.01, "int16")],
)
def test_a_cast_to_float_that_is_quantised(source, scale, result):
    g = GraphBuilder(0, source)
    values = np.concatenate([awkward("int32"), np.arange(-40, 300)]).astype(source)
    reals = plain(g, "CAST", g.input(len(values)), dtype="float32")
    graph = g.graph(
        g.quantize(
            g.operator("REVERSE_V2", (reals, g.indices([0])), replace(reals, name="turned")),
            scale=scale,
            dtype=result,
        )
    )
    assert "host" not in [verdict.place for verdict in check(graph)]
    values = values.clip(-(2**20), 2**20) if source == "int32" else values  # TFLite's own cast overflows.
    assert_exact(graph, [[values]])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("shapes", [[(3, 5, 4)] * 3, [(5, 1), (3, 1, 4), ()], [(4,), (1,), (2, 4)]], ids=str)
def test_select(shapes, dtype):
    g = GraphBuilder(0, dtype)
    truth, first = g.input(*shapes[0], dtype="bool"), g.input(*shapes[1])
    result = g.like(first, np.broadcast_shapes(*shapes))
    assert_exact(g.graph(g.operator("SELECT_V2", (truth, first, g.constant(*shapes[2])), result)))


def test_select_by_the_first_axis():
    g = GraphBuilder(0, "int32")
    operands = g.input(3, dtype="bool"), g.input(3, 3), g.input(3, 3)
    graph = g.graph(plain(g, "SELECT", *operands))
    inputs = [np.array([True, False, True]), *sample_inputs(graph)[0][1:]]
    assert_outputs(graph, [inputs], [run_litert(graph, inputs)])


def test_logic():
    g = GraphBuilder(0, "bool")
    a, b, c = g.input(9, 4), g.input(4), g.input(9, 1)
    either = plain(g, "LOGICAL_OR", plain(g, "LOGICAL_AND", a, b), plain(g, "LOGICAL_NOT", c))
    every = g.operator("REDUCE_ALL", (either, g.indices([1])), g.tensor((9,)), keep_dims=False)
    assert_exact(g.graph(either, every, plain(g, "EQUAL", a, b)))


@pytest.mark.parametrize("result", ["int8", "int16"])
@pytest.mark.parametrize("gain", [1 / 4096, 0.013, 0.5, 3.7])
def test_int32_is_quantised(gain, result):
    g, values = GraphBuilder(), np.concatenate([awkward("int32", 28), np.arange(-6200, 6200, 8, np.int32)])
    x = g.input(len(values), dtype="int32", scale=gain / 64, zero_point=0)
    assert_lowering_exact(g.graph(g.quantize(x, scale=1 / 64, dtype=result)), [[values]])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
def test_running_sums(exclusive, reverse):
    for axis in range(3):
        g = GraphBuilder(axis)
        x, options = g.input(1, 13, 5), {"exclusive": exclusive, "reverse": reverse}
        sums = g.tensor(x.shape, x.scale * (4, 5.3, 2)[axis])
        assert_exact(g.graph(g.operator("CUMSUM", (x, g.indices(axis)), sums, **options)))


@pytest.mark.parametrize("on_the_rtl", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_peaks_of_a_pose_model(on_the_rtl):
    """The best place on each heat map, weighed by a float division, and what another map holds there."""
    g = GraphBuilder()
    heat, weights, offsets = g.input(1, 12, 10, 5), g.input(12, 10, 5, zero_point=-128), g.input(1, 12, 10, 6)
    top, bottom = (plain(g, "DEQUANTIZE", each, dtype="float32") for each in (heat, weights))
    bottom = plain(g, "ADD", bottom, replace(g.tensor((), dtype="float32"), data=np.array(1.8, np.float32)))
    scores = g.quantize(plain(g, "DIV", top, plain(g, "SQRT", bottom)), scale=heat.scale / 2)
    best = g.tensor((5,), dtype="int32")
    g.operator("ARG_MAX", (g.reshape(scores, 120, 5), g.indices(0)), best, output_type="INT32")
    row = plain(g, "FLOOR_DIV", best, g.indices(10))
    column = plain(g, "SUB", best, plain(g, "MUL", row, g.indices(10)))
    places = g.tensor((5, 3), dtype="int32")
    g.operator("PACK", (g.indices([0] * 5), row, column), places, axis=1, values_count=3)
    found = g.operator("GATHER_ND", (offsets, places), g.like(offsets, (5, 6)))
    graph = g.graph(scores, found, g.quantize(plain(g, "CAST", row, dtype="float32"), scale=0.1))
    assert {verdict.place for verdict in check(graph)} == {"core", "folded"}
    samples = sample_inputs(graph, count=2)
    outputs = run_image(
        compile_graph(graph, BOARD), BOARD, samples, Bench(build(SMALL, 16)) if on_the_rtl else None
    )
    np.testing.assert_equal(outputs, [run_litert(graph, inputs) for inputs in samples])
