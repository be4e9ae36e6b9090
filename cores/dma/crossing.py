"""The clock domain crossing between the engine and the DRAM port."""

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import ClockDomainsRenamer

from litenpu.cores import payloads
from litenpu.cores.hdl import Payload, Value
from litenpu.cores.hdl.primitives import stored_in


class Crossing(LiteXModule):
    """`reads` and `writes` lead from `core` to `sys`, and `data` back. Both domains are reset together.

    Each takes about three cycles of its reader's clock, and can stall.
    `reads` is short, so that the program's own bursts wait behind few others.
    """

    def __init__(self) -> None:
        def queue(name: str, payload: Payload, depth: int, write: str, read: str) -> Value:
            fifo = stored_in("distributed", f"crossing_{name}", stream.AsyncFIFO(payload, depth))
            return ClockDomainsRenamer({"write": write, "read": read})(fifo)

        self.reads = queue("reads", payloads.DRAM_READ, 4, "core", "sys")
        self.writes = queue("writes", payloads.DRAM_WRITE, 16, "core", "sys")
        self.data = queue("data", payloads.DRAM_DATA, 16, "sys", "core")
