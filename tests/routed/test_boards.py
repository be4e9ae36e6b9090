"""Each board from the installed wheel to an exact answer out of the routed design."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from litenpu.formats.boards import BOARDS
from litenpu.soc.routed.design import RoutedDesign
from tests.kit import ROOT
from tests.kit.wheel import build_wheel, install, run
from tests.routed.board import Board
from tests.routed.probe import simulate

pytestmark = pytest.mark.full


def on(*names):
    marked = [pytest.param(name, marks=pytest.mark.board(name=name)) for name in names]
    return pytest.mark.parametrize("name", marked)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """`builds(name)` is the one run of `litenpu build --json` for that board, also if it failed."""
    folder = tmp_path_factory.mktemp("boards")
    scripts = install(folder, "--constraint", ROOT / "constraints.txt", f"{build_wheel(folder)}[fpga]")
    command = scripts / "litenpu", "build", "--json", "--board"
    with ThreadPoolExecutor(1) as one_at_a_time:
        yield functools.cache(lambda name: one_at_a_time.submit(run, folder, *command, name))


@pytest.fixture
def built(builds, name):
    return json.loads(builds(name).result())


@pytest.fixture
def folder(built):
    return Path(built["bitstream"]).parent


@on(*BOARDS)
def test_the_bitstream_meets_its_clocks_and_passes_its_checks(built, name):
    assert built["seed"] == BOARDS[name].parts.seed
    assert built["fmax_mhz"] >= built["clock_mhz"] >= 100
    assert len(built["crossings"]) >= 2
    assert Path(built["bitstream"]).stat().st_size > 100_000


@on(*BOARDS)
def test_the_routed_design_gives_an_exact_answer(folder, name):
    assert simulate(folder).startswith(f"{name}: exact")


@on("ulx3s", "ulx3s-25f", "colorlight-i9")
def test_the_sdram_data_pins_hold_their_own_output_enables(folder):
    board = Board(RoutedDesign(folder), (folder / "litenpu.lpf").read_text())
    assert {board.pad_settings(pad)["TRIMUX_TSREG"] for pad in board.pads["sdram_dq"]} == {"IOLTO"}


@on("ulx3s-25f")
def test_a_dsp_that_follows_another_enable_gives_a_wrong_answer(folder):
    design = RoutedDesign(folder)
    dsps = design.cells["MULT18X18D"]
    at = next(index for index, dsp in enumerate(dsps) if "RST1" in dsp.pins)
    dsps[at] = replace(dsps[at], pins=dsps[at].pins | {"CE0": dsps[at].pins["RST1"]})
    with pytest.raises(AssertionError, match="Mismatched elements"):
        simulate(folder, design)
