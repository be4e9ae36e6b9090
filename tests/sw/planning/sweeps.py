"""Grows one dimension of one layer, and finds the small steps in size that double its estimated cycles."""

import math
import time
import zlib
from typing import NamedTuple

import numpy as np

from litenpu.analysis.estimate import estimate
from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import check
from litenpu.formats.boards import BOARDS
from tests.kit.graphs import GraphBuilder

STEP, COARSE_STEP = 1.1, 1.6
MOST_BYTES, MOST_CYCLES = 3 << 20, 10_000_000


def _image(g, d):
    return g.input(d["batch"], d["height"], d["width"], d["inputs"])


def _conv(g, d):
    return g.conv(_image(g, d), d["outputs"], d["kernel"], d.get("stride", 1), dilation=d.get("dilation", 1))


def _grouped(g, d):
    x = _image(g, d | {"inputs": d["inputs"] * d["groups"]})
    return g.conv(x, d["outputs"] * d["groups"], d["kernel"], groups=d["groups"])


def _pool(kind):
    return lambda g, d: g.pool(kind, _image(g, d), d["kernel"], d["stride"], "SAME")


def _global_pool(kind):
    return lambda g, d: g.pool(kind, _image(g, d), (d["height"], d["width"]))


def _binary(kind, *axes):
    """The second operand has only `axes`."""

    def layer(g, d):
        x = _image(g, d)
        return g.binary(kind, x, g.input(*(size if n in axes else 1 for n, size in enumerate(x.shape))))

    return layer


def _arg_max(g, d):
    x = _image(g, d)
    return g.operator("ARG_MAX", (x, g.indices(3)), g.tensor(x.shape[:3], dtype="int32"), output_type="INT32")


_MAP = ("batch", "height", "width", "inputs")
_WINDOW = (*_MAP, "kernel", "stride")
KINDS = {
    "conv": (_conv, (*_WINDOW, "outputs")),
    "dilated": (_conv, (*_MAP, "outputs", "kernel", "dilation")),
    "grouped": (_grouped, (*_MAP, "outputs", "kernel", "groups")),
    "depthwise": (lambda g, d: g.depthwise(_image(g, d), d["kernel"], d["stride"]), _WINDOW),
    "transposed": (
        lambda g, d: g.transpose_conv(_image(g, d), d["outputs"], d["kernel"], d["stride"]),
        (*_WINDOW, "outputs"),
    ),
    "dense": (
        lambda g, d: g.dense(g.input(d["rows"], d["features"]), d["outputs"]),
        ("rows", "features", "outputs"),
    ),
    "max_pool": (_pool("MAX_POOL_2D"), _WINDOW),
    "average_pool": (_pool("AVERAGE_POOL_2D"), _WINDOW),
    "global_max": (_global_pool("MAX_POOL_2D"), _MAP),
    "global_average": (_global_pool("AVERAGE_POOL_2D"), _MAP),
    "mean": (lambda g, d: g.reduce("MEAN", _image(g, d)), _MAP),
    "add": (_binary("ADD", 0, 1, 2, 3), _MAP),
    "add_channels": (_binary("ADD", 3), _MAP),
    "mul_channels": (_binary("MUL", 0, 3), _MAP),
    "mul_pixels": (_binary("MUL", 0, 1, 2), _MAP),
    "to_planes": (lambda g, d: g.transpose(_image(g, d), 0, 3, 1, 2), _MAP),
    "swap_sides": (lambda g, d: g.transpose(_image(g, d), 0, 2, 1, 3), _MAP),
    "softmax": (lambda g, d: g.softmax(_image(g, d)), _MAP),
    "arg_max": (_arg_max, _MAP),
}
"""Each kind of layer: what builds it from its dimensions, and their names."""

