"""int16 LOGISTIC and TANH, and curves of 513 points, over every input value and on both kinds of core."""

import numpy as np
import pytest

from litenpu.compiler.building.builder import Builder
from litenpu.compiler.building.interpolation import interpolate
from litenpu.compiler.layers import Binding, Network
from litenpu.compiler.lowering import check, lower
from litenpu.formats.boards import BOARDS
from tests.kit.compare import run_graph
from tests.kit.evaluator import Evaluation
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs

EVERY_VALUE = np.arange(-32768, 32768).astype(np.int16).reshape(1, -1, 16, 16)
POWERS = [2.0**power for power in (-40, -20, -15, -13, -12, -11, -10, -6, -5, -4, 1)]
SCALES = [*POWERS, 2**-12 * 1.0005, 2**-11 * 0.9995, 2**-12 * 1.001, 2.66, *np.geomspace(1e-6, 2, 12)]
on_both_cores = pytest.mark.parametrize("board", ["ulx3s", "ulx3s-25f"])


def sigmoid(kind, shape, scale):
    g = GraphBuilder(dtype="int16")
    x = g.input(*shape, scale=scale)
    return g.graph(g.operator(kind, (x,), g.tensor(shape, 2**-15)))


@on_both_cores
@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
def test_every_value(kind, board):
    for scale in SCALES:
        graph = sigmoid(kind, EVERY_VALUE.shape, scale)
        (actual,) = Evaluation(lower(graph, BOARDS[board].config), [EVERY_VALUE]).outputs
        np.testing.assert_array_equal(actual, Oracle(graph).run([EVERY_VALUE])[0], f"scale {scale}")


@on_both_cores
@pytest.mark.parametrize(
    ("kind", "shape", "scale"),
    [
        ("LOGISTIC", (1, 7, 33, 5), 3e-4),
        ("TANH", (1, 1500), 2**-12),
        ("TANH", (1,), 1),
        ("TANH", (3, 700), 1e-4),
    ],
)
def test_compiled(kind, shape, scale, board):
    graph = sigmoid(kind, shape, scale)
    samples = sample_inputs(graph, count=2)
    expected = [Oracle(graph).run(arrays) for arrays in samples]
    np.testing.assert_array_equal(run_graph(graph, samples, BOARDS[board]), expected)


def test_an_input_scale_past_tflite_micros_multiplier_is_refused():
    (verdict,) = check(sigmoid("TANH", (1, 4), 2.7))
    assert "scale must be below 2.67" in verdict.reason


@on_both_cores
def test_a_curve_of_any_points(board):
    graph = sigmoid("TANH", EVERY_VALUE.shape, 1)
    builder, ports = Builder(graph, BOARDS[board].config), (*graph.inputs, *graph.outputs)
    points = np.random.default_rng(0).integers(-16384, 16384, 513) + np.linspace(-16000, 16000, 513).astype(
        int
    )
    interpolate(builder, points, *map(builder.view, ports))
    source, result = ((Binding(tensor, builder.buffer(tensor)),) for tensor in ports)
    (actual,) = Evaluation(Network(source, result, tuple(builder.layers)), [EVERY_VALUE]).outputs
    piece, along = np.divmod(np.arange(65536), 128)
    np.testing.assert_array_equal(actual.ravel(), points[piece] + (np.diff(points)[piece] * along + 64 >> 7))
