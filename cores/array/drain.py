"""Takes finished sums off the accumulators and feeds them to the lanes."""

from litex.gen import LiteXModule
from migen import If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import Value, copy, data_signal, endpoint, log2, members, register
from litenpu.formats.commands import ACCUMULATOR_BITS
from litenpu.formats.config import Config


class Drain(LiteXModule):
    """Copies all columns at once, so the array goes on, and shifts them out `config.lanes` a cycle.

    The first beat leaves a cycle after `sink`, with its entry in the constant memory. It never stalls: the
    pacer keeps sums far enough apart.
    """

    def __init__(self, config: Config, command: Value) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.sums(config))
        self.source = source = endpoint(payloads.raw_beat(config))

        lanes = config.lanes
        held = members(source, "value") + [
            data_signal(self, f"held{at}", ACCUMULATOR_BITS) for at in range(lanes, config.cols)
        ]
        columns = data_signal(self, "columns_left", len(command.group_width))
        first_constant = data_signal(self, "first_constant", len(source.constant))
        beats = register(self, "beats", (command.group_width + (lanes - 1)) >> log2(lanes), len(columns) + 1)
        self.comb += [source.last.eq(columns <= lanes), source.count.eq(Mux(source.last, columns, lanes))]
        sums = members(sink, "value")
        following = [Mux(sink.valid, value, far) for value, far in zip(sums, held[lanes:], strict=False)]
        moves = [place.eq(value) for place, value in zip(held, following + sums[-lanes:], strict=True)]
        self.sync += [
            # Only what the lanes see has to hold still between sums.
            If(sink.valid | source.valid, moves[:lanes]),
            moves[lanes:],
            If(
                sink.valid,
                source.valid.eq(1),
                columns.eq(Mux(sink.tail, command.tail, command.group_width)),
                source.constant.eq(first_constant),
                copy(sink, source, *payloads.names(payloads.LINE_FLAGS)),
                If(
                    sink.group_end & ~command.uniform,
                    first_constant.eq(Mux(sink.tail, command.constant, first_constant + beats)),
                ),
            ).Elif(
                source.valid,
                source.valid.eq(~source.last),
                columns.eq(columns - lanes),
                If(~command.uniform, source.constant.eq(source.constant + 1)),
            ),
            If(self.start, first_constant.eq(command.constant)),
        ]
