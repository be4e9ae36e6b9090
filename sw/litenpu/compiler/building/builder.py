"""Collects the buffers and layers of a network while its operators are lowered."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from litenpu.compiler.building.arrays import Array, paired_views
from litenpu.compiler.building.overflow import check_sums
from litenpu.compiler.building.scales import INT8_VALUES, limits, table_scale, unit_scale
from litenpu.compiler.layers import Buffer, CpuKernel, Layer, Scale, View
from litenpu.compiler.rules import Rule
from litenpu.formats.config import Config
from litenpu.formats.fixed_point import Integers, integers
from litenpu.graph import MAX_TENSOR_BYTES, Graph, Operator, Tensor

MAX_LAYERS = 50_000
FEW_LAYERS = Rule(f"the whole model must come to at most {MAX_LAYERS:,} passes over a map", "split it")
SMALL_STEPS = Rule(f"no step on the way may take over {MAX_TENSOR_BYTES >> 20} MiB", "use a smaller layer")


class Builder:
    """`name` is given to new layers. `inner` has the integer tensor behind each float input and output."""

    def __init__(self, graph: Graph, config: Config) -> None:
        self.graph, self.config = graph, config
        self.readers = graph.readers()
        self.name = ""
        self.producers: dict[Tensor, Operator] = {}
        """The operators that have been lowered, and so are valid, by their results."""
        self.layers: list[Layer | CpuKernel] = []
        self.buffers: dict[Tensor, Buffer] = {}
        self.inner: dict[Tensor, Tensor] = {}
        self.bounds: dict[Buffer, tuple[int, int]] = {}
        """The least and the greatest that plain integers can be, where that says more than their type."""
        self.spreads: dict[tuple[Array, tuple[int, ...]], tuple[int, View]] = {}
        """Operands that have been broadcast to a shape, each with the number of layers until then."""
        self._functions: dict[Tensor, tuple[Tensor, Integers]] = {}

    def buffer(self, tensor: Tensor) -> Buffer:
        if tensor not in self.buffers:
            data = None if tensor.data is None else tensor.data.astype(tensor.dtype).tobytes()
            self.buffers[tensor] = Buffer(tensor.name, tensor.nbytes, data)
        return self.buffers[tensor]

    def alias(self, source: Tensor, result: Tensor) -> None:
        """`result` is the same bytes as `source`."""
        self.buffers[result] = self.buffer(source)

    def array(self, tensor: Tensor, shape: Sequence[int] | None = None) -> Array:
        """A tensor in its own shape, or in another of the same size."""
        return Array.dense(
            self.buffer(tensor), tensor.dtype.itemsize, tensor.shape if shape is None else shape
        )

    def view(self, tensor: Tensor) -> View:
        return self.array(tensor).view()

    def temporary(self, itemsize: int, shape: Sequence[int]) -> Array:
        size = math.prod(shape) * itemsize
        SMALL_STEPS.require(size <= MAX_TENSOR_BYTES)
        return Array.dense(Buffer(f"{self.name} (temporary)", size), itemsize, shape)

    def constant(self, values: NDArray[Any]) -> Array:
        buffer = Buffer(f"{self.name} (constant)", values.nbytes, values.tobytes())
        return Array.dense(buffer, values.itemsize, values.shape)

    def emit(self, layer: Layer | CpuKernel, *, cancels: bool = False) -> None:
        """`cancels` vouches that the sums are small, though their terms could be large."""
        FEW_LAYERS.require(len(self.layers) < MAX_LAYERS)
        if isinstance(layer, Layer) and not layer.function and not cancels:
            check_sums(layer)
        self.layers.append(layer)

    def combine(
        self,
        terms: Sequence[tuple[View, int]],
        scale: Scale,
        output: View | None = None,
        *,
        product: bool = False,
        cancels: bool = False,
    ) -> View:
        """Sum views times coefficients, into `output` or else a temporary as large as the largest."""
        views = tuple(view for view, _ in terms)
        if output is None:
            like = max(views, key=lambda view: view.height * view.width)
            output = self.temporary(like.itemsize, (1, like.height, like.width, like.channels)).maps()[0]
        factors = tuple(factor for _, factor in terms)
        self.emit(Layer.elementwise(self.name, views, output, scale, factors, product), cancels=cancels)
        return output

    def apply(self, scale: Scale, source: Tensor, result: Tensor) -> None:
        """Put each element through `scale`."""
        self.combine([(self.array(source, result.shape).view(), 1)], scale, self.view(result))

    def look_up(self, table: ArrayLike, source: Tensor, result: Tensor) -> None:
        """Apply the function whose results for `INT8_VALUES` are `table`."""
        self.apply(table_scale(table), source, result)
        origin, inner = self.as_function(source)
        self._functions[result] = origin, integers(table)[inner]

    def as_function(self, tensor: Tensor) -> tuple[Tensor, Integers]:
        """The earliest tensor from which look-ups alone lead to this 8-bit one, and their joint table."""
        return self._functions.get(tensor, (tensor, INT8_VALUES))

    def copy(self, source: Array, destination: Array, scale: Scale | None = None) -> None:
        for part, place in paired_views(source, destination):
            self.combine([(part, 1)], scale or unit_scale(limits(source.itemsize)), place)

    def fill(self, destination: Array, value: int) -> None:
        for (place,) in paired_views(destination):
            self.combine([], unit_scale(limits(destination.itemsize), value), place)
