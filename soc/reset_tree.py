"""Branches for a reset that thousands of flip-flops share.

nextpnr's router keeps tearing up such a net's own wires to reach one more sink, and may never finish it.
"""

from collections import defaultdict
from typing import Any

from litenpu.soc.netlist import Luts

MOST_SINKS = 1000
BRANCH_SINKS = 128


def branch_resets(module: dict[str, Any]) -> None:
    """In a module of Yosys's JSON netlist. Flip-flops of like names lie together, so they share a branch."""
    sinks = defaultdict(list)
    for _, cell in sorted(module["cells"].items()):
        if cell["type"] == "TRELLIS_FF" and isinstance(net := cell["connections"]["LSR"][0], int):
            sinks[net].append(cell["connections"]["LSR"])
    luts = Luts(module)
    for net, pins in sinks.items():
        for index, pin in enumerate(pins if len(pins) > MOST_SINKS else ()):
            pin[0] = luts.copy(f"reset_{net}_branch_{index // BRANCH_SINKS}", net)
