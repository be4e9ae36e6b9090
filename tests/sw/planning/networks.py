"""Hand-made and random `Network`s, and the comparison of their images with plain numpy."""

import math
from dataclasses import replace

import numpy as np

from litenpu.compiler import compile_network
from litenpu.compiler.layers import (
    Binding,
    Buffer,
    Layer,
    Network,
    Scale,
    View,
    Window,
)
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Opcode, Pool, Rounding
from litenpu.formats.config import Config
from litenpu.formats.image import StepKind
from litenpu.formats.program import read_commands, read_steps
from litenpu.graph import Graph, Tensor
from tests.kit.evaluator import Evaluation
from tests.sw.planning.races import checked_emulator

ULX3S = BOARDS["ulx3s"]
_TINY = {"weight_bytes": 1024, "map_bytes": 1024, "constant_entries": 16, "segment_entries": 64, "tables": 2}


def board_with(**sizes):
    return replace(ULX3S, config=Config(**sizes))


CORES = {
    "default": ULX3S,
    "25f": BOARDS["ulx3s-25f"],
    "1x4": ULX3S.with_array(1, 4),
    "2x2-tiny": board_with(rows=2, cols=2, lanes=1, pool_slots=16, **_TINY),
    "4x8-tiny": board_with(rows=4, cols=8, lanes=2, pool_slots=16, **_TINY),
    "16x16-tiny": board_with(pool_slots=16, **_TINY | {"weight_bytes": 4096, "map_bytes": 4096}),
}


