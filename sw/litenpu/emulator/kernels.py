"""The firmware's CPU kernels in numpy, from the same parameters."""

from types import SimpleNamespace

import numpy as np

from litenpu.fixed_point import Integers, high_multiply, reciprocal, rounding_shift, scale_twice
from litenpu.formats.image import StepKind
from litenpu.formats.kernels import CURVE_POINTS, KERNEL


def run_kernel(kind: StepKind, parameters: bytes, source: bytes) -> bytes:
    """What the kernel writes for `source`. Parameters that do not fit it raise ValueError."""
    header, tables = KERNEL.unpack(parameters), parameters[KERNEL.size :]
    rows = np.frombuffer(source, f"<i{header.input_bytes}").astype(np.int64).reshape(-1, header.depth)
    distances = rows.max(axis=1, keepdims=True) - rows
    if kind == StepKind.ARG_MAX:
        result = rows.argmax(axis=1)
    elif header.input_bytes == 1:
        result = _softmax_int8(header, tables, distances)
    else:
        result = _softmax_int16(header, tables, distances)
    return bytes(result.astype(f"<i{header.output_bytes}").tobytes())


def _bit_length(values: Integers) -> Integers:
    return np.asarray(np.frexp(values)[1], np.int64)


def _softmax_int8(header: SimpleNamespace, tables: bytes, distances: Integers) -> Integers:
    table = np.zeros(256, np.int64)
    table[: header.entries] = np.frombuffer(tables, "<u4", header.entries)
    powers = table[distances]
    total = rounding_shift(powers, 12).sum(axis=1, keepdims=True)
    length, bits = _bit_length(total), 8 * header.output_bytes
    share = high_multiply(reciprocal((total << 32 - length) - (1 << 31)), powers)
    levels = np.minimum(rounding_shift(share, length + 11 - bits), (1 << bits) - 1)
    return np.asarray(levels - (1 << bits - 1))


def _interpolate(curve: Integers, values: Integers) -> Integers:
    index, fraction = np.divmod(np.clip(values, -32768, 32767) + 32768, 128)
    return np.asarray(curve[index] + ((curve[index + 1] - curve[index]) * fraction + 64 >> 7))


def _softmax_int16(header: SimpleNamespace, tables: bytes, distances: Integers) -> Integers:
    exponential, inverse = np.frombuffer(tables, "<i2", 2 * CURVE_POINTS).astype(np.int64).reshape(2, -1)
    powers = _interpolate(exponential, scale_twice(-distances, header.multiplier, header.shift) + 32767)
    total = powers.sum(axis=1, keepdims=True)
    length = _bit_length(total)
    factor = _interpolate(inverse, rounding_shift(total << 31 - length, 14) - (3 << 15))
    return np.minimum(rounding_shift(powers * factor, length - 1), 32767)
