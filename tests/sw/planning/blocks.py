"""Blocks of detectors and face models, which branch, slice and join, and random graphs of them."""

from tests.kit.graphs import GraphBuilder

ALL = slice(None)


def halves(g, x):
    middle = x.shape[3] // 2
    return [g.slice(x, ALL, ALL, ALL, part) for part in (slice(middle), slice(middle, None))]


def alike(g, result, source):
    """The last operator's `result`, quantised like `source`, as a converter does before a concatenation."""
    last = g.operators.pop()
    return g.operator(last.kind, last.inputs, g.like(source, result.shape), **last.options)


def cross_stage(g, x, channels, count=1, shortcut=False):
    """One half of a map goes through bottlenecks, and the result of each joins both halves."""
    parts = halves(g, g.conv(x, 2 * channels))
    for _ in range(count):
        y = g.conv(g.conv(parts[-1], channels, 3), channels, 3)
        parts.append(alike(g, g.binary("ADD", parts[-1], y) if shortcut else y, parts[0]))
    return g.conv(g.concatenate(parts), channels)


def upsampling(g, x, channels, factor=2):
    small = g.conv(x, channels, 3, factor)
    large = g.resize(small, *x.shape[1:3], half_pixel_centers=False)
    return g.conv(g.concatenate([x, large]), channels)


def padded_shortcut(g, x, more, stride=1):
    y = g.conv(g.depthwise(x, kernel=3, stride=stride), x.shape[3] + more)
    shortcut = g.max_pool(x, 2, padding="SAME") if stride > 1 else x
    return g.binary("ADD", g.pad(shortcut, (0, 0), (0, 0), (0, 0), (0, more)), y, "RELU")


def projection(g, x, channels):
    return g.binary("ADD", g.conv(x, channels, 1, 2), g.conv(g.conv(x, channels, 3, 2), channels, 3))


def dense_block(g, x, channels):
    for _ in range(2):
        x = g.concatenate([x, alike(g, g.conv(g.conv(x, channels), 8, 3), x)])
    return x


def pyramid(g, x, kernel):
    parts = [g.conv(x, 16)]
    for _ in range(2):
        parts.append(g.max_pool(parts[-1], kernel, 1, "SAME"))
    return g.concatenate(parts)


def rows_apart(g, x, channels):
    """The even rows above the odd ones, within a border."""
    y = g.conv(x, channels, 3)
    even, odd = (g.slice(y, ALL, slice(first, None, 2), ALL, ALL) for first in (0, 1))
    return g.conv(g.pad(g.concatenate([even, odd], 1), (0, 0), (2, 1), (1, 0), (0, 0)), channels)


def excitation(g, x, channels):
    y = g.conv(x, channels)
    return g.binary("MUL", y, g.conv(g.reduce("MEAN", x), channels))


def random_blocks(seed):
    """One to three blocks, and now and then a head with an output of its own."""
    g = GraphBuilder(seed, "int16" if seed % 8 == 7 else "int8")
    x, heads = g.conv(g.input(1, 4 * g.between(4, 9), 4 * g.between(1, 3), g.between(1, 9)), 16), []
    for _ in range(g.between(1, 3)):
        channels = g.pick(6, 16, 16, 24)
        block, *arguments = g.pick(
            (cross_stage, channels, g.between(1, 2), g.between(0, 1)),
            (upsampling, channels, g.pick(2, 2, 3, 4)),
            (padded_shortcut, g.between(1, 8), g.between(1, 2)),
            (projection, channels),
            (dense_block, channels),
            (pyramid, g.pick(3, 5)),
            (rows_apart, channels),
            (excitation, channels),
        )
        if not g.between(0, 3):
            heads.append(g.conv(x, 5, g.pick(1, 3)))
        x = block(g, x, *arguments)
    return g.graph(x, *heads)
