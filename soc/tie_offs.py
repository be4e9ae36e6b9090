"""Local drivers for constant pins.

nextpnr drives every constant that it cannot fold from one net for 0 and one for 1. It routes those two last,
across the whole chip, and on a full 85F that may never end. A LUT beside each cell needs only a short wire.
"""

import itertools
from typing import Any

from litenpu.soc.floorplan import dsp_block

_ROUTED_PINS = {
    "MULT18X18D": ("CE", "RST", "SIGNED", "SOURCE"),
    "TRELLIS_DPR16X4": ("RAD", "WAD", "DI"),
    "TRELLIS_FF": ("DI",),
    "CCU2C": ("CIN",),
}
"""How the pins' names start."""


def tie_off_locally(module: dict[str, Any]) -> None:
    """Give each cell of a module of Yosys's JSON netlist its own LUT for 0 and for 1, where it needs them."""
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
        # The four DSPs of a block share their four enables and resets, and so have to share their drivers.
        owner = dsp_block(cell) if cell["type"] == "MULT18X18D" else name
        for pin, bits in cell["connections"].items():
            if owner and pin.startswith(_ROUTED_PINS.get(cell["type"], ())):
                bits[:] = [driver(f"{owner}_tie{bit}", bit) if bit in ("0", "1") else bit for bit in bits]
