"""Local drivers for constant pins.

nextpnr drives every constant that it cannot fold from one net for 0 and one for 1. It routes those two last,
across the whole chip, and on a full 85F that may never end. A LUT beside each cell needs only a short wire.
It also joins a DSP's control pins that have the same net and leaves all but one open, so each gets its own.
"""

from typing import Any

from litenpu.soc.floorplan import dsp_block
from litenpu.soc.netlist import Luts

_ROUTED_PINS = {
    "MULT18X18D": ("CE", "RST", "SIGNED", "SOURCE"),
    "TRELLIS_DPR16X4": ("RAD", "WAD", "DI"),
    "TRELLIS_FF": ("DI",),
    "CCU2C": ("CIN",),
}
"""How the pins' names start."""


def tie_off_locally(module: dict[str, Any]) -> None:
    """Give the cells in a module of Yosys's JSON netlist their own LUTs for 0 and 1."""
    luts = Luts(module)
    for name, cell in list(module["cells"].items()):
        kind = cell["type"]
        for pin, bits in cell["connections"].items():
            if kind in _ROUTED_PINS and pin.startswith(_ROUTED_PINS[kind]):
                # The four DSPs of a block share their enables and resets, and so have to share the drivers.
                owner = f"{dsp_block(cell)}_{pin}" if kind == "MULT18X18D" else name
                bits[:] = [luts.copy(f"{owner}_tie{bit}", bit) if bit in ("0", "1") else bit for bit in bits]
