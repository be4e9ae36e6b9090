"""Makes the table of a real function, step by step in single precision as TFLite does."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building import scales
from litenpu.compiler.building.tables import every_value
from litenpu.compiler.operators.ranges import Array
from litenpu.formats.fixed_point import Integers, round_away
from litenpu.graph import Tensor

Floats = NDArray[np.float32]
Function = Callable[[Floats], Any]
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
        steps = np.nan_to_num(function(reals(source)) * (1 / np.float32(output.scale)))
    return scales.saturate(round_away(steps.clip(-_FAR, _FAR)) + output.zero_point, output)
