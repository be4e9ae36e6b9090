"""A damaged model gives an InputError or a valid run, and nothing else."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.lowering import lower
from litenpu.errors import InputError
from litenpu.importers import read_tflite
from tests.kit.compare import run_graph
from tests.kit.oracle import sample_inputs
from tests.kit.random_graphs import random_graph
from tests.kit.writer import tensors_of, write_tflite
from tests.sw.damage import damaged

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


def spoil(graph, rng):
    """The graph with one odd shape, type, scale, constant, option or operand."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    tensors, victim, number = tensors_of(graph), pick(graph.operators), pick(ODD_NUMBERS)
    old = new = pick([tensor for tensor in (*victim.inputs, *victim.outputs) if tensor])
    operator, harm = victim, rng.integers(7)
    if harm == 0 and old.data is None:
        new = replace(
            old, shape=pick([old.shape[1:], (*old.shape, 1), (*old.shape[:-1], abs(number)), old.shape[::-1]])
        )
    elif harm == 0:
        new = replace(old, shape=(old.size,), data=old.data.ravel())
    elif harm == 1:
        dtype = np.dtype(pick(["int8", "uint8", "int16", "int32", "int64", "float32", "bool"]))
        new = replace(old, dtype=dtype, data=None if old.data is None else old.data.astype(dtype))
    elif harm == 2 and old.quantisation:
        scale = pick([0, -1, 1e-44, 1e-20, 1e-7, 1e5, 1e20, 3e38, np.inf, np.nan])
        new = replace(
            old, quantisation=replace(old.quantisation, scales=(scale,), zero_points=(pick([0, number]),))
        )
    elif harm == 3 and old.data is not None:
        new = replace(old, data=old.data.copy())
        new.data.flat[rng.integers(old.size)] = np.array(number).astype(old.dtype)
    elif harm == 4 and victim.options:
        operator = replace(victim, options=pick([{}, {**victim.options, pick(list(victim.options)): number}]))
    elif harm == 5:
        operator = replace(victim, kind=pick(graph.operators).kind)
    else:
        operands = [victim.inputs[:-1], (*victim.inputs[:-1], pick([None, *tensors])), victim.inputs[::-1]]
        operator = replace(victim, inputs=pick(operands), outputs=victim.outputs[: rng.integers(8)])

    def swap(tensors):
        return tuple(new if tensor is old else tensor for tensor in tensors)

    operators = (operator if other is victim else other for other in graph.operators)
    operators = tuple(replace(op, inputs=swap(op.inputs), outputs=swap(op.outputs)) for op in operators)
    return replace(graph, inputs=swap(graph.inputs), outputs=swap(graph.outputs), operators=operators)


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_graphs_that_disagree_with_themselves(seeds):
    refused = 0
    for seed in seeds:
        rng, graph = np.random.default_rng(seed), small_graph(seed)
        refused += sum(refuses(spoil(graph, rng), run=attempt < 3) for attempt in range(25))
    assert refused > 10 * len(seeds)
