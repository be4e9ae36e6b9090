"""The SoC of each board: the stock target of litex-boards, with the core, its clock and a link."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from litedram.modules import MT41K256M16, MT48LC16M16
from litedram.phy import ECP5DDRPHY, GENSDRPHY, HalfRateGENSDRPHY
from litex.soc.cores.clock import ECP5PLL
from litex_boards.targets import lambdaconcept_ecpix5, radiona_ulx3s
from migen import ClockDomain

from litenpu.formats.boards import Board
from litenpu.soc.ethernet import IP_ADDRESS, add_etherbone, rgmii_phy
from litenpu.soc.floorplan import Side
from litenpu.soc.integration import SoC, add_npu
from litenpu.soc.sdram_pins import register_output_enables
from litenpu.soc.system import (
    SOC_ARGUMENTS,
    SerialPHY,
    add_uartbone,
    register_cpu_replies,
)

MEMTEST_BYTES = 256 * 1024

_STOCK_ARGUMENTS = {**SOC_ARGUMENTS, "l2_size": 0, "with_led_chaser": False}
_EXACT = 1e-9
_SDRAM_RATES = {16: "1:1", 32: "1:2"}
"""By the width of the port."""


def _ulx3s(device: str, board: Board) -> SoC:
    rate = _SDRAM_RATES[board.port_bits]
    soc = radiona_ulx3s.BaseSoC(
        device, sys_clk_freq=board.system_mhz * 1e6, sdram_rate=rate, **_STOCK_ARGUMENTS
    )
    register_output_enables(soc.platform)
    return soc


def _ecpix5(board: Board) -> SoC:
    # litex-boards after 2023.12 asks for the UART's name even where there is none.
    return lambdaconcept_ecpix5.BaseSoC(
        "85F", sys_clk_freq=board.system_mhz * 1e6, uart_name="serial", **_STOCK_ARGUMENTS
    )


def _sdram(board: Board) -> tuple[Any, Any]:
    rate = _SDRAM_RATES[board.port_bits]
    phy = GENSDRPHY if rate == "1:1" else HalfRateGENSDRPHY
    pads = radiona_ulx3s.radiona_ulx3s.Platform().request("sdram")
    return phy(pads, board.system_mhz * 1e6).settings, MT48LC16M16(board.system_mhz * 1e6, rate)


def _ddr3(board: Board) -> tuple[Any, Any]:
    pads = lambdaconcept_ecpix5.lambdaconcept_ecpix5.Platform().request("ddram")
    return ECP5DDRPHY(pads, board.system_mhz * 1e6).settings, MT41K256M16(board.system_mhz * 1e6, "1:2")


@dataclass(frozen=True)
class Target:
    stock_soc: Callable[[Board], SoC]
    """The board's clocks, CPU and DRAM, without the core."""
    dram: Callable[[Board], tuple[Any, Any]]
    """That SoC's PHY settings and DRAM module, for the simulator's model."""
    chip: tuple[str, ...]
    """The FPGA as it is placed and timed, in nextpnr's options."""
    device: str
    """The FPGA as its bitstream must name it."""
    loader_name: str
    """What openFPGALoader calls the board."""
    dram_side: Side | None = None
    """Where the DRAM's pins are, if the FPGA is an 85F, which has a floorplan."""
    has_ethernet: bool = False
    other_cables: tuple[str, ...] = ()
    """What openFPGALoader calls the USB chips of the board's later revisions."""


def _ulx3s_target(size: int, dram_side: Side | None) -> Target:
    device, chip = f"LFE5U-{size}F", (f"--{size}k", "--package", "CABGA381", "--speed", "6")
    return Target(partial(_ulx3s, device), _sdram, chip, device, "ulx3s", dram_side)


# nextpnr's table for the 5G parts reads a block RAM in a third of the time of plain grade 8, which we do not
# believe. The plain part is the same die, and nextpnr configures the two alike but for the name.
_ECPIX5_CHIP = ("--um-85k", "--package", "CABGA554", "--speed", "8")

TARGETS = {
    "ulx3s": _ulx3s_target(85, "right"),
    "ulx3s-25f": _ulx3s_target(25, None),
    "ecpix5": Target(
        _ecpix5,
        _ddr3,
        _ECPIX5_CHIP,
        "LFE5UM5G-85F",
        "ecpix5",
        "left",
        has_ethernet=True,
        other_cables=("ft4232",),
    ),
}


def _add_array_clock(soc: SoC, frequency: float) -> None:
    """A PLL of its own leaves the two clocks free of each other. Both PLLs must meet theirs exactly."""
    crg, stock = soc.crg, soc.crg.pll
    for number, output in stock.clkouts.items():
        exact = (*output[:3], _EXACT, *output[4:])
        # LiteX after 2024.12 names the fields.
        stock.clkouts[number] = output._make(exact) if hasattr(output, "_make") else exact
    crg.cd_npu = ClockDomain("npu")
    crg.npu_pll = ECP5PLL()
    crg.comb += crg.npu_pll.reset.eq(stock.reset)
    crg.npu_pll.register_clkin(stock.clkin, stock.clkin_freq)
    crg.npu_pll.create_clkout(crg.cd_npu, frequency, margin=_EXACT)


def board_soc(board: Board, ip_address: str = IP_ADDRESS) -> SoC:
    """The whole SoC of a board, with an empty ROM."""
    target = TARGETS[board.name]
    soc = target.stock_soc(board)
    platform = soc.platform
    _add_array_clock(soc, board.array_mhz * 1e6)
    add_npu(soc, board.config, clk_freq=board.array_mhz * 1e6, with_server=True, name=board.name)
    register_cpu_replies(soc)
    add_uartbone(soc, SerialPHY(platform.request("serial"), soc.sys_clk_freq), soc.sys_clk_freq)
    if target.has_ethernet:
        add_etherbone(soc, rgmii_phy(platform), ip_address)
    soc.add_constant("MEMTEST_DATA_SIZE", MEMTEST_BYTES)
    return soc
