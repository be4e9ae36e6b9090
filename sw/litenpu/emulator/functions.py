"""The function unit. Axes are (row, line, element)."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.emulator.array import Walk
from litenpu.emulator.output_stage import wrap
from litenpu.formats import functions
from litenpu.formats.commands import (
    ACCUMULATOR_BITS,
    CONSTANT,
    NUDGE_BIT,
    RESULT_BITS,
    TABLE_ENTRIES,
    Compute,
    Target,
)
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.fixed_point import Integers, bit_length, integers
from litenpu.formats.functions import FRACTION_BITS, REGISTER_BITS, Instruction, Reduce, Source


def run(walk: Walk, sums: Integers, memories: Mapping[Target, bytearray]) -> tuple[Integers, Integers]:
    """The addresses and the values of what a COMPUTE with `function` writes."""
    command = walk.command
    columns = wrap(sums, 8).reshape(command.rows, command.groups, command.pixels, -1, command.group_width)
    columns[..., :-1] &= 0xFF
    values = (columns << 8 * np.arange(command.group_width)).sum(axis=-1)
    words = integers(np.frombuffer(memories[Target.TABLES], "<i4")[::2])
    lengths = np.broadcast_to(walk.steps.real.sum(axis=1), command.groups)
    operands: dict[Source, Any] = {**dict.fromkeys(Source, 0), Source.TWO: 2}
    written = np.zeros((command.rows, command.pixels, 0, 1), np.int64)
    for group, length in enumerate(lengths):
        instruction, operands[Source.FIRST], operands[Source.SECOND] = _instruction(walk, group, memories)
        operands[Source.VALUE] = values[:, group, :, :length]
        results = _finish(instruction, command, _evaluate(instruction, command, operands, words))
        if instruction.into in functions.REGISTERS:
            operands[instruction.into] = results[..., -1:]
        if instruction.digits:
            written = results[..., None] >> np.minimum(RESULT_BITS * np.arange(instruction.digits), 63)
    y, x, index, digit = np.indices(written.shape, sparse=True)
    lines = command.address + y * command.out_row_step + x * command.out_group_step
    return integers(lines + index * command.out_pixel_step + (digit << command.wide_output)), written


def table_bytes(walk: Walk, memories: Mapping[Target, bytearray]) -> Integers:
    """The bytes of the table memory that a function can read, if its keys are as the compiler's are.

    They reach 256 words either way, but only downwards from the last word of 256.
    """
    reach = [np.zeros(0, np.int64)]
    for group in range(walk.command.groups):
        instruction, *_ = _instruction(walk, group, memories)
        if instruction.left == Source.ENTRY:
            is_last = instruction.origin % TABLE_ENTRIES == TABLE_ENTRIES - 1
            keys = -np.arange(TABLE_ENTRIES) if is_last else np.arange(-TABLE_ENTRIES, TABLE_ENTRIES)
            reach.append(
                (walk.command.table * functions.TABLE_WORDS + instruction.origin + keys) * WORD_BYTES
            )
    return np.concatenate(reach) % len(memories[Target.TABLES])


def _instruction(
    walk: Walk, group: int, memories: Mapping[Target, bytearray]
) -> tuple[Instruction, int, int]:
    config = walk.config
    at = (walk.command.constant + group) % config.constant_entries * config.lanes * CONSTANT.size
    return _decode(bytes(memories[Target.CONSTANTS][at : at + 2 * Instruction.SIZE]), config)


@functools.lru_cache(maxsize=256)
def _decode(entry: bytes, config: Config) -> tuple[Instruction, int, int]:
    first, second = functions.NUMBERS.unpack_from(entry, Instruction.SIZE)
    return Instruction.unpack(config, entry), first, second


def _evaluate(
    instruction: Instruction, command: Compute, operands: Mapping[Source, Any], words: Integers
) -> Integers:
    key = wrap(operands[Source.VALUE] + operands[instruction.key], functions.KEY_BITS)
    origin = command.table * functions.TABLE_WORDS + instruction.origin
    entry = words[(origin + (key >> FRACTION_BITS * instruction.curve)) % len(words)]
    factor, addend = operands[instruction.factor], operands[instruction.addend]
    if instruction.curve:
        entry, factor, addend = entry >> RESULT_BITS, key % (1 << FRACTION_BITS), wrap(entry, RESULT_BITS)
    left = entry if instruction.left == Source.ENTRY else operands[instruction.left]
    product = wrap(np.broadcast_to(left - operands[instruction.right], key.shape), REGISTER_BITS) * factor
    shift = integers(instruction.shift + operands[instruction.shift_by] - 1) % (1 << functions.SHIFT_BITS)
    if instruction.twice:
        product = product + np.where(product < 0, -1, 1) * (shift > NUDGE_BIT) * (1 << NUDGE_BIT)
    rounded = (product >> np.minimum(shift, 63)) + 1 >> 1
    return wrap((rounded << instruction.lift) + addend, functions.VALUE_BITS)


def _finish(instruction: Instruction, command: Compute, values: NDArray[Any]) -> Integers:
    if instruction.reduce == Reduce.SUM:
        values = wrap(values.sum(axis=-1, keepdims=True), ACCUMULATOR_BITS)
    elif instruction.reduce:
        least = np.min if instruction.reduce == Reduce.MIN else np.argmin
        values = least(wrap(values, functions.COMPARED_BITS), axis=-1, keepdims=True)
    limit = 1 << REGISTER_BITS - 1
    low, high = (command.low, command.high) if instruction.narrow else (-limit, limit - 1)
    values = np.minimum(np.maximum(values, low), high)
    return bit_length(values % (2 * limit)) if instruction.measure else integers(values)
