"""Operators on lines of values: as functions, and as kernels of the emulator and the firmware."""

import ctypes
import subprocess
from importlib.resources import files

import numpy as np
import pytest

from litenpu.compiler.lowering import lower
from litenpu.emulator.kernels import run_kernel
from litenpu.formats.boards import BOARDS
from litenpu.formats.c_header import formats_header
from litenpu.formats.image import StepKind
from litenpu.formats.kernels import KERNEL
from tests.kit.compare import assert_exact, run_graph
from tests.kit.evaluator import Evaluation
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.softmaxes import each_softmax

NO_UNIT = BOARDS["ulx3s-25f"]


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    """Runs a kernel of firmware/kernels.c, in which undefined behaviour traps. Gives None for a refusal."""
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "litenpu_formats.h").write_text(formats_header())
    source = files("litenpu") / "firmware" / "kernels.c"
    checks = ["-Wall", "-Wextra", "-Werror", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(
        ["gcc", "-O1", "-shared", "-fPIC", *checks, "-I.", source, "-o", "kernels.so"], cwd=folder, check=True
    )
    kernel = ctypes.CDLL(str(folder / "kernels.so")).lnpu_run_kernel

    def run(kind, parameters, source, size):
        result = ctypes.create_string_buffer(size)
        return (
            None
            if kernel(kind, parameters, len(parameters), source, len(source), result, size)
            else result.raw
        )

    return run


def results(firmware, graph, values):
    """The output of a graph of one operator, on which all three have to agree."""
    (layer,), (output,) = lower(graph, NO_UNIT.config).layers, graph.outputs
    emulated = run_kernel(layer.kind, layer.parameters, values.tobytes())
    assert firmware(layer.kind, layer.parameters, values.tobytes(), output.nbytes) == emulated
    network = lower(graph)
    assert all(layer.function for layer in network.layers)
    assert Evaluation(network, [values]).outputs[0].tobytes() == emulated
    return np.frombuffer(emulated, output.dtype).reshape(output.shape)


def scores(g, depth):
    """An input, and rows for it that range from all alike to far apart."""
    x = g.input(200, depth, scale=10 ** g.rng.uniform(-0.5, 2.7) / 256**g.dtype.itemsize)
    limit = np.iinfo(g.dtype).max
    spread = np.geomspace(0.1, 2 * limit, 200)[:, None]
    return x, g.rng.normal(0, spread, x.shape).clip(-limit - 1, limit).astype(g.dtype)


@each_softmax
def test_kernels_equal_tflite_micro(firmware, kind, dtype, output):
    for seed in range(40):
        g = GraphBuilder(seed, dtype)
        x, values = scores(g, g.pick(1, 2, 3, 12, 100, 500))
        options = {"beta": g.pick(1.0, 1.0, 0.375)} if kind == "SOFTMAX" else {}
        graph = g.graph(g.operator(kind, (x,), g.tensor(x.shape, *output), **options))
        np.testing.assert_array_equal(results(firmware, graph, values), Oracle(graph).run([values])[0])


@pytest.mark.parametrize("depth", [512, 1000, 5000, 9000])
def test_many_equal_scores_all_round_to_nothing(firmware, depth):
    g = GraphBuilder()
    graph = g.graph(g.softmax(g.input(1, depth)))
    assert (results(firmware, graph, np.full(depth, 5, np.int8)) == -128).all()


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_log_softmax_with_any_output_scale(firmware, dtype):
    for seed in range(20):
        g = GraphBuilder(seed, dtype)
        x, values = scores(g, 10)
        y = g.tensor(x.shape, g.rng.uniform(5, 90) / 256**g.dtype.itemsize, 120 if dtype == "int8" else 0)
        reals = values.astype(float) * x.scale
        expected = (reals - np.logaddexp.reduce(reals, axis=1, keepdims=True)) / y.scale + y.zero_point
        actual = results(firmware, g.graph(g.operator("LOG_SOFTMAX", (x,), y)), values)
        assert np.abs(actual - expected.clip(np.iinfo(dtype).min, None)).max() < 0.5 + 0.001 / y.scale


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_arg_max_is_signed_and_takes_the_first(firmware, dtype, index_type):
    g = GraphBuilder(0, dtype)
    x, values = scores(g, 300)
    graph = g.graph(g.operator("ARG_MAX", (x, g.indices(-1)), g.tensor((200,), dtype=index_type)))
    np.testing.assert_array_equal(results(firmware, graph, values), values.argmax(1))


@pytest.mark.parametrize("board", ["ulx3s", "ulx3s-25f"])
@pytest.mark.parametrize(("dtype", "axis"), [("int8", 2), ("int8", 1), ("int16", 2)])
def test_arg_min(dtype, axis, board):
    g = GraphBuilder(0, dtype)
    x = g.input(1, 9, 9)
    graph = g.graph(g.operator("ARG_MIN", (x, g.indices(axis)), g.tensor((1, 9), dtype="int32")))
    samples = sample_inputs(graph)
    expected = [[values.argmin(axis)] for [values] in samples]
    np.testing.assert_array_equal(run_graph(graph, samples, BOARDS[board]), expected)


def test_a_classifier_with_scores_and_a_class():
    g = GraphBuilder()
    y = g.softmax(g.dense(g.input(1, 30), 7))
    best = g.operator("ARG_MAX", (y, g.indices([1])), g.tensor((1,), dtype="int32"), output_type="INT32")
    assert_exact(g.graph(y, best))


def test_the_firmware_refuses_sizes_that_disagree(firmware):
    g = GraphBuilder()
    (layer,) = lower(g.graph(g.softmax(g.input(1, 10))), NO_UNIT.config).layers
    good = {"kind": layer.kind, "parameters": layer.parameters, "source": bytes(10), "size": 10}
    assert firmware(**good)
    header, tables = vars(KERNEL.unpack(layer.parameters)), layer.parameters[KERNEL.size :]
    fields = [
        {"depth": 0},
        {"depth": 3},
        {"input_bytes": 2},
        {"input_bytes": 0},
        {"output_bytes": 4},
        {"entries": 999},
    ]
    for change in (
        *({"parameters": KERNEL.pack(**header | field) + tables} for field in fields),
        *({"parameters": layer.parameters[:size]} for size in (0, 20, -1)),
        *({"kind": kind} for kind in (StepKind.CORE, StepKind.ARG_MAX, 99)),
        {"source": bytes(11)},
        {"size": 9},
    ):
        assert firmware(**good | change) is None, change


@pytest.mark.parametrize(
    ("depth", "zero_point"), [(1, 0), (2, 5), (3, -128), (40, 127), (700, -9), (30_000, -128)]
)
def test_l2_normalisation(firmware, depth, zero_point):
    """The rows' norms range from 0 to the largest."""
    g, count = GraphBuilder(depth), min(600, 200_000 // depth)
    x = g.input(count, depth, zero_point=zero_point)
    graph = g.graph(g.operator("L2_NORMALIZATION", (x,), g.tensor(x.shape, 1 / 128, 0)))
    spreads = np.geomspace(0.01, 3000, count)[:, None]
    values = np.rint(np.abs(g.rng.normal(0, spreads, x.shape)) * g.rng.choice([-1, 1], (count, 1)))
    values[-1], values[::7, ::2] = 255, -values[::7, ::2]
    values = (values + zero_point).clip(-128, 127).astype(np.int8)
    np.testing.assert_array_equal(results(firmware, graph, values), Oracle(graph).run([values])[0])
