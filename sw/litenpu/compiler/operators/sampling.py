"""Makes the table of a real function, step by step in single precision as TFLite does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building import scales
from litenpu.compiler.building.tables import between, every_value
from litenpu.compiler.operators.ranges import Array
from litenpu.formats.fixed_point import Integers, integers, round_away
from litenpu.formats.kernels import CURVE_POINTS
from litenpu.graph import Tensor

Floats = NDArray[np.float32]
Function = Callable[[Floats], Any]
CLOSE = 64
"""Steps by which an int16 curve may miss a function that only we define: a quarter of a step of int8."""

_FAR = 1 << 20
"""Steps that are outside the range of every output."""


def precisely(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` rounded once to its operand's precision, as C's library does it and numpy's need not."""

    def result(x: Array, *others: Array) -> Any:
        return function(np.asarray(x, np.float64), *others).astype(np.result_type(x, np.float32))

    return result


def reals(tensor: Tensor) -> Floats:
    """What each of `every_value` stands for."""
    return (every_value(tensor) - tensor.zero_point).astype(np.float32) * np.float32(tensor.scale)


def ends(tensor: Tensor) -> Floats:
    """What its lowest and highest values stand for."""
    steps = np.array(scales.limits(tensor.dtype.itemsize), np.float32) - tensor.zero_point
    return steps * np.float32(tensor.scale)


def rounded(function: Function, source: Tensor, output: Tensor) -> Integers:
    """The table for DEQUANTIZE, `function` and QUANTIZE. Where there is no result, it has 0."""
    with np.errstate(all="ignore"):
        return scales.quantise(np.nan_to_num(function(reals(source))), output)


def table(function: Function, source: Tensor, output: Tensor) -> Integers:
    """The table of a kernel that has one of its own."""
    with np.errstate(all="ignore"):
        if source.dtype == np.int16:
            return between(points(function, ends(source), ends(output)))
        steps = np.nan_to_num(function(reals(source)) * (1 / np.float32(output.scale)))
    return scales.saturate(round_away(steps.clip(-_FAR, _FAR)) + output.zero_point, output)


def approximate(function: Function, source: Tensor, output: Tensor) -> Integers:
    """The table of a function that TFLite has no kernel for. An int16 curve is fast, if it comes close."""
    exact = rounded(function, source, output)
    if source.dtype == output.dtype == np.int16:
        curve = table(function, source, output)
        return curve if np.abs(curve - exact).max() <= CLOSE else exact
    return exact


def points(function: Function, inputs: Floats, outputs: Floats) -> Integers:
    """The points of an int16 curve between these `ends`, each moved to halve the error midway to the next."""
    low, high = inputs
    step, gain = (high - low) / (CURVE_POINTS - 1), 65536 / (outputs[1] - outputs[0])
    starts = low + np.arange(CURVE_POINTS, dtype=np.float32) * step

    def sample(at: Floats) -> Any:
        return np.nan_to_num(function(at).astype(np.float32) * gain).clip(-(2.0**100), 2.0**100)

    values = round_away(sample(starts[:-1]))
    error = round_away((sample(starts[1:]) + values) / 2) - round_away(sample(starts[:-1] + step / 2))
    curve = np.append(values - round_away(error / 2), round_away(sample(inputs[1:])))
    return integers(curve.clip(*scales.limits(2)))
