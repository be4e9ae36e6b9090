"""Each board's FPGA, and the shell of its SoC: litex-boards' pins and clocks, the array's PLL, the PHYs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from litedram.modules import MT41K256M16, MT48LC16M16
from litedram.phy import ECP5DDRPHY, GENSDRPHY, HalfRateGENSDRPHY
from litex.soc.cores.clock import ECP5PLL
from litex_boards.targets import lambdaconcept_ecpix5, radiona_ulx3s
from migen import ClockDomain, Signal
from migen.genlib.resetsync import AsyncResetSynchronizer

from litenpu.formats.boards import Board
from litenpu.soc.ethernet import IP_ADDRESS, rgmii_phy
from litenpu.soc.floorplan import Side
from litenpu.soc.integration import SoC
from litenpu.soc.sdram_pins import register_output_enables
from litenpu.soc.system import SerialPHY, Shell, assemble

_EXACT = 1e-9
_SDRAM_PHYS: dict[int, tuple[str, Any]] = {16: ("1:1", GENSDRPHY), 32: ("1:2", HalfRateGENSDRPHY)}
"""By the width of the port."""


def _ulx3s(device: str, board: Board) -> Shell:
    platform, hz = radiona_ulx3s.radiona_ulx3s.Platform(device), board.system_mhz * 1e6
    register_output_enables(platform)
    rate, phy = _SDRAM_PHYS[board.port_bits]
    return Shell(
        platform,
        _with_array_clock(radiona_ulx3s._CRG(platform, hz, sdram_rate=rate), board),
        phy(platform.request("sdram"), hz),
        MT48LC16M16(hz, rate),
        SerialPHY(platform.request("serial"), hz),
    )


def _ecpix5(board: Board) -> Shell:
    platform, hz = lambdaconcept_ecpix5.lambdaconcept_ecpix5.Platform("85F"), board.system_mhz * 1e6
    clocks = _with_array_clock(lambdaconcept_ecpix5._CRG(platform, hz), board)
    dram_phy = ECP5DDRPHY(platform.request("ddram"), hz)
    clocks.comb += [clocks.stop.eq(dram_phy.init.stop), clocks.reset.eq(dram_phy.init.reset)]
    serial_phy = SerialPHY(platform.request("serial"), hz)
    return Shell(platform, clocks, dram_phy, MT41K256M16(hz, "1:2"), serial_phy, rgmii_phy(platform))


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


@dataclass(frozen=True)
class Target:
    shell: Callable[[Board], Shell]
    chip: tuple[str, ...]
    """The FPGA as it is placed and timed, in nextpnr's options."""
    device: str
    """The FPGA as its bitstream must name it."""
    loader_name: str
    """What openFPGALoader calls the board."""
    dram_side: Side | None = None
    """Where the DRAM's pins are, if the FPGA is an 85F, which has a floorplan."""
    other_cables: tuple[str, ...] = ()
    """What openFPGALoader calls the USB chips of the board's later revisions."""


def _ulx3s_target(size: int, dram_side: Side | None) -> Target:
    device, chip = f"LFE5U-{size}F", (f"--{size}k", "--package", "CABGA381", "--speed", "6")
    return Target(partial(_ulx3s, device), chip, device, "ulx3s", dram_side)


# nextpnr's table for the 5G parts reads a block RAM in a third of the time of plain grade 8, which we do not
# believe. The plain part is the same die, and nextpnr configures the two alike but for the name.
_ECPIX5_CHIP = ("--um-85k", "--package", "CABGA554", "--speed", "8")

TARGETS = {
    "ulx3s": _ulx3s_target(85, "right"),
    "ulx3s-25f": _ulx3s_target(25, None),
    "ecpix5": Target(_ecpix5, _ECPIX5_CHIP, "LFE5UM5G-85F", "ecpix5", "left", other_cables=("ft4232",)),
}


def board_soc(board: Board, ip_address: str = IP_ADDRESS) -> SoC:
    """The whole SoC of a board, with an empty ROM."""
    return assemble(board, TARGETS[board.name].shell(board), ip_address=ip_address)
