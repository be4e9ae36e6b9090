"""Turns a design into Verilog in a process of its own, because LiteX logs freely and changes directory."""

import json
import shutil
import sys
from dataclasses import asdict
from inspect import signature
from pathlib import Path
from typing import Any

from litex.gen.fhdl import verilog

from litenpu.errors import DeviceError
from litenpu.formats.boards import Board
from litenpu.formats.config import Config
from litenpu.soc import tools
from litenpu.soc.firmware import add_firmware, write_headers
from litenpu.soc.integration import SoC

TOP = "litenpu"


def generate(design: str, board: Board, folder: Path, **arguments: Any) -> None:
    """Write the Verilog of the "bitstream" or "simulator" design, with all that it reads, into `folder`."""
    request = json.dumps([design, asdict(board), arguments])
    command = [sys.executable, "-P", "-m", "litenpu.soc.generate", request]
    # Migen's output follows the order of its sets.
    tools.run("Generating the SoC", command, folder / "litex.log", {"PYTHONHASHSEED": "0"})


def _copy_cpu(soc: SoC) -> None:
    """The FPGA tools' sandbox may see no folder but this one."""
    shutil.copy(soc.platform.sources[0][0], "cpu.v")


def _bitstream(board: Board, ip_address: str) -> None:
    from litenpu.soc.targets import board_soc

    soc = board_soc(board, ip_address)
    add_firmware(soc, "firmware")
    shutil.copy("firmware/generated/csr.csv", ".")
    soc.build(build_dir=".", build_name=TOP, run=False)
    _copy_cpu(soc)


def _simulator(board: Board, **options: bool) -> None:
    from litenpu.soc.sim.design import simulated_soc
    from litenpu.soc.sim.options import Options

    soc = simulated_soc(board, Options(**options))
    write_headers(soc, ".")
    soc.init_rom("rom", [0], auto_size=False)
    fragment = soc.get_fragment()
    soc.platform.finalize(fragment)
    # One block a signal suits Verilator. LiteX after 2024.12 has a single style.
    style = {"regular_comb": False} if "regular_comb" in signature(verilog.convert).parameters else {}
    soc.platform.get_verilog(fragment, name=TOP, **style).write(f"{TOP}.v")
    _copy_cpu(soc)


def _main(request: str) -> None:
    design, fields, arguments = json.loads(request)
    board = Board(**{**fields, "config": Config(**fields["config"])})
    if design == "bitstream":
        _bitstream(board, **arguments)
    else:
        _simulator(board, **arguments)


if __name__ == "__main__":
    try:
        _main(sys.argv[1])
    except DeviceError as error:
        sys.exit(str(error))
