"""Builds integer graphs one operator at a time, with seeded weights and scales that keep values lively."""

import math
from dataclasses import replace

import numpy as np

from litenpu.graph import Graph, Operator, Quantisation, Tensor


def _single(value):
    return float(np.float32(value))


def _pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


class GraphBuilder:
    """Each method adds an operator and returns its output. Sizes are an int or (height, width).

    g = GraphBuilder(seed=1)
    graph = g.graph(g.max_pool(g.conv(g.input(1, 9, 9, 3), 8, kernel=3), 2))
    """

    def __init__(self, seed=0, dtype="int8"):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.inputs, self.operators, self.states = [], [], []
        self._count = 0

    def graph(self, *outputs):
        return Graph(tuple(self.inputs), outputs, tuple(self.operators))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def tensor(self, shape, scale=None, zero_point=None, dtype=None):
        """A map. By default it spans a few units around a random zero point."""
        dtype = np.dtype(dtype or self.dtype)
        self._count += 1
        name, shape = f"t{self._count}", tuple(map(int, shape))
        if dtype.kind in "bf" or (dtype.itemsize > 2 and scale is None):
            return Tensor(name, shape, dtype)
        if scale is None:
            scale = self.rng.uniform(4, 24) / 256**dtype.itemsize
        if zero_point is None:
            zero_point = {"int8": self.between(-60, 60), "uint8": self.between(68, 188)}.get(dtype.name, 0)
        return Tensor(name, shape, dtype, Quantisation((_single(scale),), (zero_point,)))

    def input(self, *shape, **quantisation):
        self.inputs.append(self.tensor(shape, **quantisation))
        return self.inputs[-1]

    def constant(self, *shape, values=None, **quantisation):
        """A map with fixed values, which are random unless given."""
        tensor = self.tensor(shape, **quantisation)
        if values is None:
            values = self.rng.integers(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max + 1, shape)
        return replace(tensor, data=np.broadcast_to(values, shape).astype(tensor.dtype))

    def indices(self, values):
        return self.constant(*np.shape(values), values=values, dtype="int32")

    def like(self, source, shape=None):
        """A map that is quantised like `source`."""
        shape = source.shape if shape is None else shape
        tensor = self.tensor(shape, source.scale, source.zero_point, source.dtype)
        return replace(tensor, quantisation=source.quantisation)

    def operator(self, kind, inputs, output, **options):
        outputs = output if isinstance(output, tuple) else (output,)
        self.operators.append(Operator(kind, tuple(inputs), outputs, options))
        return output

    def weights(self, source, shape, axis=0, per_channel=True, bias="default", density=1.0):
        """Weights, a bias ("default", None or a type) and a scale that suits the output."""
        channels = shape[axis]
        values = self.rng.integers(-127, 128, shape) * (self.rng.random(shape) < density)
        spread = (
            74 * 74 * 256 ** (source.dtype.itemsize - 1) * math.sqrt(math.prod(shape) / channels * density)
        )
        scales = self.rng.uniform(0.6, 1.4, channels if per_channel else 1) * 64**source.dtype.itemsize
        scales = tuple(map(_single, scales * 4 ** (source.dtype.itemsize - 1) / spread))
        weights = self.constant(*shape, values=values, dtype="int8")
        weights = replace(weights, quantisation=Quantisation(scales, (0,) * len(scales), axis))
        if bias is not None:
            dtype = {"int8": "int32", "int16": "int64"}[source.dtype.name] if bias == "default" else bias
            bias = self.constant(channels, values=self.rng.normal(0, spread / 2, channels), dtype=dtype)
            products = tuple(_single(source.scale * scale) for scale in scales)
            bias = replace(bias, quantisation=Quantisation(products, (0,) * len(scales)))
        return weights, bias, source.scale * self.rng.uniform(0.8, 1.25)

    def _slide(self, source, channels, kernel, stride, padding, dilation=1):
        kernel, stride, dilation = _pair(kernel), _pair(stride), _pair(dilation)
        spans = [
            (size - 1) * gap + 1 if padding == "VALID" else 1
            for size, gap in zip(kernel, dilation, strict=True)
        ]
        sizes = [(source.shape[1 + axis] - spans[axis]) // stride[axis] + 1 for axis in (0, 1)]
        options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
        if dilation != (1, 1):
            options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
        return (source.shape[0], *sizes, channels), options

    def _weighted(self, kind, source, operands, shape, activation, options):
        weights, bias, scale = operands
        output = self.tensor(shape, scale)
        return self.operator(
            kind, (source, weights, bias), output, fused_activation_function=activation, **options
        )

    def conv(
        self,
        source,
        channels,
        kernel=1,
        stride=1,
        padding="SAME",
        dilation=1,
        groups=1,
        activation="NONE",
        **weights,
    ):
        operands = self.weights(source, (channels, *_pair(kernel), source.shape[3] // groups), **weights)
        shape, options = self._slide(source, channels, kernel, stride, padding, dilation)
        return self._weighted("CONV_2D", source, operands, shape, activation, options)

    def depthwise(
        self,
        source,
        kernel=3,
        stride=1,
        padding="SAME",
        dilation=1,
        multiplier=1,
        activation="NONE",
        **weights,
    ):
        channels = source.shape[3] * multiplier
        operands = self.weights(source, (1, *_pair(kernel), channels), axis=3, **weights)
        shape, options = self._slide(source, channels, kernel, stride, padding, dilation)
        options["depth_multiplier"] = multiplier
        return self._weighted("DEPTHWISE_CONV_2D", source, operands, shape, activation, options)

    def dense(self, source, channels, activation="NONE", **weights):
        """FULLY_CONNECTED over everything but the first axis."""
        operands = self.weights(source, (channels, math.prod(source.shape[1:])), **weights)
        return self._weighted(
            "FULLY_CONNECTED", source, operands, (source.shape[0], channels), activation, {}
        )

    def transpose_conv(
        self, source, channels, kernel=3, stride=2, padding="SAME", activation="NONE", **weights
    ):
        kernel, stride = _pair(kernel), _pair(stride)
        weights, bias, scale = self.weights(source, (channels, *kernel, source.shape[3]), **weights)
        overhang = [max(kernel[axis] - stride[axis], 0) * (padding == "VALID") for axis in (0, 1)]
        shape = (source.shape[0], *(source.shape[1 + n] * stride[n] + overhang[n] for n in (0, 1)), channels)
        operands = (self.indices(shape), weights, source, *([bias] if bias else []))
        options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
        output = self.tensor(shape, scale)
        return self.operator(
            "TRANSPOSE_CONV", operands, output, fused_activation_function=activation, **options
        )

    def pool(self, kind, source, kernel, stride=None, padding="VALID", activation="NONE"):
        shape, options = self._slide(source, source.shape[3], kernel, stride or kernel, padding)
        options |= dict(zip(("filter_height", "filter_width"), _pair(kernel), strict=True))
        return self.operator(
            kind, (source,), self.like(source, shape), fused_activation_function=activation, **options
        )

    def max_pool(self, *arguments, **options):
        return self.pool("MAX_POOL_2D", *arguments, **options)

    def average_pool(self, *arguments, **options):
        return self.pool("AVERAGE_POOL_2D", *arguments, **options)

    def reduce(self, kind, source, axes=(1, 2), keep_dims=True):
        shape = np.empty(source.shape, bool).any(tuple(axes), keepdims=keep_dims).shape
        gain = {"MEAN": 0.5, "SUM": math.sqrt(source.size / math.prod(shape))}.get(kind)
        output = (
            self.tensor(shape, source.scale * gain * self.rng.uniform(0.7, 1.4))
            if gain
            else self.like(source, shape)
        )
        return self.operator(kind, (source, self.indices(axes)), output, keep_dims=keep_dims)

    def binary(self, kind, left, right, activation="NONE"):
        """ADD, SUB or MUL."""
        scale = (
            left.scale * right.scale * 0.3 * 256**left.dtype.itemsize
            if kind == "MUL"
            else left.scale + right.scale
        )
        output = self.tensor(np.broadcast_shapes(left.shape, right.shape), scale * self.rng.uniform(0.6, 1.1))
        return self.operator(kind, (left, right), output, fused_activation_function=activation)

    def matmul(self, left, right, adj_x=False, adj_y=False):
        depth, rows = left.shape[-2:][:: 1 if adj_x else -1]
        shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, right.shape[-1 - adj_y])
        steps = math.sqrt(depth) * 256**left.dtype.itemsize * self.rng.uniform(0.5, 1)
        output = self.tensor(shape, left.scale * right.scale * steps)
        return self.operator("BATCH_MATMUL", (left, right), output, adj_x=adj_x, adj_y=adj_y)

    def unary(self, kind, source, **options):
        """A function of one input, with the output quantisation that TFLite demands of it, if any."""
        fixed = {
            "TANH": (1 / 128, 0),
            "LOGISTIC": (1 / 256, -128),
        }
        fixed = fixed if source.dtype != np.int16 else dict.fromkeys(fixed, (1 / 32768, 0))
        fixed["RELU6"] = source.scale, source.zero_point
        free = (source.scale * self.rng.uniform(0.4, 1.3), None)
        return self.operator(kind, (source,), self.tensor(source.shape, *fixed.get(kind, free)), **options)

    def prelu(self, source):
        alpha = self.constant(1, 1, source.shape[-1], scale=2 / 256, dtype="int8")
        return self.operator(
            "PRELU", (source, alpha), self.tensor(source.shape, source.scale * self.rng.uniform(0.6, 1.3))
        )

    def softmax(self, source, beta=1.0):
        scale = (1 / 256, -128) if source.dtype == np.int8 else (1 / 32768, 0)
        return self.operator("SOFTMAX", (source,), self.tensor(source.shape, *scale), beta=beta)

    def quantize(self, source, **quantisation):
        return self.operator("QUANTIZE", (source,), self.tensor(source.shape, **quantisation))

    def move(self, kind, source, shape, *parameters, **options):
        """Data movement with constant integer parameters."""
        return self.operator(
            kind, (source, *map(self.indices, parameters)), self.like(source, shape), **options
        )

    def reshape(self, source, *shape):
        return self.move("RESHAPE", source, shape, shape)

    def transpose(self, source, *order):
        return self.move("TRANSPOSE", source, [source.shape[axis] for axis in order], order)

    def pad(self, source, *amounts):
        return self.move("PAD", source, np.sum(amounts, axis=1) + source.shape, amounts)

    def resize(self, source, height, width, **options):
        shape = (source.shape[0], height, width, source.shape[3])
        return self.move(
            "RESIZE_NEAREST_NEIGHBOR", source, shape, (height, width), **{"align_corners": False, **options}
        )

    def slice(self, source, *slices):
        """STRIDED_SLICE, from one Python slice for each axis."""
        masks = {
            f"{name}_mask": sum((getattr(part, field) is None) << axis for axis, part in enumerate(slices))
            for name, field in (("begin", "start"), ("end", "stop"))
        }
        bounds = zip(*((part.start or 0, part.stop or 0, part.step or 1) for part in slices), strict=True)
        return self.move(
            "STRIDED_SLICE", source, np.empty(source.shape, bool)[slices].shape, *bounds, **masks
        )

    def split(self, source, count, axis):
        shape = np.split(np.empty(source.shape, bool), count, axis)[0].shape
        outputs = tuple(self.like(source, shape) for _ in range(count))
        return self.operator("SPLIT", (self.indices(axis), source), outputs, num_splits=count)

    def concatenate(self, sources, axis=-1):
        """Sources that are quantised unlike the first are requantised, as the converter does."""
        first = sources[0]
        sources = [
            source
            if source.quantisation == first.quantisation
            else self.operator("QUANTIZE", (source,), self.like(first, source.shape))
            for source in sources
        ]
        shape = np.concatenate([np.empty(source.shape, bool) for source in sources], axis).shape
        return self.operator("CONCATENATION", sources, self.like(first, shape), axis=axis)
