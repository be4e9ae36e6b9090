"""The read-only record at a fixed address from which a host learns everything else."""

import struct
from collections.abc import Callable
from typing import Any

from litex.gen import LiteXModule
from litex.soc.interconnect import wishbone
from migen import Case, log2_int

from litenpu.formats.protocol import DESCRIPTOR

REGION_BYTES = 1 << (DESCRIPTOR.size - 1).bit_length()


class Descriptor(LiteXModule):
    """Answers on `bus` in one cycle, from logic instead of a block RAM.

    `contents` is called when the SoC is finalised, because registers have no addresses before that.
    """

    def __init__(self, contents: Callable[[], bytes]) -> None:
        self.bus: Any = wishbone.Interface(data_width=32, address_width=32, addressing="word")
        self._contents = contents

    def do_finalize(self) -> None:
        bus = self.bus
        words = struct.iter_unpack("<I", self._contents().ljust(REGION_BYTES, b"\0"))
        self.sync += [
            bus.ack.eq(bus.cyc & bus.stb & ~bus.ack),
            Case(
                bus.adr[: log2_int(REGION_BYTES // 4)], {i: bus.dat_r.eq(w) for i, (w,) in enumerate(words)}
            ),
        ]
