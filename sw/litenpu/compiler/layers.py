"""The few primitives that every operator is lowered to, and that the scheduler maps onto a core.

They are exact integer arithmetic on strided views, and know nothing of the core's size.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from litenpu.formats.commands import Pool, Rounding
from litenpu.formats.image import StepKind
from litenpu.graph import Tensor


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that the scheduler places, compared by identity. A constant has `data`."""

    name: str
    size: int
    data: bytes | None = None


@dataclass(frozen=True)
class View:
    """Signed element (y, x, c) is at offset + y * row_pitch + x * pixel_pitch + c * itemsize, in bytes."""

    buffer: Buffer
    height: int
    width: int
    channels: int
    itemsize: int
    row_pitch: int
    pixel_pitch: int
    offset: int = 0


@dataclass(frozen=True)
class Window:
    """Pairs are (y, x). `padding` is before the input; the output's size says how much follows it."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    pad_value: int = 0


@dataclass(frozen=True, eq=False)
class Scale:
    """From a sum to a result: bias, multiplier and right shift as in `Rounding`, zero point, clamp, table.

    The three arrays all have one value, or all have one for each output channel. The bias includes the
    input's zero point. `table` has 256 entries, indexed by `value & 0xff`.
    """

    bias: NDArray[np.int64]
    multiplier: NDArray[np.int64]
    shift: NDArray[np.int64]
    rounding: Rounding
    zero_point: int
    low: int
    high: int
    table: NDArray[np.int8] | None = None


@dataclass(frozen=True, eq=False)
class Convolution:
    """Sums input * weights over a window. `weights` is (outputs, y, x, input channels / groups)."""

    name: str
    input: View
    output: View
    scale: Scale
    window: Window
    weights: NDArray[np.int8]
    groups: int = 1


@dataclass(frozen=True, eq=False)
class Pooling:
    """Reduces each channel over a window.

    AVERAGE is the plain sum, which `scale` divides. MAX and MIN scale each element and then pick. `divisor`
    is set if `scale` is exactly TFLite's rounded division by it, which lets the pool run on the fly.
    """

    name: str
    input: View
    output: View
    scale: Scale
    window: Window
    mode: Pool
    divisor: int | None = None


@dataclass(frozen=True, eq=False)
class Elementwise:
    """Sums input[i] * coefficients[i], plus input[0] * input[1] if `product` is set.

    Inputs share one itemsize. Each has the output's shape, or is 1 x 1 x channels and is broadcast. A
    coefficient is below 2**23 in size for 8-bit inputs, and 2**15 for 16-bit ones. No inputs make a fill.
    """

    name: str
    inputs: tuple[View, ...]
    output: View
    scale: Scale
    coefficients: tuple[int, ...]
    product: bool = False


@dataclass(frozen=True, eq=False)
class CpuKernel:
    """A firmware kernel from one whole buffer to another."""

    name: str
    input: Buffer
    output: Buffer
    kind: StepKind
    parameters: bytes


Layer = Convolution | Pooling | Elementwise | CpuKernel


@dataclass(frozen=True)
class Binding:
    """`buffer` holds `tensor`, densely. At a float edge, `outer` is the model's own float tensor."""

    tensor: Tensor
    buffer: Buffer
    outer: Tensor | None = None


@dataclass(frozen=True)
class Network:
    """Layers in order. Several may write parts of one buffer. `tensors` names the intermediate results."""

    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    layers: tuple[Layer, ...]
    tensors: tuple[Binding, ...] = ()
