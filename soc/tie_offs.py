"""Local drivers for constant pins.

nextpnr drives every constant that it cannot fold from one net for 0 and one for 1. It routes those two last,
across the whole chip, and on a full 85F that may never end. A LUT beside each cell needs only a short wire.
It also joins a DSP's control pins that have the same net and leaves all but one open, so each gets its own.
"""

import itertools
from collections.abc import Collection
from typing import Any

from litenpu.soc.floorplan import dsp_block

_ROUTED_PINS = {
    "MULT18X18D": ("CE", "RST", "SIGNED", "SOURCE"),
    "TRELLIS_DPR16X4": ("RAD", "WAD", "DI"),
    "TRELLIS_FF": ("DI",),
    "CCU2C": ("CIN",),
}
"""How the pins' names start."""


def tie_off_locally(module: dict[str, Any], kinds: Collection[str] = _ROUTED_PINS) -> None:
    """Give the cells of these `kinds`, in a module of Yosys's JSON netlist, their own LUTs for 0 and 1."""
    cells, nets = module["cells"], module["netnames"]
    used = (bit for net in nets.values() for bit in net["bits"] if isinstance(bit, int))
    unused = itertools.count(max(used) + 1)

    def driver(name: str, value: str) -> int:
        if name not in cells:
            bit = next(unused)
            nets[f"{name}_net"] = {"bits": [bit], "attributes": {}}
            cells[name] = {
                "type": "LUT4",
                "parameters": {"INIT": value * 16},
                "attributes": {},
                "port_directions": {**dict.fromkeys("ABCD", "input"), "Z": "output"},
                "connections": {**{pin: ["0"] for pin in "ABCD"}, "Z": [bit]},
            }
        return int(cells[name]["connections"]["Z"][0])

    for name, cell in list(cells.items()):
        kind = cell["type"]
        for pin, bits in cell["connections"].items():
            if kind in kinds and pin.startswith(_ROUTED_PINS[kind]):
                # The four DSPs of a block share their enables and resets, and so have to share the drivers.
                owner = f"{dsp_block(cell)}_{pin}" if kind == "MULT18X18D" else name
                bits[:] = [driver(f"{owner}_tie{bit}", bit) if bit in ("0", "1") else bit for bit in bits]
