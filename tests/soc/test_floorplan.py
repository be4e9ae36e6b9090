"""The sites given to an ECP5's DSPs and block RAMs, on cells named as Migen and Yosys name them."""

import functools
from statistics import mean

import pytest

from litenpu.formats.boards import BOARDS
from litenpu.formats.config import Config
from litenpu.formats.parts import Ecp5, Parts
from litenpu.soc.die import Die
from litenpu.soc.floorplan import pin_blocks


@functools.cache
def die(size=85):
    return Die(Ecp5.parse(f"LFE5U-{size}F-6BG381C"))


def copies(name, count):
    return [f"{name}_{i}" if i else name for i in range(count)]


def netlist(weights=(32, 4), dsps=156):
    memories = {"weights": weights, "map": (16, 2), "constants": (4, 2), "tables": (4, 1), "rom": (1, 6)}
    rams = [
        f"{copy}.0.{part}"
        for name, (count, parts) in memories.items()
        for copy in copies(name, count)
        for part in range(parts)
    ]
    kinds = {"DP16KD": rams, "MULT18X18D": copies("MULT18X18D", dsps), "LUT4": ["weights_address"]}
    return {name: {"type": kind, "attributes": {}} for kind, names in kinds.items() for name in sorted(names)}


def x_of(cell):
    return int(cell["attributes"]["BEL"].split("/")[0][1:])


@pytest.mark.parametrize("edge", [0, 126])
def test_every_block_gets_a_site_of_its_own_and_weights_lie_by_their_column(edge):
    cells = netlist()
    pin_blocks(cells, Config(), die(), (edge, 60))
    assert cells.pop("weights_address")["attributes"] == {}
    assert len({cell["attributes"]["BEL"] for cell in cells.values()}) == len(cells)
    for column in range(16):
        dsps = copies("MULT18X18D", 156)[8 + 8 * column :][:8]
        rams = [f"{copy}.0.{part}" for copy in copies("weights", 32)[2 * column :][:2] for part in range(4)]
        assert abs(mean(x_of(cells[name]) for name in dsps) - mean(x_of(cells[name]) for name in rams)) < 12
    assert abs(x_of(cells["rom.0.0"]) - edge) < 30


@pytest.mark.parametrize(("rows", "cols"), [(2, 2), (1, 4), (4, 4), (8, 8), (16, 8), (8, 16)])
def test_a_smaller_arrays_columns_lie_among_their_weights(rows, cols):
    config = BOARDS["ulx3s"].with_array(rows, cols).config
    slices, first = max(1, config.macs // 8), rows // 2
    dsps = copies("MULT18X18D", first + config.pairs * cols + 5 * config.lanes)
    cells = netlist((slices, 128 // slices), len(dsps))
    pin_blocks(cells, config, die(), (126, 60))
    del cells["weights_address"]
    assert len({cell["attributes"]["BEL"] for cell in cells.values()}) == len(cells)
    for index, copy in enumerate(copies("weights", slices)):
        for part in range(128 // slices):
            bit = 64 * index + part * max(1, slices // 2) % 64
            column = bit // (8 * rows) % cols
            dsp = dsps[first + config.pairs * column]
            assert abs(x_of(cells[f"{copy}.0.{part}"]) - x_of(cells[dsp])) < 45


def test_an_array_of_two_rows_of_dsps_leaves_the_lanes_in_one_piece():
    cells = netlist((16, 8), 92)
    pin_blocks(cells, BOARDS["ulx3s"].with_array(16, 8).config, die(), (126, 60))
    rows = [cells[name]["attributes"]["BEL"].split("/")[1] for name in copies("MULT18X18D", 92)]
    assert (set(rows[:72]), set(rows[72:])) == ({"Y10", "Y34"}, {"Y58"})


def test_block_rams_that_take_turns_at_a_bit_are_neighbours():
    cells = netlist((1, 128), 8)
    pin_blocks(cells, BOARDS["ulx3s"].with_array(2, 2).config, die(), (0, 60))
    for bit in range(32):
        rams = [cells[f"weights.0.{part}"] for part in range(bit, 128, 32)]
        assert len({ram["attributes"]["BEL"].split("/")[1] for ram in rams}) == 1
        assert max(map(x_of, rams)) - min(map(x_of, rams)) == 6


@pytest.mark.parametrize("size", [12, 25, 45, 85])
def test_a_die_has_the_blocks_that_estimate_counts_on(size):
    chip = Parts(f"LFE5U-{size}F-6BG381C", BOARDS["ulx3s"].parts.dram).chip
    assert (len(set(die(size).dsps)), len(set(die(size).rams))) == (chip.dsps, chip.block_rams)


@pytest.mark.parametrize(("name", "size"), [("ulx3s-25f", 25), ("colorlight-i9", 45)])
def test_on_a_smaller_die_the_array_lies_beside_its_weights(name, size):
    config = BOARDS[name].config
    slices, array = config.macs // 8, config.pairs * (config.cols + 1)
    cells = netlist((slices, config.weight_bytes // 2048 // slices), array + 5 * config.lanes)
    cells = {name: cell for name, cell in cells.items() if not name.startswith(("map", "weights_address"))}
    pin_blocks(cells, config, die(size), (0, 50))
    assert len({cell["attributes"]["BEL"] for cell in cells.values()}) == len(cells)
    rows = {name: int(cell["attributes"]["BEL"].split("/")[1][1:]) for name, cell in cells.items()}
    (weights,) = {row for name, row in rows.items() if name.startswith("weights")}
    assert {abs(rows[name] - weights) for name in copies("MULT18X18D", array)} == {12}


@pytest.mark.parametrize("pins", [(0, 0), (90, 0), (0, 71), (90, 71)])
def test_on_a_full_45f_the_system_has_the_side_of_the_pins_and_the_array_the_far_edge(pins):
    cells = netlist((8, 4), 56)
    del cells["weights_address"]
    cells |= {f"sram.0.{part}": {"type": "DP16KD", "attributes": {}} for part in range(26)}
    pin_blocks(cells, BOARDS["colorlight-i9"].config, die(45), pins)
    sites = {name: cell["attributes"]["BEL"] for name, cell in cells.items()}
    assert set(sites.values()) <= {f"X{x}/Y{y}/{name}" for x, y, name in die(45).dsps + die(45).rams}
    assert len(set(sites.values())) == len(cells)

    def distances(*prefixes):
        return [abs(x_of(cells[name]) - pins[0]) for name in cells if name.startswith(prefixes)]

    assert max(distances("rom", "sram")) < 40 < min(distances("constants", "tables"))
    assert {sites[name].split("/")[1] for name in cells if "weights" in name} == {"Y10" if pins[1] else "Y58"}


def test_the_middle_of_the_pins():
    constraints = 'LOCATE COMP "a" SITE "H2";\nLOCATE COMP "b" SITE "B9";'
    assert die(45).middle_of_pins(constraints) == ((0 + 31) / 2, 35 / 2)
