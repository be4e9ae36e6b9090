"""A queue in LUT RAM whose handshakes are registers."""

from litex.gen import LiteXModule
from migen import Cat, If, Memory, Replicate

from litenpu.cores.hdl import Payload, endpoint, fired, log2, signal
from litenpu.cores.hdl.primitives import stored_in


class Queue(LiteXModule):
    """Holds `depth` items, a power of two, for a cycle or more; both sides can stall.

    The payload of `source` comes straight from the RAM, so it should go straight to a register.
    """

    def __init__(self, name: str, payload: Payload, depth: int) -> None:
        self.sink = sink = endpoint(payload)
        self.source = source = endpoint(payload)

        entering, leaving = (Cat(getattr(port, field) for field, _ in payload) for port in (sink, source))
        memory = Memory(len(entering), depth)
        write, read = memory.get_port(write_capable=True), memory.get_port(async_read=True)
        self.specials += memory, write, read
        stored_in("distributed", name, self)

        head, tail = signal(self, "head", log2(depth)), signal(self, "tail", log2(depth))
        level, full = signal(self, "level", log2(depth) + 1), signal(self, "full")
        push, pop = fired(sink), fired(source)
        self.comb += [
            write.adr.eq(tail),
            write.dat_w.eq(entering),
            write.we.eq(push),
            read.adr.eq(head),
            leaving.eq(read.dat_r),
            sink.ready.eq(~full),
        ]
        self.sync += [
            If(push, tail.eq(tail + 1)),
            If(pop, head.eq(head + 1)),
            level.eq(level + Cat(push ^ pop, Replicate(pop & ~push, log2(depth)))),
            source.valid.eq(push | (level[1:] != 0) | (source.valid & ~source.ready)),
            full.eq(level[-1] | (push & (level[:-1] == depth - 1))),
        ]
