"""Models of what a board has around its SoC: the clock source, the PHYs, and a DRAM that can break."""

from copy import copy
from typing import Any

from litedram.common import LiteDRAMNativePort
from litedram.phy.model import SDRAMPHYModel
from liteeth.common import eth_phy_description
from liteeth.phy.common import LiteEthPHYHWReset
from litex.gen import LiteXModule
from litex.soc.cores.uart import RS232PHY, UARTPads
from litex.soc.interconnect import stream
from litex.soc.interconnect.csr import CSRField, CSRStorage
from migen import ClockDomain, ClockSignal, If, Record, ResetSignal, Signal

from litenpu.soc.system import BAUD, SerialPHY

RESET_CYCLES = 63


class Clocks(LiteXModule):
    """The `sys` and `npu` domains from pins, reset at power-on and by a pulse on `rst`, as with a PLL."""

    def __init__(self, pins: Any) -> None:
        self.rst = Signal()
        self.cd_power = ClockDomain("power", reset_less=True)
        self.cd_sys = ClockDomain("sys")
        self.cd_npu = ClockDomain("npu")

        left = Signal(max=RESET_CYCLES + 1, reset=RESET_CYCLES)
        self.resetting = Signal(reset=1)
        self.sync.power += [
            If(left != 0, left.eq(left - 1)).Else(self.resetting.eq(0)),
            If(self.rst, left.eq(RESET_CYCLES), self.resetting.eq(1)),
        ]
        self.comb += [
            [domain.clk.eq(pins.system) for domain in (self.cd_power, self.cd_sys)],
            self.cd_npu.clk.eq(pins.array),
            [ResetSignal(domain).eq(self.resetting) for domain in ("sys", "npu")],
        ]


class BytePHY(LiteXModule):
    """Bytes straight from and to the harness, which waits and hears nothing while `paused`."""

    def __init__(self, pins: Any, paused: Any) -> None:
        self.sink = stream.Endpoint([("data", 8)])
        self.source = stream.Endpoint([("data", 8)])
        self.comb += [
            self.source.valid.eq(pins.rx_valid & ~paused),
            self.source.data.eq(pins.rx_data),
            pins.rx_ready.eq(self.source.ready & ~paused),
            pins.tx_valid.eq(self.sink.valid & ~paused),
            pins.tx_data.eq(self.sink.data),
            self.sink.ready.eq(1),
        ]


class SerialCable(LiteXModule):
    """The board's UART, with a second one at the other end of its two wires that talks to `host`."""

    def __init__(self, host: BytePHY, clk_freq: float) -> None:
        pads = UARTPads()
        self.host = host
        self.near = SerialPHY(pads, clk_freq)
        crossed: Any = Record([("tx", 1), ("rx", 1)])
        self.far = RS232PHY(crossed, clk_freq, BAUD)
        self.comb += [
            pads.rx.eq(crossed.tx),
            crossed.rx.eq(pads.tx),
            host.source.connect(self.far.sink),
            self.far.source.connect(host.sink),
        ]
        self.sink, self.source = self.near.sink, self.near.source


class EthernetPHY(LiteXModule):
    """A gigabit PHY on the harness's third clock. Like a real one, it does not wait for its receiver."""

    dw = 8

    def __init__(self, pins: Any) -> None:
        self.sink = stream.Endpoint(eth_phy_description(8))
        self.source = stream.Endpoint(eth_phy_description(8))
        self.cd_eth_rx = ClockDomain("eth_rx")
        self.cd_eth_tx = ClockDomain("eth_tx")
        self.start = LiteEthPHYHWReset()
        for domain in "eth_rx", "eth_tx":
            self.comb += [ClockSignal(domain).eq(pins.clock), ResetSignal(domain).eq(self.start.reset)]
        self.sync.eth_rx += [self.source.valid.eq(pins.rx_valid), self.source.data.eq(pins.rx_data)]
        self.comb += [
            self.source.last.eq(self.source.valid & ~pins.rx_valid),
            pins.tx_valid.eq(self.sink.valid),
            pins.tx_data.eq(self.sink.data),
            self.sink.ready.eq(1),
        ]


def dram_model(phy_settings: Any, module: Any, byte_masks: bool = True) -> Any:
    """LiteDRAM's model of `module`, with the latencies of the board's PHY but nothing to calibrate."""
    settings = copy(phy_settings)
    settings.phytype = "SDRAMPHYModel"
    settings.read_leveling = False
    settings.delays = settings.bitslips = 0
    return SDRAMPHYModel(module, settings, we_granularity=8 if byte_masks else 0)


class DramFaults(LiteXModule):
    """Breaks the DRAM `model`, or a port of its crossbar. No reset mends them."""

    def __init__(self, model: Any) -> None:
        self.dram: Any = CSRStorage(
            reset_less=True,
            fields=[
                CSRField("stuck_bit", description="One data line reads as 1."),
                CSRField("dead_port", description="The core's port takes no commands."),
            ],
        )
        broken: Any = self.dram.fields
        model.comb += If(broken.stuck_bit, model.dfi.p0.rddata[0].eq(1))

    def breakable(self, crossbar_port: Any) -> Any:
        """A port in front of the crossbar's."""
        port = LiteDRAMNativePort("both", crossbar_port.address_width, crossbar_port.data_width)
        self.comb += [
            port.cmd.connect(crossbar_port.cmd),
            port.wdata.connect(crossbar_port.wdata),
            crossbar_port.rdata.connect(port.rdata),
            If(self.dram.fields.dead_port, crossbar_port.cmd.valid.eq(0), port.cmd.ready.eq(0)),
        ]
        return port
