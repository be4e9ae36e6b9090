"""What the core executes. A program is a run of LOAD and COMPUTE commands in the image.

Commands are dispatched in order. A LOAD joins a queue and runs beside later commands; loads finish in
order. A COMPUTE starts when the one before it has written its last output and at most `wait` loads are
unfinished. It runs this loop, one step a cycle:

    for y in range(rows):
      for g in range(groups):
        for x in range(pixels):                        # one sum in every column of the array
          for s in segment_memory[segment + g * segment_step :][:segments]:
            for k in range(s.count):
              row = top + y * row_stride + s.row
              column = left + x * pixel_step + g * group_step + s.column + k * step
              address = wrap(source + y * row_step + s.row_offset) + column     # modulo the map memory
              word = weight_memory[weight + g * weight_step + s.weight + k]

`wrap` takes `ring_bytes` off an address that has reached `ring_end`. Element i of a step is the byte at
`address + i`, or at `address + 2 * i` with `wide_input`, which leaves `fetch_bytes / 2` elements (the rest
are undefined). It is padding if `row` is outside `range(height)` or its own column outside `range(width)`.
A 16-bit value takes two steps: its low byte, unsigned, and its high byte, shifted.

A step adds to the 40-bit accumulator of column c, with w[r] = word[c * config.rows + r]:

    dense       sum(element[r] * w[r]) + sum(w[2j] * w[2j + 1])
    depthwise   sum(tap[j][c] * w[2j] for j in range(config.taps)); every other w must be zero

shifted left by `s.shift` bytes. tap[j] is the step's elements of `j * delay` steps ago. The dense form's
second term comes from sharing a multiplier between two rows; the compiler takes it off the bias.

A finished sum goes through bias, scale, zero point, clamp, table and pool. Column c of the result at
(y, g, x), counted after pooling, is written to
`address + y * out_row_step + g * out_group_step + x * out_pixel_step + c * (2 if wide_output else 1)`.
"""

from enum import IntEnum

from litenpu.formats.layout import Field, Layout

ADDRESS_BITS = 28
"""Width of an offset into a region."""

ACCUMULATOR_BITS = 40

LOAD_QUEUE = 16
"""Loads that can wait in the queue before dispatch stalls."""

TABLE_BYTES = 512
"""A table as loaded: entry `value & 0xff`, four entries in the low half of each DMA word."""


class Opcode(IntEnum):
    LOAD = 1
    COMPUTE = 2


class Region(IntEnum):
    """A span of DRAM with a base and a limit register. Only SCRATCH and OUTPUT can be written."""

    IMAGE = 0
    SCRATCH = 1
    INPUT = 2
    OUTPUT = 3
    TRACE = 4


class Target(IntEnum):
    """Where a LOAD puts its bytes."""

    NONE = 0
    MAP = 1
    RING = 2
    WEIGHTS = 3
    CONSTANTS = 4
    SEGMENTS = 5
    TABLES = 6


class Operand(IntEnum):
    """What a step's elements are multiplied by. The last two need `depthwise`, and use tap 0 alone."""

    WEIGHTS = 0
    IMMEDIATE = 1
    PREVIOUS = 2


class Rounding(IntEnum):
    """With p = (sum + bias) * multiplier, a lane gives (p + nudge + 2**(shift - 1)) >> shift.

    ONCE has no nudge. TWICE equals TFLite's doubling high multiply and rounding shift: if `shift` is above
    31 the nudge is 2**30, negative for a negative sum + bias. Both wrap sum + bias to 34 bits. WIDE is ONCE
    with all 40 bits and a multiplier of 17.
    """

    ONCE = 0
    TWICE = 1
    WIDE = 2


class Pool(IntEnum):
    NONE = 0
    MAX = 1
    MIN = 2
    AVERAGE = 3


class Fault(IntEnum):
    """Why the core stopped."""

    NONE = 0
    BAD_COMMAND = 1
    READ_OUTSIDE_REGION = 2
    WRITE_OUTSIDE_REGION = 3
    WATCHDOG = 4


