"""A small model that needs every DSP, and its check against TFLite Micro."""

import numpy as np

from litenpu.client.session import Session
from litenpu.compiler import compile_graph
from litenpu.soc.routed.design import RoutedDesign
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.routed.simulation import compile_board, running


def probe_model():
    """Sixteen channels in and out fill the array, and the sums are wide enough for all four DSPs of a lane.

    The pool behind the second convolution runs on the fly, through each lane's last DSP.
    """
    g = GraphBuilder(seed=1)
    first = g.conv(g.input(1, 4, 4, 16), 16, kernel=3)
    return g.graph(first, g.average_pool(g.conv(g.depthwise(first, kernel=3), 16), 2))


def assert_exact(device):
    """Returns the cycles of the inference."""
    graph = probe_model()
    [inputs] = sample_inputs(graph, count=1)
    result = Session.load(device, compile_graph(graph, device.board)).run(inputs)
    for actual, expected in zip(result.outputs, Oracle(graph).run(inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    return result.cycles


def simulate(build, design=None):
    """Put a build's routed design, or a changed `design` of it, to that check. Returns a report."""
    folder = build / "simulation"
    board = compile_board(design or RoutedDesign(build), build, folder)
    with running(board, folder, selftest=False) as device:
        cycles = assert_exact(device)
    return f"{device.board.name}: exact in {cycles:,} cycles. {(folder / 'harness.log').read_text().strip()}"
