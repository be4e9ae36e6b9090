"""What ends a classifier. The function unit and the firmware's kernels take the same numbers and tables."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from litenpu.compiler.building import scales
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import CpuKernel, Layer
from litenpu.compiler.operators import functions, sampling, transpose
from litenpu.compiler.operators.form import INDICES, ROWS, Option, Shape, one_axis, or_stored, with_axis
from litenpu.compiler.operators.functions import Curves, Lines
from litenpu.compiler.operators.ranges import Array, Compute, Range, Ranges, variables
from litenpu.compiler.operators.record import Record, Values, plain
from litenpu.compiler.rules import Rule, expect
from litenpu.formats.commands import COUNT_BITS, LONGEST_SEGMENT
from litenpu.formats.config import Config
from litenpu.formats.fixed_point import (
    ONE,
    Integers,
    exponential,
    scale_twice,
    split_multiplier,
)
from litenpu.formats.image import StepKind
from litenpu.formats.kernels import KERNEL, LEVEL_BITS, LOGARITHM
from litenpu.graph import Operator, Quantisation, Tensor

_PROBABILITIES = {
    ("int8", "int8"): (256, -128),
    ("int8", "int16"): (65536, -32768),
    ("int16", "int16"): (32768, 0),
}
_MAX_INT16_DEPTH = 65536
_MAX_LOG_DEPTH = 4095
_MOST_WIDE_CLASSES = 512
"""The 16-bit softmax gives every class at least 1/32768, and with more classes that adds up."""
_WHERE = "In some cases [on the CPU](#the-function-unit)."


def _gives_probabilities(operator: Operator) -> bool:
    output = operator.output
    steps, zero_point = _PROBABILITIES.get((operator.input(0).dtype.name, output.dtype.name), (0, 0))
    return abs(output.scale * steps - 1) <= 0.001 and output.zero_point == zero_point


PROBABILITIES = Rule(
    "its output must span 0 to 1 as TFLite's does, such as int8 with scale 1/256 and zero point -128",
    "convert the model again, which makes it so",
    _gives_probabilities,
)
POSITIVE_BETA = Rule(
    "its `beta` must be above 0",
    "convert the model again, which makes it 1",
    lambda operator: operator.options["beta"] > 0,
)
FEW_CLASSES = Rule(
    f"with int16 it must have at most {_MAX_INT16_DEPTH:,} classes",
    "take the logits as the model's output",
    lambda operator: operator.input(0).dtype == np.int8 or operator.input(0).shape[-1] <= _MAX_INT16_DEPTH,
)
SHORT_ROWS = Rule(
    f"it must have at most {_MAX_LOG_DEPTH:,} classes",
    "take the logits as the model's output",
    lambda operator: operator.input(0).shape[-1] <= _MAX_LOG_DEPTH,
)
WIDE_OUTPUT = Rule(
    "its output's range must be at least half the logarithm of the number of classes",
    "calibrate with real samples",
    lambda op: 2 * op.output.scale * 256**op.output.dtype.itemsize > np.log(op.output.shape[-1] + 1),
)


def _log_softmax(logits: Array) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _log_bound(operator: Operator, values: Ranges, _: Compute) -> Range:
    span = sum(values[tensor].span for tensor in variables(operator))
    return Range(-span - math.log(operator.output.shape[-1]), 0, wide=True)


def _gain(operator: Operator) -> float:
    """One step of the input, in the exponent."""
    return float(operator.input(0).scale * operator.options.get("beta", 1.0))


def lines_of(builder: Builder, kind: StepKind, source: Tensor, output: Tensor) -> Lines:
    lines = builder.view(source)
    (results,) = builder.array(output, (1, *lines.size, output.size // math.prod(lines.size))).maps()
    return Lines(builder.name, kind, lines, results)


def _fits(layer: Layer, config: Config) -> bool:
    """Whether the core holds the program, its steps and a line. A layer is sure of half the map memory."""
    assert layer.function is not None
    count, depth = len(layer.function.operations), layer.inputs[0].channels
    return (
        config.has_functions
        and count <= config.constant_entries
        and count * -(-depth // LONGEST_SEGMENT) <= config.segment_entries
        and not depth >> COUNT_BITS
        and sum(view.pixel_bytes for view in layer.inputs) <= config.map_bytes // 2
    )


def emit_lines(builder: Builder, lines: Lines, tables: bytes = b"", **fields: int) -> None:
    """The layers for the function unit, or else the CPU's kernel with these parameters."""
    source, output = lines.source, lines.output
    if all(_fits(layer, builder.config) for layer in lines.layers):
        for layer in lines.layers:
            builder.emit(layer)
        return
    header = KERNEL.pack(
        depth=source.channels, input_bytes=source.itemsize, output_bytes=output.itemsize, **fields
    )
    builder.emit(CpuKernel(builder.name, source.buffer, output.buffer, lines.kind, header + tables))