OPCODE = Field("opcode", 4, "An `Opcode`.")

LOAD = Layout(
    "load",
    24,
    (
        OPCODE,
        Field("target", 3, "A `Target`. All but MAP and RING need whole, aligned DMA words."),
        Field("barrier", 1, "Wait for the last COMPUTE to finish. RING always waits."),
        Field("checked", 1, "Add the DMA words that are read to the data CRC."),
        Field("region", 2, "The `Region` to read."),
        Field("address", ADDRESS_BITS, "Offset of the first row in the region."),
        Field("length", ADDRESS_BITS, "Bytes in a row, at least 1."),
        Field("rows", 16, "Number of rows, at least 1."),
        Field("pitch", ADDRESS_BITS, "Bytes from one row to the next in DRAM."),
        Field("destination", 18, "Byte address of the first row in the target."),
        Field("destination_pitch", 18, "Bytes from one row to the next in the target."),
        Field("ring_rows", 16, "RING: row r goes to slot r modulo this, once that slot has been read."),
    ),
)

COMPUTE = Layout(
    "compute",
    80,
    (
        OPCODE,
        Field("wait", 5, "Loads that may still be unfinished at the start, this command's RING included."),
        Field("rows", 16, "Rows of sums, at least 1."),
        Field("groups", 12, "Groups of output channels, at least 1."),
        Field("pixels", 16, "Sums in a row of one group, at least 1, with those of `warmup`."),
        Field("warmup", 2, "Leading sums of each row and group that only fill the window registers."),
        Field("segment", 9, "First entry of group 0 in the segment memory."),
        Field("segments", 10, "Segments in one sum, at least 1."),
        Field("segment_step", 9, "Entries from one group's segments to the next; 0 shares them."),
        Field("step", 16, "Bytes from one step of a segment to the next."),
        Field("group_step", 16, "Bytes from one group's input to the next."),
        Field("pixel_step", 16, "Bytes from one sum's input to the next."),
        Field("left", 18, "Column of the first sum, in bytes.", signed=True),
        Field("width", 17, "Bytes in an input row."),
        Field("top", 16, "Input row of the first sum.", signed=True),
        Field("height", 16, "Input rows."),
        Field("row_stride", 12, "Input rows from one row of sums to the next."),
        Field("source", 16, "Map address of column 0 of row `top`."),
        Field("row_step", 16, "Map bytes from one row of sums to the next, below `ring_bytes` in a ring."),
        Field("ring_bytes", 17, "Size of the ring that the last RING load fills, or 0 for a whole map."),
        Field("ring_end", 17, "Map address after the ring."),
        Field("span", 11, "Input rows that must be in the ring for one row of sums."),
        Field("weight", 16, "First weight word of group 0."),
        Field("weight_step", 16, "Words from one group's weights to the next."),
        Field("pad_low", 8, "The padding byte of unsigned segments."),
        Field("pad_high", 8, "The padding byte of signed segments."),
        Field("wide_input", 1, "Elements are two bytes apart."),
        Field("depthwise", 1, "Column c reads element c alone."),
        Field("delay", 5, "Steps in one sum, if taps 1 and 2 have weights; at most `MAX_DELAY`."),
        Field("each", 1, "Every step is a sum of its own, for the pool to reduce."),
        Field("resume", 1, "Start from the accumulators that the last command held."),
        Field("hold", 1, "Write nothing. With `resume`, this splits one sum over several commands."),
        Field("group_width", 5, "Columns in use, at least 1."),
        Field("tail", 5, "Columns in use in the last group, at least 1."),
        Field("constant", 12, "First constant entry. Each group takes ceil(group_width / lanes) entries."),
        Field("uniform", 1, "Use that one entry throughout."),
        Field("rounding", 2, "A `Rounding`."),
        Field("zero_point", 16, "Added after scaling.", signed=True),
        Field("low", 16, "Lower bound of the clamp.", signed=True),
        Field("high", 16, "Upper bound of the clamp.", signed=True),
        Field("lookup", 1, "Replace each value by its signed table entry."),
        Field("table", 3, "Which table."),
        Field("pool", 2, "A `Pool`. A row takes groups * out_pixels * ceil(group_width / lanes) slots."),
        Field("pool_width", 16, "Consecutive sums that make one result, at least 1."),
        Field("pool_height", 16, "Rows of sums that make one result, at least 1. With 1, any row fits."),
        Field("reciprocal", 17, "AVERAGE gives (total * reciprocal + 2**(pool_shift - 1)) >> pool_shift."),
        Field("pool_shift", 5, "At least 1 for AVERAGE, whose total has 18 bits."),
        Field("out_pixels", 16, "Results in a row of one group, at least 1."),
        Field("wide_output", 1, "Results have 16 bits."),
        Field("to_dram", 1, "Write to `region` instead of the map memory."),
        Field("region", 2, "The `Region` to write."),
        Field("address", ADDRESS_BITS, "Address of the first result."),
        Field("out_row_step", ADDRESS_BITS, "Bytes from one row of results to the next."),
        Field("out_group_step", 16, "Bytes from one group's results to the next."),
        Field("out_pixel_step", ADDRESS_BITS, "Bytes from one result to the next in a row."),
    ),
)

