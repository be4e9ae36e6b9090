"""A reset with very many flip-flops reaches them through branches, and no other is touched."""

from collections import Counter

from litenpu.soc.reset_tree import branch_resets


def test_each_branch_repeats_the_reset_for_a_few_flip_flops():
    resets = [2] * 1200 + [3] * 900 + ["0"] * 1200
    flops = [{"type": "TRELLIS_FF", "connections": {"LSR": [net]}} for net in resets]
    cells = {f"flop{index:04}": flop for index, flop in enumerate(flops)}
    branch_resets({"cells": cells, "netnames": {"resets": {"bits": [2, 3]}}})

    luts = {cell["connections"]["Z"][0]: cell for cell in cells.values() if cell["type"] == "LUT4"}
    nets = [flop["connections"]["LSR"][0] for flop in flops]
    assert nets[1200:] == resets[1200:]
    assert Counter(nets[:1200]).keys() == luts.keys() and max(Counter(nets[:1200]).values()) == 128
    for lut in luts.values():
        table = int(lut["parameters"]["INIT"], 2)
        assert [lut["connections"][pin] for pin in "ABCD"] == [["0"], ["0"], ["0"], [2]]
        assert (table & 1, table >> 8 & 1) == (0, 1)
