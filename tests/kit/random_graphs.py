"""Seeded random layers and graphs with odd sizes, all of which TFLite Micro runs."""

from dataclasses import replace

import numpy as np

from tests.kit.graphs import GraphBuilder
from tests.kit.recurrent import lstm, svdf, with_states
from tests.kit.streams import remember, remember_in_floats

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


def _broadcast(g, x):
    return g.pick(x.shape, x.shape, x.shape, x.shape[3:], (1, 1, 1, x.shape[3]), (1,), (*x.shape[:3], 1))


def _alike(g, x, shape=None):
    """An input or a constant that is quantised like x."""
    shape = _broadcast(g, x) if shape is None else shape
    return g.pick(g.input, g.constant)(*shape, scale=x.scale, zero_point=x.zero_point)


def _of_int8(layer):
    """A layer that TFLite Micro has for int8 alone."""

    def either(g, x):
        if g.dtype == np.int8:
            return layer(g, x)
        g.dtype = np.dtype("int8")
        result = layer(g, g.quantize(x, scale=x.scale * 256))
        g.dtype = x.dtype
        return g.quantize(result, scale=result.scale / 128)

    return either


def _long_kernel(g, x):
    line = g.reshape(x, x.shape[0], *(1, x.shape[1] * x.shape[2])[:: g.pick(1, -1)], x.shape[3])
    kernel = [g.between(33, 130) if size > 1 else 1 for size in line.shape[1:3]]
    stride = g.pick(1, 2, g.between(3, 40))
    return (
        g.conv(line, g.between(1, 9), kernel, stride)
        if g.between(0, 1)
        else g.depthwise(line, kernel, stride)
    )


def _limit(g, x):
    return g.operator(g.pick("MAXIMUM", "MINIMUM"), (x, _alike(g, x)), g.like(x))


def _divide(g, x):
    """With a lower gain, TFLite Micro would shift the smallest quotients by more than 31."""
    divisor = g.input(*_broadcast(g, x), zero_point=-128)
    least = g.constant(1, values=-30, scale=divisor.scale, zero_point=-128)
    divisor = g.operator("MAXIMUM", (divisor, least), g.like(divisor))
    return g.operator("DIV", (x, divisor), g.tensor(x.shape, x.scale / divisor.scale / g.between(130, 200)))


def _sums(g, x):
    """TFLite Micro miscounts their zero points, and so they would not mean what they say with any but 0."""
    x, axis = g.quantize(x, scale=x.scale * 1.3, zero_point=0), g.between(1, 3)
    result = g.tensor(x.shape, x.scale * g.rng.uniform(1.5, 4))
    if x.shape[axis] > 30 or g.pick(True, False):
        return g.operator("ADD_N", [x, *(_alike(g, x, x.shape) for _ in range(g.between(1, 3)))], result)
    options = {name: g.pick(True, False) for name in ("exclusive", "reverse")}
    return g.operator("CUMSUM", (x, g.indices(axis)), result, **options)


