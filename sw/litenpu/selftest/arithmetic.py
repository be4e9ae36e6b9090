"""Trials of the multipliers in the lanes, the array and the pool."""

import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from litenpu.formats.commands import (
    ACCUMULATOR_BITS,
    CONSTANT,
    NUDGE_BIT,
    RESULT_BITS,
    WIDE_MULTIPLIER_BITS,
    Compute,
    Load,
    Pool,
    Rounding,
    Segment,
    Target,
    pack_constant,
    unpack_constant,
)
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.selftest.script import (
    HIGHEST,
    LOWEST,
    NOTHING,
    Numbers,
    Script,
    Walk,
    noise,
    rounded,
    signed,
    times,
)

SCALES = {Rounding.ONCE: 96, Rounding.TWICE: 16, Rounding.WIDE: 32}
"""How many products every lane makes with each rounding."""

VECTORS = 32

_BIAS_BITS, _MULTIPLIER_BITS = CONSTANT["bias"].bits, CONSTANT["multiplier"].bits


def _scales(rounding: Rounding, count: int) -> list[bytes]:
    """Factors of all lengths, each pair with a shift that just keeps its product from the clamp."""
    wide = rounding is Rounding.WIDE
    longest = (ACCUMULATOR_BITS - 1, WIDE_MULTIPLIER_BITS) if wide else (_BIAS_BITS - 1, _MULTIPLIER_BITS)
    scales = []
    for index, draws in enumerate(noise(rounding, count, 4, high=1 << 62).tolist()):
        cuts = (0, 0) if index % 16 >= 14 else draws[2:]
        bias, multiplier = (
            (draw % (1 << bits) | 1 << bits - 1) >> cut % (bits - 1)
            for draw, cut, bits in zip(draws, cuts, longest, strict=False)
        )
        shift = max(1, ((bias + 1) * multiplier).bit_length() - 14)
        scales.append(pack_constant(~bias if index % 2 else bias, multiplier, shift, rounding))
    return scales


