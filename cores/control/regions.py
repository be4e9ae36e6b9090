"""The spans of DRAM that a program may touch."""

from dataclasses import dataclass

from litenpu.cores.hdl import Value


@dataclass(frozen=True)
class Span:
    """A region's base and size, in DMA words. They hold still while a program runs."""

    base: Value
    size: Value
