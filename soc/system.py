"""The one SoC of the boards and the simulator: CPU, memories, core and links, inside a `Shell`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from litex.gen import LiteXModule
from litex.soc.cores.uart import RS232PHY, UARTBone
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import stream, wishbone

from litenpu.formats.boards import Board
from litenpu.formats.parts import Ecp5
from litenpu.soc.ethernet import IP_ADDRESS
from litenpu.soc.ethernet import add_etherbone as add_etherbone
from litenpu.soc.integration import SoC, add_npu
from litenpu.soc.shortcuts import issue_commands_late
from litenpu.soc.whole_words import ports_in_whole_words

BAUD = 3_000_000

_CPU_AND_MEMORIES: dict[str, Any] = {
    "cpu_type": "vexriscv",
    "cpu_variant": "lite",
    "integrated_rom_size": 16 * 1024,
    "integrated_sram_size": 4 * 1024,
    "bus_timeout": 1 << 14,
    "with_uart": False,  # The serial port belongs to UARTBone.
}


@dataclass(frozen=True)
class Shell:
    """What stands between the SoC's logic and its pins. A board's is real, and the simulator's is a model."""

    platform: Any
    clocks: Any
    """A module with the domains `sys` and `npu`, which a pulse on its `rst` resets."""
    dram_phy: Any
    dram_chip: Any
    serial_phy: Any
    ethernet_phy: Any = None

    # Simulated time passes slowly, so the simulator shortens the long waits.
    tick: Any = None
    """The pulse that times the lock's lease; by default divided from `sys`."""
    link_timeout_cycles: int | None = None
    """When UARTBone drops an unfinished command; by default after 0.1 s."""
    memtest_bytes: int = 256 * 1024


def assemble(
    board: Board,
    shell: Shell,
    *,
    ip_address: str = IP_ADDRESS,
    with_server: bool = True,
    l2_size: int = 0,
    core_port: Callable[[Any], Any] = lambda port: port,
    **changes: Any,
) -> SoC:
    """The whole SoC, with an empty ROM.

    `core_port` may put logic between LiteDRAM's port and the core. `changes` are arguments of `SoCCore`.
    """
    arguments = {**_CPU_AND_MEMORIES, "ident": f"LiteNPU {board.name}", **changes}
    soc: SoC = SoCCore(shell.platform, board.system_mhz * 1e6, **arguments)
    soc.crg = shell.clocks
    _register_cpu_replies(soc)

    soc.ddrphy = shell.dram_phy  # LiteX's calibration finds its registers by this name.
    with nullcontext() if board.byte_masks else ports_in_whole_words():
        soc.add_sdram("sdram", shell.dram_phy, shell.dram_chip, l2_cache_size=l2_size)
        port = soc.sdram.crossbar.get_port()
    issue_commands_late(soc.sdram)
    soc.add_constant("MEMTEST_DATA_SIZE", shell.memtest_bytes)

    add_npu(
        soc,
        board.config,
        clk_freq=board.array_mhz * 1e6,
        with_server=with_server,
        name=board.name,
        port=core_port(port),
        tick=shell.tick,
    )

    # UARTBone waits for a tenth of the cycles that it is told make a second.
    second = 10 * shell.link_timeout_cycles if shell.link_timeout_cycles else soc.sys_clk_freq
    soc.uartbone = UARTBone(shell.serial_phy, second)
    soc.bus.add_master("uartbone", soc.uartbone.wishbone)
    if shell.ethernet_phy is not None:
        add_etherbone(soc, shell.ethernet_phy, ip_address, slow_fpga=_is_slowest_grade(board))
    return soc


def _is_slowest_grade(board: Board) -> bool:
    return isinstance(fpga := board.parts.fpga, str) and Ecp5.parse(fpga).grade == 6


class SerialPHY(LiteXModule):
    """LiteX's UART. It cannot hold its sender back, so bytes queue while UARTBone waits for the bus."""

    def __init__(self, pads: Any, clk_freq: float, baud: int = BAUD) -> None:
        self.phy = phy = RS232PHY(pads, clk_freq, baud)
        self.fifo = stream.SyncFIFO([("data", 8)], 16)
        self.comb += phy.source.connect(self.fifo.sink)
        self.sink, self.source = phy.sink, self.fifo.source


def _register_cpu_replies(soc: SoC) -> None:
    """Give the CPU its data a cycle later, which halves the SoC's longest path: arbiter, slave, CPU stall."""
    cpu = soc.bus.masters["cpu_bus1"]
    soc.bus.masters["cpu_bus1"] = bus = wishbone.Interface.like(cpu)
    answered = cpu.ack | cpu.err
    soc.comb += [
        cpu.connect(bus, omit={"cyc", "stb", "ack", "err", "dat_r"}),
        bus.cyc.eq(cpu.cyc & ~answered),
        bus.stb.eq(cpu.stb & ~answered),
    ]
    soc.sync += [cpu.ack.eq(bus.ack), cpu.err.eq(bus.err), cpu.dat_r.eq(bus.dat_r)]
