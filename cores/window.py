"""The window reader: turns a COMPUTE command and its segments into steps."""

from litex.gen import LiteXModule
from migen import Cat, If, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Loop,
    Value,
    any_of,
    copy,
    data_signal,
    decode,
    endpoint,
    fields,
    fired,
    register,
    sext,
    signed_less,
    valid_chain,
    wire,
)
from litenpu.cores.payloads import COLUMN_BITS, MAP_ADDRESS_BITS
from litenpu.cores.records import RecordMemory
from litenpu.formats.commands import Operand, Segment, awaits_ring
from litenpu.formats.config import Config

ROW_BITS = 18

VISIT = [
    ("entry", 9),
    ("row", ROW_BITS),
    ("base", MAP_ADDRESS_BITS + 1),
    ("column", COLUMN_BITS),
    ("group_column", MAP_ADDRESS_BITS),
    ("weight", 16),
    ("warmup", 1),
    ("group_end", 1),
    ("tail", 1),
]
"""One segment at one window position. `first` and `last` mark the ends of the segment list."""


class WindowWalker(LiteXModule):
    """The loops over rows, groups, pixels and segments; it only adds.

    `start` begins the command. `source` gives one `VISIT` a cycle and can stall. In a ring, each row waits
    (`starved`) for two cycles, and if a load fills the ring, until `rows_written` covers its window.
    """

    def __init__(self, command: Value) -> None:
        self.start = Signal()
        self.rows_written = Signal(16)
        self.source = source = endpoint(VISIT)
        self.starved = Signal()
        self.busy = Signal()

        segments, pixels, groups, rows = loops = [
            Loop(count) for count in (command.segments, command.pixels, command.groups, command.rows)
        ]
        first_entry = data_signal(9, "first_entry")
        first_column = data_signal(COLUMN_BITS, "first_column")
        warmup = data_signal(2, "warmup")
        needed = data_signal(ROW_BITS, "needed")
        moved = Signal()
        in_ring = command.ring_bytes != 0
        loading = register(self, awaits_ring(command), 1, name="loading")
        covered = register(
            self,
            ~signed_less(Cat(self.rows_written, 0), needed)
            | (self.rows_written == command.height)
            | ~loading,
            1,
        )
        self.comb += [
            source.valid.eq(self.busy & ~self.starved),
            source.last.eq(segments.last),
            source.warmup.eq(warmup != 0),
            source.group_end.eq(pixels.last),
            source.tail.eq(groups.last),
        ]

        begin_row = [
            [target.eq(command.segment) for target in (source.entry, first_entry)],
            [target.eq(command.left) for target in (source.column, first_column)],
            source.group_column.eq(0),
            source.weight.eq(command.weight),
            warmup.eq(command.warmup),
            source.first.eq(1),
            moved.eq(1),
        ]
        next_row = [
            begin_row,
            rows.advance(),
            source.row.eq(source.row + command.row_stride),
            needed.eq(needed + command.row_stride),
            source.base.eq(source.base[:MAP_ADDRESS_BITS] + command.row_step),
            self.starved.eq(in_ring & ~rows.last),
            self.busy.eq(~rows.last),
        ]
        next_group = [
            groups.advance(),
            [target.eq(first_entry + command.segment_step) for target in (source.entry, first_entry)],
            [target.eq(first_column + command.group_step) for target in (source.column, first_column)],
            source.group_column.eq(source.group_column + command.group_step),
            source.weight.eq(source.weight + command.weight_step),
            warmup.eq(command.warmup),
            If(groups.last, next_row),
        ]
        next_pixel = [
            pixels.advance(),
            source.entry.eq(first_entry),
            source.column.eq(source.column + command.pixel_step),
            If(source.warmup, warmup.eq(warmup - 1)),
            If(pixels.last, next_group),
        ]
        self.sync += [
            moved.eq(0),
            If(moved & (source.base >= command.ring_end), source.base.eq(source.base - command.ring_bytes)),
            If(covered & ~moved, self.starved.eq(0)),
            If(
                fired(source),
                segments.advance(),
                source.entry.eq(source.entry + 1),
                source.first.eq(segments.last),
                If(segments.last, next_pixel),
            ),
            If(
                self.start,
                [loop.restart() for loop in loops],
                begin_row,
                source.row.eq(sext(command.top, ROW_BITS)),
                needed.eq(sext(command.top, ROW_BITS) + command.span),
                source.base.eq(command.source),
                self.starved.eq(in_ring),
                self.busy.eq(1),
            ),
        ]


