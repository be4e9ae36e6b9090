"""A damaged model gives an InputError or a valid run, and nothing else."""

import contextlib
import itertools
from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import lower, needs_calibration
from litenpu.compiler.operators import OPERATORS
from litenpu.errors import InputError
from litenpu.importers import read_tflite
from litenpu.inputs.datasets import of_rows
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader
from litenpu.quantiser import calibrate
from litenpu.quantiser.floats import real
from tests.kit.compare import run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import sample_inputs
from tests.kit.random_graphs import LAYERS, random_graph
from tests.kit.writer import tensors_of, write_tflite
from tests.sw.damage import damaged
from tests.sw.lowering.test_movement import OTHERS
from tests.sw.lowering.test_passes import dilated, vague

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = [range(40), pytest.param(range(40, 600), marks=pytest.mark.full)]
ODD_NUMBERS = (0, 1, -1, 2, 3, 17, -5, 1000, 2**31 - 1, -(2**31))


def small_graph(seed):
    return random_graph(seed, layers=3, dtype="int16" if seed % 4 == 0 else "int8", size=5, channels=4)


def refuses(graph, run):
    """Whether it is refused. If not, and `run` is set, it has to compile and run."""
    try:
        lower(graph)
    except InputError as error:
        assert str(error).isprintable()
        return True
    if run and sum(tensor.size for tensor in tensors_of(graph)) < 100_000:
        run_graph(graph, sample_inputs(graph, count=1))
    return False


@pytest.mark.parametrize("data", [b"", b"TFL3", b"\x89PNG\r\n\x1a\n" + bytes(99)], ids=repr)
def test_a_file_that_is_no_model(data):
    with pytest.raises(InputError, match="not a TFLite model"):
        read_tflite(data)


def test_a_file_that_is_cut_short():
    model = write_tflite(small_graph(1))
    for size in range(8, len(model) - 32, 13):
        with pytest.raises(InputError, match="cut short"):
            read_tflite(model[:size])


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_changed_bytes(seeds):
    accepted = 0
    for seed in seeds:
        for attempt, model in enumerate(damaged(write_tflite(small_graph(seed)), 20, seed)):
            graph = None
            with contextlib.suppress(InputError):
                graph = read_tflite(model)
            accepted += graph is not None and not refuses(graph, run=attempt < 4)
    assert 0 < accepted < 20 * len(seeds)


