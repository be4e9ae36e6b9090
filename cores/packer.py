"""Gives results their addresses, and packs them into pieces of up to a DMA word."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import Loop, Value, data_signal, endpoint, log2, members, register, wire
from litenpu.formats.commands import ADDRESS_BITS
from litenpu.formats.config import WORD_BYTES, Config


class Packer(LiteXModule):
    """A piece leaves a cycle after the beat that fills it or ends a sum. It never stalls."""

    def __init__(self, config: Config, command: Value) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.beat(config))
        self.source = source = endpoint(payloads.PIECE)

        lanes, values, wide = config.lanes, members(sink, "value"), command.wide_output
        filled = Signal(log2(WORD_BYTES))
        size = wire(self, filled + (sink.count << wide), len(source.size))
        complete = sink.last | size[-1]

        def byte(index: int) -> Value:
            due = Mux(wide, filled == index - index % (2 * lanes), filled == index - index % lanes)
            half = values[index // 2 % lanes][8 * (index % 2) :][:8]
            return register(self, Mux(wide, half, values[index % lanes][:8]), 8, sink.valid & due)

        self.comb += source.data.eq(Cat(byte(index) for index in range(WORD_BYTES)))

        pixels, groups = Loop(command.out_pixels), Loop(command.groups)
        row, group, pixel = (data_signal(ADDRESS_BITS, name) for name in ("row", "group", "pixel"))
        word = Signal(2)
        next_row = [address.eq(row + command.out_row_step) for address in (row, group, pixel)]
        next_group = [address.eq(group + command.out_group_step) for address in (group, pixel)]
        self.sync += [
            source.valid.eq(sink.valid & complete),
            If(
                sink.valid,
                source.address.eq(pixel + (word << log2(WORD_BYTES))),
                source.size.eq(size),
                filled.eq(size),
                word.eq(word + size[-1]),
                If(
                    sink.last,
                    filled.eq(0),
                    word.eq(0),
                    pixels.advance(),
                    pixel.eq(pixel + command.out_pixel_step),
                    If(pixels.last, groups.advance(), next_group, If(groups.last, next_row)),
                ),
            ),
            If(
                self.start,
                pixels.restart(),
                groups.restart(),
                [address.eq(command.address) for address in (row, group, pixel)],
            ),
        ]
