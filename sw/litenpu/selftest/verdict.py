"""Puts the trials in order, has a device run them, and finds the unit to blame."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

from litenpu.formats.config import Config
from litenpu.formats.device import Exam, Findings
from litenpu.selftest import arithmetic, functions, memories, writes
from litenpu.selftest.script import Script

Trial = tuple[str, Callable[[Script], None]]

TRIALS: tuple[Trial, ...] = (
    ("DRAM", writes.masked_writes),
    ("segment memory", writes.counted_steps),
    ("lanes", arithmetic.lanes),
    ("constant memory", memories.constants),
    ("multipliers", arithmetic.first_multipliers),
    ("map memory", memories.maps),
    ("multipliers", arithmetic.all_multipliers),
    ("weight memory", memories.weights),
    ("multipliers", arithmetic.large_products),
    ("segment memory", memories.segments),
    ("tables", memories.tables),
    ("tables", memories.two_sides),
    ("pool", arithmetic.pool_multipliers),
    ("pool memory", memories.slots),
    ("pool", arithmetic.pool_windows),
    ("function unit", functions.products),
    ("function unit", functions.reductions),
)
"""Each trial with the unit that it tests. As far as it can, it relies only on what earlier ones tested."""


@dataclass(frozen=True)
class Report:
    checks: dict[str, bool]
    """Whether each unit's trials gave their answers. A faulty unit also fails the checks that rely on it."""
    diagnosis: str = ""
    """The unit to blame and what was seen, if a check failed."""

    @property
    def passed(self) -> bool:
        return all(self.checks.values())


def _trials(config: Config) -> list[Trial]:
    return [trial for trial in TRIALS if config.has_functions or trial[0] != "function unit"]


@functools.lru_cache(maxsize=4)
def make_exam(config: Config, full: bool, moved: bool = False) -> Exam:
    """An image with one step for each trial."""
    script = Script(config, full, moved)
    for _, trial in _trials(config):
        trial(script)
        script.end_step()
    return script.exam()


def run_selftest(examine: Callable[[Exam], Findings], config: Config, *, full: bool) -> Report:
    """Test a core through its device's `examine`.

    A trial also fails if a memory spoils its operands. So after a failure all run again, with their operands
    moved, and the blame goes to the first that failed both times.
    """

    def attempt(moved: bool) -> tuple[Findings, list[int]]:
        exam = make_exam(config, full, moved)
        findings = examine(exam)
        pairs = enumerate(zip_longest(findings.crcs, map(zlib.crc32, exam.answers)))
        return findings, [index for index, (found, known) in pairs if found != known]

    trials = _trials(config)
    findings, failed = attempt(moved=False)
    units = dict.fromkeys(unit for unit, _ in trials)
    checks = {unit: all(trials[index][0] != unit for index in failed) for unit in units}
    if not failed:
        return Report(checks)

    _, failed_again = attempt(moved=True)
    index = min(set(failed) & set(failed_again) or failed)
    unit, trial = trials[index]
    if index >= len(findings.crcs):
        return Report(checks, f"the {trials[len(findings.crcs)][0]} ({findings.fault})")
    if trial is arithmetic.lanes and findings.crcs[index] in arithmetic.lanes_with_stuck_constants(config):
        unit = "constant memory"
    return Report(checks, f"the {unit} (wrong results)")
