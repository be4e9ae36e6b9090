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
    signal,
    valid_chain,
    wire,
)
from litenpu.cores.memory.maps import MapMemory
from litenpu.cores.memory.weights import WeightMemory
from litenpu.cores.payloads import ELEMENT_BITS
from litenpu.formats.commands import IMMEDIATE_BITS, Operand
from litenpu.formats.config import MAX_DELAY, Config


class OperandFetch(LiteXModule):
    """From steps to the array's operands, `LATENCY` cycles later, with `weights.data` beside them.

    It never stalls. `row_read` pulses once the last step of a row of sums has read the map memory. In a
    cycle without a step, `peek` reads `peek_address` into `map.data` instead, `PEEK_LATENCY` later.
    """

    PEEK_LATENCY = 1 + MapMemory.LATENCY
    LATENCY = PEEK_LATENCY + 2

    def __init__(self, config: Config, command: Value) -> None:
        self.start = Signal()
        self.sink = sink = endpoint(payloads.step(config))
        self.source = source = endpoint(payloads.operands(config))
        self.row_read = Signal()
        self.peek = Signal()
        self.peek_address = Signal(config.map_bits)
        self.busy = Signal()

        self.map = MapMemory(config)
        self.weights = WeightMemory(config)

        valid = valid_chain(self, "valid", sink.valid, self.LATENCY)
        carry(self, sink, source, self.LATENCY, "first", "last", *payloads.names(payloads.STEP_FLAGS))
        self.comb += [
            source.valid.eq(valid[-1]),
            self.busy.eq(any_of(valid)),
            self.row_read.eq(valid[3] & delayed(self, "row_end", sink.row_end, 3)),
        ]
        self.sync += [
            self.map.read.eq(sink.valid | self.peek),
            self.map.address.eq(Mux(sink.valid, sink.base + sink.column, self.peek_address)),
        ]

        # The weights are read just in time to leave with the elements.
        ahead = self.LATENCY - WeightMemory.LATENCY
        operand = delayed(self, "operand", sink.operand, ahead)
        weight = delayed(self, "weight", sink.weight, ahead)
        self.comb += [
            self.weights.read.eq(valid[ahead] & (operand == Operand.WEIGHTS)),
            self.weights.address.eq(weight),
        ]
        operand = delayed(self, "fetched_operand", operand, WeightMemory.LATENCY - 1)
        immediate = delayed(self, "immediate", weight[:IMMEDIATE_BITS], WeightMemory.LATENCY - 1)

        elements = self._elements(config, command)
        own = elements[: config.cols]
        stepping = valid[-2]
        taps = self._taps(config, command, own, stepping)
        previous = [
            register(self, f"previous{at}", element, ELEMENT_BITS, stepping) for at, element in enumerate(own)
        ]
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
        """One bit for each fetched byte, clear for padding, in step with the map memory's data."""
        sink, size = self.sink, config.fetch_bytes

        def clamped(name: str, distance: Value) -> Value:
            distance = register(self, f"to_row_{name}", distance, len(sink.column) + 1)
            beyond = distance[log2(size) : -1] != 0
            within = Mux(distance[-1], 0, Mux(beyond, size, distance[: log2(size)]))
            return register(self, f"inside_{name}", within, size.bit_length())

        column = Cat(sink.column, sink.column[-1])
        begin, end = clamped("begin", -column), clamped("end", command.width - column)
        ones = (1 << size) - 1
        span = wire(self, "span", (ones << begin) & ~(ones << end), size)
        fixed, outside = delayed(self, "fixed", sink.fixed, 2), delayed(self, "outside", sink.outside, 2)
        inside = register(self, "inside_row", Mux(fixed, ones, Mux(outside, 0, span)), size)
        return delayed(self, "inside_row", inside, self.PEEK_LATENCY - 3)

    def _elements(self, config: Config, command: Value) -> list[Value]:
        """The fetched bytes as signed elements, a cycle after the map memory's data."""
        inside = self._inside(config, command)
        unsigned = delayed(self, "unsigned", self.sink.unsigned, self.PEEK_LATENCY - 1)
        padding = register(self, "padding", Mux(unsigned, command.pad_low, command.pad_high), 8)
        unsigned = register(self, "bytes_unsigned", unsigned, 1)
        padded = [Mux(inside[index], byte, padding) for index, byte in enumerate(self.map.data)]
        elements = []
        for index in range(max(config.rows, config.cols)):
            byte = padded[index]
            if 0 < 2 * index < config.fetch_bytes:
                byte = Mux(command.wide_input, padded[2 * index], byte)
            byte = wire(self, f"byte{index}", byte, 8)
            elements.append(register(self, f"element{index}", Cat(byte, byte[7] & ~unsigned), ELEMENT_BITS))
        return elements

    def _taps(self, config: Config, command: Value, elements: list[Value], valid: Value) -> list[Value]:
        """The elements, then those of `delay` steps ago, and so on for each tap."""
        position = signal(self, "tap_position", log2(MAX_DELAY))
        following = wire(self, "next_tap_position", position + 1, len(position) + 1)
        sliding = valid & register(self, "sliding", command.delay != 0, 1)
        self.sync += [
            If(sliding, position.eq(Mux(following == command.delay, 0, following))),
            If(self.start, position.eq(0)),
        ]
        taps = list(elements)
        for index in range((config.taps - 1) * config.cols):
            memory = Memory(ELEMENT_BITS, MAX_DELAY, name="taps")
            port = memory.get_port(write_capable=True, async_read=True)
            self.specials += memory, port
            self.comb += [port.adr.eq(position), port.we.eq(sliding), port.dat_w.eq(taps[index])]
            taps.append(port.dat_r)
        return taps
