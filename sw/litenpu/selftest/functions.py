"""Trials of the function unit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litenpu.formats.commands import CONSTANT, NUDGE_BIT, RESULT_BITS, TABLE_BYTES, Compute, Target
from litenpu.formats.config import WORD_BYTES
from litenpu.formats.fixed_point import bit_length
from litenpu.formats.functions import (
    FRACTION_BITS,
    REGISTER_BITS,
    REGISTERS,
    TABLE_WORDS,
    VALUE_BITS,
    Instruction,
    Reduce,
    Source,
    pack_instruction,
)
from litenpu.selftest.script import COPY, Numbers, Script, Walk, noise, rounded, signed

LINES = 16
FIRST, SECOND = -0x1234, 0x56789
_LIMIT = 1 << REGISTER_BITS - 1


def _run(
    script: Script, lines: Numbers, size: int, program: Sequence[tuple[Instruction, int]], answer: Numbers
) -> None:
    """Each instruction reads so many elements of `size` bytes. `answer` is by (line, result)."""
    config, digits = script.config, program[-1][0].digits
    entries = b"".join(pack_instruction(instruction, FIRST, SECOND, config) for instruction, _ in program)
    script.load(Target.CONSTANTS, script.constant_home * config.lanes * CONSTANT.size, entries)
    script.expect(
        np.asarray(answer, f"<i{2 * digits}").tobytes(),
        script.elements(lines.astype(f"<i{size}").view(np.uint8)),
        script.segments(*(replace(COPY, count=count) for _, count in program)),
        Compute(function=True, each=True, depthwise=True, constant=script.constant_home),
        Compute(groups=len(program), pixels=len(lines), group_width=size, out_pixels=answer.shape[1]),
        step=size,
        pixel_step=lines.shape[1] * size,
        wide_output=True,
        out_pixel_step=2 * digits,
        out_group_step=2 * digits * answer.shape[1],
    )


def products(script: Script) -> None:
    """The first elements of a line go to the registers, which change their roles in each round.

    Four rounds have every shift once. The last has only the least, which alone shows a product's lowest bit.
    """
    for turn, lift in enumerate((0, 1, 2, 3, 0)):
        lines, twice = noise([8, turn, script.moved], LINES, 6, low=-_LIMIT, high=_LIMIT), lift % 2
        lines[:, 2] = (np.arange(LINES) * 4 + turn) * (turn < 4)
        right, factor, shift_by, addend, spare = order = [*REGISTERS[turn:], *REGISTERS[:turn]]
        program = [(Instruction(left=Source.VALUE, into=into), n) for n, into in enumerate(order, 1)]
        last = Instruction(right=right, factor=factor, shift_by=shift_by, addend=addend, lift=lift, digits=2)
        program.append((replace(last, left=spare if lift == 3 else Source.VALUE, twice=bool(twice)), 6))

        left = np.broadcast_to(lines[:, 4:5] if lift == 3 else lines, lines.shape)
        product, shift = signed(left - lines[:, :1], REGISTER_BITS) * lines[:, 1:2], lines[:, 2:3] + 1
        product += twice * (shift > NUDGE_BIT + 1) * np.sign(product) << NUDGE_BIT
        values = np.asarray(rounded(product.astype(object), shift.astype(object)), np.int64)
        _run(
            script,
            lines,
            4,
            program,
            signed((values << lift) + lines[:, 3:4], VALUE_BITS).clip(-_LIMIT, _LIMIT - 1),
        )


def reductions(script: Script) -> None:
    """Each kind of reduction, with the table, the instruction's own numbers, the clamp and the measure."""
    walk = Walk(script.config.tables * TABLE_BYTES // WORD_BYTES)
    data = script.spread_noise(Target.TABLES, walk, WORD_BYTES, seed=9)
    words = signed(data[:, :4] @ 256 ** np.arange(4), REGISTER_BITS)
    depth, middle, value = 12, 4 * TABLE_WORDS, Instruction(left=Source.VALUE, digits=2)
    entry = replace(value, left=Source.ENTRY, origin=middle)
    wide = noise([10, script.moved], LINES, depth, low=-(1 << 15), high=1 << 15)
    narrow = wide >> 8

    points = words[middle + (wide >> FRACTION_BITS)]
    curve = rounded((points >> RESULT_BITS) * (wide % (1 << FRACTION_BITS)), FRACTION_BITS)
    total = (curve + signed(points, RESULT_BITS)).sum(1, keepdims=True)
    _run(
        script, wide, 2, [(replace(entry, curve=True, shift=FRACTION_BITS, reduce=Reduce.SUM), depth)], total
    )

    program = [(replace(value, reduce=Reduce.MIN, into=Source.R0, digits=0), depth)]
    program.append((replace(entry, key=Source.R0), depth))
    _run(script, narrow, 1, program, words[middle + narrow + narrow.min(1, keepdims=True)])

    ties = narrow >> 5
    place = replace(value, reduce=Reduce.ARG_MIN, digits=4)
    _run(script, ties, 1, [(place, depth)], ties.argmin(1, keepdims=True))

    clamped = replace(value, right=Source.FIRST, factor=Source.SECOND, shift=18, narrow=True, digits=1)
    _run(
        script,
        wide,
        2,
        [(clamped, depth)],
        rounded((wide - FIRST) * SECOND, 18).clip(-(1 << 15), (1 << 15) - 1),
    )

    lengths = noise(11, LINES, 2, high=2 * _LIMIT) >> np.arange(2 * LINES).reshape(LINES, 2)
    _run(script, lengths, 4, [(replace(value, measure=True, digits=1), 2)], bit_length(lengths))