class WindowReader(LiteXModule):
    """Looks up each visited segment and counts out its steps.

    `fill` writes the segment memory. `source` gives one `STEP` a cycle, from five cycles after
    `walker.start`, and can stall.
    """

    def __init__(self, config: Config, command: Value) -> None:
        self.source = source = endpoint(payloads.STEP)
        self.busy = Signal()

        self.walker = WindowWalker(command)
        self.segments = RecordMemory(config, Segment.layout(config), 1, config.segment_entries)
        self.fill = self.segments.fill

        advance = self.walker.source.ready
        valid = valid_chain(self, self.walker.source.valid, 3, advance)
        self.comb += self.busy.eq(any_of([self.walker.busy, *valid[1:], source.valid]))

        # Two cycles: read the segment.
        segment = fields(Segment.layout(config))
        (stored,) = self.segments.fetch(advance & valid[0], self.walker.source.entry)
        self.sync += If(advance, decode(Segment.layout(config), segment, stored))
        visit = self.walker.source
        for _ in range(2):
            earlier, visit = visit, endpoint(VISIT)
            self.sync += If(advance, copy(earlier, visit, "first", "last", *(name for name, _ in VISIT)))

        # One cycle: add it to the window's position.
        placed = endpoint([*payloads.STEP, ("warmup", 1), ("count", 8), ("row", ROW_BITS)])
        base = data_signal(MAP_ADDRESS_BITS + 1, "base")
        self.sync += If(
            advance,
            copy(visit, placed, "first", "last", "warmup", "group_end", "tail"),
            copy(segment, placed, "fixed", "unsigned", "operand", "shift", "count"),
            placed.row.eq(visit.row + segment.row),
            base.eq(Mux(segment.fixed, 0, visit.base[:MAP_ADDRESS_BITS]) + segment.row_offset),
            placed.column.eq(Mux(segment.fixed, visit.group_column, visit.column) + segment.column),
            placed.weight.eq(Mux(segment.operand == Operand.WEIGHTS, visit.weight, 0) + segment.weight),
        )

        # The steps. Flags that matter only on a segment's last step are worked out a step ahead.
        steps = Loop(placed.count)
        ends_sum, ends_row, silent = (data_signal(1, name) for name in ("ends_sum", "ends_row", "silent"))
        quiet = wire(self, placed.warmup | command.hold, 1)
        self.comb += [
            advance.eq(~source.valid | (steps.last & source.ready)),
            source.row_end.eq(ends_row & steps.last),
        ]
        self.sync += If(
            advance,
            source.valid.eq(valid[3]),
            steps.restart(),
            copy(placed, source, "column", "fixed", "unsigned", "operand", "weight", "shift", "tail"),
            source.base.eq(Mux((base >= command.ring_end) & ~placed.fixed, base - command.ring_bytes, base)),
            source.outside.eq(placed.row >= command.height),
            source.first.eq((placed.first | command.each) & ~command.resume),
            source.last.eq((command.each | (placed.last & (placed.count == 1))) & ~quiet),
            silent.eq(quiet),
            ends_sum.eq(placed.last),
            ends_row.eq(placed.last & placed.group_end & placed.tail),
        ).Elif(
            source.ready,
            steps.advance(),
            source.column.eq(source.column + command.step),
            If(source.operand == Operand.WEIGHTS, source.weight.eq(source.weight + 1)),
            source.first.eq(command.each & ~command.resume),
            source.last.eq((command.each | (ends_sum & (steps.left == 2))) & ~silent),
        )
        ends_group = register(self, placed.last & placed.group_end, 1, advance)
        self.comb += source.group_end.eq(ends_group & steps.last)