COMMANDS = {Opcode.LOAD: LOAD, Opcode.COMPUTE: COMPUTE}

NONZERO = {
    Opcode.LOAD: ("length", "rows"),
    Opcode.COMPUTE: (
        *("rows", "groups", "pixels", "segments", "group_width", "tail"),
        *("pool_width", "pool_height", "out_pixels"),
    ),
}
"""Fields in which a zero makes a bad command."""

SEGMENT = Layout(
    "segment",
    16,
    (
        Field("row", 10, "Row within the window."),
        Field("row_offset", 16, "Map bytes from the window's first row to this one, or to another operand."),
        Field("column", 16, "Byte within the window's row."),
        Field("count", 8, "Steps, at least 1."),
        Field("weight", 14, "First weight word within the group, or a 9-bit two's complement IMMEDIATE."),
        Field("operand", 2, "An `Operand`. PREVIOUS is the elements of the step before."),
        Field("shift", 2, "Bytes to shift the products left, 0 to 2."),
        Field("unsigned", 1, "The elements are unsigned."),
        Field("fixed", 1, "Read at row_offset + column + g * group_step + k * step, with no padding."),
    ),
)

CONSTANT = Layout(
    "constant",
    16,
    (
        Field("bias", 34, "Added to the sum, in two's complement."),
        Field("multiplier", 31, "Unsigned. With WIDE, 17 bits, and above them bits 34 to 39 of the bias."),
        Field("shift", 6, "Right shift of the product, at least 1."),
    ),
)
"""One channel's scale. Lane i of constant entry e is loaded at byte (e * lanes + i) * CONSTANT.size."""

COUNTERS = Layout(
    "counters",
    24,
    (
        Field("cycles", 32, "Cycles since the program started."),
        Field("steps", 32, "Cycles in which the array took a step."),
        Field(
            "load_wait", 32, "Cycles in which the array waited for a command, a load or a row of the ring."
        ),
        Field("output_wait", 32, "Cycles in which the array waited for the lanes or the writer."),
        Field("read_bytes", 32, "Bytes read from DRAM, in whole DMA words."),
        Field("write_bytes", 32, "Bytes of results written to DRAM."),
    ),
)
"""Running totals of one program. With a TRACE region, one record is appended after each COMPUTE."""


def pack_constant(bias: int, multiplier: int, shift: int, rounding: Rounding) -> bytes:
    """Encode one channel's scale. The bias wraps, as the accumulator does."""
    top, low = divmod(int(bias) % (1 << ACCUMULATOR_BITS), 1 << CONSTANT["bias"].bits)
    if rounding is Rounding.WIDE:
        multiplier = int(multiplier) | top << 17
    return CONSTANT.pack(bias=low, multiplier=multiplier, shift=shift)
