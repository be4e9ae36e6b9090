"""The shell of a board's SoC, from its file: litex-boards' pins and clocks, the array's PLL, the PHYs."""

from importlib import import_module
from typing import Any

from litex.build.generic_platform import ConstraintError
from litex.soc.cores.clock import ECP5PLL
from migen import ClockDomain, Signal
from migen.genlib.resetsync import AsyncResetSynchronizer

from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.formats.parts import Ecp5, Litex
from litenpu.soc import drams
from litenpu.soc.ethernet import IP_ADDRESS, rgmii_phy
from litenpu.soc.integration import SoC
from litenpu.soc.sdram_pins import register_output_enables
from litenpu.soc.system import SerialPHY, Shell, assemble

_EXACT = 1e-9


def target(board: Board) -> tuple[Ecp5, Litex]:
    """What a build needs to know beyond the simulator."""
    fpga, litex = board.parts.fpga, board.parts.litex
    if not isinstance(fpga, str):
        raise InputError(f"Only an ECP5 can be built, and {board.name} has another FPGA; use add_npu there.")
    if litex is None:
        raise InputError(f"The file of {board.name} names no pins; give it a [litex] table.")
    return Ecp5.parse(fpga), litex


def nextpnr_options(fpga: Ecp5) -> tuple[str, ...]:
    """The FPGA as it is placed and timed.

    nextpnr's table for the 5G parts reads a block RAM in a third of the time of plain grade 8, which we do
    not believe. The plain part is the same die, and nextpnr configures the two alike but for the name.
    """
    family = "" if fpga.family == "LFE5U" else "um-"
    return f"--{family}{fpga.size}k", "--package", fpga.package, "--speed", str(fpga.grade)


def board_soc(board: Board, ip_address: str = IP_ADDRESS) -> SoC:
    """The whole SoC of a board, with an empty ROM."""
    return assemble(board, _shell_or_refusal(board), ip_address=ip_address)


def _shell_or_refusal(board: Board) -> Shell:
    try:
        return _joined(_shell(board))
    except (ImportError, AttributeError, TypeError, LookupError, AssertionError, ConstraintError) as error:
        raise InputError(
            f"No board of litex-boards fits the file of {board.name} ({error!r}); check its [litex] table."
        ) from error


def _shell(board: Board) -> Shell:
    """Its modules have no variables, whose names Migen would put before those of their signals."""
    (fpga, litex), parts, hz = target(board), board.parts, board.system_mhz * 1e6
    platform = import_module(f"litex_boards.platforms.{litex.board}").Platform(**litex.arguments)
    if Ecp5.parse(platform.device) != fpga:
        raise InputError(f"litex-boards gives {board.name} an {platform.device}; write that as its fpga.")
    register_output_enables(platform)
    return Shell(
        platform,
        _with_array_clock(import_module(f"litex_boards.targets.{litex.board}")._CRG(platform, hz), board),
        drams.phy(board, platform.request(drams.PINS[parts.dram.kind])),
        drams.chip(board),
        SerialPHY(platform.request("serial"), hz),
        parts.ethernet and rgmii_phy(platform, parts.ethernet),
    )


def _joined(shell: Shell) -> Shell:
    """A DDR3's PHY stops and resets its clocks as it starts."""
    if start := getattr(shell.dram_phy, "init", None):
        shell.clocks.comb += [shell.clocks.stop.eq(start.stop), shell.clocks.reset.eq(start.reset)]
    return shell


def _with_array_clock(crg: Any, board: Board) -> Any:
    """A PLL of its own leaves the two clocks free of each other. Both PLLs must meet theirs exactly."""
    stock = crg.pll
    for number, output in stock.clkouts.items():
        exact = (*output[:3], _EXACT, *output[4:])
        # LiteX after 2024.12 names the fields.
        stock.clkouts[number] = output._make(exact) if hasattr(output, "_make") else exact
    crg.cd_npu = ClockDomain("npu")
    crg.npu_pll = ECP5PLL()
    crg.npu_pll.register_clkin(stock.clkin, stock.clkin_freq)
    crg.npu_pll.create_clkout(crg.cd_npu, board.array_mhz * 1e6, margin=_EXACT, with_reset=False)
    # The system's reset crosses from a register of its own, which keeps the path between the clocks short.
    resetting = Signal(reset=1, name="array_resetting")
    crg.sync += resetting.eq(0)
    crg.specials += AsyncResetSynchronizer(crg.cd_npu, resetting | ~crg.npu_pll.locked)
    return crg
