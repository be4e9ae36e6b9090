"""Each board from its sources to an exact answer out of the routed design."""

import functools
from dataclasses import replace

import pytest

from litenpu.formats.boards import BOARDS
from litenpu.soc.build import build
from litenpu.soc.routed.design import RoutedDesign
from tests.routed.board import Board
from tests.routed.probe import simulate

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return functools.cache(lambda name: build(BOARDS[name], tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", BOARDS)
def test_the_bitstream_meets_its_clocks_and_passes_its_checks(built, name):
    result = built(name)
    assert result.fmax_mhz >= result.clock_mhz >= 100
    assert len(result.crossings) >= 2
    assert result.bitstream.stat().st_size > 100_000


@pytest.mark.parametrize("name", BOARDS)
def test_the_routed_design_gives_an_exact_answer(built, name):
    assert simulate(built(name).bitstream.parent).startswith(f"{name}: exact")


@pytest.mark.parametrize("name", ["ulx3s", "ulx3s-25f", "colorlight-i9"])
def test_the_sdram_data_pins_hold_their_own_output_enables(built, name):
    folder = built(name).bitstream.parent
    board = Board(RoutedDesign(folder), (folder / "litenpu.lpf").read_text())
    assert {board.pad_settings(pad)["TRIMUX_TSREG"] for pad in board.pads["sdram_dq"]} == {"IOLTO"}


def test_a_dsp_that_follows_another_enable_gives_a_wrong_answer(built):
    folder = built("ulx3s-25f").bitstream.parent
    design = RoutedDesign(folder)
    dsps = design.cells["MULT18X18D"]
    at = next(index for index, dsp in enumerate(dsps) if "RST1" in dsp.pins)
    dsps[at] = replace(dsps[at], pins=dsps[at].pins | {"CE0": dsps[at].pins["RST1"]})
    with pytest.raises(AssertionError, match="Mismatched elements"):
        simulate(folder, design)
