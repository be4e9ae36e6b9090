"""Where the DSPs and block RAMs of an ECP5 go.

With nearly all of them in use, nextpnr scatters them: the wires between them are more than the router can
lay, and too long for a block RAM's slow read. So they are fixed here, and the placer arranges the logic
around them. The array fills the top of the chip, in one vertical strip a column. The rest of the SoC has the
bottom corner on the side of most pins, with the lanes above it and the map memory beside it.

The 45F's rows of blocks lie symmetrically, so that its lanes would reach into that corner. There the SoC has
the whole height of its side, the lanes have the other side, and the array the edge away from most pins.
"""

import math
import re
from collections.abc import Callable, Sequence
from statistics import mean
from typing import Any

from litenpu.cores.payloads import WORD_BITS
from litenpu.formats.config import Config
from litenpu.soc.die import Die, Site

_CPU_AT_THE_SIDE, _LANES, _WRITER, _CPU, _SEGMENTS, _MAPS = 0.15, 0.2, 0.27, 0.33, 0.41, 0.52
"""How far each lies from the pins' side, as a share of the chip's width."""


def pin_blocks(cells: dict[str, Any], config: Config, die: Die, pins: tuple[float, float]) -> None:
    """Give a site to each DSP and block RAM among the `cells` of Yosys's JSON netlist."""
    pins_x, pins_y = pins
    symmetric = die.dsp_rows[-1] > die.ram_rows[-2]

    def down(y: int) -> int:
        """Between a row of the die and one of the plan, either way."""
        return die.height - y if symmetric and pins_y < die.height / 2 else y

    def named(kind: str, pattern: str = "") -> list[str]:
        free = (name for name, c in cells.items() if c["type"] == kind and "BEL" not in c["attributes"])
        return sorted((name for name in free if re.match(pattern, name)), key=_numbers)

    def put(names: Sequence[str], sites: Sequence[Site], free: list[Site]) -> None:
        for name, site in zip(names, sites, strict=True):
            cells[name]["attributes"]["BEL"] = f"X{site.x}/Y{down(site.y)}/{site.name}"
            free.remove(site)

    def pin(names: Sequence[str], free: list[Site], cost: Callable[[Site], float], strip: int = 1) -> None:
        """Take the cheapest sites, from left to right in strips, each from top to bottom."""
        taken = sorted(sorted(free, key=cost)[: len(names)])
        for start in range(0, len(names), strip):
            sites = sorted(taken[start : start + strip], key=lambda site: site.y)
            put(names[start : start + strip], sites, free)

    def inward(site: Site) -> int:
        return site.x if pins_x < die.width / 2 else die.width - site.x

    def top_first(site: Site) -> float:
        return site.y * die.width - inward(site)

    def near(x: float, y: float) -> Callable[[Site], float]:
        return lambda site: abs(inward(site) - x) + 4 * abs(site.y - y)

    def across(share: float, y: float) -> Callable[[Site], float]:
        return near(round(share * die.width), y)

    dsp_sites, ram_sites = ([site._replace(y=down(site.y)) for site in of] for of in (die.dsps, die.rams))
    dsp_rows, ram_rows = (sorted(map(down, rows)) for rows in (die.dsp_rows, die.ram_rows))

    # The multipliers are numbered as they are made: the input term, the columns, the lanes.
    dsps = named("MULT18X18D")
    pairs, cols = config.pairs, config.cols
    first = pairs if config.rows > 1 else 0
    middle, end = first + pairs * (cols // 2), first + pairs * cols
    weights = named("DP16KD", "weights")
    share = len(weights) // cols
    if pairs * cols > len(die.dsps) / 2:
        pin([*dsps[first:middle], *dsps[:first], *dsps[middle:end]], dsp_sites, top_first, pairs)
        pin(weights, ram_sites, top_first, share)
    else:
        # A smaller array has as many weights, so its columns spread out to lie among them.
        sites = sorted(sorted(ram_sites, key=top_first)[: len(weights)], key=_run_of_rams)
        put(sorted(weights, key=lambda name: _weight_bit(name, config)), sites, ram_sites)
        # It takes as few rows of DSPs as hold it, and leaves the lowest to the lanes if it can.
        needed = math.ceil(end * len(dsp_rows) / len(die.dsps))
        rows = dsp_rows[: max(needed, len(dsp_rows) - 1)]
        row = mean(sorted(rows, key=lambda y: abs(y - mean(site.y for site in sites)))[:needed])
        for column in range(cols):
            x = mean(map(inward, sites[column * share :][:share]))
            pin(dsps[first + column * pairs :][:pairs], dsp_sites, near(x, row))
        pin(dsps[:first], dsp_sites, across(0.5, row))

    lanes, pool = dsps[end : end + 4 * config.lanes], dsps[end + 4 * config.lanes :]
    in_lanes = [dsp for i, last in enumerate(pool) for dsp in (*lanes[4 * i : 4 * i + 4], last)]
    upper, lower = ram_rows[-2:]
    by_lane = named("DP16KD", "constants|tables") + named("DP16KD", "slots")
    cpu, segments, maps = (named("DP16KD", name) for name in ("VexRiscv", "segments", "map"))
    if not symmetric:
        pin(in_lanes, dsp_sites, across(_LANES, upper))
        pin(by_lane, ram_sites, across(_LANES, upper))
        # At the map memory's edge lie the RAMs with the least slack: the CPU's, and the writer's queue.
        pin(cpu, ram_sites, across(_CPU, lower))
        pin(named("DP16KD", "storage_of_pieces"), ram_sites, across(_WRITER, lower))
        pin(segments, ram_sites, across(_SEGMENTS, upper))
        pin(maps, ram_sites, across(_MAPS, (upper + 2 * lower) / 3))
        pin(sorted(named("DP16KD")), ram_sites, near(0, die.height))
    else:
        queues = named("DP16KD", "storage_of")
        pin(cpu, ram_sites, across(_CPU_AT_THE_SIDE, lower))
        pin(sorted({*named("DP16KD")} - {*by_lane, *queues, *segments, *maps}), ram_sites, inward)
        pin(in_lanes, dsp_sites, across(1, upper))
        pin(by_lane, ram_sites, across(1, upper))
        pin(queues, ram_sites, across(0, (upper + lower) / 2))
        pin(segments, ram_sites, across(_SEGMENTS, upper))
        pin(maps, ram_sites, across(1, lower))


def _run_of_rams(site: Site) -> tuple[int, int]:
    return site.x - 2 * int(site.name[-1]), site.y


def _weight_bit(name: str, config: Config) -> int:
    """Orders block RAMs by the bits that they give the array. Those that take turns at one bit are equal."""
    copy, *_, part = _numbers(name)
    return (copy * WORD_BITS + part % WORD_BITS) % (8 * config.macs)


def dsp_block(cell: dict[str, Any]) -> str:
    """A name for the run of four DSPs that holds `cell`. Those without a site may meet in any."""
    site = re.fullmatch(r"X(\d+)/Y(\d+)/MULT18_(\d)", cell["attributes"].get("BEL", ""))
    return f"dsps_{int(site[1]) - int(site[3])}_{site[2]}" if site else "dsps"


def _numbers(name: str) -> tuple[int, ...]:
    """Migen counts copies as `ram`, `ram_1`, and Yosys their parts as `ram.0.0`, `ram.0.1`."""
    copy, *parts = name.split(".")
    number = re.search(r"_(\d+)$", copy)
    return int(number[1]) if number else 0, *(int(part) for part in parts if part.isdigit())
