"""The clocks and the paths between them, from nextpnr's report."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Clock:
    net: str
    mhz: float
    fmax_mhz: float


@dataclass(frozen=True)
class Crossing:
    """The longest path from one clock's registers to another's, which nextpnr reports and does not bound."""

    source: str
    sink: str
    ns: float
    limit_ns: float
    """A period of the faster clock. Within it, a Gray code is never seen with two bits on their way, and a
    value has arrived before the flag that announces it has passed a synchroniser."""


def read_clocks(report: dict[str, Any]) -> tuple[Clock, ...]:
    return tuple(
        Clock(net, timing["constraint"], timing["achieved"]) for net, timing in report["fmax"].items()
    )


def read_crossings(report: dict[str, Any]) -> tuple[Crossing, ...]:
    mhz = {clock.net: clock.mhz for clock in read_clocks(report)}
    crossings = []
    for path in report["critical_paths"]:
        source, sink = (path[end].split()[-1] for end in ("from", "to"))
        if source != sink and source in mhz and sink in mhz:
            ns = sum(step["delay"] for step in path["path"])
            crossings.append(
                Crossing(source, sink, round(ns, 2), round(1000 / max(mhz[source], mhz[sink]), 2))
            )
    return tuple(crossings)


def misses(clocks: tuple[Clock, ...], crossings: tuple[Crossing, ...]) -> list[str]:
    return [
        *(f"{c.net} reaches {c.fmax_mhz:.1f} of {c.mhz:.1f} MHz" for c in clocks if c.fmax_mhz < c.mhz),
        *(
            f"a path from {c.source} to {c.sink} takes {c.ns:.1f} of {c.limit_ns:.1f} ns"
            for c in crossings
            if c.ns > c.limit_ns
        ),
    ]
