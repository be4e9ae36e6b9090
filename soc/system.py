"""What the boards' SoCs and the simulated one have in common beside the core: CPU, memories and links."""

from typing import Any

from litex.gen import LiteXModule
from litex.soc.cores.uart import RS232PHY, UARTBone
from litex.soc.interconnect import stream, wishbone

from litenpu.soc.ethernet import add_etherbone as add_etherbone
from litenpu.soc.integration import SoC

BAUD = 3_000_000

SOC_ARGUMENTS: dict[str, Any] = {
    "cpu_type": "vexriscv",
    "cpu_variant": "lite",
    "integrated_rom_size": 16 * 1024,
    "integrated_sram_size": 4 * 1024,
    "bus_timeout": 1 << 14,
    "with_uart": False,
}
"""No cache stands between the bus and the DRAM, and the serial port belongs to UARTBone."""


class SerialPHY(LiteXModule):
    """LiteX's UART. It cannot hold its sender back, so bytes queue while UARTBone waits for the bus."""

    def __init__(self, pads: Any, clk_freq: float, baud: int = BAUD) -> None:
        self.phy = phy = RS232PHY(pads, clk_freq, baud)
        self.fifo = stream.SyncFIFO([("data", 8)], 16)
        self.comb += phy.source.connect(self.fifo.sink)
        self.sink, self.source = phy.sink, self.fifo.source


def register_cpu_replies(soc: SoC) -> None:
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


def add_uartbone(soc: SoC, phy: Any, clk_freq: float) -> None:
    """UARTBone, which drops a command that is unfinished after a tenth of `clk_freq` cycles."""
    soc.uartbone = UARTBone(phy, clk_freq)
    soc.bus.add_master("uartbone", soc.uartbone.wishbone)
