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
from litenpu.cores.hdl.primitives import MULTIPLIER_LATENCY, Primitives
from litenpu.cores.payloads import ELEMENT_BITS
from litenpu.formats.commands import ACCUMULATOR_BITS, NO_PRODUCTS
from litenpu.formats.config import Config

FACTOR_BITS = ELEMENT_BITS + 1
"""Holds an element plus a weight."""


def step_bits(config: Config) -> int:
    """Holds any one step's sum, and every bit of a product. Partial sums may wrap; that cancels."""
    return max(ELEMENT_BITS + 8 + log2(config.rows), 2 * FACTOR_BITS + 1)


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
        valid = valid_chain(self, "valid", sink.valid, self.latency)
        multiplying = register(self, "multiplying", any_of(valid[:MULTIPLIER_LATENCY]), 1)
        carry(self, sink, source, self.latency, *payloads.names(payloads.SUM_FLAGS))
        self.comb += [
            source.valid.eq(valid[-1] & delayed(self, "last", sink.last, self.latency)),
            self.busy.eq(any_of(valid)),
        ]

        def stage(name: str, value: Value, bits: int, position: int) -> Value:
            return register(self, name, value, bits, primitives.inner_enable(valid[position]))

        # A step without weights uses the first multiplier of each column alone.
        unweighted = register(self, "unweighted", ~sink.weighted, 1)
        bits = step_bits(config)

        def dot(name: str, pairs: list[tuple[Value, Value]]) -> Value:
            terms = [
                primitives.multiply(
                    self, f"{name}_product{j}", a, b, FACTOR_BITS, multiplying, unweighted if j else None
                )
                for j, (a, b) in enumerate(pairs)
            ]
            for level in range(1, log2(config.pairs) + 1):
                terms = [
                    stage(
                        f"{name}_level{level}_sum{j}",
                        sext(a, bits) + sext(b, bits),
                        bits,
                        MULTIPLIER_LATENCY + level,
                    )
                    for j, (a, b) in enumerate(zip(terms[::2], terms[1::2], strict=True))
                ]
            return sext(terms[0], bits)

        def weight(column: int, row: int) -> Value:
            """A weight, or what takes its place. At least one of the two is zero."""
            value = weights[column * config.rows + row] if row < config.rows else C(0, 8)
            name, (pair, odd) = f"column{column}_weight{row}", divmod(row, 2)
            if pair == 0:
                value = wire(self, f"{name}_in_use", Mux(sink.weighted, value, 0), 8)
            if odd and pair < config.taps:
                value = sext(value, ELEMENT_BITS) | members(sink, "tap")[pair * config.cols + column]
            elif row == 0:
                value = sext(value, ELEMENT_BITS) | members(sink, "factor")[column]
            return sext(stage(name, value, len(value), 0), FACTOR_BITS)

        inputs = [
            sext(stage(f"row{row}_input", value, len(value), 0), FACTOR_BITS)
            for row, value in enumerate(members(sink, "input"))
        ]
        inputs += [C(0, FACTOR_BITS)] * (config.rows % 2)
        pairs = list(zip(inputs[::2], inputs[1::2], strict=True))
        input_term = dot("input_term", pairs) if config.rows > 1 else 0

        # Between steps the addend is zero, and a sum's first step clears the accumulator a cycle ahead. So
        # the accumulators need neither an enable nor a multiplexer.
        shift = delayed(self, "shift", sink.shift, summed)
        shift = register(self, "addend_shift", Mux(valid[summed], shift, NO_PRODUCTS), len(shift))
        clear = register(self, "clear", valid[summed] & delayed(self, "first", sink.first, summed), 1)
        for column, result in enumerate(members(source, "value")):
            name = f"column{column}"
            factors = [
                (x0 + weight(column, 2 * j + 1), x1 + weight(column, 2 * j))
                for j, (x0, x1) in enumerate(pairs)
            ]
            total = dot(name, factors)
            total = stage(f"{name}_total", total - input_term, bits, summed)
            shifted = [sext(total, bits + 16), sext(Cat(C(0, 8), total), bits + 16), Cat(C(0, 16), total), 0]
            addend = register(self, f"{name}_addend", Array(shifted)[shift], bits + 16)
            accumulator = register(self, f"{name}_accumulator", Mux(clear, 0, result), ACCUMULATOR_BITS)
            self.comb += result.eq(accumulator + sext(addend, ACCUMULATOR_BITS))
