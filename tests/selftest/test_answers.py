"""The self-test's answers hold for any core, and its exams reach what they are meant to."""

import zlib
from dataclasses import replace

import pytest

from litenpu.emulator import Emulator
from litenpu.formats.boards import BOARDS
from litenpu.formats.config import Config
from litenpu.selftest.verdict import make_exam

ULX3S = BOARDS["ulx3s"]
SMALLEST = dict(
    weight_bytes=1024, map_bytes=1024, constant_entries=16, segment_entries=64, tables=2, pool_slots=16
)
CORNERS = [
    ULX3S.config,
    BOARDS["ulx3s-25f"].config,
    ULX3S.with_array(2, 2).config,
    ULX3S.with_array(32, 32).config,
    Config(**SMALLEST),
    Config(rows=1, cols=4, lanes=4, **SMALLEST | {"tables": 8}),
    Config(rows=16, cols=2, lanes=2, map_bytes=1024, constant_entries=4096, pool_slots=4096),
]
ARRAYS = [
    board.with_array(rows, cols).config
    for board in (ULX3S, BOARDS["ulx3s-25f"])
    for rows in (1, 2, 4, 8, 16, 32)
    for cols in (2, 4, 8, 16, 32)
    if rows * cols >= 4
]


@pytest.mark.parametrize(
    "config",
    [*CORNERS, *(pytest.param(config, marks=pytest.mark.full) for config in ARRAYS)],
    ids=lambda config: f"{config.rows}x{config.cols}, {config.weight_bytes} bytes of weights",
)
def test_the_emulator_gives_every_answer(config):
    for full, moved in (False, False), (False, True), (True, False), (True, True):
        exam = make_exam(config, full, moved)
        findings = Emulator(replace(ULX3S, config=config)).examine(exam)
        assert findings.crcs == tuple(map(zlib.crc32, exam.answers)), (full, moved)
        assert full or len(exam.image) < 40_000


def test_the_command_shows_each_check(cli):
    outcome = cli("selftest", "--target", "emulator", "--board", "ulx3s-25f")
    assert outcome.status == 0
    assert outcome.out.count("passed") == 10
    assert "The self-test passed on ulx3s-25f." in outcome.err
