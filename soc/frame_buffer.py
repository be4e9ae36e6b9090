"""Holds Ethernet frames until they are known to be whole and ours."""

from liteeth.common import eth_phy_description
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import Cat, If, Memory, Signal
from migen.fhdl.specials import READ_FIRST

DEPTH = 1024
SHORTEST_WORDS = 15


class FrameBuffer(LiteXModule):
    """Passes on the frames to `mac_address` or to all that have a right CRC and at most `longest` words.

    LiteEth acts on a frame before its CRC has come, whatever its address, and runs it into the next one if
    it is too short or loses its end in a full FIFO. Here a frame is passed on whole, or not at all.

    sink    frames without preamble and CRC, with `error` on the last word; never stalls
    source  straight from a block RAM
    """

    def __init__(self, mac_address: int, longest: int) -> None:
        self.sink = sink = stream.Endpoint(eth_phy_description(32))
        self.source = source = stream.Endpoint(eth_phy_description(32))

        words = Memory(36, DEPTH)
        writer = words.get_port(write_capable=True, mode=READ_FIRST)
        reader = words.get_port(has_re=True, mode=READ_FIRST)
        self.specials += words, writer, reader  # as an attribute, LiteX would map it among the CSRs
        start, following = Signal(max=DEPTH), Signal(max=DEPTH)
        count, refused, refuse = Signal(max=longest + 1), Signal(), Signal()

        address = int.from_bytes(mac_address.to_bytes(6), "little")
        head, tail = sink.data, sink.data[:16]
        ours, everyones = Signal(), Signal()
        self.sync += [
            If(sink.valid & (count == 0), ours.eq(head == address % 2**32), everyones.eq(head == 2**32 - 1)),
            If(
                sink.valid & (count == 1),
                If(tail != address >> 32, ours.eq(0)),
                If(tail != 2**16 - 1, everyones.eq(0)),
            ),
        ]

        sound = (sink.error == 0) & (sink.last_be != 0) & (count >= SHORTEST_WORDS - 1)
        self.comb += [
            sink.ready.eq(1),
            following.eq(writer.adr + 1),
            refuse.eq(refused | (following == reader.adr) | (count == longest)),
            writer.dat_w.eq(Cat(sink.data, sink.last_be)),
            writer.we.eq(sink.valid),
        ]
        self.sync += If(
            sink.valid,
            refused.eq(refuse),
            If(~refuse, writer.adr.eq(following), count.eq(count + 1)),
            If(
                sink.last,
                refused.eq(0),
                count.eq(0),
                If(~refuse & sound & (ours | everyones), start.eq(following)).Else(writer.adr.eq(start)),
            ),
        )

        waiting = reader.adr != start
        self.comb += [
            reader.re.eq(~source.valid | source.ready),
            Cat(source.data, source.last_be).eq(reader.dat_r),
            source.last.eq(source.last_be != 0),
        ]
        self.sync += If(reader.re, source.valid.eq(waiting), If(waiting, reader.adr.eq(reader.adr + 1)))
