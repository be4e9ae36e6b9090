"""Long runs of small layers, as an unrolled cell has, whose time goes into what they load."""

import numpy as np

from litenpu.compiler import compile_forms
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Region
from tests.kit.compare import assert_exact
from tests.kit.graphs import GraphBuilder

BOARD = BOARDS["ulx3s"]


def test_straight_tables_become_scales_once_there_are_too_many():
    g = GraphBuilder(1)
    x = g.input(1, 256)
    lines = [g.binary(kind, g.constant(1), x) for kind in ("SUB", "ADD", "MUL") * 4]
    graph = g.graph(*lines, g.unary("TANH", x))
    tables = [layer.scale.table is not None for layer in compile_forms(graph, BOARD).plan.layers]
    assert tables[-1] and sum(tables) <= 3
    assert_exact(graph, [[np.arange(-128, 128, dtype=np.int8).reshape(x.shape)]])


def test_a_small_map_stays_on_chip_however_many_layers_pass_by():
    g = GraphBuilder(2)
    x = early = g.dense(g.input(1, 8), 16)
    for _ in range(70):
        x = g.dense(x, 16)
    graph = g.graph(g.binary("ADD", x, early))
    assert compile_forms(graph, BOARD).plan.sizes[Region.SCRATCH] == 0
    assert_exact(graph)