class Sketch:
    """Builds a network layer by layer, with random weights and scales that keep the results in range."""

    def __init__(self, seed=0, itemsize=1):
        self.rng, self.itemsize = np.random.default_rng(seed), itemsize
        self.limit = 1 << 8 * itemsize - 1
        self.inputs, self.layers = [], []

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def map(self, height, width, channels, margin=0):
        """A new map, with `margin` unused channels in each pixel."""
        pixel = (channels + margin) * self.itemsize
        buffer = Buffer(f"map {len(self.layers)}", height * width * pixel)
        return View(
            buffer, height, width, channels, self.itemsize, width * pixel, pixel, margin * self.itemsize
        )

    def input(self, height, width, channels, margin=0):
        view = self.map(height, width, channels, margin)
        self.inputs.append(self._bind(view))
        return view

    def constant(self, height, width, channels):
        view = self.map(height, width, channels)
        return replace(view, buffer=Buffer("constant", view.buffer.size, self.rng.bytes(view.buffer.size)))

    def scale(self, channels, gain, table=False):
        """Divides by about `gain`."""
        wide = self.itemsize == 2
        bits = 15 if wide else 31
        bias = self.rng.integers(-gain * 20, gain * 20 + 1, channels)
        multiplier = self.rng.integers(1 << bits - 1, 1 << bits, channels)
        shift = np.full(channels, bits + int(math.log2(gain)))
        entries = self.rng.integers(-128, 128, 256, np.int8) if table and not wide else None
        rounding = Rounding.WIDE if wide else Rounding.TWICE
        return Scale(
            bias, multiplier, shift, rounding, self.integer(-9, 9), 2 - self.limit, self.limit - 3, entries
        )

    def unit_scale(self):
        return Scale(*np.array([[0], [4], [2]]), Rounding.ONCE, 0, -self.limit, self.limit - 1)

    def convolution(self, source, outputs, window=None, groups=1, *, mask=1, table=False, margin=0):
        window = window or Window()
        shape = (outputs, *window.kernel, source.channels // groups)
        weights = (self.rng.integers(-128, 128, shape) * mask).astype(np.int8)
        scale = self.scale(outputs, int(150 * math.sqrt(weights[0].size)), table)
        output = self._slide(source, window, outputs, margin)
        return self._add(Layer.convolution("convolution", source, output, scale, window, weights, groups))

    def pool(self, source, mode, window, *, rescale=False):
        count = math.prod(window.kernel)
        scale, divisor = self.scale(1, 1, table=True) if rescale else self.unit_scale(), 0
        if mode is Pool.AVERAGE:
            shift = 29 + count.bit_length()
            scale = replace(
                self.unit_scale(), multiplier=np.array([(1 << shift) // count + 1]), shift=np.array([shift])
            )
            divisor = count
        return self._add(
            Layer.pooling(
                "pool", source, self._slide(source, window, source.channels), scale, window, mode, divisor
            )
        )

    def elementwise(self, *sources, product=False):
        first = sources[0]
        largest = (1 << 23 if self.itemsize == 1 else 1 << 15) >> self.integer(0, 14)
        coefficients = tuple(self.integer(1 - largest, largest - 1) for _ in sources)
        scale = self.scale(self.rng.choice([1, first.channels]), max(largest, self.limit * product))
        output = self.map(first.height, first.width, first.channels)
        return self._add(Layer.elementwise("elementwise", sources, output, scale, coefficients, product))

    def network(self, *outputs):
        return Network(tuple(self.inputs), tuple(map(self._bind, outputs)), tuple(self.layers))

    def _slide(self, source, window, channels, margin=0):
        sizes = zip(
            (source.height, source.width),
            window.kernel,
            window.stride,
            window.dilation,
            window.padding,
            strict=True,
        )
        shape = [max(0, size + 2 * pad - (k - 1) * d - 1) // stride + 1 for size, k, stride, d, pad in sizes]
        return self.map(*shape, channels, margin)

    def _add(self, layer):
        self.layers.append(layer)
        return layer.output

    def _bind(self, view):
        shape = (view.buffer.size // self.itemsize,)
        return Binding(Tensor(view.buffer.name, shape, np.dtype(f"i{self.itemsize}")), view.buffer)


def random_window(sketch, largest=5):
    def pair(low, high, odds=1.0):
        return tuple(sketch.integer(low, high) if sketch.rng.random() < odds else low for _ in "yx")

    kernel = pair(1, largest)
    padding = tuple(sketch.integer(0, size - 1) for size in kernel)
    return Window(
        kernel, pair(1, 3, 0.4), pair(1, 3, 0.2), padding, sketch.integer(-sketch.limit, sketch.limit - 1)
    )


def random_network(seed):
    """A few random layers on odd shapes. The last, and perhaps one more, are its outputs."""
    sketch = Sketch(seed, itemsize=2 if seed % 4 == 3 else 1)
    pick, integer = sketch.rng.choice, sketch.integer
    maps = [
        sketch.input(
            integer(1, 14), integer(1, 14), int(pick([1, 3, 8, 12, 21, 40])), int(pick([0, 0, 5, 40]))
        )
    ]
    for _ in range(integer(1, 4)):
        last, mode = maps[-1], Pool(integer(1, 3))
        shape, window = (last.height, last.width, last.channels), random_window(sketch)
        match integer(0, 6):
            case 0:
                result = sketch.convolution(last, integer(1, 40), window, table=pick(2))
            case 1:
                groups = int(pick([n for n in range(1, last.channels + 1) if last.channels % n == 0]))
                result = sketch.convolution(last, groups * integer(1, 3), window, groups)
            case 2:
                result = sketch.convolution(last, last.channels, window, last.channels)
            case 3:
                result = sketch.pool(last, mode, window, rescale=pick(2))
            case 4:
                mask = sketch.rng.random((12, 1, 1, last.channels)) < 0.3
                inner = sketch.convolution(last, 12, window, mask=mask)
                size = (integer(1, min(3, inner.height)), integer(1, min(3, inner.width)))
                result = sketch.convolution(sketch.pool(inner, mode, Window(size, size)), integer(1, 9))
            case 5:
                result = sketch.pool(last, mode, Window(shape[:2]))
            case _:
                other = (sketch.input, sketch.constant)[integer(0, 1)](
                    *(shape if pick(2) else (1, 1, shape[2]))
                )
                twin = next(view for view in maps if (view.height, view.width, view.channels) == shape)
                result = sketch.elementwise(last, other if pick(3) else twin, product=bool(pick(2)))
        maps.append(result)
    return sketch.network(*dict.fromkeys([maps[-1], maps[integer(1, len(maps) - 1)]]))


def random_chain(seed, scale=1):
    """Layers on maps too large for a small core, with a residual now and then. `scale` widens them."""
    sketch = Sketch(seed, itemsize=2 if seed % 4 == 3 else 1)
    integer, pick = sketch.integer, sketch.rng.choice
    maps = [sketch.input(integer(40, 70), scale * integer(5, 12) // sketch.itemsize, integer(1, 9))]
    maps.append(sketch.convolution(maps[0], integer(24, 44)))
    for _ in range(integer(1, 4)):
        last, window = maps[-1], random_window(sketch, 3)
        match integer(0, 5):
            case 0:
                maps.append(sketch.convolution(last, integer(4, 30), window, table=pick(2)))
            case 1:
                maps.append(sketch.convolution(last, last.channels, window, last.channels))
            case 2:
                maps.append(sketch.pool(last, Pool(integer(1, 3)), window))
            case 3:
                size = (min(2, last.height), min(2, last.width))
                maps.append(sketch.pool(sketch.convolution(last, 30), Pool.MAX, Window(size, size)))
            case 4:
                rows = integer(0, last.height // 4)
                maps.append(sketch.convolution(last.slice(0, rows, last.height - 2 * rows), 28))
            case _:
                inner = sketch.convolution(last, last.channels, Window((3, 3), padding=(1, 1)), last.channels)
                other = last if pick(2) else sketch.input(last.height, last.width, last.channels)
                maps.append(sketch.elementwise(inner, other, product=bool(pick(2))))
    return sketch.network(maps[-1])


def compiled(network, board, **options):
    return compile_network(network, Graph((), (), ()), board, **options).image


def random_inputs(image, seed=0):
    rng = np.random.default_rng(seed)
    return [port.decode(rng.bytes(port.size)) for port in image.inputs]


def assert_exact(network, board, device=None, **options):
    """The image is free of races, and gives numpy's results when cold and when warm. Returns the image."""
    image = compiled(network, board, **options)
    device = device or checked_emulator(board)
    handle = device.load(image.device)
    for seed in range(2):
        inputs = random_inputs(image, seed)
        outputs = image.unpack_outputs(device.run(handle, image.pack_inputs(inputs)).output)
        for actual, expected in zip(outputs, Evaluation(network, inputs).outputs, strict=True):
            np.testing.assert_array_equal(actual, expected)
    return image


def commands(image, opcode=Opcode.COMPUTE):
    """The commands of one kind that a warm run executes."""
    programs = [
        image.device[s.offset :][: s.size] for s in read_steps(image.device) if s.kind == StepKind.CORE
    ]
    return [
        command
        for program in programs
        for command in read_commands(program, image.config)
        if command.opcode == opcode
    ]
