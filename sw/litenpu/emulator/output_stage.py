"""From finished sums to results: the lanes, the table, the pool and the writer's addresses."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.formats.commands import (
    ACCUMULATOR_BITS,
    CONSTANT,
    NUDGE_BIT,
    POOL_TOTAL_BITS,
    TABLE_ENTRIES,
    Compute,
    Pool,
    Rounding,
    Target,
    unpack_constant,
)
from litenpu.formats.config import WORD_BYTES, Config


def finish(
    command: Compute, sums: NDArray[np.int64], config: Config, memories: Mapping[Target, bytearray]
) -> NDArray[Any]:
    """The results as (row, group, pixel, column)."""
    wanted = command.out_pixels * (command.pool_width if command.pool else 1)
    if sums.shape[2] != wanted:  # The results are undefined.
        sums = np.resize(sums, (command.rows, command.groups, wanted, command.group_width))
    entries = np.frombuffer(memories[Target.CONSTANTS], np.uint8).reshape(-1, CONSTANT.size)
    constants = entries[constant_indices(command, config)]
    bias, multiplier, shift = _decode(constants.tobytes(), command.rounding).reshape(3, command.groups, 1, -1)
    values = _scale(
        (wrap(sums, ACCUMULATOR_BITS) >> 8 * command.two_sided) + bias, multiplier, shift, command.rounding
    )
    values = np.minimum(np.maximum(values + command.zero_point, command.low), command.high).astype(np.int64)
    words = np.frombuffer(memories[Target.TABLES], np.int8).reshape(config.tables, -1, WORD_BYTES)
    table = words[command.table, :, : WORD_BYTES // 2].ravel()
    if command.two_sided:
        keys = wrap(sums, 8)
        values = np.where(keys >= wrap(command.pad_high, 8), table[keys], values)
    elif command.lookup:
        values = table[values % TABLE_ENTRIES]
    return _pool(command, values) if command.pool else values


def constant_indices(command: Compute, config: Config) -> NDArray[np.int64]:
    """Where each (group, column) finds its scale, in units of `CONSTANT.size`."""
    columns = np.arange(command.group_width)
    per_group = 0 if command.uniform else -(-command.group_width // config.lanes) * config.lanes
    within = columns % config.lanes if command.uniform else columns
    indices = command.constant * config.lanes + np.arange(command.groups)[:, None] * per_group + within
    return np.asarray(indices % (config.constant_entries * config.lanes))


def slots(command: Compute, pixels: int, config: Config) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Where each (row, group, pixel, column) is held, in values, and which of a row's are in use."""
    widths = np.array([command.group_width] * (command.groups - 1) + [command.tail])
    sizes = np.broadcast_to(
        (widths + -widths % config.lanes)[:, None], (command.rows, command.groups, pixels)
    )
    columns = np.arange(command.group_width)
    places = (sizes.cumsum().reshape(sizes.shape) - sizes)[..., None] + columns
    used = np.broadcast_to(columns < widths[:, None, None], places.shape[1:])
    return places % (config.pool_slots * config.lanes), used


def addresses(command: Compute) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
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
def _decode(constants: bytes, rounding: Rounding) -> NDArray[np.int64]:
    entries = (constants[at : at + CONSTANT.size] for at in range(0, len(constants), CONSTANT.size))
    scales = np.array([unpack_constant(int.from_bytes(entry, "little"), rounding) for entry in entries]).T
    return np.stack([*scales[:2], np.maximum(scales[2], 1)])


def wrap(values: ArrayLike, bits: int) -> NDArray[np.int64]:
    """The lowest `bits`, in two's complement."""
    return np.asarray(values, np.int64) << 64 - bits >> 64 - bits


def _scale(totals: Any, multiplier: Any, shift: Any, rounding: int) -> Any:
    totals = wrap(totals, ACCUMULATOR_BITS if rounding == Rounding.WIDE else CONSTANT["bias"].bits)
    half = 1 << shift - 1
    if rounding == Rounding.TWICE:
        nudge = np.where(shift > NUDGE_BIT + 1, 1 << NUDGE_BIT, 0)
        half = np.where(totals < 0, half - nudge, half + nudge)
    if int(np.abs(totals).max()) * int(multiplier.max()) >= 1 << 61:
        totals, multiplier, half, shift = (part.astype(object) for part in (totals, multiplier, half, shift))
    return totals * multiplier + half >> shift


def _pool(command: Compute, values: NDArray[Any]) -> NDArray[Any]:
    rows = command.rows // command.pool_height
    shape = (
        rows,
        command.pool_height,
        command.groups,
        command.out_pixels,
        command.pool_width,
        command.group_width,
    )
    windows = values[: rows * command.pool_height].reshape(shape)
    if command.pool != Pool.AVERAGE:
        return np.asarray((windows.max if command.pool == Pool.MAX else windows.min)(axis=(1, 4)))
    totals = wrap(windows.sum(axis=(1, 4), dtype=np.int64), POOL_TOTAL_BITS)
    return np.asarray(totals * command.reciprocal + (1 << command.pool_shift >> 1) >> command.pool_shift)
