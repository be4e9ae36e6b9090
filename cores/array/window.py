"""The window reader: turns a COMPUTE command and its segments into steps."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Replicate, Signal

from litenpu.cores import payloads
from litenpu.cores.array.walker import WindowWalker, visit_payload
from litenpu.cores.hdl import (
    Payload,
    Value,
    any_of,
    copy,
    data_signal,
    decode,
    endpoint,
    fields,
    fired,
    register,
    signal,
    valid_chain,
)
from litenpu.cores.hdl.queue import Queue
from litenpu.cores.memory.records import RecordMemory
from litenpu.cores.payloads import ROW_BITS
from litenpu.formats.commands import Operand, Segment
from litenpu.formats.config import Config

SEGMENTS_AHEAD = 16


def placed_payload(config: Config) -> Payload:
    """A segment's first step, but with the end flags of its last. A `silent` one finishes no sum."""
    count = Segment.layout(config)["count"].bits
    return [*payloads.step(config), ("count", count), ("single", 1), ("begins_sum", 1), ("silent", 1)]


class WindowReader(LiteXModule):
    """Looks up each visited segment and counts out its steps.

    `fill` writes the segment memory. `source` gives one step a cycle, from seven cycles after
    `walker.start`, and can stall. Segments wait in a queue, so a stall reaches the walker late.
    """

    def __init__(self, config: Config, command: Value) -> None:
        self.source = source = endpoint(payloads.step(config))
        self.busy = Signal()

        self.walker = WindowWalker(config, command)
        self.segments = RecordMemory(config, Segment.layout(config), 1, config.segment_entries)
        self.fill = self.segments.fill
        self.queue = Queue("placed_segments", placed_payload(config), SEGMENTS_AHEAD)
        self._place(config, command)
        self._count(command)

        # `ready` is two cycles behind, so it leaves room for two more.
        visit, ahead = self.walker.source, signal(self, "ahead", SEGMENTS_AHEAD.bit_length())
        more, fewer = self._visiting, valid_chain(self, "taken", fired(self.queue.source), 1)[1]
        self.sync += [
            ahead.eq(ahead + Cat(more ^ fewer, Replicate(fewer & ~more, len(ahead) - 1))),
            visit.ready.eq(ahead < SEGMENTS_AHEAD - 3),
        ]
        self.comb += self.busy.eq(any_of([self.walker.busy, more, ahead != 0, source.valid]))

    def _place(self, config: Config, command: Value) -> None:
        """Two cycles to read the segment, one to add it to the window's position, and one to wrap that."""
        visit, out = self.walker.source, self.queue.sink
        valid = valid_chain(self, "visiting", fired(visit), 4)
        self._visiting = valid[1]

        segment = fields(Segment.layout(config))
        (stored,) = self.segments.fetch(visit.valid, visit.entry)
        self.sync += decode(Segment.layout(config), segment, stored)
        for cycle in 1, 2:
            earlier, visit = visit, endpoint(visit_payload(config), f"visit_d{cycle}")
            self.sync += copy(earlier, visit, "first", "last", *payloads.names(visit_payload(config)))

        placed = endpoint(placed_payload(config), "placed")
        row, base = (
            data_signal(self, "placed_row", ROW_BITS),
            data_signal(self, "placed_base", config.map_bits + 1),
        )
        self.sync += [
            copy(visit, placed, "tail"),
            copy(segment, placed, "fixed", "unsigned", "operand", "shift", "count"),
            placed.single.eq(segment.count == 1),
            placed.silent.eq(visit.warmup),
            placed.begins_sum.eq(visit.first),
            placed.pixel_end.eq(visit.last),
            placed.group_end.eq(visit.last & visit.group_end),
            placed.row_end.eq(visit.last & visit.group_end & visit.tail),
            row.eq(visit.row + segment.row),
            base.eq(Mux(segment.fixed, 0, visit.base[: config.map_bits]) + segment.row_offset),
            placed.column.eq(Mux(segment.fixed, visit.group_column, visit.column) + segment.column),
            placed.weight.eq(Mux(segment.operand == Operand.WEIGHTS, visit.weight, 0) + segment.weight),
        ]
        self.sync += [
            copy(placed, out, *payloads.names(placed_payload(config))),
            out.base.eq(Mux((base >= command.ring_end) & ~placed.fixed, base - command.ring_bytes, base)),
            out.outside.eq(row >= command.height),
        ]
        self.comb += out.valid.eq(valid[-1])

    def _count(self, command: Value) -> None:
        """The steps. Flags that matter only on a segment's last step are worked out a step ahead."""
        placed, source = self.queue.source, self.source
        left, last = data_signal(self, "steps_left", len(placed.count)), data_signal(self, "last_step")
        names = "pixel_end", "group_end", "row_end"
        ends = {name: register(self, f"at_{name}", getattr(placed, name), 1, placed.ready) for name in names}
        silent = register(self, "silent", placed.silent, 1, placed.ready)
        self.comb += [
            placed.ready.eq(~source.valid | (last & source.ready)),
            [getattr(source, name).eq(flag & last) for name, flag in ends.items()],
        ]
        self.sync += If(
            placed.ready,
            copy(placed, source, "valid", "base", "column", "outside", "fixed", "unsigned"),
            copy(placed, source, "operand", "weight", "shift", "tail"),
            left.eq(placed.count),
            last.eq(placed.single),
            source.first.eq(placed.begins_sum | command.each),
            source.last.eq((command.each | (placed.pixel_end & placed.single)) & ~placed.silent),
        ).Elif(
            source.ready,
            left.eq(left - 1),
            last.eq(left == 2),
            source.column.eq(source.column + command.step),
            If(source.operand == Operand.WEIGHTS, source.weight.eq(source.weight + 1)),
            source.first.eq(command.each),
            source.last.eq((command.each | (ends["pixel_end"] & (left == 2))) & ~silent),
        )
