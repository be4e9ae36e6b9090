"""Programs written by hand or drawn at random, with no compiler in between."""

from dataclasses import replace

import numpy as np

from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import (
    CONSTANT,
    IMMEDIATE_BITS,
    RECIPROCAL_BITS,
    TABLE_BYTES,
    WIDE_MULTIPLIER_BITS,
    Compute,
    Load,
    Operand,
    Pool,
    Region,
    Rounding,
    Segment,
    Target,
    pack_constant,
)
from litenpu.formats.config import Config
from litenpu.formats.functions import REGISTERS, Instruction, Reduce, Source, pack_instruction

SMALL = Config(
    rows=8,
    cols=8,
    lanes=2,
    weight_bytes=8192,
    map_bytes=4096,
    constant_entries=64,
    segment_entries=64,
    pool_slots=64,
)

FOUR_LANES = replace(SMALL, rows=4, cols=4, lanes=4)
"""The smallest core that has the function unit."""

WIDE = BOARDS["ulx3s"].with_array(32, 32).config

ONE_SUM = Compute(width=1, height=1, low=-128, high=127)


class Program:
    """Collects commands, and the data that they load, into an image region. A command may also be bytes."""

    def __init__(self, config=SMALL):
        self.config, self.data, self.commands = config, bytearray(), []

    def add(self, data):
        offset = len(self.data)
        self.data += bytes(data) + bytes(-len(data) % 8)
        return offset

    def load(self, target, **fields):
        self.commands.append(Load(target=target, **fields))

    def fill(self, target, data, destination=0):
        address = self.add(data)
        self.load(
            target, address=address, length=len(data), destination=destination, barrier=True, checked=True
        )

    def compute(self, **fields):
        self.commands.append(replace(ONE_SUM, **fields))

    def packed(self):
        return b"".join(each if isinstance(each, bytes) else each.pack(self.config) for each in self.commands)

    def finish(self, **sizes):
        """The arguments of a core's `run`. Other regions are given by their lower-case names and sizes."""
        program = self.packed()
        regions = {Region[name.upper()]: bytearray(size) for name, size in sizes.items()}
        return {Region.IMAGE: self.data + program, **regions}, len(self.data), len(program)


def copy_program(config, data, **changes):
    """Copies `data`, a whole number of array columns, through the array to the output region."""
    program = Program(config)
    program.fill(Target.MAP, data)
    program.fill(Target.SEGMENTS, Segment(weight=1, operand=Operand.IMMEDIATE).pack(config))
    program.fill(Target.CONSTANTS, pack_constant(0, 2, 1, Rounding.ONCE) * config.lanes)
    pixels, cols = len(data) // config.cols, config.cols
    program.compute(
        **dict(pixels=pixels, out_pixels=pixels, width=len(data), depthwise=True, uniform=True),
        **dict(
            group_width=cols,
            tail=cols,
            pixel_step=cols,
            out_pixel_step=cols,
            to_dram=True,
            region=Region.OUTPUT,
        ),
    )
    program.commands[-1] = replace(program.commands[-1], **changes)
    return program


