"""Seeded random layers and graphs: the RTL against the emulator against TFLite Micro."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import check
from litenpu.emulator import Emulator
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Fault
from tests.cores.bench import Bench, build
from tests.cores.programs import FOUR_LANES, SMALL, WIDE
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.random_graphs import LAYERS, random_graph, random_layer

BOARD = replace(BOARDS["ulx3s"], config=SMALL)


class RtlCore:
    """Takes the place of the emulator's core, whose device then does the firmware's part."""

    def __init__(self, bench):
        self.bench = bench

    def run(self, regions, offset, size):
        outcome = self.bench.run(regions, offset, size)
        assert outcome.fault == Fault.NONE, outcome
        self.data_crc = outcome.data_crc


def run_image(image, board, samples, bench=None):
    """The outputs for each sample, from the RTL in `bench` or else from the emulator."""
    device = Emulator(board)
    if bench:
        device._core = RtlCore(bench)
    handle = device.load(image.device)
    return [image.unpack_outputs(device.run(handle, image.pack_inputs(inputs)).output) for inputs in samples]


def assert_exact(graph, board, bench):
    oracle = Oracle(graph)
    image, samples = compile_graph(oracle.graph, board), sample_inputs(graph, count=2)
    expected = [oracle.run(inputs) for inputs in samples]
    np.testing.assert_equal(run_image(image, board, samples), expected)
    np.testing.assert_equal(run_image(image, board, samples, bench), expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer(kind, dtype):
    bench = Bench(build(SMALL, 16), stalls=20)
    for seed in range(3):
        assert_exact(random_layer(seed, kind, dtype=dtype), BOARD, bench)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("shape", [(1, 300), (150, 5), (4, 1)], ids=str)
def test_classifiers_in_the_function_unit(dtype, shape):
    """TFLite Micro lacks some of these, so the CPU's kernels give the answers."""
    g, board = GraphBuilder(0, dtype), replace(BOARD, config=FOUR_LANES)
    x = g.input(*shape, scale=20 / 256**g.dtype.itemsize)
    graph = g.graph(
        g.softmax(x),
        g.operator("LOG_SOFTMAX", (x,), g.tensor(shape, 16 / 256**g.dtype.itemsize)),
        g.operator("ARG_MAX", (x, g.indices(1)), g.tensor(shape[:1], dtype="int64")),
    )
    assert {verdict.place for verdict in check(graph, FOUR_LANES)} == {"core"}
    samples, bench = sample_inputs(graph, count=2), Bench(build(FOUR_LANES, 16), stalls=20)
    outputs = run_image(compile_graph(graph, board), board, samples, bench)
    np.testing.assert_equal(outputs, run_image(compile_graph(graph, BOARD), BOARD, samples))


@pytest.mark.parametrize("seed", range(24))
def test_graphs_under_any_dram_timing(seed):
    timing = dict(stalls=(0, 50)[seed // 2 % 2], latency=(2, 30, 150)[seed % 3], seed=seed)
    assert_exact(random_graph(seed, size=24), BOARD, Bench(build(SMALL, (16, 128)[seed % 2]), **timing))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_graph_on_the_emulator_of_the_largest_array(dtype):
    graph, board = random_graph(7, dtype=dtype, size=24), BOARD.with_array(32, 32)
    oracle, samples = Oracle(graph), sample_inputs(graph, count=2)
    outputs = run_image(compile_graph(oracle.graph, board), board, samples)
    np.testing.assert_equal(outputs, [oracle.run(inputs) for inputs in samples])


@pytest.mark.full
@pytest.mark.parametrize("array", [(16, 16), (1, 4), (2, 2), (4, 16), (16, 2), (32, 32)], ids=str)
def test_graphs_on_other_arrays(array):
    board = BOARDS["ulx3s"].with_array(*array)
    bench = Bench(build(board.config, 128 if board.config == WIDE else 16), stalls=10)
    for seed in range(100, 160):
        assert_exact(random_graph(seed, dtype="int8" if seed % 3 else "int16", size=24), board, bench)


@pytest.mark.parametrize(("port", "latency", "stalls"), [(16, 2, 0), (16, 150, 50), (128, 30, 50)])
def test_weights_that_the_core_has_just_written(port, latency, stalls):
    """A product's load of them follows the last write at once, and must not overtake it."""
    g = GraphBuilder(latency)
    queries, keys, values = (g.quantize(g.input(2, 13, 10)) for _ in range(3))
    graph = g.graph(g.matmul(g.matmul(queries, keys, adj_y=True), values))
    assert_exact(graph, BOARD, Bench(build(SMALL, port), stalls=stalls, latency=latency))


def test_l2_normalisation_in_the_function_unit():
    g = GraphBuilder()
    graph = g.graph(g.operator("L2_NORMALIZATION", (g.input(40, 9),), g.tensor((40, 9), 1 / 128, 0)))
    assert {verdict.place for verdict in check(graph, FOUR_LANES)} == {"core"}
    assert_exact(graph, replace(BOARD, config=FOUR_LANES), Bench(build(FOUR_LANES, 16), stalls=20))
