"""Operators in which each index of an axis takes its values from some other index."""

import numpy as np

from litenpu.compiler.geometry import axis_of, nearest
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.gather import gather
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.rules import WELL_FORMED
from litenpu.fixed_point import integers
from litenpu.graph import Operator


@lowers("RESIZE_NEAREST_NEIGHBOR")
def resize(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    WELL_FORMED.require(
        len(output.shape) == 4 and operator.input(1).values.tolist() == list(output.shape[1:3])
    )
    gather(builder, source, {n: nearest(operator, source.shape[n], output.shape[n]) for n in (1, 2)}, output)


@lowers(
    "TILE", note="Keras writes `UpSampling2D` so.", departure="TFLite Micro lacks it; the result is LiteRT's."
)
def tile(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    WELL_FORMED.require(output.shape == tuple(operator.input(1).values * source.shape))
    indices = {axis: np.arange(output.shape[axis]) % size for axis, size in enumerate(source.shape)}
    gather(builder, source, indices, output)


@lowers("MIRROR_PAD")
def mirror_pad(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    amounts = operator.input(1).values
    WELL_FORMED.require(output.shape == tuple(amounts.sum(axis=1) + source.shape))
    repeats_edge = operator.options.get("mode") == "SYMMETRIC"
    WELL_FORMED.require(amounts.min() >= 0 and (amounts.max(axis=1) - repeats_edge < source.shape).all())
    indices = {
        axis: np.pad(np.arange(size), amounts[axis], "symmetric" if repeats_edge else "reflect")
        for axis, size in enumerate(source.shape)
    }
    gather(builder, source, indices, output)


@lowers("GATHER", note="With constant indices, such as a channel shuffle.")
def gather_constant(operator: Operator, builder: Builder) -> None:
    source, indices = builder.array(operator.input(0)), integers(operator.input(1).values).ravel()
    axis = axis_of(operator.options.get("axis", 0), len(source.shape))
    WELL_FORMED.require(
        not operator.options.get("batch_dims") and 0 <= indices.min() <= indices.max() < source.shape[axis]
    )
    shape = (*source.shape[:axis], len(indices), *source.shape[axis + 1 :])
    gather(builder, source, {axis: indices}, builder.array(operator.output, shape))
