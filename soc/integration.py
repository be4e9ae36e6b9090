"""`add_npu`: gives any LiteX SoC with LiteDRAM the accelerator."""

from typing import Any

from liteeth.frontend.etherbone import LiteEthEtherbone
from litex.build.lattice import LatticeECP5Platform
from litex.gen.genlib.misc import WaitTimer
from litex.soc.integration.soc import SoCRegion
from migen import ClockDomain, ClockSignal, ResetSignal

from litenpu.cores.hdl.primitives import ECP5, PORTABLE
from litenpu.cores.npu import NPU
from litenpu.formats.boards import Board, port_rate
from litenpu.formats.config import Config
from litenpu.formats.protocol import DESCRIPTOR_ADDRESS, describe
from litenpu.soc.descriptor import REGION_BYTES, Descriptor
from litenpu.soc.mailbox import TICK_HZ, Mailbox
from litenpu.soc.whole_words import WholeWords, in_whole_words

SoC = Any
"""A LiteX SoC, whose attributes come and go with its peripherals."""


def add_npu(
    soc: SoC,
    config: Config | None = None,
    *,
    clk_freq: float | None = None,
    with_server: bool = False,
    name: str | None = None,
    port: Any = None,
    tick: Any = None,
) -> None:
    """Add the core as `soc.npu`, with its registers, interrupt, DRAM port, bus reader and descriptor.

    config       the core's size; by default the 16x16 array
    clk_freq     the frequency in Hz of a clock domain `npu` that the SoC has; None runs the core on `sys`
    with_server  add the mailbox through which a host drives the job server
    name         the board's name as hosts see it; by default the platform's
    port         a LiteDRAM native port in `sys`; by default a new one of `soc.sdram`
    tick         a pulse 16 times a second, for the lock's lease; by default divided from `sys`

    Raises ValueError for a SoC in which the core cannot work.
    """
    _check(soc, with_server)
    config = config or Config()
    port = port or _new_port(soc)
    if clk_freq is None:
        soc.cd_npu = ClockDomain("npu")
        soc.comb += [soc.cd_npu.clk.eq(ClockSignal()), soc.cd_npu.rst.eq(ResetSignal())]

    primitives = ECP5 if isinstance(soc.platform, LatticeECP5Platform) else PORTABLE
    soc.npu = NPU(config, port, "npu", primitives)
    window = SoCRegion(origin=soc.mem_map.get("npu_map"), size=config.map_bytes, mode="r", cached=False)
    soc.bus.add_slave("npu_map", soc.npu.bus, window)
    if soc.irq.enabled:
        soc.irq.add("npu", use_loc_if_exists=True)
    soc.add_constant("NPU_FINGERPRINT", config.fingerprint)
    if with_server:
        _add_mailbox(soc, tick)

    board = Board(
        name=name or soc.platform.name,
        config=config,
        array_mhz=(clk_freq or soc.sys_clk_freq) / 1e6,
        system_mhz=soc.sys_clk_freq / 1e6,
        dram_bytes=soc.bus.regions["main_ram"].size,
        port_bits=port.data_width,
        port_bytes_per_cycle=port_rate(port.data_width),
        byte_masks=not any(isinstance(each, WholeWords) for _, each in soc.sdram.crossbar._submodules),
    )
    soc.npu_descriptor = Descriptor(
        lambda: describe(board, etherbone_words=_etherbone_words(soc), **_addresses(soc))
    )
    place = SoCRegion(origin=DESCRIPTOR_ADDRESS, size=REGION_BYTES, mode="r", cached=False)
    soc.bus.add_slave("npu_descriptor", soc.npu_descriptor.bus, place)


def _check(soc: SoC, with_server: bool) -> None:
    if hasattr(soc, "npu"):
        raise ValueError("This SoC has a LiteNPU already: call add_npu once.")
    if not hasattr(soc, "sdram") or "main_ram" not in soc.bus.regions:
        raise ValueError("LiteNPU needs LiteDRAM as main_ram: call add_sdram before add_npu.")
    if soc.csr.data_width != 32:
        raise ValueError(f"LiteNPU needs csr_data_width=32, not {soc.csr.data_width}.")
    if soc.cpu.endianness != "little":
        raise ValueError(f"LiteNPU needs a little-endian CPU, which {soc.cpu.name} is not.")
    if with_server and soc.bus.standard != "wishbone":
        raise ValueError(f"LiteNPU's job server needs bus_standard='wishbone', not {soc.bus.standard!r}.")


def _add_mailbox(soc: SoC, tick: Any) -> None:
    soc.npu_mailbox = mailbox = Mailbox()
    if tick is None:
        mailbox.divider = WaitTimer(soc.sys_clk_freq // TICK_HZ)
        tick = mailbox.divider.done
        soc.comb += mailbox.divider.wait.eq(~tick)
    soc.sync += [
        mailbox.tick.eq(tick),
        mailbox.transfer.eq(soc.bus.slaves["main_ram"].ack | soc.npu.bus.ack),
        mailbox.core_busy.eq(soc.npu.status.fields.busy),
    ]


def _new_port(soc: SoC) -> Any:
    """The core writes single bytes, and some boards leave out the DRAM's pins for that."""
    crossbar = soc.sdram.crossbar
    pins = (soc.platform.lookup_request(name, loose=True) for name in ("sdram", "ddram"))
    if any(each is not None and not hasattr(each, "dm") for each in pins):
        return in_whole_words(crossbar, crossbar.get_port())
    return crossbar.get_port()


def _etherbone_words(module: Any) -> int:
    """The smallest receive buffer of an Etherbone in `module`, or 0."""
    if isinstance(module, LiteEthEtherbone):
        return int(module.record.receiver.fifo.payload_fifo.depth)
    return min(filter(None, (_etherbone_words(child) for _, child in module._submodules)), default=0)


def _addresses(soc: SoC) -> dict[str, int]:
    """The descriptor's addresses, from the finalised SoC."""
    registers = {}
    for bank_name, bank in soc.csr.regions.items():
        address = bank.origin
        for register in bank.obj if isinstance(bank.obj, list) else ():
            registers[f"{bank_name}_{register.name}"] = address
            address += 4 * ((register.size + 31) // 32)
    names = {
        "reset": "ctrl_reset",
        "lock": "npu_mailbox_lock",
        "unlock": "npu_mailbox_unlock",
        "status": "npu_mailbox_status",
        "tested": "npu_mailbox_tested",
        "job": "npu_mailbox_job_sequence",
        "reply": "npu_mailbox_reply_magic",
    }
    return {
        "core": soc.csr.regions["npu"].origin,
        "map": soc.bus.regions["npu_map"].origin,
        "dram": soc.bus.regions["main_ram"].origin,
        **{field: registers.get(register, 0) for field, register in names.items()},
    }
