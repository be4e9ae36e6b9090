"""Etherbone for a SoC: LiteEth's stack, mended where long bursts, a busy network or a reset break it."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from liteeth.core import LiteEthUDPIPCore, icmp
from liteeth.frontend import etherbone
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from litex.soc.interconnect.packet import PacketFIFO
from migen import Cat, If, ResetInserter, ResetSignal, Signal

from litenpu.formats.parts import Ethernet
from litenpu.soc.frame_buffer import FrameBuffer
from litenpu.soc.integration import SoC

MAC_ADDRESS = 0x10E2D5000000
IP_ADDRESS = "192.168.1.50"
UDP_PORT = 1234

RECORD_WORDS = 256
"""The longest burst, and its address."""
_HEADER_WORDS = 14
"""Those of Ethernet, IP, UDP and Etherbone, rounded up."""

PHY_RESET_CYCLES = 1 << 20
"""Over 10 ms."""

_ECPIX5_DELAYS = Ethernet(rx_delay_ns=0, tx_delay_ns=2)


def rgmii_phy(platform: Any, delays: Ethernet = _ECPIX5_DELAYS) -> Any:
    """The board's gigabit PHY. The chip is reset once, at power-on, as its link takes seconds to return."""
    pads = platform.request("eth")
    seconds = {"rx_delay": delays.rx_delay_ns * 1e-9, "tx_delay": delays.tx_delay_ns * 1e-9}
    phy = LiteEthPHYRGMII(platform.request("eth_clocks"), pads, **seconds)
    age = Signal(max=PHY_RESET_CYCLES + 1, reset_less=True)
    phy.crg.sync += If(~age[-1], age.eq(age + 1))
    phy.crg.comb += pads.rst_n.eq(age[-1])
    return phy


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


class _RegisteredFIFO(PacketFIFO):
    """Stands in for LiteX's packet FIFO, with a register behind its block RAM, whose output is slow."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        PacketFIFO.__init__(self, *arguments, **named)
        # LiteX's counts a packet again in each cycle that its last word waits for room, and locks up.
        self.comb += If(~self.payload_fifo.sink.ready, self.param_fifo.sink.valid.eq(0))
        self.register = _register(self.source)
        self.comb += self.source.connect(self.register.sink)
        self.source: Any = self.register.source


def _buffer_frames(mac: Any) -> None:
    mac.frame_buffer = FrameBuffer(MAC_ADDRESS, _HEADER_WORDS + RECORD_WORDS)
    mac.checked, mac.buffered, mac.tx_register = (_register(mac.source) for _ in range(3))
    mac.rx_datapath.pipeline[-1:-1] = [mac.checked, mac.frame_buffer, mac.buffered]
    mac.tx_datapath.pipeline.insert(1, mac.tx_register)


def _register_pings(layer: Any) -> None:
    """A ping's length is worked out and judged in one cycle, and decides the `ready` of every layer below."""
    layer.register = _register(layer.rx.source)
    layer.comb += [
        layer.rx.source.connect(layer.register.sink),
        layer.register.source.connect(layer.echo.sink),
    ]


def _mend_arp(arp: Any) -> None:
    table, heard = arp.table, arp.rx.source
    # The table misses what comes while it is busy, and reads addresses that the next frame is overwriting.
    arp.queue = queue = stream.SyncFIFO(heard.description, 4)
    arp.comb += [
        heard.connect(queue.sink),
        queue.source.connect(table.sink, keep={"valid", "request", "reply"}),
        queue.source.ready.eq(table.fsm.ongoing("IDLE")),
    ]
    for name in "ip_address", "mac_address":
        held = Signal.like(getattr(heard, name), reset_less=True)
        arp.sync += If(queue.source.ready, held.eq(getattr(queue.source, name)))
        arp.comb += getattr(table.sink, name).eq(held)
    # The cache answers with its first entry, whichever matched, so empty it before it learns another.
    timer = table.cache.clear_timer
    timer.comb += If(table.fsm.ongoing("SEND_REQUEST"), timer.done.eq(1))


def _reset_with_phy(soc: SoC) -> None:
    """Keep the `sys` end of the clock crossings in reset until the PHY's end has been through its own.

    A SoC's reset can be too short for that, and the FIFOs would then give out old frames again.
    """
    resetting = Signal(4, reset=0b1111)
    soc.sync += resetting.eq(Cat(ResetSignal("eth_rx") | ResetSignal("eth_tx"), resetting))
    soc.comb += ResetInserter(["sys"])(soc.ethcore).reset_sys.eq(resetting[-1])


def add_etherbone(soc: SoC, phy: Any, ip_address: str = IP_ADDRESS, *, slow_fpga: bool = False) -> None:
    """Etherbone with room for the longest burst, and all but the PHY in the slow `sys` domain.

    A `slow_fpga` reads only one bank of distributed RAM at 125 MHz, which halves the queue to the PHY.
    """
    soc.ethphy = phy
    with (
        patch.object(icmp, "PacketFIFO", _RegisteredFIFO),
        patch.object(etherbone, "PacketFIFO", _RegisteredFIFO),
    ):
        soc.ethcore = core = LiteEthUDPIPCore(
            phy,
            MAC_ADDRESS,
            ip_address,
            soc.sys_clk_freq,
            dw=32,
            with_sys_datapath=True,
            with_ip_broadcast=False,  # which would take packets to any address
            rx_cdc_depth=16,
            tx_cdc_depth=16 if slow_fpga else 32,
        )
        soc.udp_port = _RegisteredUDP(core.udp.crossbar)
        udp = SimpleNamespace(crossbar=soc.udp_port)
        soc.etherbone = etherbone.LiteEthEtherbone(udp, UDP_PORT, buffer_depth=RECORD_WORDS)
    _buffer_frames(core.mac.core)
    _register_pings(core.icmp)
    _mend_arp(core.arp)
    _reset_with_phy(soc)
    soc.bus.add_master("etherbone", soc.etherbone.wishbone.bus)
