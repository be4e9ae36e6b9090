"""What the boards' SoCs and the simulated one have in common beside the core: CPU, memories and links."""

from types import SimpleNamespace
from typing import Any

from liteeth.core import LiteEthUDPIPCore
from liteeth.frontend.etherbone import LiteEthEtherbone
from litex.gen import LiteXModule
from litex.soc.cores.uart import RS232PHY, UARTBone
from litex.soc.interconnect import stream, wishbone
from migen import If

from litenpu.soc.integration import SoC

BAUD = 3_000_000

MAC_ADDRESS = 0x10E2D5000000
IP_ADDRESS = "192.168.1.50"
UDP_PORT = 1234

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


def _register(like: Any) -> Any:
    """A stage that registers `ready` too. LiteEth passes it through all its layers in one cycle."""
    return stream.Buffer(like.description, pipe_valid=True, pipe_ready=True)


class _RegisteredUDP(LiteXModule):
    """Stands in for LiteEth's UDP crossbar, with registers in both directions."""

    def __init__(self, crossbar: Any) -> None:
        self.dw = crossbar.dw
        self._get_port = crossbar.get_port

    def get_port(self, number: int, dw: int, cd: str) -> SimpleNamespace:
        port = self._get_port(number, dw=dw, cd=cd)
        self.tx, self.rx = _register(port.sink), _register(port.source)
        self.comb += [self.tx.source.connect(port.sink), port.source.connect(self.rx.sink)]
        return SimpleNamespace(sink=self.tx.sink, source=self.rx.source)


def add_etherbone(soc: SoC, phy: Any, ip_address: str = IP_ADDRESS) -> None:
    """Etherbone with room for two of the longest bursts, and all but the PHY in the slow `sys` domain."""
    soc.ethphy = phy
    soc.ethcore = LiteEthUDPIPCore(
        phy, MAC_ADDRESS, ip_address, soc.sys_clk_freq, dw=32, with_sys_datapath=True, rx_cdc_depth=512
    )
    mac = soc.ethcore.mac.core
    mac.rx_register, mac.tx_register = _register(mac.source), _register(mac.sink)
    mac.rx_datapath.pipeline.insert(-1, mac.rx_register)
    mac.tx_datapath.pipeline.insert(1, mac.tx_register)
    soc.udp_port = _RegisteredUDP(soc.ethcore.udp.crossbar)
    soc.etherbone = LiteEthEtherbone(SimpleNamespace(crossbar=soc.udp_port), UDP_PORT, buffer_depth=256)
    # LiteX's PacketFIFO counts a packet again in each cycle that its last word waits for room, and locks up.
    fifo = soc.etherbone.record.receiver.fifo
    fifo.comb += If(~fifo.payload_fifo.sink.ready, fifo.param_fifo.sink.valid.eq(0))
    soc.bus.add_master("etherbone", soc.etherbone.wishbone.bus)