@np.errstate(all="ignore")
def spoil(graph, rng):
    """The graph with one odd shape, type, scale, constant, option or operand."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    tensors, victim, number = tensors_of(graph), pick(graph.operators), pick(ODD_NUMBERS)
    old = new = pick([tensor for tensor in (*victim.inputs, *victim.outputs) if tensor] or tensors)
    operator, harm = victim, rng.integers(7)
    if harm == 0 and old.data is None:
        new = replace(
            old,
            shape=pick([old.shape[1:], (*old.shape, 1), (*old.shape[:-1], abs(number)), old.shape[::-1], ()]),
        )
    elif harm == 0:
        data = pick([old.data.ravel(), old.data[np.newaxis], np.atleast_1d(old.data)[1:], old.data.T])
        new = replace(old, shape=data.shape, data=data)
    elif harm == 1:
        dtype = np.dtype(pick(["int8", "uint8", "int16", "int32", "int64", "float32", "bool"]))
        new = replace(old, dtype=dtype, data=None if old.data is None else old.data.astype(dtype))
    elif harm == 2 and old.quantisation:
        scale = pick([0, -1, 1e-44, 1e-20, 1e-7, 1e5, 1e20, 3e38, np.inf, np.nan])
        new = replace(
            old, quantisation=replace(old.quantisation, scales=(scale,), zero_points=(pick([0, number]),))
        )
    elif harm == 3 and old.data is not None and old.size:
        new = replace(old, data=old.data.copy())
        new.data.flat[rng.integers(old.size)] = np.array(number).astype(old.dtype)
    elif harm == 4:
        name = pick([*OPERATORS[victim.kind].options] or ["unknown"])
        value = pick([number, number, True, number / 2, "SAME", (number,), ((0, number), (number, 1))])
        operator = replace(victim, options=pick([{}, *[{**victim.options, name: value}] * 3]))
    elif harm == 5:
        operator = replace(victim, kind=pick([pick(graph.operators).kind, pick(list(OPERATORS))]))
        operator = replace(operator, options=pick([victim.options, {}]))
    else:
        operands = [victim.inputs[:-1], (*victim.inputs[:-1], pick([None, *tensors])), victim.inputs[::-1]]
        operator = replace(victim, inputs=pick(operands), outputs=victim.outputs[: rng.integers(8)])
    operators = tuple(operator if other is victim else other for other in graph.operators)
    return replace(graph, operators=operators).with_tensors({old: new})


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_graphs_that_disagree_with_themselves(seeds):
    refused = 0
    for seed in seeds:
        rng, graph = np.random.default_rng(seed), small_graph(seed)
        refused += sum(refuses(spoil(graph, rng), run=attempt < 3) for attempt in range(25))
    assert refused > 10 * len(seeds)


def examples(seed):
    """Small graphs with every sort of operator, and with what the passes look for."""
    dtype = "int16" if seed % 4 == 3 else "int8"
    for kind in LAYERS:
        yield random_graph(seed, [kind], 1, dtype, size=4, channels=4)
    for layer in (
        *OTHERS.values(),
        lambda g, x: g.conv(g.pad(x, (0, 0), (1, 1), (0, 1), (0, 0)), 2, 3),
        lambda g, x: g.max_pool(g.binary("MUL", x, g.constant(1, values=-100)), 2),
        lambda g, x: g.unary("RELU", g.binary("ADD", g.dense(x, 3), g.constant(3))),
        lambda g, x: g.operator("MAXIMUM", (x, replace(g.like(x, ()), data=np.ones((), x.dtype))), g.like(x)),
        lambda g, x: g.operator("ARG_MAX", (x, g.indices(3)), g.tensor(x.shape[:3], dtype="int32")),
        lambda g, x: g.unary("LOG_SOFTMAX", g.quantize(x)),
    ):
        g = GraphBuilder(seed, dtype)
        yield g.graph(layer(g, g.input(1, 4, 6, 8)))
    yield vague(small_graph(seed))
    yield dilated((1, 5, 4, 2), (2, 3), ((1, 2), (6, 0)), lambda g, x: g.conv(x, 2, 2, padding="VALID"))


def in_floats(graph):
    def twin(tensor):
        data = None if tensor.data is None else real(tensor, tensor.data)
        return replace(tensor, dtype=np.dtype("float32"), quantisation=None, data=data)

    return graph.with_tensors({tensor: twin(tensor) for tensor in tensors_of(graph) if tensor.quantisation})


def is_refused(graph):
    """Like `refuses`, with calibration for a float graph."""
    try:
        if needs_calibration(graph) and sum(tensor.size for tensor in tensors_of(graph)) < 100_000:
            rows = [np.random.default_rng(0).random((1, *each.shape), np.float32) for each in graph.inputs]
            graph = calibrate(graph, of_rows(rows, Reader(graph.inputs, Pixels())), 8).graph
    except InputError:
        return True
    return refuses(graph, run=False)


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 100), marks=pytest.mark.full)], ids=str)
def test_every_record_meets_odd_operands(seeds):
    refused = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for graph in examples(seed):
            for _ in range(3):
                for once in (spoil(graph, rng), spoil(in_floats(graph), rng)):
                    refused += [is_refused(once), is_refused(spoil(once, rng))]
    assert 0.5 < np.mean(refused) < 0.95


def test_a_truth_is_no_axis():
    g = GraphBuilder()
    x = g.input(1, 4)
    with pytest.raises(InputError, match="its option axis is True"):
        lower(g.graph(g.operator("CONCATENATION", (x, x), g.like(x, (1, 8)), axis=True)))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_scales_at_the_ends_of_single_precision(dtype):
    kinds = [
        kind
        for kind, record in OPERATORS.items()
        if record.lower and {each.role for each in record.operands} == {"map"}
    ]
    refused = []
    for kind, before, after in itertools.product(kinds, *[(1e-44, 1e-25, 1 / 256, 3e38)] * 2):
        g, count = GraphBuilder(0, dtype), len(OPERATORS[kind].operands)
        zero_point = -128 if dtype == "int8" else 0
        sources = [g.input(1, 4, scale=before) for _ in range(count)]
        graph = g.graph(g.operator(kind, sources, g.tensor((1, 4), after, zero_point)))
        refused.append(refuses(graph, run=False))
    assert 0 < np.mean(refused) < 1
