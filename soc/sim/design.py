"""A board's SoC with models for its clock source and PHYs, and the pins that the harness drives."""

from typing import Any

from litex.build.generic_platform import GenericPlatform, Pins, Subsignal
from litex.soc.integration.soc_core import SoCCore
from migen import If, Signal

from litenpu.formats.boards import Board
from litenpu.formats.protocol import State
from litenpu.soc.ethernet import add_etherbone
from litenpu.soc.integration import SoC, add_npu
from litenpu.soc.sim import models
from litenpu.soc.sim.options import Options
from litenpu.soc.system import SOC_ARGUMENTS, add_uartbone, register_cpu_replies
from litenpu.soc.targets import TARGETS

MEMTEST_BYTES = 128

LINK_TIMEOUT_CYCLES = 300_000
"""When UARTBone drops an unfinished command. The board's 0.1 s would last many seconds here."""

ARRAY_RUN_ON_CYCLES = 31

_STREAMS = {"rx_valid": 1, "rx_data": 8, "tx_valid": 1, "tx_data": 8}
_PINS = {
    "clocks": {"system": 1, "array": 1, "tick": 1},
    "activity": {"system": 1, "array": 1, "core": 1},
    "link": {**_STREAMS, "rx_ready": 1, "reconnected": 1},
    "console": {"valid": 1, "data": 8},
    "ethernet": {**_STREAMS, "clock": 1},
}


def _platform() -> Any:
    io = [
        (group, 0, *(Subsignal(name, Pins(n)) for name, n in pins.items())) for group, pins in _PINS.items()
    ]
    return GenericPlatform("simulator", io, name="simulator")


def simulated_soc(board: Board, options: Options) -> SoC:
    """Its `activity` pins tell the harness when the SoC, the array's clock and the core have work to do."""
    target = TARGETS[board.name]
    phy_settings, dram_module = target.dram(board)
    platform = _platform()
    pins = {group: platform.request(group) for group in _PINS}

    arguments = dict(SOC_ARGUMENTS)
    if options.standalone:
        arguments.update(integrated_rom_size=1 << 20, integrated_sram_size=1 << 14)
    if options.caches:
        arguments.update(cpu_variant="standard")
    soc: SoC = SoCCore(platform, board.system_mhz * 1e6, ident=f"Simulated LiteNPU {board.name}", **arguments)
    soc.crg = models.Clocks(pins["clocks"])
    register_cpu_replies(soc)
    soc.add_config("BIOS_NO_DELAYS")
    soc.add_constant("MEMTEST_DATA_SIZE", MEMTEST_BYTES)

    soc.dram_model = models.dram_model(phy_settings, dram_module)
    soc.add_sdram("sdram", soc.dram_model, dram_module, l2_cache_size=8192 if options.caches else 0)
    port = soc.sdram.crossbar.get_port()
    if options.faults:
        soc.faults = models.DramFaults(soc.dram_model, port)
        port = soc.faults.port
    add_npu(
        soc,
        board.config,
        clk_freq=board.array_mhz * 1e6,
        with_server=not options.standalone,
        name=board.name,
        port=port,
        tick=pins["clocks"].tick,
    )

    _add_links(soc, pins, options)
    _report_activity(soc, pins["activity"], options)
    return soc


def _add_links(soc: SoC, pins: dict[str, Any], options: Options) -> None:
    phy = models.BytePHY(pins["link"], soc.crg.resetting)
    if options.serial_phy:
        add_uartbone(soc, models.SerialCable(phy, soc.sys_clk_freq), soc.sys_clk_freq)
    else:
        add_uartbone(soc, phy, 10 * LINK_TIMEOUT_CYCLES)
    # On a board, UARTBone's timeout is over long before a new server has started.
    bridge, stale = soc.uartbone, Signal()
    bridge.sync += stale.eq(pins["link"].reconnected | (stale & bridge.wishbone.cyc))
    bridge.comb += If(stale & ~bridge.wishbone.cyc, bridge.fsm.reset.eq(1))
    if options.ethernet and options.stock_etherbone:
        soc.ethphy = models.EthernetPHY(pins["ethernet"])
        soc.add_etherbone(phy=soc.ethphy, with_timing_constraints=False)
    elif options.ethernet:
        add_etherbone(soc, models.EthernetPHY(pins["ethernet"]))
    if options.standalone:
        soc.add_uart(uart_name="stub")
        console = soc.uart.source
        soc.comb += [pins["console"].valid.eq(console.valid), pins["console"].data.eq(console.data)]


def _report_activity(soc: SoC, pins: Any, options: Options) -> None:
    """Between jobs the array's clock stands still, which makes transfers to DRAM many times faster."""
    core_busy = soc.npu.status.fields.busy
    soc.sync += pins.core.eq(core_busy)
    if options.standalone:
        soc.comb += [pins.system.eq(1), pins.array.eq(1)]
        return

    hosts = [bus for name, bus in soc.bus.masters.items() if not name.startswith("cpu")]
    in_dram = soc.bus.regions["main_ram"].decoder(soc.bus)
    state = soc.npu_mailbox.state.storage
    working = soc.npu_mailbox.waiting.status | (state == State.WORKING) | core_busy
    run_on = Signal(max=ARRAY_RUN_ON_CYCLES + 1, reset=ARRAY_RUN_ON_CYCLES)
    soc.sync += [
        If(run_on != 0, run_on.eq(run_on - 1)),
        If(working, run_on.eq(ARRAY_RUN_ON_CYCLES)),
        [If(bus.cyc & ~in_dram(bus.adr), run_on.eq(ARRAY_RUN_ON_CYCLES)) for bus in hosts],
    ]
    soc.comb += [
        pins.array.eq(run_on != 0),
        pins.system.eq(pins.array | (state != State.IDLE) | soc.uartbone.timer.wait),
        [If(bus.cyc, pins.system.eq(1)) for bus in hosts],
    ]
