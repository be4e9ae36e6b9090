"""Fetches each step's elements, injects padding, and keeps the depthwise window."""

from litex.gen import LiteXModule
from migen import Cat, If, Memory, Mux, Signal

from litenpu.cores import payloads
from litenpu.cores.hdl import (
    Value,
    any_of,
    carry,
    delayed,
    endpoint,
    log2,
    members,
    register,
    valid_chain,
    wire,
)
from litenpu.cores.line_buffer import LineBuffer
from litenpu.cores.payloads import COLUMN_BITS
from litenpu.cores.weights import WeightMemory
from litenpu.formats.commands import Operand
from litenpu.formats.config import MAX_DELAY, Config


class OperandFetch(LiteXModule):
    """From steps to the array's operands, `LATENCY` cycles later, with `weights.data` beside them.

    It never stalls. `row_read` pulses once the last step of a row of sums has read the line buffer. In a
    cycle without a step, `peek` reads `peek_address` into `line_buffer.data` instead, `PEEK_LATENCY` later.
    """

    PEEK_LATENCY = 1 + LineBuffer.LATENCY
    LATENCY = PEEK_LATENCY + 2

    def __init__(self, config: Config, command: Value) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.STEP)
        self.source = source = endpoint(payloads.operands(config))
        self.row_read = Signal()
        self.peek = Signal()
        self.peek_address = Signal(payloads.MAP_ADDRESS_BITS)
        self.busy = Signal()

        self.line_buffer = LineBuffer(config)
        self.weights = WeightMemory(config)

        valid = valid_chain(self, sink.valid, self.LATENCY)
        carry(self, sink, source, self.LATENCY, "first", "last", *(name for name, _ in payloads.STEP_FLAGS))
        self.comb += [
            source.valid.eq(valid[-1]),
            self.busy.eq(any_of(valid)),
            self.row_read.eq(valid[3] & delayed(self, sink.row_end, 3)),
        ]
        self.sync += [
            self.line_buffer.read.eq(sink.valid | self.peek),
            self.line_buffer.address.eq(Mux(sink.valid, sink.base + sink.column, self.peek_address)),
        ]

        # The weights are read just in time to leave with the elements.
        ahead = self.LATENCY - WeightMemory.LATENCY
        operand, weight = delayed(self, sink.operand, ahead), delayed(self, sink.weight, ahead)
        self.comb += [
            self.weights.read.eq(valid[ahead] & (operand == Operand.WEIGHTS)),
            self.weights.address.eq(weight),
        ]
        operand, immediate = delayed(self, operand, 1), delayed(self, weight[:9], 1)

        elements = self._elements(config, command)
        own = elements[: config.cols]
        stepping = valid[-2]
        taps = self._taps(config, command, own, stepping)
        previous = [register(self, element, 9, stepping) for element in own]
        self.sync += [
            source.weighted.eq(operand == Operand.WEIGHTS),
            [
                shared.eq(Mux(command.depthwise, 0, element))
                for shared, element in zip(members(source, "input"), elements, strict=False)
            ],
            [
                out.eq(Mux(command.depthwise, tap, 0))
                for out, tap in zip(members(source, "tap"), taps, strict=True)
            ],
            [
                factor.eq(
                    Mux(operand == Operand.WEIGHTS, 0, Mux(operand == Operand.PREVIOUS, before, immediate))
                )
                for factor, before in zip(members(source, "factor"), previous, strict=True)
            ],
        ]

    def _inside(self, config: Config, command: Value) -> Value:
        """One bit for each fetched byte, clear for padding, in step with the line buffer's data."""
        sink, size = self.sink, config.fetch_bytes

        def clamped(distance: Value) -> Value:
            distance = register(self, distance, COLUMN_BITS + 1)
            beyond = distance[log2(size) : -1] != 0
            return register(
                self, Mux(distance[-1], 0, Mux(beyond, size, distance[: log2(size)])), log2(size) + 1
            )

        column = Cat(sink.column, sink.column[-1])
        begin, end = clamped(-column), clamped(command.width - column)
        ones = (1 << size) - 1
        span = wire(self, (ones << begin) & ~(ones << end), size)
        inside = Mux(delayed(self, sink.fixed, 2), ones, Mux(delayed(self, sink.outside, 2), 0, span))
        return delayed(self, register(self, inside, size), self.PEEK_LATENCY - 3)

    def _elements(self, config: Config, command: Value) -> list[Value]:
        """The fetched bytes as 9-bit signed elements, a cycle after the line buffer's data."""
        inside = self._inside(config, command)
        unsigned = delayed(self, self.sink.unsigned, self.PEEK_LATENCY - 1)
        padding = register(self, Mux(unsigned, command.pad_low, command.pad_high), 8)
        unsigned = delayed(self, unsigned, 1)
        padded = [Mux(inside[index], byte, padding) for index, byte in enumerate(self.line_buffer.data)]
        elements = []
        for index in range(max(config.rows, config.cols)):
            byte = padded[index]
            if 0 < 2 * index < config.fetch_bytes:
                byte = Mux(command.wide_input, padded[2 * index], byte)
            byte = wire(self, byte, 8)
            elements.append(register(self, Cat(byte, byte[7] & ~unsigned), 9, name="element"))
        return elements

    def _taps(self, config: Config, command: Value, elements: list[Value], valid: Value) -> list[Value]:
        """The elements, then those of `delay` steps ago, and so on for each tap."""
        position = Signal(max=MAX_DELAY)
        following = wire(self, position + 1, len(position) + 1)
        sliding = valid & register(self, command.delay != 0, 1)
        self.sync += [
            If(sliding, position.eq(Mux(following == command.delay, 0, following))),
            If(self.start, position.eq(0)),
        ]
        taps = list(elements)
        for index in range((config.taps - 1) * config.cols):
            memory = Memory(9, MAX_DELAY, name="window")
            port = memory.get_port(write_capable=True, async_read=True)
            self.specials += memory, port
            self.comb += [port.adr.eq(position), port.we.eq(sliding), port.dat_w.eq(taps[index])]
            taps.append(port.dat_r)
        return taps