def softmax(operator: Operator, builder: Builder, terms: bytes = b"") -> None:
    """With `terms`, which are a `LOGARITHM`, it is the log softmax."""
    source, gain = operator.input(0), _gain(operator)
    lines = lines_of(builder, StepKind[operator.kind], source, operator.output)
    if source.dtype == np.int8:
        powers = _powers(gain)
        if terms:
            functions.log_softmax_int8(lines, powers, LOGARITHM.unpack(terms))
        else:
            functions.softmax_int8(lines, powers)
        emit_lines(builder, lines, terms + powers.astype("<u4").tobytes(), entries=len(powers))
        return
    multiplier, shift = map(int, split_multiplier(gain / (10 / 65535)))
    scales.MODERATE_GAIN.require(shift >= 16)
    points = _curve(lambda x: np.exp(x.astype(float)), 10, 32767), _curve(lambda x: 1 / (1 + x), 1, -32768)
    curves = Curves(multiplier, shift, *points)
    if terms:
        functions.log_softmax_int16(lines, curves, LOGARITHM.unpack(terms))
    else:
        functions.softmax_int16(lines, curves)
    emit_lines(builder, lines, terms + np.array(points, "<i2").tobytes(), multiplier=multiplier, shift=shift)


def log_softmax(operator: Operator, builder: Builder) -> None:
    source, output = operator.input(0), operator.output
    steps = 1 << 8 * output.dtype.itemsize
    unit = output.scale * steps / (1 << LEVEL_BITS)
    radius = min(steps - 1, int(steps * output.scale / source.scale))
    if source.dtype == np.int8 and (output.scale, output.zero_point) == (1 / 16, 127):
        radius = min(radius, _radius(source.scale))
    distance, total = split_multiplier(source.scale / unit), split_multiplier(2**-26 / unit)
    scales.MODERATE_GAIN.require(min(distance[1], total[1]) > 0)
    terms = LOGARITHM.pack(
        distance_multiplier=int(distance[0]),
        distance_shift=int(distance[1]),
        sum_multiplier=int(total[0]),
        sum_shift=int(total[1]),
        radius=radius,
        zero_point=output.zero_point,
    )
    softmax(operator, builder, terms)


def _to_q5(gain: float) -> tuple[Integers, Integers]:
    return split_multiplier(min(gain * (1 << 26), ONE))


def _radius(gain: float) -> int:
    """The largest distance from the top score that TFLite looks at."""
    return min(255, int(31 * 2.0 ** (int(_to_q5(gain)[1]) - 5)))


def _powers(gain: float) -> Integers:
    """exp(-gain * d) for the distances d from the top score, as far as it can change a sum or a result."""
    powers = exponential(scale_twice(-np.arange(_radius(gain) + 1), *_to_q5(gain)), 5)
    return powers[: np.flatnonzero(powers >= 1 << 11)[-1] + 1]


def _curve(function: sampling.Function, extent: float, zero_point: int) -> Integers:
    """TFLite's curve from inputs that span `extent`, to outputs from -1 to 1."""
    steps, most = np.array(scales.limits(2), np.float32), np.float32(65535)
    return sampling.points(function, extent / most * (steps - zero_point), 2 / most * steps)