def random_program(config, seed):
    """One COMPUTE that uses the command's fields in any valid combination, on random memories."""
    rng = np.random.default_rng(seed)

    def pick(low, high):
        return int(rng.integers(low, high + 1))

    def maybe(odds=2):
        return pick(1, odds) == 1

    depthwise, wide_input, ring, wide_output = maybe(), maybe(4), maybe(), maybe(3)
    streamed = ring and not maybe(3)
    elements = config.fetch_bytes // 2 if wide_input else config.fetch_bytes
    group_width = pick(1, min(config.cols, elements) if depthwise else config.cols)
    groups, count, per_group = pick(1, 3), pick(1, 3), maybe(3)
    counts = [pick(1, 4) for _ in range(count)]
    pool = Pool(pick(1, 3)) if maybe() else Pool.NONE
    each = bool(pool) and maybe(3)
    sliding = depthwise and not each and maybe()
    pool_width, pool_height = (pick(1, 3), pick(1, 3)) if pool else (1, 1)
    out_pixels, out_rows = pick(1, 4), pick(1, 4)
    warmup = config.taps - 1 if sliding else 0
    pixels = out_pixels * pool_width + warmup
    if each:
        pool_width, pixels = sum(counts), out_pixels

    width, height, span, stride, top = pick(1, 70), pick(1, 14), pick(1, 3), pick(1, 4), pick(-2, 1)
    pitch, start = width + pick(0, 5), pick(0, config.map_bytes // 8)
    slots = span + pick(0, 2) if ring else 1 << 20

    program = Program(config)
    program.fill(Target.MAP, rng.bytes(config.map_bytes))
    weights = rng.integers(-128, 128, (64, config.cols, config.rows), np.int8)
    weights[:, :, elements:] = 0
    if depthwise:
        weights[:, :, 1::2] = weights[:, :, 2 * config.taps if sliding else 1 :] = 0
    first_word = pick(0, config.weight_words // 2 - len(weights) // 2) * 2
    program.fill(Target.WEIGHTS, weights.tobytes(), first_word * config.macs)
    program.fill(Target.TABLES, rng.bytes(TABLE_BYTES * config.tables))

    segments = b""
    for index, steps in enumerate(counts * groups):
        operand = Operand(pick(0, 2 if index % count else 1)) if depthwise and maybe() else Operand.WEIGHTS
        row, fixed = pick(0, span - 1), maybe(6)
        segments += Segment(
            row=row,
            row_offset=config.map_bytes * 3 // 8 if fixed else row * pitch,
            column=pick(0, 20),
            count=steps,
            weight=pick(0, 2**IMMEDIATE_BITS - 1) if operand else pick(0, 20),
            operand=operand,
            shift=pick(0, 2) if maybe(4) else 0,
            unsigned=maybe(4),
            fixed=fixed,
        ).pack(config)
    program.fill(Target.SEGMENTS, segments, 5 * Segment.SIZE)

    rounding = Rounding(pick(0, 2))
    bits = WIDE_MULTIPLIER_BITS if rounding == Rounding.WIDE else CONSTANT["multiplier"].bits
    scales = [
        pack_constant(pick(-9999, 9999), pick(0, 2**bits - 1), bits + pick(0, 16), rounding)
        for _ in range(min(config.constant_entries, 3 + groups * config.cols // config.lanes) * config.lanes)
    ]
    program.fill(Target.CONSTANTS, b"".join(scales))

    address = program.add(rng.bytes(1200)) + pick(0, 7)
    rows = dict(
        length=width, rows=height, pitch=width + pick(0, 9), destination=start, destination_pitch=pitch
    )
    program.load(Target.RING if streamed else Target.MAP, address=address, ring_rows=slots % 2**16, **rows)

    size = group_width * (1 + wide_output)
    pixel_step = groups * size + pick(0, 2)
    to_dram, limit = maybe() or 16 * pixel_step > config.map_bytes // 2, 2 ** (15 if wide_output else 7)
    program.compute(
        **dict(wait=streamed, rows=out_rows * pool_height, groups=groups, pixels=pixels, warmup=warmup),
        **dict(segment=5, segments=count, segment_step=count * per_group),
        **dict(
            step=pick(0, 20), group_step=pick(0, 9), pixel_step=pick(0, 9), left=pick(-25, 5), width=width
        ),
        **dict(
            top=top,
            height=height,
            row_stride=stride,
            span=span * (streamed or not ring),
            row_step=stride % slots * pitch,
        ),
        source=(start + (top % slots if ring else top) * pitch) % config.map_bytes,
        **(dict(ring_bytes=slots * pitch, ring_end=start + slots * pitch) if ring else {}),
        **dict(
            weight=first_word + pick(0, 9),
            weight_step=pick(0, 9),
            pad_low=pick(0, 255),
            pad_high=pick(0, 255),
        ),
        **dict(wide_input=wide_input, depthwise=depthwise, delay=sum(counts) * sliding, each=each),
        **dict(group_width=group_width, tail=pick(1, group_width), constant=pick(0, 3), uniform=maybe(4)),
        **dict(rounding=rounding, zero_point=pick(-99, 99), low=pick(-limit, -99), high=pick(99, limit - 1)),
        **dict(lookup=not wide_output and maybe(3), table=pick(0, config.tables - 1)),
        **dict(pool=pool, pool_width=pool_width, pool_height=pool_height, out_pixels=out_pixels),
        **dict(reciprocal=pick(0, 2**RECIPROCAL_BITS - 1), pool_shift=pick(19, 21), wide_output=wide_output),
        **dict(
            to_dram=to_dram, region=Region.OUTPUT, address=pick(0, 15) + config.map_bytes // 2 * (not to_dram)
        ),
        **dict(out_row_step=out_pixels * pixel_step, out_group_step=size, out_pixel_step=pixel_step),
        two_sided=maybe(4),
    )
    whole = program.commands[-1]
    beats = out_rows * groups * out_pixels * -(-group_width // config.lanes)
    if not pool and not streamed and beats <= config.pool_slots and maybe():
        program.commands[-1:] = [
            replace(whole, hold=True, top=top + 1),
            *[replace(whole, hold=True, resume=True, pad_high=7)] * pick(0, 1),
            replace(whole, resume=True),
        ]
    return program


def random_function(config, seed):
    """One COMPUTE for the function unit: instructions that set every register, and then random ones."""
    rng = np.random.default_rng(seed)

    def pick(low, high):
        return int(rng.integers(low, high + 1))

    def number():
        return pick(-(2**31), 2**31 - 1) >> pick(0, 1) * pick(0, 31)

    def instruction(sources, **fields):
        names = ("key", "left", "right", "factor", "addend")
        fields |= {name: Source(rng.choice(sources)) for name in names}
        fields |= {name: pick(0, 3) == 0 for name in ("curve", "narrow")}
        fields |= dict(measure=pick(0, 7) == 0, twice=pick(0, 1), lift=pick(0, 3), origin=pick(0, 511))
        fields |= dict(shift=pick(1, 40), shift_by=Source(rng.choice(sources) * (pick(0, 3) == 0)))
        fields |= dict(reduce=Reduce(pick(0, 3) * pick(0, 1)))
        return Instruction(**fields)

    wide, size, lines, rows = pick(0, 1), 1 << pick(0, 2), pick(1, 5), pick(1, 2)
    instructions = [instruction(range(Source.R0), into=register) for register in REGISTERS]
    instructions += [instruction(list(Source), into=Source(pick(0, 10))) for _ in range(pick(0, 3))]
    instructions.append(instruction(list(Source), digits=pick(1, 4)))
    counts = rng.integers(1, 5, (len(instructions), 2))

    program = Program(config)
    program.fill(Target.MAP, rng.bytes(1024))
    program.fill(Target.TABLES, rng.bytes(TABLE_BYTES * config.tables))
    entries = (pack_instruction(each, number(), number(), config) for each in instructions)
    program.fill(Target.CONSTANTS, b"".join(entries), config.lanes * CONSTANT.size)
    segments = (
        Segment(column=pick(0, 50), count=int(count), weight=1, operand=Operand.IMMEDIATE)
        for count in counts.flat
    )
    program.fill(Target.SEGMENTS, b"".join(segment.pack(config) for segment in segments))
    results = 1 if instructions[-1].reduce else int(counts[-1].sum())
    program.compute(
        **dict(function=True, each=True, depthwise=True, group_width=size, tail=size, constant=1),
        **dict(rows=rows, groups=len(instructions), pixels=lines, segments=2, segment_step=2),
        **dict(step=size, pixel_step=pick(1, 40), width=400, height=rows, row_stride=1, row_step=400),
        **dict(table=pick(0, config.tables - 1), low=-pick(0, 32768), high=pick(0, 32767), wide_output=wide),
        **dict(to_dram=True, region=Region.OUTPUT, address=pick(0, 7), out_pixels=results),
        **dict(out_pixel_step=8, out_group_step=70, out_row_step=400),
    )
    return program
