"""Gives results their addresses, and packs them into pieces."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import Loop, Value, data_signal, endpoint, log2, members, register, signal, wire
from litenpu.formats.commands import ADDRESS_BITS
from litenpu.formats.config import Config


class Packer(LiteXModule):
    """From beats on `sink` to pieces on `source`. `start` sets the first address. It never stalls.

    A piece leaves a cycle after the beat that fills it or ends a sum. A function's lines count as groups.
    """

    def __init__(self, config: Config, command: Value) -> None:
        most = payloads.piece_bytes(config)
        self.start = Signal()
        self.sink = sink = endpoint(payloads.beat(config))
        self.source = source = endpoint(payloads.piece(most))

        lanes, values, wide = config.lanes, members(sink, "value"), command.wide_output
        filled = signal(self, "filled", log2(most))
        size = wire(self, "size", filled + (sink.count << wide), len(source.size))
        complete = sink.last | size[-1]

        def byte(index: int) -> Value:
            due = Mux(wide, filled == index - index % (2 * lanes), filled == index - index % lanes)
            half = values[index // 2 % lanes][8 * (index % 2) :][:8]
            return register(
                self, f"byte{index}", Mux(wide, half, values[index % lanes][:8]), 8, sink.valid & due
            )

        self.comb += source.data.eq(Cat(byte(index) for index in range(most)))

        lines = Mux(command.function, command.pixels, command.groups)
        pixels = Loop(self, "pixels", command.out_pixels)
        groups = Loop(self, "groups", register(self, "groups", lines, len(command.pixels)))
        row, group, pixel = (
            data_signal(self, f"{name}_address", ADDRESS_BITS) for name in ("row", "group", "pixel")
        )
        pieces = signal(self, "pieces", max(1, log2(2 * config.cols // most)))
        next_row = [address.eq(row + command.out_row_step) for address in (row, group, pixel)]
        next_group = [address.eq(group + command.out_group_step) for address in (group, pixel)]
        self.sync += [
            source.valid.eq(sink.valid & complete),
            If(
                sink.valid,
                source.address.eq(pixel + (pieces << log2(most))),
                source.size.eq(size),
                filled.eq(size),
                pieces.eq(pieces + size[-1]),
                If(
                    sink.last,
                    filled.eq(0),
                    pieces.eq(0),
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
