"""Trials of the memories: each bit of a visited word is once 0 and once 1, in data that vary by address."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from litenpu.formats.commands import (
    CONSTANT,
    LONGEST_SEGMENT,
    TABLE_BYTES,
    TABLE_ENTRIES,
    WINDOW_ROW_BITS,
    Compute,
    Operand,
    Rounding,
    Segment,
    Target,
)
from litenpu.formats.config import WORD_BYTES
from litenpu.selftest.arithmetic import dense_sums
from litenpu.selftest.script import (
    COPY,
    NOTHING,
    Numbers,
    Script,
    Walk,
    noise,
    records,
    rounded,
    signed,
    times,
)

BLOCK_WORDS = 512
"""The depth of a block RAM at its widest. Any run of so many words is spread over one row of them."""

_STRIDE = 64
_MOST_SUMS = 512


def _walks(script: Script, depth: int, patterns: int) -> Iterator[tuple[int, Walk]]:
    """Each pattern with the words that get it.

    The short form visits every 64th word, and with the first pattern tries the address bits below.
    """
    stride = 1 if script.full else min(_STRIDE, depth)
    yield from ((pattern, Walk(depth // stride, stride)) for pattern in range(patterns))
    yield from ((0, Walk(min(8, stride // finer), finer)) for finer in (8, 1) if finer < stride)


def maps(script: Script) -> None:
    """A word has one byte of each bank. The array adds up a few words for each result."""
    config = script.config
    for invert, walk in _walks(script, config.map_bytes // config.fetch_bytes, 2):
        words = script.spread_noise(Target.MAP, walk, config.fetch_bytes, seed=2, invert=invert)
        count, step = max(1, walk.count // _MOST_SUMS), walk.stride * config.fetch_bytes
        sums = words.reshape(-1, count, config.fetch_bytes // config.cols, config.cols).sum(1)
        script.compute(
            sums.swapaxes(0, 1),
            script.segments(replace(COPY, count=count, unsigned=True)),
            script.scale(),
            depthwise=True,
            step=step,
            pixel_step=count * step,
            group_step=config.cols,
        )


def weights(script: Script) -> None:
    """Every input is 255, so a wrong bit moves its sum by at least 127, which outlasts the shift."""
    config, shift = script.config, 6
    word_bytes = max(WORD_BYTES, config.macs)
    for invert, walk in _walks(script, config.weight_bytes // word_bytes, 2):
        data = script.spread_noise(Target.WEIGHTS, walk, word_bytes, seed=3, invert=invert)
        words = data.reshape(min(walk.count, _MOST_SUMS), 1, -1, config.macs)
        count = words.shape[2]
        script.compute(
            rounded(dense_sums(np.full(config.rows, 255), words, config).sum(2), shift),
            script.segments(Segment(count=count, unsigned=True)),
            script.scale(shift),
            weight_step=count * walk.stride % config.weight_words,
            height=0,
            pad_low=255,
        )


def _scales(pattern: int, start: int, count: int) -> dict[str, Numbers]:
    """A result has 16 bits, so a pattern shows a third of the multiplier. Each bit of `shift` is set once."""
    third, invert = divmod(pattern, 2)
    place, shift = 10 * third, (1, 1, 10, 10, 20, 32)[pattern]
    bias, multiplier = noise([third, start], count, 2, high=1 << 20).T
    least = 2 << shift - place
    return {
        "bias": least + bias % (3 * least) ^ -invert,
        "multiplier": (64 + multiplier % 1920 ^ 0x7FF * invert) << place,
        "shift": np.full(count, shift),
    }


def constants(script: Script) -> None:
    """A COMPUTE cannot skip entries, so the short form visits one a block, and one for each address bit."""
    config = script.config
    depth = min(BLOCK_WORDS, config.constant_entries)
    blocks = [Walk(depth if script.full else 1, 1, at) for at in range(0, config.constant_entries, depth)]
    address_bits = [Walk(1, 1, 1 << bit) for bit in range(depth.bit_length() - 1) if not script.full]
    for pattern in range(6):
        answers = {}
        for walk in blocks + address_bits * (pattern == 0):
            make = partial(_scales, pattern, walk.start)
            places = _spread_records(script, Target.CONSTANTS, walk, config.lanes, make)
            answers[walk] = rounded(places["bias"] * places["multiplier"], places["shift"])
        for walk, answer in answers.items():
            script.compute(
                answer[:, None], script.segments(NOTHING), constant=walk.start, depthwise=True, height=0
            )


def _spread_records(
    script: Script, target: Target, walk: Walk, width: int, make: partial[dict[str, Numbers]]
) -> dict[str, Numbers]:
    """Fill a walk with the records whose fields `make(n)` gives, and return those by (word, place in it)."""
    layout = CONSTANT if target is Target.CONSTANTS else Segment.layout(script.config)
    places = script.spread(target, walk, width * layout.size, lambda count: records(layout, **make(count)))
    return {name: values[places] for name, values in make(places.max() + 1).items()}


_SEGMENT_SHIFTS = (7, 15, 8, 3, 17, 12)
"""What brings the sums of each pattern of `_segments` within 16 bits."""


def _segments(pattern: int, stride: int, count: int) -> dict[str, Numbers]:
    """Small offsets, and then their complements, which the command brings back to the same bytes."""
    row_offset, column, steps, weight = noise(stride, count, 4, high=1 << 20).T
    row_offset, column, steps, immediate = row_offset % 32, column % 32, 1 + steps % 6, 64 + weight % 192
    plain = {"row_offset": row_offset, "column": column, "count": steps, "weight": weight % 8}
    changes = (
        {},
        {name: ~values for name, values in plain.items()}
        | {"count": 7 - steps, "row": -1, "unsigned": 1, "shift": 1},
        {"operand": Operand.IMMEDIATE, "weight": immediate, "count": 0xF8 | steps},
        {"operand": Operand.IMMEDIATE, "weight": ~immediate, "fixed": 1},
        {"operand": Operand.PREVIOUS, "shift": 2, "count": 2},
        {"operand": Operand.IMMEDIATE, "weight": immediate, "count": LONGEST_SEGMENT & ~0xFF | steps},
    )[pattern]
    fields = dict.fromkeys(("row", "operand", "shift", "unsigned", "fixed"), 0) | plain | changes
    return {name: np.broadcast_to(values, count) for name, values in fields.items()}


def segments(script: Script) -> None:
    """Each entry makes one sum, from a few bytes at the start of the map memory and of the weights."""
    config = script.config
    data = noise([4, script.moved], 64 + config.fetch_bytes, low=160, high=224)
    script.load(Target.MAP, 0, data.astype(np.uint8).tobytes())
    word_bytes = max(WORD_BYTES, config.macs)
    first_words = Walk(min(16, config.weight_words) * config.macs // word_bytes)
    words = script.spread_noise(Target.WEIGHTS, first_words, word_bytes, seed=5).reshape(-1, config.macs)

    longest = len(_SEGMENT_SHIFTS) - 1  # That pattern takes thousands of cycles an entry, so few get it.
    few = Walk(2, config.segment_entries // 2)
    for pattern, walk in *_walks(script, config.segment_entries, longest), (longest, few):
        entries = _spread_records(script, Target.SEGMENTS, walk, 1, partial(_segments, pattern, walk.stride))
        operand, inverted = entries["operand"].item(0), entries["row"].item(0) < 0
        command = Compute(segment_step=walk.stride % config.segment_entries)
        if inverted:
            top, left = 1 - (1 << WINDOW_ROW_BITS), 32 - (1 << config.column_bits)
            command = replace(command, top=top, source=32, left=left, weight=8 % config.weight_words)
        start = entries["row_offset"] + entries["column"] + 64 * inverted
        elements = (data if inverted else signed(data))[start + np.arange(config.fetch_bytes)]
        if operand == Operand.WEIGHTS:
            steps = np.arange(entries["count"].max())
            used = words[(entries["weight"] + 8 * inverted + steps) % len(words)]
            sums = dense_sums(elements[:, None, : config.rows], used, config)
            sums = (sums * (steps < entries["count"])[..., None]).sum(1)
        else:
            own = elements[:, : config.cols]
            sums = entries["count"] * own * (own if operand == Operand.PREVIOUS else entries["weight"])
            command = replace(command, depthwise=True, warmup=int(operand == Operand.PREVIOUS))
        shift = _SEGMENT_SHIFTS[pattern]
        answer = rounded(sums << 8 * entries["shift"], shift)[:, None]
        height = 1 - entries["fixed"].item(0)
        script.compute(answer, script.scale(shift), command, pixels=1 + command.warmup, height=height)


def tables(script: Script) -> None:
    """Every lane has its own copy. The short form looks up every 17th value, in the first and last table."""
    config = script.config
    ramp, step = np.arange(TABLE_ENTRIES + config.lanes - 1) % TABLE_ENTRIES, 1 if script.full else 17
    source = script.elements(ramp)
    for invert in 0, 1:
        walk = Walk(config.tables * TABLE_BYTES // WORD_BYTES)
        words = script.spread_noise(Target.TABLES, walk, WORD_BYTES, seed=6, invert=invert)
        entries = signed(words[:, : WORD_BYTES // 2]).reshape(config.tables, TABLE_ENTRIES)
        for table in range(config.tables) if script.full else (0, config.tables - 1):
            script.compute(
                entries[table, sliding_window_view(ramp, config.lanes)[None, ::step]],
                source,
                script.segments(COPY),
                script.scale(),
                depthwise=True,
                pixel_step=step,
                lookup=True,
                table=table,
            )


def two_sides(script: Script) -> None:
    """Each key is scaled or looked up, by thresholds of either sign."""
    lanes = script.config.lanes
    words = script.spread_noise(Target.TABLES, Walk(TABLE_BYTES // WORD_BYTES), WORD_BYTES, seed=12)
    table = signed(words[:, : WORD_BYTES // 2]).ravel()
    for threshold in 0x55, ~0x55:
        data = signed(threshold + np.resize([0, -1, 1, *(1 << np.arange(1, 8))], 10 + lanes - 1))
        keys = sliding_window_view(data, lanes)[None]
        script.compute(
            np.where(keys < threshold, 201 * keys, table[keys]),
            script.elements(data),
            script.segments(times(1, unsigned=True), replace(times(201), shift=1)),
            script.scale(),
            Compute(depthwise=True, pixel_step=1, two_sided=True, pad_high=threshold & 0xFF),
            segments=2,
            segment_step=0,
        )


def slots(script: Script) -> None:
    """Two commands leave a byte twice over in every slot, with its sign above. A third fetches that."""
    config = script.config
    length = config.pool_slots + config.lanes - 1
    for invert in 0, 1:
        data = noise([7, script.moved], min(length, config.map_bytes)) ^ 0xFF * invert
        values = sliding_window_view(np.resize(data, length), config.lanes)[None]
        reading = Compute(pixels=config.pool_slots, group_width=config.lanes, pixel_step=1, depthwise=True)
        holding = script.elements(data), reading, Compute(hold=True)
        script.expect(b"", *holding, script.segments(times(1, unsigned=True)))
        script.expect(b"", *holding, script.segments(replace(COPY, shift=1)), resume=True)
        fetching = Compute(resume=True, rounding=Rounding.WIDE, depthwise=True)
        script.compute(256 * signed(values) + values, script.segments(NOTHING), script.scale(), fetching)