DIMENSIONS = {
    "batch": ((1, 1, 1, 4), 300),
    "height": ((4, 7, 13, 20, 40), 3000),
    "width": ((4, 7, 13, 20, 40), 3000),
    "inputs": ((3, 8, 24, 40, 96, 256), 20_000),
    "outputs": ((4, 8, 24, 64, 160), 20_000),
    "kernel": ((1, 2, 3, 3, 3, 5), 32),
    "stride": ((1, 1, 2), 16),
    "dilation": ((2, 3, 6, 12), 100),
    "groups": ((2, 4, 8), 300),
    "rows": ((1, 8, 64, 200), 5000),
    "features": ((64, 1000, 4096, 9000), 100_000),
}
"""The sizes that a dimension may have while another grows, and how far it grows itself."""


class Point(NamedTuple):
    size: int
    warm: int
    cold: int
    seconds: float


class Sweep:
    """`dimension` grows. The others are `fixed`, or else drawn with `seed` and leave it room to grow."""

    def __init__(self, kind, dimension, board, dtype="int8", seed=0, **fixed):
        self.build, names = KINDS[kind]
        self.dimension, self.board, self.dtype = dimension, BOARDS[board], dtype
        rng = np.random.default_rng([seed, zlib.crc32(f"{kind} {dimension} {board} {dtype}".encode())])
        self.sizes = {name: int(rng.choice(DIMENSIONS[name][0])) for name in names} | fixed
        self.points = {}
        while self._is_large(self.graph(10), 8) and (name := self._largest_drawn(fixed)):
            self.sizes[name] = DIMENSIONS[name][0][0]

    def _largest_drawn(self, fixed):
        """The dimension that is most above its least choice, if any is."""
        drawn = (name for name in self.sizes if name not in fixed and name != self.dimension)
        excess = {name: self.sizes[name] / DIMENSIONS[name][0][0] for name in drawn}
        return max((name for name in excess if excess[name] > 1), key=excess.get, default=None)

    @staticmethod
    def _is_large(graph, margin=1):
        (operator,) = graph.operators
        maps = sum(t.nbytes for t in (*operator.inputs, operator.output) if t and t.data is None)
        weights = max((t.nbytes for t in operator.inputs if t and t.data is not None), default=0)
        return max(maps, 2 * weights) * margin > MOST_BYTES

    def graph(self, size):
        g = GraphBuilder(0, self.dtype)
        return g.graph(self.build(g, self.sizes | {self.dimension: size}))

    def at(self, size):
        if size not in self.points:
            graph, start = self.graph(size), time.process_time()
            image = compile_graph(graph, self.board)
            seconds, figures = time.process_time() - start, estimate(image, self.board)
            self.points[size] = Point(size, figures.warm, figures.cold, seconds)
        return self.points[size]

    def coarse_sizes(self):
        """From 10, below which no step is small, until the layer is far larger than any memory.

        Sums of too many values are refused, which also ends the sweep.
        """
        size = 10
        while size <= DIMENSIONS[self.dimension][1]:
            graph = self.graph(size)
            if self._is_large(graph) or not check(graph)[0].place:
                return
            yield size
            if self.at(size).warm > MOST_CYCLES:
                return
            size = math.ceil(size * COARSE_STEP)

    def cliffs(self, low, high):
        """The small steps between two sizes that double the cycles. Only what doubles is looked into."""
        before, after = self.at(low), self.at(high)
        if not doubles(before, after):
            return []
        if high <= max(low * STEP, low + 1):
            return [(before, after)]
        middle = min(max(round(math.sqrt(low * high)), low + 1), high - 1)
        return self.cliffs(low, middle) + self.cliffs(middle, high)


def doubles(before, after):
    """Weights that outgrow their memory have to come from DRAM, so a warm run may also pay for loading
    those that were added, and a quarter of the others, which make way for them.
    """
    resident = before.cold - before.warm
    streamed = min(max(0, after.cold - before.cold), resident) + resident / 4
    return after.cold >= 2 * before.cold or after.warm >= 2 * before.warm + streamed
