"""One COMPUTE with everything that has to be on chip for it, before the data is given addresses."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from litenpu.compiler import timing
from litenpu.compiler.layers import Buffer, View
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.operation import Operation, X, Y
from litenpu.compiler.schedule.placement import Location
from litenpu.compiler.schedule.recipe import Recipe, Segment
from litenpu.formats.boards import Board
from litenpu.formats.commands import CONSTANT, TABLE_BYTES, Compute, Target, pack_constant
from litenpu.formats.commands import Segment as Entry
from litenpu.formats.config import WORD_BYTES, Config

MAX_TASKS = 100_000
"""Most COMPUTE commands in one image."""

_BLANK = vars(Compute())


class Unfit(Exception):
    """An operation, cut in this way, exceeds a memory or a command's field."""


def overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def check_count(tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise Unfit


@dataclass(frozen=True, eq=False)
class Blob:
    """Contents for one of the on-chip memories. Most are never chosen, so they are made on demand."""

    size: int
    make: Callable[[], bytes]

    @functools.cached_property
    def data(self) -> bytes:
        return self.make()


@dataclass(frozen=True)
class Fetch:
    """A LOAD of part of `buffer` into the map memory."""

    buffer: Buffer
    fields: Mapping[str, int]
    cost: timing.Transfer
    span: range


@dataclass(frozen=True)
class Staged:
    """A tile whose inputs stand in the map memory, at `addresses`, once `fetches` have run."""

    tile: Operation
    addresses: Sequence[int]
    row_pitch: int
    spans: Sequence[range]
    fetches: Sequence[Fetch] = ()
    ring_rows: int = 0


@dataclass(frozen=True)
class Task:
    fields: Mapping[str, int]
    blobs: Mapping[Target, Blob]
    fetches: Sequence[Fetch]
    spans: Sequence[range]
    """The map memory that it reads or writes."""
    output: Buffer
    cost: timing.Work

    def touches(self, span: range) -> bool:
        return any(overlap(span, own) for own in self.spans)


@dataclass(frozen=True, eq=False)
class Pass:
    """The groups of an operation whose weights, constants and segments are on chip together."""

    recipe: Recipe
    groups: range
    channels: range
    fields: Mapping[str, int]
    blobs: Mapping[Target, Blob]
    segments: tuple[tuple[Segment, ...], ...]


def make_pass(operation: Operation, recipe: Recipe, groups: range, config: Config) -> Pass:
    width, scale = recipe.width, operation.scale
    channels = range(groups.start * width, min(groups.stop * width, operation.output.channels))
    shared = len(recipe.segments) == 1
    segments = tuple(map(tuple, recipe.segments if shared else recipe.segments[groups.start : groups.stop]))
    fields = {
        **_BLANK,
        **recipe.fields,
        "groups": len(groups),
        "tail": len(channels) - (len(groups) - 1) * width,
        "segments": len(segments[0]),
        "segment_step": len(segments[0]) if len(segments) > 1 else 0,
        "pad_low": operation.window.pad_value & 0xFF,
        "pad_high": operation.window.pad_value >> 8 * (operation.itemsize - 1) & 0xFF,
        "uniform": is_uniform(operation, recipe),
        "rounding": scale.rounding,
        "zero_point": scale.zero_point,
        "low": scale.low,
        "high": scale.high,
        "lookup": scale.table is not None,
        "pool": operation.pool.mode,
        "pool_height": operation.pool.size[Y],
        "pool_width": sum(s.steps for s in segments[0]) if operation.each else operation.pool.size[X],
        "reciprocal": operation.pool.reciprocal,
        "pool_shift": operation.pool.shift,
        "wide_output": operation.output.itemsize - 1,
        "out_group_step": width * operation.output.itemsize if len(groups) > 1 else 0,
    }
    blobs = {Target.CONSTANTS: _constants(operation, recipe, channels, bool(fields["uniform"]), config)}
    if recipe.words is not None:
        used = max(segment.weight + segment.steps for own in segments for segment in own)
        words = recipe.words[groups.start : groups.stop, :used]
        blobs[Target.WEIGHTS] = Blob(words.size, words.tobytes)
        fields["weight_step"] = used if len(groups) > 1 else 0
    if scale.table is not None:
        table = np.zeros((TABLE_BYTES // WORD_BYTES, WORD_BYTES), np.int8)
        table[:, : WORD_BYTES // 2] = scale.table.reshape(len(table), -1)
        blobs[Target.TABLES] = Blob(TABLE_BYTES, table.tobytes)
    _check_ranges(fields, config)
    return Pass(recipe, groups, channels, fields, blobs, segments)


@functools.cache
def _ranges(config: Config) -> dict[str, range]:
    return {field.name: field.range for field in Compute.layout(config).fields}


def _check_ranges(fields: Mapping[str, int], config: Config) -> None:
    ranges = _ranges(config)
    if any(value and int(value) not in ranges[name] for name, value in fields.items()):
        raise Unfit


def is_uniform(operation: Operation, recipe: Recipe) -> bool:
    """Whether all channels can share one constant entry."""
    scale = operation.scale
    bias = scale.bias if recipe.excess is None else scale.bias - recipe.excess
    return all((values == values[0]).all() for values in (bias, scale.multiplier, scale.shift))


def _constants(operation: Operation, recipe: Recipe, channels: range, uniform: bool, config: Config) -> Blob:
    scale, lanes = operation.scale, config.lanes
    padded = recipe.width + -recipe.width % lanes
    whole, rest = divmod(len(channels), recipe.width)
    count = lanes if uniform else whole * padded + rest + -rest % lanes

    def make() -> bytes:
        bias = scale.bias if recipe.excess is None else scale.bias - recipe.excess
        columns = np.stack(np.broadcast_arrays(bias, scale.multiplier, scale.shift), axis=1)
        group, column = np.divmod(np.arange(count), padded)
        order = np.minimum(channels.start + group * recipe.width + column, len(columns) - 1)
        return b"".join(pack_constant(b, m, s, scale.rounding) for b, m, s in columns[order].tolist())

    return Blob(count * CONSTANT.size, make)


def make_task(part: Pass, staged: Staged, target: Location, board: Board, **extra: int) -> Task:
    """The COMPUTE of one pass over one tile, whose output's buffer is at `target`."""
    tile, recipe, size = staged.tile, part.recipe, board.config.map_bytes
    window, output = tile.window, tile.output
    moving = [index for index in range(len(tile.inputs)) if index not in tile.broadcast]
    source = tile.inputs[moving[0]] if moving else View(output.buffer, 0, 0, 0, 1, 0, 0)
    base = staged.addresses[moving[0]] if moving else 0
    rows, pixels = tile.sums(Y), tile.sums(X) + part.fields["warmup"]
    pixel_step = window.stride[X] * recipe.pitch if pixels > 1 else 0
    row_stride = window.stride[Y] if rows > 1 else 0
    skipped = part.groups.start * part.fields["group_step"]
    ring_bytes = staged.ring_rows * staged.row_pitch
    first_row = -window.padding[Y] * staged.row_pitch
    address = target.offset + output.offset + part.channels.start * output.itemsize
    geometry = {
        "rows": rows,
        "pixels": pixels,
        "pixel_step": pixel_step,
        "left": skipped - window.padding[X] * recipe.pitch - part.fields["warmup"] * pixel_step,
        "width": (source.width - 1) * recipe.pitch + ops.pixel_bytes(source) if source.width else 0,
        "top": -window.padding[Y],
        "height": source.height,
        "row_stride": row_stride,
        "source": base + first_row % ring_bytes if ring_bytes else (base + first_row) % size,
        "row_step": row_stride * staged.row_pitch % (ring_bytes or size),
        "ring_bytes": ring_bytes,
        "ring_end": base + ring_bytes if ring_bytes else 0,
        "span": tile.span(Y) if ring_bytes else 0,
        "out_pixels": output.width,
        "to_dram": target.region is not None,
        "region": target.region or 0,
        "address": address,
        "out_row_step": output.row_pitch if output.height > 1 else 0,
        "out_pixel_step": output.pixel_pitch if output.width > 1 else 0,
    }
    _check_ranges(geometry, board.config)
    fields = {**part.fields, **geometry, **extra}
    offsets = tuple(
        (at + skipped if index in tile.broadcast else at - base) for index, at in enumerate(staged.addresses)
    )
    segments, steps = _segments(
        part.segments, offsets, tile.broadcast, staged.row_pitch, ring_bytes or size, board.config
    )
    blobs = {**part.blobs, Target.SEGMENTS: segments}
    if fields["hold"]:
        blobs = {memory: blobs[memory] for memory in (Target.WEIGHTS, Target.SEGMENTS) if memory in blobs}
    spans = list(staged.spans)
    if target.region is None:
        spans.append(range(address, address + ops.extent(output)))
    return Task(fields, blobs, staged.fetches, spans, output.buffer, timing.work(fields, steps, board))


@functools.lru_cache(maxsize=1024)
def _segments(
    lists: tuple[tuple[Segment, ...], ...],
    offsets: tuple[int, ...],
    fixed: frozenset[int],
    pitch: int,
    modulus: int,
    config: Config,
) -> tuple[Blob, list[int]]:
    """The segment memory's contents, and the steps in each list."""
    flat = [segment for own in lists for segment in own]
    for name in ("row", "column", "weight"):
        if max(getattr(segment, name) for segment in flat) not in Entry.layout(config)[name].range:
            raise Unfit

    def pack(segment: Segment) -> bytes:
        fields = segment._asdict()
        source, count = fields.pop("source"), fields.pop("steps")
        offset = segment.row * pitch + (offsets[source] if offsets else 0)
        return Entry(**fields, count=count, row_offset=offset % modulus, fixed=source in fixed).pack(config)

    blob = Blob(len(flat) * Entry.SIZE, lambda: b"".join(map(pack, flat)))
    return blob, [sum(segment.steps for segment in own) for own in lists]
