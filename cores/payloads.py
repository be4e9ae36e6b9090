"""What travels between the stages.

From the pacer to the writer's queue the pipeline never stalls: those streams have `valid` alone.
"""

from litenpu.cores.hdl import Payload
from litenpu.formats.commands import ACCUMULATOR_BITS, ADDRESS_BITS, Region, fill_bits
from litenpu.formats.config import WORD_BYTES, Config

WORD_BITS = 8 * WORD_BYTES
MAP_ADDRESS_BITS = 16
COLUMN_BITS = 18
INDEX_BITS = 24
"""Width of a command's index in its program."""

BURST_WORDS = 32
"""The longest read that the DMA asks for."""

DRAM_WORD_BITS = 29
"""Width of a DMA word's address in DRAM."""

REGION_BITS = max(Region).bit_length()

SUM_FLAGS: Payload = [("group_end", 1), ("tail", 1)]
"""The sum is the last of its group in this row; it belongs to the last group."""

STEP_FLAGS: Payload = [("shift", 2), *SUM_FLAGS]
"""Beside these, `first` clears the accumulators and `last` sends their sums on."""

STEP: Payload = [
    ("base", MAP_ADDRESS_BITS),
    ("column", COLUMN_BITS),
    ("outside", 1),
    ("fixed", 1),
    ("unsigned", 1),
    ("operand", 2),
    ("weight", 16),
    ("row_end", 1),
    *STEP_FLAGS,
]
"""Read at `base + column`. `outside` marks a row of padding, `row_end` the last step of a row of sums."""

PIECE: Payload = [("address", ADDRESS_BITS), ("data", WORD_BITS), ("size", 4)]
"""The first `size` bytes of `data`, for any byte address."""

DRAM_READ: Payload = [("address", DRAM_WORD_BITS), ("words", BURST_WORDS.bit_length())]
DRAM_DATA: Payload = [("data", WORD_BITS)]
DRAM_WRITE: Payload = [("address", DRAM_WORD_BITS), ("data", WORD_BITS), ("mask", WORD_BYTES)]
"""With `last` it is a fence: nothing is written, and the port answers once all before it is."""


def fill(config: Config) -> Payload:
    """Bytes for an on-chip memory: those of `data` that `mask` names, from byte `address` on."""
    return [("address", fill_bits(config)), ("data", WORD_BITS), ("mask", WORD_BYTES)]


def numbered(name: str, count: int, bits: int) -> Payload:
    """Separate fields `name0`, `name1`, ...; they simulate much faster than slices of one wide field."""
    return [(f"{name}{index}", bits) for index in range(count)]


def operands(config: Config) -> Payload:
    """One step's factors, 9-bit signed: inputs for all columns, and taps and a factor for each."""
    return [
        *numbered("input", config.rows, 9),
        *numbered("tap", config.taps * config.cols, 9),
        *numbered("factor", config.cols, 9),
        ("weighted", 1),
        *STEP_FLAGS,
    ]


def sums(config: Config) -> Payload:
    return [*numbered("value", config.cols, ACCUMULATOR_BITS), *SUM_FLAGS]


def beat(config: Config, bits: int = 16) -> Payload:
    """One value a lane, of which the first `count` are in use. `last` ends a sum."""
    return [*numbered("value", config.lanes, bits), ("count", 3)]


def raw_beat(config: Config) -> Payload:
    return [*beat(config, ACCUMULATOR_BITS), ("constant", 12)]
