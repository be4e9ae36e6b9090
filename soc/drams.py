"""LiteDRAM's chip and PHY for the DRAM that a board's file names. The simulator takes their timing too."""

from typing import Any

from litedram import modules
from litedram.phy import ECP5DDRPHY, GENSDRPHY
from migen import Record

from litenpu.errors import InputError
from litenpu.formats.boards import Board

PINS = {"SDR": "sdram", "DDR3": "ddram"}
"""What litex-boards calls them."""

DDR3_REFRESH_NS = {1: 110, 2: 160, 4: 300, 8: 350}
"""JEDEC's tRFC by a chip's gigabits. Later editions allow 260 ns at 4."""


def chip(board: Board) -> Any:
    dram = board.parts.dram
    kind: Any = getattr(modules, dram.chip, None)
    if getattr(kind, "memtype", None) != dram.kind or not hasattr(kind, "nrows"):
        raise InputError(f"LiteDRAM knows no {dram.kind} chip {dram.chip}; name one of litedram.modules.")
    if (size := kind.nbanks * kind.nrows * kind.ncols * dram.bits // 8) != board.dram_bytes:
        raise InputError(f"{dram.bits} bits of {dram.chip} hold {size >> 20} MB; correct its megabytes.")
    if dram.kind == "SDR":
        return kind(board.system_mhz * 1e6, "1:1")
    return with_short_refresh(kind(board.system_mhz * 1e6, "1:2"))


def with_short_refresh(module: Any) -> Any:
    """The DDR3 module, with its refresh timed in nanoseconds.

    LiteDRAM has it for many chips in clocks of 800 MHz, and counts as many of ours, which are five times as
    long. The chip is taken to be 16 bits wide: a narrower one is smaller, and done sooner.
    """
    gigabits = module.nbanks * module.nrows * module.ncols * 16 >> 30
    if gigabits in DDR3_REFRESH_NS:
        timing = module.timing_settings
        timing.tRFC = min(timing.tRFC, module.ns_to_cycles(DDR3_REFRESH_NS[gigabits]))
    return module


def phy(board: Board, pads: Any) -> Any:
    dram = board.parts.dram
    found = {"bits": len(pads.dq), "byte_masks": hasattr(pads, "dm")}
    for field, value in found.items():
        if getattr(dram, field) != value:
            raise InputError(f"The pins of {board.name} ask for {field} = {str(value).lower()} in [dram].")
    return (GENSDRPHY if dram.kind == "SDR" else ECP5DDRPHY)(pads, board.system_mhz * 1e6)


def loose_pads(board: Board) -> Any:
    """Pins of the right widths that lead nowhere."""
    dram, geometry = board.parts.dram, chip(board).geom_settings
    widths = {"a": geometry.addressbits, "ba": geometry.bankbits, "dq": dram.bits, "dqs_p": dram.bits // 8}
    widths |= dict.fromkeys(("clk_p", "ras_n", "cas_n", "we_n"), 1)
    return Record([*widths.items(), *[("dm", dram.bits // 8)] * dram.byte_masks])
