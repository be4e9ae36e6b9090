"""The firmware's CPU kernels in numpy, from the same parameters."""

from types import SimpleNamespace

import numpy as np

from litenpu.formats.fixed_point import (
    Integers,
    bit_length,
    high_multiply,
    integers,
    inverse_root,
    logarithm,
    reciprocal,
    rounding_shift,
    scale_twice,
)
from litenpu.formats.image import StepKind
from litenpu.formats.kernels import CURVE_POINTS, KERNEL, LEVEL_BITS, LOGARITHM


def run_kernel(kind: StepKind, parameters: bytes, source: bytes) -> bytes:
    """What the kernel writes for `source`. Parameters that do not fit it raise ValueError."""
    header, tables = KERNEL.unpack(parameters), parameters[KERNEL.size :]
    rows = integers(np.frombuffer(source, f"<i{header.input_bytes}")).reshape(-1, header.depth)
    distances = rows.max(axis=1, keepdims=True) - rows
    if kind == StepKind.ARG_MAX:
        result = rows.argmax(axis=1)
    elif kind == StepKind.SOFTMAX:
        result = (_softmax_int8 if header.input_bytes == 1 else _softmax_int16)(header, tables, distances)
    elif kind == StepKind.L2_NORMALIZATION:
        result = _normalise(rows - np.frombuffer(tables, "<i4", 1))
    else:
        result = _log_softmax(header, tables, distances)
    return bytes(result.astype(f"<i{header.output_bytes}").tobytes())


def _normalise(rows: Integers) -> Integers:
    multiplier, shift = inverse_root((rows * rows).sum(axis=1, keepdims=True))
    return scale_twice(rows, multiplier, shift - 7).clip(-128, 127)


def _interpolate(tables: bytes, number: int, positions: Integers) -> Integers:
    curve = integers(np.frombuffer(tables, "<i2", CURVE_POINTS, 2 * CURVE_POINTS * number))
    index, fraction = np.divmod(positions.clip(0, 65535), 128)
    return integers(curve[index] + ((curve[index + 1] - curve[index]) * fraction + 64 >> 7))


def _powers(header: SimpleNamespace, tables: bytes, distances: Integers) -> tuple[Integers, Integers]:
    """exp(-distance) and each row's sum: in Q0.31 and Q12.19 for int8, both with 15 bits for int16."""
    if header.input_bytes == 2:
        powers = _interpolate(tables, 0, 65535 + scale_twice(-distances, header.multiplier, header.shift))
        return powers, powers.sum(axis=1, keepdims=True)
    table = np.zeros(256, np.int64)
    table[: header.entries] = np.frombuffer(tables, "<u4", header.entries)
    return table[distances], rounding_shift(table[distances], 12).sum(axis=1, keepdims=True).clip(0, 1 << 31)


def _softmax_int8(header: SimpleNamespace, tables: bytes, distances: Integers) -> Integers:
    powers, total = _powers(header, tables, distances)
    length, bits = bit_length(total), 8 * header.output_bytes
    share = high_multiply(reciprocal((total << 32 - length) - (1 << 31)), powers)
    levels = np.minimum(rounding_shift(share, length + 11 - bits), (1 << bits) - 1)
    return integers(levels - (1 << bits - 1))


def _softmax_int16(header: SimpleNamespace, tables: bytes, distances: Integers) -> Integers:
    powers, total = _powers(header, tables, distances)
    length = bit_length(total)
    factor = _interpolate(tables, 1, rounding_shift(total << 31 - length, 14) - 65536)
    return np.minimum(rounding_shift(powers * factor, length - 1), 32767)


def _log_softmax(header: SimpleNamespace, tables: bytes, distances: Integers) -> Integers:
    terms, bits = LOGARITHM.unpack(tables), 8 * header.output_bytes
    _, total = _powers(header, tables[LOGARITHM.size :], distances)
    total = np.maximum(total << 4 if header.input_bytes == 2 else total, 1 << 19)
    common = scale_twice(-np.maximum(logarithm(total), 0), terms.sum_multiplier, terms.sum_shift)
    own = scale_twice(-np.minimum(distances, terms.radius), terms.distance_multiplier, terms.distance_shift)
    levels, lowest = terms.zero_point + rounding_shift(common + own, LEVEL_BITS - bits), -(1 << bits - 1)
    return integers(np.where(distances > terms.radius, lowest, np.maximum(levels, lowest)))
