"""What ends an instruction: the reduction over a line, the clamp and the measure."""

from litex.gen import LiteXModule
from migen import Array, C, If, Mux

from litenpu.cores.hdl import Value, data_signal, register, sext, signal, signed_less, tree
from litenpu.formats.commands import ACCUMULATOR_BITS, RESULT_BITS
from litenpu.formats.functions import COMPARED_BITS, REGISTER_BITS, Reduce

INDEX_BITS = 20
"""Holds the place of any element in a line that fits the map memory."""


class Result(LiteXModule):
    """`self.value` follows `value`, with its `valid` and `line_end`, by `LATENCY` cycles."""

    LATENCY = 5

    def __init__(
        self, command: Value, instruction: Value, valid: Value, line_end: Value, value: Value, enable: Value
    ) -> None:
        def stage(name: str, value: Value, bits: int) -> Value:
            return register(self, name, value, bits, enable)

        total, least = data_signal(self, "total", ACCUMULATOR_BITS), data_signal(self, "least", COMPARED_BITS)
        index, place = signal(self, "index", INDEX_BITS), data_signal(self, "place", INDEX_BITS)
        first, adding = signal(self, "first", reset=1), signal(self, "adding")
        self.sync += If(
            valid,
            first.eq(line_end),
            adding.eq(~line_end & (instruction.reduce == Reduce.SUM)),
            index.eq(Mux(line_end, 0, index + 1)),
            total.eq(Mux(adding, total, 0) + sext(value, len(total))),
            If(first | signed_less(value[:COMPARED_BITS], least), least.eq(value), place.eq(index)),
        )
        reduced = Array([total, total, sext(least, len(total)), place])[instruction.reduce]
        reduced = stage("reduced", reduced, len(total))

        def beyond(bits: int) -> Value:
            return (reduced[bits - 1 :] != 0) & (reduced[bits - 1 :] != (1 << len(total) - bits + 1) - 1)

        narrow, limit = instruction.narrow, 1 << REGISTER_BITS - 1
        huge = stage("huge", Mux(narrow, beyond(RESULT_BITS), beyond(REGISTER_BITS)), 1)
        below = stage("below", signed_less(reduced[:RESULT_BITS], command.low), 1)
        above = stage("above", signed_less(command.high, reduced[:RESULT_BITS]), 1)
        negative, unclamped = stage("negative", reduced[-1], 1), stage("unclamped", reduced, REGISTER_BITS)
        low = register(self, "low", Mux(narrow, sext(command.low, REGISTER_BITS), limit), REGISTER_BITS)
        high = register(
            self, "high", Mux(narrow, sext(command.high, REGISTER_BITS), limit - 1), REGISTER_BITS
        )
        clamped = Mux(Mux(huge, negative, narrow & below), low, unclamped)
        clamped = stage(
            "clamped", Mux(Mux(huge, negative == 0, narrow & above), high, clamped), REGISTER_BITS
        )

        places = [(clamped[bit], C(bit + 1)) for bit in range(REGISTER_BITS)]
        some, length = tree(lambda low, high: (low[0] | high[0], Mux(high[0], high[1], low[1])), places)
        self.value = stage("value", Mux(instruction.measure, Mux(some, length, 0), clamped), REGISTER_BITS)
