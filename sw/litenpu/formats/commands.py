"""What the core executes. A program is a run of LOAD and COMPUTE commands in the image.

Commands are dispatched in order. A LOAD joins one of two queues and runs beside later commands; the loads of
a queue finish in order. The background queue has the DRAM when nothing else wants it. The data CRC is defined
if a program's checked loads are all in one queue.

A COMPUTE starts when the one before it has written its last output, and at most `wait` foreground loads and
`backlog` background loads are unfinished. It runs this loop, one step a cycle:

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

A ring is a span of the map memory that rows go round. With a `span`, the last RING load fills it while the
COMPUTE runs: each row of sums waits for its input rows, and frees those that it leaves behind. With `span` 0,
earlier COMPUTEs have filled it, so nothing is waited for or freed.

A step adds to the 40-bit accumulator of column c, with w[r] = word[c * config.rows + r]:

    dense       sum(element[r] * w[r]) + sum(w[2j] * w[2j + 1])
    depthwise   sum(tap[j][c] * w[2j] for j in range(config.taps)); every other w must be zero

shifted left by `s.shift` bytes. tap[j] is the step's elements of `j * delay` steps ago. The dense form's
second term comes from sharing a multiplier between two rows; the compiler takes it off the bias.

A finished sum goes through bias, scale, zero point, clamp, table and pool. Column c of the result at
(y, g, x), counted after pooling, is written to
`address + y * out_row_step + g * out_group_step + x * out_pixel_step + c * (2 if wide_output else 1)`.
The results are undefined unless a row of one group has `out_pixels` of them.

`hold` and `resume` split sums over several commands. Sums take slots in their order, from slot 0, one for
every `lanes` of their columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from litenpu.formats.config import MAX_DELAY, WORD_BYTES, Config
from litenpu.formats.layout import Field, Layout
from litenpu.formats.record import Record, bits, choice, flag

ADDRESS_BITS = 28
"""Width of an offset into a region."""

COUNT_BITS = 16
"""Width of a count of rows or pixels."""

WINDOW_ROW_BITS = 10
LONGEST_SEGMENT = 4095
IMMEDIATE_BITS = 9
ACCUMULATOR_BITS = 40
WIDE_MULTIPLIER_BITS = 17
RESULT_BITS = 16
POOL_TOTAL_BITS = 18
RECIPROCAL_BITS = 17

NO_PRODUCTS = 3
"""The `shift` of a segment that adds nothing."""

NUDGE_BIT = 30
"""`Rounding.TWICE` adds or takes off this power of two."""

LOAD_QUEUE = 16
"""Loads that can wait in the foreground queue before dispatch stalls."""

TABLE_ENTRIES = 256
TABLE_BYTES = 2 * TABLE_ENTRIES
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


OPCODE_BITS = 4


def background_queue(config: Config) -> int:
    """Loads that can wait in the background queue. A large weight memory has room for more."""
    return LOAD_QUEUE * (2 if config.weight_bytes > 64 * 1024 else 1)


def _map_address(config: Config) -> int:
    return config.map_bits


def _map_size(config: Config) -> int:
    return config.map_bits + 1


def _column(config: Config) -> int:
    return config.column_bits


def _columns_in_use(doc: str) -> Any:
    return bits(lambda c: c.cols.bit_length(), doc, least=1, most=lambda c: c.cols)


@dataclass(frozen=True, kw_only=True, repr=False)
class Load(Record):
    """Copies rows from a region of DRAM into an on-chip memory."""

    SIZE = 24

    opcode: Opcode = bits(OPCODE_BITS, "An `Opcode`.", default=Opcode.LOAD)
    target: Target = choice(Target.NONE, "A `Target`. All but MAP and RING need whole, aligned DMA words.")
    barrier: bool = flag("Wait for the last COMPUTE to finish. RING always waits.")
    background: bool = flag(
        "Join the background queue. This needs one row of whole, aligned DMA words, shorter than twice the "
        "largest memory."
    )
    checked: bool = flag("Add the DMA words that are read to the data CRC.")
    region: Region = choice(Region.IMAGE, "The `Region` to read.", Region.OUTPUT)
    address: int = bits(ADDRESS_BITS, "Offset of the first row in the region.")
    length: int = bits(ADDRESS_BITS, "Bytes in a row.", least=1)
    rows: int = bits(COUNT_BITS, "Number of rows.", least=1)
    pitch: int = bits(ADDRESS_BITS, "Bytes from one row to the next in DRAM.")
    destination: int = bits(lambda c: fill_bits(c), "Byte address of the first row in the target.")
    destination_pitch: int = bits(lambda c: fill_bits(c), "Bytes from one row to the next in the target.")
    ring_rows: int = bits(COUNT_BITS, "RING: row r goes to slot r modulo this, once that slot has been read.")

    @classmethod
    def faults(cls, values: Any, config: Config) -> Iterator[tuple[Any, str]]:
        yield from super().faults(values, config)
        yield (values.target == Target.RING) & (values.ring_rows == 0), "a RING has no ring_rows"
        ragged = ((values.address | values.length) & WORD_BYTES - 1 != 0) | (values.rows != 1)
        long = (values.target == Target.RING) | (values.length >> fill_bits(config) + 1 != 0)
        yield values.background & (ragged | long), "a background load is not a short, aligned row"


@dataclass(frozen=True, kw_only=True, repr=False)
class Compute(Record):
    """Runs the loop above."""

    SIZE = 80

    opcode: Opcode = bits(OPCODE_BITS, "An `Opcode`.", default=Opcode.COMPUTE)
    wait: int = bits(
        LOAD_QUEUE.bit_length(), "Foreground loads that may be unfinished at the start, its RING included."
    )
    backlog: int = bits(
        lambda c: background_queue(c).bit_length(), "Background loads that may be unfinished at the start."
    )
    rows: int = bits(COUNT_BITS, "Rows of sums.", least=1)
    groups: int = bits(12, "Groups of output channels.", least=1)
    pixels: int = bits(COUNT_BITS, "Sums in a row of one group, with those of `warmup`.", least=1)
    warmup: int = bits(2, "Leading sums of each row and group that only fill the window registers.")
    segment: int = bits(lambda c: c.segment_bits, "First entry of group 0 in the segment memory.")
    segments: int = bits(lambda c: c.segment_bits + 1, "Segments in one sum.", least=1)
    segment_step: int = bits(lambda c: c.segment_bits, "Entries from one group's segments to the next.")
    step: int = bits(_column, "Bytes from one step of a segment to the next.")
    group_step: int = bits(_column, "Bytes from one group's input to the next.")
    pixel_step: int = bits(_column, "Bytes from one sum's input to the next.")
    left: int = bits(lambda c: c.column_bits + 2, "Column of the first sum, in bytes.", signed=True)
    width: int = bits(lambda c: c.column_bits + 1, "Bytes in an input row.")
    top: int = bits(COUNT_BITS, "Input row of the first sum.", signed=True)
    height: int = bits(COUNT_BITS, "Input rows.")
    row_stride: int = bits(12, "Input rows from one row of sums to the next.")
    source: int = bits(_map_address, "Map address of column 0 of row `top`.")
    row_step: int = bits(_map_address, "Map bytes from one row of sums to the next, below any `ring_bytes`.")
    ring_bytes: int = bits(_map_size, "Size of the ring that holds the input, or 0 for a whole map.")
    ring_end: int = bits(_map_size, "Map address after the ring.")
    span: int = bits(
        WINDOW_ROW_BITS + 1,
        "Rows that a RING load must bring for one row of sums; 0 if no load fills the ring.",
    )
    weight: int = bits(lambda c: c.weight_bits, "First weight word of group 0.")
    weight_step: int = bits(lambda c: c.weight_bits, "Words from one group's weights to the next.")
    pad_low: int = bits(8, "The padding byte of unsigned segments.")
    pad_high: int = bits(8, "The padding byte of signed segments.")
    wide_input: bool = flag("Elements are two bytes apart.")
    depthwise: bool = flag("Column c reads element c alone.")
    delay: int = bits(
        MAX_DELAY.bit_length(), "Steps in one sum, if taps 1 and 2 have weights.", most=MAX_DELAY
    )
    each: bool = flag("Every step is a sum of its own, for the pool to reduce.")
    resume: bool = flag("Add to each sum what an earlier command left in its slots.")
    hold: bool = flag("Leave the sums in the slot memory, and write nothing.")
    function: bool = flag("The function unit takes the sums, in place of the lanes, the table and the pool.")
    group_width: int = _columns_in_use("Columns in use.")
    tail: int = _columns_in_use("Columns in use in the last group.")
    constant: int = bits(
        lambda c: c.constant_bits, "First constant entry. Each group takes ceil(group_width / lanes) entries."
    )
    uniform: bool = flag("Use that one entry throughout.")
    rounding: Rounding = choice(Rounding.ONCE, "A `Rounding`.")
    zero_point: int = bits(RESULT_BITS, "Added after scaling.", signed=True)
    low: int = bits(RESULT_BITS, "Lower bound of the clamp.", signed=True)
    high: int = bits(RESULT_BITS, "Upper bound of the clamp.", signed=True)
    lookup: bool = flag("Replace each value by its signed table entry.")
    table: int = bits(lambda c: c.table_bits, "Which table.")
    two_sided: bool = flag(
        "A sum's lowest byte is a key, and the rest is scaled. A key from `pad_high` up is looked up instead."
    )
    pool: Pool = choice(
        Pool.NONE, "A `Pool`. A row takes groups * out_pixels * ceil(group_width / lanes) slots."
    )
    pool_width: int = bits(COUNT_BITS, "Consecutive sums that make one result.", least=1)
    pool_height: int = bits(COUNT_BITS, "Rows of sums that make one result. With 1, any row fits.", least=1)
    reciprocal: int = bits(
        RECIPROCAL_BITS, "AVERAGE gives (total * reciprocal + 2**(pool_shift - 1)) >> pool_shift."
    )
    pool_shift: int = bits(5, f"At least 1 for AVERAGE, whose total has {POOL_TOTAL_BITS} bits.")
    out_pixels: int = bits(COUNT_BITS, "Results in a row of one group.", least=1)
    wide_output: bool = flag("Results have 16 bits.")
    to_dram: bool = flag("Write to `region` instead of the map memory.")
    region: Region = choice(Region.IMAGE, "The `Region` to write.", Region.OUTPUT)
    address: int = bits(ADDRESS_BITS, "Address of the first result.")
    out_row_step: int = bits(ADDRESS_BITS, "Bytes from one row of results to the next.")
    out_group_step: int = bits(COUNT_BITS, "Bytes from one group's results to the next.")
    out_pixel_step: int = bits(ADDRESS_BITS, "Bytes from one result to the next in a row.")

    @classmethod
    def faults(cls, values: Any, config: Config) -> Iterator[tuple[Any, str]]:
        yield from super().faults(values, config)
        yield values.opcode != Opcode.COMPUTE, "the opcode is unknown"
        pooled, split = values.pool != Pool.NONE, values.hold | values.resume
        shared = (pooled & split) | (values.function & (pooled | split))
        yield shared, "more than one of a pool, a function and a split sum wants the slots"
        if not config.has_functions:
            yield values.function, "the core has no function unit"


Command = Load | Compute


def awaits_ring(command: Any) -> Any:
    """Whether a RING load brings the input of a COMPUTE, whose fields are numbers or Migen signals."""
    return (command.ring_bytes != 0) & (command.span != 0)


@dataclass(frozen=True, kw_only=True, repr=False)
class Segment(Record):
    """One entry of the segment memory: a run of steps at some place in the window."""

    SIZE = 16

    row: int = bits(WINDOW_ROW_BITS, "Row within the window.")
    row_offset: int = bits(
        _map_address, "Map bytes from the window's first row to this, or to another operand."
    )
    column: int = bits(_column, "Byte within the window's row.")
    count: int = bits(
        LONGEST_SEGMENT.bit_length(), "Steps. The core takes 0 for one more than the most.", least=1
    )
    weight: int = bits(
        lambda c: max(c.weight_bits, IMMEDIATE_BITS),
        f"First weight word within the group, or a {IMMEDIATE_BITS}-bit two's complement IMMEDIATE.",
    )
    operand: Operand = choice(Operand.WEIGHTS, "An `Operand`. PREVIOUS is the elements of the step before.")
    shift: int = bits(2, f"Bytes to shift the products left. With {NO_PRODUCTS} they are dropped.")
    unsigned: bool = flag("The elements are unsigned.")
    fixed: bool = flag("Read at row_offset + column + g * group_step + k * step, with no padding.")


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
        multiplier = int(multiplier) | top << WIDE_MULTIPLIER_BITS
    return CONSTANT.pack(bias=low, multiplier=multiplier, shift=shift)


def unpack_constant(bits: Any, rounding: Rounding) -> tuple[Any, Any, Any]:
    """The bias (unsigned), multiplier and shift in a constant's bits, which are an integer or an array."""
    bias, multiplier, shift = (bits >> at & field.range[-1] for field, at in CONSTANT.positions())
    if rounding == Rounding.WIDE:
        bias = bias | multiplier >> WIDE_MULTIPLIER_BITS << CONSTANT["bias"].bits
        multiplier = multiplier % (1 << WIDE_MULTIPLIER_BITS)
    return bias, multiplier, shift


def memory_bytes(config: Config) -> dict[Target, int]:
    """The size of each on-chip memory, as a LOAD addresses it."""
    return {
        Target.MAP: config.map_bytes,
        Target.WEIGHTS: config.weight_bytes,
        Target.CONSTANTS: config.constant_entries * config.lanes * CONSTANT.size,
        Target.SEGMENTS: config.segment_entries * Segment.SIZE,
        Target.TABLES: config.tables * TABLE_BYTES,
    }


def fill_bits(config: Config) -> int:
    """Width of a byte address in the largest of them."""
    return (max(memory_bytes(config).values()) - 1).bit_length()
