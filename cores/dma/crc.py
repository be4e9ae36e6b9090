"""CRC-32, a DMA word a cycle, because the CPU is too slow to check megabytes."""

import zlib
from collections.abc import Callable

from litex.gen import LiteXModule
from migen import C, If, Mux, Signal

from litenpu.cores.hdl import Value, data_signal, register, tree
from litenpu.cores.payloads import WORD_BITS
from litenpu.formats.config import WORD_BYTES


def _crc(word: int, before: int) -> int:
    return zlib.crc32(word.to_bytes(WORD_BYTES, "little"), before)


def _linear_part(function: Callable[[int], int], value: Value) -> Value:
    """function(value) ^ function(0), for a function that is affine over the bits of `value`."""
    terms = [Mux(value[bit], C(function(1 << bit) ^ function(0), 32), 0) for bit in range(len(value))]
    return tree(lambda left, right: left ^ right, terms)


class Crc32(LiteXModule):
    """Several running CRCs of one bus: `values[i]` takes in `data` two cycles after `enables[i]`.

    It never stalls.
    """

    def __init__(self, count: int) -> None:
        self.clear = Signal()
        self.data = Signal(WORD_BITS)
        self.enables = Signal(count)
        self.values = [data_signal(self, f"value{index}", 32) for index in range(count)]

        from_data = _linear_part(lambda word: _crc(word, 0), self.data) ^ _crc(0, 0)
        from_data = register(self, "from_data", from_data, 32)
        enables = register(self, "taking", self.enables, count)
        for index, value in enumerate(self.values):
            self.sync += [
                If(enables[index], value.eq(_linear_part(lambda before: _crc(0, before), value) ^ from_data)),
                If(self.clear, value.eq(0)),
            ]