def _axis(operator: Operator) -> int:
    return one_axis(operator, 1, operator.input(0))


def _arg_max_shape(operator: Operator) -> Shape:
    expect(operator.output.dtype in (np.int32, np.int64), f"its output is {operator.output.dtype}")
    return or_stored(operator, with_axis(operator.input(0).shape, _axis(operator)))


def _inverted(builder: Builder, source: Tensor) -> Tensor:
    """-1 - x, which reverses the order and cannot overflow."""
    result = Tensor(f"{builder.name} (inverted)", source.shape, source.dtype)
    if source.dtype == np.int8:
        builder.look_up(~scales.INT8_VALUES, source, result)
    else:
        builder.combine(
            [(builder.view(source), -1)], scales.unit_scale(scales.limits(2), -1), builder.view(result)
        )
    return result


def arg_max(operator: Operator, builder: Builder) -> None:
    """A transposition, which for the last axis is none, brings each line's elements side by side."""
    source, axis = operator.input(0), _axis(operator)
    if operator.kind == "ARG_MIN":
        source = _inverted(builder, source)
    order = np.array([*(other for other in range(len(source.shape)) if other != axis), axis])
    turned = Tensor(f"{builder.name} (transposed)", tuple(source.shape[n] for n in order), source.dtype)
    transposition = transpose.RECORDS["TRANSPOSE"].lower
    assert transposition is not None
    operands = source, Tensor("order", order.shape, order.dtype, data=order)
    transposition(Operator("TRANSPOSE", operands, (turned,)), builder)
    lines = lines_of(builder, StepKind.ARG_MAX, turned, operator.output)
    for own in {turned, source} - {operator.input(0)}:  # They are no tensors of the model.
        del builder.buffers[own]
    builder.bounds[builder.buffer(operator.output)] = 0, source.shape[axis] - 1
    functions.arg_max(lines)
    emit_lines(builder, lines)


def _position(find: Callable[..., Any]) -> Record:
    return Record(
        operands=(ROWS, INDICES),
        options={"output_type": Option(str | None)},
        shape=_arg_max_shape,
        converts=True,
        compute=lambda op, x, _: find(x, _axis(op)),
        lower=arg_max,
        note=_WHERE,
        departure="TFLite Micro refuses int16 inputs and int64 outputs; the first such value still wins.",
    )


RECORDS = {
    "SOFTMAX": Record(
        operands=(ROWS,),
        options={"beta": Option(float, 1.0)},
        converts=True,
        compute=lambda op, x: np.exp(_log_softmax(x * op.options["beta"])),
        values=Values.PRESCRIBED,
        bound=lambda op, *_: Range(0, 1, wide=op.output.shape[-1] <= _MOST_WIDE_CLASSES),
        fixed={8: Quantisation((1 / 256,), (-128,)), 16: Quantisation((1 / 32768,), (0,))},
        resolves=lambda operator: _gain(operator) <= 1,
        rules=(PROBABILITIES, POSITIVE_BETA, FEW_CLASSES),
        lower=softmax,
        note=_WHERE,
        departure="TFLite Micro aborts if no int8 class gets more than 1/512; all then round to 0.",
    ),
    "LOG_SOFTMAX": Record(
        operands=(ROWS,),
        compute=plain(_log_softmax),
        bound=_log_bound,
        finest=lambda op, steps: max(math.log(op.output.shape[-1] + 1), op.input(0).scale * 256) / steps,
        resolves=lambda operator: _gain(operator) <= 1,
        rules=(SHORT_ROWS, WIDE_OUTPUT),
        lower=log_softmax,
        note=_WHERE,
        departure="TFLite Micro has it for int8 with the converter's output scale alone; here any works.",
    ),
    "ARG_MAX": _position(np.argmax),
    "ARG_MIN": _position(np.argmin),
}
