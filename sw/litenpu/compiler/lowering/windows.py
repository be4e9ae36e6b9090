"""The sliding window of a convolution or a pool, and its limits."""

from numbers import Integral

from litenpu.compiler import geometry
from litenpu.compiler.layers import Window
from litenpu.compiler.rules import WELL_FORMED, Rule
from litenpu.graph import Operator

MAX_KERNEL = 32
MAX_STRIDE = 16
MAX_SPAN = 1024


def _covers(operator: Operator, axis: int) -> bool:
    return (
        geometry.kernel(operator)[axis] == operator.input(0).shape[1 + axis]
        and operator.output.shape[1 + axis] == 1
    )


KERNEL_SIZE = Rule(
    f"each side of its kernel must be at most {MAX_KERNEL}, or else cover the whole input",
    "stack smaller kernels",
    lambda operator: all(
        geometry.kernel(operator)[axis] <= MAX_KERNEL or _covers(operator, axis) for axis in (0, 1)
    ),
)
STRIDE = Rule(
    f"its strides must be at most {MAX_STRIDE} where the window moves",
    "reduce the size in two steps",
    lambda operator: all(
        step <= MAX_STRIDE or size == 1
        for step, size in zip(geometry.stride(operator), operator.output.shape[1:3], strict=True)
    ),
)
SPAN = Rule(
    f"a dilated kernel, and the padding on any side, must span at most {MAX_SPAN:,}",
    "use less dilation",
)
WINDOW_RULES = (KERNEL_SIZE, STRIDE, SPAN)


def window_of(operator: Operator, pad_value: int) -> Window:
    """The operator's window. `pad_value` fills the padding unless a folded PAD brought its own."""
    batch, *size, _ = operator.input(0).shape
    kernel, dilation, span = geometry.kernel(operator), geometry.dilation(operator), geometry.span(operator)
    stride, padding = geometry.stride(operator), geometry.padding(operator, size)
    (top, _), (left, _) = padding
    counts = geometry.window_counts(operator)
    pad_value = operator.options.get("pad_value", pad_value)
    numbers = (*kernel, *stride, *dilation, top, left, pad_value)
    WELL_FORMED.require(all(isinstance(number, Integral) for number in numbers))
    WELL_FORMED.require(min(*kernel, *stride, *dilation) > 0 and min(top, left) >= 0)
    WELL_FORMED.require(len(size) == 2 and operator.output.shape[:-1] == (batch, *counts))
    SPAN.require(all(span[axis] <= MAX_SPAN or dilation[axis] == 1 for axis in (0, 1)))
    SPAN.require(max(padding[0] + padding[1]) <= MAX_SPAN)
    return Window(
        kernel,
        (stride[0] if counts[0] > 1 else 1, stride[1] if counts[1] > 1 else 1),
        (dilation[0] if kernel[0] > 1 else 1, dilation[1] if kernel[1] > 1 else 1),
        (top, left),
        pad_value,
    )
