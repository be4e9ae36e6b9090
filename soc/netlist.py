"""Adds LUTs to a module of Yosys's JSON netlist."""

import itertools
from typing import Any


class Luts:
    def __init__(self, module: dict[str, Any]) -> None:
        self._cells, self._nets = module["cells"], module["netnames"]
        used = (bit for net in self._nets.values() for bit in net["bits"] if isinstance(bit, int))
        self._unused = itertools.count(max(used) + 1)

    def copy(self, name: str, source: int | str) -> int:
        """The net of the LUT called `name`, made on first use, which repeats a net, "0" or "1"."""
        if name not in self._cells:
            bit = next(self._unused)
            table, pin = (source * 16, "0") if isinstance(source, str) else ("1" * 8 + "0" * 8, source)
            self._nets[f"{name}_net"] = {"bits": [bit], "attributes": {}}
            self._cells[name] = {
                "type": "LUT4",
                "parameters": {"INIT": table},
                "attributes": {},
                "port_directions": {**dict.fromkeys("ABCD", "input"), "Z": "output"},
                "connections": {"A": ["0"], "B": ["0"], "C": ["0"], "D": [pin], "Z": [bit]},
            }
        return int(self._cells[name]["connections"]["Z"][0])
