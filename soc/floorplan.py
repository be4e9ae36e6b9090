"""Where the DSPs and block RAMs of a full ECP5-85F go.

With nearly all of them in use, nextpnr scatters them, and the wires between them are more than the router can
lay. So they are fixed here, and the placer arranges the logic around them. The array fills the top of the
chip, in one vertical strip a column. The rest of the SoC has the bottom corner nearest to the DRAM's pins,
with the lanes above it and the line buffer beside it.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from litenpu.formats.config import Config

Side = Literal["left", "right"]


class Site(NamedTuple):
    x: int
    y: int
    name: str


_WIDTH, _HEIGHT = 126, 95
_GROUPS = (4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114)
"""Where each run of four DSPs or four block RAMs starts."""
DSP_SITES = [Site(x + i, y, f"MULT18_{i}") for x in _GROUPS for y in (10, 34, 58) for i in (0, 1, 4, 5)]
RAM_SITES = [Site(x + 2 * i, y, f"EBR{i}") for x in _GROUPS for y in (22, 46, 70, 82) for i in range(4)]


def pin_blocks(cells: dict[str, Any], config: Config, dram_side: Side) -> None:
    """Give a site to each DSP and block RAM among `cells`, which are those of Yosys's JSON netlist.

    A smaller array leaves nextpnr room enough, and is left to it.
    """
    if config.pairs * config.cols <= len(DSP_SITES) / 2:
        return

    def named(kind: str, pattern: str = "") -> list[str]:
        free = (name for name, c in cells.items() if c["type"] == kind and "BEL" not in c["attributes"])
        return sorted((name for name in free if re.match(pattern, name)), key=_numbers)

    def pin(names: Sequence[str], free: list[Site], cost: Callable[[Site], float], strip: int = 1) -> None:
        """Take the cheapest sites, from left to right in strips, each from top to bottom."""
        taken = sorted(sorted(free, key=cost)[: len(names)])
        for start in range(0, len(names), strip):
            sites = sorted(taken[start : start + strip], key=lambda site: site.y)
            for name, site in zip(names[start : start + strip], sites, strict=True):
                cells[name]["attributes"]["BEL"] = f"X{site.x}/Y{site.y}/{site.name}"
                free.remove(site)

    def inward(site: Site) -> int:
        return site.x if dram_side == "left" else _WIDTH - site.x

    def top_first(site: Site) -> float:
        return site.y * _WIDTH - inward(site)

    def near(x: int, y: int) -> Callable[[Site], float]:
        return lambda site: abs(inward(site) - x) + 4 * abs(site.y - y)

    # The multipliers are numbered as they are made: the input term, the columns, the lanes.
    dsps, dsp_sites = named("MULT18X18D"), list(DSP_SITES)
    pairs, end = config.pairs, config.pairs * (config.cols + 1)
    middle = pairs * (config.cols // 2 + 1)
    pin([*dsps[pairs:middle], *dsps[:pairs], *dsps[middle:end]], dsp_sites, top_first, pairs)
    lanes, pool = dsps[end : end + 4 * config.lanes], dsps[end + 4 * config.lanes :]
    pin([dsp for i, last in enumerate(pool) for dsp in (*lanes[4 * i : 4 * i + 4], last)], dsp_sites, inward)

    ram_sites = list(RAM_SITES)
    weights = named("DP16KD", "weights")
    pin(weights, ram_sites, top_first, len(weights) // config.cols)
    by_lane = named("DP16KD", "constants|tables")
    pin(by_lane + named("DP16KD", "partials"), ram_sites, near(25, 70))
    pin(named("DP16KD", "map") + named("DP16KD", "segments"), ram_sites, near(66, 78))
    pin(sorted(named("DP16KD")), ram_sites, near(0, _HEIGHT))


def dsp_block(cell: dict[str, Any]) -> str | None:
    """A name for the run of four DSPs that holds `cell`, if it has a site."""
    site = re.fullmatch(r"X(\d+)/Y(\d+)/MULT18_(\d)", cell["attributes"].get("BEL", ""))
    return site and f"dsps_{int(site[1]) - int(site[3])}_{site[2]}"


def _numbers(name: str) -> tuple[int, ...]:
    """Migen counts copies as `ram`, `ram_1`, and Yosys their parts as `ram.0.0`, `ram.0.1`."""
    copy, *parts = name.split(".")
    number = re.search(r"_(\d+)$", copy)
    return int(number[1]) if number else 0, *(int(part) for part in parts if part.isdigit())
