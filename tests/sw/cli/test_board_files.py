"""A user's own board, from a file."""

from importlib.resources import files

import pytest

from litenpu.cli.demo import MODEL
from litenpu.client.targets import choose_board
from litenpu.errors import InputError
from litenpu.formats.boards import BOARDS
from litenpu.image import Image
from litenpu.soc.sim import Options
from litenpu.soc.sim.design import simulated_soc
from litenpu.soc.targets import board_soc
from tests.test_guides import blocks

I9 = files("litenpu").joinpath("data/boards/colorlight-i9.toml").read_text()
OTHER_FPGA, OTHER_ECP5 = blocks("boards.md", "toml")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "my board.toml").write_text(text, encoding, newline="")
        return path

    return save


def test_a_file_as_windows_saves_it(saved):
    board = choose_board(saved(I9.replace("\n", "\r\n"), "utf-8-sig"))
    assert (board, board.parts) == (BOARDS["colorlight-i9"], BOARDS["colorlight-i9"].parts)
    assert (board.dram_bytes, board.port_bits, board.config.array) == (8 << 20, 32, "8x8")


def test_another_fpga_is_estimated_compiled_for_and_simulated_but_not_built(cli, saved, tmp_path):
    path = saved(OTHER_FPGA)
    figures = cli("estimate", MODEL, "--board", path, "--json").json
    assert (figures["board"], figures["available"]["dsps"], figures["fits"]) == ("arty-100t", 240, True)
    cli("compile", MODEL, "--board", path, "--array", "4x4", "-o", tmp_path / "a.lnpu")
    assert Image.from_bytes((tmp_path / "a.lnpu").read_bytes()).config.array == "4x4"
    soc = simulated_soc(choose_board(path, "2x2"), Options())
    assert soc.bus.regions["main_ram"].size == 256 << 20
    assert "Only an ECP5" in cli("build", "--board", path).refusal()


def test_another_ecp5_board_of_litex_boards_gets_its_soc(saved):
    soc = board_soc(choose_board(saved(OTHER_ECP5), "2x2"))
    assert (soc.platform.name, soc.bus.regions["main_ram"].size) == ("muselab_icesugar_pro", 32 << 20)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("array_mhz", "aray_mhz", "unknown field `aray_mhz`"),
        ("lanes", "lanez", "no field 'lanez'"),
        ("byte_masks", "masks", "unknown field `masks`"),
        ("rows = 8", "rows = 6", "rows must be a power of two"),
        ("bits = 32", "bits = 24", "dram.bits"),
        ("system_mhz = 70", "system_mhz = nan", "system_mhz"),
        ('name = "colorlight-i9"', 'name = "../a"', "name"),
        ('board = "colorlight_i5"', 'board = "os.path"', "litex.board"),
        ("LFE5U-45F", "XC7A35T", "no ECP5's part number"),
        ("[core]", "[core", "line 6"),
    ],
)
def test_what_a_file_gets_wrong_is_refused_by_name(cli, saved, old, new, message):
    assert message in cli("estimate", "--board", saved(I9.replace(old, new))).refusal()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("byte_masks = false", "", "byte_masks = false"),
        ("megabytes = 8", "megabytes = 16", "hold 8 MB"),
        ("M12L64322A", "MT41K256M16", "no SDR chip MT41K256M16"),
        ("LFE5U-45F", "LFE5U-85F", "LFE5U-45F-6BG381C"),
        ("colorlight_i5", "colorlight_i6", "colorlight_i6"),
        ("revision", "version", "'version'"),
    ],
)
def test_a_file_that_disagrees_with_litex_is_not_built(saved, old, new, message):
    with pytest.raises(InputError, match=message):
        board_soc(choose_board(saved(I9.replace(old, new)), "2x2"))
