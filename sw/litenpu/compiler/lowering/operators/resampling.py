"""Operators in which each index of an axis takes its values from some other index."""

import numpy as np

from litenpu.compiler.geometry import axis_of, nearest
from litenpu.compiler.lowering.builder import Builder
from litenpu.compiler.lowering.gather import SHORT_AXES, gather, grown_axes, tile
from litenpu.compiler.lowering.registry import lowers
from litenpu.compiler.rules import WELL_FORMED, Rule
from litenpu.formats.fixed_point import Integers, integers
from litenpu.graph import Operator


@lowers("RESIZE_NEAREST_NEIGHBOR", rules=(SHORT_AXES,))
def resize(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    WELL_FORMED.require(
        len(output.shape) == 4 and operator.input(1).values.tolist() == list(output.shape[1:3])
    )
    gather(builder, source, output, (1, 2), lambda n: nearest(operator, source.shape[n], output.shape[n]))


@lowers(
    "TILE",
    rules=(SHORT_AXES,),
    note="Keras writes `UpSampling2D` so.",
    departure="TFLite Micro lacks it; the result is LiteRT's.",
)
def repeat(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    WELL_FORMED.require(output.shape == tuple(operator.input(1).values * source.shape))
    tile(builder, source, output)


@lowers("BROADCAST_TO", rules=(SHORT_AXES,))
def broadcast(operator: Operator, builder: Builder) -> None:
    source, shape = operator.input(0), operator.output.shape
    WELL_FORMED.require(np.broadcast_shapes(source.shape, shape) == shape)
    own = (1,) * (len(shape) - len(source.shape)) + source.shape
    tile(builder, builder.array(source, own), builder.array(operator.output))


@lowers("MIRROR_PAD", rules=(SHORT_AXES,))
def mirror_pad(operator: Operator, builder: Builder) -> None:
    source, output = builder.array(operator.input(0)), builder.array(operator.output)
    amounts, repeats_edge = operator.input(1).values, operator.options.get("mode") == "SYMMETRIC"
    WELL_FORMED.require(output.shape == tuple(amounts.sum(axis=1) + source.shape))
    WELL_FORMED.require(amounts.min() >= 0 and (amounts.max(axis=1) - repeats_edge < source.shape).all())

    def mirrored(axis: int) -> Integers:
        return np.pad(
            np.arange(source.shape[axis]), amounts[axis], "symmetric" if repeats_edge else "reflect"
        )

    gather(builder, source, output, grown_axes(source, output), mirrored)


NO_BATCHES = Rule(
    "its `batch_dims` must be 0",
    "gather from each part of the batch on its own",
    lambda operator: not operator.options.get("batch_dims"),
)


@lowers("GATHER", rules=(SHORT_AXES, NO_BATCHES), note="With constant indices, such as a channel shuffle.")
def gather_constant(operator: Operator, builder: Builder) -> None:
    source, indices = builder.array(operator.input(0)), integers(operator.input(1).values).ravel()
    axis = axis_of(operator.options.get("axis", 0), len(source.shape))
    WELL_FORMED.require(0 <= indices.min() <= indices.max() < source.shape[axis])
    shape = (*source.shape[:axis], len(indices), *source.shape[axis + 1 :])
    gather(builder, source, builder.array(operator.output, shape), [axis], lambda _: indices)
