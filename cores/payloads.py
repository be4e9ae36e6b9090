"""What travels between the stages.

From the pacer to the writer's queue the pipeline never stalls: those streams have `valid` alone.
"""

from litenpu.cores.hdl import Payload
from litenpu.formats.commands import (
    ACCUMULATOR_BITS,
    ADDRESS_BITS,
    COUNT_BITS,
    IMMEDIATE_BITS,
    NO_PRODUCTS,
    RESULT_BITS,
    Compute,
    Region,
    Segment,
    fill_bits,
)
from litenpu.formats.config import WORD_BYTES, Config

WORD_BITS = 8 * WORD_BYTES

ELEMENT_BITS = IMMEDIATE_BITS
"""Holds a signed or an unsigned byte."""

ROW_BITS = COUNT_BITS + 2
"""Width of an input row's number, which may lie in the padding on either side."""

INDEX_BITS = 24
"""Width of a command's index in its program."""

BURST_WORDS = 32
"""The longest read that the DMA asks for."""

DRAM_WORD_BITS = 29
"""Width of a DMA word's address in DRAM."""

REGION_BITS = max(Region).bit_length()

LINE_FLAGS: Payload = [("pixel_end", 1), ("group_end", 1)]
"""The sum is the last of its pixel, which has several with `each`; the last of its group in this row."""

SUM_FLAGS: Payload = [*LINE_FLAGS, ("tail", 1)]
"""With `tail`, the sum belongs to the last group."""

STEP_FLAGS: Payload = [("shift", NO_PRODUCTS.bit_length()), *SUM_FLAGS]
"""Beside these, `first` clears the accumulators and `last` sends their sums on."""

DRAM_READ: Payload = [("address", DRAM_WORD_BITS), ("words", BURST_WORDS.bit_length())]
DRAM_DATA: Payload = [("data", WORD_BITS)]
DRAM_WRITE: Payload = [("address", DRAM_WORD_BITS), ("data", WORD_BITS), ("mask", WORD_BYTES)]
"""With `last` it is a fence: nothing is written, and the port answers once all before it is."""


def names(payload: Payload) -> list[str]:
    return [name for name, _ in payload]


def step(config: Config) -> Payload:
    """Read at `base + column`. `outside` marks a row of padding, `row_end` the last step of a row of sums."""
    segment = Segment.layout(config)
    return [
        ("base", config.map_bits),
        ("column", Compute.layout(config)["left"].bits),
        ("outside", 1),
        *((name, segment[name].bits) for name in ("fixed", "unsigned", "operand", "weight")),
        ("row_end", 1),
        *STEP_FLAGS,
    ]


def piece_bytes(config: Config) -> int:
    """A piece holds a DMA word, or more if a beat of wide results does."""
    return max(WORD_BYTES, config.lanes * RESULT_BITS // 8)


def piece(size: int) -> Payload:
    """The first `size` bytes of `data`, for any byte address."""
    return [("address", ADDRESS_BITS), ("data", 8 * size), ("size", size.bit_length())]


def fill(config: Config) -> Payload:
    """Bytes for an on-chip memory: those of `data` that `mask` names, from byte `address` on."""
    return [("address", fill_bits(config)), ("data", WORD_BITS), ("mask", WORD_BYTES)]


def numbered(name: str, count: int, bits: int) -> Payload:
    """Separate fields `name0`, `name1`, ...; they simulate much faster than slices of one wide field."""
    return [(f"{name}{index}", bits) for index in range(count)]


def operands(config: Config) -> Payload:
    """One step's signed factors: inputs for all columns, and taps and a factor for each."""
    return [
        *numbered("input", config.rows, ELEMENT_BITS),
        *numbered("tap", config.taps * config.cols, ELEMENT_BITS),
        *numbered("factor", config.cols, ELEMENT_BITS),
        ("weighted", 1),
        *STEP_FLAGS,
    ]


def sums(config: Config) -> Payload:
    return [*numbered("value", config.cols, ACCUMULATOR_BITS), *SUM_FLAGS]


def beat(config: Config, bits: int = RESULT_BITS) -> Payload:
    """One value a lane, of which the first `count` are in use. `last` ends a sum."""
    return [*numbered("value", config.lanes, bits), ("count", config.lanes.bit_length())]


def raw_beat(config: Config) -> Payload:
    return [*beat(config, ACCUMULATOR_BITS), ("constant", config.constant_bits), *LINE_FLAGS]


def scaled_beat(config: Config) -> Payload:
    """`tabled` has a bit for each value that is to be looked up."""
    return [*beat(config), ("tabled", config.lanes)]
