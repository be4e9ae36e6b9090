"""Makes the `Scale` of a layer from the quantisation of its tensors."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from litenpu.compiler.layers import Scale
from litenpu.compiler.rules import Rule
from litenpu.formats.commands import Rounding
from litenpu.formats.fixed_point import Integers, integers, round_away, scale_twice, split_multiplier
from litenpu.graph import Operator, Tensor

ACTIVATIONS = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
    "TANH": (-np.inf, np.inf),
}
"""What each clamps to. TFLite's kernels know a fused activation only as a clamp, and TANH as none."""

FUSED_ACTIVATION = Rule(
    "a fused activation must be RELU, RELU6, RELU_N1_TO_1, or TANH, which as in TFLite has no effect",
    "make it an operator of its own",
    lambda operator: activation_of(operator) in ACTIVATIONS,
)
MODERATE_GAIN = Rule(
    "its output's scale must not be millions of times finer than its input's",
    "calibrate with samples that make this layer respond",
)
QUANTISED = Rule(
    "each map must have one positive scale and a zero point in its range, which for int16 is 0",
    "convert it with full-integer quantisation, from a representative data set",
)
_MIN_SHIFT = 9

INT8_VALUES = np.arange(256).astype(np.int8).astype(np.int64)
"""The input of each entry of a table."""


def limits(itemsize: int) -> tuple[int, int]:
    """The range of a signed element."""
    return -(1 << 8 * itemsize - 1), (1 << 8 * itemsize - 1) - 1


def is_scale(scale: float) -> bool:
    """Whether it is positive, and single precision can hold it."""
    return 2**-149 <= scale < 2**128


def has_one_scale(tensor: Tensor) -> bool:
    """Whether it has one scale, and a zero point that its type can hold. Floats stand for int8."""
    if tensor.quantisation is None or len(tensor.quantisation.scales) != 1:
        return False
    held = np.iinfo(tensor.dtype if tensor.dtype.kind in "iu" else np.int8)
    return is_scale(tensor.scale) and held.min <= tensor.zero_point <= held.max


def is_quantised(tensor: Tensor) -> bool:
    return has_one_scale(tensor) and (tensor.dtype != np.int16 or tensor.zero_point == 0)


def saturate(values: ArrayLike, tensor: Tensor) -> Integers:
    return integers(np.clip(values, np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max))


def quantise(reals: ArrayLike, tensor: Tensor) -> Integers:
    """Real numbers as values of `tensor`, in TFLite's single precision."""
    with np.errstate(over="ignore"):
        steps = np.asarray(reals, np.float32) / np.float32(tensor.scale)
    return saturate(round_away(np.clip(steps, -(1 << 20), 1 << 20)) + tensor.zero_point, tensor)


def activation_of(operator: Operator) -> str:
    return str(operator.options.get("fused_activation_function", "NONE"))


def activation_range(activation: str, output: Tensor) -> tuple[int, int]:
    low, high = quantise(ACTIVATIONS[activation], output).tolist()
    return low, high


def make_scale(
    bias: ArrayLike,
    multiplier: ArrayLike,
    shift: ArrayLike,
    rounding: Rounding,
    bounds: tuple[int, int],
    zero_point: int = 0,
) -> Scale:
    """A scale with one value for all channels where they agree, which costs no constant memory."""
    columns = np.array(np.broadcast_arrays(*(integers(v).ravel() for v in (bias, multiplier, shift))))
    if (columns == columns[:, :1]).all():
        columns = columns[:, :1]
    return Scale(columns[0], columns[1], columns[2], rounding, zero_point, *bounds)


def unit_scale(bounds: tuple[int, int], bias: int = 0) -> Scale:
    """Passes a sum on unscaled."""
    return make_scale(bias, 1 << 30, 30, Rounding.ONCE, bounds)


def table_scale(table: ArrayLike) -> Scale:
    """Looks up an 8-bit value. `table` has the result for each of `INT8_VALUES`."""
    return replace(unit_scale(limits(1)), table=integers(table).astype(np.int8))


def fixed_gain(gain: ArrayLike) -> tuple[Integers, Integers]:
    """The multiplier and shift for a real factor."""
    MODERATE_GAIN.require(np.isfinite(gain).all())
    multiplier, shift = split_multiplier(gain)
    MODERATE_GAIN.require(shift.min() >= _MIN_SHIFT)
    return multiplier, shift


def amplify(values: ArrayLike, gain: float) -> Integers:
    """values * gain, as TFLite computes it."""
    return scale_twice(values, *fixed_gain(gain))


def output_scale(
    output: Tensor, gain: ArrayLike, bias: ArrayLike, activation: str = "NONE", *, wide: bool = False
) -> Scale:
    """(sum + bias) * gain as a value of `output`. `wide` is TFLite's rule for 64-bit sums."""
    multiplier, shift = fixed_gain(gain)
    if wide:
        multiplier, shift = np.minimum(multiplier + (1 << 15) >> 16, 0x7FFF), shift - 16
        MODERATE_GAIN.require(shift.min() >= 1)
    rounding = Rounding.WIDE if wide else Rounding.TWICE
    return make_scale(
        bias, multiplier, shift, rounding, activation_range(activation, output), output.zero_point
    )
