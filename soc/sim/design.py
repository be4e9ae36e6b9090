"""A board's SoC in a shell of models, with the pins that the harness drives."""

from inspect import signature
from typing import Any

from litex.build.generic_platform import GenericPlatform, Pins, Subsignal
from litex.gen.fhdl import verilog
from migen import If, Signal

from litenpu.formats.boards import Board
from litenpu.formats.protocol import State
from litenpu.soc import drams
from litenpu.soc.firmware import write_headers
from litenpu.soc.generate import TOP, copy_cpu
from litenpu.soc.integration import SoC
from litenpu.soc.sim import models
from litenpu.soc.sim.options import Options
from litenpu.soc.system import Shell, assemble

MEMTEST_BYTES = 128

LINK_TIMEOUT_CYCLES = 300_000
"""When UARTBone drops an unfinished command. The board's 0.1 s would last many seconds here."""

SETTLING_CYCLES = 1023
"""For the bytes of an earlier connection to leave the UART."""

ARRAY_RUN_ON_CYCLES = 31

_STREAMS = {"rx_valid": 1, "rx_data": 8, "tx_valid": 1, "tx_data": 8}
_PINS = {
    "clocks": {"system": 1, "array": 1, "tick": 1},
    "activity": {"system": 1, "array": 1, "core": 1},
    "link": {**_STREAMS, "rx_ready": 1, "reconnected": 1},
    "console": {"valid": 1, "data": 8},
    "ethernet": {**_STREAMS, "clock": 1},
}


def write_verilog(board: Board, options: Options) -> None:
    """For `generate`: the simulated SoC with an empty ROM, and the headers of its firmware."""
    _write(simulated_soc(board, options))  # Migen would put a variable's name before every signal's.


def _write(soc: SoC) -> None:
    write_headers(soc, ".")
    soc.init_rom("rom", [0], auto_size=False)
    fragment = soc.get_fragment()
    soc.platform.finalize(fragment)
    # One block a signal suits Verilator. LiteX after 2024.12 has a single style.
    style = {"regular_comb": False} if "regular_comb" in signature(verilog.convert).parameters else {}
    soc.platform.get_verilog(fragment, name=TOP, **style).write(f"{TOP}.v")
    copy_cpu(soc)


def simulated_soc(board: Board, options: Options) -> SoC:
    """Its `activity` pins tell the harness when the SoC, the array's clock and the core have work to do."""
    io = [
        (group, 0, *(Subsignal(name, Pins(n)) for name, n in pins.items())) for group, pins in _PINS.items()
    ]
    platform = GenericPlatform("simulator", io, name="simulator")
    pins = {group: platform.request(group) for group in _PINS}
    settling = Signal()
    shell = _shell(board, options, platform, pins, settling)

    changes: dict[str, Any] = {"ident": f"Simulated LiteNPU {board.name}"}
    if options.standalone:
        changes.update(with_server=False, integrated_rom_size=1 << 20, integrated_sram_size=1 << 14)
    if options.caches:
        changes.update(cpu_variant="standard", l2_size=8192)
    if options.faults:
        faults = models.DramFaults(shell.dram_phy)
        changes.update(core_port=faults.breakable)
    soc = assemble(board, shell, **changes)
    soc.add_config("BIOS_NO_DELAYS")

    if options.faults:
        soc.faults = faults
    if options.ethernet and options.stock_etherbone:
        soc.ethphy = models.EthernetPHY(pins["ethernet"])
        soc.add_etherbone(phy=soc.ethphy, with_timing_constraints=False)
    if options.standalone:
        soc.add_uart(uart_name="stub")
        console = soc.uart.source
        soc.comb += [pins["console"].valid.eq(console.valid), pins["console"].data.eq(console.data)]
    _drop_stale_commands(soc.uartbone, pins["link"].reconnected, settling)
    _report_activity(soc, pins["activity"], options)
    return soc


def _shell(board: Board, options: Options, platform: Any, pins: dict[str, Any], settling: Any) -> Shell:
    chip, phy = drams.chip(board), drams.phy(board, drams.loose_pads(board))
    clocks = models.Clocks(pins["clocks"])
    link = models.BytePHY(pins["link"], clocks.resetting | settling)
    has_ethernet = options.ethernet and not options.stock_etherbone
    return Shell(
        platform,
        clocks,
        models.dram_model(phy.settings, chip, board.byte_masks),
        chip,
        models.SerialCable(link, board.system_mhz * 1e6) if options.serial_phy else link,
        models.EthernetPHY(pins["ethernet"]) if has_ethernet else None,
        tick=pins["clocks"].tick,
        link_timeout_cycles=None if options.serial_phy else LINK_TIMEOUT_CYCLES,
        memtest_bytes=MEMTEST_BYTES,
    )


def _drop_stale_commands(bridge: Any, reconnected: Any, settling: Any) -> None:
    """On a board, UARTBone's timeout is over long before a new server has started. Here the new one waits."""
    left = Signal(max=SETTLING_CYCLES + 1)
    bridge.sync += [
        If(settling & ~bridge.wishbone.cyc, left.eq(left - 1)),
        If(reconnected, left.eq(SETTLING_CYCLES)),
    ]
    bridge.comb += [settling.eq(left != 0), If(settling & ~bridge.wishbone.cyc, bridge.fsm.reset.eq(1))]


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
