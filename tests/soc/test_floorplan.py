"""The sites given to the 85F's DSPs and block RAMs, on cells named as Migen and Yosys name them."""

from statistics import mean

import pytest

from litenpu.formats.config import Config
from litenpu.soc.floorplan import pin_blocks


def copies(name, count):
    return [f"{name}_{i}" if i else name for i in range(count)]


def netlist():
    memories = {"weights": (32, 4), "map": (16, 2), "constants": (4, 2), "tables": (4, 1), "rom": (1, 6)}
    rams = [
        f"{copy}.0.{part}"
        for name, (count, parts) in memories.items()
        for copy in copies(name, count)
        for part in range(parts)
    ]
    kinds = {"DP16KD": rams, "MULT18X18D": copies("MULT18X18D", 156), "LUT4": ["weights_address"]}
    return {name: {"type": kind, "attributes": {}} for kind, names in kinds.items() for name in sorted(names)}


def x_of(cell):
    return int(cell["attributes"]["BEL"].split("/")[0][1:])


@pytest.mark.parametrize(("side", "edge"), [("left", 0), ("right", 126)])
def test_every_block_gets_a_site_of_its_own_and_weights_lie_by_their_column(side, edge):
    cells = netlist()
    pin_blocks(cells, Config(), side)
    assert cells.pop("weights_address")["attributes"] == {}
    assert len({cell["attributes"]["BEL"] for cell in cells.values()}) == len(cells)
    for column in range(16):
        dsps = copies("MULT18X18D", 156)[8 + 8 * column :][:8]
        rams = [f"{copy}.0.{part}" for copy in copies("weights", 32)[2 * column :][:2] for part in range(4)]
        assert abs(mean(x_of(cells[name]) for name in dsps) - mean(x_of(cells[name]) for name in rams)) < 12
    assert abs(x_of(cells["rom.0.0"]) - edge) < 30


def test_a_smaller_array_is_left_to_the_placer():
    cells = netlist()
    pin_blocks(cells, Config(cols=8), "right")
    assert cells == netlist()
