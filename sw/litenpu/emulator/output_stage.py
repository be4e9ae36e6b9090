"""From finished sums to results: the lanes, the table, the pool and the writer's addresses."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.formats.commands import ACCUMULATOR_BITS, CONSTANT, Pool, Rounding, Target
from litenpu.formats.config import WORD_BYTES, Config

_BIAS_BITS = CONSTANT["bias"].bits
_WIDE_MULTIPLIER_BITS = 17


def finish(
    command: SimpleNamespace, sums: NDArray[np.int64], config: Config, memories: Mapping[Target, bytearray]
) -> NDArray[Any]:
    """The results as (row, group, pixel, column)."""
    entries = np.frombuffer(memories[Target.CONSTANTS], np.uint8).reshape(-1, CONSTANT.size)
    constants = entries[constant_indices(command, config)]
    bias, multiplier, shift = _decode(constants.tobytes(), command.rounding).reshape(3, command.groups, 1, -1)
    values = _scale(sums + bias, multiplier, shift, command.rounding)
    values = np.minimum(np.maximum(values + command.zero_point, command.low), command.high).astype(np.int64)
    if command.lookup:
        words = np.frombuffer(memories[Target.TABLES], np.int8).reshape(config.tables, -1, WORD_BYTES)
        values = words[command.table % config.tables, :, : WORD_BYTES // 2].ravel()[values & 0xFF]
    return _pool(command, values) if command.pool else values


def constant_indices(command: SimpleNamespace, config: Config) -> NDArray[np.int64]:
    """Where each (group, column) finds its scale, in units of `CONSTANT.size`."""
    columns = np.arange(command.group_width)
    per_group = 0 if command.uniform else -(-command.group_width // config.lanes) * config.lanes
    within = columns % config.lanes if command.uniform else columns
    indices = command.constant * config.lanes + np.arange(command.groups)[:, None] * per_group + within
    return np.asarray(indices % (config.constant_entries * config.lanes))


def addresses(command: SimpleNamespace) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Where each row's bytes go, and which of a row's (group, pixel, byte) those are."""
    itemsize = 2 if command.wide_output else 1
    groups, pixels, columns = np.indices(
        (command.groups, command.out_pixels, command.group_width * itemsize), sparse=True
    )
    row = command.address + groups * command.out_group_step + pixels * command.out_pixel_step + columns
    used = np.ones(row.shape, bool)
    used[-1, :, command.tail * itemsize :] = False
    rows = command.rows // command.pool_height if command.pool else command.rows
    return np.arange(rows)[:, None] * command.out_row_step + row[used], used


@functools.lru_cache(maxsize=256)
def _decode(constants: bytes, rounding: int) -> NDArray[np.int64]:
    scales = [CONSTANT.unpack(constants, at) for at in range(0, len(constants), CONSTANT.size)]
    bias, multiplier, shift = fields = np.array([(s.bias, s.multiplier, s.shift) for s in scales]).T.copy()
    if rounding == Rounding.WIDE:
        bias |= multiplier >> _WIDE_MULTIPLIER_BITS << _BIAS_BITS
        multiplier %= 1 << _WIDE_MULTIPLIER_BITS
    shift[shift == 0] = 1
    return fields


def _wrap(values: NDArray[np.int64], bits: int) -> NDArray[np.int64]:
    return values << 64 - bits >> 64 - bits


def _scale(totals: Any, multiplier: Any, shift: Any, rounding: int) -> Any:
    totals = _wrap(totals, ACCUMULATOR_BITS if rounding == Rounding.WIDE else _BIAS_BITS)
    half = 1 << shift - 1
    if rounding == Rounding.TWICE:
        nudge = np.where(shift > 31, 1 << 30, 0)
        half = np.where(totals < 0, half - nudge, half + nudge)
    if int(np.abs(totals).max()) * int(multiplier.max()) >= 1 << 61:
        totals, multiplier, half, shift = (part.astype(object) for part in (totals, multiplier, half, shift))
    return totals * multiplier + half >> shift


def _pool(command: SimpleNamespace, values: NDArray[Any]) -> NDArray[Any]:
    rows, width = command.rows // command.pool_height, command.out_pixels * command.pool_width
    shape = (rows, command.pool_height, command.groups, command.out_pixels, command.pool_width, -1)
    windows = values[: rows * command.pool_height, :, :width].reshape(shape)
    if command.pool != Pool.AVERAGE:
        return np.asarray((windows.max if command.pool == Pool.MAX else windows.min)(axis=(1, 4)))
    totals = _wrap(windows.sum(axis=(1, 4), dtype=np.int64), 18)
    return np.asarray(totals * command.reciprocal + (1 << command.pool_shift >> 1) >> command.pool_shift)
