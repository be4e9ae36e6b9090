"""The boards' targets, and the way from them to a bitstream."""

import json
import os
import re
from dataclasses import replace

import pytest
from filelock import FileLock

from litenpu.client.targets import SYSTEM_MHZ, choose_board
from litenpu.errors import DeviceError, InputError
from litenpu.formats.boards import BOARDS
from litenpu.soc.build import build, load, read_report, write_verilog
from litenpu.soc.firmware import add_firmware
from litenpu.soc.generate import generate
from litenpu.soc.routed.timing import Crossing
from litenpu.soc.sim import Options
from litenpu.soc.sim.design import simulated_soc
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


@pytest.mark.full
@pytest.mark.parametrize("name", ["ulx3s", "ecpix5"])
def test_the_simulated_soc_has_the_boards_bus(name):
    def bus_of(soc):
        return list(soc.bus.masters), {name: (r.origin, r.size) for name, r in soc.bus.regions.items()}

    board = small_board(name)
    assert bus_of(simulated_soc(board, Options(ethernet=name == "ecpix5"))) == bus_of(board_soc(board))


@pytest.mark.parametrize("name", ["ulx3s", "ecpix5"])
@pytest.mark.parametrize(
    "mhz", [pytest.param(m, marks=[] if m == 50 else pytest.mark.full) for m in SYSTEM_MHZ]
)
def test_another_system_clock_is_made_exactly(name, mhz):
    soc = board_soc(choose_board(name, "2x2", mhz))
    assert soc.crg.pll.compute_config()["clko0_freq"] == mhz * (2e6 if name == "ecpix5" else 1e6)
    assert soc.sys_clk_freq == mhz * 1e6


def test_a_system_clock_that_no_pll_makes_is_refused(cli):
    assert "choose one of 40, 45, 50" in cli("build", "--system-mhz", 53).refusal()


def test_each_data_pin_of_the_sdram_has_a_register_for_its_output_enable(tmp_path):
    generate(tmp_path, write_verilog, small_board("ulx3s-25f"))
    verilog = (tmp_path / "litenpu.v").read_text()
    enables = set(re.findall(r"^\s*\.T\s*\((.*)\)", verilog, re.MULTILINE))
    registered = re.findall(r"^OFS1P3BX [^;]*\.Q\s*\((\w+)\)", verilog, re.MULTILINE)
    assert len(enables) == 16 and enables <= set(registered)


def test_the_ecpix5_firmware_holds_litex_dram_calibration(tmp_path):
    add_firmware(board_soc(small_board("ecpix5")), tmp_path)
    assert "#define SDRAM_PHY_ECP5DDRPHY" in (tmp_path / "generated/sdram_phy.h").read_text()
    assert b"sdram_read_leveling" in (tmp_path / "objects/firmware.elf").read_bytes()


def write_report(folder, paths=(), **clocks):
    cells = ("TRELLIS_COMB", "TRELLIS_FF", "DP16KD", "MULT18X18D")
    report = {
        "fmax": {net: {"constraint": mhz, "achieved": fmax} for net, (mhz, fmax) in clocks.items()},
        "critical_paths": [
            {"from": source, "to": sink, "path": [{"delay": 1}, {"delay": ns - 1}]}
            for source, sink, ns in paths
        ],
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


def test_a_path_between_two_clocks_gets_a_period_of_the_faster(tmp_path):
    clocks = {"sys": (50, 60), "array": (75, 90)}
    others = [("posedge sys", "posedge sys", 16), ("<async>", "posedge sys", 30)]
    write_report(tmp_path, [*others, ("posedge sys", "posedge array", 13)], **clocks)
    assert read_report(BOARD, tmp_path, 1).crossings == (Crossing("sys", "array", 13, 13.33),)
    write_report(tmp_path, [*others, ("posedge array", "posedge sys", 14)], **clocks)
    with pytest.raises(DeviceError, match=r"a path from array to sys takes 14.0 of 13.3 ns"):
        read_report(BOARD, tmp_path, 1)


def test_a_build_refuses_a_bad_address_and_a_folder_in_use(tmp_path):
    with pytest.raises(InputError, match="no IPv4 address"):
        build(BOARD, tmp_path, ip_address="lab-pc")
    with FileLock(tmp_path / "build.lock"), pytest.raises(DeviceError, match="Another build is running"):
        build(BOARD, tmp_path)


@pytest.fixture
def programmer(tmp_path, monkeypatch):
    """Stands in for openFPGALoader, and finds only the USB chips of a ULX3S and of an ECPIX-5 r03."""
    script, calls = tmp_path / "openFPGALoader", tmp_path / "calls"
    script.write_text(
        f'#!/bin/sh\necho "$@" >> {calls}\ncase "$*" in *ulx3s\\ /*|*ft4232*) ;; *) exit 1;; esac\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda: calls.read_text().replace(f"{tmp_path}/", "").splitlines()


@pytest.mark.parametrize(
    ("board", "cable", "calls"),
    [
        ("ulx3s-25f", None, ["--board ulx3s a.bit"]),
        ("ecpix5", None, ["--board ecpix5 a.bit", "--board ecpix5 --cable ft4232 a.bit"]),
        ("ecpix5", "ft4232", ["--board ecpix5 --cable ft4232 a.bit"]),
    ],
)
def test_load_hands_the_bitstream_to_openfpgaloader(tmp_path, programmer, board, cable, calls):
    load(BOARDS[board], tmp_path / "a.bit", cable)
    assert programmer() == calls


def test_load_tries_no_other_cable_than_the_one_named(tmp_path, programmer):
    with pytest.raises(DeviceError, match="--cable jlink failed"):
        load(BOARDS["ecpix5"], tmp_path / "a.bit", "jlink")
    assert len(programmer()) == 1
