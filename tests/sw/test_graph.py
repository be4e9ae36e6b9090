"""The graph as text."""

from dataclasses import replace

from tests.kit.graphs import GraphBuilder


def test_one_line_for_each_operator():
    g = GraphBuilder()
    x = g.input(1, 4, 4, 3, scale=0.5, zero_point=-3)
    weights, _, _ = g.weights(x, (2, 1, 1, 3), bias=None)
    y = g.operator("CONV_2D", (x, weights, None), g.tensor((1, 4, 4, 2), 0.25, 7), padding="SAME", stride_h=1)
    assert str(g.graph(g.reshape(y, 1, 32))).splitlines() == [
        "inputs: 't1' int8[1, 4, 4, 3] (0.5, -3)",
        "0: 't3' int8[1, 4, 4, 2] (0.25, 7) = CONV_2D('t1' int8[1, 4, 4, 3] (0.5, -3), "
        "'t2' int8[2, 1, 1, 3] (2 scales), None, padding='SAME', stride_h=1)",
        "1: 't5' int8[1, 32] (0.25, 7) = RESHAPE('t3' int8[1, 4, 4, 2] (0.25, 7), [1, 32])",
        "outputs: 't5' int8[1, 32] (0.25, 7)",
    ]


def test_names_stay_text():
    g, odd = GraphBuilder(), "a\n\x1b[31m"
    y = g.operator(odd, (g.input(4),), replace(g.tensor((4,)), name=odd), **{odd: odd})
    lines = str(g.graph(y)).split("\n")
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)