def _scaled(scales: Any, rounding: Rounding) -> Numbers:
    """What a lane makes of a zero sum. `scales` holds each constant as one integer of Python's."""
    bias, multiplier, shift = unpack_constant(scales, rounding)
    bits = ACCUMULATOR_BITS if rounding is Rounding.WIDE else _BIAS_BITS
    bias = (bias + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    nudge = (
        np.where(bias < 0, -1, 1) * (rounding is Rounding.TWICE) * (shift > NUDGE_BIT + 1) * (1 << NUDGE_BIT)
    )
    shift = (shift - 1) % CONSTANT["shift"].range.stop + 1
    return np.asarray(rounded(bias * multiplier + nudge, shift).clip(LOWEST, HIGHEST), np.int64)


def _in_lanes(scales: list[bytes], lanes: int) -> Any:
    """Entry e gives scale e to its first lane, and the ones that follow to the others."""
    return sliding_window_view(np.array([int.from_bytes(scale, "little") for scale in scales], object), lanes)


def lanes(script: Script) -> None:
    """The array adds nothing, so the bias is the first factor."""
    config = script.config
    entry_bytes = config.lanes * CONSTANT.size
    for rounding, count in SCALES.items():
        scales = _scales(rounding, count + config.lanes - 1)
        answer = _scaled(_in_lanes(scales, config.lanes), rounding)
        for start in range(0, count, config.constant_entries // 2):
            part = answer[start : start + config.constant_entries // 2]
            script.load(
                Target.CONSTANTS,
                script.constant_home * entry_bytes,
                b"".join(scales[start : start + len(part) + config.lanes - 1]),
                Load(rows=len(part), length=entry_bytes, pitch=CONSTANT.size, destination_pitch=entry_bytes),
            )
            scaling = Compute(constant=script.constant_home, rounding=rounding, depthwise=True)
            script.compute(part[:, None], script.segments(NOTHING), scaling, height=0)


def lanes_with_stuck_constants(config: Config) -> Iterator[int]:
    """The CRCs that `lanes` gives if one bit or one block RAM of a lane's constants is stuck.

    Nothing but the constant memory can give a lane its factors, so only the wrong results tell the two apart.
    """
    scales = {
        rounding: _in_lanes(_scales(rounding, count + config.lanes - 1), config.lanes)
        for rounding, count in SCALES.items()
    }
    right = np.concatenate([_scaled(values, rounding) for rounding, values in scales.items()])
    masks = [(1 << bits) - 1 << at for bits in (1, 9, 18, 36) for at in range(0, CONSTANT.bits, bits)]
    for lane in range(config.lanes):
        for mask, level in product(masks, (0, 1)):
            results = right.astype("<i2")
            stuck = [
                _scaled(values[:, lane] & ~mask | mask * level, rounding)
                for rounding, values in scales.items()
            ]
            results[:, lane] = np.concatenate(stuck)
            yield zlib.crc32(results.tobytes())


def first_multipliers(script: Script) -> None:
    """Padding times an immediate. That is the way by which other trials read the map memory."""
    factors, unsigned = np.array([1, -1, 0x55, ~0x55] * 2), np.repeat([0, 1], 4)
    for byte in 0x55, 0xAA, 0:
        products = np.where(unsigned, byte, signed(np.array(byte))) * factors
        script.compute(
            np.tile(products[:, None, None], script.config.cols),
            script.segments(*map(times, factors, unsigned)),
            script.scale(),
            depthwise=True,
            height=0,
            pad_low=byte,
            pad_high=byte,
        )


def dense_sums(elements: Numbers, words: Numbers, config: Config) -> Numbers:
    """The sums of dense steps, by column, from their elements and the bytes of their weight words."""
    weights = signed(words).reshape(*words.shape[:-1], config.cols, config.rows)
    products = (weights * elements[..., None, :]).sum(-1)
    return np.asarray(products + (weights[..., :-1:2] * weights[..., 1::2]).sum(-1))


def _dense(script: Script, word: Numbers, shift: int) -> None:
    """Signed and unsigned vectors against the first word at the weights' home."""
    config = script.config
    data = noise([shift, script.moved], VECTORS + config.rows - 1)
    vectors = sliding_window_view(data, config.rows)
    script.compute(
        rounded(dense_sums(np.stack([signed(vectors), vectors]), word[: config.macs], config), shift),
        script.elements(data),
        script.segments(Segment(), Segment(unsigned=True)),
        script.scale(shift),
        weight=script.weight_home,
        pixel_step=1,
    )


def all_multipliers(script: Script) -> None:
    """Each multiplies two inputs, and the input term takes that off again, so every bit of a product shows.

    The weights are all zeros, or when `moved` all ones. A stuck bit of their memory spoils only one of these.
    """
    config, byte = script.config, 0xFF * script.moved
    rows = max(1, config.macs // WORD_BYTES)
    data = bytes([byte] * WORD_BYTES)
    script.load(
        Target.WEIGHTS,
        script.weight_home * config.macs,
        data,
        Load(rows=rows, length=WORD_BYTES, destination_pitch=WORD_BYTES),
    )
    _dense(script, np.full(config.macs, byte), shift=0)


def large_products(script: Script) -> None:
    """Only an input and a weight together fill the factors' ten bits."""
    word_bytes = max(WORD_BYTES, script.config.macs)
    home = Walk(1, start=script.weight_home * script.config.macs // word_bytes)
    for invert in 0, 1:
        [word] = script.spread_noise(Target.WEIGHTS, home, word_bytes, seed=1, invert=invert)
        _dense(script, word, shift=5)


def _pooled(script: Script, factor: int, rows: int, width: int) -> tuple[Numbers, list[Compute]]:
    """Windows of `rows` by `width` bytes times `factor`: their values on the first axis, and the COMPUTE."""
    lanes, count = script.config.lanes, min(VECTORS, script.config.pool_slots)
    data = noise([factor, rows, script.moved], rows, count * width + lanes - 1)
    values = factor * signed(sliding_window_view(data, lanes, axis=1)).reshape(rows, count, width, lanes)
    reading = Compute(
        rows=rows, height=rows, row_stride=1, row_step=data.shape[1], pixel_step=1, depthwise=True
    )
    window = Compute(pool_height=rows, pool_width=width)
    parts = [script.elements(data), script.segments(times(factor)), script.scale(), reading, window]
    return values.swapaxes(1, 2).reshape(-1, 1, count, lanes), parts


def _averages(script: Script, values: Numbers, parts: list[Compute], *scales: tuple[int, int]) -> None:
    for reciprocal, shift in scales:
        answer = signed(rounded(values.sum(0) * reciprocal, shift), RESULT_BITS)
        average = Compute(pool=Pool.AVERAGE, reciprocal=reciprocal, pool_shift=shift)
        script.compute(answer, *parts, average, pixels=answer.shape[1] * parts[-1].pool_width)


def pool_multipliers(script: Script) -> None:
    """Windows of one value need no memory. Each shift shows another part of the products."""
    values, parts = _pooled(script, 251, rows=1, width=1)
    _averages(script, values, parts, (0x15555, 1), (0x0AAAA, 9), (0x1FFFF, 20))


def pool_windows(script: Script) -> None:
    """Maxima, minima, and totals that fill all 18 bits."""
    values, parts = _pooled(script, 253, rows=2, width=2)
    _averages(script, values, parts, (0x1B6DB, 19))
    for mode, answer in (Pool.MAX, values.max(0)), (Pool.MIN, values.min(0)):
        script.compute(answer, *parts, pool=mode, pixels=2 * answer.shape[1])