def _choose(g, x):
    def truth():
        kind = g.pick("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
        return g.operator(kind, (stored, _alike(g, stored)), g.tensor(x.shape, dtype="bool"))

    stored = x if 1 / 256 < x.scale < 1 else g.quantize(x, scale=np.clip(x.scale, 1 / 256, 0.9))
    chosen = truth()
    if kind := g.pick("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", None):
        operands = [chosen] if kind == "LOGICAL_NOT" else [chosen, truth()]
        chosen = g.operator(kind, operands, g.tensor(x.shape, dtype="bool"))
    return g.operator("SELECT_V2", (chosen, *g.pick((x, other := _alike(g, x)), (other, x))), g.like(x))


def _count(g, x):
    """Arithmetic on the stored numbers, as int32."""
    number = g.operator("CAST", (x,), g.tensor(x.shape, dtype="int32"))
    for kind in g.rng.choice(["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM"], 2, replace=False):
        values = g.rng.integers(1, 100, (1,) if kind == "DIV" else _broadcast(g, x)) * g.pick(1, -1)
        number = g.operator(str(kind), (number, g.indices(values)), g.tensor(x.shape, dtype="int32"))
    return g.operator("CAST", (number,), g.like(x))


def _look_up(g, x):
    """Rows of a table, by the place of each pixel's largest or smallest channel."""
    if x.size > _LARGE:
        return x
    best = g.tensor(x.shape[:3], dtype="int32")
    g.operator(g.pick("ARG_MAX", "ARG_MIN"), (x, g.indices(3)), best, output_type="INT32")
    table = g.pick(g.input, g.constant)(x.shape[3], _channels(g))
    result = g.like(table, (*best.shape, table.shape[1]))
    if g.pick(True, False):
        return g.operator("GATHER", (table, best), result)
    return g.operator("GATHER_ND", (table, g.reshape(best, *best.shape, 1)), result)


def _rearrange(g, x):
    axis, kind = g.between(1, 3), g.pick("REVERSE_V2", "MIRROR_PAD", "GATHER", "DYNAMIC_UPDATE_SLICE", "PACK")
    size = x.shape[axis]
    if kind == "REVERSE_V2":
        return g.move(kind, x, x.shape, [axis])
    if kind == "MIRROR_PAD":
        amounts = [[g.between(0, min(2, n - 1)) for _ in "<>"] for n in (1, *x.shape[1:])]
        shape = np.sum(amounts, axis=1) + x.shape
        return g.move(kind, x, shape, amounts, mode=g.pick("REFLECT", "SYMMETRIC"))
    if kind == "GATHER":
        picks = g.rng.integers(0, size, g.between(1, size + 2))
        return g.move(kind, x, (*x.shape[:axis], len(picks), *x.shape[axis + 1 :]), picks, axis=axis)
    if kind == "DYNAMIC_UPDATE_SLICE":
        update = _alike(g, x, [g.between(1, n) for n in x.shape])
        return g.operator(kind, (x, update, g.indices([g.between(0, n) for n in x.shape])), g.like(x))
    if size > 6:
        return x
    parts = tuple(g.like(x, np.delete(x.shape, axis)) for _ in range(size))
    g.operator("UNPACK", (x,), parts, axis=axis, num=size)
    return g.operator(kind, parts[::-1], g.like(x, (*parts[0].shape, size)), axis=3, values_count=size)


def _phases(g, x):
    """Out to a batch and back, with a function between."""
    block = [g.pick(*(n for n in (1, 2, 3) if size % n == 0)) for size in x.shape[1:3]]
    shape = (x.shape[0] * np.prod(block), *np.floor_divide(x.shape[1:3], block), x.shape[3])
    batch = _function(g, g.move("SPACE_TO_BATCH_ND", x, shape, block, [[0, 0], [0, 0]]))
    crops = [[g.between(0, (size - 1) // 2) for _ in "<>"] for size in x.shape[1:3]]
    return g.move("BATCH_TO_SPACE_ND", batch, x.shape - np.array([0, *map(sum, crops), 0]), block, crops)


def _bilinear(g, x):
    """TFLite's rounded step can carry it past the edge of a larger map."""
    sizes = [min(44, g.pick(2 * size, g.between(1, 3 * size))) for size in x.shape[1:3]]
    if x.size > _LARGE or max(x.shape[1:3]) > 44:
        return x
    rule = g.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return g.move("RESIZE_BILINEAR", x, (x.shape[0], *sizes, x.shape[3]), sizes, **rule)


def _curve(g, x):
    kind = g.pick("ABS", "RSQRT", "ELU") if g.dtype == np.int8 else "ABS"
    if kind != "RSQRT":
        return g.unary(kind, x)
    least = g.constant(1, values=min(x.zero_point + 9, 127), scale=x.scale, zero_point=x.zero_point)
    positive = g.operator("MAXIMUM", (x, least), g.like(x))
    return g.operator(kind, (positive,), g.tensor(x.shape, (9 * x.scale) ** -0.5 / 250, -128))


def _binary(kind):
    def layer(g, x):
        shape = _broadcast(g, x)
        other = g.pick(g.input, g.constant)(*shape)
        if shape == x.shape and g.pick(True, False):
            other = g.depthwise(x, 1)
        return g.binary(kind, *g.pick((x, other), (other, x)), _activation(g))

    return layer


def _reduce(g, x):
    kinds = ("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN") if g.dtype == np.int8 else ("MEAN",)
    return g.reduce(g.pick(*kinds), x, g.pick((1, 2), (1, 2), (2, 1), (1,), (2,), (3,), (1, 3), (2, 3)))


def _function(g, x):
    kinds = ("RELU", "RELU6", "LEAKY_RELU", "QUANTIZE", "TANH", "LOGISTIC")
    kind = g.pick(*kinds, *(("HARD_SWISH",) if g.dtype == np.int8 else ()))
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
    "curve": _curve,
    "prelu": lambda g, x: g.prelu(x),
    "long_kernel": _long_kernel,
    "limit": _limit,
    "divide": _of_int8(_divide),
    "sums": _of_int8(_sums),
    "choose": _of_int8(_choose),
    "count": _count,
    "look_up": _of_int8(_look_up),
    "rearrange": _of_int8(_rearrange),
    "phases": _of_int8(_phases),
    "bilinear": _of_int8(_bilinear),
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


def _stream(g, x):
    length = g.between(1, 4)
    return g.depthwise(remember(g, g.states, x, length), (length + 1, 1), padding="VALID")


def _lstm(g, x):
    steps = min(x.shape[1], 3)
    sequence = g.slice(x, slice(None), slice(steps), slice(2), slice(20))
    result = lstm(
        g, g.reshape(sequence, x.shape[0], steps, sequence.size // x.shape[0] // steps), _channels(g)
    )
    return g.reshape(result, x.shape[0], steps, 1, result.shape[2])


def _svdf(g, x):
    features, options = g.dense(x, _channels(g)), (g.between(1, 2), g.between(1, 6), g.pick("int8", "int16"))
    result = svdf(g, features, _channels(g), *options, "RELU")
    return g.reshape(result, x.shape[0], 1, 1, result.shape[1])


STATEFUL = {
    "stream": _stream,
    "float_stream": lambda g, x: remember_in_floats(g, g.states, x),
    "lstm": _lstm,
    "svdf": _of_int8(_svdf),
}
"""Like `LAYERS`, but each keeps something from one step to the next."""


def random_graph(seed, kinds=tuple(LAYERS), layers=4, dtype="int8", size=14, channels=24, batch=1):
    """A chain of `layers` picks from `kinds`, behind an input of up to size x size x channels."""
    g = GraphBuilder(seed, dtype)
    maps = [
        g.input(
            batch, g.between(1, size), g.between(1, size), g.pick(g.between(1, 4), g.between(1, channels))
        )
    ]
    for _ in range(layers):
        maps.append((LAYERS | STATEFUL)[g.pick(*kinds)](g, maps[-1]))
    extra = [g.pick(*maps[1:-1])] if layers > 1 and g.between(0, 3) == 0 else []
    graph = with_states(g, maps[-1], *extra)
    return replace(graph, states=(*graph.states, *g.states))


def random_stream(seed, dtype="int8"):
    """A small graph in which about every other layer keeps state."""
    return random_graph(
        seed, (*LAYERS, *[*STATEFUL] * (len(LAYERS) // len(STATEFUL))), dtype=dtype, size=6, channels=12
    )


def random_layer(seed, kind, **options):
    """A graph of one entry of `LAYERS`."""
    return random_graph(seed, (kind,), 1, **options)
