"""Faults planted in the core's RTL: both forms of the self-test catch them, and name their unit."""

import random
from itertools import product

import pytest

from litenpu.formats.config import Config
from litenpu.selftest import functions, run_selftest
from litenpu.selftest.script import Script
from litenpu.selftest.verdict import make_exam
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
        ("pool memory", dict(kind=Kind.OUTPUT, bits=range(15, 16), level=0)),
    ]:
        core.plant(last_of(core, unit), **fault)
        assert blamed(core, full) == unit, fault


@pytest.mark.full
def test_the_short_form_reaches_each_of_a_boards_multipliers():
    core, rng = FaultyCore(Config()), random.Random(0)
    assert len(sites(core, memories=False)) == 157
    for index, site in sites(core, memories=False):
        bit = rng.randrange(site["bits"])
        stuck = dict(kind=rng.choice([Kind.OUTPUT, Kind.FIRST, Kind.SECOND]), bits=range(bit, bit + 1))
        stalls = index % 4 == 0 and site["unit"] != "function unit"
        core.plant(index, **(dict(kind=Kind.ENABLE) if stalls else stuck), level=1)
        assert blamed(core, full=False) == site["unit"], (index, stuck)


@pytest.mark.full
def test_the_short_form_reaches_each_block_ram_of_a_board():
    """Each block of the last memory of each kind reads as zeros in turn."""
    core = FaultyCore(Config())
    for unit in {site["unit"] for _, site in sites(core, memories=True)}:
        index = last_of(core, unit)
        for bits, words in blocks(core.sites[index]):
            core.plant(index, Kind.OUTPUT, bits, words=words)
            assert blamed(core, full=False) == unit, (bits, words)


@pytest.mark.full
def test_every_bit_of_the_function_units_product_matters():
    core, script = FaultyCore(Config()), Script(Config(), full=False, moved=False)
    functions.products(script)
    script.end_step()
    right = core.examine(script.exam())
    for bit, level in product(range(64), [0, 1]):
        core.plant(last_of(core, "function unit"), Kind.OUTPUT, range(bit, bit + 1), level)
        assert core.examine(script.exam()) != right, (bit, level)


@pytest.mark.full
def test_the_full_form_finds_a_single_cell_of_any_memory():
    core, rng = FaultyCore(TINY), random.Random(0)
    for unit in sorted({site["unit"] for _, site in sites(core, memories=True)}):
        index = last_of(core, unit)
        depth, width = core.sites[index]["depth"], core.sites[index]["bits"]
        for word, level in (0, 0), (0, 1), (depth - 1, 0), (rng.randrange(depth), 1):
            bit = rng.randrange(width)
            core.plant(index, Kind.OUTPUT, range(bit, bit + 1), level, [word])
            assert blamed(core, full=True) == unit, (word, bit, level)


@pytest.mark.full
@pytest.mark.parametrize("unit", ["multipliers", "lanes", "pool"])
def test_every_bit_of_a_multipliers_factors_matters(unit):
    core, exam = FaultyCore(TINY), make_exam(TINY, False)
    right = core.examine(exam)
    own = [(index, site) for index, site in sites(core, memories=False) if site["unit"] == unit]
    missed = []
    for place, (index, site) in enumerate(own[: 1 if unit == "pool" else 4]):
        for kind, bit, level in product([Kind.FIRST, Kind.SECOND], range(site["bits"]), [0, 1]):
            core.plant(index, kind, range(bit, bit + 1), level)
            if core.examine(exam) == right:
                missed.append((place, kind.name, bit, level))
    # Some bits are always 0: the sign of an unsigned digit, and those above the 14 of a lane's upper digit.
    unused = [(2, "SECOND", bit, 0) for bit in (14, 15, 16) if unit == "lanes"]
    assert [fault for fault in missed if fault[2:] != (17, 0)] == unused
