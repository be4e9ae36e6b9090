"""The loop nest of a COMPUTE, down to its segments."""

from litex.gen import LiteXModule
from migen import Cat, If, Signal

from litenpu.cores.hdl import (
    Loop,
    Payload,
    Value,
    data_signal,
    endpoint,
    fired,
    register,
    sext,
    signal,
    signed_less,
)
from litenpu.cores.payloads import ROW_BITS
from litenpu.formats.commands import COUNT_BITS, Compute, awaits_ring
from litenpu.formats.config import Config


def visit_payload(config: Config) -> Payload:
    """One segment at one window position. `first` and `last` mark the ends of the segment list."""
    return [
        ("entry", config.segment_bits),
        ("row", ROW_BITS),
        ("base", config.map_bits + 1),
        ("column", Compute.layout(config)["left"].bits),
        ("group_column", config.column_bits),
        ("weight", config.weight_bits),
        ("warmup", 1),
        ("group_end", 1),
        ("tail", 1),
    ]


class WindowWalker(LiteXModule):
    """The loops over rows, groups, pixels and segments; it only adds.

    `start` begins the command. `source` gives one visit a cycle and can stall. In a ring, each row waits
    (`starved`) for two cycles, and if a load fills the ring, until `rows_written` covers its window.
    """

    def __init__(self, config: Config, command: Value) -> None:
        self.start = Signal()
        self.rows_written = Signal(COUNT_BITS)
        self.source = source = endpoint(visit_payload(config))
        self.starved = Signal()
        self.busy = Signal()

        segments, pixels, groups, rows = loops = [
            Loop(self, name, getattr(command, name)) for name in ("segments", "pixels", "groups", "rows")
        ]
        first_entry = data_signal(self, "first_entry", len(source.entry))
        first_column = data_signal(self, "first_column", len(source.column))
        warmup = data_signal(self, "warmup_left", len(command.warmup))
        needed = data_signal(self, "rows_needed", ROW_BITS)
        moved = signal(self, "moved")
        in_ring = command.ring_bytes != 0
        loading = register(self, "loading", awaits_ring(command), 1)
        arrived = ~signed_less(Cat(self.rows_written, 0), needed) | (self.rows_written == command.height)
        covered = register(self, "covered", arrived | ~loading, 1)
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
            source.base.eq(source.base[: config.map_bits] + command.row_step),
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
