"""Faults planted in the core's RTL: both forms of the self-test catch them, and name their unit."""

import pytest

from litenpu.formats.config import Config
from litenpu.selftest import run_selftest
from tests.selftest.faulty_core import FaultyCore, Kind

TINY = Config(
    rows=4,
    cols=2,
    lanes=2,
    weight_bytes=8192,
    map_bytes=8192,
    constant_entries=64,
    segment_entries=64,
    tables=2,
    pool_slots=64,
)


def blamed(core, full):
    """The unit that the self-test names, or None if it passes."""
    report = run_selftest(core.examine, core.config, full=full)
    assert report.passed == (not report.diagnosis)
    unit = report.diagnosis.removeprefix("the ").partition(" (")[0]
    assert report.passed or not report.checks[unit]
    return unit or None


def sites(core, *, memories):
    return [(index, site) for index, site in enumerate(core.sites) if ("depth" in site) == memories]


def last_of(core, unit):
    return max(index for index, site in enumerate(core.sites) if site["unit"] == unit)


def blocks(site):
    """The bits and the words of each block RAM, whichever of its shapes synthesis chooses."""
    for width, depth in (36, 512), (18, 1024), (9, 2048), (4, 4096):
        if width == 36 or depth <= site["depth"]:
            for low in range(0, site["bits"], width):
                for first in range(0, site["depth"], depth):
                    yield range(low, min(low + width, site["bits"])), range(first, first + depth)


@pytest.mark.parametrize("full", [False, True], ids=["short", "full"])
def test_a_fault_in_one_multiplier_or_one_block_ram_is_named(full):
    core = FaultyCore(TINY)
    assert blamed(core, full) is None
    for unit, fault in [
        ("multipliers", dict(kind=Kind.ENABLE)),
        ("multipliers", dict(kind=Kind.OUTPUT, bits=range(1), level=0)),
        ("lanes", dict(kind=Kind.OUTPUT, bits=range(5, 6), level=1)),
        ("pool", dict(kind=Kind.SECOND, bits=range(16, 17), level=0)),
        ("weight memory", dict(kind=Kind.OUTPUT, bits=range(36, 64), words=range(512, 1024))),
        ("map memory", dict(kind=Kind.OUTPUT, bits=range(3, 4), level=1)),
        ("constant memory", dict(kind=Kind.OUTPUT, bits=range(36))),
    ]:
        core.plant(last_of(core, unit), **fault)
        assert blamed(core, full) == unit, fault
