"""Moves flip-flops into the block RAM that feeds them.

A block RAM's read takes over half of the array's cycle, or about 1 ns from the RAM's own output register.
Yosys does not infer that register.
"""

from collections import defaultdict
from typing import Any

Cell = dict[str, Any]

_PLAIN = {"CLKMUX": "CLK", "CEMUX": "1", "LSRMUX": "LSR", "REGSET": "RESET"}


def register_outputs(module: dict[str, Any]) -> None:
    """In a module of Yosys's JSON netlist, for each RAM whose outputs all go to plain flip-flops alone."""
    cells = module["cells"]
    readers = defaultdict(list)
    for name, cell in cells.items():
        for pin, bits in cell["connections"].items():
            for bit in bits if cell["port_directions"][pin] == "input" else ():
                readers[bit].append(name)
    for ram in [cell for cell in cells.values() if cell["type"] == "DP16KD"]:
        pins = ram["connections"]
        outputs = [bits for pin, bits in pins.items() if pin.startswith("DO") and bits and readers[bits[0]]]
        takers = [readers[bits[0]] for bits in outputs]
        if pins["CLKA"] != pins["CLKB"] or not all(
            len(names) == 1 and _only_delays(cells[names[0]], pins["CLKB"]) for names in takers
        ):
            continue
        for bits, (name,) in zip(outputs, takers, strict=True):
            bits[:] = cells.pop(name)["connections"]["Q"]
        for port in "AB":
            ram["parameters"][f"REGMODE_{port}"] = "OUTREG"
            pins[f"OCE{port}"], ram["port_directions"][f"OCE{port}"] = ["1"], "input"


def _only_delays(cell: Cell, clock: list[int]) -> bool:
    """Whether it is a flip-flop on `clock` that starts at 0, with no enable and no reset."""
    return (
        cell["type"] == "TRELLIS_FF"
        and all(cell["parameters"].get(name, usual).strip() == usual for name, usual in _PLAIN.items())
        and (cell["connections"]["CLK"], cell["connections"]["LSR"]) == (clock, ["0"])
    )
