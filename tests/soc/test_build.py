"""The boards' targets, and the way from them to a bitstream."""

import json
import os
from dataclasses import replace

import pytest
from filelock import FileLock

from litenpu.errors import DeviceError, InputError
from litenpu.formats.boards import BOARDS
from litenpu.soc.build import build, load, read_report
from litenpu.soc.firmware import add_firmware
from litenpu.soc.targets import board_soc
from tests.soc.kit import small_board

BOARD = replace(BOARDS["ulx3s"], array_mhz=75, system_mhz=50)


@pytest.mark.parametrize("name", BOARDS)
def test_a_board_has_the_clocks_and_the_dram_that_the_simulator_takes_it_to_have(name):
    board = small_board(name)
    soc = board_soc(board)
    system_pll_mhz = board.system_mhz * (2 if name == "ecpix5" else 1)
    assert soc.crg.pll.compute_config()["clko0_freq"] == pytest.approx(system_pll_mhz * 1e6, abs=1)
    assert soc.crg.npu_pll.compute_config()["clko0_freq"] == pytest.approx(board.array_mhz * 1e6, abs=1)
    assert board.array_mhz >= 100
    assert soc.bus.regions["main_ram"].size == board.dram_bytes
    assert soc.sdram.crossbar.controller.data_width == board.port_bits


def test_the_ecpix5_firmware_holds_litex_dram_calibration(tmp_path):
    add_firmware(board_soc(small_board("ecpix5")), tmp_path)
    assert "#define SDRAM_PHY_ECP5DDRPHY" in (tmp_path / "generated/sdram_phy.h").read_text()
    assert b"sdram_read_leveling" in (tmp_path / "objects/firmware.elf").read_bytes()


def write_report(folder, **clocks):
    cells = ("TRELLIS_COMB", "TRELLIS_FF", "DP16KD", "MULT18X18D")
    report = {
        "fmax": {net: {"constraint": mhz, "achieved": fmax} for net, (mhz, fmax) in clocks.items()},
        "utilization": {cell: {"used": used, "available": 9} for used, cell in enumerate(cells)},
    }
    (folder / "report.json").write_text(json.dumps(report))


def test_the_report_gives_the_arrays_clock_and_the_resources(tmp_path):
    write_report(tmp_path, sys=(50, 61.5), array=(75.0018, 88.25))
    result = read_report(BOARD, tmp_path, 3)
    assert (result.clock_mhz, result.fmax_mhz, result.seed) == (75, 88.25, 3)
    assert result.resources == {"luts": 0, "flip_flops": 1, "block_rams": 2, "dsps": 3}


@pytest.mark.parametrize(
    ("clocks", "message"),
    [
        ({"sys": (50, 49.9), "array": (75, 90)}, r"misses timing \(sys reaches 49.9 of 50.0 MHz\)"),
        ({"sys": (50, 60), "array": (75, 90), "eth": (125, 110)}, "eth reaches 110.0 of 125.0 MHz"),
        ({"sys": (50, 60), "array": (12, 40)}, "timed no clock at 75 MHz"),
        ({"sys": (12, 40), "array": (75, 90)}, "timed no clock at 50 MHz"),
    ],
)
def test_a_clock_that_misses_or_was_not_timed_fails_the_build(tmp_path, clocks, message):
    write_report(tmp_path, **clocks)
    with pytest.raises(DeviceError, match=message):
        read_report(BOARD, tmp_path, 1)


def test_a_build_refuses_a_bad_address_and_a_folder_in_use(tmp_path):
    with pytest.raises(InputError, match="no IPv4 address"):
        build(BOARD, tmp_path, ip_address="lab-pc")
    with FileLock(tmp_path / "build.lock"), pytest.raises(DeviceError, match="Another build is running"):
        build(BOARD, tmp_path)


def test_load_hands_the_bitstream_to_openfpgaloader(tmp_path, monkeypatch):
    programmer = tmp_path / "openFPGALoader"
    programmer.write_text('#!/bin/sh\necho "$@"\n')
    programmer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    load(BOARDS["ulx3s-25f"], tmp_path / "a.bit")
    assert (tmp_path / "openFPGALoader.log").read_text() == f"--board ulx3s {tmp_path / 'a.bit'}\n"


@pytest.mark.full
@pytest.mark.parametrize("name", BOARDS)
def test_the_bitstream_meets_its_clocks(tmp_path, name):
    result = build(BOARDS[name], tmp_path)
    assert result.fmax_mhz >= result.clock_mhz >= 100
    assert result.bitstream.stat().st_size > 100_000
