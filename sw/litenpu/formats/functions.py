"""A COMPUTE with `function` runs a short program on lines of values, such as the classes of a softmax.

Each group is one instruction. Each pixel is one line, with five registers of 32 bits in the slot memory. Each
step is one element, so the command needs `each`. The element is `group_width` bytes long (1, 2 or 4), little
endian and signed: the lowest byte of each column's sum. An instruction that runs once a line is simply given
fewer steps. Every line finishes one instruction before any begins the next. For each element:

    k = VALUE + key                                     # wraps to 16 bits
    ENTRY = table_words[table * 64 + origin + (k >> 7 if curve else k)]
    p = (left - right) * factor                         # the difference wraps to 32 bits
    s = shift + shift_by                                # from 1 to 127
    v = ((p + nudge + 2**(s - 1) >> s) << lift) + addend    # wraps to 34 bits

With `curve`, ENTRY is the upper half of its word, `factor` is `k & 127` and `addend` the word's lower half,
which interpolates between the points of a table. With `twice` and an s above 31, the nudge is 2**30, negative
for a negative p. Then v is reduced, clamped, and with `measure` replaced by its number of bits.

The result of a line's last element goes to register `into`. The last instruction alone has `digits`, and its
results are written: every one, or with `reduce` the last of each line. Result i of line x goes to
`address + y * out_row_step + x * out_group_step + i * out_pixel_step`, and a line has `out_pixels` of them.
"""

import struct
from dataclasses import dataclass
from enum import IntEnum

from litenpu.formats.commands import CONSTANT, TABLE_BYTES
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.record import Record, bits, choice, flag

REGISTER_BITS = 32
KEY_BITS = 16
FRACTION_BITS = 7
SHIFT_BITS = 7
VALUE_BITS = 34
COMPARED_BITS = 18

TABLE_WORDS = TABLE_BYTES // WORD_BYTES
"""Words of 32 bits in the room of one table."""


class Source(IntEnum):
    """An operand. FIRST and SECOND are the instruction's two numbers. ENTRY is 0 in any field but `left`."""

    ZERO = 0
    TWO = 1
    VALUE = 2
    FIRST = 3
    SECOND = 4
    ENTRY = 5
    R0 = 6
    R1 = 7
    R2 = 8
    R3 = 9
    R4 = 10


REGISTERS = [source for source in Source if source >= Source.R0]


class Reduce(IntEnum):
    """Over a line so far: the sum in 40 bits, the least in 18, or the index of the first that is least."""

    NONE = 0
    SUM = 1
    MIN = 2
    ARG_MIN = 3


@dataclass(frozen=True, kw_only=True, repr=False)
class Instruction(Record):
    """In a group's constant entry, in place of lane 0's. FIRST and SECOND follow in lane 1's, as int32."""

    SIZE = CONSTANT.size

    key: Source = choice(Source.ZERO, "Added to the element, to find the table's entry.")
    origin: int = bits(lambda c: (c.tables * TABLE_WORDS - 1).bit_length(), "The word of key 0. Words wrap.")
    curve: bool = flag("Interpolate.")
    left: Source = choice(Source.ZERO, "The minuend.")
    right: Source = choice(Source.ZERO, "The subtrahend.")
    factor: Source = choice(Source.TWO, "What their difference is multiplied by.")
    shift: int = bits(SHIFT_BITS, "Right shift of the product.", default=1)
    shift_by: Source = choice(Source.ZERO, "Added to that, modulo 128.")
    twice: bool = flag("Round as `Rounding.TWICE` does.")
    lift: int = bits(2, "Left shift after rounding.")
    addend: Source = choice(Source.ZERO, "Added last.")
    reduce: Reduce = choice(Reduce.NONE, "A `Reduce`.")
    narrow: bool = flag("Clamp to the command's `low` and `high`, and not to 32 bits.")
    measure: bool = flag("Give the place of the highest of 32 bits that is set, from 1, or else 0.")
    into: Source = choice(Source.ZERO, "The register to write, if it is one.")
    digits: int = bits(3, "Write the result as so many values of the output's size, lowest first.", most=4)


NUMBERS = struct.Struct("<ii")


def pack_instruction(instruction: Instruction, first: int, second: int, config: Config) -> bytes:
    """One entry of the constant memory."""
    return (instruction.pack(config) + NUMBERS.pack(first, second)).ljust(config.lanes * CONSTANT.size, b"\0")
