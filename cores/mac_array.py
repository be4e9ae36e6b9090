"""The MAC array that convolutions, depthwise and fully connected layers and elementwise sums all share."""

from litex.gen import LiteXModule
from migen import Array, C, Cat, If, Mux, Signal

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
    sext,
    valid_chain,
)
from litenpu.cores.primitives import MULTIPLIER_LATENCY, Primitives
from litenpu.formats.commands import ACCUMULATOR_BITS
from litenpu.formats.config import Config

FACTOR_BITS = 10
STEP_BITS = 21
"""Holds any one step's sum. Partial sums may wrap; that cancels."""


class MacArray(LiteXModule):
    """Accumulates one step a cycle in every column, and never stalls.

    `sink` takes operands, with the step's `weights` (bytes, column by column) in the same cycle. `source`
    gives the sums for one cycle, `latency` cycles after a step with `last`.

    Winograd's inner product gives two MACs a multiplier:
    (x0 + w1) * (x1 + w0) = x0 * w0 + x1 * w1 + x0 * x1 + w0 * w1. One extra column computes the input term
    for all others, and the weight term is left to the bias. In a depthwise step the inputs are zero and a
    column's own tap takes the place of w1.
    """

    def __init__(self, config: Config, weights: list[Value], primitives: Primitives) -> None:
        self.sink = sink = endpoint(payloads.operands(config))
        self.source = source = endpoint(payloads.sums(config))
        self.busy = Signal()

        summed = 1 + MULTIPLIER_LATENCY + log2(config.pairs)
        self.latency = summed + 3
        valid = valid_chain(self, sink.valid, self.latency)
        multiplying = register(self, any_of(valid[:MULTIPLIER_LATENCY]), 1)
        carry(self, sink, source, self.latency, "group_end", "tail")
        self.comb += [
            source.valid.eq(valid[-1] & delayed(self, sink.last, self.latency)),
            self.busy.eq(any_of(valid)),
        ]

        def dot(pairs: list[tuple[Value, Value]]) -> Value:
            terms = [primitives.multiply(self, a, b, FACTOR_BITS, multiplying) for a, b in pairs]
            for enable in valid[1 + MULTIPLIER_LATENCY : summed]:
                terms = [
                    register(self, sext(a, STEP_BITS) + sext(b, STEP_BITS), STEP_BITS, enable, "partial")
                    for a, b in zip(terms[::2], terms[1::2], strict=True)
                ]
            return sext(terms[0], STEP_BITS)

        def factor(value: Value) -> Value:
            return sext(register(self, value, len(value), sink.valid, "operand"), FACTOR_BITS)

        def weight(column: int, row: int, instead: Value) -> Value:
            """A weight. `instead` is zero unless it replaces the weight, and then the weight is."""
            stored = weights[column * config.rows + row] if row < config.rows else C(0, 8)
            if instead is None:
                return factor(Mux(sink.weighted, stored, 0))
            return factor(Mux(sink.weighted, sext(stored, 9), 0) | instead)

        inputs = [factor(value) for value in members(sink, "input")]
        inputs += [C(0, FACTOR_BITS)] * (config.rows % 2)
        input_pairs = list(zip(inputs[::2], inputs[1::2], strict=True))
        input_term = dot(input_pairs) if config.rows > 1 else 0

        shift, first = delayed(self, sink.shift, summed + 1), delayed(self, sink.first, summed + 2)
        for column, accumulator in enumerate(members(source, "value")):
            taps = members(sink, "tap")[column :: config.cols] + [None] * config.pairs
            factors = [members(sink, "factor")[column]] + [None] * config.pairs
            total = dot(
                [
                    (
                        x0 + weight(column, 2 * pair + 1, taps[pair]),
                        x1 + weight(column, 2 * pair, factors[pair]),
                    )
                    for pair, (x0, x1) in enumerate(input_pairs)
                ]
            )
            total = register(self, total - input_term, STEP_BITS, valid[summed], "total")
            bits = STEP_BITS + 16
            shifted = Array([sext(total, bits), sext(Cat(C(0, 8), total), bits), Cat(C(0, 16), total)])[shift]
            addend = sext(register(self, shifted, bits, valid[summed + 1], "addend"), ACCUMULATOR_BITS)
            self.sync += If(valid[summed + 2], accumulator.eq(Mux(first, 0, accumulator) + addend))
