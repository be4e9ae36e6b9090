"""The MAC array that convolutions, depthwise and fully connected layers and elementwise sums all share."""

from litex.gen import LiteXModule
from migen import Array, C, Cat, Mux, Signal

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
    wire,
)
from litenpu.cores.primitives import MULTIPLIER_LATENCY, Primitives
from litenpu.formats.commands import ACCUMULATOR_BITS
from litenpu.formats.config import Config

FACTOR_BITS = 10
STEP_BITS = 21
"""Holds any one step's sum. Partial sums may wrap; that cancels."""
_NO_STEP = 3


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
        self.latency = summed + 2
        valid = valid_chain(self, sink.valid, self.latency)
        multiplying = register(self, any_of(valid[:MULTIPLIER_LATENCY]), 1)
        carry(self, sink, source, self.latency, "group_end", "tail")
        self.comb += [
            source.valid.eq(valid[-1] & delayed(self, sink.last, self.latency)),
            self.busy.eq(any_of(valid)),
        ]

        def stage(value: Value, bits: int, position: int) -> Value:
            return register(self, value, bits, primitives.inner_enable(valid[position]))

        # A step without weights uses the first multiplier of each column alone.
        unweighted = register(self, ~sink.weighted, 1)

        def dot(pairs: list[tuple[Value, Value]]) -> Value:
            terms = [
                primitives.multiply(self, a, b, FACTOR_BITS, multiplying, unweighted if index else None)
                for index, (a, b) in enumerate(pairs)
            ]
            for position in range(1 + MULTIPLIER_LATENCY, summed):
                terms = [
                    stage(sext(a, STEP_BITS) + sext(b, STEP_BITS), STEP_BITS, position)
                    for a, b in zip(terms[::2], terms[1::2], strict=True)
                ]
            return sext(terms[0], STEP_BITS)

        def weight(column: int, row: int) -> Value:
            """A weight, or what takes its place. At least one of the two is zero."""
            value = weights[column * config.rows + row] if row < config.rows else C(0, 8)
            pair, odd = divmod(row, 2)
            if pair == 0:
                value = wire(self, Mux(sink.weighted, value, 0), 8)
            if odd and pair < config.taps:
                value = sext(value, 9) | members(sink, "tap")[pair * config.cols + column]
            elif row == 0:
                value = sext(value, 9) | members(sink, "factor")[column]
            return sext(stage(value, len(value), 0), FACTOR_BITS)

        inputs = [sext(stage(value, len(value), 0), FACTOR_BITS) for value in members(sink, "input")]
        inputs += [C(0, FACTOR_BITS)] * (config.rows % 2)
        pairs = list(zip(inputs[::2], inputs[1::2], strict=True))
        input_term = dot(pairs) if config.rows > 1 else 0

        # Between steps the addend is zero, and a sum's first step clears the accumulator a cycle ahead. So
        # the accumulators need neither an enable nor a multiplexer.
        shift = register(self, Mux(valid[summed], delayed(self, sink.shift, summed), _NO_STEP), 2)
        clear = register(self, valid[summed] & delayed(self, sink.first, summed), 1)
        for column, result in enumerate(members(source, "value")):
            total = dot(
                [
                    (x0 + weight(column, 2 * j + 1), x1 + weight(column, 2 * j))
                    for j, (x0, x1) in enumerate(pairs)
                ]
            )
            total = stage(total - input_term, STEP_BITS, summed)
            bits = STEP_BITS + 16
            shifted = [sext(total, bits), sext(Cat(C(0, 8), total), bits), Cat(C(0, 16), total), 0]
            addend = register(self, Array(shifted)[shift], bits)
            accumulator = register(self, Mux(clear, 0, result), ACCUMULATOR_BITS, name="accumulator")
            self.comb += result.eq(accumulator + sext(addend, ACCUMULATOR_BITS))
