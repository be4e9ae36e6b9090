"""Seeded random layers and graphs with odd sizes, all of which TFLite Micro runs."""

import numpy as np

from tests.kit.graphs import GraphBuilder

_LARGE = 6000
"""Elements above which a map is not made to grow."""


def _activation(g):
    return g.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def _window(g, x, largest, dilate=True):
    """Random window options that leave at least one output."""
    padding = g.pick("SAME", "VALID")
    dilation = [g.pick(1, 1, 1, 2, 3) if dilate else 1 for _ in range(2)]
    room = [
        (x.shape[1 + axis] - 1) // dilation[axis] + 1 if padding == "VALID" else largest for axis in (0, 1)
    ]
    kernel = [min(g.pick(1, 2, 3, 3, g.between(1, largest)), size) for size in room]
    stride = [g.pick(1, 1, 1, 2, 2, g.between(1, 5)) for _ in range(2)]
    options = {"kernel": kernel, "stride": stride, "padding": padding, "activation": _activation(g)}
    return options | ({"dilation": dilation} if dilate else {})


def _channels(g):
    return g.pick(g.between(1, 8), g.between(1, 40), 16)


def _weights(g):
    return {"per_channel": g.pick(True, True, False), "density": g.pick(1, 1, 1, 0.1)}


def _conv(g, x):
    return g.conv(x, _channels(g), **_window(g, x, 7), **_weights(g))


def _grouped_conv(g, x):
    groups = g.pick(*(count for count in range(1, 9) if x.shape[3] % count == 0))
    return g.conv(x, groups * g.between(1, 9), groups=groups, **_window(g, x, 5), **_weights(g))


def _depthwise(g, x):
    multiplier = g.pick(1, 1, 2, 3, 8) if x.shape[3] < 12 else 1
    return g.depthwise(x, multiplier=multiplier, **_window(g, x, 7), **_weights(g))


def _dense(g, x):
    result = g.dense(x, _channels(g), _activation(g), **_weights(g))
    return g.reshape(result, result.shape[0], 1, 1, result.shape[1])


def _pool(kind):
    def layer(g, x):
        if g.between(0, 5) == 0:
            return g.pool(kind, x, x.shape[1:3])
        if g.between(0, 3) == 0:
            return g.pool(kind, x, [min(g.between(2, 3), size) for size in x.shape[1:3]])
        return g.pool(kind, x, **_window(g, x, 8, dilate=False))

    return layer


def _binary(kind):
    def layer(g, x):
        shape = g.pick(x.shape, x.shape, x.shape, x.shape[3:], (1, 1, 1, x.shape[3]), (1,), (*x.shape[:3], 1))
        other = g.pick(g.input, g.constant)(*shape)
        if shape == x.shape and g.pick(True, False):
            other = g.depthwise(x, 1)
        return g.binary(kind, *g.pick((x, other), (other, x)), _activation(g))

    return layer


def _reduce(g, x):
    kinds = ("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN") if g.dtype == np.int8 else ("MEAN",)
    return g.reduce(g.pick(*kinds), x, g.pick((1, 2), (1, 2), (2, 1), (1,), (2,), (3,), (1, 3), (2, 3)))


def _function(g, x):
    kinds = ("RELU", "RELU6", "LEAKY_RELU", "QUANTIZE")
    kind = g.pick(*kinds, *(("TANH", "LOGISTIC", "HARD_SWISH") if g.dtype == np.int8 else ()))
    return g.unary(kind, x, **({"alpha": g.pick(0.1, 0.3, 1.5, -0.2)} if kind == "LEAKY_RELU" else {}))


def _pad(g, x):
    amounts = [(g.between(0, 2), g.between(0, 2)) for _ in range(3)]
    if g.pick(True, False):
        return g.pad(x, (0, 0), *amounts)
    return g.pick(_conv, _depthwise, _pool("MAX_POOL_2D"), _pool("AVERAGE_POOL_2D"))(
        g, g.pad(x, (0, 0), *amounts[:2], (0, 0))
    )


def _concatenate(g, x):
    axis = g.pick(3, 3, 3, 1, 2)
    branch = g.conv(x, _channels(g) if axis == 3 else x.shape[3], g.pick(1, 3))
    return g.concatenate(g.pick([x, branch], [branch, _function(g, x), x]), axis)


def _split(g, x):
    axis = g.between(1, 3)
    return g.pick(*g.split(x, g.pick(*(n for n in range(1, 6) if x.shape[axis] % n == 0)), axis))


def _slice(g, x):
    def part(size):
        start = g.between(0, size // 2)
        return g.pick(
            slice(None), slice(start, g.between(start + 1, size), g.pick(1, 2, 3)), slice(None, None, -1)
        )

    return g.slice(x, slice(None), *map(part, x.shape[1:]))


def _resize(g, x):
    sizes = [g.pick(2 * size, g.between(1, 3 * size)) if x.size < _LARGE else size for size in x.shape[1:3]]
    return g.resize(x, *sizes, **g.pick({}, {"align_corners": True}, {"half_pixel_centers": True}))


def _transpose_conv(g, x):
    kernel, stride = (
        [g.between(1, largest) for _ in range(2)] for largest in (5, 3 if x.size < _LARGE else 1)
    )
    return g.transpose_conv(x, g.between(1, 20), kernel, stride, g.pick("SAME", "VALID"))


def _batch_matmul(g, x):
    adj_x, adj_y, columns = g.pick(False, False, True), g.pick(False, True), _channels(g)
    if x.size > _LARGE:
        return _function(g, x)
    sizes = (x.shape[3 - adj_x], columns)[:: -1 if adj_y else 1]
    other = g.pick(g.input, g.input, g.constant)(*g.pick(x.shape[:2], (), (1, 1)), *sizes)
    return g.matmul(x, other, adj_x, adj_y)


def _normalise(g, x):
    if g.dtype == np.int8 and g.pick(True, False):
        return g.operator("L2_NORMALIZATION", (x,), g.tensor(x.shape, 1 / 128, 0))
    mean = g.reduce("MEAN", x, (3,))
    output = g.tensor(x.shape, x.scale**2 * 256**g.dtype.itemsize / 3)
    return g.operator("SQUARED_DIFFERENCE", (x, mean), output)


LAYERS = {
    "conv": _conv,
    "grouped_conv": _grouped_conv,
    "depthwise": _depthwise,
    "dense": _dense,
    "max_pool": _pool("MAX_POOL_2D"),
    "average_pool": _pool("AVERAGE_POOL_2D"),
    "add": _binary("ADD"),
    "sub": _binary("SUB"),
    "mul": _binary("MUL"),
    "reduce": _reduce,
    "function": _function,
    "prelu": lambda g, x: g.prelu(x) if g.dtype == np.int8 else _function(g, x),
    "pad": _pad,
    "concatenate": _concatenate,
    "split": _split,
    "slice": _slice,
    "resize": _resize,
    "transpose": lambda g, x: g.transpose(x, *g.pick((0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (0, 3, 2, 1))),
    "transpose_conv": _transpose_conv,
    "batch_matmul": _batch_matmul,
    "normalise": _normalise,
    "softmax": lambda g, x: g.softmax(x) if x.shape[3] < 500 else x,
}
"""Each takes a builder and an NHWC map, and gives another."""


def random_graph(seed, kinds=tuple(LAYERS), layers=4, dtype="int8", size=14, channels=24, batch=1):
    """A chain of `layers` picks from `kinds`, behind an input of up to size x size x channels."""
    g = GraphBuilder(seed, dtype)
    maps = [
        g.input(
            batch, g.between(1, size), g.between(1, size), g.pick(g.between(1, 4), g.between(1, channels))
        )
    ]
    for _ in range(layers):
        maps.append(LAYERS[g.pick(*kinds)](g, maps[-1]))
    extra = [g.pick(*maps[1:-1])] if layers > 1 and g.between(0, 3) == 0 else []
    return g.graph(maps[-1], *extra)


def random_layer(seed, kind, **options):
    """A graph of one entry of `LAYERS`."""
    return random_graph(seed, (kind,), 1, **options)
